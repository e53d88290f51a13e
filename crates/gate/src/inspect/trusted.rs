//! Decides whether the host would run or obey what lies at a path.

use std::{
    cell::RefCell,
    collections::HashMap,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use sandweir_model::{is_deceptive, shown};

use super::{
    adopted::Adopted,
    globs::Globs,
    host::Host,
    tree::{Node, Tree},
    trusted_list::TRUSTED,
};

struct Pattern {
    text: &'static str,
    why: &'static str,
}

/// The list by folded first name, so that a path costs one lookup for each of its names.
#[derive(Default)]
struct Index {
    named: HashMap<String, Vec<Pattern>>,
    starred: Vec<Pattern>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    for &(patterns, why) in TRUSTED {
        for &text in patterns {
            let first = text.split_once('/').map_or(text, |(first, _)| first);
            let place = match first.contains('*') {
                true => &mut index.starred,
                false => index.named.entry(first.to_ascii_lowercase()).or_default(),
            };
            place.push(Pattern { text, why });
        }
    }
    index
});

/// One spelling for all the names that some file system takes to be the same.
pub(super) fn fold(name: &OsStr) -> String {
    let name = name.to_string_lossy();
    let name = name.trim_end_matches(['.', ' ']);
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    let visible = name.chars().filter(|&c| !is_deceptive(c));
    (visible.flat_map(char::to_uppercase))
        .flat_map(char::to_lowercase)
        .collect()
}

/// Names with a star are in lower case.
fn is_match(pattern: &str, name: &str) -> bool {
    match pattern.bytes().position(|byte| byte == b'*') {
        None => pattern.eq_ignore_ascii_case(name),
        Some(star) => {
            let (start, end) = pattern.split_at(star);
            (name.strip_prefix(start)).is_some_and(|it| it.ends_with(end.trim_start_matches('*')))
        }
    }
}

/// Looks for a pattern that starts at any of `names`.
pub(super) fn listed(names: &[String], diverts: bool) -> Option<&'static str> {
    names.iter().enumerate().find_map(|(at, name)| {
        let mut named = INDEX.named.get(name).into_iter().flatten();
        let found = named.find(|pattern| {
            let mut below = names.iter().skip(at);
            (pattern.text.split('/')).all(|it| below.next().map_or(diverts, |n| is_match(it, n)))
        });
        let starred = || INDEX.starred.iter().find(|it| is_match(it.text, name));
        found.or_else(starred).map(|pattern| pattern.why)
    })
}

/// The plain names that are trusted in a folder of this name.
pub(super) fn below(name: &str) -> impl Iterator<Item = &'static str> + use<> {
    let patterns = INDEX.named.get(name).into_iter().flatten();
    let names = patterns.filter_map(|it| it.text.split_once('/').map(|(_, name)| name));
    names.filter(|name| !name.contains('*'))
}

/// A folder's folded names. `.claude/worktrees/NAME` is an ordinary checkout, so its first two are
/// left out.
pub(super) fn names_of(folder: &Path) -> Vec<String> {
    let mut names = Vec::<String>::new();
    for name in folder.iter().map(fold) {
        if matches!(&names[..], [.., a, b] if a == ".claude" && b == "worktrees") {
            names.truncate(names.len() - 2);
        }
        names.push(name);
    }
    names
}

pub(super) struct Trusted<'a> {
    top: &'a Path,
    /// Why all of the destination is trusted, if it is.
    of_top: Option<&'static str>,
    /// A pattern has at most two names, so only the top's last can start one that ends below it.
    top_name: Option<String>,
    policy: Globs<'a>,
    /// None without a destination, or if all of it is trusted anyway.
    adopted: Option<RefCell<Adopted>>,
}

impl<'a> Trusted<'a> {
    pub(super) fn new(host: &'a Host, patterns: &'a [String]) -> io::Result<Self> {
        let mut names = names_of(host.path());
        let of_top = listed(&names, false);
        let adopted = (host.is_real() && of_top.is_none()).then(|| Adopted::new(host.path()));
        Ok(Self {
            top: host.path(),
            of_top,
            top_name: names.pop(),
            policy: Globs::new(patterns)?,
            adopted: adopted.transpose()?.map(RefCell::new),
        })
    }

    /// Learns what the host's folders above a path make trusted.
    pub(super) fn survey(&self, path: &Path) -> io::Result<()> {
        match (&self.adopted, path.parent()) {
            (Some(adopted), Some(folder)) => adopted.borrow_mut().survey(&self.top.join(folder)),
            _ => Ok(()),
        }
    }

    /// What `diverts` takes a folder's place, and so decides what lies at every path below it.
    pub(super) fn reason(&self, path: &Path, diverts: bool) -> Option<String> {
        let names = self.top_name.iter().cloned().chain(path.iter().map(fold));
        let names: Vec<_> = names.collect();
        let diverts = diverts && path != Path::new("");
        let adopted = || self.adopted.as_ref()?.borrow().reason(path, diverts);
        (self.of_top.or_else(|| listed(&names, diverts)))
            .map(String::from)
            .or_else(|| self.by_policy(path, diverts))
            .or_else(adopted)
    }

    pub(super) fn by_policy(&self, path: &Path, diverts: bool) -> Option<String> {
        let pattern = shown(self.policy.find(self.top, path, diverts)?);
        Some(format!("export.trusted_paths has \"{pattern}\""))
    }
}

/// Finds the folders of one tree that git would take for a repository, whatever their names.
#[derive(Default)]
pub(super) struct BareRepositories(HashMap<PathBuf, bool>);

impl BareRepositories {
    pub(super) fn hold(&mut self, tree: &dyn Tree, path: &Path) -> io::Result<bool> {
        let Some(folder) = path.parent() else {
            return Ok(false);
        };
        if let Some(&known) = self.0.get(folder) {
            return Ok(known);
        }
        let node = |name: &str| tree.node(&folder.join(name));
        let held = self.hold(tree, folder)?
            || node("HEAD")?.is_some_and(|head| head != Node::Folder)
                && (node("commondir")?.is_some()
                    || node("objects")?.is_some() && node("refs")?.is_some());
        self.0.insert(folder.into(), held);
        Ok(held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_listed(path: &str, diverts: bool) -> bool {
        let names: Vec<_> = Path::new(path).iter().map(fold).collect();
        listed(&names, diverts).is_some()
    }

    #[test]
    fn every_entry_of_the_list_can_match() {
        for pattern in TRUSTED.iter().flat_map(|(patterns, _)| *patterns) {
            assert!(pattern.split('/').count() <= 2, "{pattern}");
            let path = format!("/a/{}/b", pattern.replace('*', "x").to_uppercase());
            assert!(is_listed(&path, false), "{path}");
        }
    }

    #[test]
    fn another_spelling_of_a_trusted_name_is_trusted() {
        for path in [".G\u{200c}it/config", ".v\u{17f}code/a", ".envrc. "] {
            assert!(is_listed(path, false), "{path}");
        }
        for path in [".gitignore", "Makefile", "model.pth", ".cargo"] {
            assert!(!is_listed(path, false), "{path}");
        }
        assert!(is_listed(".cargo", true));
    }
}
