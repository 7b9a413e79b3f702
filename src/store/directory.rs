//! The directory: entries as heap tuples of the table's TOAST relation, `(key's high half, low half, bytes)`.
//!
//! PostgreSQL carries a TOAST relation through TRUNCATE, rewrites, tablespaces and upgrades, vacuums it, and never
//! dumps or publishes it. Tuples are only inserted and deleted. They are read under no MVCC snapshot, and tested
//! afterwards, so that SERIALIZABLE takes no predicate lock on them.

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr::null_mut;
use std::rc::Rc;

use doric_columns::Error;
use doric_columns::directory::keys::{self, Keys};
use doric_columns::directory::{Author, Entry};
use pgrx::pg_sys::{self, Datum, ItemPointerData, TransactionId};

use super::cache::Cached;
use super::{Location, Store};
use crate::datum::{Codec, DatumBuffer};
use crate::pg::error::serialization_failure;
use crate::pg::memory::Context;
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Standing};
use crate::pg::{self};
use crate::shared::{Spot, Topic};

/// The two key columns and the length header of the third.
const KEY_AND_HEADER: usize = 12;
const CONDITIONS: usize = 3;

/// Who inserts a tuple, and from when it is visible.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    pub author: Author,
    pub command: pg_sys::CommandId,
    /// Visible to every snapshot. Only for a file that nobody else can see yet.
    pub frozen: bool,
    /// What others wait for while ON CONFLICT may still take the row back.
    pub speculation: Option<u32>,
}

/// A tuple that a scan is positioned on.
pub struct Tuple<'a> {
    store: Store,
    pub raw: &'a pg_sys::HeapTupleData,
    /// Pinned and not locked.
    buffer: pg_sys::Buffer,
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

impl<'a> Tuple<'a> {
    pub fn tid(&self) -> ItemPointerData {
        self.raw.t_self
    }

    pub fn block(&self) -> u32 {
        pgrx::itemptr::item_pointer_get_both(self.tid()).0
    }

    fn columns(&self) -> Option<(&'a [u8; KEY_AND_HEADER], &'a [u8])> {
        // SAFETY: the tuple lies in a pinned page, and `t_len` is its length there.
        let (bytes, header) = unsafe {
            (
                std::slice::from_raw_parts(self.raw.t_data.cast::<u8>(), self.raw.t_len as usize),
                (*self.raw.t_data).t_hoff,
            )
        };
        bytes.get(header.into()..)?.split_first_chunk()
    }

    pub fn key(&self) -> u64 {
        let [high, low, _]: [u32; 3] = self.columns().map_or([0; 3], |columns| bytemuck::pod_read_unaligned(columns.0));
        u64::from(high) << 32 | u64::from(low ^ 1 << 31)
    }

    pub fn parse(&self) -> doric_columns::Result<(Author, Entry<'a>)> {
        Entry::parse(self.columns().ok_or(Error::Malformed("a directory tuple is too short"))?.1)
    }

    pub fn author_and_entry(&self) -> (Author, Entry<'a>) {
        self.parse().unwrap_or_else(|error| self.store.fail(Location::DirectoryBlock(self.block()), &error))
    }

    pub fn entry(&self) -> Entry<'a> {
        self.author_and_entry().1
    }

    /// Runs `read` on the tuple while its header cannot change, but for its hints.
    fn locked<R>(&self, read: impl FnOnce(pg_sys::HeapTuple) -> R) -> R {
        // SAFETY: the buffer is pinned.
        unsafe { pg_sys::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_SHARE as i32) };
        let result = read(std::ptr::from_ref(self.raw).cast_mut());
        // SAFETY: we hold the lock.
        unsafe { pg_sys::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32) };
        result
    }

    fn header(&self) -> pg_sys::HeapTupleHeaderData {
        // SAFETY: the header is copied under the buffer's lock.
        self.locked(|raw| unsafe { (*raw).t_data.read() })
    }

    pub fn is_visible(&self, snapshot: &Snapshot) -> bool {
        // SAFETY: the buffer is locked, and the snapshot valid.
        self.locked(|raw| unsafe { pg_sys::HeapTupleSatisfiesVisibility(raw, snapshot.raw(), self.buffer) })
    }

    /// Whether it was deleted before `horizon`, or its insertion was rolled back.
    pub fn is_dead(&self, horizon: TransactionId) -> bool {
        // SAFETY: the buffer is locked.
        let state = self.locked(|raw| unsafe { pg_sys::HeapTupleSatisfiesVacuum(raw, horizon, self.buffer) });
        state == pg_sys::HTSV_Result::HEAPTUPLE_DEAD
    }

    /// The transaction that inserted it, whether or not it has been deleted since.
    pub fn insertion(&self) -> (TransactionId, Standing) {
        let header = self.header();
        // SAFETY: a tuple in a page has this form of header.
        let xid = unsafe { header.t_choice.t_heap.t_xmin };
        let standing = match u32::from(header.t_infomask) & pg_sys::HEAP_XMIN_FROZEN {
            pg_sys::HEAP_XMIN_FROZEN => return (pg_sys::FrozenTransactionId, Standing::Committed),
            pg_sys::HEAP_XMIN_COMMITTED => Standing::Committed,
            pg_sys::HEAP_XMIN_INVALID => Standing::Aborted,
            // SAFETY: the tuple is this transaction's.
            _ if transaction::is_own(xid) => Standing::Own(unsafe { pg_sys::HeapTupleHeaderGetCmin(&header) }),
            _ if transaction::is_running(xid) => Standing::Running,
            // SAFETY: it only reads the commit log.
            _ if unsafe { pg_sys::TransactionIdDidCommit(xid) } => Standing::Committed,
            _ => Standing::Aborted,
        };
        (xid, standing)
    }

    /// The token of an insertion that is still speculative.
    pub fn speculation(&self) -> Option<u32> {
        let (token, offset) = pgrx::itemptr::item_pointer_get_both(self.header().t_ctid);
        (u32::from(offset) == pg_sys::SpecTokenOffsetNumber).then_some(token)
    }
}

impl Directory {
    /// The current memory context must outlive it.
    pub fn open(store: Store, lock: Lock) -> Self {
        let (idle_scan, memory, relations) = (Cell::new(None), Context::current(), OnceCell::new());
        Self { store, cached: store.cached(), added_segments: RefCell::default(), idle_scan, memory, lock, relations }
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
        let options = pg_sys::HEAP_INSERT_NO_LOGICAL
            | if stamp.frozen { pg_sys::HEAP_INSERT_FROZEN } else { 0 }
            | stamp.speculation.map_or(0, |_| pg_sys::HEAP_INSERT_SPECULATIVE);
        // SAFETY: the relations are open for writing. Keys are unique by construction, so nothing checks that.
        let tid = self.with_tuple(entry, stamp.author, |tuple, key| unsafe {
            if let Some(token) = stamp.speculation {
                let link = &mut (*(*tuple).t_data).t_ctid;
                pgrx::itemptr::item_pointer_set_all(link, token, pg_sys::SpecTokenOffsetNumber as u16);
            }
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
            super::generation::count_delta(self.store.table.oid());
        }
        tid
    }

    pub fn end_speculation(&self, mut tid: ItemPointerData) {
        // SAFETY: the relation is open for writing, and the function checks the tuple.
        unsafe { pg_sys::heap_finish_speculative(self.heap().raw(), &raw mut tid) };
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
