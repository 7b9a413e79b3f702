//! Inserts rows, and fetches one by its TID.

use pgrx::pg_sys;

use super::scan::RowReader;
use super::store;
use crate::pg::guard;
use crate::pg::snapshot::Snapshot;
use crate::store::Store;
use crate::store::fetch::id_of;
use crate::write::pending;

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.slot_callbacks = Some(slot_callbacks);
    routine.tuple_insert = Some(insert);
    routine.multi_insert = Some(insert_many);
    routine.finish_bulk_insert = Some(finish_bulk_insert);
    routine.tuple_fetch_row_version = Some(fetch_version);
    routine.tuple_satisfies_snapshot = Some(satisfies_snapshot);
    routine.tuple_tid_valid = Some(tid_valid);
    routine.tuple_get_latest_tid = Some(latest_tid);
}

fn fetch(
    store: Store,
    tid: pg_sys::ItemPointerData,
    fields: &[doric_columns::Field],
    snapshot: &Snapshot,
) -> Option<doric_columns::Batch> {
    pending::flush_table(store.table.oid());
    let id = id_of(tid)?;
    if snapshot.is_mvcc() {
        return store.fetch(id, fields, snapshot, false);
    }
    // Other kinds of snapshot can see both or neither side of a compaction. The caller got the TID from its
    // statement's snapshot or from its own insert, so one of these two finds the row.
    let even_deleted = snapshot.raw() == Snapshot::any().raw();
    let in_statement =
        Snapshot::of_statement().filter(|_| even_deleted).and_then(|snapshot| store.fetch(id, fields, &snapshot, true));
    in_statement.or_else(|| store.fetch(id, fields, &Snapshot::latest(), even_deleted))
}

unsafe extern "C-unwind" fn slot_callbacks(_relation: pg_sys::Relation) -> *const pg_sys::TupleTableSlotOps {
    &raw const pg_sys::TTSOpsVirtual
}

unsafe extern "C-unwind" fn insert(
    relation: pg_sys::Relation,
    slot: *mut pg_sys::TupleTableSlot,
    command: pg_sys::CommandId,
    _flags: i32,
    _bulk: *mut pg_sys::BulkInsertStateData,
) {
    guard(|| {
        // SAFETY: the slot holds a row of the relation.
        unsafe { pending::insert(store(relation).table, slot, command) }
    })
}

unsafe extern "C-unwind" fn insert_many(
    relation: pg_sys::Relation,
    slots: *mut *mut pg_sys::TupleTableSlot,
    count: i32,
    command: pg_sys::CommandId,
    _flags: i32,
    _bulk: *mut pg_sys::BulkInsertStateData,
) {
    guard(|| {
        // SAFETY: there are `count` slots, and each holds a row of the relation.
        (0..count as usize)
            .for_each(|index| unsafe { pending::insert(store(relation).table, *slots.add(index), command) });
    })
}

unsafe extern "C-unwind" fn finish_bulk_insert(relation: pg_sys::Relation, _flags: i32) {
    guard(|| {
        // SAFETY: the relation is the callback's.
        let store = unsafe { store(relation) };
        store.ensure_directory();
        pending::finish_statement(|table| table == store.table.oid());
        crate::ddl::note_rewritten(store.table);
    })
}

unsafe extern "C-unwind" fn fetch_version(
    relation: pg_sys::Relation,
    tid: pg_sys::ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut pg_sys::TupleTableSlot,
) -> bool {
    guard(|| {
        // SAFETY: the arguments are the callback's, and the slot is of our kind.
        unsafe {
            let (store, mut reader) = (store(relation), RowReader::new(slot));
            fetch(store, *tid, &reader.fields, &Snapshot::borrowed(snapshot))
                .map(|row| reader.store(store, &row, 0, slot))
                .is_some()
        }
    })
}

unsafe extern "C-unwind" fn satisfies_snapshot(
    relation: pg_sys::Relation,
    slot: *mut pg_sys::TupleTableSlot,
    snapshot: pg_sys::Snapshot,
) -> bool {
    guard(|| {
        // SAFETY: the arguments are the callback's.
        unsafe { fetch(store(relation), (*slot).tts_tid, &[], &Snapshot::borrowed(snapshot)).is_some() }
    })
}

unsafe extern "C-unwind" fn tid_valid(_scan: pg_sys::TableScanDesc, tid: pg_sys::ItemPointer) -> bool {
    guard(|| {
        // SAFETY: the pointer is the callback's.
        id_of(unsafe { *tid }).is_some()
    })
}

/// No row links to a later version.
unsafe extern "C-unwind" fn latest_tid(_scan: pg_sys::TableScanDesc, _tid: pg_sys::ItemPointer) {}
