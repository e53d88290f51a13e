//! Undoes all of a sandbox's applies, as one release.

use std::path::{Path, PathBuf};

use sandweir_model::ReleaseKind;
use sandweir_store::{Pack, Release};

use super::{
    At, Error, Occasion, Result, conflict,
    edit::{Edit, Edits, Node, Source, is_folder, same},
    host::Host,
    repository::{self, INDEX, OBJECTS},
    transaction,
};

/// `applies` are that sandbox's, oldest first, and `paths` those of its applied changes. A path
/// that no longer holds what was applied is a conflict, unless it holds what it held before.
pub fn rollback(
    occasion: &Occasion<'_>,
    applies: &[Release],
    paths: &[PathBuf],
) -> Result<Vec<String>> {
    let Some(first) = applies.first() else {
        return Ok(Vec::new());
    };
    let mut inverse = Edits::default();
    for apply in applies {
        for (path, Edit { old, new }) in Edits::from_json(&apply.edits)?.0 {
            inverse
                .0
                .entry(path)
                .or_insert(Edit { old: new, new: old })
                .old = new;
        }
    }
    let host = transaction::open(&first.destination)?;
    if repository::may_need_objects(&host, &inverse).at(OBJECTS.as_ref())? {
        // An object that nothing names does no harm, and git collects it in time.
        inverse
            .0
            .retain(|path, edit| !path.starts_with(OBJECTS) || edit.new.is_some());
    }
    let pack = occasion.store.folder().read_pack(first.sandbox);
    for (path, edit) in &mut inverse.0 {
        // What cannot be looked at yet is left to the transaction, which unlocks folders first.
        if let Ok(now) = host.look(path) {
            catch_up(path, edit, now, &host, &pack)?;
        }
    }
    inverse
        .0
        .retain(|_, edit| edit.stays() || edit.old != edit.new);
    let release = occasion.release(
        ReleaseKind::Rollback,
        first.destination.clone(),
        None,
        &inverse,
    )?;
    transaction::run(occasion, &host, release, &inverse, paths)
}

/// Takes in what has happened to a path since the apply, where that loses nothing.
fn catch_up(
    path: &Path,
    edit: &mut Edit,
    now: Option<Node>,
    host: &Host,
    pack: &Pack,
) -> Result<()> {
    if same(now.as_ref(), edit.old.as_ref()) {
        return Ok(());
    }
    let is_now_a_folder = edit.stays() && is_folder(now.as_ref());
    if same(now.as_ref(), edit.new.as_ref())
        || is_now_a_folder && same(edit.old.as_ref(), edit.new.as_ref())
    {
        (edit.old, edit.new) = (now, now);
    } else if is_now_a_folder {
        return Err(Error::Conflicts(vec![conflict(
            path,
            "its mode has changed on the host",
        )]));
    } else if let Some(Node {
        source: Some(Source::Frozen(applied)),
        size,
        ..
    }) = edit.old
        && path == Path::new(INDEX)
        && pack
            .read(applied, size)
            .and_then(|applied| repository::has_index(host, &applied))
            .at(path)?
    {
        edit.old = now;
    }
    Ok(())
}
