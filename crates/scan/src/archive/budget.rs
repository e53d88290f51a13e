//! The limits on one file's archives, which all of its nested archives share.

use std::{
    cell::{Cell, OnceCell},
    io::{self, Read},
};

use sandweir_model::Size;

use super::Fault;

const MAX_RATIO: u64 = 200;
/// Up to this size any ratio is harmless.
const RATIO_FREE: Size = Size::mib(16);
/// How far all the files of one scanner may together expand beyond the ratio.
pub(crate) const SHARED_EXCESS: Size = Size::mib(256);
const MAX_EXPANDED: Size = Size::mib(2048);
const MAX_ENTRIES: u64 = 100_000;
const MAX_DEPTH: usize = 6;
/// A zip is read from its end, so one that lies in another archive is held in memory.
pub(super) const MAX_HELD: Size = Size::mib(16);

pub(crate) struct Budget {
    most_bytes: u64,
    within_ratio: u64,
    /// What earlier files have left of the shared excess.
    spare: u64,
    bytes: Cell<u64>,
    entries: Cell<u64>,
    pub(super) held: Cell<u64>,
    passed: OnceCell<String>,
    is_starved: Cell<bool>,
}

impl Budget {
    pub fn for_file(size: u64, spare: u64) -> Self {
        Self {
            most_bytes: (size.saturating_mul(MAX_RATIO)).clamp(RATIO_FREE.0, MAX_EXPANDED.0),
            within_ratio: size.saturating_mul(MAX_RATIO),
            spare,
            is_starved: Cell::new(false),
            bytes: Cell::new(0),
            entries: Cell::new(0),
            held: Cell::new(0),
            passed: OnceCell::new(),
        }
    }

    /// The first limit that was passed. From then on every other method fails.
    pub fn passed(&self) -> Option<&str> {
        self.passed.get().map(String::as_str)
    }

    /// Whether that limit is the shared one, which says nothing against this file.
    pub fn is_starved(&self) -> bool {
        self.is_starved.get()
    }

    /// What is left of the shared excess for later files.
    pub fn spare(&self) -> u64 {
        let excess = self.bytes.get().saturating_sub(self.within_ratio);
        self.spare.saturating_sub(excess)
    }

    pub fn descend(&self, depth: usize) -> Result<(), Fault> {
        self.check(depth <= MAX_DEPTH, || {
            format!("archives are nested more than {MAX_DEPTH} deep")
        })
    }

    pub(super) fn count_entries(&self, count: u64) -> Result<(), Fault> {
        self.entries.set(self.entries.get().saturating_add(count));
        self.check(self.entries.get() <= MAX_ENTRIES, || {
            format!("the archive has more than {MAX_ENTRIES} entries")
        })
    }

    /// Refuses a size that an archive declares, before any time is spent on it.
    pub(super) fn expect(&self, bytes: u64) -> Result<(), Fault> {
        let total = self.bytes.get().saturating_add(bytes);
        self.check(total <= self.most_bytes, || {
            if total > MAX_EXPANDED.0 {
                format!("the archive expands to more than {MAX_EXPANDED}")
            } else {
                format!("the archive expands to more than {MAX_RATIO} times its size")
            }
        })?;
        self.check(total <= self.within_ratio.saturating_add(self.spare), || {
            self.is_starved.set(true);
            format!(
                "the archives together expand to {SHARED_EXCESS} more than {MAX_RATIO} times their \
                 size, so not all of this one was inspected"
            )
        })
    }

    /// Counts what `expanding` really yields, whatever was declared.
    pub(super) fn metered<'a>(&'a self, expanding: &'a mut dyn Read) -> impl Read + 'a {
        Metered(self, expanding)
    }

    fn check(&self, holds: bool, limit: impl FnOnce() -> String) -> Result<(), Fault> {
        if !holds {
            self.passed.get_or_init(limit);
        }
        (self.passed()).map_or(Ok(()), |limit| Err(Fault::Dangerous(limit.into())))
    }
}

struct Metered<'a>(&'a Budget, &'a mut dyn Read);

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(budget, expanding) = self;
        let count = expanding.read(buffer)?;
        (budget.expect(count as u64)).map_err(|_| io::ErrorKind::FileTooLarge)?;
        budget.bytes.set(budget.bytes.get() + count as u64);
        Ok(count)
    }
}
