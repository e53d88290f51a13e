//! Acting on sandboxes from outside: killing them, and clearing up after supervisors that died.

use std::collections::BTreeSet;

use sandweir_gate::release;
use sandweir_model::{Event, Identity, Outcome, SandboxId, Timestamp, exit};
use sandweir_sandbox::process::{clear, kill_guest};
use sandweir_store::{Context, Lease, Note, StateFolder, Store};

use crate::{Result, Settings, caller, settings::callers_context};

/// Opens the state folder and recovers it.
pub fn open(settings: &Settings) -> Result<(Store, Vec<String>)> {
    let store = Store::open(StateFolder::open(&settings.state_dir()?)?)?;
    recover(&store).map(|warnings| (store, warnings))
}

/// Settles what dead supervisors and the clock left undone. Returns warnings: what cannot be
/// cleared now is tried again by the next command.
pub fn recover(store: &Store) -> Result<Vec<String>> {
    let known: BTreeSet<_> = store
        .running()?
        .into_iter()
        .chain(store.folder().leases()?)
        .collect();
    let failure = |id| {
        Some(format!(
            "cannot clear up after {id}: {}",
            settle(store, id).err()?
        ))
    };
    let mut warnings: Vec<_> = known.into_iter().filter_map(failure).collect();
    if !store.open_releases()?.is_empty()
        && let Some(lock) = store.folder().try_lock_releases()?
    {
        warnings
            .extend(release::recover(store, &lock).unwrap_or_else(|error| vec![error.to_string()]));
    }
    store.expire_approvals()?;
    Ok(warnings)
}

fn settle(store: &Store, id: SandboxId) -> Result<()> {
    let Some(lease) = store.folder().take_over(id)? else {
        return Ok(());
    };
    let notes = lease.notes()?;
    kill_guest(&notes)?;
    let cleared = clear(&notes, &store.folder().scratch(id));
    // It may have ended properly since the list was read.
    if store.running()?.contains(&id) {
        store.folder().discard_pack(id)?;
        let (mut report, origin) = store.summary(id)?;
        report.outcome = Outcome::Error;
        report.exit_code = Some(exit::FAILED);
        report.ended_at = Some(Timestamp::now());
        report.reason =
            Some("its supervisor died before it could record the end; its changes are lost".into());
        store.end(
            &report,
            &origin,
            &Context::of(&report, None),
            Vec::new(),
            &[],
        )?;
    }
    cleared?;
    Ok(lease.release()?)
}

/// Who has asked for this sandbox to be killed.
pub(crate) fn killer(lease: &Lease) -> Result<Option<Identity>> {
    Ok(lease.notes()?.into_iter().find_map(|note| match note {
        Note::Killed { by } => Some(by),
        _ => None,
    }))
}

/// Returns once every process of the sandbox is gone. It needs neither the supervisor nor the
/// database. A supervisor that lives keeps the changes so far.
pub fn kill(state: &StateFolder, id: SandboxId) -> Result<()> {
    // A full disk must not keep a sandbox alive, so the kill comes even if the note fails.
    let noted = state.add_note(id, &Note::Killed { by: caller() });
    state.wake(id);
    kill_guest(&state.notes(id)?)?;
    match noted {
        Err(_) if !state.leases()?.contains(&id) => Ok(()),
        noted => Ok(noted?),
    }
}

/// The evidence of [`kill`], written afterwards.
pub fn record_kills(store: &Store, ids: &[SandboxId]) -> Result<()> {
    for id in ids {
        let report = match store.summary(*id) {
            // It was stopped before its decision, and its supervisor records that.
            Err(sandweir_store::Error::NotFound { .. }) => continue,
            summary => summary?.0,
        };
        let context = callers_context(&report);
        store.record(&context, &[Event::SandboxKilled { by: caller() }])?;
    }
    Ok(())
}
