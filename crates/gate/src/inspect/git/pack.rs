//! Reads a git pack and its index in place, by offset, and applies deltas.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::ZlibDecoder;
use gix_hash::ObjectId;
use gix_object::Kind;

use super::{corrupt, objects::Budget, stored::Stored};

pub(super) const HEADER_BYTES: u64 = 12;
const FAN_OUT: u64 = 8;
const NAMES: u64 = FAN_OUT + 256 * 4;

pub(super) struct GitPack<'a> {
    data: Stored<'a>,
    index: Stored<'a>,
    hash: gix_hash::Kind,
    pub count: u64,
}

pub(super) enum Form {
    Whole(Kind),
    /// With the offset of its base.
    Delta(u64),
}

pub(super) struct Entry {
    pub form: Form,
    size: u64,
    start: u64,
}

pub(super) fn byte(from: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    from.read_exact(&mut byte).map(|()| u8::from_be_bytes(byte))
}

pub(super) fn id(from: &mut impl Read, hash: gix_hash::Kind) -> io::Result<ObjectId> {
    let mut id = hash.null();
    from.read_exact(id.as_mut_slice()).map(|()| id)
}

/// Seven bits a byte, the lowest first.
fn size(from: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..56).step_by(7) {
        let byte = byte(from)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(corrupt("a size has too many digits"))
}

/// Seven bits a byte, the highest first, and each further byte adds one.
pub(super) fn distance(from: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = byte(from)?;
        value = value << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Ok(value);
        }
        value += 1;
    }
    Err(corrupt("an offset has too many digits"))
}

/// Reads the rest of a stream, which must be `size` bytes.
pub(super) fn inflate(
    stream: &mut ZlibDecoder<impl BufRead>,
    size: u64,
    budget: &Budget,
) -> io::Result<Vec<u8>> {
    let mut bytes = budget.allocate(size)?;
    stream.take(size + 1).read_to_end(&mut bytes)?;
    budget.spend(stream.total_in())?;
    match bytes.len() as u64 == size {
        true => Ok(bytes),
        false => Err(corrupt("an object is not of its stated size")),
    }
}

pub(super) fn apply(base: &[u8], mut delta: &[u8], budget: &Budget) -> io::Result<Vec<u8>> {
    let misfit = || corrupt("a delta does not fit its base");
    if size(&mut delta)? != base.len() as u64 {
        return Err(misfit());
    }
    let wanted = size(&mut delta)?;
    let mut result = budget.allocate(wanted)?;
    while let Some(&order) = delta.split_off_first() {
        let mut number = |bits: std::ops::Range<u8>| {
            let mut present = bits.enumerate().filter(|(_, bit)| order >> bit & 1 == 1);
            present.try_fold(0, |sum, (at, _)| {
                byte(&mut delta).map(|byte| sum | usize::from(byte) << (8 * at))
            })
        };
        let piece = match order {
            0 => None,
            1..0x80 => delta.split_off(..usize::from(order)),
            _ => match (number(0..4)?, number(4..7)?) {
                (start, 0) => base.get(start..start + 0x10000),
                (start, length) => base.get(start..start + length),
            },
        };
        let piece = piece.filter(|piece| (result.len() + piece.len()) as u64 <= wanted);
        result.extend_from_slice(piece.ok_or_else(misfit)?);
    }
    match result.len() as u64 == wanted {
        true => Ok(result),
        false => Err(misfit()),
    }
}

impl<'a> GitPack<'a> {
    pub(super) fn new(
        data: Stored<'a>,
        index: Stored<'a>,
        hash: gix_hash::Kind,
    ) -> io::Result<Self> {
        if index.array(0)? != *b"\xfftOc\0\0\0\x02" || data.array(0)? != *b"PACK\0\0\0\x02" {
            return Err(corrupt("it is not a pack of version 2"));
        }
        let count = index.array(NAMES - 4)?;
        let pack = Self {
            data,
            index,
            hash,
            count: u32::from_be_bytes(count).into(),
        };
        let [in_pack, in_index] = [(&pack.data, 1), (&pack.index, 2)].map(|(file, back)| {
            let at = file.size.saturating_sub(back * pack.id_bytes());
            id(&mut file.from(at), hash)
        });
        match pack.data.array(8)? == count && in_pack? == in_index? {
            true => Ok(pack),
            false => Err(corrupt("its index is that of another pack")),
        }
    }

    fn id_bytes(&self) -> u64 {
        self.hash.len_in_bytes() as u64
    }

    /// Where the last entry must end.
    pub(super) fn end(&self) -> u64 {
        self.data.size.saturating_sub(self.id_bytes())
    }

    pub(super) fn id(&self, number: u64) -> io::Result<ObjectId> {
        id(
            &mut self.index.from(NAMES + number * self.id_bytes()),
            self.hash,
        )
    }

    fn word(&self, at: u64) -> io::Result<u64> {
        Ok(u32::from_be_bytes(self.index.array(at)?).into())
    }

    pub(super) fn offset(&self, number: u64) -> io::Result<u64> {
        const LONG: u64 = 1 << 31;
        let offsets = NAMES + self.count * (self.id_bytes() + 4);
        match self.word(offsets + number * 4)? {
            short @ ..LONG => Ok(short),
            long => {
                let at = offsets + self.count * 4 + (long - LONG) * 8;
                self.index.array(at).map(u64::from_be_bytes)
            }
        }
    }

    /// An object's offset.
    pub(super) fn find(&self, id: ObjectId) -> io::Result<Option<u64>> {
        let up_to = |byte: u8| self.word(FAN_OUT + u64::from(byte) * 4);
        let mut low = id.first_byte().checked_sub(1).map_or(Ok(0), up_to)?;
        let mut high = up_to(id.first_byte())?;
        if high > self.count {
            return Err(corrupt("a pack's index is out of order"));
        }
        while low < high {
            let middle = low.midpoint(high);
            match self.id(middle)?.cmp(&id) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return self.offset(middle).map(Some),
            }
        }
        Ok(None)
    }

    pub(super) fn entry(&self, offset: u64) -> io::Result<Entry> {
        const LONGEST_HEADER: u64 = 64;
        if !(HEADER_BYTES..self.end()).contains(&offset) {
            return Err(corrupt("an offset lies outside its pack"));
        }
        let buffered = BufReader::with_capacity(LONGEST_HEADER as usize, self.data.from(offset));
        let mut from = buffered.take(LONGEST_HEADER);
        let first = byte(&mut from)?;
        let high = if first < 0x80 { 0 } else { size(&mut from)? };
        let no_base = || corrupt("a delta's base is not in its pack");
        let form = match first >> 4 & 7 {
            1 => Form::Whole(Kind::Commit),
            2 => Form::Whole(Kind::Tree),
            3 => Form::Whole(Kind::Blob),
            4 => Form::Whole(Kind::Tag),
            6 => Form::Delta(
                offset
                    .checked_sub(distance(&mut from)?)
                    .ok_or_else(no_base)?,
            ),
            7 => Form::Delta(self.find(id(&mut from, self.hash)?)?.ok_or_else(no_base)?),
            _ => return Err(corrupt("an object is of no known type")),
        };
        Ok(Entry {
            form,
            size: high << 4 | u64::from(first & 0x0f),
            start: offset + LONGEST_HEADER - from.limit(),
        })
    }

    /// An entry's bytes, and the offset at which it ends.
    pub(super) fn unpack(&self, entry: &Entry, budget: &Budget) -> io::Result<(Vec<u8>, u64)> {
        let mut stream = ZlibDecoder::new(BufReader::new(self.data.from(entry.start)));
        let bytes = inflate(&mut stream, entry.size, budget)?;
        Ok((bytes, entry.start + stream.total_in()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delta_stays_within_its_base_and_its_stated_size() {
        let apply = |delta: &[u8]| apply(b"abcdef", delta, &Budget::default());
        assert_eq!(apply(b"\x06\x05\x91\x02\x03\x02xy").unwrap(), b"cdexy");
        for bad in [
            &b"\x05\x05\x91\x02\x03\x02xy"[..],
            b"\x06\x04\x91\x02\x03\x02xy",
            b"\x06\x06\x91\x02\x03\x02xy",
            b"\x06\x05\x91\x02\x05",
            b"\x06\x05\x05xy",
            b"\x06\x00\x00",
            b"\x06\xff\xff\xff\xff\x7f",
        ] {
            assert!(apply(bad).is_err(), "{bad:?}");
        }
    }
}
