//! Tells the caller how far the reading of frozen content has come, within a large file too.

use std::io::{self, Read, Seek};

use sandweir_store::Frozen;

pub(super) struct Progress<'a> {
    tell: &'a dyn Fn(u64, u64),
    done: u64,
    total: u64,
}

pub(super) fn bytes_of(row: &Frozen) -> u64 {
    row.content.map_or(0, |_| row.size)
}

impl<'a> Progress<'a> {
    pub(super) fn new(tell: &'a dyn Fn(u64, u64), rows: &[Frozen]) -> Self {
        let (done, total) = (0, rows.iter().map(bytes_of).sum());
        Self { tell, done, total }
    }

    pub(super) fn advance(&mut self, bytes: u64) {
        self.done = self.total.min(self.done.saturating_add(bytes));
        (self.tell)(self.done, self.total);
    }

    pub(super) fn finish(&mut self) {
        self.advance(self.total);
    }

    /// Reports the reads of one file. It counts as done only after [`Self::advance`].
    pub(super) fn watch<R>(&self, content: R, size: u64) -> Watched<'_, R> {
        Watched {
            progress: self,
            content,
            size,
            read: 0,
        }
    }
}

pub(super) struct Watched<'a, R> {
    progress: &'a Progress<'a>,
    content: R,
    size: u64,
    read: u64,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        // A scan may read a file more than once.
        self.read = self.size.min(self.read + count as u64);
        (self.progress.tell)(self.progress.done + self.read, self.progress.total);
        Ok(count)
    }
}

impl<R: Seek> Seek for Watched<'_, R> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.content.seek(to)
    }
}
