//! Reads and writes the pages of segments, through shared buffers.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use doric_columns::directory::SegmentEntry;
use doric_columns::page::{CONTENT, Pages};
use doric_columns::simd;
use doric_exec::threads::lock;
use pgrx::pg_sys::{self, Buffer, ReadBufferMode};

use super::Store;
use crate::pg::{unless_unwinding, version};

pub const PAGE_HEADER: usize = pg_sys::BLCKSZ as usize - CONTENT;
const _: () = assert!(PAGE_HEADER == std::mem::offset_of!(pg_sys::PageHeaderData, pd_linp), "doric needs 8 kB blocks");

/// # Safety
/// The buffer stays pinned for `'a`.
unsafe fn content_of<'a>(buffer: Buffer) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        // For a shared buffer this is `BufferGetPage`, without the cost of a guarded call.
        let page = match usize::try_from(buffer) {
            Ok(shared) => pg_sys::BufferBlocks.add((shared - 1) * pg_sys::BLCKSZ as usize),
            Err(_) => pg_sys::BufferGetPage(buffer),
        };
        std::slice::from_raw_parts(page.cast::<u8>().add(PAGE_HEADER), CONTENT)
    }
}

/// One buffer pin. It must not outlive its resource owner, so it is never kept between calls from the executor.
pub struct Pinned(pub Buffer);

impl Pinned {
    /// A page that fails PostgreSQL's own checks reads as zeros, which then fail ours with the table's name.
    pub fn read(store: Store, block: u32) -> Self {
        Self::with_mode(store, block, ReadBufferMode::RBM_ZERO_ON_ERROR)
    }

    /// As [`Self::read`], but quick if the block is still in the buffer `recent`, which may be zero.
    fn read_again(store: Store, block: u32, recent: Buffer) -> Self {
        /// One visit in this many goes the usual way, which keeps the page from being evicted.
        const COUNTED_VISITS: u8 = 16;
        // SAFETY: the table is open. The call pins the buffer if it holds the block.
        let is_there = recent != 0
            && fastrand::u8(..COUNTED_VISITS) > 0
            && unsafe {
                pg_sys::ReadRecentBuffer(
                    (*store.table.raw()).rd_locator,
                    pg_sys::ForkNumber::MAIN_FORKNUM,
                    block,
                    recent,
                )
            };
        if is_there { Self(recent) } else { Self::read(store, block) }
    }

    fn with_mode(store: Store, block: u32, mode: ReadBufferMode::Type) -> Self {
        // SAFETY: the table is open.
        Self(unsafe {
            pg_sys::ReadBufferExtended(store.table.raw(), pg_sys::ForkNumber::MAIN_FORKNUM, block, mode, null_mut())
        })
    }

    /// What follows the page header. It may change unless the page is a segment's or is locked.
    pub fn content(&self) -> &[u8] {
        // SAFETY: the pin keeps the page in place.
        unsafe { content_of(self.0) }
    }

    /// Runs `work` under the buffer's lock, taken in the given mode.
    pub fn locked<R>(&self, mode: u32, work: impl FnOnce() -> R) -> R {
        // SAFETY: the buffer is pinned. After an error, the abort releases the lock.
        unsafe { pg_sys::LockBuffer(self.0, mode as i32) };
        let result = work();
        // SAFETY: we hold the lock.
        unsafe { pg_sys::LockBuffer(self.0, pg_sys::BUFFER_LOCK_UNLOCK as i32) };
        result
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: we hold this pin, and only we release it.
        unless_unwinding(|| unsafe { pg_sys::ReleaseBuffer(self.0) });
    }
}

/// Makes `page` hold `content`. What lies above `pd_lower` is left out of WAL and comes back as zeros.
///
/// # Safety
/// `page` is a whole page that the caller may change.
pub unsafe fn format(page: pg_sys::Page, content: &[u8]) {
    let used = content.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1).min(CONTENT);
    // SAFETY: the caller's promise, and `used` bytes fit after the header.
    unsafe {
        pg_sys::PageInit(page, pg_sys::BLCKSZ as usize, 0);
        page.cast::<u8>().add(PAGE_HEADER).copy_from_nonoverlapping(content.as_ptr(), used);
        (*page.cast::<pg_sys::PageHeaderData>()).pd_lower = (PAGE_HEADER + used) as u16;
    }
}

impl Store {
    /// Grows the main fork to at least `blocks` blocks.
    pub(super) fn extend_to(self, blocks: u32) {
        if self.table.blocks() < blocks {
            let relation = pg_sys::BufferManagerRelation { rel: self.table.raw(), ..Default::default() };
            let (fork, flags) = (pg_sys::ForkNumber::MAIN_FORKNUM, pg_sys::ExtendBufferedFlags::EB_CLEAR_SIZE_CACHE);
            // SAFETY: the table is open, and the call returns a pinned buffer.
            drop(Pinned(unsafe {
                pg_sys::ExtendBufferedRelTo(relation, fork, null_mut(), flags, blocks, ReadBufferMode::RBM_NORMAL)
            }));
        }
    }

    /// Writes a segment's pages into the blocks that were chosen for it.
    pub(super) fn write_pages(self, entry: &SegmentEntry, pages: &dyn Pages) {
        entry.blocks().enumerate().for_each(|(page, block)| self.write_page(block, pages.content(page)));
    }

    /// Replaces a page that is free, or that is only read under its lock.
    pub(super) fn write_page(self, block: u32, content: &[u8]) {
        crate::pg::check_for_interrupts();
        let (logged, buffer) =
            (self.table.needs_wal(), Pinned::with_mode(self, block, ReadBufferMode::RBM_ZERO_AND_LOCK));
        // SAFETY: the buffer is pinned and exclusively locked, and nobody is reading it.
        unsafe {
            pg_sys::CritSectionCount += 1;
            format(pg_sys::BufferGetPage(buffer.0), content);
            pg_sys::MarkBufferDirty(buffer.0);
            if logged {
                pg_sys::log_newpage_buffer(buffer.0, true);
            }
            pg_sys::CritSectionCount -= 1;
            pg_sys::LockBuffer(buffer.0, pg_sys::BUFFER_LOCK_UNLOCK as i32);
        }
    }
}

/// Pins that helper threads are done with. Only the backend thread can release them.
#[derive(Debug, Clone, Default)]
pub struct Returns(Arc<Mutex<Vec<Buffer>>>);

impl Returns {
    pub fn release(&self) {
        std::mem::take(&mut *lock(&self.0)).into_iter().for_each(|buffer| drop(Pinned(buffer)));
    }
}

enum Page {
    /// A segment's pages never change, so a pin is enough to read one, on any thread.
    Pinned(Buffer, *const u8),
    /// For when pins are scarce.
    Copied(Box<[u8]>),
}

/// A segment's pages, each fetched when it is first needed.
pub struct SegmentPages {
    store: Store,
    entry: Arc<SegmentEntry>,
    pages: Vec<OnceCell<Page>>,
    /// How many more pages may be pinned before PostgreSQL is asked again.
    pins_left: Cell<u32>,
    /// Absent if every page must be checked.
    pub sound: Option<SoundBuffers>,
    backend: ThreadId,
    returns: Returns,
}

// SAFETY: another thread only reads pages that the backend thread has fetched, which `page` enforces, and hands the
// pins back through `returns`. The executor joins its threads before the pins can be released by an abort.
unsafe impl Send for SegmentPages {}

impl SegmentPages {
    pub fn new(store: Store, entry: Arc<SegmentEntry>, returns: Returns) -> Self {
        let pages = std::iter::repeat_with(OnceCell::new).take(entry.address.pages()).collect();
        Self {
            store,
            entry,
            pages,
            pins_left: Cell::new(0),
            sound: None,
            backend: std::thread::current().id(),
            returns,
        }
    }

    fn buffer(&self, page: usize) -> Option<Buffer> {
        if let Page::Pinned(buffer, _) = self.pages[page].get()? { Some(*buffer) } else { None }
    }

    fn page(&self, page: usize) -> &Page {
        self.pages[page].get_or_init(|| {
            assert_eq!(
                std::thread::current().id(),
                self.backend,
                "a helper thread needs a page that was not fetched for it"
            );
            if self.pins_left.get() == 0 && !self.store.table.is_temporary() {
                self.pins_left.set(version::spare_pins().min(16));
            }
            let recent = self.sound.as_ref().map_or(0, |sound| sound[page].load(Relaxed));
            let pinned =
                Pinned::read_again(self.store, self.entry.block(page).expect("the extents cover the pages"), recent);
            let Some(pins_left) = self.pins_left.get().checked_sub(1) else {
                return Page::Copied(pinned.content().into());
            };
            self.pins_left.set(pins_left);
            let pinned = std::mem::ManuallyDrop::new(pinned);
            Page::Pinned(pinned.0, pinned.content().as_ptr())
        })
    }
}

impl Pages for SegmentPages {
    fn content(&self, page: usize) -> &[u8] {
        match self.page(page) {
            // SAFETY: the pin lasts until `self` is dropped.
            Page::Pinned(_, content) => unsafe { std::slice::from_raw_parts(*content, CONTENT) },
            Page::Copied(content) => content,
        }
    }

    fn fetch(&self, pages: Range<usize>) {
        pages.for_each(|page| _ = self.page(page));
    }

    fn is_known_sound(&self, page: usize) -> bool {
        self.sound.as_ref().is_some_and(|sound| self.buffer(page) == Some(sound[page].load(Relaxed)))
    }

    fn note_sound(&self, page: usize) {
        self.sound.iter().for_each(|sound| sound[page].store(self.buffer(page).unwrap_or(0), Relaxed));
    }
}

impl Drop for SegmentPages {
    fn drop(&mut self) {
        let pins = (0..self.pages.len()).filter_map(|page| self.buffer(page));
        if std::thread::current().id() == self.backend {
            pins.for_each(|buffer| drop(Pinned(buffer)));
        } else {
            lock(&self.returns.0).extend(pins);
        }
    }
}

/// For each page of a segment, the buffer in which it last passed its check, or zero. Finding and checking a page
/// cost as much as reading it, so both are skipped while it is still there.
pub type SoundBuffers = Arc<[AtomicI32]>;

/// A few pages of a segment, for the backend thread.
pub struct FewPages {
    store: Store,
    entry: Arc<SegmentEntry>,
    sound: SoundBuffers,
    pins: RefCell<Vec<(usize, Pinned)>>,
    /// For when pins are scarce.
    others: OnceCell<SegmentPages>,
}

// SAFETY: `Store::read_few` and `Store::scan_few` make it and drop it, and lend it to no other thread.
unsafe impl Send for FewPages {}

impl FewPages {
    const MAX_PINS: usize = 40;

    pub fn new(store: Store, entry: Arc<SegmentEntry>, sound: SoundBuffers) -> Self {
        let room = if store.table.is_temporary() { 0 } else { Self::MAX_PINS.min(version::spare_pins() as usize) };
        Self { store, entry, sound, pins: RefCell::new(Vec::with_capacity(room)), others: OnceCell::new() }
    }

    fn buffer(&self, page: usize) -> Option<Buffer> {
        self.pins.borrow().iter().rfind(|pin| pin.0 == page).map(|pin| pin.1.0)
    }

    fn pin(&self, page: usize) -> Option<Buffer> {
        let mut pins = self.pins.borrow_mut();
        let block = self.entry.block(page).filter(|_| pins.len() < pins.capacity())?;
        pins.push((page, Pinned::read_again(self.store, block, self.sound[page].load(Relaxed))));
        pins.last().map(|pin| pin.1.0)
    }
}

impl Pages for FewPages {
    fn content(&self, page: usize) -> &[u8] {
        match self.buffer(page).or_else(|| self.pin(page)) {
            // SAFETY: the pin lasts until `self` is dropped.
            Some(buffer) => unsafe { content_of(buffer) },
            None => self
                .others
                .get_or_init(|| SegmentPages::new(self.store, self.entry.clone(), Returns::default()))
                .content(page),
        }
    }

    fn fetch(&self, _: Range<usize>) {}

    fn prefetch(&self, page: usize, offset: usize) {
        if let Some(buffer) =
            self.sound.get(page).and_then(|buffer| usize::try_from(buffer.load(Relaxed)).ok()?.checked_sub(1))
        {
            // SAFETY: both arrays are set before any backend starts. Whatever the buffer holds now, nothing is read.
            let (blocks, descriptors) = unsafe { (pg_sys::BufferBlocks, pg_sys::BufferDescriptors) };
            simd::prefetch(descriptors.wrapping_add(buffer));
            simd::prefetch(blocks.wrapping_add(buffer * pg_sys::BLCKSZ as usize + PAGE_HEADER + offset));
        }
    }

    fn is_known_sound(&self, page: usize) -> bool {
        self.buffer(page) == Some(self.sound[page].load(Relaxed))
    }

    fn note_sound(&self, page: usize) {
        self.sound[page].store(self.buffer(page).unwrap_or(0), Relaxed);
    }
}
