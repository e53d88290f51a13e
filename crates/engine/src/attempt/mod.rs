//! One proposal's way from its decision to its report. Whatever happens, there is a report.

mod admission;
mod execution;
mod freezing;

use std::{collections::BTreeSet, time::UNIX_EPOCH};

use sandweir_model::{
    ActionId, BackendKind, Event, GeneratedCorrelationId, Image, Outcome, PolicyRef, Report,
    SandboxId, Timestamp, exit,
};
use sandweir_sandbox::process;
use sandweir_store::{Context, Frozen, Lease, Origin, Store};

use crate::{Error, Front, Result, Settings, Submission, caller, recovery};

#[derive(Debug)]
pub struct Finished {
    pub report: Report,
    pub action_id: ActionId,
}

struct Attempt {
    settings: Settings,
    report: Report,
    origin: Origin,
    context: Context,
    /// Events that go in with the next write.
    unwritten: Vec<Event>,
    frozen: Vec<Frozen>,
}

/// Decides a proposal and, if it may, runs it in a fresh sandbox. `unreadable` says why a
/// proposal could not be read; that too gets a report.
pub fn run(
    settings: &Settings,
    submission: Submission,
    unreadable: Option<Error>,
    front: &mut dyn Front,
) -> Result<Finished> {
    process::warm_up();
    let action_id = ActionId::generate().map_err(Error::doing("make an ID"))?;
    let mut attempt =
        Attempt::new(settings, &submission, action_id).map_err(Error::doing("make an ID"))?;
    let opened = recovery::open(settings).and_then(|(store, warnings)| {
        attempt.report.notes = warnings;
        Ok((store.folder().lease(attempt.report.id)?, store))
    });
    match opened {
        Err(error) => attempt.fail(&error),
        Ok((lease, store)) => {
            let conducted = match unreadable {
                Some(error) => Err(error),
                None => attempt.conduct(submission, &store, &lease, front),
            };
            if let Err(error) = conducted {
                attempt.fail(&error);
            }
            attempt.close(&store, lease);
        }
    }
    let report = attempt.report;
    Ok(Finished { report, action_id })
}

fn now_ns() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

impl Attempt {
    fn new(
        settings: &Settings,
        submission: &Submission,
        action_id: ActionId,
    ) -> std::io::Result<Self> {
        let (proposal, request) = (&submission.proposal, &submission.proposal.sandbox);
        let correlation_id = match &proposal.correlation_id {
            Some(given) => given.clone(),
            None => GeneratedCorrelationId::generate()?.to_string(),
        };
        let report = Report {
            schema: Report::SCHEMA,
            id: SandboxId::generate()?,
            correlation_id,
            labels: request.labels.clone(),
            identity: caller(),
            policy: PolicyRef {
                name: "none".into(),
                digest: None,
            },
            action: proposal.action.operation.clone(),
            intent: proposal.intent.clone(),
            started_at: Timestamp::now(),
            ended_at: None,
            outcome: Outcome::Running,
            exit_code: None,
            reason: None,
            approval_id: None,
            limits: None,
            limits_hit: Vec::new(),
            backend: request.backend.unwrap_or(BackendKind::Process),
            image: Image {
                name: request.image.clone().unwrap_or(Image::HOST.into()),
                digest: None,
            },
            user: request.user,
            layers: Default::default(),
            scratch: None,
            mounts: Vec::new(),
            hidden: Vec::new(),
            from: None,
            resumable: request.resumable,
            usage: Default::default(),
            connections: Vec::new(),
            grants: Vec::new(),
            packages: Vec::new(),
            changes: Vec::new(),
            scans: Vec::new(),
            changes_digest: None,
            content_removed_at: None,
            profile: request.profile.clone(),
            dropped: Vec::new(),
            alerts: Vec::new(),
            notes: Vec::new(),
        };
        let env: BTreeSet<_> = request
            .env
            .keys()
            .chain(proposal.action.env.keys())
            .cloned()
            .collect();
        let proposed = Event::ActionProposed {
            action: report.action.clone(),
            intent: report.intent.clone(),
            labels: report.labels.clone(),
            env: env.into_iter().collect(),
        };
        Ok(Self {
            settings: settings.clone(),
            origin: Origin {
                folder: submission.folder.clone(),
                workspace: None,
                base_ns: now_ns(),
                policy: None,
            },
            context: Context::of(&report, Some(action_id)),
            report,
            unwritten: vec![proposed],
            frozen: Vec::new(),
        })
    }

    fn conclude(&mut self, outcome: Outcome, code: u8, reason: Option<String>) {
        (
            self.report.outcome,
            self.report.exit_code,
            self.report.reason,
        ) = (outcome, Some(code), reason);
        self.report.ended_at = Some(Timestamp::now());
    }

    fn fail(&mut self, error: &Error) {
        self.conclude(
            Outcome::Error,
            exit::FAILED,
            Some(error.explained(&self.settings)),
        );
    }

    /// Records the end, and then leaves nothing of the sandbox behind.
    fn close(&mut self, store: &Store, lease: Lease) {
        let id = self.report.id;
        if self.report.changes_digest.is_none() {
            self.note_failure(store.folder().discard_pack(id).map_err(Error::from));
        }
        let events = std::mem::take(&mut self.unwritten);
        let ended = store.end(
            &self.report,
            &self.origin,
            &self.context,
            events,
            &self.frozen,
        );
        match ended {
            Ok(()) => self.report.changes = Frozen::listed(&self.frozen),
            Err(_) if self.report.outcome == Outcome::Error => {}
            Err(error) => self.fail(&error.into()),
        }
        let clear = || {
            process::clear(&lease.notes()?, &store.folder().scratch(id))?;
            Ok(lease.release()?)
        };
        self.note_failure(clear());
    }

    fn note_failure(&mut self, result: Result<()>) {
        self.report
            .notes
            .extend(result.err().map(|error| error.to_string()));
    }
}
