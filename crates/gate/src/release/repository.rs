//! What a release must know of git, which keeps changing `.git` by itself.

use std::{
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{edit::Edits, host::Host};
use crate::inspect::is_same_index;

pub(super) const INDEX: &str = ".git/index";
pub(super) const OBJECTS: &str = ".git/objects";
const LARGEST_INDEX_BYTES: u64 = 64 << 20;

/// Whether the host's index is `expected`, or a refresh of it. Any `git status` makes one.
pub(super) fn has_index(host: &Host, expected: &[u8]) -> io::Result<bool> {
    let mut bytes = Vec::new();
    if let Some(found) = host
        .find(INDEX.as_ref())?
        .filter(|found| found.metadata.is_file())
    {
        found
            .open()?
            .take(LARGEST_INDEX_BYTES)
            .read_to_end(&mut bytes)?;
    }
    Ok(is_same_index(&bytes, expected))
}

/// Whether git has recorded anything, such as a branch, that may need the objects which `edits`
/// would remove.
pub(super) fn may_need_objects(host: &Host, edits: &Edits) -> io::Result<bool> {
    let mut added_at = None;
    for (path, _) in edits
        .tree(OBJECTS.as_ref())
        .filter(|(_, edit)| edit.new.is_none())
    {
        let time = host
            .find(path)?
            .map(|found| (found.metadata.mtime(), found.metadata.mtime_nsec()));
        added_at = time.into_iter().chain(added_at).min();
    }
    let Some(added_at) = added_at else {
        return Ok(false);
    };
    let mut waiting = vec![PathBuf::from(".git")];
    while let Some(path) = waiting.pop() {
        match host.find(&path)?.filter(|_| path != Path::new(OBJECTS)) {
            Some(found) if found.metadata.is_dir() => {
                waiting.extend(host.names(&path)?.into_iter().map(|name| path.join(name)));
            }
            Some(found)
                if !edits.0.contains_key(&path)
                    && (found.metadata.ctime(), found.metadata.ctime_nsec()) >= added_at =>
            {
                return Ok(true);
            }
            _ => {}
        }
    }
    Ok(false)
}
