//! The bytes of a COPY FROM: from a file, a program or the client. PostgreSQL opens and closes them.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys;

use super::from::CopyFrom;
use crate::pg::error::{Code, raise_in_context};
use crate::pg::version::{self, CopyState};

/// The longest messages that the protocol allows.
const MAX_DATA_MESSAGE: c_int = 0x3fff_fffe;
const MAX_OTHER_MESSAGE: c_int = 10_000;
/// A message's type and length.
const MESSAGE_HEADER: usize = 5;

/// Updates a column of `pg_stat_progress_copy`.
pub fn show(column: u32, count: u64) {
    // SAFETY: the column is one of COPY's.
    unsafe { pg_sys::pgstat_progress_update_param(column as c_int, count.cast_signed()) }
}

#[derive(PartialEq)]
enum Origin {
    File,
    /// Or anything else that can keep a reader waiting.
    Pipe,
    Client,
}

enum End {
    Reached,
    /// Reading ahead has failed. The rows before may have errors of their own, which come first.
    Failed(Code, Vec<u8>),
}

pub struct Input {
    state: *mut CopyState,
    origin: Origin,
    bytes: u64,
    end: Option<End>,
}

/// Opens the statement's source, or `callback`, and starts to report progress.
pub fn begin(copy: &CopyFrom, options: *mut pg_sys::List, callback: pg_sys::copy_data_source_cb) -> *mut CopyState {
    let (table, pg_sys::CopyStmt { filename, is_program, attlist, .. }) = (copy.table.raw(), *copy.statement);
    // SAFETY: the statement has been checked, and its table is open.
    unsafe { pg_sys::BeginCopyFrom(copy.parse, table, null_mut(), filename, is_program, callback, attlist, options) }
        .cast()
}

impl Input {
    /// For a format that PostgreSQL does not know. A client is asked for binary data.
    pub fn open(copy: &CopyFrom) -> Self {
        unsafe extern "C-unwind" fn nothing(_: *mut c_void, _: c_int, _: c_int) -> c_int {
            0
        }
        // SAFETY: the state is new. Its text format reads nothing before the first row, which is never asked for.
        unsafe {
            let is_client =
                copy.statement.filename.is_null() && pg_sys::whereToSendOutput == pg_sys::CommandDest::DestRemote;
            let state = begin(copy, null_mut(), is_client.then_some(nothing));
            if is_client {
                (*state).opts.binary = true;
                version::ReceiveCopyBegin(state);
                show(pg_sys::PROGRESS_COPY_TYPE, pg_sys::PROGRESS_COPY_TYPE_PIPE.into());
            }
            Self::take_over(state)
        }
    }

    /// Goes on from where PostgreSQL has stopped reading.
    ///
    /// # Safety
    /// The state is from [`begin`], without a callback, and is ended only by [`Self::close`].
    pub unsafe fn take_over(state: *mut CopyState) -> Self {
        // SAFETY: the caller's promise. A source other than the client has an open file.
        unsafe {
            let mut status = std::mem::zeroed();
            let origin = match (*state).copy_src {
                CopyState::FROM_CLIENT => Origin::Client,
                _ if libc::fstat(libc::fileno((*state).copy_file), &raw mut status) == 0
                    && status.st_mode & libc::S_IFMT == libc::S_IFREG =>
                {
                    Origin::File
                }
                _ => Origin::Pipe,
            };
            let end = (*state).raw_reached_eof.then_some(End::Reached);
            Self { state, origin, bytes: (*state).bytes_processed, end }
        }
    }

    /// The descriptor, if the bytes are those of a file that can be read in any order.
    pub fn regular_file(&self) -> Option<c_int> {
        // SAFETY: the constructor's promise. Such an origin has an open file.
        (self.origin == Origin::File).then(|| unsafe { libc::fileno((*self.state).copy_file) })
    }

    /// The bytes that have been read.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Waits for some bytes, and appends up to `most`. Returns false at the end.
    pub fn read(&mut self, into: &mut Vec<u8>, most: usize) -> bool {
        let before = into.len();
        while into.len() == before {
            match &self.end {
                Some(End::Reached) => return false,
                Some(End::Failed(code, message)) => raise_in_context(*code, message),
                None => self.read_once(into, most, true),
            }
            crate::pg::check_for_interrupts();
        }
        self.count(into.len() - before);
        true
    }

    /// Appends what has arrived, until there are `length` bytes.
    pub fn read_ahead(&mut self, into: &mut Vec<u8>, length: usize) {
        let (before, mut last) = (into.len(), usize::MAX);
        into.reserve_exact(if self.end.is_none() { length.saturating_sub(before) } else { 0 });
        while self.end.is_none() && into.len() < length && into.len() != last {
            last = into.len();
            self.read_once(into, length - last, false);
        }
        self.count(into.len() - before);
    }

    fn count(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        show(pg_sys::PROGRESS_COPY_BYTES_PROCESSED, self.bytes);
    }

    fn read_once(&mut self, into: &mut Vec<u8>, most: usize, may_wait: bool) {
        // SAFETY: the constructor's promise. The state has a message or a file, as the origin says, and `fread` fills
        // the bytes that it counts.
        unsafe {
            if self.origin == Origin::Client {
                let message = (*self.state).fe_msgbuf;
                if (*message).cursor >= (*message).len && (may_wait || has_message_like((*message).len as usize)) {
                    self.end = receive(message);
                }
                let pg_sys::StringInfoData { data, len, cursor, .. } = &mut *message;
                let count = if self.end.is_none() { most.min((*len - *cursor) as usize) } else { 0 };
                into.extend_from_slice(std::slice::from_raw_parts(data.add(*cursor as usize).cast(), count));
                *cursor += count as c_int;
                return;
            }
            let file = (*self.state).copy_file;
            let count = match self.origin {
                Origin::File => most,
                // `fread` waits until it has all that it is asked for.
                _ => most.min(waiting_bytes(libc::fileno(file)).max(if may_wait { libc::PIPE_BUF } else { 0 })),
            };
            into.reserve(count);
            let read = libc::fread(into.as_mut_ptr().add(into.len()).cast(), 1, count, file);
            into.set_len(into.len() + read);
            if libc::ferror(file) != 0 {
                let cause =
                    crate::pg::c_text(libc::strerror(std::io::Error::last_os_error().raw_os_error().unwrap_or(0)));
                self.end =
                    Some(End::Failed(Code::ERRCODE_IO_ERROR, format!("could not read from COPY file: {cause}").into()));
            } else if read < count {
                self.end = Some(End::Reached);
            }
        }
    }

    /// Ignores the rest. A client must still send it, and may still fail the statement.
    pub fn skip_rest(&mut self) {
        while self.origin == Origin::Client && self.read(&mut Vec::new(), usize::MAX) {}
    }

    /// Raises an error if a program has failed.
    pub fn close(mut self) {
        self.skip_rest();
        // SAFETY: the constructor's promise. A program whose output was not all read may die of that.
        unsafe {
            (*self.state).raw_reached_eof = self.end.is_some();
            pg_sys::EndCopyFrom(self.state.cast());
        }
    }
}

fn waiting_bytes(descriptor: c_int) -> usize {
    let mut bytes: c_int = 0;
    // SAFETY: the request fills in an integer, or fails and leaves it.
    unsafe { libc::ioctl(descriptor, libc::FIONREAD, &raw mut bytes) };
    bytes.max(0) as usize
}

/// Whether a message of this length has arrived. Once begun, a message must be read to its end, and a client may pause
/// anywhere in one; the best guess at its length is that of the last.
fn has_message_like(length: usize) -> bool {
    // SAFETY: the session has a client.
    unsafe {
        let missing = (length + MESSAGE_HEADER).saturating_sub(version::pq_buffer_remaining_data() as usize);
        missing == 0 || version::client_socket().map_or(0, waiting_bytes) >= missing
    }
}

/// Reads the client's next message. Unless that is the end, `message` is left with its data.
unsafe fn receive(message: pg_sys::StringInfo) -> Option<End> {
    let lost = || {
        raise_in_context(
            Code::ERRCODE_CONNECTION_FAILURE,
            "unexpected EOF on client connection with an open transaction",
        )
    };
    // SAFETY: the caller passes a buffer, during a COPY from the client. A cancel in the middle of a message would
    // lose our place in the protocol; after an error, PostgreSQL resets the count that holds it off.
    unsafe {
        pg_sys::QueryCancelHoldoffCount += 1;
        version::pq_startmsgread();
        let kind = u8::try_from(version::pq_getbyte()).unwrap_or_else(|_| lost());
        let longest = match kind {
            b'd' => MAX_DATA_MESSAGE,
            b'c' | b'f' | b'H' | b'S' => MAX_OTHER_MESSAGE,
            _ => raise_in_context(
                Code::ERRCODE_PROTOCOL_VIOLATION,
                format!("unexpected message type 0x{kind:02X} during COPY from stdin"),
            ),
        };
        if version::pq_getmessage(message, longest) != 0 {
            lost();
        }
        pg_sys::QueryCancelHoldoffCount -= 1;
        match kind {
            b'd' => None,
            b'c' => Some(End::Reached),
            b'f' => {
                let reason = crate::pg::c_bytes(pg_sys::pq_getmsgstring(message));
                Some(End::Failed(Code::ERRCODE_QUERY_CANCELED, [b"COPY from stdin failed: ", reason].concat()))
            }
            // Flush and Sync mean nothing here.
            _ => {
                (*message).cursor = (*message).len;
                None
            }
        }
    }
}
