//! The table access method. Its callbacks convert their arguments and call safe code.
//!
//! Each callback may assume what `tableam.h` promises: the relation is open and locked as the operation needs.

mod analyze;
mod files;
pub mod index;
mod modify;
mod refused;
mod rows;
mod sample;
mod scan;
pub mod slot;
mod vacuum;

use once_cell::sync::Lazy;
use pgrx::pg_sys;

pub use self::rows::is_visible_or_own;
use crate::pg::relation::Relation;
use crate::store::Store;

static ROUTINE: Lazy<pg_sys::TableAmRoutine> = Lazy::new(|| {
    // SAFETY: heap's routine is static.
    let heap = unsafe { &*pg_sys::GetHeapamTableAmRoutine() };
    let mut routine = pg_sys::TableAmRoutine {
        type_: pg_sys::NodeTag::T_TableAmRoutine,
        // Files are made, moved and measured as heap's are: an empty file is an empty table.
        relation_set_new_filelocator: heap.relation_set_new_filelocator,
        relation_copy_data: heap.relation_copy_data,
        relation_size: heap.relation_size,
        ..Default::default()
    };
    [
        analyze::install,
        files::install,
        index::install,
        modify::install,
        refused::install,
        rows::install,
        sample::install,
        scan::install,
        vacuum::install,
    ]
    .iter()
    .for_each(|install| install(&mut routine));
    routine
});

pub fn routine() -> &'static pg_sys::TableAmRoutine {
    &ROUTINE
}

/// # Safety
/// `relation` is one that a callback was given.
unsafe fn store(relation: pg_sys::Relation) -> Store {
    // SAFETY: the caller's promise.
    Store::of(unsafe { Relation::from_raw(relation) })
}
