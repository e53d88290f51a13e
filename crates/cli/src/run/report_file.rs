//! `--report FILE`.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use sandweir_engine::{Error, Result};
use sandweir_model::shown;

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

    /// Absolute, and free of links.
    pub fn real_path(&self) -> Option<PathBuf> {
        let path = std::path::absolute(&self.0).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    }

    pub fn write(self, json: &str) -> Result<()> {
        File::create(&self.0)
            .and_then(|mut file| writeln!(file, "{json}"))
            .map_err(refused(&self.0))
    }
}
