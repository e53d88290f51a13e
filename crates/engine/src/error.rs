//! Why Sandweir could not do its job. Every message is safe to show on a terminal.

use std::io;

use sandweir_model::shown;

use crate::Settings;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] sandweir_store::Error),
    #[error(transparent)]
    Sandbox(#[from] sandweir_sandbox::Error),
    #[error(transparent)]
    Policy(#[from] sandweir_policy::LoadError),
    #[error(transparent)]
    Release(#[from] sandweir_gate::release::Error),
    #[error("cannot {0}: {1}")]
    Io(&'static str, io::Error),
    #[error("{0}")]
    Request(String),
}

impl Error {
    /// The message and, where the database is at fault, which one: few users chose its place.
    pub fn explained(&self, settings: &Settings) -> String {
        use sandweir_store::Error::{Damaged, Database, TooNew};
        match (self, settings.state_dir()) {
            (Self::Store(Database(_) | Damaged(_) | TooNew { .. }), Ok(folder)) => {
                format!("{self}\n  state folder: {}", shown(&folder))
            }
            _ => self.to_string(),
        }
    }

    /// For `map_err`.
    pub fn doing<E: Into<io::Error>>(what: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self::Io(what, error.into())
    }
}
