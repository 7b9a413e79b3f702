//! Block 0: the format version and the row id counter. It is made by the first write, so an empty file is an empty
//! table, and TRUNCATE and the reset of an unlogged table need nothing from us.

use doric_columns::Result;
use doric_columns::directory::ROW_ID_LIMIT;
use doric_columns::page::Metapage;
use pgrx::pg_sys;

use super::pages::{PAGE_HEADER, Pinned, format};
use super::{Directory, Location, Store};
use crate::pg::error::{Code, report};
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;

/// Like a sequence, the counter is logged ahead of its use.
const IDS_AHEAD: u64 = 4096;
/// Where the first unused id is, after the number of the server's start that it is good for. It shares a disk sector
/// with the page's checksum, so a torn write cannot part them.
const UNLOGGED: usize = 64;

/// `None` if the page has never been written.
fn parse(page: &Pinned) -> Result<Option<Metapage>> {
    let content = &page.content()[..Metapage::SIZE];
    content.iter().any(|&byte| byte != 0).then(|| Metapage::parse(content)).transpose()
}

impl Store {
    fn read_metapage(self) -> Result<Option<Metapage>> {
        if self.table.blocks() == 0 {
            return Ok(None);
        }
        let page = Pinned::read(self, 0);
        page.locked(pg_sys::BUFFER_LOCK_SHARE, || parse(&page))
    }

    pub(super) fn try_metapage(self) -> Result<Metapage> {
        if let Some(metapage) = self.read_metapage()? {
            return Ok(metapage);
        }
        // The page is logged before any tuple, so with a tuple it must be there, if only since a moment ago.
        let mut has_tuples = false;
        Directory::open(self, Lock::Read).for_each(&Snapshot::any(), |_| has_tuples = true);
        match has_tuples {
            true => self.read_metapage()?.ok_or(doric_columns::Error::Malformed("the metapage is missing")),
            false => Ok(Metapage { next_row_id: 0 }),
        }
    }

    /// Raises an error unless this release can use the table.
    pub fn metapage(self) -> Metapage {
        self.try_metapage().unwrap_or_else(|error| self.fail(Location::Block(0), &error))
    }

    /// Takes `count` consecutive row ids and returns the first. They are never given again, even after an abort.
    pub fn take_row_ids(self, count: u64) -> u64 {
        let cached = self.cached();
        if !cached.has_metapage.get() {
            self.metapage();
            self.extend_to(1);
            cached.has_metapage.set(true);
        }
        let page = Pinned::read(self, 0);
        let first = page.locked(pg_sys::BUFFER_LOCK_EXCLUSIVE, || {
            let logged = parse(&page)?.map_or(0, |metapage| metapage.next_row_id);
            let [boot, unused]: [u64; 2] = bytemuck::pod_read_unaligned(&page.content()[UNLOGGED..][..16]);
            let first = if boot == crate::shared::boot() { unused.min(logged) } else { logged };
            let end = first.saturating_add(count);
            if end > ROW_ID_LIMIT - IDS_AHEAD {
                return Ok(None);
            }
            // SAFETY: the buffer is pinned and exclusively locked. We change the record's copy of the page, and then
            // bytes of the page that WAL does not cover.
            unsafe {
                if end > logged {
                    let record = pg_sys::GenericXLogStart(self.table.raw());
                    let copy =
                        pg_sys::GenericXLogRegisterBuffer(record, page.0, pg_sys::GENERIC_XLOG_FULL_IMAGE as i32);
                    format(copy, &Metapage { next_row_id: end + IDS_AHEAD }.to_bytes());
                    pg_sys::GenericXLogFinish(record);
                }
                let unlogged = pg_sys::BufferGetPage(page.0).add(PAGE_HEADER + UNLOGGED);
                unlogged.cast::<[u64; 2]>().write_unaligned([crate::shared::boot(), end]);
                pg_sys::MarkBufferDirty(page.0);
            }
            Ok(Some(first))
        });
        first.unwrap_or_else(|error| self.fail(Location::Block(0), &error)).unwrap_or_else(|| {
            report(
                Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                format!("table \"{}\" has used all its row ids", self.table.name()),
            )
            .hint("Copy its rows into a new table.")
            .raise()
        })
    }
}
