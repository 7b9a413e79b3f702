//! The directory: entries as heap tuples of the table's TOAST relation, `(key's high half, low half, bytes)`.
//!
//! PostgreSQL carries a TOAST relation through TRUNCATE, rewrites, tablespaces and upgrades, vacuums it, and never
//! dumps or publishes it. Tuples are only inserted and deleted. They are read under no MVCC snapshot, and tested
//! afterwards, so that SERIALIZABLE takes no predicate lock on them.

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::Arc;

use doric_columns::Error;
use doric_columns::directory::keys::{self, Keys};
use doric_columns::directory::{Author, Entry, SegmentEntry};
use pgrx::pg_sys::{self, Datum, ItemPointerData};

use super::cache::Cached;
use super::{Location, Store, Tuple};
use crate::datum::{Codec, DatumBuffer};
use crate::pg;
use crate::pg::error::serialization_failure;
use crate::pg::memory::Context;
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::snapshot::Snapshot;
use crate::shared::{Spot, Topic};

const CONDITIONS: usize = 3;

/// Who inserts a tuple, and from when it is visible.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    pub author: Author,
    pub command: pg_sys::CommandId,
    /// Visible to every snapshot. Only for a file that nobody else can see yet.
    pub frozen: bool,
}

/// An index scan, kept between searches because starting one costs more than a probe. It holds no pin meanwhile.
struct Scan {
    raw: pg_sys::IndexScanDesc,
    slot: *mut pg_sys::TupleTableSlot,
    /// Shows every tuple but those that are dead to all, whose index entries the scan then retires.
    snapshot: Box<pg_sys::SnapshotData>,
}

pub struct Directory {
    pub store: Store,
    pub cached: Rc<Cached>,
    /// The ids of the segments that have been added to the base through it.
    pub(super) added_segments: RefCell<Vec<u64>>,
    pub(super) written: RefCell<Vec<Arc<SegmentEntry>>>,
    idle_scan: Cell<Option<Scan>>,
    memory: Context,
    lock: Lock,
    /// The heap and its index, opened when they are first needed. There are two during REINDEX CONCURRENTLY.
    relations: OnceCell<(OpenRelation, Vec<OpenRelation>)>,
}

/// The key's halves, such that the index on `(oid, int4)` sorts them as the key.
fn halves(key: u64) -> [Datum; 2] {
    [pg_sys::Oid::from((key >> 32) as u32).into(), (key as i32 ^ i32::MIN).into()]
}

impl Directory {
    /// The current memory context must outlive it.
    pub fn open(store: Store, lock: Lock) -> Self {
        let (idle_scan, memory, relations) = (Cell::new(None), Context::current(), OnceCell::new());
        let (added_segments, written) = Default::default();
        Self { store, cached: store.cached(), added_segments, written, idle_scan, memory, lock, relations }
    }

    fn relations(&self) -> &(OpenRelation, Vec<OpenRelation>) {
        self.relations.get_or_init(|| {
            let oid = self.store.table.class().reltoastrelid;
            if oid == pg_sys::InvalidOid {
                self.store.fail(Location::Unknown, &Error::Malformed("the table has no directory"));
            }
            let heap = OpenRelation::open(oid, self.lock);
            let indexes = heap.indexes(self.lock);
            (heap, indexes)
        })
    }

    /// Opening may wait for a lock, so it must come before a short lock is taken.
    pub fn open_now(&self) {
        self.relations();
    }

    pub fn heap(&self) -> Relation {
        *self.relations().0
    }

    pub fn spot(&self, topic: Topic) -> Spot {
        Spot::of(self.store.table.oid(), topic)
    }

    fn indexes_where(&self, test: fn(&pg_sys::FormData_pg_index) -> bool) -> impl Iterator<Item = pg_sys::Relation> {
        // SAFETY: an open index has its catalog row.
        self.relations().1.iter().map(|index| index.raw()).filter(move |&index| test(unsafe { &*(*index).rd_index }))
    }

    /// A new partition's indexes are built before its directory is made.
    fn is_unborn(&self) -> bool {
        self.relations.get().is_none()
            && self.store.table.class().reltoastrelid == pg_sys::InvalidOid
            && self.store.table.blocks() == 0
    }

    /// Visits every tuple that `snapshot` sees, without the index.
    pub fn for_each(&self, snapshot: &Snapshot, mut visit: impl FnMut(Tuple)) {
        if self.is_unborn() {
            return;
        }
        // SAFETY: the scan is ended before the relation closes, and each tuple is used only until the next.
        unsafe {
            let scan =
                pg_sys::table_beginscan_strat(self.heap().raw(), Snapshot::any().raw(), 0, null_mut(), false, false);
            while let Some(raw) = pg_sys::heap_getnext(scan, pg_sys::ScanDirection::ForwardScanDirection).as_ref() {
                let tuple =
                    Tuple { store: self.store, raw, buffer: (*scan.cast::<pg_sys::HeapScanDescData>()).rs_cbuf };
                if tuple.is_visible(snapshot) {
                    visit(tuple);
                }
            }
            pg_sys::table_endscan(scan);
        }
    }

    fn start_scan(&self) -> Scan {
        let Some(index) = self.indexes_where(|index| index.indisvalid).next() else {
            self.store.fail(Location::Unknown, &Error::Malformed("the directory has no valid index"));
        };
        let (heap, snapshot_type) = (self.heap().raw(), pg_sys::SnapshotType::SNAPSHOT_NON_VACUUMABLE);
        // SAFETY: the relations are open, and the snapshot lasts as long as the scan.
        self.memory.run(|| unsafe {
            let vistest = pg_sys::GlobalVisTestFor(heap);
            let mut snapshot = Box::new(pg_sys::SnapshotData { snapshot_type, vistest, ..Default::default() });
            let raw = pg_sys::index_beginscan(heap, index, &raw mut *snapshot, null_mut(), CONDITIONS as i32, 0);
            Scan { raw, slot: pg_sys::table_slot_create(heap, null_mut()), snapshot }
        })
    }

    fn run_scan(&self, scan: &Scan, keys: Keys, mut visit: impl FnMut(Tuple) -> bool) {
        let (low, high) = (halves(*keys.start()), halves(*keys.end()));
        let (at_least, at_most) = (pg_sys::BTGreaterEqualStrategyNumber, pg_sys::BTLessEqualStrategyNumber);
        let up_to_high = (1, at_most, pg_sys::F_OIDLE, high[0]);
        let conditions = match low[0] == high[0] {
            true => [
                (1, pg_sys::BTEqualStrategyNumber, pg_sys::F_OIDEQ, low[0]),
                (2, at_least, pg_sys::F_INT4GE, low[1]),
                (2, at_most, pg_sys::F_INT4LE, high[1]),
            ],
            false => [(1, at_least, pg_sys::F_OIDGE, low[0]), up_to_high, up_to_high],
        };
        let mut scan_keys = [pg_sys::ScanKeyData::default(); CONDITIONS];
        // SAFETY: the scan copies its keys, and allocates in our memory. Its slot is heap's, and each tuple is used
        // only until the next.
        unsafe {
            for (key, (column, strategy, function, value)) in scan_keys.iter_mut().zip(conditions) {
                pg_sys::ScanKeyInit(key, column, strategy as u16, function.into(), value);
            }
            let mut restart =
                || pg_sys::index_rescan(scan.raw, scan_keys.as_mut_ptr(), CONDITIONS as i32, null_mut(), 0);
            let next = || pg_sys::index_getnext_slot(scan.raw, pg_sys::ScanDirection::BackwardScanDirection, scan.slot);
            restart();
            while self.memory.run(next) {
                let slot = &*scan.slot.cast::<pg_sys::BufferHeapTupleTableSlot>();
                let tuple = Tuple { store: self.store, raw: &*slot.base.tuple, buffer: slot.buffer };
                if keys.contains(&tuple.key()) && !visit(tuple) {
                    restart();
                    break;
                }
            }
            pg_sys::ExecClearTuple(scan.slot);
        }
    }

    /// Visits the tuples within `keys` that anyone may see, from the greatest key down, while `visit` returns true.
    pub fn search(&self, keys: Keys, visit: impl FnMut(Tuple) -> bool) {
        if !keys.is_empty() && !self.is_unborn() {
            let scan = self.idle_scan.take().unwrap_or_else(|| self.start_scan());
            self.run_scan(&scan, keys, visit);
            self.idle_scan.set(Some(scan));
        }
    }

    /// Visits the tuples within `keys` that `snapshot` sees, from the greatest key down.
    pub fn search_visible(&self, keys: Keys, snapshot: &Snapshot, mut visit: impl FnMut(Tuple)) {
        self.search(keys, |tuple| {
            pg::check_for_interrupts();
            tuple.is_visible(snapshot).then(|| visit(tuple));
            true
        });
    }

    pub fn has_any(&self, keys: Keys, test: impl Fn(&Tuple) -> bool) -> bool {
        let mut found = false;
        self.search(keys, |tuple| {
            found = test(&tuple);
            !found
        });
        found
    }

    /// Visits the tuples within `keys`, dead ones too.
    pub(super) fn search_unpruned(&self, keys: Keys, mut visit: impl FnMut(Tuple)) {
        let mut scan = self.start_scan();
        scan.snapshot.snapshot_type = pg_sys::SnapshotType::SNAPSHOT_ANY;
        // SAFETY: the scan is valid.
        unsafe { (*scan.raw).ignore_killed_tuples = false };
        self.run_scan(&scan, keys, |tuple| {
            visit(tuple);
            true
        });
    }

    /// Visits what is now at a place where there was a tuple.
    pub fn try_revisit<R>(&self, tid: ItemPointerData, visit: impl FnOnce(Tuple) -> R) -> Option<R> {
        let (mut raw, mut buffer) = (pg_sys::HeapTupleData { t_self: tid, ..Default::default() }, 0);
        // SAFETY: the tuple is used only while its buffer is pinned.
        unsafe {
            pg_sys::heap_fetch(self.heap().raw(), Snapshot::any().raw(), &raw mut raw, &raw mut buffer, false).then(
                || {
                    let result = visit(Tuple { store: self.store, raw: &raw, buffer });
                    pg_sys::ReleaseBuffer(buffer);
                    result
                },
            )
        }
    }

    /// Visits a tuple that a snapshot still in use has seen, which keeps it from being removed.
    pub fn revisit(&self, tid: ItemPointerData, visit: impl FnOnce(Tuple)) {
        if self.try_revisit(tid, visit).is_none() {
            self.store.fail(Location::Unknown, &Error::Malformed("a directory tuple has disappeared"));
        }
    }

    /// Calls `store` with a new heap tuple for an entry, and the values of its key.
    pub fn with_tuple<R>(
        &self,
        entry: &Entry,
        author: Author,
        store: impl FnOnce(pg_sys::HeapTuple, &mut [Datum]) -> R,
    ) -> R {
        let ([high, low], mut buffer) = (halves(keys::of(entry, author)), DatumBuffer::default());
        let bytes = Codec::BYTEA.datum(doric_columns::Value::Bytes(&entry.to_bytes(author)), &mut buffer);
        let mut values = [high, low, bytes.unwrap_or(Datum::null())];
        // SAFETY: the values have the types of a TOAST relation's three columns.
        unsafe {
            let tuple = pg_sys::heap_form_tuple(self.heap().descriptor().raw(), values.as_ptr(), [false; 3].as_ptr());
            let result = store(tuple, &mut values);
            pg_sys::heap_freetuple(tuple);
            result
        }
    }

    pub fn insert(&self, entry: &Entry, stamp: Stamp) -> ItemPointerData {
        let options = pg_sys::HEAP_INSERT_NO_LOGICAL | if stamp.frozen { pg_sys::HEAP_INSERT_FROZEN } else { 0 };
        // SAFETY: the relations are open for writing. Keys are unique by construction, so nothing checks that.
        let tid = self.with_tuple(entry, stamp.author, |tuple, key| unsafe {
            let (heap, tid) = (self.heap().raw(), &raw mut (*tuple).t_self);
            pg_sys::heap_insert(heap, tuple, stamp.command, options as i32, null_mut());
            for index in self.indexes_where(|index| index.indisready) {
                let (nulls, unchecked) = (&mut [false; 2], pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO);
                pg_sys::index_insert(
                    index,
                    key.as_mut_ptr(),
                    nulls.as_mut_ptr(),
                    tid,
                    heap,
                    unchecked,
                    false,
                    null_mut(),
                );
            }
            *tid
        });
        let is_wide = matches!(entry, Entry::Change(change) if !change.mark.ids.is_single());
        if is_wide || matches!(entry, Entry::Segment(_) | Entry::State(_)) {
            self.spot(Topic::Structure).raise();
        }
        if let (Entry::Segment(segment), Author::Compaction) = (entry, stamp.author) {
            self.added_segments.borrow_mut().push(segment.address.id);
        }
        if let Author::Writer { .. } = stamp.author {
            self.spot(Topic::Deltas).raise();
            super::generation::count_delta(self.store.table.oid(), entry);
        }
        tid
    }

    pub fn delete(&self, mut tid: ItemPointerData, command: pg_sys::CommandId) {
        let mut failure = pg_sys::TM_FailureData::default();
        // SAFETY: the relation is open for writing.
        let result = unsafe {
            pg_sys::heap_delete(self.heap().raw(), &raw mut tid, command, null_mut(), true, &raw mut failure, false)
        };
        // Those who delete exclude each other, so only a snapshot from before the last one's commit gets here.
        if result != pg_sys::TM_Result::TM_Ok {
            serialization_failure("concurrent compaction");
        }
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        // SAFETY: the scan and the slot are ours, and their relations are still open.
        pg::unless_unwinding(|| unsafe {
            pg_sys::index_endscan(self.raw);
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
        });
    }
}
