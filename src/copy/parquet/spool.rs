//! A Parquet file is read from its end, so one that comes from the client or a program is first written to a
//! temporary file. That counts against `temp_file_limit`, and goes with an abort.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

use pgrx::pg_sys;

use crate::copy::input::Input;
use crate::pg::error::{Code, report};

const CHUNK_BYTES: usize = 1 << 20;

pub struct Spool(pg_sys::File);

fn refuse(action: &str, error: &io::Error) -> ! {
    let code =
        if error.kind() == io::ErrorKind::StorageFull { Code::ERRCODE_DISK_FULL } else { Code::ERRCODE_IO_ERROR };
    report(code, format!("could not {action} for COPY: {error}")).raise()
}

/// A handle that threads may use, and that PostgreSQL will not close behind their backs.
unsafe fn duplicate(descriptor: i32) -> File {
    // SAFETY: the caller passes an open descriptor.
    let own = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
    own.unwrap_or_else(|error| refuse("open a file", &error)).into()
}

impl Spool {
    /// The input as a file, and its temporary copy if it needed one.
    pub fn unless_seekable(input: &mut Input) -> (File, Option<Self>) {
        if let Some(descriptor) = input.regular_file() {
            // SAFETY: the input is open.
            return (unsafe { duplicate(descriptor) }, None);
        }
        // SAFETY: the file is ours until it is closed, and each write is of bytes that the chunk has. A write, even
        // an empty one, leaves it with a descriptor.
        unsafe {
            pg_sys::PrepareTempTablespaces();
            let (file, mut chunk, mut length, mut has_more) = (pg_sys::OpenTemporaryFile(false), Vec::new(), 0, true);
            while has_more {
                chunk.clear();
                while has_more && chunk.len() < CHUNK_BYTES {
                    has_more = input.read(&mut chunk, CHUNK_BYTES);
                }
                let event = pg_sys::WaitEventIO::WAIT_EVENT_COPY_FILE_WRITE;
                if pg_sys::FileWrite(file, chunk.as_ptr().cast(), chunk.len(), length, event) != chunk.len() as isize {
                    refuse("write to a temporary file", &io::Error::last_os_error());
                }
                length += chunk.len() as i64;
            }
            (duplicate(pg_sys::FileGetRawDesc(file)), Some(Self(file)))
        }
    }

    pub fn close(self) {
        // SAFETY: the file is ours, and is closed once.
        unsafe { pg_sys::FileClose(self.0) }
    }
}
