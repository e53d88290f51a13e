//! Reads the destination through one handle. Nothing here follows a link or waits on a pipe.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Stat},
    io::Errno,
};
use sandweir_model::shown;

use super::tree::{Node, Tree};

/// Bounds the search for the host's links.
const MOST_ENTRIES: usize = 5_000_000;

pub(super) struct Host {
    path: PathBuf,
    /// None while the destination does not exist.
    top: Option<OwnedFd>,
    is_real: bool,
}

/// Nothing, if nothing is there or if the way passes through a file or a link.
fn open(from: impl AsFd, path: &Path, flags: OFlags) -> io::Result<Option<OwnedFd>> {
    let resolve = match path.is_absolute() {
        true => ResolveFlags::NO_SYMLINKS,
        false => ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH,
    };
    match rustix::fs::openat2(from, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
        Ok(handle) => Ok(Some(handle)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => Ok(None),
        Err(errno) => Err(io::Error::new(
            errno.kind(),
            format!("cannot read {} in the destination: {errno}", shown(path)),
        )),
    }
}

/// What the operator may not look at was closed to the sandbox too, and no release can write there.
pub(super) fn unless_forbidden<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(T::default()),
        other => other,
    }
}

fn type_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

impl Host {
    pub(super) fn open(destination: Option<&Path>) -> io::Result<Self> {
        let top = destination.map(|path| open(CWD, path, OFlags::PATH | OFlags::DIRECTORY));
        Ok(Self {
            path: destination.unwrap_or(Path::new("/workspace")).into(),
            top: top.transpose()?.flatten(),
            is_real: destination.is_some(),
        })
    }

    /// Whether its path is one on the host, though nothing may be there yet.
    pub(super) fn is_real(&self) -> bool {
        self.is_real
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    fn below(&self, path: &Path, flags: OFlags) -> io::Result<Option<OwnedFd>> {
        match &self.top {
            Some(top) => open(top, &Path::new(".").join(path), flags),
            None => Ok(None),
        }
    }

    /// A handle on the entry itself, which opens no device or pipe.
    fn entry(&self, path: &Path) -> io::Result<Option<(OwnedFd, Stat)>> {
        let handle = unless_forbidden(self.below(path, OFlags::PATH | OFlags::NOFOLLOW))?;
        let with_stat = |handle| Ok(rustix::fs::fstat(&handle).map(|stat| (handle, stat))?);
        handle.map(with_stat).transpose()
    }

    pub(super) fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        Ok(self.entry(path)?.map(|(_, stat)| stat))
    }

    /// Nothing, unless a regular file is there.
    pub(super) fn file(&self, path: &Path) -> io::Result<Option<File>> {
        if self.stat(path)?.as_ref().map(type_of) != Some(FileType::RegularFile) {
            return Ok(None);
        }
        let handle = self.below(path, OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let file = handle.map(File::from);
        Ok(file.filter(|file| file.metadata().is_ok_and(|it| it.is_file())))
    }

    /// A folder's entries, in order.
    pub(super) fn list(&self, path: &Path) -> io::Result<Vec<(OsString, FileType)>> {
        let Some(folder) = unless_forbidden(self.below(path, OFlags::DIRECTORY))? else {
            return Ok(Vec::new());
        };
        let (mut folder, mut entries) = (Dir::new(folder)?, Vec::new());
        while let Some(entry) = folder.read().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let file_type = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                FileType::Unknown => {
                    rustix::fs::statat(folder.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)
                        .map_or(FileType::Unknown, |stat| type_of(&stat))
                }
                known => known,
            };
            entries.push((name.to_owned(), file_type));
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }
}

impl Tree for Host {
    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        let Some((handle, stat)) = self.entry(path)? else {
            return Ok(None);
        };
        Ok(Some(match type_of(&stat) {
            FileType::Directory => Node::Folder,
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(handle, "", Vec::new())?;
                Node::Link(OsString::from_vec(target.into_bytes()).into())
            }
            _ => Node::File,
        }))
    }

    fn links(&self) -> io::Result<Option<Vec<PathBuf>>> {
        let (mut links, mut waiting, mut seen) = (Vec::new(), vec![PathBuf::new()], 0);
        while let Some(folder) = waiting.pop() {
            for (name, file_type) in self.list(&folder)? {
                seen += 1;
                match file_type {
                    FileType::Directory => waiting.push(folder.join(name)),
                    FileType::Symlink => links.push(folder.join(name)),
                    _ => {}
                }
            }
            if seen > MOST_ENTRIES {
                return Ok(None);
            }
        }
        Ok(Some(links))
    }
}
