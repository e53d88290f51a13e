//! Reads git's index. `gix-index` is not used: it recurses as deep as the file says, and a hostile
//! index could overflow the supervisor's stack.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    corrupt,
    pack::{distance, id},
    snapshot::{Item, Shape, check_path},
    stored::{LARGEST, Repository, Side},
};

/// Assume-unchanged and skip-worktree.
const UNWATCHED: u32 = 0x8000 | 0x4000 << 16;
const EXTENDED: u16 = 0x4000;
const STAGE: u32 = 0x3000;
const NAME_LENGTH: u16 = 0x0fff;

/// An entry without the times and sizes that a refresh renews.
#[derive(PartialEq, Eq)]
pub(super) struct Entry {
    pub path: Vec<u8>,
    pub item: Item,
    /// With the extended flags in the high half.
    flags: u32,
}

#[derive(Default)]
pub(super) struct Index {
    /// In order of path and stage.
    pub entries: Vec<Entry>,
    /// The `TREE` extension.
    pub cached_trees: Vec<u8>,
    /// An extension that could make git read other entries than these.
    pub doubt: Option<&'static str>,
}

fn cut_short() -> io::Error {
    corrupt("it is cut short")
}

fn take<'a>(from: &mut &'a [u8], count: usize) -> io::Result<&'a [u8]> {
    from.split_off(..count).ok_or_else(cut_short)
}

fn array<const N: usize>(from: &mut &[u8]) -> io::Result<[u8; N]> {
    take(from, N)?.try_into().map_err(|_| cut_short())
}

fn word(from: &mut &[u8]) -> io::Result<u32> {
    array(from).map(u32::from_be_bytes)
}

/// The bytes before `end`, which is taken too.
pub(super) fn until<'a>(from: &mut &'a [u8], end: u8) -> io::Result<&'a [u8]> {
    let length = from
        .iter()
        .position(|&it| it == end)
        .ok_or_else(cut_short)?;
    let text = take(from, length)?;
    take(from, 1).map(|_| text)
}

impl Entry {
    fn parse(
        from: &mut &[u8],
        version: u32,
        hash: gix_hash::Kind,
        last: &[u8],
    ) -> io::Result<Self> {
        let start = from.len();
        take(from, 24)?;
        let shape = Shape::of(word(from)?)?;
        take(from, 12)?;
        let item = Item {
            shape,
            id: id(from, hash)?,
        };
        let low = u16::from_be_bytes(array(from)?);
        let high = match low & EXTENDED {
            0 => 0,
            _ => u16::from_be_bytes(array(from)?),
        };
        let mut path = Vec::new();
        if version == 4 {
            let kept = last.len().checked_sub(distance(from)? as usize);
            path.extend(kept.and_then(|it| last.get(..it)).ok_or_else(cut_short)?);
        }
        path.extend(until(from, 0)?);
        if version != 4 {
            let length = start - from.len();
            take(from, length.next_multiple_of(8) - length)?;
        }
        if usize::from(low & NAME_LENGTH) != path.len().min(NAME_LENGTH.into()) {
            return Err(corrupt("a path is not of its stated length"));
        }
        let folder = path.strip_suffix(b"/").filter(|_| shape == Shape::Folder);
        check_path(folder.unwrap_or(&path))?;
        let flags = u32::from(low & !(EXTENDED | NAME_LENGTH)) | u32::from(high) << 16;
        Ok(Self { path, item, flags })
    }

    pub(super) fn path(&self) -> &Path {
        OsStr::from_bytes(&self.path).as_ref()
    }

    /// Whether git leaves the file out of `status` and `diff`.
    pub(super) fn is_unwatched(&self) -> bool {
        self.flags & UNWATCHED != 0
    }

    fn order(&self) -> (&[u8], u32) {
        (&self.path, self.flags & STAGE)
    }
}

/// Whether two indexes differ by no more than a refresh.
pub(crate) fn is_same_index(a: &[u8], b: &[u8]) -> bool {
    [gix_hash::Kind::Sha1, gix_hash::Kind::Sha256].into_iter().any(|hash| {
        matches!((Index::parse(a, hash), Index::parse(b, hash)), (Ok(a), Ok(b)) if a.entries == b.entries)
    })
}

impl Index {
    pub(super) fn read(repository: &Repository<'_>, side: Side) -> io::Result<Option<Self>> {
        let bytes = repository.read(side, "index")?;
        (bytes.map(|bytes| Self::parse(&bytes, repository.hash))).transpose()
    }

    fn parse(bytes: &[u8], hash: gix_hash::Kind) -> io::Result<Self> {
        let length = bytes.len().saturating_sub(hash.len_in_bytes());
        let from = &mut take(&mut { bytes }, length)?;
        let (b"DIRC", version @ 2..=4) = (&array(from)?, word(from)?) else {
            return Err(corrupt("it is not an index of version 2, 3 or 4"));
        };
        let (mut index, mut path_bytes) = (Self::default(), 0);
        for _ in 0..word(from)? {
            let last = index.entries.last();
            let entry = Entry::parse(from, version, hash, last.map_or(&[], |it| &it.path))?;
            if last.is_some_and(|last| last.order() >= entry.order()) {
                return Err(corrupt("its entries are out of order"));
            }
            path_bytes += entry.path.len() as u64;
            if path_bytes > LARGEST.0 {
                return Err(corrupt(format!("its paths take more than {LARGEST}")));
            }
            index.entries.push(entry);
        }
        let end_of_entries = length - from.len();
        while !from.is_empty() {
            let (name, size) = (array(from)?, word(from)?);
            let mut data = take(from, size as usize)?;
            match &name {
                b"TREE" => index.cached_trees = data.into(),
                b"REUC" | b"UNTR" | b"FSMN" | b"sdir" => {}
                b"EOIE" if word(&mut data)? as usize == end_of_entries => {}
                b"link" => return Err(corrupt("it is split into two files")),
                _ => index.doubt = Some("it has an extension that cannot be checked"),
            }
        }
        Ok(index)
    }

    fn from(&self, path: &[u8]) -> impl Iterator<Item = &Entry> + use<'_> {
        let start = self.entries.partition_point(|it| it.path.as_slice() < path);
        self.entries.get(start..).into_iter().flatten()
    }

    /// A path's entries: one, or one for each side of a conflict.
    pub(super) fn at<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Entry> {
        let path = path.as_os_str().as_bytes();
        self.from(path).take_while(move |entry| entry.path == path)
    }

    pub(super) fn has_folder(&self, path: &Path) -> bool {
        let start = [path.as_os_str().as_bytes(), b"/"].concat();
        (self.from(&start).next()).is_some_and(|entry| entry.path.starts_with(&start))
    }

    pub(super) fn links(&self) -> Vec<PathBuf> {
        let links = self
            .entries
            .iter()
            .filter(|it| it.item.shape == Shape::Link);
        links.map(|entry| entry.path().into()).collect()
    }
}
