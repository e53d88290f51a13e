//! Reads archives without unpacking them anywhere.

mod budget;
mod paths;
mod tar;
mod zip;
mod zip_format;

use std::io::{self, Read, Seek};

use flate2::read::MultiGzDecoder;

pub(crate) use self::{
    budget::{Budget, SHARED_EXCESS},
    tar::read_tar,
    zip::{read_nested_zip, read_zip},
    zip_format::ends_in_zip,
};
use crate::content::Walk;

pub(crate) trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

/// Why an archive, or one of its entries, does not pass.
pub(crate) enum Fault {
    Dangerous(String),
    Unreadable(String),
}

impl Fault {
    pub fn unreadable(why: &str) -> Self {
        Self::Unreadable(why.into())
    }
}

impl From<io::Error> for Fault {
    /// A parser's own message may quote the content, so it is left out.
    fn from(_: io::Error) -> Self {
        Self::unreadable("the archive is corrupt or cut short")
    }
}

pub(crate) fn read_gzip(walk: &mut Walk, content: &mut dyn Read) -> Result<(), Fault> {
    let mut decoder = MultiGzDecoder::new(content);
    // `gunzip -N` writes to the name in the header.
    if let Some(name) = decoder.header().and_then(|header| header.filename())
        && paths::has_parent_step(name)
    {
        let why = format!("the stored name {} has `..` in it", walk.label(name));
        walk.report(Fault::Dangerous(why));
    }
    let budget = walk.budget;
    walk.stream(u64::MAX, &mut budget.metered(&mut decoder))
}
