//! The names of the files that are hidden from a sandbox by default.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

const SECRETS: [&[u8]; 4] = [b".env", b".netrc", b".pypirc", b".git-credentials"];
const EXAMPLES: [&[u8]; 6] = [
    b"example",
    b"examples",
    b"sample",
    b"template",
    b"dist",
    b"tpl",
];

/// Whether a name marks its file as a template with no real values in it.
pub fn is_example(name: &OsStr) -> bool {
    let mut words = name.as_bytes().split(|byte| *byte == b'.');
    words.any(|word| EXAMPLES.contains(&word))
}

pub fn is_secret_name(name: &OsStr) -> bool {
    let bytes = name.as_bytes();
    SECRETS.contains(&bytes) || bytes.starts_with(b".env.") && !is_example(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn environment_files_are_secret_and_their_examples_are_not() {
        for name in [
            ".env",
            ".env.local",
            ".env.production.local",
            ".netrc",
            ".env.distant",
        ] {
            assert!(is_secret_name(name.as_ref()), "{name}");
        }
        for name in [
            ".env.example",
            ".env.local.sample",
            ".envrc",
            "env",
            "a.env",
        ] {
            assert!(!is_secret_name(name.as_ref()), "{name}");
        }
    }
}
