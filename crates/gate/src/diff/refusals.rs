//! Finds the text changes that `git apply` would refuse. One of them would sink the whole patch.

use std::{
    collections::HashSet,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use sandweir_model::{ChangeKind, FileType};
use sandweir_store::{Frozen, Pack};

use super::comparison::Comparison;

/// The paths that change between a folder and a file, and that the patch cannot clear.
pub(super) struct Refusals(HashSet<PathBuf>);

impl Refusals {
    pub fn among(rows: &[&Frozen], pack: &Pack) -> io::Result<Self> {
        let is_folder = |file_type| file_type == FileType::Folder;
        let turns = |row: &&&Frozen| {
            (row.before).is_some_and(|old| is_folder(old.file_type) != is_folder(row.file_type))
        };
        let turned: HashSet<&Path> = rows.iter().filter(turns).map(|row| &*row.path).collect();
        let mut stuck = HashSet::new();
        for row in rows.iter().filter(|row| row.kind != ChangeKind::Added) {
            if let Some(top) = row.path.ancestors().find(|path| turned.contains(path))
                && (is_reserved(row) || !matches!(Comparison::of(row, pack)?, Comparison::Text(_)))
            {
                stuck.insert(top.to_owned());
            }
        }
        Ok(Self(stuck))
    }

    pub fn why(&self, row: &Frozen) -> Option<&'static str> {
        if is_reserved(row) {
            return Some("git keeps this name for itself");
        }
        let makes = row.kind != ChangeKind::Deleted && row.file_type != FileType::Folder;
        let is_stuck = makes && row.path.ancestors().any(|path| self.0.contains(path));
        is_stuck.then_some("something that a patch cannot remove is in its way")
    }
}

/// Git refuses what Windows would take for `.git`, and for `.gitmodules` if it is a link.
fn is_reserved(row: &Frozen) -> bool {
    let types = [Some(row.file_type), row.before.map(|old| old.file_type)];
    let is_link = types.contains(&Some(FileType::Link));
    let path = row.path.as_os_str().as_bytes().to_ascii_lowercase();
    path.split(|byte| b"/\\".contains(byte)).any(|name| {
        let name = String::from_utf8_lossy(name);
        let name = name.split(':').next().unwrap_or_default();
        let name = name.trim_end_matches([' ', '.']);
        let is_short = |short: &str| {
            name.split_once('~').is_some_and(|(start, number)| {
                name.len() == 8 && short.starts_with(start) && number.parse::<u32>().is_ok()
            })
        };
        matches!(name, ".git" | "git~1")
            || is_link && (name == ".gitmodules" || is_short("gitmod") || is_short("gi7eba"))
    })
}
