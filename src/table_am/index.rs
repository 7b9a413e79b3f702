//! Builds indexes, and tells them which entries are dead.

use std::ffi::c_void;
use std::ptr::null_mut;

use doric_columns::Batch;
use pgrx::pg_sys::{self, Datum};
use roaring::RoaringTreemap;

use super::store;
use crate::pg::error::unsupported;
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Lock, Relation};
use crate::pg::slot::Slot;
use crate::pg::snapshot::Snapshot;
use crate::pg::{self, guard, transaction};
use crate::rows::fetch;
use crate::store::contents::Contents;
use crate::store::tid::{id_of, tid_of};
use crate::store::{Directory, Store};
use crate::write::definition::Definition;

const MAX_COLUMNS: usize = pg_sys::INDEX_MAX_KEYS as usize;

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.index_build_range_scan = Some(build);
    routine.index_validate_scan = Some(validate);
    routine.index_delete_tuples = Some(find_dead_entries);
}

/// Row ids are too dense for the bitmaps that such an index returns.
pub fn refuse_bitmap_only(method: &str) -> ! {
    unsupported(format!("a {method} index on a doric table is"))
        .hint("Use a B-tree, hash, GiST or SP-GiST index.")
        .raise()
}

/// Computes an index's entries from batches whose last column is the row id.
struct Entries {
    slot: Slot,
    table: pg_sys::Oid,
    about: *mut pg_sys::IndexInfo,
    predicate: *mut pg_sys::ExprState,
    /// Only the columns that the index needs.
    fields: Vec<doric_columns::Field>,
    filler: crate::datum::SlotFiller,
    executor: Executor,
}

impl Entries {
    /// # Safety
    /// `about` describes an index of the table, and outlives the result.
    unsafe fn new(store: Store, about: *mut pg_sys::IndexInfo) -> Self {
        let (executor, definition) = (Executor::new(), Definition::of(store.table));
        // SAFETY: the caller's promise.
        let (predicate, about_ref) =
            unsafe { (pg_sys::ExecPrepareQual((*about).ii_Predicate, executor.raw()), &*about) };
        let in_expressions =
            [about_ref.ii_Expressions, about_ref.ii_Predicate].into_iter().filter_map(|list| pg::node::Node::at(list));
        let mut needed: Vec<i16> =
            in_expressions.flat_map(pg::node::Node::find_all::<pg_sys::Var>).map(|var| var.varattno).collect();
        needed.extend(
            about_ref.ii_IndexAttrNumbers[..about_ref.ii_NumIndexAttrs as usize].iter().filter(|&&number| number != 0),
        );
        let (slot, (fields, filler)) = (executor.new_slot(store.table.descriptor()), definition.some_columns(&needed));
        Self { slot, table: store.table.oid(), about, predicate, fields, filler, executor }
    }

    fn for_each(
        &mut self,
        batch: &Batch,
        mut wanted: impl FnMut(u64) -> bool,
        mut visit: impl FnMut(pg_sys::ItemPointer, *mut Datum, *mut bool),
    ) {
        let (mut values, mut nulls, estate) = ([Datum::null(); MAX_COLUMNS], [false; MAX_COLUMNS], self.executor.raw());
        let ids = batch.columns[self.fields.len()].ints().iter().map(|id| id.cast_unsigned());
        for (row, id) in ids.enumerate().filter(|own| wanted(own.1)) {
            pg::check_for_interrupts();
            self.slot.fill(&mut self.filler, batch.columns.iter().map(|column| column.get(row)));
            self.slot.identify(self.table, Some(id));
            // SAFETY: the constructor's promise, and the slot holds the columns that the index needs.
            unsafe {
                let context = self.executor.row_context();
                pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
                (*context).ecxt_scantuple = self.slot.raw();
                if self.predicate.is_null() || pg_sys::ExecQual(self.predicate, context) {
                    pg_sys::FormIndexDatum(
                        self.about,
                        self.slot.raw(),
                        estate,
                        values.as_mut_ptr(),
                        nulls.as_mut_ptr(),
                    );
                    visit(&mut tid_of(id), values.as_mut_ptr(), nulls.as_mut_ptr());
                }
            }
        }
    }

    /// Visits the entries of the live rows that pass `wanted`, and returns the number of live rows.
    fn for_each_live(
        &mut self,
        contents: &Contents,
        mut wanted: impl FnMut(u64) -> bool,
        mut visit: impl FnMut(pg_sys::ItemPointer, *mut Datum, *mut bool),
    ) -> f64 {
        for (index, part) in contents.parts.iter().enumerate() {
            self.for_each(
                &contents.rows_with_ids(index, &self.fields, &part.live_positions()),
                &mut wanted,
                &mut visit,
            );
        }
        contents.live_rows() as f64
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        // SAFETY: the constructor's promise. The states were in our executor's memory.
        pg::unless_unwinding(|| unsafe {
            ((*self.about).ii_ExpressionsState, (*self.about).ii_PredicateState) = (null_mut(), null_mut())
        });
    }
}

#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
unsafe extern "C-unwind" fn build(
    relation: pg_sys::Relation,
    index: pg_sys::Relation,
    about: *mut pg_sys::IndexInfo,
    _allow_sync: bool,
    _any_visible: bool,
    _progress: bool,
    _first_block: u32,
    _blocks: u32,
    callback: pg_sys::IndexBuildCallback,
    state: *mut c_void,
    scan: pg_sys::TableScanDesc,
) -> f64 {
    guard(|| {
        // SAFETY: the arguments are the callback's. A scan that is passed in is ours to end.
        unsafe {
            if (*(*index).rd_indam).amgettuple.is_none() {
                refuse_bitmap_only(&pg::c_text(pg_sys::get_am_name((*(*index).rd_rel).relam)));
            }
            let store = store(relation);
            crate::write::pending::flush_table(store.table.oid());
            let add = |is_alive| {
                move |tid, values, nulls| {
                    callback.inspect(|add| {
                        pg_sys::ffi::pg_guard_ffi_boundary(|| add(index, tid, values, nulls, is_alive, state))
                    });
                }
            };
            let given = scan.as_ref().map(|scan| Snapshot::borrowed(scan.rs_snapshot)).filter(Snapshot::is_mvcc);
            let takes_ended_rows = given.is_none() && !(*about).ii_Concurrent;
            let (mut entries, mut ids) = (Entries::new(store, about), RoaringTreemap::new());
            let snapshot = given.unwrap_or_else(Snapshot::latest);
            let rows = entries.for_each_live(
                &Contents::load(store, &snapshot),
                |id| !takes_ended_rows || ids.insert(id),
                add(true),
            );
            // An older snapshot may use the index too.
            if takes_ended_rows {
                let (directory, fields) = (Directory::open(store, Lock::Read), entries.fields.clone());
                let visit = |batch: Batch| entries.for_each(&batch, |_| true, add(false));
                directory.visit_remembered_rows(transaction::horizon(store.table), &fields, |id| ids.insert(id), visit);
            }
            if !scan.is_null() {
                pg_sys::table_endscan(scan);
            }
            rows
        }
    })
}

/// The last step of CREATE INDEX CONCURRENTLY adds the rows that the index lacks.
unsafe extern "C-unwind" fn validate(
    relation: pg_sys::Relation,
    index: pg_sys::Relation,
    about: *mut pg_sys::IndexInfo,
    snapshot: pg_sys::Snapshot,
    state: *mut pg_sys::ValidateIndexState,
) {
    guard(|| {
        // SAFETY: the arguments are the callback's. The sort holds TIDs as a block number above a 16-bit offset.
        unsafe {
            let (store, state) = (store(relation), &mut *state);
            if crate::index::method_of(Relation::from_raw(index)).is_some() {
                state.htups = crate::index::upkeep::build(store.table, Relation::from_raw(index)) as f64;
                return;
            }
            let (mut indexed, mut datum, mut is_null, mut tid) =
                (RoaringTreemap::new(), Datum::null(), false, Default::default());
            while pg_sys::tuplesort_getdatum(state.tuplesort, true, false, &raw mut datum, &raw mut is_null, null_mut())
            {
                pgrx::itemptr::item_pointer_set_all(&mut tid, (datum.value() >> 16) as u32, datum.value() as u16);
                indexed.extend(id_of(tid));
            }
            let check = match (*about).ii_Unique {
                true => pg_sys::IndexUniqueCheck::UNIQUE_CHECK_YES,
                false => pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO,
            };
            let add = |tid, values, nulls| {
                pg_sys::index_insert(index, values, nulls, tid, relation, check, false, about);
                state.tups_inserted += 1.0;
            };
            let contents = Contents::load(store, &Snapshot::borrowed(snapshot));
            state.htups = Entries::new(store, about).for_each_live(&contents, |id| !indexed.contains(id), add);
        }
    })
}

/// Looking a row up costs far more than it does in heap, so only the entries that seem to be versions are looked up.
unsafe extern "C-unwind" fn find_dead_entries(
    relation: pg_sys::Relation,
    request: *mut pg_sys::TM_IndexDeleteOp,
) -> pg_sys::TransactionId {
    guard(|| {
        // SAFETY: the arguments are the callback's, and each entry names its status.
        let (store, request) = unsafe { (store(relation), &mut *request) };
        let (directory, snapshot) = (Directory::open(store, Lock::Read), Snapshot::latest());
        let mut has_dead = !request.bottomup;
        // A job has only just deleted the versions that it comes across.
        let count = if request.bottomup && crate::jobs::is_working() { 0 } else { request.ndeltids as usize };
        for at in 0..count {
            // SAFETY: as above.
            let (tid, status) = unsafe {
                ((*request.deltids.add(at)).tid, &mut *request.status.add((*request.deltids.add(at)).id as usize))
            };
            let Some(id) = id_of(tid).filter(|_| !status.knowndeletable) else { continue };
            let look_up = || status.promising.then(|| fetch::find(&directory, id, fetch::Origin::Index, &snapshot));
            let found = fetch::remembered(&directory.cached, id, &snapshot).or_else(look_up);
            status.knowndeletable = found.is_some_and(|found| found.is_dead_to_all(store));
            has_dead |= status.knowndeletable;
        }
        // An index takes a list that is not empty to have something dead in it.
        request.ndeltids *= i32::from(has_dead);
        // Standbys must drop the snapshots that might still see any of these rows.
        transaction::before(transaction::horizon(store.table))
    })
}
