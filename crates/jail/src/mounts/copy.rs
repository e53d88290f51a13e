//! Copies a host file or folder into scratch, where the kernel cannot put an overlay on it.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File, Metadata},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, PermissionsExt, lchown, symlink},
        },
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps},
    io::Errno,
};

/// Sockets, pipes, devices and the copies named in `left_out` are not made.
/// Every copy belongs to `owner`, or to the caller.
///
/// The host can change meanwhile, so each entry is opened once, through no link, and then read
/// only by way of that handle's name in `proc`.
pub(super) fn tree(
    proc: &Path,
    from: &OwnedFd,
    to: &Path,
    owner: Option<u32>,
    left_out: &BTreeSet<PathBuf>,
) -> io::Result<()> {
    if left_out.contains(to) {
        return Ok(());
    }
    let pinned: PathBuf = proc.join(format!("self/fd/{}", from.as_raw_fd()));
    let original = File::from(from.try_clone()?).metadata()?;
    let unreadable = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    if original.is_symlink() {
        let target = rustix::fs::readlinkat(from, "", Vec::new())?;
        symlink(OsStr::from_bytes(target.as_bytes()), to)?;
        return lchown(to, owner, owner);
    } else if original.is_file() {
        let mut copy = File::create_new(to)?;
        match File::open(&pinned) {
            Err(error) if unreadable(&error) => return copy.set_permissions(mode(0)),
            file => io::copy(&mut file?, &mut copy)?,
        };
    } else if original.is_dir() {
        super::make_folder(to, 0o700)?;
        let entries = match fs::read_dir(&pinned) {
            Err(error) if unreadable(&error) => return fs::set_permissions(to, mode(0)),
            entries => entries?,
        };
        for entry in entries {
            let name = entry?.file_name();
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            match rustix::fs::openat(from, &name, flags, Mode::empty()) {
                Err(Errno::NOENT | Errno::ACCESS) => {}
                child => tree(proc, &child?, &to.join(name), owner, left_out)?,
            }
        }
    } else {
        return Ok(());
    }
    lchown(to, owner, owner)?;
    keep_mode_and_times(to, &original)
}

fn mode(bits: u32) -> fs::Permissions {
    fs::Permissions::from_mode(bits)
}

pub(super) fn keep_mode_and_times(path: &Path, original: &Metadata) -> io::Result<()> {
    fs::set_permissions(path, mode(original.mode() & 0o1777))?;
    let modified = Timespec {
        tv_sec: original.mtime(),
        tv_nsec: original.mtime_nsec(),
    };
    let times = Timestamps {
        last_access: modified,
        last_modification: modified,
    };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?)
}
