//! The credentials that are left out of every mount, however the folder that holds them is given.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use sandweir_jail::Mask;
use sandweir_model::MountMode;

use crate::{Grant, Machine};

#[derive(Debug, Default)]
pub(crate) struct Secrets {
    hidden: Vec<PathBuf>,
    /// Files that tools need, with their content less its secrets.
    cleaned: Vec<(PathBuf, String)>,
}

impl Secrets {
    /// `of_tools` are those that the toolchains know of.
    pub(crate) fn find(machine: &Machine, grants: &[Grant], of_tools: Vec<PathBuf>) -> Self {
        let mut secrets = Self::default();
        if grants.is_empty() {
            return secrets;
        }
        secrets.hidden = [machine.credential_files(), of_tools].concat();
        let cargo_homes = machine.homes.iter().map(|home| home.join(".cargo"));
        let cargo_homes = cargo_homes.chain(env::var_os("CARGO_HOME").map(PathBuf::from));
        for cargo in cargo_homes.flat_map(fs::canonicalize) {
            let touches = |grant: &Grant| {
                cargo.starts_with(&grant.source) || grant.source.starts_with(&cargo)
            };
            if grants.iter().any(touches) {
                secrets.add_cargo(&cargo);
            }
        }
        let aliases: Vec<_> = secrets
            .hidden
            .iter()
            .flat_map(|path| machine.mounts.aliases(path))
            .collect();
        secrets.hidden.extend(aliases);
        secrets
    }

    fn add_cargo(&mut self, cargo: &Path) {
        let existing = |names: [&str; 2]| {
            names
                .map(|name| cargo.join(name))
                .into_iter()
                .filter(|path| path.exists())
        };
        self.hidden
            .extend(existing(["credentials", "credentials.toml"]));
        for path in existing(["config", "config.toml"]) {
            match fs::read_to_string(&path)
                .ok()
                .and_then(|text| without_tokens(&text))
            {
                Some(text) => self.cleaned.push((path, text)),
                None => self.hidden.push(path),
            }
        }
    }

    pub(crate) fn holds(&self, path: &Path) -> bool {
        self.hidden
            .iter()
            .chain(self.cleaned.iter().map(|(path, _)| path))
            .any(|secret| secret == path)
    }

    pub(crate) fn mask(&self, machine: &Machine, grant: &mut Grant) {
        // A chroot in the workspace can have the host's /proc mounted in it.
        for path in self
            .hidden
            .iter()
            .map(PathBuf::as_path)
            .chain(machine.mounts.kernel_points())
        {
            grant.mask(path, Mask::Hidden);
        }
        for (path, text) in &self.cleaned {
            // An edit to the cleaned file would be a change that drops the host's secrets.
            let is_editable = grant.mode == MountMode::CopyOnWrite;
            grant.mask(
                path,
                if is_editable {
                    Mask::Hidden
                } else {
                    Mask::File(text.clone().into())
                },
            );
        }
    }
}

/// Cargo's configuration without registry tokens or the proxy, whose address can hold a password.
fn without_tokens(config: &str) -> Option<String> {
    fn strip(table: &mut toml::Table) {
        table.retain(|key, _| !["token", "secret-key", "proxy", "env"].contains(&key));
        (table
            .iter_mut()
            .filter_map(|(_, value)| value.as_table_mut()))
        .for_each(strip);
    }
    let mut table: toml::Table = config.parse().ok()?;
    strip(&mut table);
    toml::to_string(&table).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cargo_keeps_its_mirrors_and_loses_its_tokens() {
        let config = "\u{feff}[registry]\r\ntoken = \"canary\"\r\n[registries.a]\nindex = \"sparse+https://a.test/\"\n\
            token = \"canary\"\n[http]\nproxy = \"u:canary@p.test\"\n";
        let shown = without_tokens(config).unwrap();
        assert!(
            shown.contains("sparse+https://a.test/") && !shown.contains("canary"),
            "{shown}"
        );
        assert_eq!(without_tokens("token = "), None);
    }
}
