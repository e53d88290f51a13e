//! Asks the policy, and works out what a sandbox would be given.

use std::{
    fs,
    path::{Path, PathBuf},
};

use sandweir_model::{Effect, Proposal, SandboxRequest, Scratch, shown};
use sandweir_policy::{Decision, Host, Origin, Policy, ProposedFile, Request};
use sandweir_sandbox::{Layout, Machine, resolve};

use crate::{Error, Result, Settings, caller};

const LONGEST_CORRELATION_ID_BYTES: usize = 256;

#[derive(Debug, Clone)]
pub struct Submission {
    pub proposal: Proposal,
    pub files: Vec<ProposedFile>,
    /// What the operator's own flags asked for, if an agent wrote the rest.
    pub operator: Option<SandboxRequest>,
    /// The caller's current folder.
    pub folder: PathBuf,
}

/// A denied proposal has no layout.
pub(crate) struct Judged {
    pub decision: Decision,
    pub layout: Option<Layout>,
}

/// The decision that `run` would get, with nothing run or recorded.
pub fn explain(
    settings: &Settings,
    mut submission: Submission,
    interactive: bool,
) -> Result<(Policy, Decision)> {
    let policy = settings.load_policy()?;
    let state_dir = settings.state_dir()?;
    let state_dir = fs::canonicalize(&state_dir).unwrap_or(state_dir);
    let judged = judge(
        &policy,
        &Machine::read()?,
        &state_dir,
        &mut submission,
        interactive,
    )?;
    Ok((policy, judged.decision))
}

pub(crate) fn judge(
    policy: &Policy,
    machine: &Machine,
    state_dir: &Path,
    submission: &mut Submission,
    on_terminal: bool,
) -> Result<Judged> {
    let Submission {
        proposal, operator, ..
    } = submission;
    if proposal
        .correlation_id
        .as_ref()
        .is_some_and(|id| id.len() > LONGEST_CORRELATION_ID_BYTES)
    {
        let why =
            format!("a correlation ID can be at most {LONGEST_CORRELATION_ID_BYTES} bytes long");
        return Err(Error::Request(why));
    }
    resolve(&mut proposal.sandbox)?;
    operator.iter_mut().try_for_each(resolve)?;
    let mut decision = policy.decide(&Request {
        identity: &caller(),
        sandbox: &proposal.sandbox,
        action: &proposal.action,
        origin: operator
            .as_ref()
            .map_or(Origin::Operator, |operator| Origin::Agent { operator }),
        host: &Host {
            memory: machine.memory,
            cores: machine.cores,
            on_terminal,
        },
    });
    if decision.effect == Effect::Deny {
        return Ok(Judged {
            decision,
            layout: None,
        });
    }
    let layout = Layout::new(machine, &proposal.sandbox, &decision.terms)?;
    let denials = layout.denials(&machine.protected(state_dir));
    if denials.is_empty() {
        return Ok(Judged {
            decision,
            layout: Some(layout),
        });
    }
    (decision.effect, decision.rulings) = (Effect::Deny, denials);
    Ok(Judged {
        decision,
        layout: None,
    })
}

/// Scratch in memory counts toward `memory`. One as large would be ended by the wrong limit.
pub(crate) fn check_scratch(decision: &Decision, scratch: Scratch) -> Result<()> {
    let limits = decision.terms.limits;
    if scratch == Scratch::Disk || limits.disk < limits.memory {
        return Ok(());
    }
    Err(Error::Request(format!(
        "the disk limit of {} is held in memory, so it must be below the memory limit of {}\n  \
         lower --disk, raise --memory, or use --scratch disk",
        limits.disk.rounded(),
        limits.memory.rounded()
    )))
}

/// Why a proposal is denied or asked about, with the policy and what would allow it.
pub(crate) fn reasons(policy: &Policy, decision: &Decision) -> String {
    let rulings = || {
        decision
            .rulings
            .iter()
            .filter(|ruling| ruling.decision == decision.effect)
    };
    let details = rulings().map(|ruling| match &ruling.reason {
        Some(reason) => format!("{} ({})", ruling.detail, shown(reason)),
        None => ruling.detail.clone(),
    });
    let mut text = details.collect::<Vec<_>>().join("; ");
    if let Some(path) = policy.path() {
        let line = rulings()
            .find_map(|ruling| ruling.line)
            .map(|line| format!(":{line}"));
        let name = policy.reference().name;
        text += &format!(
            "\n  policy: {} ({}{})",
            shown(&name),
            shown(path),
            line.unwrap_or_default()
        );
    }
    for fix in rulings()
        .filter(|_| decision.effect == Effect::Deny)
        .flat_map(|ruling| &ruling.fix)
    {
        text += &format!("\n  {fix}");
    }
    text
}
