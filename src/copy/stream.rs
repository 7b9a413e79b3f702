//! The input that has been read ahead and has not become rows. PostgreSQL's parser can read from any line in it.

use std::ops::Range;
use std::sync::Arc;

use doric_copy::{Chunk, Chunks, Format};

use super::input::Input;
use super::parser::Feed;
use crate::settings;

/// A chunk and its columns stay in a processor's own cache. A longer line is left to PostgreSQL.
const MAX_CHUNK_BYTES: usize = 256 << 10;
/// The chunks that are kept ready for each thread.
const CHUNKS_AHEAD: usize = 4;
/// The share of `doric.work_mem` that all chunks may take, before they are parsed.
const MEMORY_SHARE: usize = 16;

pub struct Stream {
    pub input: Input,
    chunks: Chunks,
    /// What follows the chunks. It starts with a line.
    tail: Vec<u8>,
    /// Where the parser is, from the start of the first chunk, and the end of its line if that is known.
    fed: Range<usize>,
    most_chunks: usize,
    chunk_bytes: usize,
}

impl Stream {
    /// `tail` has been read from the input already.
    pub fn new(input: Input, tail: Vec<u8>, format: Format) -> Self {
        crate::hooks::stop_threads_at_exit();
        let most_chunks = settings::threads() * CHUNKS_AHEAD;
        let chunk_bytes = (settings::work_mem() / MEMORY_SHARE / most_chunks).min(MAX_CHUNK_BYTES);
        Self { input, chunks: Chunks::new(format, settings::threads() - 1), tail, fed: 0..0, most_chunks, chunk_bytes }
    }

    /// The next lines, or `None` if no whole one has arrived. This never waits for input.
    pub fn first_chunk(&mut self) -> Option<Arc<Chunk>> {
        while self.chunks.iter().len() < self.most_chunks {
            self.input.read_ahead(&mut self.tail, self.chunk_bytes);
            let is_due = self.tail.len() >= self.chunk_bytes || self.chunks.iter().len() == 0;
            if !(is_due && self.chunks.push(&mut self.tail)) {
                break;
            }
        }
        self.chunks.first()
    }

    pub fn drop_first_chunk(&mut self) {
        self.chunks.drop_first();
    }

    /// Has the parser start with these bytes of the first chunk. It reads past them only to word an error.
    pub fn feed_line(&mut self, line: Range<usize>) {
        self.fed = line;
    }

    /// When there is no chunk, has the parser read on for as long as it needs.
    pub fn feed_tail(&mut self) {
        self.fed = 0..0;
    }

    /// Ends [`Self::feed_tail`], with what the parser was given and has not used.
    pub fn take_back(&mut self, unread: Vec<u8>) {
        self.tail.splice(..self.fed.start, unread);
    }
}

impl Feed for Stream {
    fn give(&mut self, most: usize) -> &[u8] {
        let in_chunks: usize = self.chunks.iter().map(|chunk| chunk.bytes.len()).sum();
        if self.fed.start == in_chunks + self.tail.len() {
            self.tail.clear();
            self.fed = in_chunks..0;
            self.input.read(&mut self.tail, most);
        }
        let (mut skipped, most) = (self.fed.start, if self.fed.is_empty() { most } else { most.min(self.fed.len()) });
        for piece in self.chunks.iter().map(|chunk| &chunk.bytes).chain([&self.tail]) {
            if skipped < piece.len() {
                let given = &piece[skipped..piece.len().min(skipped + most)];
                self.fed.start += given.len();
                return given;
            }
            skipped -= piece.len();
        }
        &[]
    }

    fn bytes_read(&self) -> u64 {
        self.input.bytes()
    }
}
