//! Compares inspected changes with what the host holds now. It writes nothing there.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use sandweir_model::{Base, ChangeKind, Conflict, Digest, FileType, Hasher, ReleaseKind, Verdict};
use sandweir_store::{Clearance, Frozen, Pack, PackWriter};

use super::{
    At, Error, Occasion, Result, conflict,
    edit::{Edit, Edits, Node, Source, is_folder, same},
    host::Host,
    merge::merge,
    repository::{INDEX, has_index},
    transaction,
};
use crate::inspect::{Inspected, Subject};

const CHANGED: &str = "it has changed on the host";

#[derive(Debug)]
pub struct Plan {
    kind: ReleaseKind,
    destination: PathBuf,
    rows: Vec<Frozen>,
    edits: Edits,
    merged: BTreeMap<PathBuf, Vec<u8>>,
    /// The paths at which the host has what the sandbox left.
    already_so: BTreeSet<PathBuf>,
}

fn outcome(row: &Frozen) -> Option<Node> {
    (row.kind != ChangeKind::Deleted).then(|| Node {
        file_type: row.file_type,
        mode: row.mode,
        size: row.size,
        digest: row.content.map(|content| content.digest),
        owner: None,
        source: row.content.map(Source::Frozen),
    })
}

/// Whether the row is git's index, and the host's differs from its base by a refresh alone.
fn is_refreshed(row: &Frozen, host: Option<&Host>, pack: &Pack) -> std::io::Result<bool> {
    let base = row
        .before
        .and_then(|before| Some((before.content?, before.size)));
    match host.zip(base).filter(|_| row.path == Path::new(INDEX)) {
        Some((host, (content, size))) => has_index(host, &pack.read(content, size)?),
        None => Ok(false),
    }
}

impl Plan {
    /// An export may only add to `destination`. An apply needs each path as the sandbox found it,
    /// unless `merge` lets it take text edits that do not overlap.
    pub fn new(
        inspected: Inspected,
        subject: &Subject<'_>,
        destination: &Path,
        kind: ReleaseKind,
        merge: bool,
    ) -> Result<Self> {
        let mut rows = inspected.into_rows();
        rows.sort_by(|a, b| a.path.cmp(&b.path));
        let host = Host::open(destination).at(destination)?;
        if host.is_none() && (kind == ReleaseKind::Apply || destination.symlink_metadata().is_ok())
        {
            return Err(Error::Conflicts(vec![conflict(
                destination,
                "it is no longer a folder, or a link leads to it",
            )]));
        }
        let mut plan = Self {
            kind,
            destination: destination.into(),
            rows: Vec::new(),
            edits: Edits::default(),
            merged: BTreeMap::new(),
            already_so: BTreeSet::new(),
        };
        let mut conflicts = Vec::new();
        for row in &rows {
            conflicts.extend(plan.add(row, host.as_ref(), subject, merge).at(&row.path)?);
        }
        if let Some(host) = &host {
            conflicts.extend(plan.edits.strays(host)?);
        }
        conflicts.dedup();
        plan.rows = rows;
        if conflicts.is_empty() {
            Ok(plan)
        } else {
            Err(Error::Conflicts(conflicts))
        }
    }

    fn add(
        &mut self,
        row: &Frozen,
        host: Option<&Host>,
        subject: &Subject<'_>,
        may_merge: bool,
    ) -> std::io::Result<Option<Conflict>> {
        let look = |path: &Path| host.map_or(Ok(None), |host| host.look(path));
        let (old, mut new) = (look(&row.path)?, outcome(row));
        let is_export = self.kind == ReleaseKind::Export;
        let was_folder = row
            .before
            .is_some_and(|before| before.file_type == FileType::Folder);
        let both_folders = is_folder(old.as_ref()) && is_folder(new.as_ref());
        // Below a link, a file is not gone: it is only not looked for.
        for folder in row
            .path
            .ancestors()
            .skip(1)
            .filter(|_| old.is_none() && new.is_none())
        {
            let is_ours = self.already_so.contains(folder);
            if !is_ours && look(folder)?.is_some_and(|node| node.file_type == FileType::Link) {
                return Ok(Some(conflict(folder, "it is no longer a folder")));
            }
        }
        if same(old.as_ref(), new.as_ref()) {
            self.already_so.insert(row.path.clone());
        }
        if same(old.as_ref(), new.as_ref()) || both_folders && (is_export || !was_folder) {
            return Ok(None);
        }
        let before = row.before.filter(|_| !is_export).map(|before| Node {
            file_type: before.file_type,
            digest: before.digest,
            ..Node::folder(before.mode)
        });
        let problem = match row.base {
            _ if old.is_some_and(|old| old.file_type == FileType::Special) => {
                Some("the host has a socket, pipe or device there")
            }
            _ if is_export => old.map(|_| "something else is there already"),
            Base::Hidden => old.map(|_| "the host's own was hidden from the sandbox"),
            Base::Unknown => Some(
                "it changed on the host before the sandbox had ended, so there is no base to merge from",
            ),
            Base::Absent => old.map(|_| "the host has made one meanwhile"),
            Base::Unchanged if before.is_some() && same(old.as_ref(), before.as_ref()) => None,
            Base::Unchanged if old.is_none() => Some("it was deleted on the host"),
            Base::Unchanged if is_refreshed(row, host, subject.pack)? => None,
            Base::Unchanged => match host.filter(|_| may_merge) {
                None => Some(CHANGED),
                Some(host) => {
                    let merged = merge(subject, row, host, old)?;
                    new = merged.as_ref().map(|(node, _)| *node);
                    self.merged
                        .extend(merged.map(|(_, text)| (row.path.clone(), text)));
                    new.is_none().then_some("it has changed on the host, and the edits cannot be merged, or would be held if they were")
                }
            },
        };
        if let Some(problem) = problem {
            return Ok(Some(conflict(&row.path, problem)));
        }
        // Root's files go to whoever owns what they replace, or else the folder that they go in.
        let mut owner = old.and_then(|old| old.owner);
        let above: Vec<_> = row.path.ancestors().skip(1).collect();
        let mut folder_owner = None;
        for folder in above.into_iter().rev() {
            let edit = match self.edits.0.get(folder) {
                Some(edit) => *edit,
                None => {
                    let old = look(folder)?;
                    let made = Node {
                        owner: folder_owner,
                        ..Node::folder(0o755)
                    };
                    // The destination itself is made before the transaction.
                    let old = old.or(Some(made).filter(|_| folder == Path::new("")));
                    *self.edits.0.entry(folder.into()).or_insert(Edit {
                        old,
                        new: old.or(Some(made)),
                    })
                }
            };
            if new.is_some() && !is_folder(edit.new.as_ref()) {
                return Ok(Some(conflict(folder, "it is no longer a folder")));
            }
            folder_owner = edit.new.and_then(|node| node.owner);
        }
        owner = owner.or(folder_owner);
        let new = new.map(|new| Node { owner, ..new });
        self.edits.0.insert(row.path.clone(), Edit { old, new });
        Ok(None)
    }

    pub fn rows(&self) -> &[Frozen] {
        &self.rows
    }

    pub fn merged(&self) -> impl Iterator<Item = &Path> {
        self.merged.keys().map(PathBuf::as_path)
    }

    /// Covers where it goes, what goes there, what that replaces, and what was found in it.
    pub fn digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        (hasher
            .field(self.kind.name())
            .field(self.destination.as_os_str().as_encoded_bytes()))
        .field(Frozen::digest(&self.rows).0);
        for (path, edit) in self.edits.0.iter().filter(|(_, edit)| !edit.stays()) {
            let digests = [edit.old, edit.new].map(|node| node.and_then(|node| node.digest));
            hasher
                .field(path.as_os_str().as_encoded_bytes())
                .field(format!("{digests:?}"));
        }
        for finding in self.rows.iter().flat_map(|row| &row.findings) {
            hasher.field(finding.kind.name()).field(&finding.detail);
        }
        hasher.finish()
    }

    /// Writes to the host. Whatever the caller has checked, a blocked file never gets past here,
    /// nor a held one without an approval. Returns what could not be tidied up afterwards.
    pub fn carry_out(
        mut self,
        clearance: Clearance,
        occasion: &Occasion<'_>,
    ) -> Result<Vec<String>> {
        let allowed = clearance
            .approval()
            .map_or(Verdict::Pass, |_| Verdict::Review);
        if let Some(row) = self.rows.iter().find(|row| row.verdict > allowed) {
            return Err(std::io::Error::other("it is held")).at(&row.path);
        }
        if self.kind == ReleaseKind::Export {
            fs::create_dir_all(&self.destination).at(&self.destination)?;
        }
        let host = transaction::open(&self.destination)?;
        if let Some(top) = self
            .edits
            .0
            .get_mut(Path::new(""))
            .filter(|_| self.kind == ReleaseKind::Export)
        {
            top.old = host.look(Path::new("")).at(&self.destination)?;
            top.new = top.old;
        }
        if self.kind == ReleaseKind::Apply {
            let mut undo = occasion
                .store
                .folder()
                .append_undo(occasion.context.sandbox_id)?;
            self.keep_for_undo(&host, &mut undo)?;
            undo.finish_durably()?;
        }
        let paths: Vec<_> = self.rows.into_iter().map(|row| row.path).collect();
        let release = occasion.release(
            self.kind,
            self.destination,
            clearance.approval(),
            &self.edits,
        )?;
        transaction::run(occasion, &host, release, &self.edits, &paths)
    }

    fn keep_for_undo(&mut self, host: &Host, undo: &mut PackWriter) -> Result<()> {
        for (path, edit) in &mut self.edits.0 {
            if let Some((new, text)) = edit.new.as_mut().zip(self.merged.get(path)) {
                new.source = Some(Source::Undo(undo.add(&text[..])?.0));
            }
            let Some(old) = edit.old.as_mut().filter(|old| old.digest.is_some()) else {
                continue;
            };
            let content = host
                .find(path)
                .and_then(|found| found.map_or(Ok(None), |found| found.content()));
            match content
                .at(path)?
                .map(|content| undo.add(content))
                .transpose()?
            {
                Some((kept, size)) if Some(kept.digest) == old.digest => {
                    (old.source, old.size) = (Some(Source::Undo(kept)), size)
                }
                _ => return Err(Error::Conflicts(vec![conflict(path, CHANGED)])),
            }
        }
        Ok(())
    }
}

impl Edits {
    /// What the host has in a folder that is to go, and the release knows nothing of.
    fn strays(&self, host: &Host) -> Result<Vec<Conflict>> {
        let mut strays = Vec::new();
        for (folder, _) in self
            .0
            .iter()
            .filter(|(_, edit)| is_folder(edit.old.as_ref()) && !edit.stays())
        {
            let paths = host
                .names(folder)
                .at(folder)?
                .into_iter()
                .map(|name| folder.join(name));
            let unknown =
                paths.filter(|path| self.0.get(path).is_none_or(|edit| edit.new.is_some()));
            strays.extend(unknown.map(|path| conflict(&path, "it would be lost with its folder")));
        }
        Ok(strays)
    }
}
