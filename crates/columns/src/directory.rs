//! Directory entries: the heap tuples that say what a table holds.
//!
//! Each is stored under a unique 64-bit key: the kind of entry in the top four bits, then whatever it is found by.

use std::ops::{Range, RangeInclusive};

use bitvec::prelude::{BitSlice, BitVec, Lsb0};
use serde::{Deserialize, Serialize};

use crate::error::{ensure, ensure_version, serialize};
use crate::segment::Address;
use crate::small_run::SmallRun;
use crate::{FORMAT_VERSION, Result};

/// Row ids are below this, so that each can be a TID with an offset from 1 to 2,047.
pub const ROW_ID_LIMIT: u64 = 2047 * (u32::MAX as u64);
/// The most content that a small run may have, leaving room for the rest of its tuple in a heap page.
pub const MAX_SMALL_RUN_BYTES: usize = 7900;
/// A mark or a small run stays within one aligned window of ids, so that a short index range finds it.
pub const WINDOW: u64 = 1 << 14;

const ID_BITS: u32 = 43;
const KIND_SHIFT: u32 = 60;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry<'a> {
    Segment(SegmentEntry),
    /// Rows that are found by their ids.
    SmallRun(#[serde(borrow)] SmallRun<'a>),
    /// One row of a unique or aggregate table, found by its key's hash.
    KeyedRow {
        hash: u64,
        run: SmallRun<'a>,
    },
    Mark(Mark),
}

/// Who made an entry. A writer's entry is a change to the table; compaction's only rearranges it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Author {
    Writer { full_xid: u64 },
    Compaction,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentEntry {
    pub address: Address,
    /// The blocks of the main fork that hold the pages, in order.
    pub extents: Vec<Range<u32>>,
    pub run: u64,
    /// The segment's place in its run.
    pub ordinal: u32,
    pub rows: u32,
    /// The least and greatest row id.
    pub ids: RangeInclusive<u64>,
}

/// Says that rows are deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub ids: WindowSet,
    /// The segment that held the rows when they were marked, and their positions in it. Compaction may have moved
    /// them since; then only the ids tell.
    pub hint: Option<(u64, WindowSet)>,
}

/// A set of numbers within one [`WINDOW`], which is never empty.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSet {
    first: u64,
    rest: Distances,
}

/// The distances of a set's members from its first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Distances {
    Listed(Vec<u16>),
    Bits(Vec<u8>),
}

impl WindowSet {
    fn new(mut members: Vec<u64>) -> Self {
        members.sort_unstable();
        let first = members[0];
        let span = (members[members.len() - 1] - first) as usize + 1;
        let distances = members.iter().map(|member| (member - first) as u16);
        if members.len() * 16 < span {
            return Self { first, rest: Distances::Listed(distances.collect()) };
        }
        let mut bits = BitVec::<u8, Lsb0>::repeat(false, span);
        distances.for_each(|distance| bits.set(distance.into(), true));
        Self { first, rest: Distances::Bits(bits.into_vec()) }
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        let (listed, bits): (&[u16], &[u8]) = match &self.rest {
            Distances::Listed(listed) => (listed, &[]),
            Distances::Bits(bits) => (&[], bits),
        };
        let from_bits = BitSlice::<u8, Lsb0>::from_slice(bits).iter_ones().map(|distance| distance as u64);
        listed
            .iter()
            .map(|&distance| distance.into())
            .chain(from_bits)
            .map(|distance| self.first.wrapping_add(distance))
    }
}

/// A stored row: its id, and its segment and position if it is in one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub id: u64,
    pub position: Option<(u64, u32)>,
}

impl Mark {
    /// The marks that delete `rows`.
    pub fn covering(mut rows: Vec<Place>) -> Vec<Self> {
        let window =
            |row: &Place| (row.position.map(|(segment, at)| (segment, u64::from(at) / WINDOW)), row.id / WINDOW);
        rows.sort_unstable_by_key(window);
        let mark = |rows: &[Place]| Self {
            ids: WindowSet::new(rows.iter().map(|row| row.id).collect()),
            hint: rows[0].position.map(|(segment, _)| {
                (segment, WindowSet::new(rows.iter().filter_map(|row| row.position).map(|at| at.1.into()).collect()))
            }),
        };
        rows.chunk_by(|a, b| window(a) == window(b)).map(mark).collect()
    }
}

/// The ranges of keys that entries are found by.
pub mod keys {
    use super::{ID_BITS, KIND_SHIFT, RangeInclusive, WINDOW};

    const ID_MASK: u64 = (1 << ID_BITS) - 1;
    const REST_MASK: u64 = (1 << KIND_SHIFT) - 1;

    pub(super) fn segment(id: u64) -> u64 {
        1 << KIND_SHIFT | id & REST_MASK
    }

    pub(super) fn small_run(first_id: u64) -> u64 {
        2 << KIND_SHIFT | first_id
    }

    pub(super) fn keyed_row(hash: u64, id: u64) -> u64 {
        3 << KIND_SHIFT | (hash << ID_BITS) & REST_MASK | id
    }

    /// A row is deleted once, so no two marks start with the same id.
    pub(super) fn mark(first_id: u64) -> u64 {
        4 << KIND_SHIFT | first_id
    }

    pub fn segments() -> RangeInclusive<u64> {
        segment(0)..=segment(u64::MAX)
    }

    /// The small run that holds `id` is the last of these, if any is.
    pub fn small_runs_up_to(id: u64) -> RangeInclusive<u64> {
        small_run(id / WINDOW * WINDOW)..=small_run(id)
    }

    /// The rows whose key may have this hash, by ascending id.
    pub fn keyed_rows(hash: u64) -> RangeInclusive<u64> {
        keyed_row(hash, 0)..=keyed_row(hash, ID_MASK)
    }

    /// The marks that may name `id`.
    pub fn marks_up_to(id: u64) -> RangeInclusive<u64> {
        mark(id / WINDOW * WINDOW)..=mark(id)
    }
}

impl<'a> Entry<'a> {
    pub fn key(&self) -> u64 {
        match self {
            Self::Segment(segment) => keys::segment(segment.address.id),
            Self::SmallRun(run) => keys::small_run(run.first_id),
            Self::KeyedRow { hash, run } => keys::keyed_row(*hash, run.first_id),
            Self::Mark(mark) => keys::mark(mark.ids.first),
        }
    }

    pub fn small_run(&self) -> Option<&SmallRun<'a>> {
        match self {
            Self::SmallRun(run) | Self::KeyedRow { run, .. } => Some(run),
            Self::Segment(_) | Self::Mark(_) => None,
        }
    }

    /// The format version, a checksum of what follows it, the author and the entry.
    pub fn to_bytes(&self, author: Author) -> Vec<u8> {
        let mut bytes = vec![FORMAT_VERSION, 0, 0, 0, 0];
        serialize(&(author, self), &mut bytes);
        let checksum = crc_fast::crc32_iscsi(&bytes[5..]);
        bytes[1..5].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn parse(bytes: &'a [u8]) -> Result<(Author, Self)> {
        ensure(bytes.len() > 5, "a directory entry is too short")?;
        let intact = bytes[1..5] == crc_fast::crc32_iscsi(&bytes[5..]).to_le_bytes();
        ensure(intact, "a directory entry's checksum does not match")?;
        ensure_version(bytes[0].into())?;
        let (author, entry) = postcard::from_bytes(&bytes[5..])?;
        if let Self::Segment(segment) = &entry {
            let pages: usize = segment.extents.iter().map(Range::len).sum();
            ensure(pages == segment.address.pages(), "a segment's extents differ from its size")?;
        }
        Ok((author, entry))
    }
}

impl SegmentEntry {
    pub fn blocks(&self) -> impl Iterator<Item = u32> {
        self.extents.iter().flat_map(Range::clone)
    }

    /// The block that holds a page.
    pub fn block(&self, mut page: usize) -> Option<u32> {
        self.extents.iter().find_map(|extent| {
            let found = extent.clone().nth(page);
            page = page.saturating_sub(extent.len());
            found
        })
    }
}

/// The blocks of a main fork that no entry names.
pub struct FreeSpace {
    /// Descending, so that the lowest is taken first.
    gaps: Vec<Range<u32>>,
    /// All blocks from here on are free.
    end: u32,
}

impl FreeSpace {
    /// Keeps a segment's entry small and its reads mostly sequential.
    const MAX_EXTENTS: usize = 64;

    pub fn around(mut used: Vec<Range<u32>>) -> Self {
        used.sort_unstable_by_key(|extent| extent.start);
        // Block 0 is the metapage.
        let (mut gaps, mut end) = (Vec::new(), 1);
        for extent in used {
            gaps.extend((end < extent.start).then_some(end..extent.start));
            end = end.max(extent.end);
        }
        gaps.reverse();
        Self { gaps, end }
    }

    /// The first block past all that are in use.
    pub fn end(&self) -> u32 {
        self.end
    }

    /// Takes `pages` blocks; `None` if the file cannot grow that far.
    pub fn take(&mut self, pages: usize) -> Option<Vec<Range<u32>>> {
        let (mut extents, mut wanted) = (Vec::new(), u32::try_from(pages).ok()?);
        while wanted > 0 && extents.len() + 1 < Self::MAX_EXTENTS {
            let Some(gap) = self.gaps.pop() else { break };
            let end = gap.end.min(gap.start.saturating_add(wanted));
            self.gaps.extend((end < gap.end).then_some(end..gap.end));
            wanted -= end - gap.start;
            extents.push(gap.start..end);
        }
        if wanted > 0 {
            let end = self.end.checked_add(wanted).filter(|&end| end < u32::MAX)?;
            extents.push(std::mem::replace(&mut self.end, end)..end);
        }
        Some(extents)
    }
}
