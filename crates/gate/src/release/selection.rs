//! Which rows a release takes, and which must go with them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use sandweir_model::{ChangeKind, FileType, Verdict};
use sandweir_store::Frozen;

const GIT: &str = ".git";

/// The rows at or below `paths`, or all of them. A path in `.git` selects that whole item.
pub fn select(rows: &[Frozen], paths: &[PathBuf]) -> Vec<Frozen> {
    let widened = paths.iter().map(|path| {
        if path.starts_with(GIT) {
            Path::new(GIT)
        } else {
            path
        }
    });
    let tops: BTreeSet<_> = widened.collect();
    let is_named =
        |row: &Frozen| tops.is_empty() || row.path.ancestors().any(|up| tops.contains(up));
    with_folders(rows, is_named)
}

/// The rows that can be released without any of those that are held.
pub fn passing(rows: &[Frozen]) -> Vec<Frozen> {
    // A folder that is yet to be made holds back what would go in it.
    let held = rows
        .iter()
        .filter(|row| row.verdict != Verdict::Pass && is_made(row));
    let held: BTreeSet<_> = held.map(|row| row.path.as_path()).collect();
    let passes = |row: &Frozen| {
        let is_implied =
            !row.listed && row.file_type == FileType::Folder && !row.path.starts_with(GIT);
        row.verdict == Verdict::Pass
            && !is_implied
            && !row.path.ancestors().any(|up| held.contains(up))
    };
    let mut passing = with_folders(rows, passes);
    passing.retain(|row| row.verdict == Verdict::Pass);
    passing
}

fn is_made(row: &Frozen) -> bool {
    let was_folder = row
        .before
        .is_some_and(|before| before.file_type == FileType::Folder);
    row.file_type == FileType::Folder && row.kind != ChangeKind::Deleted && !was_folder
}

/// The chosen rows and the folders above them: a new one is needed, and a deleted or replaced one
/// goes once nothing is left in it.
fn with_folders(rows: &[Frozen], is_chosen: impl Fn(&Frozen) -> bool) -> Vec<Frozen> {
    let above = |wanted: &dyn Fn(&Frozen) -> bool| -> BTreeSet<&Path> {
        rows.iter()
            .filter(|row| wanted(row))
            .flat_map(|row| row.path.ancestors().skip(1))
            .collect()
    };
    let above_chosen = above(&is_chosen);
    let follows = |row: &Frozen| {
        let is_implied = !row.listed && row.kind == ChangeKind::Deleted;
        (is_made(row) || is_implied) && above_chosen.contains(row.path.as_path())
    };
    let above_left = above(&|row| !is_chosen(row) && !follows(row));
    let goes = |row: &&Frozen| {
        let removes_folder = row.kind == ChangeKind::Deleted || row.file_type != FileType::Folder;
        (is_chosen(row) || follows(row))
            && !(removes_folder && above_left.contains(row.path.as_path()))
    };
    rows.iter().filter(goes).cloned().collect()
}
