//! From a proposal to a permit, a denial, or a request for approval.

use sandweir_model::{Approval, Digest, Effect, Outcome, SandboxRequest, exit, shown};
use sandweir_policy::{Decision, Policy};
use sandweir_sandbox::{
    Backend, Machine,
    process::Process,
    workspace::{Earlier, Patterns},
};
use sandweir_store::{Admission, Application, Lease, Permit, Petition, Store};

use super::{Attempt, execution::Execution, now_ns};
use crate::{
    Error, Front, Result, Reviewer, Settings, Submission,
    binding::Subject,
    gateway::{self, Judged},
    recovery::killer,
    review,
};

impl Attempt {
    pub(super) fn conduct(
        &mut self,
        settings: &Settings,
        mut submission: Submission,
        store: &Store,
        lease: &Lease,
        front: &mut dyn Front,
    ) -> Result<()> {
        let policy = settings.load_policy()?;
        self.report.policy = policy.reference();
        self.origin.policy = policy
            .path()
            .map(|path| path.canonicalize().unwrap_or(path.into()));
        let machine = Machine::read()?;
        let earlier = self.earlier(store, &mut submission.proposal.sandbox)?;
        let state = store.folder();
        let judged = gateway::judge(
            &policy,
            &machine,
            state.path(),
            &mut submission,
            front.is_interactive(),
        )?;
        let Judged { decision, layout } = judged;
        let Some(mut layout) = layout else {
            return self.admit(store, &policy, &decision, None).map(drop);
        };

        let (request, terms) = (&submission.proposal.sandbox, &decision.terms);
        if earlier.is_some() && request.workspace != self.origin.workspace {
            let theirs = self
                .origin
                .workspace
                .as_ref()
                .map_or("none".into(), |path| shown(path).to_string());
            return Err(Error::Request(format!(
                "--from needs that sandbox's own workspace, which was {theirs}"
            )));
        }
        self.origin.workspace = request.workspace.clone();
        self.report.limits = Some(terms.limits);
        let keep = Patterns::new("--keep", &request.keep)?;
        let backend = Process::new(&machine, &terms.allow_missing)?;
        let (scratch, note) = terms
            .scratch
            .map_or_else(|| backend.usual_scratch(&layout), |kind| (kind, None));
        self.report.notes.extend(note);
        gateway::check_scratch(&decision, scratch)?;
        layout.survey()?;

        let cwd = submission.proposal.action.cwd.iter();
        let subject = Subject {
            submission: &submission,
            decision: &decision,
            layout: &layout,
            folder: &cwd.fold(layout.workspace.clone(), |workspace, cwd| {
                workspace.join(cwd)
            }),
            scratch,
            layers: backend.layers(),
            earlier: earlier.as_ref().map(|(_, digest)| *digest),
        };
        let Some((permit, approved)) =
            self.obtain_permit(store, lease, front, &policy, &subject)?
        else {
            return Ok(());
        };
        let execution = Execution {
            store,
            lease,
            machine: &machine,
            policy: &policy,
            subject: &subject,
            keep: &keep,
            approved,
        };
        self.execute(
            &execution,
            &backend,
            permit,
            earlier.map(|(earlier, _)| earlier),
            front,
        )
    }

    /// Looks up `--from`. Its workspace becomes a request like any other, to be decided anew.
    fn earlier(
        &mut self,
        store: &Store,
        request: &mut SandboxRequest,
    ) -> Result<Option<(Earlier, Digest)>> {
        let Some(given) = &request.from else {
            return Ok(None);
        };
        let id = store.find(given, &self.origin.folder)?;
        let (report, origin) = store.summary(id)?;
        let Some(digest) = report.changes_digest else {
            let outcome = report.outcome;
            return Err(Error::Request(format!(
                "{id} has left nothing to start from (its outcome is {outcome}); see: sandweir list"
            )));
        };
        request.workspace = request.workspace.take().or(origin.workspace.clone());
        (self.origin.workspace, self.origin.base_ns) = (origin.workspace, origin.base_ns);
        self.report.from = Some(id);
        let (frozen, pack) = (store.frozen(id)?, store.folder().read_pack(id));
        Ok(Some((Earlier { frozen, pack }, digest)))
    }

    /// Returns the permit, and the digest that was approved if it took an approval.
    fn obtain_permit(
        &mut self,
        store: &Store,
        lease: &Lease,
        front: &mut dyn Front,
        policy: &Policy,
        subject: &Subject<'_>,
    ) -> Result<Option<(Permit, Option<Digest>)>> {
        let (decision, approvals) = (subject.decision, policy.approvals());
        let can_be_asked = approvals.local && matches!(front.reviewer(), Reviewer::Here { .. });
        for is_first in [true, false] {
            let petition = || subject.petition(&self.report, approvals, is_first && can_be_asked);
            let petition = (decision.effect == Effect::Ask)
                .then(petition)
                .transpose()?;
            if is_first {
                front
                    .hold_interruptions(store.folder())
                    .map_err(Error::doing("catch signals"))?;
            }
            match self.admit(store, policy, decision, petition.as_ref())? {
                Admission::Permitted(permit) => {
                    return Ok(Some((permit, petition.map(|it| it.digest))));
                }
                Admission::Pending(approval) if is_first => {
                    if !review::wait(store, lease, front, &approval)? {
                        self.stop_waiting(store, lease, &approval)?;
                        break;
                    }
                    if self.report.from.is_none() {
                        self.origin.base_ns = now_ns();
                    }
                }
                _ => break,
            }
        }
        Ok(None)
    }

    fn stop_waiting(&mut self, store: &Store, lease: &Lease, approval: &Approval) -> Result<()> {
        if let Some(by) = killer(lease)? {
            self.conclude(
                Outcome::Killed,
                exit::KILLED,
                Some(format!("killed by {}", by.subject)),
            );
        } else if store.approval(approval.id)?.state == sandweir_model::ApprovalState::Expired {
            let reason = format!(
                "{} expired before anyone decided it; run again to ask anew",
                approval.id
            );
            self.conclude(Outcome::ApprovalNeeded, exit::APPROVAL_NEEDED, Some(reason));
        }
        Ok(())
    }

    fn admit(
        &mut self,
        store: &Store,
        policy: &Policy,
        decision: &Decision,
        petition: Option<&Petition>,
    ) -> Result<Admission> {
        (
            self.report.exit_code,
            self.report.reason,
            self.report.ended_at,
        ) = (None, None, None);
        let application = Application {
            origin: &self.origin,
            context: &self.context,
            preamble: &self.unwritten,
            policy_text: policy.text(),
            effect: decision.effect,
            rulings: &decision.rulings,
            petition,
        };
        let admission = store.admit(&mut self.report, &application)?;
        self.unwritten.clear();
        let (code, reason) = match &admission {
            Admission::Permitted(_) => return Ok(admission),
            Admission::Denied => (exit::DENIED, gateway::reasons(policy, decision)),
            Admission::Pending(_) => (exit::APPROVAL_NEEDED, gateway::reasons(policy, decision)),
            Admission::Rejected(approval) => {
                let said = approval
                    .reason
                    .as_ref()
                    .map(|reason| format!(": {}", shown(reason)));
                (
                    exit::DENIED,
                    format!(
                        "a reviewer rejected {}{}",
                        approval.id,
                        said.unwrap_or_default()
                    ),
                )
            }
        };
        self.conclude(self.report.outcome, code, Some(reason));
        Ok(admission)
    }
}
