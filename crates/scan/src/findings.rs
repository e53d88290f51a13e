//! The findings of one file: few enough to read, and each with its place among nested archives.

use std::{ffi::OsStr, fmt::Display, os::unix::ffi::OsStrExt};

use sandweir_model::{Finding, FindingKind, Verdict, shown};

pub(crate) const MOST_OF_A_KIND: usize = 5;

pub(crate) fn finding(kind: FindingKind, detail: String) -> Finding {
    let verdict = match kind {
        FindingKind::Malware | FindingKind::DangerousArchive => Verdict::Block,
        _ => Verdict::Review,
    };
    Finding {
        kind,
        verdict,
        detail,
    }
}

/// Untrusted bytes, cut short and safe for a terminal.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let start = bytes.get(..160).unwrap_or(bytes);
    let rest = if start.len() < bytes.len() { "..." } else { "" };
    format!("{}{rest}", shown(OsStr::from_bytes(start)))
}

#[derive(Default)]
pub(crate) struct Findings {
    list: Vec<Finding>,
    /// The entries that lead to the content being read, outermost first.
    pub place: Vec<String>,
}

impl Findings {
    pub fn add(&mut self, kind: FindingKind, what: impl Display) {
        if self.count(kind) < MOST_OF_A_KIND {
            let detail = match self.place.as_slice() {
                [] => what.to_string(),
                place => format!("in {}: {what}", place.join(" > ")),
            };
            self.list.push(finding(kind, detail));
        }
    }

    pub fn count(&self, kind: FindingKind) -> usize {
        self.list.iter().filter(|found| found.kind == kind).count()
    }

    pub fn into_list(self) -> Vec<Finding> {
        self.list
    }
}
