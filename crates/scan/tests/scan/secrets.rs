//! Secrets are found wherever they lie, and never repeated.

use sandweir_model::FindingKind::Secret;

use crate::fixture::*;

#[test]
fn a_secret_is_named_with_its_line_and_not_quoted() {
    let header = ["-----BEGIN RSA PRIVATE", "KEY-----"].join(" ");
    for (secret, expected) in [
        (token(), "GitHub"),
        (format!("AKIA{}", noise(16).to_uppercase()), "AWS"),
        (format!("sk-ant-api03-{}", noise(95)), "Anthropic"),
        (format!("sk-{}", noise(48)), "OpenAI"),
        (format!("xoxb-12-{}", noise(30)), "Slack"),
        (format!("{header}\n{}", noise(64)), "private key"),
        (format!("{header}\\n{}", noise(64)), "private key"),
        (format!("postgres://app:{}@db/main", noise(12)), "password"),
    ] {
        let detail = only(Secret, format!("a\nb\nkey = \"{secret}\"\n"));
        assert!(
            detail.starts_with("line 3 ") && detail.contains(expected),
            "{detail}"
        );
        assert!(!detail.contains(&noise(6)));
    }
}

#[test]
fn placeholders_and_lookalikes_pass() {
    for text in [
        format!("ghp_{}", "x".repeat(36)),
        format!("AKIA{}EXAMPLE", noise(9).to_uppercase()),
        format!("task-{}", noise(48)),
        format!("ghp_{}", noise(20)),
        "xoxb-put-the-bot-token-in-this-place".into(),
        [
            "-----BEGIN PRIVATE",
            "KEY-----\n...\n-----END PRIVATE",
            "KEY-----",
        ]
        .join(" "),
        "https://user:password@host a://u:${KEY}@h a://u:$key123@h a://u:<key123>@h".into(),
        "postgres://postgres:postgres@db https://host:8080/a@b ssh://git@host:22".into(),
    ] {
        assert_eq!(kinds("a", &text), [], "{text}");
    }
}

#[test]
fn a_secret_near_the_border_of_a_chunk_is_found_once() {
    for border in [65_536 - 1024, 65_536] {
        for lines in [41, 40, 20, 3, 1, 0].map(|back| border - back) {
            let text = format!("{}{}{}", "\n".repeat(lines), token(), " ".repeat(70_000));
            assert!(only(Secret, text).starts_with(&format!("line {} ", lines + 1)));
        }
    }
}

#[test]
fn utf16_hides_nothing() {
    for mark in ["\u{feff}", ""] {
        for spell in [u16::to_le_bytes, u16::to_be_bytes] {
            let text = format!("{mark}é\n{}", token());
            let bytes: Vec<u8> = text.encode_utf16().flat_map(spell).collect();
            assert!(only(Secret, bytes).starts_with("line 2 "));
        }
    }
    only(Secret, [b"\xff\xfe", token().as_bytes()].concat());
}

#[test]
fn archives_hide_nothing() {
    let token = token();
    let nested = gzip(&tar("lib/a.jar", &zip("a.conf", token.as_bytes())));
    assert!(only(Secret, nested).starts_with("in lib/a.jar > a.conf: line 1 "));
    only(Secret, tar("a", token.as_bytes()));
    only(Secret, [gzip(b"first\n"), gzip(token.as_bytes())].concat());
    only(Secret, [zip("a", b"a"), token.clone().into()].concat());
    assert!(!only(Secret, tar(&token, token.as_bytes())).contains(&token));
}

#[test]
fn many_secrets_make_few_findings() {
    assert_eq!(kinds("a", format!("{}\n", token()).repeat(99)), [Secret; 5]);
}
