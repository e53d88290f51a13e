//! Compares committed files with the working tree, which is all that a diff shows.

use std::{
    io::{self, Read},
    os::unix::ffi::OsStringExt,
    path::Path,
};

use gix_object::Kind;
use sandweir_model::{Finding, FindingKind, Verdict, shown};

use super::{
    snapshot::{Difference, Shape},
    stored::{LARGEST, Repository},
};
use crate::inspect::{
    judge::finding,
    links::is_hidden_name,
    tree::{Node, Released, Tree},
};

const MOST_NAMED: usize = 100;

/// Names the paths at which the working tree will not hold what was committed.
pub(super) fn unlike<'a>(
    repository: &Repository<'_>,
    differences: impl Iterator<Item = &'a Difference>,
) -> Option<Finding> {
    let unlike = differences.filter(|it| !is_held(repository, it).unwrap_or(false));
    let mut paths: Vec<_> = unlike.map(|it| it.path.as_path()).collect();
    paths.sort();
    let names = paths
        .iter()
        .take(MOST_NAMED)
        .map(|it| shown(it).to_string());
    let mut names: Vec<_> = names.collect();
    if paths.len() > MOST_NAMED {
        names.push(format!("and {} more", paths.len() - MOST_NAMED));
    }
    let detail = format!(
        "committed otherwise than in the working tree: {}",
        names.join(", ")
    );
    (!paths.is_empty()).then(|| finding(FindingKind::RefMoved, Verdict::Pass, detail))
}

fn is_held(repository: &Repository<'_>, difference: &Difference) -> io::Result<bool> {
    let (after, path) = (repository.after, difference.path.as_path());
    // The answer would confirm a guess at a file that the sandbox may not read.
    if after.row(path).is_none() && path.iter().any(is_hidden_name) {
        return Ok(false);
    }
    let Some(item) = difference.new else {
        return Ok(matches!(after.node(path)?, None | Some(Node::Folder)));
    };
    let bytes = match (item.shape, after.node(path)?) {
        (Shape::Link, Some(Node::Link(target))) => Some(target.into_os_string().into_vec()),
        (Shape::File | Shape::Program, Some(Node::File)) => read(after, path)?,
        _ => None,
    };
    let id = bytes.and_then(|it| gix_object::compute_hash(repository.hash, Kind::Blob, &it).ok());
    Ok(id == Some(item.id))
}

fn read(after: &Released<'_>, path: &Path) -> io::Result<Option<Vec<u8>>> {
    if let Some(row) = after.row(path) {
        let content = row.content.filter(|_| row.size <= LARGEST.0);
        return content.map(|it| after.pack.read(it, row.size)).transpose();
    }
    let mut bytes = Vec::new();
    match after.host.file(path)? {
        Some(file) if file.metadata()?.len() <= LARGEST.0 => {
            file.take(LARGEST.0).read_to_end(&mut bytes)?;
            Ok(Some(bytes))
        }
        _ => Ok(None),
    }
}
