//! Writes a change set as a patch for `git apply`. All else is in comments, which git passes over.

use std::{
    ffi::OsStr,
    io::{self, BufWriter, Write},
    os::unix::ffi::OsStrExt,
};

use sandweir_model::{ChangeKind, ChangeState, FileType, shown};
use sandweir_store::{Frozen, Pack};

use super::{
    comparison::Comparison,
    edits::{Budget, each_line},
    hunks::Printer,
    in_order,
    refusals::Refusals,
    style::{Colour, Style, quoted},
};

const HEADING: &str = "# ";
const REMARK: &str = "#   ";

/// Writes the listed rows, held ones first, each below its verdict and findings.
pub fn patch(rows: &[Frozen], pack: &Pack, style: Style, out: &mut dyn Write) -> io::Result<()> {
    let (rows, mut budget) = (in_order(rows), Budget::default());
    let refusals = Refusals::among(&rows, pack)?;
    let (out, margin) = (&mut BufWriter::new(out), HEADING);
    let mut printer = Printer { out, style, margin };
    for row in rows {
        introduce(&mut printer, row)?;
        match Comparison::of(row, pack)? {
            Comparison::Summary(what) => printer.line(Colour::Plain, &what)?,
            Comparison::NoBase(why, None) => printer.line(Colour::Plain, why)?,
            Comparison::NoBase(why, Some(text)) => {
                printer.line(Colour::Plain, &format!("{why}; the sandbox's reads:"))?;
                printer.content(Colour::Plain, '|', &Vec::from_iter(each_line(&text)))?;
            }
            Comparison::Text(steps) => {
                match refusals.why(row) {
                    Some(why) => {
                        printer.line(Colour::Plain, &format!("not for git apply: {why}"))?
                    }
                    None => printer.margin = "",
                }
                for step in &steps {
                    printer.step(&row.path, step, &step.edits(&mut budget))?;
                }
            }
        }
    }
    printer.out.flush()
}

/// Writes what a patch has no words for, and leaves the printer set for further remarks.
fn introduce(printer: &mut Printer<'_>, row: &Frozen) -> io::Result<()> {
    let mut heading = format!("{}: {} {}", row.verdict, row.kind, quoted("", &row.path));
    if row.state != ChangeState::Quarantined {
        heading += &format!(" ({})", row.state);
    }
    printer.margin = HEADING;
    printer.line(row.verdict.into(), &heading)?;
    printer.margin = REMARK;
    for finding in &row.findings {
        let remark = format!("{}: {}", finding.kind, shown(&finding.detail));
        printer.line(finding.verdict.into(), &remark)?;
    }
    if row.kind == ChangeKind::Deleted {
        return Ok(());
    }
    let is_usual = |mode| mode == 0o755 || mode == 0o644 && row.file_type != FileType::Folder;
    let same_type = row.before.filter(|old| old.file_type == row.file_type);
    if let Some(old) = row.before.filter(|_| same_type.is_none()) {
        let remark = format!("type {} -> {}", old.file_type, row.file_type);
        printer.line(Colour::Plain, &remark)?;
    }
    let remark = match same_type {
        Some(old) if old.mode != row.mode => format!("mode {:03o} -> {:03o}", old.mode, row.mode),
        None if row.file_type != FileType::Link && !is_usual(row.mode) => {
            format!("mode {:03o}", row.mode)
        }
        _ => return Ok(()),
    };
    printer.line(Colour::Plain, &remark)
}

/// One row's lines, for JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lines {
    pub added: u64,
    pub removed: u64,
    /// Its headers and hunks, with `\xNN` for each byte that is not UTF-8.
    pub patch: String,
}

/// None for what is binary, too large, neither a file nor a link, or has no known old side.
pub fn lines(row: &Frozen, pack: &Pack) -> io::Result<Option<Lines>> {
    let Comparison::Text(steps) = Comparison::of(row, pack)? else {
        return Ok(None);
    };
    let (mut lines, mut bytes) = (Lines::default(), Vec::new());
    let (out, style, margin) = (&mut bytes, Style::default(), "");
    let mut printer = Printer { out, style, margin };
    for step in &steps {
        let edits = step.edits(&mut Budget::default());
        lines.added += edits.added();
        lines.removed += edits.removed();
        printer.step(&row.path, step, &edits)?;
    }
    for chunk in bytes.utf8_chunks() {
        lines.patch += chunk.valid();
        lines.patch += &shown(OsStr::from_bytes(chunk.invalid())).to_string();
    }
    Ok(Some(lines))
}
