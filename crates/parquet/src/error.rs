//! Why a file or a value was refused.

use std::fmt;

use parquet::errors::ParquetError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Damaged,
    Unsupported,
    Io,
    /// Reading on would take more memory than is allowed.
    TooLarge,
    WrongType,
    InexactNumber,
    InexactTime,
    TooLong,
    InvalidText,
    /// Parquet's type for a column lacks one of its values.
    Misfit,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub fault: Fault,
    cause: Box<str>,
    column: Option<Box<str>>,
    /// Counted from 0.
    row: Option<u64>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub fn new(fault: Fault, cause: impl fmt::Display) -> Self {
        Self { fault, cause: cause.to_string().into(), column: None, row: None }
    }

    pub(crate) fn damaged(cause: impl fmt::Display) -> Self {
        Self::new(Fault::Damaged, format_args!("invalid Parquet file: {cause}"))
    }

    pub(crate) fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(Fault::Unsupported, format_args!("{what} is not supported"))
    }

    pub fn in_row(self, row: u64) -> Self {
        Self { row: Some(row), ..self }
    }

    pub fn in_column(self, name: &str) -> Self {
        Self { column: Some(name.into()), ..self }
    }

    /// The results of work on each column, or the error in the earliest row.
    pub(crate) fn earliest<T>(results: doric_exec::Result<Vec<Result<T>>>) -> Result<Vec<T>> {
        let results = results.map_err(|error| Self::new(Fault::Io, format_args!("a thread has stopped: {error:?}")))?;
        match results.iter().filter_map(|result| result.as_ref().err()).min_by_key(|error| error.row) {
            Some(error) => Err(error.clone()),
            None => results.into_iter().collect(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.column, self.row) {
            (Some(column), Some(row)) => write!(out, "row {}, column \"{column}\": ", row + 1)?,
            (Some(column), None) => write!(out, "column \"{column}\": ")?,
            (None, _) => {}
        }
        out.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

/// Our own errors pass through the library inside its.
impl From<Error> for ParquetError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(error) => {
                let inner = error.downcast_ref::<std::io::Error>().and_then(|own| own.get_ref()).unwrap_or(&*error);
                inner.downcast_ref().cloned().unwrap_or_else(|| Self::damaged(&error))
            }
            ParquetError::NYI(what) => {
                Self::new(Fault::Unsupported, format_args!("unsupported Parquet feature: {what}"))
            }
            ParquetError::General(cause) | ParquetError::EOF(cause) => Self::damaged(cause),
            other => Self::damaged(other),
        }
    }
}
