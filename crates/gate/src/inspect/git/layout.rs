//! What each path inside `.git` is. Only what is known to be plain history is taken for it.

use std::path::Path;

use gix_hash::ObjectId;
use sandweir_model::{ChangeKind, FileType};
use sandweir_store::Frozen;

pub(super) const TOP: &str = ".git";
pub(super) const OPEN_TO_ALL: &str = "its mode lets every user of the host write to it";
pub(super) const REPLACES: &str = "it makes git show one object in place of another";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Part {
    Loose(ObjectId),
    /// A pack or its index.
    Pack,
    Index,
    /// `HEAD`, `packed-refs` or a loose ref.
    Ref,
    /// A log, a message or the like.
    Record,
    /// A lock or a temporary file of a git that was stopped.
    Leftover,
    /// A cache that git believes over the commits themselves, and can do without.
    CommitGraph,
    /// Not plain history, with the reason.
    Obeyed(&'static str),
}

pub(super) fn inner_path(row: &Frozen) -> Option<&Path> {
    (row.path.strip_prefix(TOP).ok()).filter(|path| !path.as_os_str().is_empty())
}

pub(in crate::inspect) fn is_inner(row: &Frozen) -> bool {
    inner_path(row).is_some()
}

pub(in crate::inspect) fn is_item(row: &Frozen) -> bool {
    row.path.as_os_str() == TOP
}

/// Such a file is compressed. It is inspected by the objects in it.
pub(in crate::inspect) fn holds_objects(row: &Frozen) -> bool {
    inner_path(row).is_some_and(|path| matches!(part(path), Part::Loose(_) | Part::Pack))
}

fn is_hex(text: &str) -> bool {
    text.bytes()
        .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

pub(super) fn part(path: &Path) -> Part {
    const OTHER: Part = Part::Obeyed("it is not plain history, and git may obey it");
    let text = path.to_string_lossy();
    let names: Vec<_> = text.split('/').collect();
    match names[..] {
        [.., name] if name.ends_with(".lock") => Part::Leftover,
        ["objects", .., name] if name.starts_with("tmp_") => Part::Leftover,
        ["gc.pid"] => Part::Leftover,
        ["index"] => Part::Index,
        ["objects", "info", "commit-graph"] => Part::CommitGraph,
        ["objects", "pack", name] => match name.rsplit_once('.') {
            Some((_, "pack" | "idx")) => Part::Pack,
            Some((_, "rev" | "mtimes" | "keep")) => Part::Record,
            _ => OTHER,
        },
        ["objects", fan, rest] if fan.len() == 2 && is_hex(fan) && is_hex(rest) => {
            ObjectId::from_hex([fan, rest].concat().as_bytes()).map_or(OTHER, Part::Loose)
        }
        ["HEAD" | "packed-refs"] | ["refs", _, ..] => Part::Ref,
        ["ORIG_HEAD" | "FETCH_HEAD" | "MERGE_HEAD" | "CHERRY_PICK_HEAD" | "REVERT_HEAD"]
        | ["REBASE_HEAD" | "AUTO_MERGE" | "MERGE_MODE" | "MERGE_MSG" | "SQUASH_MSG"]
        | ["COMMIT_EDITMSG" | "TAG_EDITMSG" | "description" | "gc.log"]
        | ["info", "refs"]
        | ["objects", "info", "packs"]
        | ["logs", _, ..] => Part::Record,
        ["hooks", name] if name.ends_with(".sample") => Part::Record,
        ["hooks", ..] => Part::Obeyed("git runs its hooks without being asked"),
        ["config" | "config.worktree"] => Part::Obeyed("git takes settings and commands from it"),
        ["commondir"] | ["objects", "info", "alternates" | "http-alternates"] => {
            Part::Obeyed("it makes git read another repository")
        }
        ["shallow"] | ["info", "grafts"] => Part::Obeyed("it changes the parents of commits"),
        ["info", "attributes"] => Part::Obeyed("it chooses the filters and drivers that git runs"),
        ["info", "exclude" | "sparse-checkout"] => Part::Obeyed("it hides files from git status"),
        ["rebase-merge" | "rebase-apply" | "sequencer", ..] => {
            Part::Obeyed("git carries out its steps, commands included, when told to continue")
        }
        ["modules" | "worktrees", ..] => {
            Part::Obeyed("it belongs to another checkout, whose history is not inspected")
        }
        _ => OTHER,
    }
}

pub(super) fn is_open_to_all(row: &Frozen) -> bool {
    row.kind != ChangeKind::Deleted && row.file_type != FileType::Link && row.mode & 0o002 != 0
}

/// Why an inner row is more than plain history, if it is.
pub(super) fn obeyed(row: &Frozen) -> Option<&'static str> {
    let path = inner_path(row)?;
    match (row.file_type, part(path)) {
        _ if is_open_to_all(row) => Some(OPEN_TO_ALL),
        (FileType::Link, _) => Some("it is a link, which git follows"),
        (FileType::Folder, Part::Leftover) => Some("git takes it for a lock, and stops"),
        // A folder that comes or goes says nothing but through its files.
        (FileType::Folder, _) if row.kind != ChangeKind::Modified => None,
        (_, Part::Obeyed(why)) => Some(why),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_file_is_not_taken_for_history() {
        let object = "0".repeat(38);
        let part = |path: &str| part(path.as_ref());
        assert!(matches!(
            part(&format!("objects/ab/{object}")),
            Part::Loose(_)
        ));
        let shouted = format!("objects/AB/{object}");
        for path in [
            "CONFIG",
            "Refs/heads/a",
            "objects/pack/multi-pack-index",
            "logs",
            &shouted,
        ] {
            assert!(matches!(part(path), Part::Obeyed(_)), "{path}");
        }
    }
}
