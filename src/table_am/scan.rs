//! Row-at-a-time scans, for all that is not a vectorized query: COPY TO, rewrites, samples.

use doric_columns::{Batch, Field};
use pgrx::pg_sys;

use super::sample::Sampling;
use crate::datum::SlotFiller;
use crate::pg::guard;
use crate::pg::memory;
use crate::pg::relation::Descriptor;
use crate::pg::slot::Slot;
use crate::pg::snapshot::Snapshot;
use crate::store::Store;
use crate::store::contents::Contents;

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.scan_begin = Some(begin);
    routine.scan_end = Some(end);
    routine.scan_rescan = Some(rescan);
    routine.scan_getnextslot = Some(next);
}

#[repr(C)]
pub struct ScanState {
    pub base: pg_sys::TableScanDescData,
    memory: memory::Context,
    /// Made at the first row, when the slot tells the columns.
    pub cursor: Option<Cursor>,
    /// How many blocks ANALYZE picked.
    pub sampled_blocks: usize,
    sampling: Option<Sampling>,
}

/// Reads rows into slots. Columns are decoded as the slot describes them, which in a rewrite differs from the table.
pub struct RowReader {
    pub fields: Vec<Field>,
    filler: SlotFiller,
}

pub struct Cursor {
    pub contents: Contents,
    pub reader: RowReader,
    /// For each part, the positions to return; `None` for all live rows.
    pub sample: Option<Vec<Vec<u32>>>,
    /// The current part, from -1 before the first to one past the last.
    part: isize,
    batch: Batch,
    row: isize,
}

impl RowReader {
    /// Stores a row of a batch whose last column is the row id. The slot gets its own copy.
    pub fn store(&mut self, store: Store, batch: &Batch, row: usize, slot: Slot) {
        slot.fill(&mut self.filler, batch.columns.iter().map(|column| column.get(row)));
        slot.materialize();
        slot.identify(store.table.oid(), Some(batch.columns[self.fields.len()].ints()[row].cast_unsigned()));
        store.table.count(|counts| counts.tuples_returned += 1);
    }
}

impl ScanState {
    /// Loads the table's contents, unless that has been done.
    pub fn open(&mut self, slot: Slot) -> (&mut Cursor, &mut Option<Sampling>) {
        // SAFETY: a scan's relation and snapshot last as long as it does.
        let (store, snapshot) = unsafe { (super::store(self.base.rs_rd), Snapshot::borrowed(self.base.rs_snapshot)) };
        // Other kinds of snapshot can see both sides of a compaction, or neither.
        snapshot.reset_if_dirty();
        let open = || {
            Cursor::new(
                Contents::for_query(store, &if snapshot.is_mvcc() { snapshot } else { Snapshot::latest() }),
                slot,
            )
        };
        (self.cursor.get_or_insert_with(open), &mut self.sampling)
    }
}

impl Cursor {
    pub fn new(contents: Contents, slot: Slot) -> Self {
        // SAFETY: a slot has a descriptor.
        let (fields, filler) =
            SlotFiller::for_all_columns(unsafe { Descriptor::from_raw((*slot.raw()).tts_tupleDescriptor) });
        Self { contents, reader: RowReader { fields, filler }, sample: None, part: -1, batch: Batch::default(), row: 0 }
    }

    /// Moves by `step`, 1 or -1. Returns false at either end.
    fn advance(&mut self, step: isize) -> bool {
        self.row += step;
        while !(0..self.batch.rows as isize).contains(&self.row) {
            let parts = &self.contents.parts;
            (self.part, self.batch) = ((self.part + step).clamp(-1, parts.len() as isize), Batch::default());
            let Some((part, stored)) = usize::try_from(self.part).ok().and_then(|part| Some((part, parts.get(part)?)))
            else {
                return false;
            };
            let positions = self.sample.as_ref().map_or_else(|| stored.live_positions(), |sample| sample[part].clone());
            self.batch = self.contents.rows_with_ids(part, &self.reader.fields, &positions);
            self.row = if step > 0 { 0 } else { self.batch.rows as isize - 1 };
        }
        true
    }

    /// `slot` is like the one that the cursor was made with.
    pub fn next(&mut self, step: isize, slot: Slot) -> bool {
        let found = self.advance(step);
        match found {
            true => self.reader.store(self.contents.store, &self.batch, self.row as usize, slot),
            // SAFETY: the slot is valid.
            false => _ = unsafe { pg_sys::ExecClearTuple(slot.raw()) },
        }
        found
    }
}

/// # Safety
/// `scan` came from `begin` and has not been ended.
pub unsafe fn state<'a>(scan: pg_sys::TableScanDesc) -> &'a mut ScanState {
    // SAFETY: the caller's promise; `base` is the first field.
    unsafe { &mut *scan.cast() }
}

unsafe extern "C-unwind" fn begin(
    relation: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    key_count: i32,
    _keys: *mut pg_sys::ScanKeyData,
    _parallel: pg_sys::ParallelTableScanDesc,
    flags: u32,
) -> pg_sys::TableScanDesc {
    guard(|| {
        if key_count > 0 {
            crate::pg::error::unsupported("scan keys on a doric table are").raise();
        }
        // SAFETY: the relation is open.
        let table = unsafe { super::store(relation) }.table;
        crate::write::pending::flush_table(table.oid());
        table.count(|counts| counts.numscans += i64::from(flags & pg_sys::ScanOptions::SO_TYPE_SEQSCAN != 0));
        let base =
            pg_sys::TableScanDescData { rs_rd: relation, rs_snapshot: snapshot, rs_flags: flags, ..Default::default() };
        let memory = memory::Context::new();
        memory
            .run(|| memory::tie_to_context(ScanState { base, memory, cursor: None, sampled_blocks: 0, sampling: None }))
            .cast()
    })
}

unsafe extern "C-unwind" fn end(scan: pg_sys::TableScanDesc) {
    guard(|| {
        // SAFETY: the scan is ours and is not used again. With this flag its snapshot was registered for it.
        unsafe {
            if (*scan).rs_flags & pg_sys::ScanOptions::SO_TEMP_SNAPSHOT != 0 {
                pg_sys::UnregisterSnapshot((*scan).rs_snapshot);
            }
            state(scan).memory.delete();
        }
    })
}

unsafe extern "C-unwind" fn rescan(
    scan: pg_sys::TableScanDesc,
    _keys: *mut pg_sys::ScanKeyData,
    _set_parameters: bool,
    _allow_strategy: bool,
    _allow_sync: bool,
    _allow_page_mode: bool,
) {
    guard(|| {
        // SAFETY: the scan is ours.
        let state = unsafe { state(scan) };
        state.sampling = None;
        // SAFETY: the scan's snapshot is valid. Under any other kind, a rescan is for seeing what has changed.
        state.cursor.take_if(|_| !unsafe { Snapshot::borrowed(state.base.rs_snapshot) }.is_mvcc());
        if let Some(cursor) = &mut state.cursor {
            (cursor.part, cursor.batch) = (-1, Batch::default());
        }
    })
}

unsafe extern "C-unwind" fn next(
    scan: pg_sys::TableScanDesc,
    direction: pg_sys::ScanDirection::Type,
    slot: *mut pg_sys::TupleTableSlot,
) -> bool {
    guard(|| {
        // SAFETY: the scan is ours, and the slot is of our kind.
        let (state, slot) = unsafe { (state(scan), Slot::from_raw(slot)) };
        state.open(slot).0.next(if direction < 0 { -1 } else { 1 }, slot)
    })
}
