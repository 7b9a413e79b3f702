//! The file of a prefix, bloom or rollup index: shelves, and the pieces that they list.
//!
//! Nothing here is transactional. A piece's pages are logged before its shelf, and its blocks are free once no tuple
//! of the table's directory names its segment, so no reader, here or on a standby, can still want it.

use std::cell::RefCell;
use std::sync::Arc;

use doric_columns::directory::{FreeSpace, SegmentEntry};
use doric_columns::index::{Piece, Shelf};
use doric_columns::segment::Encoded;
use doric_columns::{Error, Part};
use doric_exec::{FewRows, Outline, Table};
use foldhash::{HashMap, HashSet};
use pgrx::pg_sys;

use super::contents::Contents;
use super::pages::{Pinned, Returns};
use super::{Directory, Location, Store};
use crate::pg::locks::{Purpose, TableLock};

/// A copy of an index's list of pieces, with the block of each shelf.
pub struct Shelves(Vec<(u32, Shelf)>);

/// One of the segments of each piece, in the order of the table's parts.
pub struct Pieces {
    index: Store,
    entries: Vec<Option<Arc<SegmentEntry>>>,
    /// Where threads leave the pins of the parts that are opened from now on.
    pub returns: RefCell<Returns>,
}

impl Shelves {
    pub(super) fn try_read(index: Store) -> Result<Self, (u32, Error)> {
        let (blocks, mut shelves) = (index.table.blocks(), Vec::<(u32, Shelf)>::new());
        let mut next = (blocks > 0).then_some(0);
        while let Some(block) = next {
            // Another backend may have made the file longer meanwhile.
            if (block >= blocks && block >= index.table.blocks()) || shelves.iter().any(|own| own.0 == block) {
                return Err((block, Error::Malformed("the list of pieces leads nowhere")));
            }
            let page = Pinned::read(index, block);
            let content = page.locked(pg_sys::BUFFER_LOCK_SHARE, || page.content().to_vec());
            let shelf = Shelf::parse(block, &content).map_err(|error| (block, error))?;
            next = shelf.next;
            shelves.push((block, shelf));
        }
        Ok(Self(shelves))
    }

    pub fn read(index: Store) -> Self {
        Self::try_read(index).unwrap_or_else(|(block, error)| index.fail(Location::Block(block), &error))
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.0.iter().flat_map(|own| &own.1.pieces)
    }

    /// The pieces with a signature, by their table's segment.
    pub fn by_segment(&self, signature: u64) -> HashMap<u64, &Piece> {
        self.pieces().filter(|piece| piece.signature == signature).map(|piece| (piece.segment, piece)).collect()
    }

    fn free_space(&self) -> FreeSpace {
        let pieces = self.pieces().flat_map(|piece| &piece.segments).flat_map(|entry| entry.extents.clone());
        FreeSpace::around(pieces.chain(self.0.iter().map(|own| own.0..own.0 + 1)).collect())
    }

    /// Stores the pieces that no one else has stored meanwhile. With `sweeps`, frees those of segments that are gone.
    pub fn add(index: Store, directory: &Directory, signature: u64, new: &[(u64, Vec<Encoded>)], sweeps: bool) {
        TableLock::exclusive(index.table.oid(), Purpose::Allocation).during(|| {
            let before = Self::read(index);
            let mut all =
                Self(Some(before.0.clone()).filter(|own| !own.is_empty()).unwrap_or(vec![Default::default()]));
            if sweeps {
                // A segment's tuple is older than its piece, so this search, which is later, cannot miss it.
                let mut named = HashSet::default();
                directory.for_each_unpruned_segment(|segment| _ = named.insert(segment.address.id));
                all.0.iter_mut().for_each(|own| own.1.pieces.retain(|piece| named.contains(&piece.segment)));
            }
            let (known, mut free, mut open) = (before.by_segment(signature), all.free_space(), 0);
            for (segment, encoded) in new.iter().filter(|own| !known.contains_key(&own.0)) {
                let segments = encoded.iter().map(|own| index.write_piece(own, &mut free)).collect();
                let mut piece = Piece { segment: *segment, signature, segments };
                while let Some(refused) = all.0[open].1.add(piece) {
                    if open + 1 == all.0.len() {
                        let block = index.take_blocks(&mut free, 1)[0].start;
                        all.0[open].1.next = Some(block);
                        all.0.push((block, Shelf::default()));
                    }
                    (piece, open) = (refused, open + 1);
                }
            }
            index.extend_to(free.end());
            // A shelf is written before the link to it.
            for (_, (block, shelf)) in all.0.iter().enumerate().rev().filter(|own| before.0.get(own.0) != Some(own.1)) {
                index.write_page(*block, &shelf.to_page(*block));
            }
        });
    }

    /// The bodies of the pieces for a table's parts, and their maps.
    pub fn for_parts(&self, index: Store, signature: u64, contents: &Contents) -> [Pieces; 2] {
        let pieces = self.by_segment(signature);
        [0, 1].map(|at| {
            let entry = |segment: &Arc<SegmentEntry>| {
                Some(Arc::new(pieces.get(&segment.address.id)?.segments.get(at)?.clone()))
            };
            let entries = contents.parts.iter().map(|part| entry(part.segment()?)).collect();
            Pieces { index, entries, returns: RefCell::default() }
        })
    }
}

impl Store {
    fn write_piece(self, encoded: &Encoded, free: &mut FreeSpace) -> SegmentEntry {
        let (extents, rows) = (self.take_blocks(free, encoded.images.count()), encoded.rows);
        let entry = SegmentEntry {
            address: encoded.address.clone(),
            extents,
            run: 0,
            ordinal: 0,
            rows,
            ids: 0..=u64::from(rows) - 1,
        };
        self.extend_to(free.end());
        self.write_pages(&entry, &encoded.images);
        entry
    }
}

impl Pieces {
    fn entry(&self, part: usize) -> &Arc<SegmentEntry> {
        self.entries[part].as_ref().expect("only a piece that has a header is opened")
    }

    pub fn fail(&self, error: &Error) -> ! {
        self.index.fail_among(self.entries.iter().flatten(), error)
    }
}

impl Table for Pieces {
    fn parts(&self) -> usize {
        self.entries.len()
    }

    fn outline(&self, part: usize) -> Outline {
        let header = self.entries[part].as_ref().map(|entry| self.index.header(entry));
        Outline { rows: header.as_ref().map_or(0, |own| own.rows as usize), header, deleted: None }
    }

    fn with_few(&self, part: usize, work: FewRows) -> doric_exec::Result<()> {
        self.index.scan_few(self.entry(part), work)
    }

    fn open(&self, part: usize) -> Part {
        self.index.open_segment(self.entry(part), self.returns.borrow().clone())
    }
}
