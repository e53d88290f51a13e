//! One pass over a file, and over every entry of the archives in it.

use std::io::{self, Cursor, Read, SeekFrom};

use sandweir_model::FindingKind;

use crate::{
    archive::{self, Budget, Fault, Source},
    findings::{Findings, excerpt},
    media::{self, Form, Media},
    secret::Secrets,
};

/// Even, so that no UTF-16 unit is split.
const CHUNK: usize = 64 * 1024;

pub(crate) struct Walk<'a> {
    secrets: &'a Secrets,
    pub budget: &'a Budget,
    pub findings: Findings,
    depth: usize,
}

impl<'a> Walk<'a> {
    pub fn new(secrets: &'a Secrets, budget: &'a Budget) -> Self {
        Self {
            secrets,
            budget,
            findings: Findings::default(),
            depth: 0,
        }
    }

    /// Returns the file's type and its first bytes.
    pub fn file(&mut self, file: &mut dyn Source, size: u64) -> io::Result<(Media, Vec<u8>)> {
        file.rewind()?;
        let head = read_head(file, size)?;
        let media = self.identify(&head);
        if matches!(media.form, Form::Zip | Form::Tar | Form::Gzip) {
            file.rewind()?;
            self.open(|walk| match media.form {
                Form::Zip => archive::read_zip(walk, file),
                Form::Tar => archive::read_tar(walk, file),
                _ => archive::read_gzip(walk, file),
            });
            // Comments, padding and whatever follows the end belong to no entry.
            if self.findings.count(FindingKind::Secret) == 0 {
                file.seek(SeekFrom::Start(head.len() as u64))?;
                self.search(media, &head, file)?;
            }
        } else {
            self.search(media, &head, file)?;
            if head.len() < CHUNK {
                self.appended_zip(&mut Cursor::new(&head))?;
            } else {
                self.appended_zip(file)?;
            }
        }
        Ok((media, head))
    }

    /// Reads the content of an archive's entry. A fault in it does not stop the other entries.
    pub fn entry(&mut self, name: &[u8], size: u64, content: &mut dyn Read) {
        self.findings.place.push(self.label(name));
        if let Err(fault) = self.stream(size, content) {
            self.report(fault);
        }
        self.findings.place.pop();
    }

    /// An entry's name as a finding may show it.
    pub fn label(&self, name: &[u8]) -> String {
        let mut search = self.secrets.search();
        match search.feed(name).and_then(|()| search.finish()) {
            Ok(found) if found.is_empty() => excerpt(name),
            _ => "(a name with a secret in it)".into(),
        }
    }

    pub fn stream(&mut self, size: u64, content: &mut dyn Read) -> Result<(), Fault> {
        let head = read_head(content, size)?;
        let media = self.identify(&head);
        let mut whole = head.as_slice().chain(&mut *content);
        match media.form {
            Form::Zip => self.open(|walk| archive::read_nested_zip(walk, &mut whole)),
            Form::Tar => self.open(|walk| archive::read_tar(walk, &mut whole)),
            Form::Gzip => self.open(|walk| archive::read_gzip(walk, &mut whole)),
            _ => self.search(media, &head, content)?,
        }
        Ok(())
    }

    pub fn report(&mut self, fault: Fault) {
        // Past a limit every read fails, which says nothing new.
        if self.budget.passed().is_some() {
            return;
        }
        match fault {
            Fault::Dangerous(why) => self.findings.add(FindingKind::DangerousArchive, why),
            Fault::Unreadable(why) => self.findings.add(
                FindingKind::UnreadableArchive,
                format_args!("{why}, so not all of it was inspected"),
            ),
        }
    }

    fn open(&mut self, read: impl FnOnce(&mut Self) -> Result<(), Fault>) {
        self.depth += 1;
        if let Err(fault) = self.budget.descend(self.depth).and_then(|()| read(self)) {
            self.report(fault);
        }
        self.depth -= 1;
        if let (0, Some(limit)) = (self.depth, self.budget.passed()) {
            let kind = match self.budget.is_starved() {
                true => FindingKind::UnreadableArchive,
                false => FindingKind::DangerousArchive,
            };
            self.findings.add(kind, limit);
        }
    }

    /// A zip is found from its end, so anything may come before it.
    fn appended_zip(&mut self, file: &mut dyn Source) -> io::Result<()> {
        if archive::ends_in_zip(file)? {
            self.open(|walk| archive::read_zip(walk, file));
        }
        Ok(())
    }

    fn identify(&mut self, head: &[u8]) -> Media {
        let media = Media::of(head);
        if let Some(format) = media::executable(head) {
            let what = format_args!("native code ({format}), which cannot be reviewed as text");
            self.findings.add(FindingKind::Executable, what);
        }
        match (media.form, head) {
            (Form::NotRead(format), _) => {
                self.report(Fault::Unreadable(format!(
                    "the {format} format is not read"
                )));
            }
            (Form::Tar, [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, 8, ..]) => {
                self.report(Fault::unreadable("it is a tar and another archive at once"));
            }
            _ => {}
        }
        media
    }

    fn search(&mut self, media: Media, head: &[u8], rest: &mut dyn Read) -> io::Result<()> {
        // UTF-16 is searched as bytes too: two bytes at the start must not hide what follows.
        let (mut bytes, mut units) = (self.secrets.search(), self.secrets.search());
        let mut feed = |chunk: &[u8]| {
            if let Form::Utf16 { big_endian } = media.form {
                units.feed(&narrowed(chunk, big_endian))?;
            }
            bytes.feed(chunk)
        };
        feed(head)?;
        if head.len() == CHUNK {
            let mut chunk = vec![0; CHUNK];
            while let length @ 1.. = fill(rest, &mut chunk)? {
                feed(chunk.get(..length).unwrap_or_default())?;
            }
        }
        for (line, what) in bytes.finish()?.into_iter().chain(units.finish()?) {
            let what = format_args!("line {line} holds what looks like {what}");
            self.findings.add(FindingKind::Secret, what);
        }
        Ok(())
    }
}

/// Shorter than a chunk only if it is all of the content. `size` is just a hint.
fn read_head(content: &mut dyn Read, size: u64) -> io::Result<Vec<u8>> {
    let mut head = vec![0; size.min(CHUNK as u64 - 1) as usize + 1];
    let mut length = fill(content, &mut head)?;
    if length == head.len() {
        head.resize(CHUNK, 0);
        length += fill(content, head.get_mut(length..).unwrap_or_default())?;
    }
    head.truncate(length);
    Ok(head)
}

fn fill(content: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while let Some(free @ [_, ..]) = buffer.get_mut(length..) {
        match content.read(free) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(length)
}

/// One byte for each UTF-16 unit. Secrets are ASCII, so the other units need no spelling.
fn narrowed(chunk: &[u8], big_endian: bool) -> Vec<u8> {
    let narrow = |unit: &[u8; 2]| match (*unit, big_endian) {
        ([0, byte], true) | ([byte, 0], false) => byte,
        _ => 0xff,
    };
    chunk.as_chunks().0.iter().map(narrow).collect()
}
