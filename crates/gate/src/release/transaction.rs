//! Keeps a release's steps and its journal in order. Whenever it is cut short, the journal says
//! whether to undo it or to finish it.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use sandweir_model::{ApprovalId, Event, ReleaseKind, ReleasedFile, shown};
use sandweir_store::{Context, Phase, Release, ReleaseLock, Store};

use super::{
    At, Error, Result, conflict,
    edit::{Edit, Edits, same},
    host::Host,
    steps::{Side, Steps},
};

/// Who releases, and with what.
pub struct Occasion<'a> {
    pub store: &'a Store,
    pub lock: &'a ReleaseLock,
    pub context: &'a Context,
    /// Called with the steps that are done, and all steps.
    pub progress: &'a dyn Fn(u64, u64),
}

impl Occasion<'_> {
    pub(super) fn release(
        &self,
        kind: ReleaseKind,
        destination: PathBuf,
        approval: Option<ApprovalId>,
        edits: &Edits,
    ) -> Result<Release> {
        Ok(Release {
            number: 0,
            sandbox: self.context.sandbox_id,
            kind,
            destination,
            approval,
            phase: None,
            edits: edits.to_json()?,
        })
    }
}

pub(super) fn open(destination: &Path) -> Result<Host> {
    let gone = || {
        Error::Conflicts(vec![conflict(
            destination,
            "it is no longer a folder, or a link leads to it",
        )])
    };
    Host::open(destination).at(destination)?.ok_or_else(gone)
}

fn steps<'a>(host: &'a Host, edits: &'a Edits, release: &Release, tick: &'a dyn Fn()) -> Steps<'a> {
    let tag = format!("{}-{}", release.sandbox, release.number);
    Steps {
        host,
        edits,
        tag,
        tick,
    }
}

/// `paths` are those of the changes whose state it changes. Returns notes for a person.
pub(super) fn run(
    occasion: &Occasion<'_>,
    host: &Host,
    mut release: Release,
    edits: &Edits,
    paths: &[PathBuf],
) -> Result<Vec<String>> {
    let (store, id) = (occasion.store, release.sandbox);
    store.open_release(&mut release, occasion.lock)?;
    let replaced = edits.0.values().filter(|edit| edit.old.is_some()).count();
    let (done, all) = (Cell::new(0), (2 * edits.0.len() + replaced) as u64);
    let tick = || (occasion.progress)(done.replace(done.get() + 1).min(all), all);
    let steps = steps(host, edits, &release, &tick);
    let mut forward = || {
        steps.unlock(Side::Old)?;
        steps.check()?;
        steps.stage([&store.folder().read_pack(id), &store.folder().read_undo(id)])?;
        store.advance_release(&mut release, Some(Phase::Swapping))?;
        steps.swap()?;
        let events = events(&release, edits);
        Ok(store.commit_release(&mut release, paths, occasion.context, &events)?)
    };
    let result = forward();
    let notes = settle(store, &steps, &mut release)?;
    match result {
        Ok(()) => Ok(notes),
        Err(Error::Conflicts(mut conflicts)) => {
            conflicts.extend(
                notes
                    .iter()
                    .map(|note| conflict(&release.destination, note)),
            );
            Err(Error::Conflicts(conflicts))
        }
        Err(error) if notes.is_empty() => Err(error),
        Err(error) => Err(Error::Untidy(Box::new(error), notes.join("\n  "))),
    }
}

/// One event for each path that the release changes.
fn events(release: &Release, edits: &Edits) -> Vec<Event> {
    let changed = edits
        .0
        .iter()
        .filter(|(_, edit)| !same(edit.old.as_ref(), edit.new.as_ref()));
    let event = |(path, edit): (&PathBuf, &Edit)| {
        let file = ReleasedFile {
            operation: release.kind,
            path: path.as_path().into(),
            digest: edit.new.and_then(|node| node.digest),
            replaced: edit.old.and_then(|node| node.digest),
            destination: release.destination.as_path().into(),
            approval_id: release.approval,
        };
        if release.kind == ReleaseKind::Rollback {
            Event::FileRolledBack(file)
        } else {
            Event::FileReleased(file)
        }
    };
    changed.map(event).collect()
}

fn cause(error: Error) -> String {
    match error {
        Error::Io { path, source } => format!("{}: {source}", shown(&path)),
        error => error.to_string(),
    }
}

/// Brings an open release to its end: forward if it was committed, and otherwise back. Returns
/// notes for a person. Once each path holds the right file, what cannot be tidied is only a note.
fn settle(store: &Store, steps: &Steps<'_>, release: &mut Release) -> Result<Vec<String>> {
    let destination = release.destination.clone();
    let (next, kept, discarded) = match release.phase {
        Some(Phase::Committed) => ("finish", Side::New, Side::Old),
        _ => ("undo", Side::Old, Side::New),
    };
    let mut work = || -> Result<Vec<String>> {
        let mut untidy = Vec::from_iter(steps.unlock(kept).err());
        let mut rescued = Vec::new();
        if release.phase == Some(Phase::Swapping) {
            rescued = steps.swap_back()?;
            // From here on, a missing temporary file no longer means that it is in place.
            store.advance_release(release, Some(Phase::Staging))?;
        }
        untidy.extend(steps.discard(discarded));
        untidy.extend(steps.set_modes(kept).err());
        store.advance_release(release, None)?;
        let rescued = rescued.iter().map(|path| {
            format!(
                "an edit that was made meanwhile is kept as {}",
                shown(&destination.join(path))
            )
        });
        let untidy = untidy.into_iter().map(|error| {
            format!(
                "cannot tidy up in {}: {}",
                shown(&destination),
                cause(error)
            )
        });
        Ok(rescued.chain(untidy).collect())
    };
    work().map_err(|error| Error::LeftOpen {
        destination,
        next,
        cause: cause(error),
    })
}

/// Settles the releases of commands that died. Returns what a person should know of that. One that
/// cannot be settled stays open, and keeps only its own destination closed.
pub fn recover(store: &Store, _: &ReleaseLock) -> Result<Vec<String>> {
    let recover = |mut release: Release| -> Result<Vec<String>> {
        let (destination, edits) = (
            release.destination.clone(),
            Edits::from_json(&release.edits)?,
        );
        let what = format!(
            "the interrupted {} of {} into {}",
            release.kind,
            release.sandbox,
            shown(&destination)
        );
        let Some(host) = Host::open(&destination).at(&destination)? else {
            store.advance_release(&mut release, None)?;
            return Ok(vec![format!("gave up on {what}: that folder is gone")]);
        };
        let verb = if release.phase == Some(Phase::Committed) {
            "finished"
        } else {
            "undid"
        };
        let notes = settle(store, &steps(&host, &edits, &release, &|| {}), &mut release)?;
        Ok([vec![format!("{verb} {what}")], notes].concat())
    };
    let notes = store.open_releases()?.into_iter().map(recover);
    Ok(notes
        .flat_map(|notes| notes.unwrap_or_else(|error| vec![error.to_string()]))
        .collect())
}
