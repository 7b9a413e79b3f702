//! Writes to the file, program or client that PostgreSQL has opened for a COPY TO.

use std::io;

use doric_exec::export::Lines;
use pgrx::pg_sys;

use crate::copy::input::show;
use crate::pg::error::{Code, report};
use crate::pg::{self, version};

/// The most that PostgreSQL puts in a row of COPY.
const MAX_ROW_BYTES: usize = (1 << 30) - 2;
/// The size of messages to the client, where they need not be rows.
const MESSAGE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Destination(*mut version::CopyTo);

impl Destination {
    /// # Safety
    /// `copy` is running while the result is used.
    pub(super) unsafe fn of(copy: *mut version::CopyTo) -> Self {
        Self(copy)
    }

    /// Clients rely on a message for each row, and on the binary format's header being in the first.
    pub(super) fn send_lines(self, lines: &Lines) {
        let starts = std::iter::once(&0).chain(&lines.ends);
        let mut rows = starts.zip(&lines.ends).map(|(&start, &end)| &lines.bytes[start..end]);
        if lines.bytes.len() > MAX_ROW_BYTES && rows.clone().any(|row| row.len() > MAX_ROW_BYTES) {
            report(Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED, "row is too long for COPY")
                .detail("The limit is 1 GB.")
                .raise();
        }
        // SAFETY: the constructor's promise. The buffer has `len` bytes, which are copied before it is emptied.
        let mut first = unsafe {
            let unsent = (*self.0).unsent;
            let header = std::slice::from_raw_parts((*unsent).data.cast::<u8>(), (*unsent).len as usize).to_vec();
            pg_sys::resetStringInfo(unsent);
            header
        };
        let first_row = rows.next().unwrap_or_default();
        first.extend_from_slice(first_row);
        self.send(&first, std::iter::once(&first[..]));
        self.send(&lines.bytes[first_row.len()..], rows);
    }

    pub fn send_bytes(self, bytes: &[u8]) {
        self.send(bytes, bytes.chunks(MESSAGE_BYTES));
    }

    fn send<'a>(self, bytes: &[u8], messages: impl Iterator<Item = &'a [u8]>) {
        // SAFETY: the constructor's promise; the file is open.
        unsafe {
            let copy = &mut *self.0;
            if copy.file.is_null() {
                version::send_copy_data(messages);
            } else if libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), copy.file) != bytes.len() {
                refuse_write(copy, &io::Error::last_os_error());
            }
            copy.bytes_processed += bytes.len() as u64;
            show(pg_sys::PROGRESS_COPY_BYTES_PROCESSED, copy.bytes_processed);
        }
        pg::check_for_interrupts();
    }
}

/// A program that has left says more by its status than the broken pipe does.
unsafe fn refuse_write(copy: &version::CopyTo, error: &io::Error) -> ! {
    let number = error.raw_os_error().unwrap_or(libc::EIO);
    // SAFETY: the caller passes a COPY whose file is open. It is not used after the error.
    unsafe {
        if copy.is_program
            && number == libc::EPIPE
            && let status @ 1.. = pg_sys::ClosePipeStream(copy.file.cast())
        {
            report(
                Code::ERRCODE_EXTERNAL_ROUTINE_EXCEPTION,
                format!("program \"{}\" failed", pg::c_text(copy.filename)),
            )
            .detail(pg::c_text(pg_sys::wait_result_to_str(status)))
            .raise();
        }
        let code = if number == libc::ENOSPC { Code::ERRCODE_DISK_FULL } else { Code::ERRCODE_IO_ERROR };
        let (kind, cause) = (if copy.is_program { "program" } else { "file" }, pg::c_text(libc::strerror(number)));
        report(code, format!("could not write to COPY {kind}: {cause}")).raise()
    }
}
