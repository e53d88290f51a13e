//! Content to scan: made-up tokens, and archives with whatever names a test wants.

use std::{
    io::{Cursor, Write},
    path::Path,
};

use flate2::{
    Compression, Crc,
    write::{DeflateEncoder, GzEncoder},
};
use sandweir_model::FindingKind;
use sandweir_scan::{Scanned, Scanner};
use tar::{EntryType, Header};

pub fn scan_with(scanner: &Scanner, name: &str, bytes: impl AsRef<[u8]>) -> Scanned {
    let bytes = bytes.as_ref();
    (scanner.scan(Path::new(name), bytes.len() as u64, &mut Cursor::new(bytes))).unwrap()
}

pub fn scan(name: &str, bytes: impl AsRef<[u8]>) -> Scanned {
    scan_with(&Scanner::new(None), name, bytes)
}

pub fn kinds(name: &str, bytes: impl AsRef<[u8]>) -> Vec<FindingKind> {
    scan(name, bytes)
        .findings
        .iter()
        .map(|found| found.kind)
        .collect()
}

/// The detail of the only finding, which must be of this kind.
#[track_caller]
pub fn only(kind: FindingKind, bytes: impl AsRef<[u8]>) -> String {
    let findings = scan("data", bytes).findings;
    assert!(
        findings.len() == 1 && findings[0].kind == kind,
        "{findings:?}"
    );
    findings[0].detail.clone()
}

/// Letters and digits that look random.
pub fn noise(length: usize) -> String {
    let alphabet = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    (0..length)
        .map(|n| char::from(alphabet[(n * 23 + 7) % 62]))
        .collect()
}

pub fn token() -> String {
    format!("ghp_{}", noise(36))
}

pub fn elf() -> Vec<u8> {
    [&b"\x7fELF\x02\x01\x01"[..], &[0; 57]].concat()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// One entry of a tar. For a link, `body` is the target.
pub fn tar_entry(kind: EntryType, name: &str, body: &[u8]) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    let is_link = kind.is_symlink() || kind.is_hard_link();
    let (target, body): (&[u8], &[u8]) = if is_link { (body, &[]) } else { (&[], body) };
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target);
    header.set_size(body.len() as u64);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), body].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

pub fn tar(name: &str, body: &[u8]) -> Vec<u8> {
    [tar_entry(EntryType::Regular, name, body), vec![0; 1024]].concat()
}

#[derive(Default)]
pub struct Zip {
    pub entries: Vec<u8>,
    pub directory: Vec<u8>,
}

impl Zip {
    pub fn add(mut self, name: &str, mode: u16, body: &[u8]) -> Self {
        let (mut crc, mut encoder) = (
            Crc::new(),
            DeflateEncoder::new(Vec::new(), Compression::fast()),
        );
        crc.update(body);
        encoder.write_all(body).unwrap();
        let packed = encoder.finish().unwrap();
        let numbers = [
            crc.sum(),
            packed.len() as u32,
            body.len() as u32,
            name.len() as u32,
        ];
        let shared = [
            &[20, 0, 0, 0, 8, 0, 0, 0, 0, 0],
            numbers.map(u32::to_le_bytes).as_flattened(),
        ]
        .concat();
        let (offset, name) = ((self.entries.len() as u32).to_le_bytes(), name.as_bytes());
        self.entries
            .extend([b"PK\x03\x04", &shared[..], name, &packed].concat());
        self.directory.extend(
            [
                b"PK\x01\x02\x14\x03",
                &shared[..],
                &[0; 8],
                &mode.to_le_bytes(),
                &offset,
                name,
            ]
            .concat(),
        );
        self
    }

    pub fn finish(self) -> Vec<u8> {
        let place = [self.directory.len(), self.entries.len()].map(|n| (n as u32).to_le_bytes());
        let end = b"PK\x05\x06\0\0\0\0\x01\0\x01\0";
        [
            &self.entries[..],
            &self.directory,
            end,
            place.as_flattened(),
            &[0, 0],
        ]
        .concat()
    }
}

pub fn zip(name: &str, body: &[u8]) -> Vec<u8> {
    Zip::default().add(name, 0o100_644, body).finish()
}
