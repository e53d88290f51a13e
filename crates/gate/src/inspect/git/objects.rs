//! Finds git objects, loose or packed, the host's and the new ones, within a budget.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap},
    io::{self, BufReader},
    path::{Path, PathBuf},
    rc::Rc,
};

use flate2::bufread::ZlibDecoder;
use gix_hash::ObjectId;
use gix_object::Kind;
use sandweir_model::Size;

use super::{
    corrupt,
    layout::{Part, TOP},
    pack::{self, Form, GitPack},
    stored::{LARGEST, Repository, Side, Stored},
};

const MOST_WORK: Size = Size::mib(4096);
/// What a step costs besides its bytes, so that many small ones end too.
const STEP_BYTES: u64 = 512;
const CACHE_BYTES: usize = 16 << 20;
const MOST_PACKS: usize = 200;
/// Git makes no longer chain.
const MOST_DELTAS: usize = 4095;

#[derive(Debug, thiserror::Error)]
#[error("an object of {} is larger than {LARGEST}", Size(self.0).rounded())]
pub(super) struct Oversize(pub u64);

/// Bounds the time that one repository can take.
#[derive(Default)]
pub(super) struct Budget(Cell<u64>);

impl Budget {
    pub(super) fn spend(&self, bytes: u64) -> io::Result<()> {
        self.0.set(self.0.get() + bytes + STEP_BYTES);
        match self.0.get() <= MOST_WORK.0 {
            true => Ok(()),
            false => Err(corrupt(format!("history takes over {MOST_WORK} to read"))),
        }
    }

    pub(super) fn allocate(&self, size: u64) -> io::Result<Vec<u8>> {
        if size > LARGEST.0 {
            return Err(corrupt(Oversize(size)));
        }
        self.spend(size).map(|()| Vec::with_capacity(size as usize))
    }
}

pub(super) struct Object {
    pub kind: Kind,
    pub bytes: Vec<u8>,
}

pub(super) struct Packed<'a> {
    pub pack: GitPack<'a>,
    pub path: PathBuf,
    /// The only side that has it, unless both do.
    pub only: Option<Side>,
    number: usize,
}

/// Objects by pack and offset, since a delta's base is seldom needed only once.
#[derive(Default)]
struct Cache {
    objects: HashMap<(usize, u64), Rc<Object>>,
    bytes: usize,
}

pub(super) struct Objects<'a> {
    pub repository: &'a Repository<'a>,
    pub packs: Vec<Packed<'a>>,
    pub budget: Budget,
    cache: RefCell<Cache>,
}

fn loose_path(id: ObjectId) -> String {
    let mut name = id.to_string();
    name.insert(2, '/');
    format!("objects/{name}")
}

impl<'a> Objects<'a> {
    /// A pack that cannot be opened is left out. `fault` hears of it if it is part of the change.
    pub(super) fn new(
        repository: &'a Repository<'a>,
        fault: &mut dyn FnMut(&Path, io::Error),
    ) -> io::Result<Self> {
        let folder = Path::new("objects/pack");
        let listed = repository.after.host.list(&Path::new(TOP).join(folder))?;
        let changed = repository.changes().filter(|it| it.2 == Part::Pack);
        let paths: BTreeSet<_> = (listed.into_iter().map(|(name, _)| folder.join(name)))
            .chain(changed.map(|(_, path, _)| path.into()))
            .filter(|path| super::layout::part(path) == Part::Pack)
            .map(|path| path.with_extension("pack"))
            .collect();
        if paths.len() > MOST_PACKS {
            return Err(corrupt(format!("it has more than {MOST_PACKS} packs")));
        }
        let mut packs = Vec::new();
        for path in paths {
            let index = path.with_extension("idx");
            let sides = match repository.is_changed(&path) || repository.is_changed(&index) {
                true => &[Some(Side::Before), Some(Side::After)][..],
                false => &[None],
            };
            for &only in sides {
                let open = |path| repository.open(only.unwrap_or(Side::Before), path);
                let opened = match (open(&path)?, open(&index)?) {
                    (None, None) => continue,
                    (Some(data), Some(index)) => GitPack::new(data, index, repository.hash),
                    _ => Err(corrupt("a pack or its index is missing")),
                };
                match opened {
                    Ok(pack) => packs.push(Packed {
                        pack,
                        path: path.clone(),
                        only,
                        number: packs.len(),
                    }),
                    Err(error) if only.is_some() => fault(&path, error),
                    Err(_) => {}
                }
            }
        }
        Ok(Self {
            repository,
            packs,
            budget: Budget::default(),
            cache: RefCell::default(),
        })
    }

    fn find(&self, side: Side, id: ObjectId) -> io::Result<Option<(&Packed<'a>, u64)>> {
        for packed in (self.packs.iter()).filter(|it| it.only.is_none_or(|only| only == side)) {
            if let Some(offset) = packed.pack.find(id)? {
                return Ok(Some((packed, offset)));
            }
        }
        Ok(None)
    }

    pub(super) fn has(&self, side: Side, id: ObjectId) -> io::Result<bool> {
        Ok(self.find(side, id)?.is_some() || self.repository.open(side, loose_path(id))?.is_some())
    }

    /// The host's copy, or else the new one.
    pub(super) fn get(&self, id: ObjectId) -> io::Result<Option<Rc<Object>>> {
        // Git knows these two without storing them.
        if id.is_empty_blob() || id.is_empty_tree() {
            let kind = if id.is_empty_blob() {
                Kind::Blob
            } else {
                Kind::Tree
            };
            let bytes = Vec::new();
            return Ok(Some(Rc::new(Object { kind, bytes })));
        }
        for side in [Side::Before, Side::After] {
            let object = if let Some((packed, offset)) = self.find(side, id)? {
                self.packed(packed, offset)?
            } else if let Some(file) = self.repository.open(side, loose_path(id))? {
                Rc::new(self.loose(&file)?)
            } else {
                continue;
            };
            return self.check(id, &object).map(|()| Some(object));
        }
        Ok(None)
    }

    pub(super) fn read(&self, id: ObjectId, kind: Kind) -> io::Result<Rc<Object>> {
        let object = self.get(id)?.filter(|object| object.kind == kind);
        object.ok_or_else(|| corrupt(format!("the repository has no {kind} {id}")))
    }

    pub(super) fn check(&self, id: ObjectId, object: &Object) -> io::Result<()> {
        self.budget.spend(object.bytes.len() as u64)?;
        match gix_object::compute_hash(self.repository.hash, object.kind, &object.bytes) {
            Ok(hash) if hash == id => Ok(()),
            _ => Err(corrupt(format!("object {id} does not hash to its name"))),
        }
    }

    pub(super) fn loose(&self, file: &Stored<'_>) -> io::Result<Object> {
        const LONGEST_HEADER: usize = 32;
        let mut stream = ZlibDecoder::new(BufReader::new(file.from(0)));
        let mut header = Vec::new();
        while header.last() != Some(&0) && header.len() < LONGEST_HEADER {
            header.push(pack::byte(&mut stream)?);
        }
        let (kind, size, _) = gix_object::decode::loose_header(&header)
            .map_err(|_| corrupt("it is not a git object"))?;
        let bytes = pack::inflate(&mut stream, size, &self.budget)?;
        match stream.total_in() == file.size {
            true => Ok(Object { kind, bytes }),
            false => Err(corrupt("other bytes follow the object")),
        }
    }

    pub(super) fn packed(&self, packed: &Packed<'_>, mut offset: u64) -> io::Result<Rc<Object>> {
        let (pack, mut deltas) = (&packed.pack, Vec::new());
        let mut object = loop {
            if let Some(known) = self.cache.borrow().objects.get(&(packed.number, offset)) {
                break Rc::clone(known);
            }
            self.budget.spend(0)?;
            let entry = pack.entry(offset)?;
            match entry.form {
                Form::Whole(kind) => {
                    let (bytes, _) = pack.unpack(&entry, &self.budget)?;
                    break self.remember((packed.number, offset), Object { kind, bytes });
                }
                Form::Delta(base) if deltas.len() < MOST_DELTAS => {
                    deltas.push((std::mem::replace(&mut offset, base), entry));
                }
                Form::Delta(_) => return Err(corrupt("a chain of deltas does not end")),
            }
        };
        while let Some((offset, entry)) = deltas.pop() {
            let (delta, _) = pack.unpack(&entry, &self.budget)?;
            let (kind, bytes) = (
                object.kind,
                pack::apply(&object.bytes, &delta, &self.budget)?,
            );
            object = self.remember((packed.number, offset), Object { kind, bytes });
        }
        Ok(object)
    }

    fn remember(&self, place: (usize, u64), object: Object) -> Rc<Object> {
        let (mut cache, cost) = (self.cache.borrow_mut(), object.bytes.len() + 128);
        let object = Rc::new(object);
        if cost <= CACHE_BYTES {
            if cache.bytes + cost > CACHE_BYTES {
                *cache = Cache::default();
            }
            cache.bytes += cost;
            cache.objects.insert(place, Rc::clone(&object));
        }
        object
    }
}
