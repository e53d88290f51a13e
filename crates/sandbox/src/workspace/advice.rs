//! What about a workspace may have made a command fail, and the flag that mends it.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::fs::FileType;
use sandweir_jail::Owner;
use sandweir_model::{shown, shown_command};

use crate::{
    Layout, Machine, Traces,
    folder::{Folder, type_of},
};

/// Commands fail often, so the search for other owners' files stays short.
const MOST_LOOKED_AT: usize = 5000;

pub fn advice(machine: &Machine, layout: &Layout, traces: &Traces, failed: bool) -> Vec<String> {
    let Some(grant) = layout.workspace_grant() else {
        return Vec::new();
    };
    let is_given = |path: &PathBuf| {
        layout
            .grants
            .iter()
            .any(|grant| path.starts_with(&grant.target))
    };
    let repository = traces
        .ran_git
        .then(|| repository_of(&grant.source))
        .flatten();
    let repository = repository.filter(|path| !is_given(path)).map(|path| {
        let input = [path.as_os_str(); 2].join(OsStr::new(":"));
        format!(
            "this workspace's git repository lies outside it; to let git read it, add: --input {}",
            shown_command::<OsString>(&[input])
        )
    });
    let was_copied = !machine.is_host_root && grant.owner() != machine.caller;
    let foreign = (failed && !was_copied)
        .then(|| foreign_file(&grant.source, grant.owner()))
        .flatten();
    let foreign = foreign.filter(|path| !grant.hides(path)).map(|path| {
        format!(
            "{} has another owner or group than the workspace, so the sandbox may be unable to change it; chown mends that",
            shown(&path)
        )
    });
    repository.into_iter().chain(foreign).collect()
}

/// The git folder that a linked worktree or a submodule points to. The pointer is the workspace's
/// own text, so it counts only if the repository points back.
fn repository_of(workspace: &Path) -> Option<PathBuf> {
    let pointer = |folder: &Path, name: &str, prefix: &[u8]| {
        let mut text = Vec::new();
        Folder::open(folder)
            .ok()?
            .file(name)
            .ok()?
            .take(4096)
            .read_to_end(&mut text)
            .ok()?;
        let path = OsStr::from_bytes(text.strip_prefix(prefix)?.trim_ascii());
        fs::canonicalize(folder.join(path)).ok()
    };
    let own = pointer(workspace, ".git", b"gitdir:")?;
    let is_submodule = workspace
        .ancestors()
        .any(|above| own.starts_with(above.join(".git/modules")));
    let points_back = pointer(&own, "gitdir", b"") == Some(workspace.join(".git"));
    (is_submodule || points_back).then(|| pointer(&own, "commondir", b"").unwrap_or(own))
}

/// The overlay cannot copy up a file whose owner or group has no mapping inside.
fn foreign_file(workspace: &Path, owner: Owner) -> Option<PathBuf> {
    let top = Folder::open(workspace).ok()?;
    let (mut queue, mut looked_at) = (std::collections::VecDeque::from([PathBuf::new()]), 0);
    while let Some(path) = queue.pop_front().filter(|_| looked_at < MOST_LOOKED_AT) {
        let Ok(folder) = top.child(Path::new(".").join(&path)) else {
            continue;
        };
        for name in folder
            .names()
            .ok()?
            .into_iter()
            .take(MOST_LOOKED_AT - looked_at)
        {
            looked_at += 1;
            let stat = folder.stat(&name).ok()??;
            if (stat.st_uid, stat.st_gid) != (owner.uid, owner.gid) {
                return Some(path.join(name));
            }
            if type_of(&stat) == FileType::Directory {
                queue.push_back(path.join(name));
            }
        }
    }
    None
}
