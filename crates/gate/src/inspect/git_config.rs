//! Reads the settings of a git configuration file.

use std::{ffi::OsString, iter::Peekable, os::unix::ffi::OsStringExt};

/// The section and the key are in lower case. A subsection is left out.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Setting {
    pub section: String,
    pub key: String,
    pub value: OsString,
}

pub(super) fn settings(text: &[u8]) -> Vec<Setting> {
    let bytes = text.iter().copied().enumerate();
    let bytes = bytes.filter(|&(at, byte)| byte != b'\r' || text.get(at + 1) != Some(&b'\n'));
    let bytes = &mut bytes.map(|(_, byte)| byte).peekable();
    let (mut section, mut settings) = (String::new(), Vec::new());
    while let Some(byte) = bytes.peek() {
        if byte.is_ascii_alphabetic() {
            let key = word(bytes);
            while bytes.next_if(|it| b" \t".contains(it)).is_some() {}
            if bytes.next_if_eq(&b'=').is_some() {
                settings.push(Setting {
                    section: section.clone(),
                    key,
                    value: value(bytes),
                });
            }
            continue;
        }
        match bytes.next() {
            Some(b'#' | b';') => skip_line(bytes),
            Some(b'[') => section = header(bytes),
            _ => {}
        }
    }
    settings
}

fn skip_line(bytes: &mut impl Iterator<Item = u8>) {
    bytes.find(|&byte| byte == b'\n');
}

fn word(bytes: &mut Peekable<impl Iterator<Item = u8>>) -> String {
    let letters =
        std::iter::from_fn(|| bytes.next_if(|&it| it.is_ascii_alphanumeric() || it == b'-'));
    letters
        .map(|it| char::from(it.to_ascii_lowercase()))
        .collect()
}

fn header(bytes: &mut Peekable<impl Iterator<Item = u8>>) -> String {
    let (section, mut is_quoted) = (word(bytes), false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => _ = bytes.next(),
            b']' if !is_quoted => break,
            _ => {}
        }
    }
    section
}

fn value(bytes: &mut impl Iterator<Item = u8>) -> OsString {
    // `kept` is the length without the blanks at the end.
    let (mut value, mut kept, mut is_quoted) = (Vec::new(), 0, false);
    while let Some(byte) = bytes.next().filter(|&byte| byte != b'\n') {
        match byte {
            b'#' | b';' if !is_quoted => {
                skip_line(bytes);
                break;
            }
            _ if byte.is_ascii_whitespace() && !is_quoted => {
                value.extend((kept > 0).then_some(byte));
                continue;
            }
            b'"' => is_quoted = !is_quoted,
            b'\\' => match bytes.next() {
                None | Some(b'\n') => {}
                Some(b'n') => value.push(b'\n'),
                Some(b't') => value.push(b'\t'),
                Some(b'b') => value.push(8),
                Some(other) => value.push(other),
            },
            _ => value.push(byte),
        }
        kept = value.len();
    }
    value.truncate(kept);
    OsString::from_vec(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_read_in_every_spelling_that_git_accepts() {
        let text = b"# a = b\n[Core] bare\n HooksPath = \"a #\"b\\\r\nc ; note\n\
            [includeIf \"gitdir:[x]\\\"/\"]path=d e ";
        let found: Vec<_> = (settings(text).iter())
            .map(|it| format!("{}.{}={}", it.section, it.key, it.value.display()))
            .collect();
        assert_eq!(found, ["core.hookspath=a #bc", "includeif.path=d e"]);
    }
}
