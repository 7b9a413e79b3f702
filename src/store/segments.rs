//! Opens segments, and remembers what has been parsed of them. They are immutable and their ids are never used again,
//! so nothing here is ever stale.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use doric_columns::directory::SegmentEntry;
use doric_columns::segment::Header;
use doric_columns::{Chunks, ColumnId, Error, Field, Part, PartReader};
use foldhash::HashMap;

use super::pages::{FewPages, Returns, SegmentPages, SoundBuffers};
use super::{Location, Store};

/// What each of the two caches may hold.
const CACHE_BYTES: usize = 32 << 20;
/// About what a column's parsed description takes, and what row ids take once they are sorted.
const CHUNK_BYTES: usize = 6 << 10;
const BYTES_PER_ID: usize = 2;

/// When it is full, arbitrary entries make room.
struct Cache<T> {
    entries: HashMap<u64, (T, usize)>,
    bytes: usize,
}

struct Parsed {
    header: Arc<Header>,
    chunks: RefCell<Chunks>,
    buffers: SoundBuffers,
}

thread_local! {
    static HEADERS: RefCell<Cache<(Arc<Header>, SoundBuffers)>> = RefCell::new(Cache::new());
    static CHUNKS: RefCell<Cache<Rc<Parsed>>> = RefCell::new(Cache::new());
}

impl<T: Clone> Cache<T> {
    fn new() -> Self {
        Self { entries: HashMap::default(), bytes: 0 }
    }

    fn get(&self, segment: u64) -> Option<T> {
        self.entries.get(&segment).map(|entry| entry.0.clone())
    }

    fn put(&mut self, segment: u64, value: T, bytes: usize) -> T {
        if self.bytes + bytes > CACHE_BYTES {
            self.entries.retain(|_, _| fastrand::u8(..4) > 0);
            self.bytes = self.entries.values().map(|entry| entry.1).sum();
        }
        self.bytes += bytes;
        self.entries.insert(segment, (value.clone(), bytes));
        value
    }
}

/// Frees what is remembered of a segment that compaction has replaced.
pub(super) fn forget(segment: u64) {
    CHUNKS.with_borrow_mut(|chunks| chunks.bytes -= chunks.entries.remove(&segment).map_or(0, |entry| entry.1));
}

impl Store {
    pub fn header(self, entry: &Arc<SegmentEntry>) -> Arc<Header> {
        self.header_and_buffers(entry).0
    }

    fn header_and_buffers(self, entry: &Arc<SegmentEntry>) -> (Arc<Header>, SoundBuffers) {
        let address = &entry.address;
        HEADERS.with_borrow(|headers| headers.get(address.id)).unwrap_or_else(|| {
            let pages = SegmentPages::new(self, entry.clone(), Returns::default());
            let header = Header::read(address, &pages).and_then(|header| match header.rows == entry.rows {
                true => Ok(Arc::new(header)),
                false => Err(Error::Malformed("a segment's header differs from its directory entry")),
            });
            let header = header.unwrap_or_else(|error| self.fail(Location::in_segment(entry, &error), &error));
            let buffers: SoundBuffers = (0..address.pages()).map(|_| 0.into()).collect();
            let bytes = (address.header.end - address.header.start) as usize + size_of_val(&*buffers);
            HEADERS.with_borrow_mut(|headers| headers.put(address.id, (header, buffers), bytes))
        })
    }

    pub(super) fn open_segment(self, entry: &Arc<SegmentEntry>, returns: Returns) -> Part {
        let ((header, buffers), mut pages) =
            (self.header_and_buffers(entry), SegmentPages::new(self, entry.clone(), returns));
        pages.sound = Some(buffers);
        Part::Segment { address: entry.address.clone(), header, first_id: *entry.ids.start(), pages: Box::new(pages) }
    }

    /// Runs `work` on a segment, and raises the error for any damage that it meets.
    pub fn read_many<R>(
        self,
        entry: &Arc<SegmentEntry>,
        fields: &[Field],
        work: impl FnOnce(&PartReader) -> doric_columns::Result<R>,
    ) -> R {
        let outcome = self.open_segment(entry, Returns::default()).read(fields, work);
        outcome.unwrap_or_else(|error| self.fail(Location::in_segment(entry, &error), &error))
    }

    /// As [`Self::read_many`], for so few rows that parsing the columns' descriptions would be most of the work.
    pub fn read_few<R>(
        self,
        entry: &Arc<SegmentEntry>,
        fields: &[Field],
        work: impl FnOnce(&PartReader) -> doric_columns::Result<R>,
    ) -> R {
        let (part, known) = self.open_for_few(entry);
        let outcome = part.read_with(&known.chunks.borrow(), fields, work);
        outcome.unwrap_or_else(|error| self.fail(Location::in_segment(entry, &error), &error))
    }

    /// As [`Self::read_few`], for a scan. Its rows may still be enough to have a dictionary decoded.
    pub(super) fn scan_few<R>(self, entry: &Arc<SegmentEntry>, work: impl FnOnce(&Part, &Chunks) -> R) -> R {
        struct Tidy(Rc<Parsed>);
        impl Drop for Tidy {
            fn drop(&mut self) {
                self.0.chunks.try_borrow_mut().into_iter().for_each(|mut chunks| chunks.forget_values());
            }
        }
        let (part, known) = self.open_for_few(entry);
        work(&part, &Tidy(known).0.chunks.borrow())
    }

    fn open_for_few(self, entry: &Arc<SegmentEntry>) -> (Part, Rc<Parsed>) {
        let known = CHUNKS.with_borrow(|chunks| chunks.get(entry.address.id)).unwrap_or_else(|| {
            let (header, buffers) = self.header_and_buffers(entry);
            let ids = header.row_ids.as_ref().map_or(0, |_| BYTES_PER_ID * header.rows as usize);
            // Beside whole rows, hardly any column but the key is read.
            let columns = header.column(ColumnId::WHOLE_ROW).map_or(header.columns.len(), |_| header.order.len() + 8);
            let bytes = columns * CHUNK_BYTES + ids;
            let known = Rc::new(Parsed { header, chunks: RefCell::default(), buffers });
            CHUNKS.with_borrow_mut(|chunks| chunks.put(entry.address.id, known, bytes))
        });
        let (address, header, pages) =
            (entry.address.clone(), known.header.clone(), FewPages::new(self, entry.clone(), known.buffers.clone()));
        (Part::Segment { address, header, first_id: *entry.ids.start(), pages: Box::new(pages) }, known)
    }
}
