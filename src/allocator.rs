//! The allocator for doric's own memory. Vectors are made and freed by the million, on several threads.

use std::cell::Cell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

thread_local!(static USED_MUCH: Cell<bool> = const { Cell::new(false) });

pub fn note_heavy_use() {
    USED_MUCH.set(true);
}

/// Gives freed memory back to the system after a large job. An idle backend would otherwise keep it.
pub fn release_after_heavy_use() {
    if USED_MUCH.take() {
        // SAFETY: it touches only memory that is free.
        unsafe { libmimalloc_sys::mi_collect(true) };
    }
}
