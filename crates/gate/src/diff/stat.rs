//! Writes a change set as a table of verdicts and counts of lines.

use std::io::{self, BufWriter, Write};

use sandweir_model::ChangeState;
use sandweir_store::{Frozen, Pack};

use super::{
    comparison::Comparison,
    edits::Budget,
    in_order,
    style::{Colour, Style, quoted},
};

/// A longer name pushes only its own line out.
const WIDEST_NAME: usize = 50;

/// Writes a line for each listed row, held ones first, and then the totals.
pub fn stat(rows: &[Frozen], pack: &Pack, style: Style, out: &mut dyn Write) -> io::Result<()> {
    let (rows, mut out) = (in_order(rows), BufWriter::new(out));
    let widths = rows.iter().map(|row| quoted("", &row.path).chars().count());
    let Some(width) = widths.map(|width| width.min(WIDEST_NAME)).max() else {
        return Ok(());
    };
    let (mut budget, mut all_added, mut all_removed) = (Budget::default(), 0, 0);
    for row in &rows {
        let amount = match Comparison::of(row, pack)? {
            Comparison::Summary(what) => what,
            Comparison::NoBase(why, _) => why.into(),
            Comparison::Text(steps) => {
                let (mut added, mut removed) = (0, 0);
                for edits in steps.iter().map(|step| step.edits(&mut budget)) {
                    (added, removed) = (added + edits.added(), removed + edits.removed());
                }
                (all_added, all_removed) = (all_added + added, all_removed + removed);
                let added = style.paint(Colour::Green, &format!("+{added}"));
                let removed = style.paint(Colour::Red, &format!("-{removed}"));
                format!("{added} {removed}")
            }
        };
        let verdict = style.paint(row.verdict.into(), &format!("{:6}", row.verdict));
        let (kind, name) = (row.kind, quoted("", &row.path));
        write!(out, "{verdict} {kind:8} {name:width$} | {amount}")?;
        match remarks(row).as_slice() {
            [] => writeln!(out)?,
            remarks => writeln!(out, " ({})", remarks.join(", "))?,
        }
    }
    let count = |count: u64, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    writeln!(
        out,
        "{} changed, {}(+), {}(-)",
        count(rows.len() as u64, "file"),
        count(all_added, "insertion"),
        count(all_removed, "deletion")
    )?;
    out.flush()
}

fn remarks(row: &Frozen) -> Vec<&'static str> {
    let mut remarks: Vec<_> = row.findings.iter().map(|it| it.kind.name()).collect();
    remarks.sort_unstable();
    remarks.dedup();
    remarks.extend((row.state != ChangeState::Quarantined).then(|| row.state.name()));
    remarks
}
