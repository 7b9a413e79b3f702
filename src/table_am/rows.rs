//! Fetches one row by its TID, for the executor or for an index.

use pgrx::pg_sys;

use super::{slot, store};
use crate::pg::relation::{Lock, Relation};
use crate::pg::slot::Slot;
use crate::pg::snapshot::Snapshot;
use crate::pg::{self, guard, memory, transaction};
use crate::rows::fetch::{self, Found, Origin};
use crate::store::tid::{id_of, tid_of};
use crate::store::{Directory, Store};

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.slot_callbacks = Some(slot_callbacks);
    routine.tuple_fetch_row_version = Some(fetch_version);
    routine.tuple_satisfies_snapshot = Some(satisfies_snapshot);
    routine.tuple_tid_valid = Some(tid_valid);
    routine.tuple_get_latest_tid = Some(latest_tid);
    routine.index_fetch_begin = Some(begin_fetching);
    routine.index_fetch_reset = Some(reset_fetching);
    routine.index_fetch_end = Some(end_fetching);
    routine.index_fetch_tuple = Some(fetch_for_index);
}

#[repr(C)]
struct Fetching {
    base: pg_sys::IndexFetchTableData,
    memory: memory::Context,
    /// Opened at the first row that is not known to have ended.
    directory: Option<Directory>,
}

impl Drop for Fetching {
    fn drop(&mut self) {
        pg::abandon(self.directory.take());
    }
}

fn find(
    store: Store,
    tid: pg_sys::ItemPointerData,
    snapshot: &Snapshot,
) -> Option<(Directory, crate::store::row::Row)> {
    let (id, directory) = (id_of(tid)?, Directory::open(store, Lock::Read));
    let row = fetch::find(&directory, id, Origin::Elsewhere, snapshot).row()?;
    Some((directory, row))
}

/// Whether ON CONFLICT may act on a row in a transaction that keeps one snapshot.
///
/// # Safety
/// `snapshot` is valid.
pub unsafe fn is_visible_or_own(table: Relation, tid: pg_sys::ItemPointerData, snapshot: pg_sys::Snapshot) -> bool {
    let is_own =
        || find(Store::of(table), tid, &Snapshot::any()).is_some_and(|found| transaction::is_own(found.1.xmin));
    // SAFETY: the caller's promise.
    find(Store::of(table), tid, &unsafe { Snapshot::borrowed(snapshot) }).is_some() || is_own()
}

unsafe extern "C-unwind" fn slot_callbacks(_relation: pg_sys::Relation) -> *const pg_sys::TupleTableSlotOps {
    slot::operations()
}

unsafe extern "C-unwind" fn fetch_version(
    relation: pg_sys::Relation,
    tid: pg_sys::ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut pg_sys::TupleTableSlot,
) -> bool {
    guard(|| {
        // SAFETY: the arguments are the callback's, and the slot is of our kind.
        let (store, tid, snapshot, slot) =
            unsafe { (store(relation), *tid, Snapshot::borrowed(snapshot), Slot::from_raw(slot)) };
        let values = match snapshot.kind() {
            pg_sys::SnapshotType::SNAPSHOT_ANY => {
                id_of(tid).and_then(|id| fetch::any_values(store, id, || Directory::open(store, Lock::Read)))
            }
            _ => find(store, tid, &snapshot).map(|(directory, row)| fetch::values(&directory, &row)),
        };
        values.map(|values| slot::store(store, &values, slot)).is_some()
    })
}

unsafe extern "C-unwind" fn satisfies_snapshot(
    relation: pg_sys::Relation,
    slot: *mut pg_sys::TupleTableSlot,
    snapshot: pg_sys::Snapshot,
) -> bool {
    // SAFETY: the arguments are the callback's.
    guard(|| unsafe { find(store(relation), (*slot).tts_tid, &Snapshot::borrowed(snapshot)).is_some() })
}

unsafe extern "C-unwind" fn tid_valid(scan: pg_sys::TableScanDesc, tid: pg_sys::ItemPointer) -> bool {
    // SAFETY: the arguments are the callback's.
    guard(|| unsafe { id_of(*tid).is_some() && store((*scan).rs_rd).table.blocks() > 0 })
}

unsafe extern "C-unwind" fn latest_tid(scan: pg_sys::TableScanDesc, tid: pg_sys::ItemPointer) {
    guard(|| {
        // SAFETY: the arguments are the callback's.
        unsafe {
            let (directory, snapshot) =
                (Directory::open(store((*scan).rs_rd), Lock::Read), Snapshot::borrowed((*scan).rs_snapshot));
            *tid = id_of(*tid).map_or(*tid, |id| tid_of(fetch::visible_version(&directory, id, &snapshot)));
        }
    })
}

unsafe extern "C-unwind" fn begin_fetching(rel: pg_sys::Relation) -> *mut pg_sys::IndexFetchTableData {
    guard(|| {
        let (base, memory) = (pg_sys::IndexFetchTableData { rel }, memory::Context::new());
        memory.run(|| memory::tie_to_context(Fetching { base, memory, directory: None })).cast()
    })
}

/// No pin is kept between rows.
unsafe extern "C-unwind" fn reset_fetching(_fetching: *mut pg_sys::IndexFetchTableData) {}

unsafe extern "C-unwind" fn end_fetching(fetching: *mut pg_sys::IndexFetchTableData) {
    guard(|| {
        // SAFETY: the state is ours, and is not used again.
        unsafe {
            let fetching = fetching.cast::<Fetching>();
            (*fetching).directory = None;
            (*fetching).memory.delete();
        }
    })
}

/// A unique check calls this with an index page locked, so it never waits for a transaction or writes.
unsafe extern "C-unwind" fn fetch_for_index(
    fetching: *mut pg_sys::IndexFetchTableData,
    tid: pg_sys::ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut pg_sys::TupleTableSlot,
    call_again: *mut bool,
    all_dead: *mut bool,
) -> bool {
    guard(|| {
        // SAFETY: the arguments are the callback's, and the state and the slot are of our kinds.
        unsafe {
            let Fetching { base, memory, directory } = &mut *fetching.cast();
            let (store, snapshot) = (store(base.rel), Snapshot::borrowed(snapshot));
            *call_again = false;
            let Some(id) = id_of(*tid) else { return false };
            snapshot.reset_if_dirty();
            let found = fetch::remembered(&store.cached(), id, &snapshot).unwrap_or_else(|| {
                fetch::find(
                    directory.get_or_insert_with(|| memory.run(|| Directory::open(store, Lock::Read))),
                    id,
                    Origin::Index,
                    &snapshot,
                )
            });
            all_dead.as_mut().into_iter().for_each(|all_dead| *all_dead = found.is_dead_to_all(store));
            let (Found::Row(row), Some(directory)) = (found, directory) else { return false };
            slot::store(store, &fetch::values(directory, &row), Slot::from_raw(slot));
            true
        }
    })
}
