//! Converts between Parquet files and doric's columns, without PostgreSQL.
//!
//! Invariants: a value is converted exactly, or is an error that names its row and column. No file makes a reader
//! panic, or take much more memory than it was allowed.

mod error;
pub mod read;
pub mod write;

#[cfg(test)]
mod tests;

use doric_exec::expr::Width;

pub use self::error::{Error, Fault, Result};

/// Parquet counts from 1970, and PostgreSQL from 2000.
const DAYS_TO_2000: i64 = 10_957;
/// The most digits in a decimal that the common readers take.
const MAX_DECIMAL_DIGITS: i32 = 38;

/// A PostgreSQL type, or that of an array's elements. `digits` are those that it keeps of a second's fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Bool,
    Int(Width),
    Float {
        single: bool,
    },
    /// With its precision and scale, if it has them.
    Numeric(Option<(i32, i32)>),
    Date,
    Time {
        digits: u32,
    },
    Timestamp {
        digits: u32,
        is_instant: bool,
    },
    Interval {
        digits: u32,
    },
    /// The limit is in characters.
    Text {
        limit: Option<usize>,
        is_padded: bool,
    },
    Name,
    Bytea,
    Uuid,
    Json {
        is_binary: bool,
    },
    /// Known only by its text.
    Other,
}

impl Type {
    /// The precision and scale, if it is written as a Parquet decimal.
    pub fn decimal(self) -> Option<(i32, i32)> {
        let Self::Numeric(limits) = self else { return None };
        limits.filter(|&(precision, scale)| precision <= MAX_DECIMAL_DIGITS && (0..=precision).contains(&scale))
    }

    /// If not, a writer must be given the values' text.
    pub fn is_written_as_stored(self) -> bool {
        match self {
            Self::Numeric(_) => self.decimal().is_some(),
            Self::Interval { .. } | Self::Name | Self::Other => false,
            _ => true,
        }
    }

    /// Whether its stored form is in the database's encoding.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text { .. } | Self::Json { .. })
    }
}
