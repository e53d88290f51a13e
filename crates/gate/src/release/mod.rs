//! Writes inspected changes to the host, all or nothing, and takes them back.
//!
//! A [`Plan`] says what each path holds now and will hold. Carrying it out is one journaled
//! transaction of renames, and a rollback is the same transaction with the two sides exchanged.

mod edit;
mod host;
mod merge;
mod plan;
mod repository;
mod rollback;
mod selection;
mod steps;
mod transaction;

use std::{io, path::PathBuf};

use sandweir_model::{Conflict, shown};

pub use self::{
    plan::Plan,
    rollback::rollback,
    selection::{passing, select},
    transaction::{Occasion, recover},
};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The host is not as the release needs it. Nothing was written.
    #[error("the host's files have changed")]
    Conflicts(Vec<Conflict>),
    #[error("cannot release {}: {source}\n  nothing was changed", shown(.path))]
    Io { path: PathBuf, source: io::Error },
    #[error("a release into {} is left open, and the next command will try again to {next} it: {cause}", shown(.destination))]
    LeftOpen {
        destination: PathBuf,
        next: &'static str,
        cause: String,
    },
    #[error("{0}\n  {1}")]
    Untidy(Box<Error>, String),
    #[error(transparent)]
    Store(#[from] sandweir_store::Error),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Store(error.into())
    }
}

trait At<T> {
    fn at(self, path: &std::path::Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for std::result::Result<T, E> {
    fn at(self, path: &std::path::Path) -> Result<T> {
        self.map_err(|error| Error::Io {
            path: path.into(),
            source: error.into(),
        })
    }
}

fn conflict(path: &std::path::Path, detail: &str) -> Conflict {
    Conflict {
        path: path.into(),
        detail: detail.into(),
    }
}
