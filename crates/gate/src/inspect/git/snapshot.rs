//! The files of a commit or an index, as a tree to look paths up in and to compare.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    rc::Rc,
};

use gix_hash::ObjectId;
use gix_object::{Kind, TreeRefIter};

use super::{corrupt, index::Index, objects::Objects};
use crate::inspect::tree::{Node, Tree};

pub(super) const LONGEST_PATH_BYTES: usize = 4095;
const DEEPEST: usize = 128;
const MOST_CACHED_ENTRIES: usize = 100_000;
/// Of the paths that differ in one comparison, each with what it takes to keep it.
const MOST_DIFFERENCE_BYTES: usize = 32 << 20;
/// What looking at one entry of a tree costs of the budget.
const ENTRY_BYTES: u64 = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Shape {
    File,
    Program,
    Link,
    Folder,
    Submodule,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Item {
    pub shape: Shape,
    pub id: ObjectId,
}

/// A path that differs. Neither side is a folder.
pub(super) struct Difference {
    pub path: PathBuf,
    pub old: Option<Item>,
    pub new: Option<Item>,
}

impl Shape {
    pub(super) fn of(mode: u32) -> io::Result<Self> {
        Ok(match mode >> 12 {
            0o10 if mode & 0o100 == 0 => Self::File,
            0o10 => Self::Program,
            0o12 => Self::Link,
            0o04 => Self::Folder,
            0o16 => Self::Submodule,
            _ => return Err(corrupt(format!("an entry has the mode {mode:o}"))),
        })
    }

    pub(super) fn mode(self) -> &'static str {
        match self {
            Self::File => "100644",
            Self::Program => "100755",
            Self::Link => "120000",
            Self::Folder => "40000",
            Self::Submodule => "160000",
        }
    }
}

pub(super) fn check_path(path: &[u8]) -> io::Result<()> {
    let names = || path.split(|&byte| byte == b'/');
    if names().any(|name| matches!(name, b"" | b"." | b"..")) {
        return Err(corrupt("a path does not stay below its folder"));
    }
    match path.len() <= LONGEST_PATH_BYTES && names().count() <= DEEPEST {
        true => Ok(()),
        false => Err(corrupt("a path is too long or too deep")),
    }
}

type Listing = Rc<BTreeMap<OsString, Item>>;

/// Reads tree objects, and remembers the latest.
pub(super) struct Trees<'a> {
    pub objects: &'a Objects<'a>,
    cache: RefCell<HashMap<ObjectId, Listing>>,
    cached_entries: Cell<usize>,
}

impl<'a> Trees<'a> {
    pub(super) fn new(objects: &'a Objects<'a>) -> Self {
        Self {
            objects,
            cache: RefCell::default(),
            cached_entries: Cell::new(0),
        }
    }

    pub(super) fn list(&self, id: Option<ObjectId>) -> io::Result<Listing> {
        let Some(id) = id else {
            return Ok(Listing::default());
        };
        if let Some(known) = self.cache.borrow().get(&id) {
            return Ok(Rc::clone(known));
        }
        let (object, mut listing) = (self.objects.read(id, Kind::Tree)?, BTreeMap::new());
        let malformed = || corrupt(format!("tree {id} is malformed"));
        for entry in TreeRefIter::from_bytes(&object.bytes, id.kind()) {
            let entry = entry.map_err(|_| malformed())?;
            let (shape, id) = (Shape::of(entry.mode.value().into())?, entry.oid.to_owned());
            check_path(entry.filename)?;
            let name = OsStr::from_bytes(entry.filename).to_owned();
            if entry.filename.contains(&b'/') || listing.insert(name, Item { shape, id }).is_some()
            {
                return Err(malformed());
            }
        }
        let mut cache = self.cache.borrow_mut();
        if self.cached_entries.get() > MOST_CACHED_ENTRIES {
            cache.clear();
            self.cached_entries.set(0);
        }
        self.cached_entries.update(|count| count + listing.len());
        Ok(Rc::clone(cache.entry(id).or_insert(Rc::new(listing))))
    }

    /// The paths that differ and that `wanted` accepts. Equal folders are not entered.
    pub(super) fn compare(
        &self,
        (old, new): (Option<ObjectId>, Option<ObjectId>),
        wanted: impl Fn(&Difference) -> bool,
        mut entered: impl FnMut(ObjectId),
    ) -> io::Result<Vec<Difference>> {
        let (mut differences, mut waiting) = (Vec::new(), vec![(PathBuf::new(), old, new)]);
        let mut kept = 0;
        while let Some((folder, old, new)) = waiting.pop() {
            new.into_iter().for_each(&mut entered);
            let (old, new) = (self.list(old)?, self.list(new)?);
            (self.objects.budget).spend((old.len() + new.len()) as u64 * ENTRY_BYTES)?;
            for name in new
                .keys()
                .chain(old.keys().filter(|it| !new.contains_key(*it)))
            {
                let sides = [&old, &new].map(|listing| listing.get(name).copied());
                if matches!(sides, [old, new] if old == new) {
                    continue;
                }
                let path = folder.join(name);
                check_path(path.as_os_str().as_bytes())?;
                let cost = size_of::<Difference>() + path.as_os_str().len();
                let is_folder = |item: &Item| item.shape == Shape::Folder;
                let [old, new] = sides.map(|it| it.filter(is_folder).map(|it| it.id));
                if old.or(new).is_some() {
                    kept += cost;
                    waiting.push((path.clone(), old, new));
                }
                let [old, new] = sides.map(|it| it.filter(|it| !is_folder(it)));
                let difference = Difference { path, old, new };
                if old.or(new).is_some() && wanted(&difference) {
                    kept += cost;
                    differences.push(difference);
                }
                if kept > MOST_DIFFERENCE_BYTES {
                    return Err(corrupt("too many paths change at once"));
                }
            }
        }
        Ok(differences)
    }

    fn find(&self, top: Option<ObjectId>, path: &Path) -> io::Result<Option<Item>> {
        let shape = Shape::Folder;
        let mut found = top.map(|id| Item { shape, id });
        for name in path {
            let folder = found.filter(|item| item.shape == shape).map(|item| item.id);
            found = self.list(folder)?.get(name).copied();
        }
        Ok(found)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Top<'a> {
    Tree(Option<ObjectId>),
    Index(&'a Index),
}

/// The destination with these files checked out over it. What git does not track stays, and a link
/// can lead through that too.
pub(super) struct Snapshot<'a> {
    pub trees: &'a Trees<'a>,
    pub top: Top<'a>,
    pub beneath: &'a dyn Tree,
}

impl Tree for Snapshot<'_> {
    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        let objects = self.trees.objects;
        objects.budget.spend(0)?;
        let item = match self.top {
            Top::Tree(top) => self.trees.find(top, path)?,
            Top::Index(index) if index.has_folder(path) => return Ok(Some(Node::Folder)),
            Top::Index(index) => index.at(path).last().map(|entry| entry.item),
        };
        let Some(item) = item else {
            return self.beneath.node(path);
        };
        Ok(Some(match item.shape {
            Shape::File | Shape::Program => Node::File,
            Shape::Folder | Shape::Submodule => Node::Folder,
            Shape::Link => {
                let target = &objects.read(item.id, Kind::Blob)?.bytes;
                if target.len() > LONGEST_PATH_BYTES || target.contains(&0) {
                    return Err(corrupt("a link's target is no path"));
                }
                Node::Link(OsStr::from_bytes(target).into())
            }
        }))
    }

    fn links(&self) -> io::Result<Option<Vec<PathBuf>>> {
        let is_link = |it: &Difference| it.new.is_some_and(|new| new.shape == Shape::Link);
        Ok(Some(match self.top {
            Top::Index(index) => index.links(),
            Top::Tree(top) => {
                let links = self.trees.compare((None, top), is_link, |_| {})?;
                links.into_iter().map(|link| link.path).collect()
            }
        }))
    }
}
