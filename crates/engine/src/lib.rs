//! The path from a proposal to a report. Every front end comes through [`run`], and nothing starts
//! a sandbox in any other way.

#![forbid(unsafe_code)]

mod attempt;
mod binding;
mod command;
mod destination;
mod ending;
mod error;
mod front;
mod gateway;
mod hints;
mod meter;
mod quarantine;
mod recovery;
mod release;
mod review;
mod settings;
mod supervision;

pub use attempt::{Finished, run};
pub use error::{Error, Result};
pub use front::{Answer, Delivery, Front, Reviewer};
pub use gateway::{Submission, explain};
pub use meter::Meter;
pub use quarantine::{Retention, changed_rows, collect, contents, rollback};
pub use recovery::{kill, open, record_kills, recover};
pub use release::{ReleaseRequest, release};
pub use settings::{Settings, caller};
