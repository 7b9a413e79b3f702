//! Tuple table slots.

use doric_columns::Value;
use pgrx::pg_sys;

use crate::datum::{Codec, SlotFiller};

/// A slot that stays valid while this is used. Whoever passes a codec or filler has made it for the slot's row type.
#[derive(Debug, Clone, Copy)]
pub struct Slot(*mut pg_sys::TupleTableSlot);

impl Slot {
    /// # Safety
    /// `raw` stays valid while the result is used, and is read or filled only as a row of its own type. One that is
    /// filled holds its values as a virtual slot does.
    pub unsafe fn from_raw(raw: *mut pg_sys::TupleTableSlot) -> Self {
        Self(raw)
    }

    /// `None` for a null pointer or an empty slot.
    ///
    /// # Safety
    /// As for [`Self::from_raw`].
    pub unsafe fn if_full(raw: *mut pg_sys::TupleTableSlot) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { raw.as_ref() }
            .filter(|slot| u32::from(slot.tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0)
            .map(|_| Self(raw))
    }

    pub fn raw(self) -> *mut pg_sys::TupleTableSlot {
        self.0
    }

    /// Extracts the first columns only, where reading one would extract all.
    #[inline]
    pub fn extract(self, columns: i16) {
        // SAFETY: the constructor's promise.
        unsafe {
            if (*self.0).tts_nvalid < columns {
                pg_sys::slot_getsomeattrs_int(self.0, columns.into());
            }
        }
    }

    #[inline(always)]
    pub fn with_value<R>(self, column: i16, codec: Codec, take: impl FnOnce(Value) -> R) -> R {
        let index = column as usize - 1;
        // SAFETY: the constructor's promise; once its columns are extracted, the slot's arrays hold them.
        unsafe {
            if (*self.0).tts_nvalid < column {
                pg_sys::slot_getallattrs(self.0);
            }
            codec.with_value(*(*self.0).tts_values.add(index), *(*self.0).tts_isnull.add(index), take)
        }
    }

    /// The values stay in the filler until the slot is materialized.
    pub fn fill<'a>(self, filler: &mut SlotFiller, values: impl Iterator<Item = Value<'a>>) {
        // SAFETY: the constructor's promise.
        unsafe { filler.fill(self.0, values) }
    }

    /// Changes one value of a virtual slot.
    ///
    /// # Safety
    /// The slot has the column, and the datum is of its type and lives as long as the row.
    #[inline]
    pub unsafe fn set(self, column: i16, datum: pg_sys::Datum, is_null: bool) {
        let index = column as usize - 1;
        // SAFETY: the caller's promise.
        unsafe { (*(*self.0).tts_values.add(index), *(*self.0).tts_isnull.add(index)) = (datum, is_null) };
    }

    /// Points to the values of the first columns of another slot, which has this one's types there.
    pub fn borrow_from(self, source: Self) {
        // SAFETY: the constructors' promises; the source has at least as many columns.
        unsafe {
            let count = (*(*self.0).tts_tupleDescriptor).natts as usize;
            assert!((*(*source.0).tts_tupleDescriptor).natts as usize >= count, "a row has too few columns");
            pg_sys::ExecClearTuple(self.0);
            pg_sys::slot_getallattrs(source.0);
            (*self.0).tts_values.copy_from_nonoverlapping((*source.0).tts_values, count);
            (*self.0).tts_isnull.copy_from_nonoverlapping((*source.0).tts_isnull, count);
            pg_sys::ExecStoreVirtualTuple(self.0);
        }
    }

    pub fn materialize(self) {
        // SAFETY: the constructor's promise.
        unsafe { pg_sys::ExecMaterializeSlot(self.0) }
    }

    /// Says which stored row it holds.
    pub fn identify(self, table: pg_sys::Oid, id: Option<u64>) {
        // SAFETY: the constructor's promise.
        let slot = unsafe { &mut *self.0 };
        (slot.tts_tableOid, slot.tts_tid) =
            (table, id.map_or(pg_sys::ItemPointerData::default(), crate::store::tid::tid_of));
    }

    pub fn id(self) -> Option<u64> {
        // SAFETY: the constructor's promise.
        crate::store::tid::id_of(unsafe { (*self.0).tts_tid })
    }
}
