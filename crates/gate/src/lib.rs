//! The gate between a sandbox's frozen changes and the host: verdicts, diffs and releases.

#![forbid(unsafe_code)]

pub mod diff;
pub mod inspect;
pub mod release;
