//! Row-at-a-time scans, for all that is not a vectorized query: COPY TO, rewrites, system columns, scroll cursors.

use doric_columns::{Batch, Field};
use pgrx::pg_sys;

use crate::datum::SlotFiller;
use crate::pg::guard;
use crate::pg::memory;
use crate::pg::relation::Descriptor;
use crate::pg::snapshot::Snapshot;
use crate::store::Store;
use crate::store::contents::Contents;
use crate::store::fetch::tid_of;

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
}

/// Reads rows into slots. Columns are decoded as the slot describes them, which in a rewrite differs from the table.
pub struct RowReader {
    pub fields: Vec<Field>,
    filler: SlotFiller,
}

pub struct Cursor {
    pub contents: Contents,
    reader: RowReader,
    /// For each part, the positions to return; `None` for all live rows.
    pub sample: Option<Vec<Vec<u32>>>,
    /// The current part, from -1 before the first to one past the last.
    part: isize,
    batch: Batch,
    row: isize,
}

impl RowReader {
    /// # Safety
    /// `slot` is valid.
    pub unsafe fn new(slot: *mut pg_sys::TupleTableSlot) -> Self {
        // SAFETY: the caller's promise.
        let (fields, filler) =
            SlotFiller::for_all_columns(unsafe { Descriptor::from_raw((*slot).tts_tupleDescriptor) });
        Self { fields, filler }
    }

    /// Stores a row of a batch whose last column is the row id. The slot gets its own copy.
    ///
    /// # Safety
    /// `slot` is a virtual slot with the descriptor that the reader was made for.
    pub unsafe fn store(&mut self, store: Store, batch: &Batch, row: usize, slot: *mut pg_sys::TupleTableSlot) {
        // SAFETY: the caller's promise.
        unsafe {
            self.filler.fill(slot, batch.columns.iter().map(|column| column.get(row)));
            pg_sys::ExecMaterializeSlot(slot);
            (*slot).tts_tid = tid_of(batch.columns[self.fields.len()].ints()[row].cast_unsigned());
            (*slot).tts_tableOid = store.table.oid();
        }
    }
}

impl Cursor {
    /// # Safety
    /// `slot` is valid.
    pub unsafe fn new(contents: Contents, slot: *mut pg_sys::TupleTableSlot) -> Self {
        // SAFETY: the caller's promise.
        let reader = unsafe { RowReader::new(slot) };
        Self { contents, reader, sample: None, part: -1, batch: Batch::default(), row: 0 }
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

    /// # Safety
    /// `slot` is a virtual slot like the one that the cursor was made with.
    pub unsafe fn next(&mut self, step: isize, slot: *mut pg_sys::TupleTableSlot) -> bool {
        let found = self.advance(step);
        // SAFETY: the caller's promise.
        unsafe {
            match found {
                true => self.reader.store(self.contents.store, &self.batch, self.row as usize, slot),
                false => _ = pg_sys::ExecClearTuple(slot),
            }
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
        crate::write::pending::flush_table(unsafe { (*relation).rd_id });
        let base =
            pg_sys::TableScanDescData { rs_rd: relation, rs_snapshot: snapshot, rs_flags: flags, ..Default::default() };
        let memory = memory::Context::new();
        memory.run(|| memory::tie_to_context(ScanState { base, memory, cursor: None, sampled_blocks: 0 })).cast()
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
        if let Some(cursor) = &mut unsafe { state(scan) }.cursor {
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
        // SAFETY: the scan is ours, its relation and snapshot last as long, and the slot is of our kind.
        unsafe {
            let ScanState { base, cursor, .. } = state(scan);
            let open = || {
                Cursor::new(Contents::for_query(super::store(base.rs_rd), &Snapshot::borrowed(base.rs_snapshot)), slot)
            };
            cursor.get_or_insert_with(open).next(if direction < 0 { -1 } else { 1 }, slot)
        }
    })
}
