//! Raises errors in PostgreSQL's style.

use pgrx::pg_sys::panic::ErrorReport;
use pgrx::{PgLogLevel, PgSqlErrorCode};

pub use pgrx::PgSqlErrorCode as Code;

#[must_use]
pub struct Report(ErrorReport);

#[track_caller]
pub fn report(code: PgSqlErrorCode, message: impl Into<String>) -> Report {
    Report(ErrorReport::new(code, message.into(), "doric"))
}

/// An error for something that doric does not do yet. `what` is the sentence's subject and verb.
#[track_caller]
pub fn unsupported(what: impl std::fmt::Display) -> Report {
    report(Code::ERRCODE_FEATURE_NOT_SUPPORTED, format!("{what} not supported yet"))
}

impl Report {
    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self(self.0.set_detail(detail))
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self(self.0.set_hint(hint))
    }

    pub fn raise(self) -> ! {
        self.0.report(PgLogLevel::ERROR);
        unreachable!("an error does not return")
    }
}
