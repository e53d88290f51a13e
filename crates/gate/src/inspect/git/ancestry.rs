//! Finds where a new ref leaves the history that the host's refs hold.

use std::{
    collections::{BTreeMap, BinaryHeap, HashSet},
    io,
};

use gix_hash::ObjectId;
use gix_object::{CommitRef, Kind};

use super::{
    corrupt,
    objects::Objects,
    refs::{self, MOST_ANCESTORS},
};

/// A commit's time and parents. A shallow clone's history ends at a commit that is not there.
fn read(objects: &Objects<'_>, id: ObjectId) -> io::Result<Option<(i64, Vec<ObjectId>)>> {
    let Some(object) = objects.get(id)?.filter(|it| it.kind == Kind::Commit) else {
        return Ok(None);
    };
    let commit = CommitRef::from_bytes(&object.bytes, id.kind())
        .map_err(|_| corrupt(format!("commit {id} is malformed")))?;
    let time = commit.committer().map_or(0, |it| it.seconds());
    Ok(Some((time, commit.parents().collect())))
}

/// The ancestors of some commits, read newest first and only as far back as is asked. A wrong clock
/// can make it miss one, and then more is inspected.
#[derive(Default)]
struct Reach {
    seen: HashSet<ObjectId>,
    unread: Vec<ObjectId>,
    waiting: BinaryHeap<(i64, Vec<ObjectId>)>,
}

impl Reach {
    fn of(ids: impl IntoIterator<Item = ObjectId>) -> Self {
        let mut reach = Self::default();
        reach.add(ids);
        reach
    }

    fn add(&mut self, ids: impl IntoIterator<Item = ObjectId>) {
        (self.unread).extend(ids.into_iter().filter(|&id| self.seen.insert(id)));
    }

    fn has(&mut self, objects: &Objects<'_>, id: ObjectId) -> io::Result<bool> {
        let time = read(objects, id)?.map_or(i64::MAX, |(time, _)| time);
        while !self.seen.contains(&id) && self.seen.len() < MOST_ANCESTORS {
            while let Some(id) = self.unread.pop() {
                self.waiting.extend(read(objects, id)?);
            }
            if self.waiting.peek().is_none_or(|(next, _)| *next < time) {
                break;
            }
            let parents = self.waiting.pop().map(|(_, parents)| parents);
            self.add(parents.into_iter().flatten());
        }
        Ok(self.seen.contains(&id))
    }
}

/// What a ref brings that no ref of the host's leads to.
pub(super) struct Branching {
    /// Commits that the host has stored but let go of, as by a reset.
    pub revived: Vec<ObjectId>,
    /// The host's commits to compare the tip with.
    pub bases: Vec<ObjectId>,
    /// Whether it shares no commit with the host's refs.
    pub is_apart: bool,
}

pub(super) struct Ancestry<'a> {
    objects: &'a Objects<'a>,
    new: &'a BTreeMap<ObjectId, Kind>,
    /// From the host's `HEAD`, which most branches start at, and from all of its refs.
    head: Option<Reach>,
    all: Option<Reach>,
}

impl<'a> Ancestry<'a> {
    pub(super) fn new(objects: &'a Objects<'a>, new: &'a BTreeMap<ObjectId, Kind>) -> Self {
        Self {
            objects,
            new,
            head: None,
            all: None,
        }
    }

    fn is_checked_out(&mut self, id: ObjectId) -> io::Result<bool> {
        let reach = match &mut self.head {
            Some(reach) => reach,
            none => none.insert(Reach::of(refs::head(self.objects)?)),
        };
        reach.has(self.objects, id)
    }

    fn is_hosts(&mut self, id: ObjectId) -> io::Result<bool> {
        if self.is_checked_out(id)? {
            return Ok(true);
        }
        let reach = match &mut self.all {
            Some(reach) => reach,
            none => none.insert(Reach::of(refs::tips(self.objects)?)),
        };
        reach.has(self.objects, id)
    }

    pub(super) fn branching(&mut self, tip: ObjectId) -> io::Result<Branching> {
        let (mut waiting, mut seen) = (vec![tip], HashSet::from([tip]));
        let (mut revived, mut met, mut below) = (Vec::new(), Vec::new(), Reach::default());
        while let Some(id) = waiting.pop() {
            let Some((_, parents)) = read(self.objects, id)? else {
                continue;
            };
            if !self.new.contains_key(&id) {
                if self.is_hosts(id)? {
                    met.push(id);
                    below.add(parents);
                    continue;
                }
                revived.push(id);
            }
            if seen.len() > MOST_ANCESTORS {
                return Err(corrupt(format!("it adds over {MOST_ANCESTORS} commits")));
            }
            waiting.extend(parents.into_iter().filter(|&id| seen.insert(id)));
        }
        // A merge is measured against the latest commits that it joins, and if the host has checked
        // one of those out, against that: it is what a fast-forward would replace.
        let (mut latest, mut checked_out) = (Vec::new(), Vec::new());
        for &id in met.iter().filter(|&&id| id != tip) {
            if met.len() == 1 || !below.has(self.objects, id)? {
                latest.push(id);
                checked_out.extend(self.is_checked_out(id)?.then_some(id));
            }
        }
        let bases = if checked_out.is_empty() {
            latest
        } else {
            checked_out
        };
        Ok(Branching {
            revived,
            bases,
            is_apart: met.is_empty(),
        })
    }
}
