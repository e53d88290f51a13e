//! What a release does to each path. This is also the journal's format.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    ops::Bound,
    path::{Path, PathBuf},
};

use sandweir_model::{Digest, FileType};
use sandweir_store::Content;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Node {
    pub file_type: FileType,
    pub mode: u32,
    pub size: u64,
    pub digest: Option<Digest>,
    /// The user and group to make it with. Only root can give any but its own.
    pub owner: Option<(u32, u32)>,
    pub source: Option<Source>,
}

/// Where a file's bytes or a link's target are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Source {
    Frozen(Content),
    /// What the host held, or the result of a merge.
    Undo(Content),
}

impl Node {
    pub(super) fn folder(mode: u32) -> Self {
        Self {
            file_type: FileType::Folder,
            mode,
            size: 0,
            digest: None,
            owner: None,
            source: None,
        }
    }
}

pub(super) fn is_folder(node: Option<&Node>) -> bool {
    node.is_some_and(|node| node.file_type == FileType::Folder)
}

/// Whether two paths hold the same, or both nothing.
pub(super) fn same(a: Option<&Node>, b: Option<&Node>) -> bool {
    let outline = |node: &Node| (node.file_type, node.mode & 0o777, node.digest);
    a.map(outline) == b.map(outline)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Edit {
    pub old: Option<Node>,
    pub new: Option<Node>,
}

impl Edit {
    /// A folder that stays one is never moved, and at most gets another mode.
    pub(super) fn stays(&self) -> bool {
        is_folder(self.old.as_ref()) && is_folder(self.new.as_ref())
    }
}

/// By path below the destination. A folder comes straight before what it holds.
#[derive(Debug, Clone, Default)]
pub(super) struct Edits(pub BTreeMap<PathBuf, Edit>);

impl Edits {
    /// `top` and all that lies below it.
    pub(super) fn tree(&self, top: &Path) -> impl Iterator<Item = (&PathBuf, &Edit)> {
        let from_top = self
            .0
            .range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        from_top.take_while(move |(path, _)| path.starts_with(top))
    }

    /// The paths that are renamed. What lies below one moves with it.
    pub(super) fn tops(&self) -> impl Iterator<Item = (&PathBuf, &Edit)> {
        let in_place = |path: &Path| {
            path.parent()
                .and_then(|up| self.0.get(up))
                .is_none_or(Edit::stays)
        };
        self.0
            .iter()
            .filter(move |(path, edit)| !edit.stays() && in_place(path))
    }

    /// As pairs, because JSON has no key that is not UTF-8.
    pub(super) fn to_json(&self) -> serde_json::Result<String> {
        let pairs: Vec<_> = self
            .0
            .iter()
            .map(|(path, edit)| (path.as_os_str(), edit))
            .collect();
        serde_json::to_string(&pairs)
    }

    pub(super) fn from_json(json: &str) -> serde_json::Result<Self> {
        let pairs: Vec<(OsString, Edit)> = serde_json::from_str(json)?;
        Ok(Self(
            pairs
                .into_iter()
                .map(|(path, edit)| (path.into(), edit))
                .collect(),
        ))
    }
}
