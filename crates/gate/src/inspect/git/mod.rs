//! Makes one item of the changes below the destination's `.git`, so that history cannot carry a
//! held file past the gate. Git itself is never run: its files are read as untrusted data.

mod ancestry;
mod cached_trees;
mod checkout;
mod files;
mod history;
mod index;
mod layout;
mod logs;
mod notes;
mod objects;
mod pack;
mod refs;
mod snapshot;
mod stored;
mod verify;

use std::{io, path::Path};

use sandweir_model::{Area, Base, ChangeKind, ChangeState, FileType, Finding, Verdict, shown};
use sandweir_store::{Frozen, Pack};

pub(crate) use self::index::is_same_index;
pub(super) use self::layout::{holds_objects, is_inner, is_item};
use self::{
    index::Index,
    layout::{Part, TOP, inner_path, part},
    notes::{Notes, OF_INNER_FILES},
    stored::{Repository, Side},
};
use super::{host::Host, judge::Judge, progress::Progress, tree::Released};

fn corrupt(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// Drops the rows that are no change, and makes sure that the rest have an item.
pub(super) fn gather(host: &Host, pack: &Pack, rows: &mut Vec<Frozen>) -> io::Result<()> {
    if !rows.iter().any(|row| row.path.starts_with(TOP)) {
        return Ok(());
    }
    let is_refresh = is_refresh(&Released::new(host, pack, rows));
    rows.retain(|row| match inner_path(row) {
        Some(path) if row.file_type == FileType::File => match part(path) {
            Part::Index => !is_refresh,
            Part::Leftover => row.kind != ChangeKind::Added,
            Part::CommitGraph => row.kind == ChangeKind::Deleted,
            _ => true,
        },
        _ => true,
    });
    let is_folder = |mode| rustix::fs::FileType::from_raw_mode(mode).is_dir();
    let modes = host.stat(TOP.as_ref())?.map(|stat| stat.st_mode);
    let host_mode = modes.filter(|&it| is_folder(it)).map(|it| it & 0o777);
    let newest = rows.iter().filter(|row| is_inner(row));
    let newest = newest.max_by_key(|row| row.modified_ns);
    match newest.map(|row| (row.modified_ns, row.state)) {
        None => rows.retain(|row| {
            !(is_item(row)
                && row.kind == ChangeKind::Modified
                && Some(row.mode) == host_mode
                && row.file_type == FileType::Folder)
        }),
        Some(newest) if !rows.iter().any(is_item) => rows.push(invent(host_mode, newest)),
        Some(_) => {}
    }
    for item in rows.iter_mut().filter(|row| is_item(row)) {
        (item.findings).retain(|it| !it.detail.starts_with(OF_INNER_FILES));
    }
    Ok(())
}

fn is_refresh(after: &Released<'_>) -> bool {
    let same = || {
        let repository = Repository::new(after)?;
        let [old, new] = [Side::Before, Side::After].map(|side| Index::read(&repository, side));
        io::Result::Ok(
            old?.zip(new?)
                .is_some_and(|(old, new)| old.entries == new.entries),
        )
    };
    // An index that cannot be read stays, and is reported with the rest.
    after.row(&Path::new(TOP).join("index")).is_some() && same().unwrap_or(false)
}

fn invent(host_mode: Option<u32>, (modified_ns, state): (i64, ChangeState)) -> Frozen {
    let (kind, base) = match host_mode {
        Some(_) => (ChangeKind::Modified, Base::Unchanged),
        None => (ChangeKind::Added, Base::Absent),
    };
    Frozen {
        area: Area::Workspace,
        path: TOP.into(),
        kind,
        file_type: FileType::Folder,
        mode: host_mode.unwrap_or(0o755),
        size: 0,
        modified_ns,
        content: None,
        base,
        listed: true,
        verdict: Verdict::Pass,
        findings: Vec::new(),
        state,
        inode: None,
        media_type: None,
        before: None,
        applied: false,
    }
}

/// The item's findings, and the number of paths that change only in history.
/// `as_files` has what each row earned as a file, in the rows' order.
pub(super) fn findings<'f>(
    judge: &mut Judge<'_>,
    after: &Released<'_>,
    as_files: impl Iterator<Item = &'f [Finding]>,
    progress: &mut Progress<'_>,
) -> (Vec<Finding>, u64) {
    let mut notes = Notes::default();
    if let Some(why) = judge.trusted.reason("".as_ref(), false) {
        notes.add("the repository", judge.obeyed(why));
    }
    for (row, as_file) in after.rows.iter().zip(as_files) {
        if is_inner(row) {
            let obeyed = layout::obeyed(row).map(String::from);
            let obeyed = obeyed.or_else(|| judge.trusted.by_policy(&row.path, false));
            let all = row.findings.iter().chain(as_file).cloned();
            for finding in all.chain(obeyed.map(|why| judge.obeyed(why))) {
                notes.add(shown(&row.path), finding);
            }
        } else if is_item(row) && layout::is_open_to_all(row) {
            notes.add(TOP, judge.obeyed(layout::OPEN_TO_ALL));
        }
    }
    let paths = history::inspect(judge, after, &mut notes, progress).unwrap_or_else(|error| {
        notes.fault(judge, "the repository", &error);
        0
    });
    (notes.into_findings(), paths)
}

/// Lists the item in place of the rows inside it.
pub(super) fn list(rows: &mut [Frozen]) {
    for row in rows {
        row.listed = is_item(row) || row.listed && !is_inner(row);
    }
}

/// Gives the item's verdict to the rows inside it, so that they leave together or not at all.
pub(super) fn share_verdict(rows: &mut [Frozen]) {
    if let Some(verdict) = rows.iter().find(|row| is_item(row)).map(|row| row.verdict) {
        for row in rows.iter_mut().filter(|row| is_inner(row)) {
            row.verdict = verdict;
        }
    }
}
