//! Pieces of the input that are parsed ahead, by whichever thread is free, and are taken in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use doric_exec::threads;
use once_cell::sync::OnceCell;

use crate::{Format, Parsed};

/// Whole lines. It owns all that parsing touches, so it can be dropped at any time.
pub struct Chunk {
    pub bytes: Vec<u8>,
    format: Arc<Format>,
    is_claimed: AtomicBool,
    parsed: OnceCell<Parsed>,
}

impl Chunk {
    /// Waits if another thread is parsing it.
    pub fn parsed(&self) -> &Parsed {
        self.parsed.get_or_init(|| self.format.parse(&self.bytes))
    }

    fn parse_unless_claimed(&self) {
        if !self.is_claimed.swap(true, Relaxed) {
            self.parsed();
        }
    }
}

pub struct Chunks {
    format: Arc<Format>,
    queue: VecDeque<Arc<Chunk>>,
    helpers: usize,
}

impl Chunks {
    pub fn new(format: Format, helpers: usize) -> Self {
        Self { format: Arc::new(format), queue: VecDeque::new(), helpers }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Chunk> {
        self.queue.iter().map(|chunk| &**chunk)
    }

    /// Makes a chunk of the whole lines at the start of `bytes`, if there are any, and leaves the rest there.
    pub fn push(&mut self, bytes: &mut Vec<u8>) -> bool {
        let length = self.format.whole_lines(bytes);
        if length == 0 {
            return false;
        }
        let rest = bytes.split_off(length);
        let (bytes, (is_claimed, parsed)) = (std::mem::replace(bytes, rest), Default::default());
        let chunk = Arc::new(Chunk { bytes, format: self.format.clone(), is_claimed, parsed });
        // The caller is about to want the first, so a short input starts no thread.
        if !self.queue.is_empty() {
            let chunk = Arc::downgrade(&chunk);
            threads::offer(self.helpers, move || _ = chunk.upgrade().inspect(|chunk| chunk.parse_unless_claimed()));
        }
        self.queue.push_back(chunk);
        true
    }

    /// The oldest chunk. While a helper is parsing that, this thread parses later ones.
    pub fn first(&self) -> Option<Arc<Chunk>> {
        let first = self.queue.front()?;
        self.iter().take_while(|_| first.parsed.get().is_none()).for_each(Chunk::parse_unless_claimed);
        Some(first.clone())
    }

    pub fn drop_first(&mut self) {
        self.queue.pop_front();
    }
}
