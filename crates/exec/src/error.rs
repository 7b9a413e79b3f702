//! Why a query stopped. The extension turns each into the error that PostgreSQL itself would raise.

use crate::expr::Width;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    /// Damage in the table with this number.
    Storage(usize, doric_columns::Error),
    /// A value does not fit the fast form that the plan hoped would hold it.
    Outgrown,
    /// Only PostgreSQL's executor can run the query, for this reason.
    Unsuited(&'static str),
    /// Nobody needs the rest of a task's rows.
    Stopped,
    NumericOverflow,
    /// A value does not fit a `numeric` of this precision and scale.
    NumericFieldOverflow {
        precision: u8,
        scale: u8,
        is_infinite: bool,
    },
    /// NaN, or else an infinity, was cast to an integer.
    NotAnInteger {
        width: Width,
        is_nan: bool,
    },
    IntegerOverflow(Width),
    FloatOverflow,
    FloatUnderflow,
    DivisionByZero,
    TimestampOutOfRange,
    DateOutOfTimestampRange,
    /// A function refused its arguments, with this message.
    Function(Fault, String),
    /// Temporary files would pass their limit, of this many bytes.
    SpillLimit(u64),
    /// The operating system refused a temporary file or a thread.
    System(String),
}

/// The SQLSTATE of an [`Error::Function`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    DatetimeOverflow,
    NumberOutOfRange,
    InvalidText,
    InvalidSubstring,
    InvalidPower,
    InvalidLogarithm,
    TooLong,
}

impl Fault {
    pub(crate) fn saying(self, message: impl Into<String>) -> Error {
        Error::Function(self, message.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
