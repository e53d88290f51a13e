//! Where a path leads, and what that depends on.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

/// Every name that the kernel passes on the way to `path`. Changing any one changes what it means.
pub fn way_to(path: &Path) -> Vec<PathBuf> {
    const MOST_STEPS: usize = 1024;
    let (mut way, mut waiting) = (Vec::new(), vec![path.to_owned()]);
    while let Some(path) = waiting.pop().filter(|_| way.len() < MOST_STEPS) {
        for step in path.ancestors() {
            let folder = step
                .parent()
                .and_then(|folder| fs::canonicalize(folder).ok());
            if let Some((folder, name)) = folder.zip(step.file_name())
                && !way.contains(&folder.join(name))
            {
                waiting.extend(fs::read_link(step).map(|target| folder.join(target)));
                way.push(folder.join(name));
            }
        }
    }
    way
}

/// Takes `..` out of a path by its spelling alone, as a shell's `cd` does.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for name in path.components() {
        match name {
            Component::ParentDir => drop(plain.pop()),
            name => plain.push(name),
        }
    }
    plain
}
