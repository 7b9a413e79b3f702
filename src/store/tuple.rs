//! A directory tuple: its entry, and who can see it.

use doric_columns::Error;
use doric_columns::directory::{Author, Entry};
use pgrx::pg_sys::{self, ItemPointerData, TransactionId};

use super::{Location, Store};
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Standing};

/// The two key columns and the length header of the third.
const KEY_AND_HEADER: usize = 12;

/// A tuple that a scan is positioned on.
pub struct Tuple<'a> {
    pub(super) store: Store,
    pub raw: &'a pg_sys::HeapTupleData,
    /// Pinned and not locked.
    pub(super) buffer: pg_sys::Buffer,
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
}
