//! Walks what is new in a repository: its commits, the moves of its refs, its index, and whatever
//! objects none of those account for.

use std::{
    collections::{BTreeMap, HashSet},
    io,
};

use gix_hash::ObjectId;
use gix_object::{CommitRef, Kind};
use sandweir_model::shown;

use super::{
    ancestry::Ancestry,
    cached_trees, checkout, corrupt,
    files::{Files, Seen},
    index::Index,
    logs,
    notes::Notes,
    objects::Objects,
    refs::{self, Move},
    snapshot::{Difference, Shape, Top, Trees},
    stored::{Repository, Side},
    verify,
};
use crate::inspect::{judge::Judge, progress::Progress, tree::Released};

/// Returns the number of paths that change only in history.
pub(super) fn inspect(
    judge: &mut Judge<'_>,
    after: &Released<'_>,
    notes: &mut Notes,
    progress: &mut Progress<'_>,
) -> io::Result<u64> {
    let repository = Repository::new(after)?;
    let objects = Objects::new(&repository, &mut |path, error| {
        notes.fault(judge, verify::place(path), &error);
    })?;
    let moves = refs::moves(judge, &objects, notes).unwrap_or_else(|error| {
        notes.fault(judge, "the refs", &error);
        Vec::new()
    });
    logs::check(judge, &repository, notes);
    let new = verify::new_objects(judge, &objects, notes);
    let mut files = Files {
        judge,
        notes,
        progress,
        trees: &Trees::new(&objects),
        seen: Seen::default(),
    };
    for id in of_kind(&new, Kind::Commit) {
        let place = name(Kind::Commit, id);
        files.step(&place, |files| files.commit(&place, id));
    }
    // A commit is compared with its first parent. A merge can choose that parent so as to bring
    // back old files unseen, which only a comparison of the ref's two ends shows.
    let mut ancestry = Ancestry::new(&objects, &new);
    for moved in moves {
        let place = format!(
            "{} at {}",
            shown(&moved.name),
            name(Kind::Commit, moved.new)
        );
        files.step(&place, |files| files.moved(&place, &moved, &mut ancestry));
    }
    if repository.is_changed("index") {
        files.step(INDEX, |files| files.index(&repository));
    }
    files.step("the new trees", |files| files.stray_trees(&new));
    for (&id, &kind) in &new {
        if !files.seen.named.contains(&id) {
            let place = name(kind, id);
            files.step(&place, |files| files.nameless(&place, id, kind));
        }
    }
    Ok(files.seen.paths)
}

const INDEX: &str = "the index";

fn name(kind: Kind, id: ObjectId) -> String {
    format!("{kind} {}", id.to_hex_with_len(12))
}

fn of_kind(new: &BTreeMap<ObjectId, Kind>, kind: Kind) -> impl Iterator<Item = ObjectId> {
    (new.iter()).filter_map(move |(&id, &found)| (found == kind).then_some(id))
}

/// A commit's tree and its first parent.
fn commit(objects: &Objects<'_>, id: ObjectId) -> io::Result<(ObjectId, Option<ObjectId>)> {
    let object = objects.read(id, Kind::Commit)?;
    let commit = CommitRef::from_bytes(&object.bytes, id.kind())
        .map_err(|_| corrupt(format!("commit {id} is malformed")))?;
    Ok((commit.tree(), commit.parents().next()))
}

impl Files<'_, '_, '_> {
    fn commit(&mut self, place: &str, id: ObjectId) -> io::Result<()> {
        let objects = self.trees.objects;
        let (tree, parent) = commit(objects, id)?;
        let mut old = None;
        // Without its parent, every file of the commit counts as new.
        self.step(place, |_| {
            old = parent.map(|id| commit(objects, id)).transpose()?;
            Ok(())
        });
        self.between(place, (old.map(|(tree, _)| tree), tree), |_| true)
    }

    fn moved(&mut self, place: &str, moved: &Move, ancestry: &mut Ancestry<'_>) -> io::Result<()> {
        let objects = self.trees.objects;
        let mut bases = Vec::from_iter(moved.old);
        if bases.is_empty() {
            let branching = ancestry.branching(moved.new)?;
            for id in branching.revived {
                if self.seen.is_first("".as_ref(), id.as_slice()) {
                    let place = name(Kind::Commit, id);
                    self.step(&place, |files| files.commit(&place, id));
                }
            }
            bases = branching.bases;
            if branching.is_apart {
                return self.ends(place, moved, None);
            }
        }
        (bases.into_iter()).try_for_each(|id| self.ends(place, moved, Some(commit(objects, id)?.0)))
    }

    /// Judges what differs between a tree and a ref's new commit.
    fn ends(&mut self, place: &str, moved: &Move, old: Option<ObjectId>) -> io::Result<()> {
        let objects = self.trees.objects;
        let new = Some(commit(objects, moved.new)?.0);
        let entered = |id| self.seen.named.extend([id]);
        let differences = self.trees.compare((old, new), |_| true, entered)?;
        self.judge_all(place, (Top::Tree(old), Top::Tree(new)), &differences)?;
        let unnamed = differences.iter().filter(|it| {
            let id = it.new.as_ref().map(|item| item.id.as_slice());
            (self.seen).is_first(&it.path, &[b"\0tip", id.unwrap_or_default()].concat())
        });
        if let Some(unlike) = checkout::unlike(objects.repository, unnamed) {
            self.notes.add(shown(&moved.name), unlike);
        }
        Ok(())
    }

    fn between(
        &mut self,
        place: &str,
        (old, new): (Option<ObjectId>, ObjectId),
        wanted: fn(&Difference) -> bool,
    ) -> io::Result<()> {
        let entered = |id| self.seen.named.extend([id]);
        let differences = self.trees.compare((old, Some(new)), wanted, entered)?;
        self.judge_all(place, (Top::Tree(old), Top::Tree(Some(new))), &differences)
    }

    fn index(&mut self, repository: &Repository<'_>) -> io::Result<()> {
        let new = Index::read(repository, Side::After)?.unwrap_or_default();
        let mut old = Index::default();
        self.step("the host's index", |_| {
            old = Index::read(repository, Side::Before)?.unwrap_or_default();
            Ok(())
        });
        self.step(INDEX, |_| new.doubt.map_or(Ok(()), |why| Err(corrupt(why))));
        self.step(INDEX, |_| cached_trees::check(&new, repository.hash));
        let mut differences = Vec::new();
        for entry in &new.entries {
            let (path, new) = (entry.path(), Some(entry.item));
            if entry.is_unwatched() && !old.at(path).any(|old| old.is_unwatched()) {
                let hidden = self
                    .judge
                    .obeyed("it is marked so that git status passes over it");
                self.note(INDEX, path, hidden);
            }
            if old.at(path).any(|old| old.item == entry.item) {
                continue;
            }
            if entry.item.shape == Shape::Folder {
                self.step(INDEX, |_| {
                    Err(corrupt("a folder changes outside the sparse checkout"))
                });
            }
            let (path, old) = (path.into(), old.at(path).next().map(|old| old.item));
            differences.push(Difference { path, old, new });
        }
        let removed = old
            .entries
            .iter()
            .filter(|it| new.at(it.path()).next().is_none());
        differences.extend(removed.map(|entry| Difference {
            path: entry.path().into(),
            old: Some(entry.item),
            new: None,
        }));
        self.judge_all(INDEX, (Top::Index(&old), Top::Index(&new)), &differences)
    }

    /// Takes each new tree that nothing else holds for a whole checkout, as `git write-tree` makes.
    fn stray_trees(&mut self, new: &BTreeMap<ObjectId, Kind>) -> io::Result<()> {
        let strays = of_kind(new, Kind::Tree).filter(|id| !self.seen.named.contains(id));
        let strays: Vec<_> = strays.collect();
        if strays.is_empty() {
            return Ok(());
        }
        let objects = self.trees.objects;
        let head = refs::head(objects)?.map(|id| commit(objects, id));
        let head = head.transpose()?.map(|(tree, _)| tree);
        let mut inner = HashSet::new();
        for listing in strays
            .iter()
            .filter_map(|&id| self.trees.list(Some(id)).ok())
        {
            let folders = listing.values().filter(|item| item.shape == Shape::Folder);
            inner.extend(
                folders
                    .map(|item| item.id)
                    .filter(|id| new.contains_key(id)),
            );
        }
        for id in strays.into_iter().filter(|id| !inner.contains(id)) {
            let place = name(Kind::Tree, id);
            self.step(&place, |files| {
                files.between(&place, (head, id), |it| it.new.is_some())
            });
        }
        Ok(())
    }
}
