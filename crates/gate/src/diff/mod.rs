//! Shows a change set as a patch or a table, and merges edits to one text.

mod comparison;
mod edits;
mod hunks;
mod merge;
mod patch;
mod refusals;
mod stat;
mod style;

use sandweir_store::Frozen;

pub use self::{
    edits::{LARGEST_TEXT, MOST_LINES},
    merge::merge,
    patch::{Lines, lines, patch},
    stat::stat,
    style::Style,
};

/// The rows that a person is shown: the strictest verdict first, and then by path.
fn in_order(rows: &[Frozen]) -> Vec<&Frozen> {
    let mut listed: Vec<_> = rows.iter().filter(|row| row.listed).collect();
    listed.sort_by(|a, b| b.verdict.cmp(&a.verdict).then_with(|| a.path.cmp(&b.path)));
    listed
}
