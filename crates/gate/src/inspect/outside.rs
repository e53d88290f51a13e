//! What a release asks about bytes that are in no change set.

use std::{io, path::Path};

use sandweir_model::Finding;

use super::{Subject, host::Host, judge::Judge};

/// The findings in a file's content.
pub(crate) fn findings_in(
    subject: &Subject<'_>,
    path: &Path,
    bytes: &[u8],
) -> io::Result<Vec<Finding>> {
    let host = Host::open(None)?;
    let judged = Judge::new(subject, &host)?.content(
        path,
        bytes.len() as u64,
        &mut io::Cursor::new(bytes),
    )?;
    Ok(judged.findings)
}
