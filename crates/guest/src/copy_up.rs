//! An unprivileged overlay refuses, with `EXDEV`, to rename a folder that the host's layer has a
//! part in. This rebuilds such a folder in the upper layer alone, under the same name.

use std::{
    fs::{self, File, FileTimes, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    process,
};

use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    io::Errno,
};

pub fn folder(path: &Path) -> io::Result<()> {
    let aside = path.with_file_name(format!(".sandweir-moving-{}", process::id()));
    relocate(path, &aside)?;
    Ok(rename(&aside, path)?)
}

fn rename(from: &Path, to: &Path) -> Result<(), Errno> {
    renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)
}

/// Moves `from` whole or, if that fails, leaves it as it was.
fn relocate(from: &Path, to: &Path) -> io::Result<()> {
    let original = fs::symlink_metadata(from)?;
    // Moving a folder, or anything out of it, takes the right to write to it.
    let locked = original.is_dir() && original.permissions().mode() & 0o700 != 0o700;
    if locked {
        fs::set_permissions(from, Permissions::from_mode(0o700))?;
    }
    let moved = match rename(from, to) {
        Err(Errno::XDEV) if original.is_dir() => rebuild(from, to, &original),
        other => other.map_err(io::Error::from),
    };
    if locked {
        fs::set_permissions(
            if moved.is_ok() { to } else { from },
            original.permissions(),
        )?;
    }
    moved
}

fn rebuild(from: &Path, to: &Path, original: &fs::Metadata) -> io::Result<()> {
    fs::create_dir(to)?;
    if let Err(error) = move_entries(from, to).and_then(|()| fs::remove_dir(from)) {
        move_entries(to, from)?;
        fs::remove_dir(to)?;
        return Err(error);
    }
    File::open(to)?.set_times(FileTimes::new().set_modified(original.modified()?))?;
    fs::set_permissions(to, original.permissions())
}

fn move_entries(from: &Path, to: &Path) -> io::Result<()> {
    let names = fs::read_dir(from)?.map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    (names.iter()).try_for_each(|name| relocate(&from.join(name), &to.join(name)))
}
