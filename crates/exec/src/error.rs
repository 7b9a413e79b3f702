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
    /// Temporary files would pass their limit, of this many bytes.
    SpillLimit(u64),
    /// The operating system refused a temporary file or a thread.
    System(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<doric_columns::Error> for Error {
    fn from(error: doric_columns::Error) -> Self {
        Self::Storage(error)
    }
}
