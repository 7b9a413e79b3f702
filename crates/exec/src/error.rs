//! Why a query stopped. The extension turns each into the error that PostgreSQL itself would raise.

use crate::expr::Width;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    Storage(doric_columns::Error),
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

impl From<doric_columns::Error> for Error {
    fn from(error: doric_columns::Error) -> Self {
        Self::Storage(error)
    }
}
