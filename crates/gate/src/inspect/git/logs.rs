//! Checks that the logs of the refs keep their entries: they are the way back to lost commits.

use std::{
    collections::HashSet,
    io,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use sandweir_model::FindingKind;

use super::{
    notes::Notes,
    refs,
    stored::{Repository, Side},
    verify,
};
use crate::inspect::judge::Judge;

/// From this age on, `git gc` drops entries of its own accord.
const EXPIRY_SECONDS: u64 = 30 * 24 * 3600;

pub(super) fn check(judge: &Judge<'_>, repository: &Repository<'_>, notes: &mut Notes) {
    for (_, path, _) in repository.changes() {
        // Stashes do not expire, and have a stricter check.
        let name = path.strip_prefix("logs").ok();
        let Some(name) = name.filter(|&it| it != Path::new("refs/stash")) else {
            continue;
        };
        let is_lost = || Ok(loses_entries(repository, path)? && refs::stays(repository, name)?);
        match is_lost() {
            Ok(false) => {}
            Ok(true) => {
                let detail = "entries that lead back to earlier commits are dropped";
                let lost = judge.destructive(FindingKind::RewrittenHistory, detail);
                notes.add(verify::place(path), lost);
            }
            Err(error) => notes.fault(judge, verify::place(path), &error),
        }
    }
}

fn loses_entries(repository: &Repository<'_>, log: &Path) -> io::Result<bool> {
    let read = |side| repository.read(side, log).map(Option::unwrap_or_default);
    let (old, new) = (read(Side::Before)?, read(Side::After)?);
    if new.starts_with(&old) {
        return Ok(false);
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let expired = now.map_or(0, |it| it.as_secs().saturating_sub(EXPIRY_SECONDS));
    let kept: HashSet<_> = entries(&new).collect();
    let mut dropped = entries(&old).filter(|entry| !kept.contains(entry));
    Ok(dropped.any(|entry| time(entry).is_none_or(|time| time >= expired)))
}

fn entries(log: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = log.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
    lines.filter(|line| !line.is_empty())
}

/// An entry is two ids, a person, a time and a zone, and after a tab a message.
fn time(entry: &[u8]) -> Option<u64> {
    let start = entry.split(|&byte| byte == b'\t').next()?;
    let digits = start.rsplit(|&byte| byte == b' ').nth(1)?;
    str::from_utf8(digits).ok()?.parse().ok()
}
