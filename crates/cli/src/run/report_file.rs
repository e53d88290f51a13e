//! `--report FILE`.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use sandweir_engine::{Error, Result};
use sandweir_model::{Report, shown};
use sandweir_sandbox::workspace::way_to;

use crate::output::json;

/// A path that is known to take a report.
pub struct ReportFile(PathBuf);

fn refused(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        Error::Request(format!(
            "cannot write the report to {}: {error}",
            shown(path)
        ))
    }
}

impl ReportFile {
    /// Fails now, before anything runs, and makes nothing: the file may lie in the workspace, where
    /// the workload would see it and it would change what an approval is bound to.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        let checked = match path.metadata() {
            Ok(there) if there.is_dir() => Err(rustix::io::Errno::ISDIR),
            Ok(_) => rustix::fs::access(path, rustix::fs::Access::WRITE_OK),
            Err(_) => rustix::fs::access(
                folder.unwrap_or(".".as_ref()).join("."),
                rustix::fs::Access::WRITE_OK,
            ),
        };
        checked.map_err(io::Error::from).map_err(refused(path))?;
        Ok(Self(path.into()))
    }

    /// Refuses a link on the way that lies in one of these folders, whose contents are untrusted.
    pub fn distrust<'a>(&self, folders: impl Iterator<Item = &'a Path>) -> Result<()> {
        let folders: Vec<_> = folders.flat_map(Path::canonicalize).collect();
        let way = way_to(&std::path::absolute(&self.0).map_err(refused(&self.0))?);
        let is_theirs = |step: &&PathBuf| {
            step.is_symlink() && folders.iter().any(|folder| step.starts_with(folder))
        };
        way.iter().find(is_theirs).map_or(Ok(()), |link| {
            let why = format!(
                "{} is a link in what the sandbox is given, and is not followed",
                shown(link)
            );
            Err(refused(&self.0)(io::Error::other(why)))
        })
    }

    /// Absolute, and free of links.
    pub fn real_path(&self) -> Option<PathBuf> {
        let path = std::path::absolute(&self.0).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    }

    pub fn write(self, report: &Report) -> Result<()> {
        // Again, since an apply may have made a link.
        self.distrust(report.mounts.iter().map(|mount| mount.source.as_path()))?;
        let json = json(report)?;
        File::create(&self.0)
            .and_then(|mut file| writeln!(file, "{json}"))
            .map_err(refused(&self.0))
    }
}
