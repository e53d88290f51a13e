//! Undoes all of a sandbox's applies, as one release.

use std::path::PathBuf;

use sandweir_model::ReleaseKind;
use sandweir_store::Release;

use super::{
    Occasion, Result,
    edit::{Edit, Edits, same},
    transaction,
};

/// `applies` are that sandbox's, oldest first, and `paths` those of its applied changes. A path
/// that no longer holds what was applied is a conflict, unless it holds what it held before.
pub fn rollback(occasion: &Occasion<'_>, applies: &[Release], paths: &[PathBuf]) -> Result<()> {
    let Some(destination) = applies.first().map(|apply| apply.destination.clone()) else {
        return Ok(());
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
    let host = transaction::open(&destination)?;
    // What cannot be looked at yet is left to the transaction, which unlocks folders first.
    let is_undone = |path: &PathBuf, edit: &Edit| {
        !edit.stays()
            && host
                .look(path)
                .is_ok_and(|now| same(now.as_ref(), edit.new.as_ref()))
    };
    let undone: Vec<_> = inverse
        .tops()
        .filter(|(path, _)| inverse.tree(path).all(|(path, edit)| is_undone(path, edit)))
        .map(|(path, _)| path.clone())
        .collect();
    inverse.0.retain(|path, _| {
        !path.ancestors().any(|above| {
            undone
                .binary_search_by(|top| top.as_path().cmp(above))
                .is_ok()
        })
    });
    let release = occasion.release(ReleaseKind::Rollback, destination, None, &inverse)?;
    transaction::run(occasion, &host, release, &inverse, paths)
}
