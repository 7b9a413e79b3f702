//! Shares the server's threads evenly among the sessions that are running vectorized work.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

thread_local! {
    /// A query can call PostgreSQL, which runs another.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Counts this session among those at work, until it is dropped.
pub struct Turn(());

impl Turn {
    pub fn take() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            super::memory().working_sessions.fetch_add(1, Relaxed);
        }
        Self(())
    }

    /// The threads that each may use now, its own included.
    pub fn share() -> usize {
        (crate::settings::max_threads() / super::memory().working_sessions.load(Relaxed).max(1)).max(1)
    }

    /// For a process that exits without unwinding.
    pub fn leave() {
        if DEPTH.take() > 0 {
            super::memory().working_sessions.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if DEPTH.get() > 1 { DEPTH.set(DEPTH.get() - 1) } else { Self::leave() }
    }
}
