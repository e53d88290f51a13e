//! The file operations of a release. Each can be done again after it was cut short.
//!
//! Beside each path that changes, the new version is made under a temporary name. Then the old one
//! is renamed aside and the new one into its place. Which names exist tells how far that has come.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::File,
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, Gid, OFlags, Uid},
    io::Errno,
};
use sandweir_model::{Conflict, FileType};
use sandweir_store::Pack;

use super::{
    At, Error, Result, conflict,
    edit::{Edit, Edits, Node, Source, is_folder, same},
    host::Host,
};

/// With more files than this, syncing the whole file system once is the quicker way.
const MOST_SYNCED_SINGLY: usize = 64;

pub(super) struct Steps<'a> {
    pub host: &'a Host,
    pub edits: &'a Edits,
    /// Tells this release's temporary names from any other's.
    pub tag: String,
    /// Called once for each path in each of checking, staging and swapping.
    pub tick: &'a dyn Fn(),
}

struct Swap<'a> {
    path: &'a Path,
    edit: &'a Edit,
    staged: PathBuf,
    aside: PathBuf,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Old,
    New,
}

impl Side {
    fn of(self, edit: &Edit) -> Option<&Node> {
        match self {
            Self::Old => edit.old.as_ref(),
            Self::New => edit.new.as_ref(),
        }
    }
}

/// `path`, once the tree at `top` has been renamed to `moved`.
fn relocated(path: &Path, top: &Path, moved: &Path) -> PathBuf {
    moved
        .components()
        .chain(path.strip_prefix(top).unwrap_or(path).components())
        .collect()
}

impl Steps<'_> {
    fn swaps(&self) -> impl Iterator<Item = Swap<'_>> {
        self.edits.tops().enumerate().map(|(index, (path, edit))| {
            let name = |side| path.with_file_name(format!(".sandweir-{}-{index}.{side}", self.tag));
            Swap {
                path,
                edit,
                staged: name("new"),
                aside: name("old"),
            }
        })
    }

    fn exists(&self, path: &Path) -> Result<bool> {
        Ok(self.host.find(path).at(path)?.is_some())
    }

    fn folders(&self, side: Side) -> impl DoubleEndedIterator<Item = (&PathBuf, &Node)> {
        let nodes = self
            .edits
            .0
            .iter()
            .filter_map(move |(path, edit)| Some((path, side.of(edit)?)));
        nodes.filter(|(_, node)| is_folder(Some(node)))
    }

    /// Lets the owner into read-only folders, until [`Self::set_modes`].
    pub(super) fn unlock(&self, side: Side) -> Result<()> {
        for (path, _) in self
            .folders(side)
            .filter(|(_, node)| node.mode & 0o700 != 0o700)
        {
            if let Some(found) = self
                .host
                .find(path)
                .at(path)?
                .filter(|found| found.metadata.is_dir())
            {
                found.unlock().at(path)?;
            }
        }
        Ok(())
    }

    pub(super) fn set_modes(&self, side: Side) -> Result<()> {
        for (path, node) in self.folders(side).rev() {
            let is_untouched = self
                .edits
                .0
                .get(path)
                .is_some_and(|edit| edit.old == edit.new)
                && node.mode & 0o700 == 0o700;
            let found = self
                .host
                .find(path)
                .at(path)?
                .filter(|found| found.metadata.is_dir() && !is_untouched);
            // A folder keeps the set-group bit that it has, or has inherited.
            found
                .map_or(Ok(()), |found| {
                    found.set_mode(found.metadata.mode() & 0o7000 | node.mode)
                })
                .at(path)?;
        }
        Ok(())
    }

    /// How the tree at `found_at` differs from one side of the edits at and below `top`.
    fn differences(&self, top: &Path, found_at: &Path, side: Side) -> Result<Vec<Conflict>> {
        let mut conflicts = Vec::new();
        for (path, edit) in self.edits.tree(top) {
            let (place, expected) = (relocated(path, top, found_at), side.of(edit));
            let found = self.host.look(&place).at(path)?;
            (self.tick)();
            if is_folder(found.as_ref()) && is_folder(expected) {
                let paths = self
                    .host
                    .names(&place)
                    .at(path)?
                    .into_iter()
                    .map(|name| path.join(name));
                let strays = paths.filter(|path| !self.edits.0.contains_key(path));
                conflicts
                    .extend(strays.map(|path| conflict(&path, "it would be lost with its folder")));
            } else if !same(found.as_ref(), expected) {
                conflicts.push(conflict(path, "it has changed on the host"));
            }
        }
        Ok(conflicts)
    }

    /// Finds every conflict, before anything is written.
    pub(super) fn check(&self) -> Result<()> {
        let mut conflicts = Vec::new();
        for (path, _) in self.edits.0.iter().filter(|(_, edit)| edit.stays()) {
            if !self
                .host
                .find(path)
                .at(path)?
                .is_some_and(|found| found.metadata.is_dir())
            {
                conflicts.push(conflict(path, "it is no longer a folder"));
            }
        }
        for swap in self.swaps() {
            conflicts.extend(self.differences(swap.path, swap.path, Side::Old)?);
        }
        if conflicts.is_empty() {
            Ok(())
        } else {
            Err(Error::Conflicts(conflicts))
        }
    }

    pub(super) fn stage(&self, packs: [&Pack; 2]) -> Result<()> {
        for swap in self.swaps() {
            for (path, edit) in self.edits.tree(swap.path) {
                let place = relocated(path, swap.path, &swap.staged);
                edit.new
                    .map_or(Ok(()), |new| self.make(&place, &new, packs))
                    .at(path)?;
                (self.tick)();
            }
        }
        self.sync()
    }

    fn make(&self, path: &Path, node: &Node, [frozen, undo]: [&Pack; 2]) -> io::Result<()> {
        let (folder, name) = self.host.parent(path)?;
        let owner = node.owner.filter(|_| rustix::process::geteuid().is_root());
        let (uid, gid) = (
            owner.map(|it| Uid::from_raw(it.0)),
            owner.map(|it| Gid::from_raw(it.1)),
        );
        let source = node.source.map(|source| match source {
            Source::Frozen(content) => (frozen, content),
            Source::Undo(content) => (undo, content),
        });
        match (node.file_type, source) {
            (FileType::File, Some((pack, content))) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(rustix::fs::openat(&folder, name, flags, 0o600.into())?);
                // This fails unless the bytes are the ones that were inspected.
                pack.copy(content, node.size, &mut file)?;
                rustix::fs::fchown(&file, uid, gid)?;
                rustix::fs::fchmod(&file, node.mode.into())?;
                return if self.edits.0.len() <= MOST_SYNCED_SINGLY {
                    file.sync_all()
                } else {
                    Ok(())
                };
            }
            (FileType::Link, Some((pack, content))) => {
                rustix::fs::symlinkat(
                    OsStr::from_bytes(&pack.read(content, node.size)?),
                    &folder,
                    name,
                )?;
            }
            (FileType::Folder, _) => rustix::fs::mkdirat(&folder, name, 0o700.into())?,
            _ => return Err(Errno::INVAL.into()),
        }
        Ok(rustix::fs::chownat(
            &folder,
            name,
            uid,
            gid,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    fn sync(&self) -> Result<()> {
        let mut synced = BTreeSet::new();
        for (path, _) in self.edits.0.iter().filter(|(_, edit)| edit.stays()) {
            let Some(found) = self
                .host
                .find(path)
                .at(path)?
                .filter(|found| found.metadata.is_dir())
            else {
                continue;
            };
            if self.edits.0.len() <= MOST_SYNCED_SINGLY {
                found.open().and_then(|folder| folder.sync_all()).at(path)?;
            } else if synced.insert(found.metadata.dev()) {
                found
                    .open()
                    .and_then(|folder| Ok(rustix::fs::syncfs(folder)?))
                    .at(path)?;
            }
        }
        Ok(())
    }

    pub(super) fn swap(&self) -> Result<()> {
        let rename = |swap: &Swap<'_>, from, to| match self.host.rename(from, to) {
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::EXIST | Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
                ) =>
            {
                Err(Error::Conflicts(vec![conflict(
                    swap.path,
                    "it has changed on the host",
                )]))
            }
            renamed => renamed.at(swap.path),
        };
        let swaps: Vec<_> = self.swaps().collect();
        for swap in &swaps {
            if swap.edit.old.is_some() {
                rename(swap, swap.path, &swap.aside)?;
                // Only now can nobody open it by its name and edit it unnoticed.
                let conflicts = self.differences(swap.path, &swap.aside, Side::Old)?;
                if !conflicts.is_empty() {
                    return Err(Error::Conflicts(conflicts));
                }
            }
            if swap.edit.new.is_some() {
                rename(swap, &swap.staged, swap.path)?;
            }
        }
        self.sync()
    }

    /// Puts the old files back. Whatever someone has made or edited in their place since is kept
    /// under another name, which is returned.
    pub(super) fn swap_back(&self) -> Result<Vec<PathBuf>> {
        let mut rescued = Vec::new();
        for swap in self.swaps() {
            let is_aside = self.exists(&swap.aside)?;
            let is_placed = swap.edit.new.is_some()
                && !self.exists(&swap.staged)?
                && (is_aside || swap.edit.old.is_none());
            if (is_aside || is_placed) && self.exists(swap.path)? {
                let is_ours = is_placed
                    && self
                        .differences(swap.path, swap.path, Side::New)?
                        .is_empty();
                let name = if is_ours {
                    swap.staged.clone()
                } else {
                    swap.staged.with_extension("edited")
                };
                self.host.rename(swap.path, &name).at(swap.path)?;
                rescued.extend((!is_ours).then_some(name));
            }
            if is_aside {
                self.host.rename(&swap.aside, swap.path).at(swap.path)?;
            }
        }
        self.sync().map(|()| rescued)
    }

    /// Removes one side's files from under their temporary names. Returns what stays.
    pub(super) fn discard(&self, side: Side) -> Vec<Error> {
        let remove = |swap: Swap<'_>| {
            let name = match side {
                Side::Old => swap.aside,
                Side::New => swap.staged,
            };
            self.host.remove(&name).at(&name).err()
        };
        self.swaps().filter_map(remove).collect()
    }
}
