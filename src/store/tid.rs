//! A row's id is its TID.

use pgrx::itemptr::{item_pointer_get_both, item_pointer_set_all};
use pgrx::pg_sys::ItemPointerData;

/// Offsets run from 1 to this; an index tuple has room for no greater one.
const OFFSETS: u64 = 2047;

pub fn tid_of(id: u64) -> ItemPointerData {
    let mut tid = ItemPointerData::default();
    item_pointer_set_all(&mut tid, (id / OFFSETS) as u32, (id % OFFSETS) as u16 + 1);
    tid
}

pub fn id_of(tid: ItemPointerData) -> Option<u64> {
    let (block, offset) = item_pointer_get_both(tid);
    (1..=OFFSETS).contains(&offset.into()).then(|| u64::from(block) * OFFSETS + u64::from(offset) - 1)
}
