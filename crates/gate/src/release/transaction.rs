//! Keeps a release's steps and its journal in order. Whenever it is cut short, the journal says
//! whether to undo it or to finish it.

use std::path::{Path, PathBuf};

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
    /// Called with the paths that are done, and all paths.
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

fn steps<'a>(host: &'a Host, edits: &'a Edits, release: &Release) -> Steps<'a> {
    let tag = format!("{}-{}", release.sandbox, release.number);
    Steps { host, edits, tag }
}

/// `paths` are those of the changes whose state it changes.
pub(super) fn run(
    occasion: &Occasion<'_>,
    host: &Host,
    mut release: Release,
    edits: &Edits,
    paths: &[PathBuf],
) -> Result<()> {
    let (store, id) = (occasion.store, release.sandbox);
    store.open_release(&mut release, occasion.lock)?;
    let steps = steps(host, edits, &release);
    let mut forward = || {
        steps.unlock(Side::Old)?;
        steps.check()?;
        steps.stage(
            [&store.folder().read_pack(id), &store.folder().read_undo(id)],
            occasion.progress,
        )?;
        store.advance_release(&mut release, Some(Phase::Swapping))?;
        steps.swap()?;
        let events = events(&release, edits);
        Ok(store.commit_release(&mut release, paths, occasion.context, &events)?)
    };
    let result = forward();
    let rescued = settle(store, &steps, &mut release)?;
    let note =
        |path: &PathBuf| conflict(path, "it holds an edit that was made while the release ran");
    match result {
        Err(Error::Conflicts(conflicts)) => Err(Error::Conflicts(
            conflicts
                .into_iter()
                .chain(rescued.iter().map(note))
                .collect(),
        )),
        Err(_) if !rescued.is_empty() => Err(Error::Conflicts(rescued.iter().map(note).collect())),
        result => result,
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

/// Brings an open release to its end: forward if it was committed, and otherwise back. Returns
/// where edits were put that would have been lost.
fn settle(store: &Store, steps: &Steps<'_>, release: &mut Release) -> Result<Vec<PathBuf>> {
    let next = if release.phase == Some(Phase::Committed) {
        "finish"
    } else {
        "undo"
    };
    let mut rescued = Vec::new();
    let mut work = || -> Result<()> {
        if release.phase == Some(Phase::Committed) {
            steps.unlock(Side::New)?;
            steps.discard(Side::Old)?;
            steps.set_modes(Side::New)?;
        } else {
            steps.unlock(Side::Old)?;
            if release.phase == Some(Phase::Swapping) {
                rescued = steps.swap_back()?;
                // From here on, a missing temporary file no longer means that it is in place.
                store.advance_release(release, Some(Phase::Staging))?;
            }
            steps.discard(Side::New)?;
            steps.set_modes(Side::Old)?;
        }
        Ok(store.advance_release(release, None)?)
    };
    let worked = work().map_err(|error| match error {
        Error::Io { path, source } => format!("{}: {source}", shown(&path)),
        error => error.to_string(),
    });
    let destination = release.destination.clone();
    worked.map(|()| rescued).map_err(|cause| Error::LeftOpen {
        destination,
        next,
        cause,
    })
}

/// Settles the releases of commands that died. Returns what a person should know of that.
pub fn recover(store: &Store, _: &ReleaseLock) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for mut release in store.open_releases()? {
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
            notes.push(format!("gave up on {what}: that folder is gone"));
            continue;
        };
        let verb = if release.phase == Some(Phase::Committed) {
            "finished"
        } else {
            "undid"
        };
        let rescued = settle(store, &steps(&host, &edits, &release), &mut release)?;
        notes.push(format!("{verb} {what}"));
        notes.extend(rescued.iter().map(|path| {
            format!(
                "an edit that was made since is kept as {}",
                shown(&destination.join(path))
            )
        }));
    }
    Ok(notes)
}
