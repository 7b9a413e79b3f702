//! The slots of doric tables: virtual ones that also know their row, and so its system columns.

use once_cell::sync::Lazy;
use pgrx::pg_sys::{self, Datum, TupleTableSlot};

use crate::pg::error::{Code, report};
use crate::pg::guard;
use crate::pg::relation::{Lock, OpenRelation};
use crate::pg::slot::Slot;
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Standing};
use crate::rows::{Marker, fetch};
use crate::store::row::{Row, Values};
use crate::store::{Directory, Store};
use crate::write::definition::Definition;

#[repr(C)]
struct RowSlot {
    base: pg_sys::VirtualTupleTableSlot,
    /// A row that replaces one which this transaction had locked. Heap carries that lock over, and programs test
    /// `xmax` in RETURNING to tell an upsert's updates from its inserts.
    locked_row: Option<u64>,
}

static OPERATIONS: Lazy<pg_sys::TupleTableSlotOps> = Lazy::new(|| pg_sys::TupleTableSlotOps {
    base_slot_size: size_of::<RowSlot>(),
    getsysattr: Some(system_column),
    is_current_xact_tuple: Some(is_own_row),
    copyslot: Some(copy),
    copy_heap_tuple: Some(to_heap_tuple),
    ..*virtual_operations()
});

fn virtual_operations() -> &'static pg_sys::TupleTableSlotOps {
    // SAFETY: they are constant.
    unsafe { &pg_sys::TTSOpsVirtual }
}

pub fn operations() -> *const pg_sys::TupleTableSlotOps {
    &raw const *OPERATIONS
}

/// # Safety
/// `slot` is valid, and nothing else refers to it while the result is used.
unsafe fn ours<'a>(slot: *mut TupleTableSlot) -> Option<&'a mut RowSlot> {
    // SAFETY: the caller's promise, and the operations say what kind of slot it is.
    unsafe { ((*slot).tts_ops == operations()).then(|| &mut *slot.cast()) }
}

pub fn identify(slot: Slot, table: pg_sys::Oid, id: Option<u64>, was_locked: bool) {
    slot.identify(table, id);
    // SAFETY: a `Slot` is valid.
    unsafe { ours(slot.raw()) }.into_iter().for_each(|own| own.locked_row = id.filter(|_| was_locked));
}

/// Gives a slot of the table's row type its own copy of a row.
pub fn store(store: Store, values: &Values, slot: Slot) {
    Definition::of(store.table).show(&values.batch, values.row, slot);
    slot.materialize();
    identify(slot, store.table.oid(), Some(values.place.id), false);
}

/// Runs `work` on the stored row that a slot holds, if it holds one.
fn with_row<R>(slot: Slot, work: impl FnOnce(&Directory, Row) -> R) -> Option<R> {
    // SAFETY: a `Slot` is valid.
    let (id, table) = (slot.id()?, OpenRelation::open(unsafe { (*slot.raw()).tts_tableOid }, Lock::Held));
    let directory = Directory::open(Store::of(*table), Lock::Read);
    fetch::any_version(&directory, id).map(|row| work(&directory, row))
}

/// A row's `xmin` is that of the compaction which last moved it, if one has.
unsafe extern "C-unwind" fn system_column(slot: *mut TupleTableSlot, column: i32, is_null: *mut bool) -> Datum {
    guard(|| {
        // SAFETY: the slot is ours, and the other arguments are the callback's.
        let (locked_row, slot) = unsafe {
            *is_null = false;
            (ours(slot).and_then(|own| own.locked_row), Slot::from_raw(slot))
        };
        let value = with_row(slot, |directory, row| match column {
            pg_sys::MinTransactionIdAttributeNumber => row.xmin.into_inner(),
            pg_sys::MaxTransactionIdAttributeNumber if locked_row == Some(row.id) => {
                transaction::current_xid().into_inner()
            }
            pg_sys::MaxTransactionIdAttributeNumber => {
                let holds =
                    Marker::new(directory.view(&Snapshot::of_statement()).state.clone()).holds(directory, row.id);
                let strongest =
                    holds.iter().filter(|hold| hold.standing != Standing::Aborted).max_by_key(|hold| hold.act);
                strongest.map_or(0, |hold| hold.xid.into_inner())
            }
            _ => row.own_command.unwrap_or(0),
        });
        value.map(Datum::from).unwrap_or_else(|| {
            report(Code::ERRCODE_FEATURE_NOT_SUPPORTED, "cannot retrieve a system column in this context").raise()
        })
    })
}

/// Foreign keys check such a row again when it is updated.
unsafe extern "C-unwind" fn is_own_row(slot: *mut TupleTableSlot) -> bool {
    // SAFETY: the slot is the callback's.
    guard(|| with_row(unsafe { Slot::from_raw(slot) }, |_, row| transaction::is_own(row.xmin)).unwrap_or(true))
}

// These two own nothing, so an error may pass through them unguarded.

unsafe extern "C-unwind" fn copy(target: *mut TupleTableSlot, source: *mut TupleTableSlot) {
    // SAFETY: both slots are the callback's, and ours start as virtual ones.
    unsafe {
        virtual_operations().copyslot.inspect(|copy| copy(target, source));
        if ours(source).is_some() {
            ((*target).tts_tid, (*target).tts_tableOid) = ((*source).tts_tid, (*source).tts_tableOid);
        }
    }
}

unsafe extern "C-unwind" fn to_heap_tuple(slot: *mut TupleTableSlot) -> pg_sys::HeapTuple {
    // SAFETY: the slot is the callback's, and the tuple is new.
    unsafe {
        let tuple = virtual_operations().copy_heap_tuple.map_or(std::ptr::null_mut(), |copy| copy(slot));
        ((*tuple).t_self, (*tuple).t_tableOid) = ((*slot).tts_tid, (*slot).tts_tableOid);
        tuple
    }
}
