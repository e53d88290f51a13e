//! A tree of files to look paths up in, and the destination as a release would leave it.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use sandweir_model::{ChangeKind, FileType};
use sandweir_store::{Frozen, Pack};

use super::host::Host;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Node {
    Folder,
    /// Anything that is neither a folder nor a link.
    File,
    Link(PathBuf),
}

/// The host's folder, that folder after a release, a commit or git's index.
pub(super) trait Tree {
    /// What is at a relative path. No link is followed, on the way or at the end.
    fn node(&self, path: &Path) -> io::Result<Option<Node>>;

    /// Where its links are. None if the tree is too large to search.
    fn links(&self) -> io::Result<Option<Vec<PathBuf>>>;
}

pub(super) struct Released<'a> {
    pub host: &'a Host,
    pub pack: &'a Pack,
    pub rows: &'a [Frozen],
    by_path: HashMap<&'a OsStr, &'a Frozen>,
}

impl<'a> Released<'a> {
    pub(super) fn new(host: &'a Host, pack: &'a Pack, rows: &'a [Frozen]) -> Self {
        let by_path = rows.iter().map(|row| (row.path.as_os_str(), row));
        Self {
            host,
            pack,
            rows,
            by_path: by_path.collect(),
        }
    }

    pub(super) fn row(&self, path: &Path) -> Option<&'a Frozen> {
        self.by_path.get(path.as_os_str()).copied()
    }
}

impl Tree for Released<'_> {
    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        let Some(row) = self.row(path) else {
            return self.host.node(path);
        };
        Ok(match (row.file_type, row.content) {
            _ if row.kind == ChangeKind::Deleted => None,
            (FileType::Folder, _) => Some(Node::Folder),
            (FileType::Link, Some(content)) => {
                let target = OsString::from_vec(self.pack.read(content, row.size)?);
                Some(Node::Link(target.into()))
            }
            _ => Some(Node::File),
        })
    }

    fn links(&self) -> io::Result<Option<Vec<PathBuf>>> {
        let is_link =
            |row: &&Frozen| row.file_type == FileType::Link && row.kind != ChangeKind::Deleted;
        Ok(self.host.links()?.map(|mut links| {
            links.retain(|link| self.row(link).is_none());
            links.extend(self.rows.iter().filter(is_link).map(|row| row.path.clone()));
            links
        }))
    }
}
