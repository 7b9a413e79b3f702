//! TABLESAMPLE. To a sampling method, each stretch of neighbouring rows is a block.

use doric_columns::Batch;
use pgrx::pg_sys;

use super::scan::{Cursor, state};
use crate::pg::guard;
use crate::pg::slot::Slot;

const ROWS_PER_BLOCK: usize = 128;

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.scan_sample_next_block = Some(next_block);
    routine.scan_sample_next_tuple = Some(next_tuple);
}

pub struct Sampling {
    /// The number of blocks up to the end of each part.
    ends: Vec<usize>,
    block: Option<usize>,
    /// The block's rows, once one of them is wanted.
    rows: Option<Batch>,
}

impl Sampling {
    fn new(cursor: &Cursor) -> Self {
        let blocks = cursor.contents.parts.iter().map(|part| part.rows.div_ceil(ROWS_PER_BLOCK));
        Self {
            ends: blocks.scan(0, |end, blocks| Some(*end + blocks).inspect(|&next| *end = next)).collect(),
            block: None,
            rows: None,
        }
    }
}

unsafe extern "C-unwind" fn next_block(scan: pg_sys::TableScanDesc, method: *mut pg_sys::SampleScanState) -> bool {
    guard(|| {
        // SAFETY: the arguments are the callback's, and the scan's slot is of our kind.
        unsafe {
            let (cursor, sampling) = state(scan).open(Slot::from_raw((*method).ss.ss_ScanTupleSlot));
            let sampling = sampling.get_or_insert_with(|| Sampling::new(cursor));
            let count = sampling.ends.last().copied().unwrap_or(0);
            let next = match (*(*method).tsmroutine).NextSampleBlock.filter(|_| count > 0) {
                Some(choose) => pg_sys::ffi::pg_guard_ffi_boundary(|| choose(method, count as u32)) as usize,
                None => sampling.block.map_or(0, |block| block + 1),
            };
            (sampling.block, sampling.rows) = (Some(next).filter(|&next| next < count), None);
            sampling.block.is_some()
        }
    })
}

unsafe extern "C-unwind" fn next_tuple(
    scan: pg_sys::TableScanDesc,
    method: *mut pg_sys::SampleScanState,
    slot: *mut pg_sys::TupleTableSlot,
) -> bool {
    guard(|| {
        // SAFETY: the arguments are the callback's, and the slot is of our kind.
        let (slot, choose) = unsafe { (Slot::from_raw(slot), (*(*method).tsmroutine).NextSampleTuple) };
        // SAFETY: the scan is ours.
        let (cursor, sampling) = unsafe { state(scan) }.open(slot);
        let (Some(Sampling { ends, block: Some(block), rows }), Some(choose)) = (sampling, choose) else {
            return false;
        };
        let part = ends.partition_point(|end| end <= block);
        let start = (*block - part.checked_sub(1).map_or(0, |before| ends[before])) * ROWS_PER_BLOCK;
        let positions: Vec<u32> =
            (start as u32..cursor.contents.parts[part].rows.min(start + ROWS_PER_BLOCK) as u32).collect();
        // SAFETY: the method's state is valid.
        let next =
            || unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| choose(method, *block as u32, positions.len() as u16)) };
        let deleted = &cursor.contents.parts[part].deleted;
        let mut chosen = std::iter::repeat_with(next).map_while(|offset| usize::from(offset).checked_sub(1));
        let Some(row) = chosen.find(|row| deleted.as_ref().is_none_or(|deleted| !deleted[start + row])) else {
            return false;
        };
        let rows = rows.get_or_insert_with(|| cursor.contents.rows_with_ids(part, &cursor.reader.fields, &positions));
        cursor.reader.store(cursor.contents.store, rows, row, slot);
        true
    })
}
