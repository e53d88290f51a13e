//! Checks that every new object is what its name says, and that the host loses none of its own.

use std::{collections::BTreeMap, io, path::Path};

use gix_hash::ObjectId;
use gix_object::Kind;
use sandweir_model::{FindingKind, shown};

use super::{
    corrupt,
    layout::{Part, TOP},
    notes::Notes,
    objects::{Object, Objects, Oversize, Packed},
    pack::HEADER_BYTES,
    stored::Side,
};
use crate::inspect::judge::Judge;

const MOST_NEW: u64 = 500_000;

struct Verifier<'a> {
    judge: &'a Judge<'a>,
    objects: &'a Objects<'a>,
    notes: &'a mut Notes,
    new: BTreeMap<ObjectId, Kind>,
}

pub(super) fn place(path: &Path) -> String {
    format!("{TOP}/{}", shown(path))
}

/// The sound objects that the host does not have yet.
pub(super) fn new_objects(
    judge: &Judge<'_>,
    objects: &Objects<'_>,
    notes: &mut Notes,
) -> BTreeMap<ObjectId, Kind> {
    let mut verifier = Verifier {
        judge,
        objects,
        notes,
        new: BTreeMap::new(),
    };
    for (_, path, part) in objects.repository.changes() {
        if let Part::Loose(id) = part
            && let Err(error) = verifier.loose(path, id)
        {
            verifier.notes.fault(judge, place(path), &error);
        }
    }
    for packed in &objects.packs {
        let ids = (0..packed.pack.count).map(|number| packed.pack.id(number));
        let checked = match packed.only {
            Some(Side::After) => verifier.pack(packed),
            Some(Side::Before) => verifier.survive(&packed.path, ids),
            None => Ok(()),
        };
        if let Err(error) = checked {
            verifier.notes.fault(judge, place(&packed.path), &error);
        }
    }
    verifier.new
}

impl Verifier<'_> {
    fn loose(&mut self, path: &Path, id: ObjectId) -> io::Result<()> {
        match self.objects.repository.open(Side::After, path)? {
            Some(file) => self.arrive(path, id, self.objects.loose(&file).map(Into::into)),
            None if self.objects.has(Side::Before, id)? => self.survive(path, [Ok(id)]),
            None => Ok(()),
        }
    }

    fn pack(&mut self, packed: &Packed<'_>) -> io::Result<()> {
        let pack = &packed.pack;
        if pack.count > MOST_NEW {
            return Err(corrupt(format!("it has more than {MOST_NEW} objects")));
        }
        let entries = (0..pack.count).map(|at| Ok((pack.offset(at)?, pack.id(at)?)));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        // In the pack's own order, a delta's base is still in the cache.
        entries.sort_unstable();
        let (mut end, mut has_gap) = (Some(HEADER_BYTES), false);
        for (offset, id) in entries {
            self.objects.budget.spend(0)?;
            self.arrive(&packed.path, id, self.objects.packed(packed, offset))?;
            has_gap |= end.is_some_and(|end| end != offset);
            // An entry that cannot be unpacked has just been reported.
            let entry = pack.entry(offset);
            let unpacked = entry.and_then(|entry| pack.unpack(&entry, &self.objects.budget));
            end = unpacked.ok().map(|(_, end)| end);
        }
        match has_gap || end.is_some_and(|end| end != pack.end()) {
            true => Err(corrupt(
                "it holds bytes that its index does not account for",
            )),
            false => Ok(()),
        }
    }

    fn arrive(
        &mut self,
        path: &Path,
        id: ObjectId,
        object: io::Result<std::rc::Rc<Object>>,
    ) -> io::Result<()> {
        let is_hosts = self.objects.has(Side::Before, id)?;
        match object.and_then(|it| self.objects.check(id, &it).map(|()| it.kind)) {
            Ok(_) if is_hosts => {}
            Ok(_) if self.new.len() as u64 >= MOST_NEW => {
                return Err(corrupt(format!("more than {MOST_NEW} objects are new")));
            }
            Ok(kind) => self.new.extend([(id, kind)]),
            Err(error) => {
                self.notes.fault(self.judge, place(path), &error);
                if is_hosts && !error.get_ref().is_some_and(|it| it.is::<Oversize>()) {
                    self.lose(path, format!("other bytes take the place of object {id}"));
                }
            }
        }
        Ok(())
    }

    fn survive(
        &mut self,
        path: &Path,
        ids: impl IntoIterator<Item = io::Result<ObjectId>>,
    ) -> io::Result<()> {
        for id in ids {
            let id = id?;
            if !self.objects.has(Side::After, id)? {
                self.lose(path, format!("object {id} is removed from the repository"));
                break;
            }
        }
        Ok(())
    }

    fn lose(&mut self, path: &Path, detail: String) {
        let lost = self
            .judge
            .destructive(FindingKind::RewrittenHistory, detail);
        self.notes.add(place(path), lost);
    }
}
