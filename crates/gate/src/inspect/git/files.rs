//! Judges the files that a commit or an index changes, by the rules for any other file.

use std::{
    collections::HashSet,
    io::{self, Cursor},
    path::{Path, PathBuf},
};

use gix_hash::ObjectId;
use gix_object::Kind;
use sandweir_model::{Digest, Finding, FindingKind, Hasher, shown};

use super::{
    notes::Notes,
    snapshot::{Difference, Item, Shape, Snapshot, Top, Trees},
};
use crate::inspect::{judge::Judge, progress::Progress, trusted::BareRepositories};

pub(super) struct Files<'a, 'j, 'p> {
    pub judge: &'a mut Judge<'j>,
    pub notes: &'a mut Notes,
    pub progress: &'a mut Progress<'p>,
    pub trees: &'a Trees<'a>,
    pub seen: Seen,
}

/// A file is usually in a commit and in the index. It is scanned and reported once.
#[derive(Default)]
pub(super) struct Seen {
    /// The trees and blobs that were reached by a path.
    pub named: HashSet<ObjectId>,
    /// How many paths change in history and not in the working tree.
    pub paths: u64,
    /// Digests, since the paths themselves could fill memory.
    once: HashSet<Digest>,
}

impl Seen {
    pub(super) fn is_first(&mut self, path: &Path, what: &[u8]) -> bool {
        let mut hasher = Hasher::default();
        hasher
            .field(path.as_os_str().as_encoded_bytes())
            .field(what);
        self.once.insert(hasher.finish())
    }
}

fn is_file(item: &Item) -> bool {
    matches!(item.shape, Shape::File | Shape::Program)
}

impl Files<'_, '_, '_> {
    /// Runs one step. If it fails, that is a finding and the other steps still run.
    pub(super) fn step(&mut self, place: &str, step: impl FnOnce(&mut Self) -> io::Result<()>) {
        if let Err(error) = step(self) {
            self.notes.fault(self.judge, place, &error);
        }
        self.progress.advance(0);
    }

    pub(super) fn note(&mut self, place: &str, path: &Path, finding: Finding) {
        if self.seen.is_first(path, finding.detail.as_bytes()) {
            (self.notes).add(format_args!("{place}, {}", shown(path)), finding);
        }
    }

    pub(super) fn judge_all(
        &mut self,
        place: &str,
        (old, new): (Top<'_>, Top<'_>),
        differences: &[Difference],
    ) -> io::Result<()> {
        let trees = self.trees;
        let released = trees.objects.repository.after;
        let (top, beneath) = (old, released.host);
        let old = Snapshot {
            trees,
            top,
            beneath,
        };
        let (top, beneath) = (new, released);
        let new = Snapshot {
            trees,
            top,
            beneath,
        };
        let (mut bare, mut relinked) = (BareRepositories::default(), Vec::new());
        for difference in differences {
            let path = difference.path.as_path();
            trees.objects.budget.spend(0)?;
            if released.row(path).is_none() && self.seen.is_first(path, b"") {
                self.seen.paths += 1;
            }
            let mut sides = difference.old.iter().chain(&difference.new);
            let is_link = sides.any(|item| item.shape == Shape::Link);
            relinked.extend(is_link.then_some(path));
            let judged = self.judge.place((&new, &mut bare), path, is_link)?;
            for finding in judged.into_iter().chain(self.shape(difference)) {
                self.note(place, path, finding);
            }
            if let Some(file) = difference.new.filter(is_file)
                && let Err(error) = self.content(place, path, file.id)
            {
                (self.notes).fault(self.judge, format_args!("{place}, {}", shown(path)), &error);
            }
        }
        let of_links: Vec<(PathBuf, _)> = self.judge.links((&old, &new), &relinked)?;
        for (path, finding) in of_links {
            self.note(place, &path, finding);
        }
        Ok(())
    }

    /// What a change earns by the kinds of its two sides.
    fn shape(&self, difference: &Difference) -> Vec<Finding> {
        let had_bytes = |old: &Item| is_file(old) && !old.id.is_empty_blob();
        let lost = match (difference.old, difference.new) {
            (_, None) => Some((FindingKind::Deletion, "it is deleted")),
            (Some(old), Some(new)) if is_file(&old) && !is_file(&new) => Some((
                FindingKind::Deletion,
                "the file is deleted, and its path reused",
            )),
            (Some(old), Some(new)) if had_bytes(&old) && new.id.is_empty_blob() => {
                Some((FindingKind::Emptied, "it is now empty"))
            }
            _ => None,
        };
        let lost = lost.map(|(kind, detail)| self.judge.destructive(kind, detail));
        let submodule = difference.new.filter(|new| new.shape == Shape::Submodule);
        let nested = submodule.map(|Item { id, .. }| {
            let detail = format!("it is another repository's commit {id}, which is not inspected");
            self.judge.obeyed(detail)
        });
        lost.into_iter().chain(nested).collect()
    }

    fn content(&mut self, place: &str, path: &Path, id: ObjectId) -> io::Result<()> {
        if !self.seen.is_first(path, id.as_slice()) {
            return Ok(());
        }
        self.seen.named.insert(id);
        let bytes = &self.trees.objects.read(id, Kind::Blob)?.bytes;
        let judged = (self.judge).content(path, bytes.len() as u64, &mut Cursor::new(bytes))?;
        for finding in judged.findings {
            self.note(place, path, finding);
        }
        self.progress.advance(0);
        Ok(())
    }

    /// Scans an object that has no path: a blob that no tree names, or a commit's or tag's text.
    pub(super) fn nameless(&mut self, place: &str, id: ObjectId, kind: Kind) -> io::Result<()> {
        let bytes = &self.trees.objects.read(id, kind)?.bytes;
        let (size, content) = (bytes.len() as u64, &mut Cursor::new(bytes));
        let judged = match kind {
            Kind::Blob => self.judge.content("blob".as_ref(), size, content)?,
            _ => self.judge.record(size, content)?,
        };
        for finding in judged.findings {
            self.notes.add(place, finding);
        }
        Ok(())
    }
}
