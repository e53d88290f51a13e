//! The host's `.gitignore` rules, as a walk meets them. What the workload writes has no say.

use std::{io::Read, path::Path};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::folder::Folder;

/// A larger file is taken to hold no rules, which hides more and drops less.
const LARGEST_BYTES: u64 = 1 << 20;

/// The rules of each folder on the way down, outermost first.
#[derive(Debug, Default)]
pub(super) struct Ignored(Vec<Option<Gitignore>>);

impl Ignored {
    /// The rules that `top` inherits within its repository. There are none if they ignore `top`
    /// itself: it is then no part of that repository.
    pub(super) fn above(top: &Path) -> Self {
        let is_repository = |folder: &Path| folder.join(".git").exists();
        let depth = top.ancestors().position(is_repository).unwrap_or(0);
        let way: Vec<_> = top.ancestors().take(depth + 1).collect();
        let mut rules = Self::default();
        for (child, folder) in way.iter().zip(way.iter().skip(1)).rev() {
            rules.enter(Folder::open(folder).ok().as_ref(), folder);
            if rules.covers(child, true) {
                return Self::default();
            }
        }
        rules
    }

    /// `folder` is the host's at `path`, if the host has one whose rules count.
    pub(super) fn enter(&mut self, folder: Option<&Folder>, path: &Path) {
        self.0.push(folder.and_then(|folder| read(folder, path)));
    }

    pub(super) fn leave(&mut self) {
        self.0.pop();
    }

    pub(super) fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let mut said = self
            .0
            .iter()
            .rev()
            .flatten()
            .map(|rules| rules.matched(path, is_folder));
        let ignored = said
            .find(|said| !said.is_none())
            .is_some_and(|said| said.is_ignore());
        ignored && !path.iter().any(|name| name == ".git")
    }
}

fn read(folder: &Folder, path: &Path) -> Option<Gitignore> {
    let mut bytes = Vec::new();
    let file = folder.file(".gitignore").ok()?;
    if file.take(LARGEST_BYTES + 1).read_to_end(&mut bytes).ok()? as u64 > LARGEST_BYTES {
        return None;
    }
    let mut builder = GitignoreBuilder::new(path);
    for line in String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .lines()
    {
        // Braces are plain characters to git, and alternatives to the matcher.
        let escaped = |line: String, (plain, escaped): (&str, &str)| {
            line.replace(escaped, plain).replace(plain, escaped)
        };
        let line = &[("{", r"\{"), ("}", r"\}")]
            .into_iter()
            .fold(line.into(), escaped);
        // Git passes over a line that is no pattern, too.
        let _added = builder.add_line(None, line);
    }
    builder.build().ok()
}
