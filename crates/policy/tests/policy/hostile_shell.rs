//! Shell text made to hang, crash or exhaust the parser.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use sandweir_model::{Effect, is_deceptive};

use crate::{commands::NO_PUSH, fixture::*};

#[test]
fn deeply_nested_text_is_never_allowed() {
    let policy = policy(NO_PUSH);
    for (open, close) in [
        ("$(", ")"),
        ("( ", " )"),
        ("(", ")"),
        ("{ ", "; }"),
        ("${a:-", "}"),
        ("${a[", "]}"),
        ("$((", "))"),
        ("\"$(", ""),
        ("if ", "; then :; fi"),
        ("case a in a) ", " esac"),
        ("coproc ", ""),
        ("eval ", ""),
        ("env ", ""),
        ("find -exec ", ""),
    ] {
        for depth in [100, 4000, 100_000] {
            let text = format!("{}git push{}", open.repeat(depth), close.repeat(depth));
            let effect = on_action(&policy, &shell(&text)).effect;
            assert_ne!(effect, Effect::Allow, "{open} {depth}");
        }
    }
}

#[test]
fn nesting_that_hides_from_the_estimate_does_not_overflow_the_stack() {
    let policy = policy(NO_PUSH);
    for text in [
        format!("{}git push{}", "$(: ')'; ".repeat(4000), ")".repeat(4000)),
        format!("{}git push{}", "time { ".repeat(4000), "; }".repeat(4000)),
        format!("[[ {}$(git push) ]]", "! ".repeat(4000)),
        format!("[[ {}$(git push) ]]", "a&&".repeat(30_000)),
    ] {
        assert_ne!(on_action(&policy, &shell(&text)).effect, Effect::Allow);
    }
}

#[test]
fn text_that_trips_the_parser_still_gets_a_decision() {
    let policy = policy(NO_PUSH);
    for text in [
        "git push <<''",
        "git push <<\"\" ",
        "git push $(cat <<  x",
        "git push 99999999999>x",
        "a=~99999999999999999999 git push",
    ] {
        assert_ne!(
            on_action(&policy, &shell(text)).effect,
            Effect::Allow,
            "{text}"
        );
    }
}

#[test]
fn a_long_plain_script_is_read_to_its_end() {
    let lines = "if [ -n \"${a}\" ]; then echo \"$(date)\"; fi\n".repeat(500);
    let effect = |last| on_action(&policy(NO_PUSH), &shell(&format!("{lines}{last}"))).effect;
    assert_eq!(
        (effect("git log"), effect("git push")),
        (Effect::Allow, Effect::Deny)
    );
}

const FRAGMENTS: &[&str] = &[
    " ", " ", "\n", ";", "|", "&", "(", ")", "{", "}", "[", "]", "$", "$(", "${", "$((", "`", "'",
    "\"", "''", "\\", "<", "<<", "<<-", ">", "#", "~", "=", "a", "é", "1", "-", "*", "\0", "\x1b",
    "$'", "sh -c ", "eval ", "env ", "xargs ", "git push", "if ", "case ", "[[ ",
];

#[test]
fn any_text_gets_a_decision_that_is_safe_to_show() {
    let policy = policy(NO_PUSH);
    let config = ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        ..Default::default()
    };
    proptest!(config, |(parts in prop::collection::vec(select(FRAGMENTS), 0..14))| {
        let decision = on_action(&policy, &shell(&parts.concat()));
        prop_assert!(decision.rulings.iter().all(|ruling| !ruling.detail.contains(is_deceptive)));
        let behind_push = on_action(&policy, &shell(&format!("git push\n{}", parts.concat())));
        prop_assert_ne!(behind_push.effect, Effect::Allow);
    });
}
