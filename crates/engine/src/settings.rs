//! The operator's choice of state folder and policy.

use std::{env, path::PathBuf};

use sandweir_model::Identity;
use sandweir_policy::{Policy, SYSTEM_POLICY, Source, locate};
use sandweir_store::Origin;

use crate::{Error, Result};

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub state_dir: Option<PathBuf>,
    pub policy: Option<PathBuf>,
}

/// Whoever runs this command.
pub fn caller() -> Identity {
    Identity::local(rustix::process::geteuid().as_raw())
}

/// A relative value does not count, so nothing is ever picked up from the current folder.
fn base_folder(variable: &str, below_home: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from);
    let usual = env::home_dir().map(|home| home.join(below_home));
    named
        .into_iter()
        .chain(usual)
        .find(|path| path.is_absolute())
}

impl Settings {
    pub fn state_dir(&self) -> Result<PathBuf> {
        let usual = || Some(base_folder("XDG_STATE_HOME", ".local/state")?.join("sandweir"));
        let why = "this user has no home folder to keep state in; give --state-dir";
        (self.state_dir.clone().or_else(usual)).ok_or_else(|| Error::Request(why.into()))
    }

    /// Where the caller's own policy is looked for.
    pub fn usual_policy() -> Option<PathBuf> {
        Some(base_folder("XDG_CONFIG_HOME", ".config")?.join("sandweir/policy.toml"))
    }

    pub fn policy_source(&self) -> Result<Source> {
        let usual = Self::usual_policy();
        Ok(locate(
            SYSTEM_POLICY.as_ref(),
            self.policy.as_deref(),
            usual.as_deref(),
        )?)
    }

    /// The policy for releasing a sandbox's changes, and the name that it was loaded by. With none
    /// in force now, it is the one that the sandbox ran under: leaving out a flag widens nothing.
    pub(crate) fn policy_for(&self, origin: &Origin) -> Result<(Policy, Option<PathBuf>)> {
        let named = match self.policy_source()? {
            Source::File(path) => Some(std::path::absolute(&path).unwrap_or(path)),
            Source::Flags => origin.policy.clone(),
        };
        let source = named.clone().map_or(Source::Flags, Source::File);
        Ok((Policy::load(&source, env::home_dir().as_deref())?, named))
    }

    pub fn load_policy(&self) -> Result<Policy> {
        Ok(Policy::load(
            &self.policy_source()?,
            env::home_dir().as_deref(),
        )?)
    }
}
