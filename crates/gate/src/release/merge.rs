//! Joins the host's and the sandbox's edits to one text file.

use std::io::{self, Read};

use sandweir_model::{Digest, FileType, Finding, Verdict};
use sandweir_store::Frozen;

use super::{edit::Node, host::Host};
use crate::{
    diff,
    inspect::{Subject, findings_in},
};

const LARGEST_BYTES: u64 = 4 << 20;

/// `old` is what the host holds now. The result is inspected too, and counts only if it has nothing
/// that would hold it beyond what the row already has.
pub(super) fn merge(
    subject: &Subject<'_>,
    row: &Frozen,
    host: &Host,
    old: Option<Node>,
) -> io::Result<Option<(Node, Vec<u8>)>> {
    let base = row
        .before
        .and_then(|before| Some((before, before.content?)));
    let (Some((before, base)), Some(old), Some(ours)) = (base, old, row.content) else {
        return Ok(None);
    };
    let are_files = [before.file_type, old.file_type, row.file_type] == [FileType::File; 3];
    // A mode that only one side changed is that side's.
    let host_mode = old.mode & 0o777;
    let mode = if row.mode == before.mode {
        host_mode
    } else {
        row.mode
    };
    let modes_clash = mode != host_mode && host_mode != before.mode;
    if !are_files
        || modes_clash
        || old.size.max(row.size) > LARGEST_BYTES
        || row.path.starts_with(".git")
    {
        return Ok(None);
    }
    let mut theirs = Vec::new();
    if let Some(found) = host
        .find(&row.path)?
        .filter(|found| found.metadata.is_file())
    {
        found.open()?.take(LARGEST_BYTES).read_to_end(&mut theirs)?;
    }
    let (base, ours) = (
        subject.pack.read(base, before.size)?,
        subject.pack.read(ours, row.size)?,
    );
    let text = diff::merge(&base, &theirs, &ours);
    let Some(text) = text.filter(|_| Some(Digest::of(&theirs)) == old.digest) else {
        return Ok(None);
    };
    let is_new = |found: &Finding| {
        found.verdict > Verdict::Pass && !row.findings.iter().any(|known| known.kind == found.kind)
    };
    if findings_in(subject, &row.path, &text)?.iter().any(is_new) {
        return Ok(None);
    }
    let (size, digest) = (text.len() as u64, Some(Digest::of(&text)));
    Ok(Some((
        Node {
            mode,
            size,
            digest,
            source: None,
            ..old
        },
        text,
    )))
}
