//! Checks the trees that an index caches. Git's next commit takes them without looking at the
//! entries, so a false one would put files there that the entries do not show.

use std::{collections::HashMap, io};

use gix_hash::ObjectId;
use gix_object::Kind;

use super::{
    corrupt,
    index::{Entry, Index, until},
    pack::id,
    snapshot::{LONGEST_PATH_BYTES, Shape},
};

/// The number of entries and the tree of each folder, by its path with a closing slash.
type Trees<'a> = HashMap<&'a [u8], (usize, ObjectId)>;

/// Hashes the tree of a folder whose entries these are. Their depth is bounded when they are read.
fn build<'a>(
    (folder, all): (&'a [u8], &'a [Entry]),
    hash: gix_hash::Kind,
    trees: &mut Trees<'a>,
) -> io::Result<ObjectId> {
    let (mut bytes, mut entries) = (Vec::new(), all);
    while let Some(first) = entries.first() {
        let rest = first.path.get(folder.len()..).unwrap_or_default();
        if rest.is_empty() {
            // A sparse index has one entry for a whole folder.
            trees.insert(folder, (1, first.item.id));
            return Ok(first.item.id);
        }
        let name = rest.split(|&byte| byte == b'/').next().unwrap_or(rest);
        let (mode, id, count) = match first.path.get(..folder.len() + name.len() + 1) {
            None => (first.item.shape.mode(), first.item.id, 1),
            Some(inner) => {
                let count = entries.partition_point(|entry| entry.path.starts_with(inner));
                let below = entries.get(..count).unwrap_or_default();
                (
                    Shape::Folder.mode(),
                    build((inner, below), hash, trees)?,
                    count,
                )
            }
        };
        bytes.extend([mode.as_bytes(), b" ", name, b"\0", id.as_slice()].concat());
        entries = entries.get(count..).unwrap_or_default();
    }
    let id = gix_object::compute_hash(hash, Kind::Tree, &bytes)
        .map_err(|_| corrupt("a tree is made to collide with another"))?;
    trees.insert(folder, (all.len(), id));
    Ok(id)
}

fn number(from: &mut &[u8], end: u8) -> io::Result<i64> {
    let text = str::from_utf8(until(from, end)?).ok();
    (text.and_then(|text| text.parse().ok())).ok_or_else(|| corrupt("a cached tree is malformed"))
}

pub(super) fn check(index: &Index, hash: gix_hash::Kind) -> io::Result<()> {
    let mut trees = Trees::new();
    build((b"", &index.entries), hash, &mut trees)?;
    let (from, mut folder) = (&mut index.cached_trees.as_slice(), Vec::new());
    // For each folder on the way: the length of its path, and how many of its folders are to come.
    let mut open = Vec::<(usize, i64)>::new();
    while !from.is_empty() {
        while open.pop_if(|(_, left)| *left <= 0).is_some() {}
        let name = until(from, 0)?;
        folder.truncate(open.last().map_or(0, |&(length, _)| length));
        if let Some((_, left)) = open.last_mut() {
            *left -= 1;
            folder.extend([name, b"/"].concat());
        }
        let (count, folders) = (number(from, b' ')?, number(from, b'\n')?);
        // A negative count marks a tree that git will compute anew.
        let is_true = match usize::try_from(count) {
            Ok(count) => trees.get(folder.as_slice()) == Some(&(count, id(from, hash)?)),
            Err(_) => i32::try_from(count).is_ok(),
        };
        if !is_true || folder.len() > LONGEST_PATH_BYTES {
            return Err(corrupt("a tree that it caches is not that of its entries"));
        }
        open.push((folder.len(), folders));
    }
    Ok(())
}
