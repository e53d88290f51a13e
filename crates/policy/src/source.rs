//! Which file is the policy, and reading it.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

use crate::{LoadError, ownership};

/// Where this file exists, it is the policy.
pub const SYSTEM_POLICY: &str = "/etc/sandweir/policy.toml";

pub const MAX_POLICY_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// There is no file: the operator's flags are the policy.
    Flags,
    File(PathBuf),
}

/// Picks the system's policy, else the named one, else the user's own, else the flags.
pub fn locate(
    system: &Path,
    named: Option<&Path>,
    user_default: Option<&Path>,
) -> Result<Source, LoadError> {
    if !may_exist(system) {
        let path =
            named.or_else(|| user_default.filter(|path| may_exist(path) && !is_foreign(path)));
        return Ok(path.map_or(Source::Flags, |path| Source::File(path.into())));
    }
    match named {
        Some(named) if !is_same_file(named, system) => {
            let system = system.display();
            let cause = format!("no other policy can be named, because {system} exists");
            Err(LoadError::new(named, cause)
                .suggest("leave out --policy and unset SANDWEIR_POLICY"))
        }
        _ => Ok(Source::File(system.into())),
    }
}

/// Only a definite "no such file" counts as absence, so that a fault never lifts a policy.
fn may_exist(path: &Path) -> bool {
    match fs::symlink_metadata(path).map_err(|error| error.kind()) {
        Err(ErrorKind::NotFound) => path.parent().is_some_and(is_dangling),
        Err(ErrorKind::NotADirectory) => false,
        _ => true,
    }
}

/// Whether the path lies behind another user's closed folder, as it does after `su` keeps `HOME`.
fn is_foreign(path: &Path) -> bool {
    let nearest = path.ancestors().find_map(|step| fs::metadata(step).ok());
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        && nearest.is_some_and(|folder| folder.uid() != rustix::process::geteuid().as_raw())
}

fn is_dangling(folder: &Path) -> bool {
    folder.is_symlink() && !folder.exists()
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

/// The policy's resolved path and its bytes, of which at most one more than the limit are read.
pub(crate) fn read(named: &Path) -> Result<(PathBuf, Vec<u8>), LoadError> {
    let unreadable =
        |error: io::Error| LoadError::new(named, format!("cannot read the policy: {error}"));
    // Without NONBLOCK, opening a FIFO waits for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::open(named, flags, Mode::empty()).map_err(|e| unreadable(e.into()))?;
    let file = File::from(file);
    if !file.metadata().map_err(unreadable)?.is_file() {
        return Err(LoadError::new(named, "the policy is not a regular file")
            .suggest("name a TOML file, not a folder, a pipe or a device"));
    }
    let path = named.canonicalize().map_err(unreadable)?;
    ownership::check(named)?;
    let mut bytes = Vec::new();
    (file.take(MAX_POLICY_BYTES + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
    Ok((path, bytes))
}
