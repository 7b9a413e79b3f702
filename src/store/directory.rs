//! The directory: entries as heap tuples of the table's TOAST relation, `(key's high half, low half, bytes)`.
//!
//! PostgreSQL carries a TOAST relation through TRUNCATE, rewrites, tablespaces and upgrades, vacuums it, and never
//! dumps or publishes it. Tuples are only inserted and deleted.

use std::ops::RangeInclusive;
use std::ptr::null_mut;

use doric_columns::Error;
use doric_columns::directory::{Author, Entry};
use pgrx::pg_sys::{self, Datum, ItemPointerData};

use super::{Location, Store};
use crate::datum::{Codec, DatumBuffer};
use crate::pg::catalog::Type;
use crate::pg::error::{Code, report};
use crate::pg::relation::{Lock, OpenRelation};
use crate::pg::snapshot::Snapshot;

/// The two key columns and the length header of the third.
const KEY_AND_HEADER: usize = 12;

/// Who inserts a tuple, and from when it is visible.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    pub author: Author,
    pub command: pg_sys::CommandId,
    /// Visible to every snapshot. Only for a file that nobody else can see yet.
    pub frozen: bool,
}

/// A tuple that a scan is positioned on.
pub struct Tuple<'a> {
    store: Store,
    pub raw: &'a pg_sys::HeapTupleData,
    /// Pinned and not locked; invalid when the tuple was found through the index.
    buffer: pg_sys::Buffer,
}

pub struct Directory {
    store: Store,
    pub heap: OpenRelation,
    /// Two only during REINDEX CONCURRENTLY.
    indexes: Vec<OpenRelation>,
}

/// The key's halves, such that the index on `(oid, int4)` sorts them as the key.
fn halves(key: u64) -> [Datum; 2] {
    [pg_sys::Oid::from((key >> 32) as u32).into(), (key as i32 ^ i32::MIN).into()]
}

impl<'a> Tuple<'a> {
    pub fn tid(&self) -> ItemPointerData {
        self.raw.t_self
    }

    pub fn block(&self) -> u32 {
        pgrx::itemptr::item_pointer_get_both(self.tid()).0
    }

    pub fn parse(&self) -> doric_columns::Result<(Author, Entry<'a>)> {
        // SAFETY: the tuple lies in a pinned page, and `t_len` is its length there.
        let (bytes, header) = unsafe {
            (
                std::slice::from_raw_parts(self.raw.t_data.cast::<u8>(), self.raw.t_len as usize),
                (*self.raw.t_data).t_hoff,
            )
        };
        Entry::parse(
            bytes
                .get(usize::from(header) + KEY_AND_HEADER..)
                .ok_or(Error::Malformed("a directory tuple is too short"))?,
        )
    }

    pub fn entry(&self) -> Entry<'a> {
        self.parse().unwrap_or_else(|error| self.store.fail(Location::DirectoryBlock(self.block()), &error)).1
    }

    /// The tuple's state for a transaction at `horizon`, and whether every snapshot sees its insertion.
    pub fn liveness(&self, horizon: pg_sys::TransactionId) -> (pg_sys::HTSV_Result::Type, bool) {
        // SAFETY: the buffer is pinned, and is locked while the header is read and its hints are set.
        unsafe {
            pg_sys::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
            let state = pg_sys::HeapTupleSatisfiesVacuum(std::ptr::from_ref(self.raw).cast_mut(), horizon, self.buffer);
            let header = &*self.raw.t_data;
            let is_frozen = u32::from(header.t_infomask) & pg_sys::HEAP_XMIN_FROZEN == pg_sys::HEAP_XMIN_FROZEN;
            let old = is_frozen || pg_sys::TransactionIdPrecedes(header.t_choice.t_heap.t_xmin, horizon);
            pg_sys::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32);
            (state, old)
        }
    }

    /// Whether its insertion was rolled back, so that nobody else ever saw it.
    pub fn is_aborted(&self) -> bool {
        // Under this horizon no committed deletion is old enough to count as dead.
        self.liveness(pg_sys::TransactionId::INVALID).0 == pg_sys::HTSV_Result::HEAPTUPLE_DEAD
    }
}

impl Directory {
    pub fn open(store: Store, lock: Lock) -> Self {
        let oid = store.table.class().reltoastrelid;
        if oid == pg_sys::InvalidOid {
            store.fail(Location::Unknown, &Error::Malformed("the table has no directory"));
        }
        let heap = OpenRelation::open(oid, lock);
        // SAFETY: the relation is open, and the result is a list of OIDs.
        let indexes = crate::pg::node::oids(unsafe { pg_sys::RelationGetIndexList(heap.raw()) });
        Self { store, heap, indexes: indexes.into_iter().map(|index| OpenRelation::open(index, lock)).collect() }
    }

    fn indexes_where(&self, test: fn(&pg_sys::FormData_pg_index) -> bool) -> impl Iterator<Item = pg_sys::Relation> {
        // SAFETY: an open index has its catalog row.
        self.indexes.iter().map(|index| index.raw()).filter(move |&index| test(unsafe { &*(*index).rd_index }))
    }

    /// Visits every tuple that `snapshot` sees.
    pub fn for_each(&self, snapshot: &Snapshot, mut visit: impl FnMut(Tuple)) {
        // SAFETY: the scan is ended before the relation closes, and each tuple is used only until the next.
        unsafe {
            let scan = pg_sys::table_beginscan_strat(self.heap.raw(), snapshot.raw(), 0, null_mut(), false, false);
            while let Some(raw) = pg_sys::heap_getnext(scan, pg_sys::ScanDirection::ForwardScanDirection).as_ref() {
                visit(Tuple { store: self.store, raw, buffer: (*scan.cast::<pg_sys::HeapScanDescData>()).rs_cbuf });
            }
            pg_sys::table_endscan(scan);
        }
    }

    /// Visits the visible tuples within `keys`, from the greatest key down, while `visit` returns true.
    pub fn search(&self, keys: RangeInclusive<u64>, snapshot: &Snapshot, mut visit: impl FnMut(Tuple) -> bool) {
        let Some(index) = self.indexes_where(|index| index.indisvalid).next() else {
            self.store.fail(Location::Unknown, &Error::Malformed("the directory has no valid index"));
        };
        let (low, high) = (halves(*keys.start()), halves(*keys.end()));
        let (at_least, at_most) = (pg_sys::BTGreaterEqualStrategyNumber, pg_sys::BTLessEqualStrategyNumber);
        // A range either stays within one high half, or spans whole ones.
        let conditions = match low[0] == high[0] {
            true => vec![
                (1, pg_sys::BTEqualStrategyNumber, pg_sys::F_OIDEQ, low[0]),
                (2, at_least, pg_sys::F_INT4GE, low[1]),
                (2, at_most, pg_sys::F_INT4LE, high[1]),
            ],
            false => vec![(1, at_least, pg_sys::F_OIDGE, low[0]), (1, at_most, pg_sys::F_OIDLE, high[0])],
        };
        let mut scan_keys = vec![pg_sys::ScanKeyData::default(); conditions.len()];
        // SAFETY: the keys outlive the scan, which is ended before the relations close.
        unsafe {
            for (key, (column, strategy, function, value)) in scan_keys.iter_mut().zip(conditions) {
                pg_sys::ScanKeyInit(key, column, strategy as u16, function.into(), value);
            }
            let count = scan_keys.len() as i32;
            let scan = pg_sys::systable_beginscan_ordered(
                self.heap.raw(),
                index,
                snapshot.raw(),
                count,
                scan_keys.as_mut_ptr(),
            );
            while let Some(raw) =
                pg_sys::systable_getnext_ordered(scan, pg_sys::ScanDirection::BackwardScanDirection).as_ref()
                && visit(Tuple { store: self.store, raw, buffer: pg_sys::InvalidBuffer as i32 })
            {}
            pg_sys::systable_endscan_ordered(scan);
        }
    }

    /// Visits a tuple that a snapshot still in use has seen, which keeps it from being removed.
    pub fn revisit(&self, tid: ItemPointerData, visit: impl FnOnce(Tuple)) {
        let (mut raw, mut buffer) = (pg_sys::HeapTupleData { t_self: tid, ..Default::default() }, 0);
        // SAFETY: the tuple is used only while its buffer is pinned.
        unsafe {
            if !pg_sys::heap_fetch(self.heap.raw(), Snapshot::any().raw(), &raw mut raw, &raw mut buffer, false) {
                self.store.fail(Location::Unknown, &Error::Malformed("a directory tuple has disappeared"));
            }
            visit(Tuple { store: self.store, raw: &raw, buffer });
            pg_sys::ReleaseBuffer(buffer);
        }
    }

    /// Calls `store` with a new heap tuple for an entry, and the values of its key.
    pub fn with_tuple(&self, entry: &Entry, author: Author, store: impl FnOnce(pg_sys::HeapTuple, &mut [Datum])) {
        let ([high, low], mut buffer) = (halves(entry.key()), DatumBuffer::default());
        let bytes = entry.to_bytes(author);
        let bytes = Codec::of(Type::plain(pg_sys::BYTEAOID)).datum(doric_columns::Value::Bytes(&bytes), &mut buffer);
        let mut values = [high, low, bytes.unwrap_or(Datum::null())];
        // SAFETY: the values have the types of a TOAST relation's three columns.
        unsafe {
            let tuple = pg_sys::heap_form_tuple(self.heap.descriptor().raw(), values.as_ptr(), [false; 3].as_ptr());
            store(tuple, &mut values);
            pg_sys::heap_freetuple(tuple);
        }
    }

    pub fn insert(&self, entry: &Entry, stamp: Stamp) {
        let options = pg_sys::HEAP_INSERT_NO_LOGICAL | if stamp.frozen { pg_sys::HEAP_INSERT_FROZEN } else { 0 };
        // SAFETY: the relations are open for writing. Keys are unique by construction, so nothing checks that.
        self.with_tuple(entry, stamp.author, |tuple, key| unsafe {
            pg_sys::heap_insert(self.heap.raw(), tuple, stamp.command, options as i32, null_mut());
            for index in self.indexes_where(|index| index.indisready) {
                let (nulls, unchecked) = (&mut [false; 2], pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO);
                let tid = &raw mut (*tuple).t_self;
                pg_sys::index_insert(
                    index,
                    key.as_mut_ptr(),
                    nulls.as_mut_ptr(),
                    tid,
                    self.heap.raw(),
                    unchecked,
                    false,
                    null_mut(),
                );
            }
        });
    }

    pub fn delete(&self, mut tid: ItemPointerData, command: pg_sys::CommandId) {
        let mut failure = pg_sys::TM_FailureData::default();
        // SAFETY: the relation is open for writing.
        let result = unsafe {
            pg_sys::heap_delete(self.heap.raw(), &raw mut tid, command, null_mut(), true, &raw mut failure, false)
        };
        // Those who delete exclude each other, so only a snapshot from before the last one's commit gets here.
        if result != pg_sys::TM_Result::TM_Ok {
            report(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, "could not serialize access due to concurrent compaction")
                .raise();
        }
    }
}
