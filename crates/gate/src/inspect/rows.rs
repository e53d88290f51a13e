//! Applies the rules to the rows of a change set.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::{Path, PathBuf},
};

use sandweir_model::{ChangeKind, FileType, Finding, FindingKind, Size, Verdict};
use sandweir_store::{Frozen, Pack};

use super::{
    git,
    host::Host,
    judge::{Judge, Judged, finding},
    progress::{Progress, bytes_of},
    tree::Released,
    trusted::BareRepositories,
};

/// One result for each row, in order.
pub(super) fn judge(
    judge: &mut Judge<'_>,
    after: &Released<'_>,
    progress: &mut Progress<'_>,
) -> io::Result<Vec<Judged>> {
    let parents = after.rows.iter().filter_map(|row| row.path.parent());
    let parents: HashSet<_> = parents.map(Path::as_os_str).collect();
    let (mut bare, mut relinked) = (BareRepositories::default(), Vec::new());
    (after.rows.iter()).try_for_each(|row| judge.trusted.survey(&row.path))?;
    let mut all = Vec::with_capacity(after.rows.len());
    for row in after.rows {
        let held = held(after.host, row)?;
        let was = |file_type| held.is_some_and(|(held, _)| held == file_type);
        if row.file_type == FileType::Link || was(FileType::Link) {
            relinked.push(row.path.as_path());
        }
        let mut judged = content(judge, after.pack, row, progress)?;
        progress.advance(bytes_of(row));
        let is_folder = row.file_type == FileType::Folder;
        let diverts = row.file_type == FileType::Link || !is_folder && was(FileType::Folder);
        // Whatever a new folder's path earns, the paths below it earn too.
        let is_implied =
            is_folder && row.kind == ChangeKind::Added && parents.contains(row.path.as_os_str());
        let is_repository = git::is_item(row) && is_folder && row.kind != ChangeKind::Deleted;
        if git::is_inner(row) || is_repository {
            judged.findings.extend(judge.name(&row.path, diverts));
        } else if !is_implied {
            (judged.findings).extend(judge.place((after, &mut bare), &row.path, diverts)?);
        }
        // Git deletes and empties its own files all the time. What counts there is lost history.
        if !git::is_inner(row) {
            judged.findings.extend(loss(judge, row, held));
        }
        judged.findings.extend(special(row));
        all.push(judged);
    }
    let mut of_links = HashMap::<PathBuf, Vec<_>>::new();
    for (path, finding) in judge.links((after.host, after), &relinked)? {
        of_links.entry(path).or_default().push(finding);
    }
    for (row, judged) in after.rows.iter().zip(&mut all) {
        (judged.findings).extend(of_links.remove(&row.path).unwrap_or_default());
    }
    Ok(all)
}

fn content(
    judge: &mut Judge<'_>,
    pack: &Pack,
    row: &Frozen,
    progress: &Progress<'_>,
) -> io::Result<Judged> {
    let Some(content) = row.content.filter(|_| row.file_type == FileType::File) else {
        return Ok(Judged::default());
    };
    let mut blob = progress.watch(pack.open(content, row.size)?, row.size);
    if git::holds_objects(row) {
        Ok(Judged {
            media_type: None,
            findings: Vec::from_iter(judge.size(row.size)),
        })
    } else if git::is_inner(row) {
        judge.record(row.size, &mut blob)
    } else {
        judge.content(&row.path, row.size, &mut blob)
    }
}

/// The type and size of what a row replaces: in the destination, or else where it was frozen.
fn held(host: &Host, row: &Frozen) -> io::Result<Option<(FileType, u64)>> {
    use rustix::fs::FileType::{Directory, RegularFile, Symlink};
    let Some(stat) = host.stat(&row.path)? else {
        return Ok(row.before.map(|before| (before.file_type, before.size)));
    };
    let file_type = match rustix::fs::FileType::from_raw_mode(stat.st_mode) {
        RegularFile => FileType::File,
        Directory => FileType::Folder,
        Symlink => FileType::Link,
        _ => FileType::Special,
    };
    Ok(Some((file_type, stat.st_size as u64)))
}

fn loss(judge: &Judge<'_>, row: &Frozen, held: Option<(FileType, u64)>) -> Option<Finding> {
    let (kind, detail) = match (held, row.file_type) {
        _ if row.kind == ChangeKind::Deleted => (FindingKind::Deletion, "it is deleted".into()),
        (Some((FileType::File, size @ 1..)), FileType::File) if row.size == 0 => {
            let detail = format!("it held {}, and is now empty", Size(size).rounded());
            (FindingKind::Emptied, detail)
        }
        (Some((FileType::File, _)), new @ (FileType::Folder | FileType::Link)) => {
            let detail = format!("the file is deleted, and a {} takes its place", new.name());
            (FindingKind::Deletion, detail)
        }
        _ => return None,
    };
    Some(judge.destructive(kind, detail))
}

fn special(row: &Frozen) -> Option<Finding> {
    (row.file_type == FileType::Special && row.kind != ChangeKind::Deleted).then(|| {
        let detail = "it is a device, socket or pipe";
        finding(FindingKind::SpecialFile, Verdict::Block, detail)
    })
}
