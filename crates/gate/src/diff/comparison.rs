//! Reads the two sides of a changed path, or says why they cannot be compared line by line.

use std::io;

use sandweir_model::{Base, ChangeKind, FileType, Size};
use sandweir_store::{Content, Frozen, Pack};

use super::edits::{Budget, Edits, LARGEST_TEXT, is_binary, is_too_large};

const GIT_LINK: u32 = 0o120_000;

/// A file or a link, as git sees it.
#[derive(Debug)]
pub(super) struct Side {
    pub mode: u32,
    pub text: Vec<u8>,
}

/// What one `diff --git` header covers. An absent side is a file that comes or goes.
#[derive(Debug, Default)]
pub(super) struct Step {
    pub old: Option<Side>,
    pub new: Option<Side>,
}

impl Step {
    pub fn edits(&self, budget: &mut Budget) -> Edits<'_> {
        let [old, new] =
            [&self.old, &self.new].map(|side| side.as_ref().map_or(&[][..], |side| &side.text));
        Edits::between(old, new, budget)
    }
}

#[derive(Debug)]
pub(super) enum Comparison {
    /// Two steps for a change between a file and a link, and none for one that git cannot see.
    Text(Vec<Step>),
    /// Why there is no old side, and the sandbox's text if there is any to show.
    NoBase(&'static str, Option<Vec<u8>>),
    /// What it is, in place of its lines.
    Summary(String),
}

/// A side before it is read.
#[derive(Clone, Copy)]
struct Stored {
    file_type: FileType,
    mode: u32,
    size: u64,
    content: Option<Content>,
}

impl Stored {
    fn side(self, text: Vec<u8>) -> Side {
        let mode = match self.file_type {
            FileType::Link => GIT_LINK,
            _ if self.mode & 0o100 != 0 => 0o100_755,
            _ => 0o100_644,
        };
        Side { mode, text }
    }

    /// The inner error says why it is not text.
    fn read(self, pack: &Pack) -> io::Result<Result<Side, &'static str>> {
        const TOO_LARGE: &str = "too large to compare";
        Ok(match self.content {
            _ if self.file_type == FileType::Special => Err("a device, socket or pipe"),
            _ if self.size > LARGEST_TEXT.0 => Err(TOO_LARGE),
            None => Err("content not kept"),
            Some(content) => match pack.read(content, self.size)? {
                bytes if is_binary(&bytes) => Err("binary"),
                bytes if is_too_large(&bytes) => Err(TOO_LARGE),
                bytes => Ok(self.side(bytes)),
            },
        })
    }
}

impl Comparison {
    pub fn of(row: &Frozen, pack: &Pack) -> io::Result<Self> {
        let old = row.before.map(|before| Stored {
            file_type: before.file_type,
            mode: before.mode,
            size: before.size,
            content: before.content,
        });
        let new = (row.kind != ChangeKind::Deleted).then_some(Stored {
            file_type: row.file_type,
            mode: row.mode,
            size: row.size,
            content: row.content,
        });
        let [old, new] = [old, new].map(|side| side.filter(|it| it.file_type != FileType::Folder));
        if let Some(why) = why_no_base(row) {
            let side = new.map(|new| new.read(pack)).transpose()?;
            let text = side.and_then(Result::ok).map(|side| side.text);
            return Ok(Self::NoBase(why, text));
        }
        let digests = Option::zip(row.before.and_then(|it| it.digest), row.content);
        match (old, new) {
            (None, None) => return Ok(Self::Summary("a folder".into())),
            // Only the mode changed, so it does not matter whether the content is text.
            (Some(old), Some(new))
                if old.file_type == new.file_type
                    && digests.is_some_and(|(old, new)| old == new.digest) =>
            {
                let [old, new] = [old, new].map(|stored| stored.side(Vec::new()));
                let differs = old.mode != new.mode;
                let (old, new) = (Some(old), Some(new));
                let step = differs.then_some(Step { old, new });
                return Ok(Self::Text(step.into_iter().collect()));
            }
            _ => {}
        }
        let read = |side: Option<Stored>| side.map(|side| side.read(pack)).transpose();
        Ok(match (read(old)?.transpose(), read(new)?.transpose()) {
            (Ok(old), Ok(new)) => Self::Text(steps(old, new)),
            (_, Err(why)) | (Err(why), _) => {
                let sides = [old, new].into_iter().flatten();
                let sized = sides.filter(|side| side.file_type != FileType::Special);
                let sizes: Vec<_> = sized.map(|side| Size(side.size).rounded()).collect();
                Self::Summary(match sizes.join(" -> ") {
                    sizes if sizes.is_empty() => why.into(),
                    sizes => format!("{why}, {sizes}"),
                })
            }
        })
    }
}

fn why_no_base(row: &Frozen) -> Option<&'static str> {
    match row.base {
        Base::Unknown => Some("no old side: the host's copy changed meanwhile"),
        Base::Hidden => Some("no old side: the host's copy was hidden"),
        Base::Unchanged if row.before.is_none() && row.file_type != FileType::Folder => {
            Some("no old side: the host's copy was not kept")
        }
        Base::Absent | Base::Unchanged => None,
    }
}

fn steps(old: Option<Side>, new: Option<Side>) -> Vec<Step> {
    let is_link = |side: &Option<Side>| side.as_ref().map(|side| side.mode == GIT_LINK);
    match is_link(&old).zip(is_link(&new)) {
        Some((was, is)) if was != is => vec![Step { old, new: None }, Step { old: None, new }],
        _ => vec![Step { old, new }],
    }
}
