//! Collects the item's findings, each with its place, and keeps their number readable.

use std::{collections::HashMap, fmt::Display, io};

use sandweir_model::{Finding, FindingKind, Verdict, shown};

use super::objects::Oversize;
use crate::inspect::judge::{Judge, finding};

/// Starts every detail that the item has from an inner row, so that it is told from the item's own.
pub(super) const OF_INNER_FILES: &str = ".git/";
const MOST_OF_A_KIND: usize = 50;

#[derive(Default)]
pub(super) struct Notes {
    findings: Vec<Finding>,
    counts: HashMap<(&'static str, &'static str), usize>,
    /// The first finding left out, for each kind and verdict.
    left_out: Vec<Finding>,
}

fn key(finding: &Finding) -> (&'static str, &'static str) {
    (finding.kind.name(), finding.verdict.name())
}

impl Notes {
    pub(super) fn add(&mut self, place: impl Display, mut finding: Finding) {
        let count = self.counts.entry(key(&finding)).or_default();
        *count += 1;
        finding.detail = format!("{place}: {}", finding.detail);
        if *count <= MOST_OF_A_KIND {
            self.findings.push(finding);
        } else if *count == MOST_OF_A_KIND + 1 {
            self.left_out.push(finding);
        }
    }

    /// What cannot be read holds the item, and inspection goes on with the rest.
    pub(super) fn fault(&mut self, judge: &Judge<'_>, place: impl Display, error: &io::Error) {
        let oversize = error.get_ref().and_then(|it| it.downcast_ref::<Oversize>());
        let too_large = oversize.and_then(|it| judge.size(it.0));
        let detail = format!("it cannot be inspected: {}", shown(&error.to_string()));
        let unreadable = finding(FindingKind::UnreadableHistory, Verdict::Review, detail);
        self.add(place, too_large.unwrap_or(unreadable));
    }

    pub(super) fn into_findings(mut self) -> Vec<Finding> {
        for mut last in self.left_out {
            let count = self.counts.get(&key(&last)).copied().unwrap_or_default();
            if let more @ 1.. = count.saturating_sub(MOST_OF_A_KIND + 1) {
                last.detail = format!("{} (and {more} more like it)", last.detail);
            }
            self.findings.push(last);
        }
        self.findings
    }
}
