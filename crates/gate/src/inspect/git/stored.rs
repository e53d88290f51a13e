//! The files of the repository, as the host holds them and as a release would leave them.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::Path,
};

use sandweir_model::{FileType, Size};
use sandweir_store::{Blob, Frozen};

use super::{
    corrupt,
    layout::{Part, TOP, inner_path, part},
};
use crate::inspect::tree::Released;

/// The most that one object, one index or one list of refs may take in memory.
pub(super) const LARGEST: Size = Size::mib(64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Before,
    After,
}

pub(super) struct Repository<'a> {
    pub after: &'a Released<'a>,
    pub hash: gix_hash::Kind,
}

enum Source<'a> {
    Host(File),
    Frozen(Blob<'a>),
}

pub(super) struct Stored<'a> {
    source: Source<'a>,
    pub size: u64,
}

struct Reader<'a> {
    source: &'a Source<'a>,
    at: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.source {
            Source::Host(file) => file.read_at(buffer, self.at)?,
            Source::Frozen(blob) => {
                let mut blob = blob.clone();
                blob.seek(SeekFrom::Start(self.at))?;
                blob.read(buffer)?
            }
        };
        self.at += count as u64;
        Ok(count)
    }
}

impl Stored<'_> {
    pub(super) fn from(&self, at: u64) -> impl Read {
        let source = &self.source;
        Reader { source, at }
    }

    pub(super) fn array<const N: usize>(&self, at: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.from(at).read_exact(&mut bytes).map(|()| bytes)
    }
}

impl<'a> Repository<'a> {
    pub(super) fn new(after: &'a Released<'a>) -> io::Result<Self> {
        let hash = gix_hash::Kind::Sha1;
        let mut repository = Self { after, hash };
        let config = match repository.read(Side::After, "config")? {
            None => repository.read(Side::Before, "config")?,
            config => config,
        };
        let config = String::from_utf8_lossy(config.as_deref().unwrap_or_default());
        let mut settings = config.lines().filter_map(|line| line.split_once('='));
        if settings.any(|(key, value)| {
            key.trim().eq_ignore_ascii_case("objectFormat") && value.trim() == "sha256"
        }) {
            repository.hash = gix_hash::Kind::Sha256;
        }
        Ok(repository)
    }

    /// Each changed path below `.git`.
    pub(super) fn changes(&self) -> impl Iterator<Item = (&'a Frozen, &'a Path, Part)> + use<'a> {
        let rows = self.after.rows.iter();
        rows.filter_map(|row| inner_path(row).map(|path| (row, path, part(path))))
    }

    pub(super) fn is_changed(&self, path: impl AsRef<Path>) -> bool {
        self.after.row(&Path::new(TOP).join(path)).is_some()
    }

    /// Nothing, unless a regular file is there.
    pub(super) fn open(
        &self,
        side: Side,
        path: impl AsRef<Path>,
    ) -> io::Result<Option<Stored<'a>>> {
        let path = Path::new(TOP).join(path);
        let (source, size) = match self.after.row(&path).filter(|_| side == Side::After) {
            Some(row) => match row.content.filter(|_| row.file_type == FileType::File) {
                Some(it) => (
                    Source::Frozen(self.after.pack.open(it, row.size)?),
                    row.size,
                ),
                None => return Ok(None),
            },
            None => match self.after.host.file(&path)? {
                Some(file) => file.metadata().map(|it| (Source::Host(file), it.len()))?,
                None => return Ok(None),
            },
        };
        Ok(Some(Stored { source, size }))
    }

    pub(super) fn read(&self, side: Side, path: impl AsRef<Path>) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = self.open(side, path)? else {
            return Ok(None);
        };
        if file.size > LARGEST.0 {
            return Err(corrupt(format!("it is larger than {LARGEST}")));
        }
        let mut bytes = vec![0; file.size as usize];
        file.from(0).read_exact(&mut bytes)?;
        Ok(Some(bytes))
    }
}
