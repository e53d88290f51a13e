//! The host paths that no sandbox is given, whatever the policy says.

use std::path::{Path, PathBuf};

use sandweir_model::{Effect, Ruling, shown};

use crate::decision::ruling;

/// Folders of credentials, relative to a home.
pub const CREDENTIAL_FOLDERS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".oci",
    ".password-store",
    ".config/gcloud",
    ".config/gh",
    ".config/glab-cli",
    ".config/doctl",
    ".config/op",
    ".config/rclone",
    ".config/sops",
    ".local/share/keyrings",
];

/// Files of credentials, relative to a home. They are left out of any mount.
pub const CREDENTIAL_FILES: &[&str] = &[
    ".cargo/credentials.toml",
    ".cargo/credentials",
    ".claude/.credentials.json",
    ".claude.json",
    ".codex/auth.json",
    ".npmrc",
    ".netrc",
    ".pypirc",
    ".pgpass",
    ".git-credentials",
    ".vault-token",
    ".config/git/credentials",
    ".cache/huggingface/token",
    ".gem/credentials",
    ".gradle/gradle.properties",
    ".m2/settings.xml",
    ".local/share/uv/credentials/credentials.toml",
    ".terraform.d/credentials.tfrc.json",
];

/// Every path is absolute, with its links resolved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Protected {
    pub state_dir: PathBuf,
    pub homes: Vec<PathBuf>,
    pub credential_folders: Vec<PathBuf>,
}

impl Protected {
    /// The denial of a mount of `source`, if it would expose a protected path.
    pub fn check(&self, source: &Path) -> Option<Ruling> {
        let narrower = "name a narrower folder, such as one project's";
        let (what, fix) = if source.parent().is_none() {
            ("is the whole file system".into(), narrower)
        } else if let Some(home) = self.homes.iter().find(|home| home.starts_with(source)) {
            (relation(source, home, "home")?, narrower)
        } else if let Some(what) = relation(source, &self.state_dir, "state") {
            (
                what,
                "name another folder, or move the state with --state-dir",
            )
        } else {
            let mut folders = self.credential_folders.iter();
            let what = folders.find_map(|folder| relation(source, folder, "credential"))?;
            (what, "name a path that holds no credentials")
        };
        let detail = format!("{} {what}, which no sandbox is given", shown(source));
        Some(Ruling {
            fix: Some(fix.into()),
            ..ruling(Effect::Deny, "built-in", detail)
        })
    }
}

fn relation(source: &Path, folder: &Path, kind: &str) -> Option<String> {
    match (folder.starts_with(source), source.starts_with(folder)) {
        (true, true) => Some(format!("is the {kind} folder")),
        (true, false) => Some(format!("contains the {kind} folder {}", shown(folder))),
        (false, true) => Some(format!("lies in the {kind} folder {}", shown(folder))),
        (false, false) => None,
    }
}
