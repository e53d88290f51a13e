//! The host's `.gitignore` rules, as a walk meets them. What the workload writes has no say.

use std::{io::Read, path::Path};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::folder::Folder;

/// For one walk. A file past these is taken to hold no rules, which hides more and drops less.
const MOST_BYTES: usize = 1 << 20;
const MOST_RULES: usize = 20_000;

#[derive(Debug, Default)]
pub(super) struct Ignored {
    /// The rules of each folder on the way down, outermost first.
    stack: Vec<Option<Gitignore>>,
    bytes_read: usize,
    rules_read: usize,
}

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
        let rules = folder.and_then(|folder| self.read(folder, path));
        self.stack.push(rules);
    }

    pub(super) fn leave(&mut self) {
        self.stack.pop();
    }

    pub(super) fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let mut said = self
            .stack
            .iter()
            .rev()
            .flatten()
            .map(|rules| rules.matched(path, is_folder));
        let ignored = said
            .find(|said| !said.is_none())
            .is_some_and(|said| said.is_ignore());
        ignored && !path.iter().any(|name| name == ".git")
    }

    fn read(&mut self, folder: &Folder, path: &Path) -> Option<Gitignore> {
        let (mut bytes, room) = (Vec::new(), MOST_BYTES.checked_sub(self.bytes_read)?);
        let file = folder.file(".gitignore").ok()?;
        self.bytes_read += file.take(room as u64 + 1).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines();
        let lines: Vec<_> = lines
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .collect();
        self.rules_read += lines.len();
        if self.bytes_read > MOST_BYTES || self.rules_read > MOST_RULES {
            return None;
        }
        let mut builder = GitignoreBuilder::new(path);
        for line in lines {
            // Braces are plain characters to git, and alternatives to the matcher.
            let plain = line.replace(r"\{", "{").replace(r"\}", "}");
            // Git passes over a line that is no pattern, too.
            let _added = builder.add_line(None, &plain.replace('{', r"\{").replace('}', r"\}"));
        }
        builder.build().ok()
    }
}
