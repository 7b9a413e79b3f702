//! The allocator for doric's own memory. Vectors are made and freed by the million, on several threads.

use std::cell::Cell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Less than this is kept for the next job, which saves it from faulting the pages in again.
const MUCH: usize = 128 << 20;

thread_local!(static USED_MUCH: Cell<bool> = const { Cell::new(false) });

/// Notes that a job has held this many bytes.
pub fn note_use(bytes: usize) {
    USED_MUCH.set(USED_MUCH.get() || bytes >= MUCH);
}

/// Gives freed memory back to the system after a large job. An idle backend would otherwise keep it.
pub fn release_after_heavy_use() {
    if USED_MUCH.take() {
        // SAFETY: it touches only memory that is free.
        unsafe { libmimalloc_sys::mi_collect(true) };
    }
}
