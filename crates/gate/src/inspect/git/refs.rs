//! Finds the refs that moved, and whether each moved only forward.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    ffi::{OsStr, OsString},
    fmt, io,
    os::unix::ffi::OsStrExt,
    path::{Component, Path},
};

use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind, TagRefIter};
use sandweir_model::{FindingKind, Verdict, shown};

use super::{
    corrupt,
    layout::{Part, REPLACES, TOP},
    notes::Notes,
    objects::Objects,
    stored::{Repository, Side},
};
use crate::inspect::judge::{Judge, finding};

/// Of refs that name refs, and of tags that name tags.
const MOST_HOPS: usize = 5;
pub(super) const MOST_ANCESTORS: usize = 100_000;

/// A ref that came to a commit.
pub(super) struct Move {
    pub name: OsString,
    /// None for a new ref, and for a stash, which does not build on the one before.
    pub old: Option<ObjectId>,
    pub new: ObjectId,
}

#[derive(PartialEq, Eq)]
struct Value {
    /// The ref that it names, if it is symbolic.
    through: Option<OsString>,
    id: Option<ObjectId>,
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.through, self.id) {
            (Some(name), Some(id)) => write!(f, "{} at {id}", shown(name)),
            (Some(name), None) => shown(name).fmt(f),
            (None, Some(id)) => id.fmt(f),
            (None, None) => f.write_str("nothing"),
        }
    }
}

struct Refs<'a> {
    repository: &'a Repository<'a>,
    side: Side,
    packed: BTreeMap<OsString, ObjectId>,
}

fn parse_id(hex: &[u8]) -> io::Result<ObjectId> {
    ObjectId::from_hex(hex).map_err(|_| corrupt("a ref holds no object's name"))
}

fn parse_name(name: &[u8]) -> io::Result<OsString> {
    let path = Path::new(OsStr::from_bytes(name));
    let is_plain = path
        .components()
        .all(|it| matches!(it, Component::Normal(_)));
    match is_plain && name.starts_with(b"refs/") {
        true => Ok(path.into()),
        false => Err(corrupt("a ref's name does not lie below refs/")),
    }
}

impl<'a> Refs<'a> {
    fn read(repository: &'a Repository<'a>, side: Side) -> io::Result<Self> {
        let text = repository.read(side, "packed-refs")?.unwrap_or_default();
        let mut packed = BTreeMap::<OsString, _>::new();
        for line in text.split(|&byte| byte == b'\n') {
            if let [] | [b'#' | b'^', ..] = line {
                continue;
            }
            let parts = line.split_at_checked(repository.hash.len_in_hex());
            let Some((id, [b' ', name @ ..])) = parts else {
                return Err(corrupt("packed-refs has a line that is no ref"));
            };
            // Git searches by halves, so out of order it could find another value than this does.
            let name = parse_name(name)?;
            if packed
                .last_key_value()
                .is_some_and(|(last, _)| *last >= name)
            {
                return Err(corrupt("packed-refs is out of order"));
            }
            packed.insert(name, parse_id(id)?);
        }
        Ok(Self {
            repository,
            side,
            packed,
        })
    }

    fn value(&self, name: &OsStr) -> io::Result<Value> {
        let mut through = None::<OsString>;
        for _ in 0..MOST_HOPS {
            let name = through.as_deref().unwrap_or(name);
            let id = match self.repository.read(self.side, name)? {
                None => self.packed.get(name).copied(),
                Some(text) => match text.strip_prefix(b"ref:") {
                    None => Some(parse_id(text.trim_ascii_end())?),
                    Some(next) => {
                        through = Some(parse_name(next.trim_ascii())?);
                        continue;
                    }
                },
            };
            return Ok(Value { through, id });
        }
        Err(corrupt("a chain of symbolic refs does not end"))
    }
}

/// Notes what became of each ref, and returns the moves between commits.
pub(super) fn moves(
    judge: &Judge<'_>,
    objects: &Objects<'_>,
    notes: &mut Notes,
) -> io::Result<Vec<Move>> {
    let repository = objects.repository;
    if !keeps_stashes(repository)? {
        let dropped = judge.destructive(FindingKind::RewrittenHistory, "a stash is dropped");
        notes.add("refs/stash", dropped);
    }
    let changed = repository.changes().filter(|it| it.2 == Part::Ref);
    let mut names: BTreeSet<_> = changed.map(|(_, path, _)| path.as_os_str()).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let before = Refs::read(repository, Side::Before)?;
    let after = Refs::read(repository, Side::After)?;
    if names.remove(OsStr::new("packed-refs")) {
        let all = before.packed.keys().chain(after.packed.keys());
        let differs = |name: &&OsString| before.packed.get(*name) != after.packed.get(*name);
        names.extend(all.filter(differs).map(OsString::as_os_str));
    }
    let mut moves = Vec::new();
    for name in names {
        let values = before
            .value(name)
            .and_then(|old| Ok((old, after.value(name)?)));
        match values.and_then(|values| one(judge, objects, notes, name, values)) {
            Ok(moved) => moves.extend(moved),
            Err(error) => notes.fault(judge, shown(name), &error),
        }
    }
    Ok(moves)
}

fn one(
    judge: &Judge<'_>,
    objects: &Objects<'_>,
    notes: &mut Notes,
    name: &OsStr,
    (old, new): (Value, Value),
) -> io::Result<Option<Move>> {
    if old == new {
        return Ok(None);
    }
    let moved = format!("moved from {old} to {new}");
    notes.add(
        shown(name),
        finding(FindingKind::RefMoved, Verdict::Pass, moved),
    );
    if name
        .to_ascii_lowercase()
        .as_bytes()
        .starts_with(b"refs/replace/")
    {
        notes.add(shown(name), judge.obeyed(REPLACES));
    }
    let [from, to] = [&old, &new].map(|it| it.id.map_or(Ok(None), |id| peel(objects, id)));
    let is_stash = name == "refs/stash";
    let is_safe = match (&from, &to) {
        _ if new.id.is_none() && new.through.is_none() => false,
        _ if old.id.is_none() => true,
        // Checking out something else leaves every branch where it is.
        _ if name == "HEAD" && (old.through.is_some() || new.through.is_some()) => true,
        // Earlier stashes live in the log.
        _ if is_stash && objects.repository.is_changed("logs/refs/stash") => true,
        (Ok(Some(from)), Ok(Some(to))) => descends(objects, *to, *from).unwrap_or(false),
        _ => false,
    };
    if !is_safe {
        let detail = match new.id {
            None => format!("it is deleted, and was at {old}"),
            Some(_) => format!("{new} is not known to descend from {old}"),
        };
        let rewritten = judge.destructive(FindingKind::RewrittenHistory, detail);
        notes.add(shown(name), rewritten);
    }
    let (name, old) = (name.into(), from?.filter(|_| !is_stash));
    Ok(to?.map(|new| Move { name, old, new }))
}

fn keeps_stashes(repository: &Repository<'_>) -> io::Result<bool> {
    const LOG: &str = "logs/refs/stash";
    let log = |side| repository.read(side, LOG).map(Option::unwrap_or_default);
    Ok(!repository.is_changed(LOG) || log(Side::After)?.starts_with(&log(Side::Before)?))
}

/// The commit that the host has checked out.
pub(super) fn head(objects: &Objects<'_>) -> io::Result<Option<ObjectId>> {
    let head = Refs::read(objects.repository, Side::Before)?.value("HEAD".as_ref())?;
    head.id.map_or(Ok(None), |id| peel(objects, id))
}

/// The commits of all the host's refs. A ref that cannot be read vouches for nothing.
pub(super) fn tips(objects: &Objects<'_>) -> io::Result<Vec<ObjectId>> {
    let refs = Refs::read(objects.repository, Side::Before)?;
    let mut names: BTreeSet<_> = refs.packed.keys().cloned().collect();
    let mut folders = vec![Path::new("refs").to_owned()];
    while let Some(folder) = folders.pop() {
        objects.budget.spend(0)?;
        let host = objects.repository.after.host;
        for (name, file_type) in host.list(&Path::new(TOP).join(&folder))? {
            match file_type.is_dir() {
                true => folders.push(folder.join(name)),
                false => names.extend([folder.join(name).into()]),
            }
        }
    }
    let ids = names.iter().filter_map(|name| refs.value(name).ok()?.id);
    Ok(ids.filter_map(|id| peel(objects, id).ok()?).collect())
}

/// Whether a ref is there after the release.
pub(super) fn stays(repository: &Repository<'_>, name: &Path) -> io::Result<bool> {
    let value = Refs::read(repository, Side::After)?.value(name.as_os_str())?;
    Ok(value.id.is_some() || value.through.is_some())
}

/// The commit behind any tags. None for a tree or a blob.
fn peel(objects: &Objects<'_>, mut id: ObjectId) -> io::Result<Option<ObjectId>> {
    for _ in 0..MOST_HOPS {
        let missing = || corrupt(format!("the repository has no object {id}"));
        let object = objects.get(id)?.ok_or_else(missing)?;
        if object.kind != Kind::Tag {
            return Ok((object.kind == Kind::Commit).then_some(id));
        }
        id = (TagRefIter::from_bytes(&object.bytes, id.kind()).target_id())
            .map_err(|_| corrupt(format!("tag {id} is malformed")))?;
    }
    Err(corrupt("a chain of tags does not end"))
}

fn descends(objects: &Objects<'_>, new: ObjectId, old: ObjectId) -> io::Result<bool> {
    let (mut waiting, mut seen) = (VecDeque::from([new]), HashSet::new());
    while let Some(id) = waiting.pop_front().filter(|_| seen.len() < MOST_ANCESTORS) {
        if id == old {
            return Ok(true);
        }
        // A shallow clone's history ends at a commit that is not there.
        if let Some(commit) = objects.get(id)?.filter(|it| it.kind == Kind::Commit) {
            let parents = CommitRefIter::from_bytes(&commit.bytes, id.kind()).parent_ids();
            waiting.extend(parents.filter(|&parent| seen.insert(parent)));
        }
    }
    Ok(false)
}
