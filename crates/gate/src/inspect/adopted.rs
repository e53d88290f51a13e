//! Finds the ordinary paths that the host has made trusted, by a link or by git's configuration.
//! Whoever writes to one of those writes to a trusted file.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    env,
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use rustix::fs::FileType;
use sandweir_model::shown;

use super::{
    git_config::{Setting, settings},
    host::Host,
    links::MOST_LINKS,
    tree::{Node, Tree},
    trusted::{fold, listed, names_of},
};

const MOST_CONFIG_BYTES: u64 = 1 << 20;
const MOST_CONFIG_FILES: usize = 100;
/// Of the search for links in one trusted folder. Nothing gets into such a folder unreviewed, so a
/// sandbox cannot crowd a link out.
const MOST_ENTRIES: usize = 2000;
const DEEPEST: usize = 3;

#[rustfmt::skip]
const HOOKS: &[&str] = &[
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit",
    "prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge",
    "pre-push", "pre-receive", "update", "proc-receive", "post-receive", "post-update",
    "reference-transaction", "push-to-checkout", "pre-auto-gc", "post-rewrite",
    "sendemail-validate", "post-index-change",
];

/// Paths are full host paths, but for the keys, which are folded and start at the destination.
pub(super) struct Adopted {
    root: Host,
    top: PathBuf,
    home: Option<PathBuf>,
    surveyed: HashSet<PathBuf>,
    /// What is trusted with all that lies below it, and why.
    ends: HashMap<PathBuf, String>,
    /// The folders on the way to those.
    ways: HashMap<PathBuf, String>,
}

fn below_root(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn folded(path: &Path) -> PathBuf {
    path.iter().map(fold).collect()
}

impl Adopted {
    pub(super) fn new(top: &Path) -> io::Result<Self> {
        let mut adopted = Self {
            root: Host::open(Some("/".as_ref()))?,
            top: top.into(),
            home: env::var_os("HOME").map(PathBuf::from),
            surveyed: HashSet::new(),
            ends: HashMap::new(),
            ways: HashMap::new(),
        };
        adopted.configure(None, Vec::new())?;
        adopted.survey(top)?;
        Ok(adopted)
    }

    pub(super) fn reason(&self, path: &Path, diverts: bool) -> Option<String> {
        if self.ends.is_empty() && self.ways.is_empty() {
            return None;
        }
        let path = folded(path);
        let end = path.ancestors().find_map(|it| self.ends.get(it));
        (end.or_else(|| self.ways.get(&path).filter(|_| diverts))).cloned()
    }

    /// Looks at a folder and at those above it, each only once.
    pub(super) fn survey(&mut self, folder: &Path) -> io::Result<()> {
        for folder in folder.ancestors() {
            if !self.surveyed.insert(folder.into()) {
                break;
            }
            if listed(&names_of(folder), false).is_some() {
                continue;
            }
            self.repository(folder)?;
            let name = folder.file_name().map(fold).unwrap_or_default();
            for (entry, file_type) in self.root.list(below_root(folder))? {
                if matches!(file_type, FileType::Symlink | FileType::Directory) {
                    let names = vec![name.clone(), fold(&entry)];
                    let is_repository = names.iter().any(|it| it.ends_with(".git"));
                    let is_searched = !is_repository || file_type == FileType::Symlink;
                    if is_searched && listed(&names, true).is_some() {
                        self.search(folder.join(entry), names)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Adopts what the links at and below `start` lead to. `names` end the path that the host
    /// knows it by.
    fn search(&mut self, start: PathBuf, names: Vec<String>) -> io::Result<()> {
        let (mut waiting, mut seen) = (VecDeque::from([(start, names, 0)]), 0);
        while let Some((mut path, names, depth)) = waiting.pop_front() {
            let (Some(why), trusted) = (listed(&names, true), listed(&names, false)) else {
                continue;
            };
            if matches!(&names[..], [.., a, b] if a == ".claude" && b == "worktrees") {
                continue;
            }
            if let Some(Node::Link(_)) = self.root.node(below_root(&path))? {
                let why = format!("the link {} leads here: {why}", self.shown(&path));
                let end = self.resolve(&path, &why)?;
                // A link back to a folder above it does not make a whole project a setting.
                let Some(end) = end.filter(|end| !path.starts_with(end)) else {
                    continue;
                };
                if trusted.is_some() {
                    self.adopt(&end, &why);
                } else {
                    self.adopt_below(&end, &names, &why);
                }
                path = end;
            }
            let is_store =
                matches!(&names[..], [.., a, b] if a == ".git" && b != "hooks" && b != "info");
            if depth >= DEEPEST || seen >= MOST_ENTRIES || is_store {
                continue;
            }
            for (entry, file_type) in self.root.list(below_root(&path))? {
                seen += usize::from(trusted.is_some());
                if file_type == FileType::Symlink || file_type == FileType::Directory {
                    let names = [&names[..], &[fold(&entry)]].concat();
                    let depth = depth + usize::from(trusted.is_some());
                    waiting.push_back((path.join(entry), names, depth));
                }
            }
        }
        Ok(())
    }

    /// For a link such as `.cargo`, of whose target only some names are trusted.
    fn adopt_below(&mut self, end: &Path, names: &[String], why: &str) {
        for name in names
            .last()
            .into_iter()
            .flat_map(|it| super::trusted::below(it))
        {
            self.adopt(&end.join(name), why);
        }
    }

    fn repository(&mut self, checkout: &Path) -> io::Result<()> {
        let entry = checkout.join(".git");
        if self.root.stat(below_root(&entry))?.is_none() {
            return Ok(());
        }
        let own = self
            .pointer(&entry, checkout, b"gitdir: ")?
            .unwrap_or(entry);
        let common = self.pointer(&own.join("commondir"), &own, b"")?;
        let common = common.unwrap_or_else(|| own.clone());
        let why = format!("it is the repository of {}", shown(checkout));
        for folder in HashSet::from([&own, &common]) {
            if let Some(end) = self
                .resolve(folder, &why)?
                .filter(|it| !checkout.starts_with(it))
            {
                self.adopt(&end, &why);
                self.search(end, vec![".git".into()])?;
            }
        }
        self.hooks(checkout, &common.join("hooks"), "git runs the hooks in it")?;
        let files = vec![common.join("config"), own.join("config.worktree")];
        self.configure(Some(checkout), files)
    }

    /// The path that a file of git's holds.
    fn pointer(&mut self, file: &Path, from: &Path, start: &[u8]) -> io::Result<Option<PathBuf>> {
        let Some(file) = self.resolve(file, "git finds a repository through it")? else {
            return Ok(None);
        };
        let text = self.read(&file)?;
        let path = text.trim_ascii_end().strip_prefix(start);
        let path = path.filter(|it| !it.is_empty() && !it.contains(&0));
        Ok(path.map(|it| from.join(OsStr::from_bytes(it))))
    }

    fn hooks(&mut self, checkout: &Path, folder: &Path, why: &str) -> io::Result<()> {
        let Some(end) = self.resolve(folder, why)? else {
            return Ok(());
        };
        if checkout.starts_with(&end) {
            return (HOOKS.iter()).try_for_each(|name| self.file(&end.join(name), why).map(drop));
        }
        self.adopt(&end, why);
        self.search(end, vec![".git".into(), "hooks".into()])
    }

    /// Reads these files, the user's, the system's, and all that they include under any condition.
    fn configure(&mut self, checkout: Option<&Path>, mut waiting: Vec<PathBuf>) -> io::Result<()> {
        let named = |name| env::var_os(name).map(PathBuf::from);
        let home = |name| self.home.as_ref().map(|home| home.join(name));
        let shared = [
            Some("/etc/gitconfig".into()),
            home(".gitconfig"),
            home(".config/git/config"),
            named("XDG_CONFIG_HOME").map(|it| it.join("git/config")),
            named("GIT_CONFIG_GLOBAL"),
            named("GIT_CONFIG_SYSTEM"),
        ];
        waiting.extend(shared.into_iter().flatten().filter(|it| it.is_absolute()));
        let mut seen = HashSet::new();
        while let Some(file) = waiting.pop() {
            let why = "git's configuration includes it, and takes commands from it";
            let folder = self.resolve(file.parent().unwrap_or(&file), why)?;
            let (Some(end), Some(folder)) = (self.file(&file, why)?, folder) else {
                continue;
            };
            let text = self.read(&end)?;
            if !seen.insert((end, folder.clone())) {
                continue;
            }
            if seen.len() > MOST_CONFIG_FILES || text.len() as u64 > MOST_CONFIG_BYTES {
                let why = "git's configuration is too large to tell whether it names this";
                let all = checkout.unwrap_or(&self.top).to_owned();
                self.adopt(&all, why);
                break;
            }
            for setting in settings(&text) {
                if let ("include" | "includeif", "path") = (&*setting.section, &*setting.key) {
                    waiting.extend(self.expand(Some(&folder), &setting.value));
                } else {
                    self.setting(checkout, &setting)?;
                }
            }
        }
        Ok(())
    }

    fn setting(&mut self, checkout: Option<&Path>, setting: &Setting) -> io::Result<()> {
        let (section, key) = (setting.section.as_str(), setting.key.as_str());
        let whole = self.expand(checkout, &setting.value);
        let why = || format!("git runs or obeys it, by its setting {section}.{key}");
        match (section, key, whole) {
            ("core", "hookspath", Some(folder)) | ("init", "templatedir", Some(folder)) => {
                self.hooks(checkout.unwrap_or("/".as_ref()), &folder, &why())?;
            }
            ("core", "attributesfile", Some(file)) => _ = self.file(&file, &why())?,
            ("core", "fsmonitor" | "sshcommand" | "editor" | "pager" | "askpass", _)
            | ("filter", "clean" | "smudge" | "process", _)
            | ("diff", "external" | "command" | "textconv", _)
            | ("merge", "driver", _)
            | ("credential", "helper", _)
            | ("gpg", "program", _) => {
                let words = (setting.value.as_bytes()).split(|it| b" \t\n\"'!;&|()".contains(it));
                for word in words.filter(|word| word.iter().any(|it| b"/.".contains(it))) {
                    if let Some(file) = self.expand(checkout, OsStr::from_bytes(word)) {
                        self.file(&file, &why())?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn expand(&self, from: Option<&Path>, value: &OsStr) -> Option<PathBuf> {
        let path = Path::new(value);
        match path.strip_prefix("~") {
            _ if value.is_empty() || value.as_bytes().contains(&0) => None,
            Ok(rest) => self.home.as_ref().map(|home| home.join(rest)),
            Err(_) if path.is_absolute() => Some(path.into()),
            Err(_) => from.map(|from| from.join(path)),
        }
    }

    /// Adopts the file that a path leads to, though it may not exist yet.
    fn file(&mut self, path: &Path, why: &str) -> io::Result<Option<PathBuf>> {
        match self.resolve(path, why)? {
            Some(end) if self.root.node(below_root(&end))? != Some(Node::Folder) => {
                self.adopt(&end, why);
                Ok(Some(end))
            }
            _ => Ok(None),
        }
    }

    /// One byte more than the limit, at most. What the operator may not read, their git cannot.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        if let Some(file) = super::host::unless_forbidden(self.root.file(below_root(path)))? {
            file.take(MOST_CONFIG_BYTES + 1).read_to_end(&mut text)?;
        }
        Ok(text)
    }

    /// Where a path leads, unless into a loop. Whatever it passes could lead it elsewhere, and is
    /// noted.
    fn resolve(&mut self, path: &Path, why: &str) -> io::Result<Option<PathBuf>> {
        let steps = |path: &Path| -> Vec<_> {
            let steps = path.components().filter(|step| *step != Component::CurDir);
            steps.rev().map(|it| it.as_os_str().to_owned()).collect()
        };
        let (mut at, mut ahead, mut followed) = (PathBuf::from("/"), steps(path), 0);
        while let Some(step) = ahead.pop() {
            if step == ".." {
                at.pop();
                continue;
            }
            at.push(step);
            // The destination's own path is free of links.
            if self.top.starts_with(&at) {
                continue;
            }
            if let Ok(inside) = at.strip_prefix(&self.top) {
                (self.ways.entry(folded(inside))).or_insert_with(|| why.into());
            }
            if let Some(Node::Link(target)) = self.root.node(below_root(&at))? {
                self.adopt(&at, why);
                followed += 1;
                if followed > MOST_LINKS {
                    return Ok(None);
                }
                at.pop();
                ahead.extend(steps(&target));
            }
        }
        Ok(Some(at))
    }

    fn adopt(&mut self, end: &Path, why: &str) {
        let whole = self.top.starts_with(end).then_some(Path::new(""));
        if let Some(inside) = whole.or_else(|| end.strip_prefix(&self.top).ok()) {
            (self.ends.entry(folded(inside))).or_insert_with(|| why.into());
        }
    }

    fn shown(&self, path: &Path) -> String {
        shown(path.strip_prefix(&self.top).unwrap_or(path)).to_string()
    }
}
