//! PostgreSQL's own parser of text, CSV and binary rows, with its handling of ON_ERROR.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::rc::Rc;

use pgrx::pg_sys;

use super::from::CopyFrom;
use super::input::{self, Input, show};
use super::source::Rows;
use crate::pg::error::{Code, inform, raise_in_context};
use crate::pg::relation::Column;
use crate::pg::slot::Slot;
use crate::pg::version::CopyState;
use crate::pg::{guard, node};

/// More than an error shows of a line, and less than the parser's buffer ever is.
const SHOWN_BYTES: usize = 128;

/// It is open until [`Parser::close`], or until its input is closed.
#[derive(Clone, Copy)]
pub struct Parser(*mut CopyState);

/// Bytes for a parser that has given up its input.
pub trait Feed {
    /// None only at the end.
    fn give(&mut self, most: usize) -> &[u8];

    /// For the progress report.
    fn bytes_read(&self) -> u64;
}

thread_local! {
    /// The innermost parser that is reading from a feed. PostgreSQL's callback has no argument for it.
    static READING: Cell<Option<(Parser, *mut dyn Feed)>> = const { Cell::new(None) };
}

unsafe extern "C-unwind" fn read_from_feed(into: *mut c_void, _least: c_int, most: c_int) -> c_int {
    // SAFETY: `read_row_from` has lent the feed, and PostgreSQL has room for so many bytes, which it then counts.
    guard(|| unsafe {
        let (parser, feed) = READING.get().expect("a parser without input reads from a feed");
        let given = (*feed).give(most as usize);
        let count = given.len();
        into.cast::<u8>().copy_from_nonoverlapping(given.as_ptr(), count);
        (*parser.0).bytes_processed = (*feed).bytes_read() - count as u64;
        count as c_int
    })
}

impl Parser {
    pub fn open(copy: &CopyFrom) -> Self {
        Self(input::begin(copy, copy.statement.options, None))
    }

    /// `look` must not call the parser.
    pub fn with_state<R>(self, look: impl FnOnce(&CopyState) -> R) -> R {
        // SAFETY: the state is open.
        look(unsafe { &*self.0 })
    }

    /// The numbers of the columns in a line.
    pub fn columns(self) -> Vec<i16> {
        self.with_state(|state| node::ints(state.attnumlist)).into_iter().map(|number| number as i16).collect()
    }

    pub fn line_number(self) -> u64 {
        self.with_state(|state| state.cur_lineno)
    }

    /// From now on it reads from feeds. It must not be converting between encodings.
    pub fn give_up_input(self) -> Input {
        // SAFETY: the state is open, and the caller closes the input in its place.
        unsafe {
            let input = Input::take_over(self.0);
            (*self.0).copy_src = CopyState::FROM_CALLBACK;
            (*self.0).data_source_cb = Some(read_from_feed);
            input
        }
    }

    /// Empties its buffer, between two rows, and makes it forget what it has seen there.
    pub fn take_unread(self) -> Vec<u8> {
        // SAFETY: the state is open. Without a conversion, lines are read from the raw buffer, by their own index.
        unsafe {
            let state = &mut *self.0;
            let used = if state.opts.binary { state.raw_buf_index } else { state.input_buf_index };
            let unread =
                std::slice::from_raw_parts(state.raw_buf.cast(), state.raw_buf_len as usize)[used as usize..].to_vec();
            (state.raw_buf_index, state.raw_buf_len, state.input_buf_index, state.input_buf_len) = (0, 0, 0, 0);
            (state.raw_reached_eof, state.input_reached_eof, state.input_reached_error) = (false, false, false);
            unread
        }
    }

    /// Makes it seem to have just read a line, which is given with its end.
    #[inline]
    pub fn locate(self, number: u64, line: Option<&[u8]>) {
        // SAFETY: the state is open, and its line buffer has room.
        unsafe {
            let state = &mut *self.0;
            let line = line.filter(|_| !state.opts.binary);
            (state.cur_lineno, state.line_buf_valid) = (number, line.is_some());
            if let Some(line) = line {
                let length =
                    (line.len() - 1 - usize::from(state.eol_type == CopyState::ENDS_WITH_CRLF)).min(SHOWN_BYTES);
                state.line_buf.data.copy_from_nonoverlapping(line.as_ptr().cast(), length);
                (*state.line_buf.data.add(length), state.line_buf.len) = (0, length as c_int);
            }
        }
    }

    /// Has a column's own function convert a field into a virtual slot of the table. With `false`, the parser must
    /// read the line, and will skip it or raise an error.
    pub fn convert(self, field: Option<&[u8]>, column: Column, slot: Slot) -> bool {
        let (state, index, modifier) = (self.0, column.number() as usize - 1, column.0.atttypmod);
        // SAFETY: the state is open, and has a function for the column. Both kinds get a zero after the field.
        unsafe {
            let text = field.map_or(null_mut(), |field| {
                let copy = pg_sys::palloc(field.len() + 1).cast::<u8>();
                copy.copy_from_nonoverlapping(field.as_ptr(), field.len());
                *copy.add(field.len()) = 0;
                copy.cast()
            });
            let (function, parameter) = ((*state).in_functions.add(index), *(*state).typioparams.add(index));
            ((*state).cur_attname, (*state).cur_attval) = (column.0.attname.data.as_ptr(), text);
            let mut datum = pg_sys::Datum::null();
            let is_converted = if (*state).opts.binary {
                let len = field.map_or(0, <[u8]>::len) as c_int;
                let mut message = pg_sys::StringInfoData { data: text, len, maxlen: len + 1, cursor: 0 };
                let given = if field.is_some() { &raw mut message } else { null_mut() };
                datum = pg_sys::ReceiveFunctionCall(function, given, parameter, modifier);
                message.cursor == len
            } else {
                let errors = (*state).escontext.cast();
                pg_sys::InputFunctionCallSafe(function, text, parameter, modifier, errors, &raw mut datum);
                !self.take_soft_error()
            };
            ((*state).cur_attname, (*state).cur_attval) = (null(), null());
            slot.set(column.number(), datum, field.is_none());
            is_converted
        }
    }

    pub fn read_row_from(
        self,
        feed: &mut (dyn Feed + 'static),
        slot: Slot,
        context: *mut pg_sys::ExprContext,
    ) -> Option<Rows> {
        struct Restore(Option<(Parser, *mut dyn Feed)>);
        impl Drop for Restore {
            fn drop(&mut self) {
                READING.set(self.0);
            }
        }
        let _outer = Restore(READING.replace(Some((self, feed))));
        self.read_row(slot, context)
    }

    /// Reads a row into a virtual slot of the table. The current memory context is that of `context`'s row.
    pub fn read_row(self, slot: Slot, context: *mut pg_sys::ExprContext) -> Option<Rows> {
        // SAFETY: the state is open, and the slot's arrays are as long as its table needs.
        unsafe {
            let (state, slot) = (self.0, slot.raw());
            pg_sys::ExecClearTuple(slot);
            if !pg_sys::NextCopyFrom(state.cast(), context, (*slot).tts_values, (*slot).tts_isnull) {
                return None;
            }
            if !self.take_soft_error() {
                pg_sys::ExecStoreVirtualTuple(slot);
                return Some(Rows::InSlot);
            }
            let (skipped, limit) = ((*state).num_errors, (*state).opts.reject_limit);
            show(pg_sys::PROGRESS_COPY_TUPLES_SKIPPED, skipped);
            if limit > 0 && skipped > limit.cast_unsigned() {
                let message = format!("skipped more than REJECT_LIMIT ({limit}) rows due to data type incompatibility");
                raise_in_context(Code::ERRCODE_INVALID_TEXT_REPRESENTATION, message);
            }
            // The parser would name the skipped value in its next error, from memory that it may have freed.
            ((*state).cur_attname, (*state).cur_attval) = (null(), null());
            Some(Rows::Skipped)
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

    pub fn close(self) {
        // SAFETY: the state is open, and is not used again.
        unsafe { pg_sys::EndCopyFrom(self.0.cast()) }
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
