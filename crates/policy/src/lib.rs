//! A policy and a request in, a decision out. Nothing here does I/O once the policy is loaded.

#![forbid(unsafe_code)]

mod compile;
mod decision;
mod document;
mod error;
mod format;
mod limits;
mod mounts;
mod ownership;
mod policy;
mod program;
mod protected;
mod request;
mod rules;
mod source;

pub use error::LoadError;
pub use policy::{Approvals, Policy};
pub use program::ProgramPattern;
pub use protected::{CREDENTIAL_FILES, CREDENTIAL_FOLDERS, Protected};
pub use request::{Decision, Host, Origin, Request, Terms};
pub use source::{MAX_POLICY_BYTES, SYSTEM_POLICY, Source, locate};
