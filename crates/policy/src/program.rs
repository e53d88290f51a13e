//! The patterns of `sandbox.programs`.

use std::{fmt, str::FromStr};

use sandweir_model::ParseError;

/// An absolute path, with `*` standing for any part of one name and a final `/**` for all below.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProgramPattern(String);

impl ProgramPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ProgramPattern {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let stem = text.strip_suffix("/**").unwrap_or(text);
        let is_odd = |name| matches!(name, "" | "." | "..");
        let fault = if !text.starts_with('/') {
            "is not an absolute path"
        } else if stem.contains("**") {
            "has `**` elsewhere than as its whole last name"
        } else if stem.contains(['?', '{', '\0']) || stem.contains('[') && stem.contains(']') {
            "uses a wildcard other than `*`"
        } else if stem.split('/').skip(1).any(is_odd) {
            "has an empty name, `.` or `..` in it"
        } else {
            return Ok(Self(text.into()));
        };
        Err(ParseError(format!(
            "the program {text:?} {fault}; write it like \"/usr/bin/python3*\" or \"/opt/tools/**\""
        )))
    }
}

impl fmt::Display for ProgramPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
