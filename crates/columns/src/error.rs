//! What can go wrong when reading stored bytes.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    /// A page of a segment is not the one that was written.
    Page { segment: u64, page: usize, fault: &'static str },
    /// Stored bytes do not describe a valid structure.
    Malformed(&'static str),
    /// The data was written by a later release.
    NewerFormat(u32),
}

pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Page { fault, .. } | Self::Malformed(fault) => out.write_str(fault),
            Self::NewerFormat(version) => write!(out, "storage format {version} is newer than this release"),
        }
    }
}

impl From<postcard::Error> for Error {
    fn from(_: postcard::Error) -> Self {
        Self::Malformed("metadata cannot be parsed")
    }
}

pub(crate) fn ensure(holds: bool, fault: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Malformed(fault)) }
}

pub(crate) fn ensure_version(version: u32) -> Result<()> {
    if version > u32::from(crate::FORMAT_VERSION) { Err(Error::NewerFormat(version)) } else { Ok(()) }
}

/// Appends the stored form of `value`.
pub(crate) fn serialize(value: &impl serde::Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("writing to memory cannot fail");
}
