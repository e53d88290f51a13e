//! The destination, through one folder handle. Every path is resolved anew by the kernel, which
//! refuses any link on the way, so one that is swapped in meanwhile leads nowhere.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, Dir, Mode, OFlags, RenameFlags, ResolveFlags},
    io::Errno,
};
use sandweir_model::{Digest, FileType};

use super::edit::Node;

pub(super) struct Host(OwnedFd);

/// What a path led to at one moment. Using it follows no name again.
pub(super) struct Found {
    handle: File,
    pub metadata: fs::Metadata,
}

fn open(
    from: impl AsFd,
    path: &Path,
    flags: OFlags,
    resolve: ResolveFlags,
) -> Result<OwnedFd, Errno> {
    let (flags, resolve) = (flags | OFlags::CLOEXEC, resolve | ResolveFlags::NO_SYMLINKS);
    rustix::fs::openat2(
        from,
        Path::new(".").join(path),
        flags,
        Mode::empty(),
        resolve,
    )
}

impl Host {
    /// Nothing, if there is no folder, or a link leads to it.
    pub(super) fn open(destination: &Path) -> io::Result<Option<Self>> {
        match open(
            CWD,
            destination,
            OFlags::PATH | OFlags::DIRECTORY,
            ResolveFlags::empty(),
        ) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            handle => Ok(Some(Self(handle?))),
        }
    }

    /// The folder that holds `path`, and its name there.
    pub(super) fn parent<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((
            open(
                &self.0,
                folder,
                OFlags::PATH | OFlags::DIRECTORY,
                ResolveFlags::BENEATH,
            )?,
            name,
        ))
    }

    /// Nothing, also if something other than a folder lies on the way.
    pub(super) fn find(&self, path: &Path) -> io::Result<Option<Found>> {
        let handle = match open(
            &self.0,
            path,
            OFlags::PATH | OFlags::NOFOLLOW,
            ResolveFlags::BENEATH,
        ) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
            handle => File::from(handle?),
        };
        let metadata = handle.metadata()?;
        Ok(Some(Found { handle, metadata }))
    }

    pub(super) fn look(&self, path: &Path) -> io::Result<Option<Node>> {
        self.find(path)?.map(|found| found.node()).transpose()
    }

    pub(super) fn names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let entries = Dir::new(open(
            &self.0,
            folder,
            OFlags::DIRECTORY,
            ResolveFlags::BENEATH,
        )?)?;
        let names =
            entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// Within one folder, and over nothing.
    pub(super) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((folder, from), to) = (self.parent(from)?, to.file_name().ok_or(Errno::INVAL)?);
        Ok(rustix::fs::renameat_with(
            &folder,
            from,
            &folder,
            to,
            RenameFlags::NOREPLACE,
        )?)
    }

    /// Removes whatever is there, with all below it.
    pub(super) fn remove(&self, path: &Path) -> io::Result<()> {
        let Some(found) = self.find(path)? else {
            return Ok(());
        };
        let mut flags = AtFlags::empty();
        if found.metadata.is_dir() {
            found.unlock()?;
            self.names(path)?
                .iter()
                .try_for_each(|name| self.remove(&path.join(name)))?;
            flags = AtFlags::REMOVEDIR;
        }
        let (folder, name) = self.parent(path)?;
        Ok(rustix::fs::unlinkat(folder, name, flags)?)
    }
}

impl Found {
    /// The one name that leads to this very file, for calls that take no such handle.
    fn pinned(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    pub(super) fn set_mode(&self, mode: u32) -> io::Result<()> {
        if self.metadata.mode() & 0o7777 == mode {
            return Ok(());
        }
        Ok(rustix::fs::chmod(self.pinned(), mode.into())?)
    }

    /// Lets the owner work in a folder.
    pub(super) fn unlock(&self) -> io::Result<()> {
        self.set_mode(self.metadata.mode() & 0o7777 | 0o700)
    }

    pub(super) fn open(&self) -> io::Result<File> {
        let mode = self.metadata.mode() & 0o7777;
        match File::open(self.pinned()) {
            // Its owner may give itself the right to read, for as long as opening takes.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && mode & 0o400 == 0 => {
                self.set_mode(mode | 0o400)?;
                let file = File::open(self.pinned());
                rustix::fs::chmod(self.pinned(), mode.into())?;
                file
            }
            file => file,
        }
    }

    /// A file's bytes, or a link's target.
    pub(super) fn content(&self) -> io::Result<Option<Box<dyn Read>>> {
        Ok(if self.metadata.is_symlink() {
            let target = rustix::fs::readlinkat(&self.handle, "", Vec::new())?;
            Some(Box::new(io::Cursor::new(target.into_bytes())))
        } else if self.metadata.is_file() {
            Some(Box::new(self.open()?))
        } else {
            None
        })
    }

    pub(super) fn node(&self) -> io::Result<Node> {
        let metadata = &self.metadata;
        Ok(Node {
            file_type: match metadata.file_type() {
                kind if kind.is_file() => FileType::File,
                kind if kind.is_dir() => FileType::Folder,
                kind if kind.is_symlink() => FileType::Link,
                _ => FileType::Special,
            },
            mode: metadata.mode() & 0o7777,
            size: metadata.len(),
            digest: self.content()?.map(Digest::of_reader).transpose()?,
            owner: Some((metadata.uid(), metadata.gid())),
            source: None,
        })
    }
}
