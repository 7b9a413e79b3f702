//! PostgreSQL's own parser of text, CSV and binary rows, with its handling of ON_ERROR.

use std::ffi::c_void;
use std::rc::Rc;

use pgrx::pg_sys;

use super::from::CopyFrom;
use super::input::{self, show};
use super::source::{Rows, Source};
use crate::pg::error::{Code, inform, raise_in_context};
use crate::pg::slot::Slot;
use crate::pg::version::CopyState;

#[derive(Clone, Copy)]
pub struct Parser(*mut CopyState);

#[derive(PartialEq)]
pub enum Outcome {
    Row,
    Skipped,
    End,
}

impl Parser {
    pub fn open(copy: &CopyFrom) -> Self {
        Self(input::begin(copy, copy.statement.options, None))
    }

    /// Reads a row into a virtual slot of the table. The current memory context is that of `context`'s row.
    pub fn read_row(self, slot: Slot, context: *mut pg_sys::ExprContext) -> Outcome {
        // SAFETY: the state is open, and the slot's arrays are as long as its table needs.
        unsafe {
            let (state, slot) = (self.0, slot.raw());
            pg_sys::ExecClearTuple(slot);
            if !pg_sys::NextCopyFrom(state.cast(), context, (*slot).tts_values, (*slot).tts_isnull) {
                return Outcome::End;
            }
            if !self.take_soft_error() {
                pg_sys::ExecStoreVirtualTuple(slot);
                return Outcome::Row;
            }
            let (skipped, limit) = ((*state).num_errors, (*state).opts.reject_limit);
            show(pg_sys::PROGRESS_COPY_TUPLES_SKIPPED, skipped);
            if limit > 0 && skipped > limit.cast_unsigned() {
                let message = format!("skipped more than REJECT_LIMIT ({limit}) rows due to data type incompatibility");
                raise_in_context(Code::ERRCODE_INVALID_TEXT_REPRESENTATION, message);
            }
            Outcome::Skipped
        }
    }

    fn take_soft_error(self) -> bool {
        // SAFETY: the state is open.
        unsafe { (*self.0).escontext.as_mut() }.is_some_and(|errors| std::mem::take(&mut errors.error_occurred))
    }

    pub fn position(self) -> Rc<dyn Fn()> {
        // Unguarded, since it runs inside a report.
        unsafe extern "C-unwind" {
            fn CopyFromErrorCallback(state: *mut c_void);
        }
        // SAFETY: the position is used only while the state is open.
        Rc::new(move || unsafe { CopyFromErrorCallback(self.0.cast()) })
    }

    pub fn report_skipped_rows(self) {
        // SAFETY: the state is open.
        let (skipped, verbosity) = unsafe { ((*self.0).num_errors, (*self.0).opts.log_verbosity) };
        if skipped > 0 && verbosity != pg_sys::CopyLogVerbosityChoice::COPY_LOG_VERBOSITY_SILENT {
            let rows = if skipped == 1 { "row was" } else { "rows were" };
            inform(pg_sys::NOTICE, &format!("{skipped} {rows} skipped due to data type incompatibility"));
        }
    }
}

impl Source for Parser {
    fn columns(&self) -> Vec<i16> {
        Vec::new()
    }

    fn position(&self) -> Rc<dyn Fn()> {
        Self::position(*self)
    }

    fn next(&mut self, slot: Slot, context: *mut pg_sys::ExprContext) -> Option<Rows> {
        match self.read_row(slot, context) {
            Outcome::Row => Some(Rows::InSlot),
            Outcome::Skipped => Some(Rows::Skipped),
            Outcome::End => None,
        }
    }

    fn locate(&mut self, _: usize, _: Option<i16>) {}

    fn report(&self) {
        self.report_skipped_rows();
    }

    fn close(self: Box<Self>) {
        // SAFETY: the state is open, and is ended once.
        unsafe { pg_sys::EndCopyFrom(self.0.cast()) }
    }
}
