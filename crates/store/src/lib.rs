//! The state folder: the database, the evidence chain, frozen content and supervisors' locks.
//!
//! ```text
//! sandweir.db      reports, changes, events, approvals (SQLite; `user_version` is its format)
//! packs/ID         a sandbox's frozen content
//! undo/ID          what its applies replaced
//! release.lock     held by whoever writes to the host
//! approvals/ID     a pending approval's whole request
//! run/ID.lock      held by a living supervisor, with notes on what it has made
//! run/ID.sock      wakes that supervisor
//! scratch/ID/      the scratch of a sandbox that keeps it on disk
//! ```

#![forbid(unsafe_code)]

mod admission;
mod approvals;
mod changes;
mod database;
mod error;
mod events;
mod folder;
mod lease;
mod pack;
mod quarantine;
mod releases;
mod sandboxes;

pub use admission::{Admission, Application, Permit, Petition};
pub use approvals::Judgement;
pub use changes::{Before, Content, Frozen};
pub use database::Store;
pub use error::{Error, Result};
pub use events::{Context, StoredEvent};
pub use folder::StateFolder;
pub use lease::{Lease, Note};
pub use pack::{Blob, Pack, PackWriter};
pub use quarantine::Stored;
pub use releases::{Clearance, Phase, Release, ReleaseLock};
pub use sandboxes::{Filter, Origin};
