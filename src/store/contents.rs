//! What a table holds in one snapshot: its parts, and which of their rows are deleted.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use doric_columns::directory::{Entry, Mark, SegmentEntry, keys};
use doric_columns::mask::{self, Mask};
use doric_columns::segment::Header;
use doric_columns::small_run::SmallRuns;
use doric_columns::{Batch, Error, Field, Part, PartReader, Rows, Vector};
use doric_exec::{Outline, Table};
use pgrx::pg_sys::ItemPointerData;

use super::directory::Tuple;
use super::pages::{Returns, SegmentPages};
use super::{Directory, Location, Store};
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;

/// Neighbouring small runs are read as one part until it has this many rows or bytes.
const SMALL_PART_ROWS: usize = 16 << 10;
const SMALL_PART_BYTES: usize = 2 << 20;
/// The stored bytes of the headers that a backend remembers.
const HEADER_CACHE_BYTES: u64 = 32 << 20;

thread_local! {
    /// Segments are immutable and their ids are never used again, so an entry is never stale.
    static HEADERS: RefCell<(HashMap<u64, Arc<Header>>, u64)> = RefCell::default();
}

/// A small run, which is read again from its tuple when its rows are needed.
#[derive(Debug, Clone, Copy)]
pub struct SmallTuple {
    tid: ItemPointerData,
    first_id: u64,
    rows: usize,
    bytes: usize,
}

#[derive(Debug, Clone)]
pub enum Source {
    Segment(Arc<SegmentEntry>, ItemPointerData),
    Small(Vec<SmallTuple>),
}

#[derive(Debug, Clone)]
pub struct StoredPart {
    pub source: Source,
    pub rows: usize,
    pub deleted: Option<Arc<Mask>>,
}

/// Holds no pin, lock or snapshot. It is valid while the table is open and its snapshot is registered.
pub struct Contents {
    pub store: Store,
    /// In order of arrival, and within a run in key order.
    pub parts: Vec<StoredPart>,
    pub mark_tuples: Vec<ItemPointerData>,
    returns: Returns,
}

/// Gathers directory tuples into [`Contents`].
#[derive(Default)]
pub struct Collector {
    segments: Vec<StoredPart>,
    small: Vec<SmallTuple>,
    marks: Vec<(Mark, ItemPointerData)>,
}

impl StoredPart {
    pub fn segment(&self) -> Option<&Arc<SegmentEntry>> {
        if let Source::Segment(entry, _) = &self.source { Some(entry) } else { None }
    }

    pub fn small_runs(&self) -> &[SmallTuple] {
        if let Source::Small(tuples) = &self.source { tuples } else { &[] }
    }

    /// The run, which orders parts by arrival, and the place in it.
    pub fn place(&self) -> (u64, u32) {
        self.segment().map_or_else(|| (self.small_runs()[0].first_id, 0), |entry| (entry.run, entry.ordinal))
    }

    /// The least and greatest row id.
    pub fn id_bounds(&self) -> (u64, u64) {
        match (self.segment(), self.small_runs()) {
            (Some(entry), _) => (*entry.ids.start(), *entry.ids.end()),
            (None, runs) => (runs[0].first_id, runs[runs.len() - 1].first_id + runs[runs.len() - 1].rows as u64 - 1),
        }
    }

    pub fn tuples(&self) -> Vec<ItemPointerData> {
        match &self.source {
            Source::Segment(_, tid) => vec![*tid],
            Source::Small(tuples) => tuples.iter().map(|tuple| tuple.tid).collect(),
        }
    }

    pub fn deleted_rows(&self) -> usize {
        self.deleted.as_ref().map_or(0, |deleted| deleted.count_ones())
    }

    pub fn live_positions(&self) -> Vec<u32> {
        let Some(deleted) = &self.deleted else { return (0..self.rows as u32).collect() };
        let mut live = !Mask::clone(deleted);
        live.set_uninitialized(false);
        mask::positions_in(live.as_raw_slice())
    }

    /// Returns false if a position is past the last row.
    fn delete(&mut self, positions: impl Iterator<Item = u64>) -> bool {
        let (rows, mut positions) = (self.rows, positions.peekable());
        positions.peek().is_none() || {
            let deleted = Arc::make_mut(self.deleted.get_or_insert_with(|| Arc::new(Mask::repeat(false, rows))));
            positions.all(|position| deleted.get_mut(position as usize).map(|bit| bit.commit(true)).is_some())
        }
    }
}

impl Collector {
    pub fn add(&mut self, tuple: &Tuple) {
        let tid = tuple.tid();
        match tuple.entry() {
            Entry::Segment(entry) => {
                self.segments.push(StoredPart {
                    rows: entry.rows as usize,
                    source: Source::Segment(Arc::new(entry), tid),
                    deleted: None,
                });
            }
            Entry::SmallRun(run) | Entry::KeyedRow { run, .. } => {
                self.small.push(SmallTuple {
                    tid,
                    first_id: run.first_id,
                    rows: run.rows as usize,
                    bytes: run.content.len(),
                });
            }
            Entry::Mark(mark) => self.marks.push((mark, tid)),
        }
    }

    pub fn add_segments(&mut self, directory: &Directory, snapshot: &Snapshot) {
        directory.search(keys::segments(), snapshot, |tuple| {
            self.add(&tuple);
            true
        });
    }

    pub fn finish(mut self, store: Store) -> Contents {
        self.segments.sort_by_key(StoredPart::place);
        let blocks = store.table.blocks();
        for extent in self.segments.iter().filter_map(StoredPart::segment).flat_map(|entry| &entry.extents) {
            if extent.end > blocks {
                store.fail(Location::Block(extent.start.max(blocks)), &Error::Malformed("the file ends before it"));
            }
        }

        self.small.sort_unstable_by_key(|tuple| tuple.first_id);
        let (mut parts, mut segments, mut bytes) = (Vec::new(), self.segments.into_iter().peekable(), 0);
        for tuple in self.small {
            parts.extend(std::iter::from_fn(|| segments.next_if(|segment| segment.place().0 < tuple.first_id)));
            bytes += tuple.bytes;
            match parts.last_mut() {
                Some(StoredPart { source: Source::Small(tuples), rows, .. })
                    if *rows < SMALL_PART_ROWS && bytes < SMALL_PART_BYTES =>
                {
                    tuples.push(tuple);
                    *rows += tuple.rows;
                }
                _ => {
                    parts.push(StoredPart { source: Source::Small(vec![tuple]), rows: tuple.rows, deleted: None });
                    bytes = tuple.bytes;
                }
            }
        }
        parts.extend(segments);

        let mark_tuples = self.marks.iter().map(|mark| mark.1).collect();
        let mut contents = Contents { store, parts, mark_tuples, returns: Returns::default() };
        if !self.marks.is_empty() {
            contents.apply(self.marks.iter().map(|mark| &mark.0));
        }
        contents
    }
}

impl Contents {
    pub fn load(store: Store, snapshot: &Snapshot) -> Self {
        store.metapage();
        let mut collector = Collector::default();
        Directory::open(store, Lock::Read).for_each(snapshot, |tuple| collector.add(&tuple));
        collector.finish(store)
    }

    /// What a query sees. Its start must have flushed the table's buffered rows.
    pub fn for_query(store: Store, snapshot: &Snapshot) -> Self {
        // SAFETY: the table is open and the snapshot valid. Reading the directory locks it for SERIALIZABLE, but
        // TRUNCATE and DROP look for locks on the table itself.
        unsafe { crate::pg::version::PredicateLockRelation(store.table.raw(), snapshot.raw()) };
        Self::load(store, snapshot)
    }

    /// Marks rows as deleted: by position where the hinted segment is still here, or else by row id.
    fn apply<'a>(&mut self, marks: impl Iterator<Item = &'a Mark>) {
        let segments =
            self.parts.iter().enumerate().filter_map(|(index, part)| Some((part.segment()?.address.id, index)));
        let (segments, mut loose): (HashMap<u64, usize>, Vec<u64>) = (segments.collect(), Vec::new());
        for mark in marks {
            match mark.hint.as_ref().and_then(|(segment, positions)| Some((*segments.get(segment)?, positions))) {
                Some((part, positions)) if self.parts[part].delete(positions.iter()) => {}
                Some(_) => self.store.fail(Location::Unknown, &Error::Malformed("a mark points past its segment")),
                None => loose.extend(mark.ids.iter()),
            }
        }
        loose.sort_unstable();
        // Small runs go first: their ids are at hand, and most loose ids are theirs.
        let mut order: Vec<usize> = (0..self.parts.len()).collect();
        order.sort_by_key(|&part| self.parts[part].segment().is_some());
        let mut found = vec![false; loose.len()];
        for part in order {
            let (least, most) = self.parts[part].id_bounds();
            let range = loose.partition_point(|&id| id < least)..loose.partition_point(|&id| id <= most);
            let (wanted, found) = (&loose[range.clone()], &mut found[range]);
            if found.contains(&false) {
                let marked = |(position, id): (u64, u64)| {
                    wanted.binary_search(&id).ok().map(|at| found[at] = true).map(|()| position)
                };
                let ids = self.row_ids(part);
                self.parts[part].delete((0..).zip(ids).filter_map(marked));
            }
        }
    }

    pub fn live_rows(&self) -> usize {
        self.parts.iter().map(|part| part.rows - part.deleted_rows()).sum()
    }

    /// Raises the error for damage, with the block that it was found in.
    pub fn fail(&self, error: &Error) -> ! {
        let in_segment =
            |entry: &&Arc<SegmentEntry>| matches!(error, Error::Page { segment, .. } if *segment == entry.address.id);
        let entry = self.parts.iter().filter_map(StoredPart::segment).find(in_segment);
        self.store.fail(entry.map_or(Location::Unknown, |entry| Location::in_segment(entry, error)), error)
    }

    pub(super) fn pages(&self, entry: &Arc<SegmentEntry>) -> SegmentPages {
        SegmentPages::new(self.store, entry.clone(), self.returns.clone())
    }

    pub fn header(&self, entry: &Arc<SegmentEntry>) -> Arc<Header> {
        let address = &entry.address;
        HEADERS.with_borrow(|(headers, _)| headers.get(&address.id).cloned()).unwrap_or_else(|| {
            let header = Header::read(address, &self.pages(entry)).and_then(|header| match header.rows == entry.rows {
                true => Ok(Arc::new(header)),
                false => Err(Error::Malformed("a segment's header differs from its directory entry")),
            });
            let header = header.unwrap_or_else(|error| self.store.fail(Location::in_segment(entry, &error), &error));
            HEADERS.with_borrow_mut(|(headers, bytes)| {
                *bytes += address.header.end - address.header.start;
                if *bytes > HEADER_CACHE_BYTES {
                    (*headers, *bytes) = Default::default();
                }
                headers.insert(address.id, header.clone());
            });
            header
        })
    }

    /// Runs `work` on a part, and raises the error for any damage that it meets.
    pub fn read<R>(
        &self,
        part: usize,
        fields: &[Field],
        work: impl FnOnce(&PartReader) -> doric_columns::Result<R>,
    ) -> R {
        crate::pg::check_for_interrupts();
        self.open(part).read(fields, work).unwrap_or_else(|error| self.fail(&error))
    }

    pub fn row_ids(&self, part: usize) -> Vec<u64> {
        match &self.parts[part].source {
            Source::Small(tuples) => {
                tuples.iter().flat_map(|tuple| tuple.first_id..tuple.first_id + tuple.rows as u64).collect()
            }
            Source::Segment(..) => {
                let ids = self.read(part, &[], |reader| reader.row_ids(&Rows::Range(0..self.parts[part].rows)));
                ids.into_iter().map(i64::cast_unsigned).collect()
            }
        }
    }

    /// The given rows of a part, with their ids as one more column.
    pub fn rows_with_ids(&self, part: usize, fields: &[Field], positions: &[u32]) -> Batch {
        self.read(part, fields, |reader| {
            let rows = Rows::of_positions(positions);
            let mut batch = reader.batch(&rows)?;
            batch.columns.push(Vector::from_ints(reader.row_ids(&rows)?, None));
            Ok(batch)
        })
    }
}

impl Table for Contents {
    fn parts(&self) -> usize {
        self.parts.len()
    }

    fn outline(&self, part: usize) -> Outline {
        let part = &self.parts[part];
        Outline {
            rows: part.rows,
            header: part.segment().map(|entry| self.header(entry)),
            deleted: part.deleted.clone(),
        }
    }

    fn open(&self, part: usize) -> Part {
        match &self.parts[part].source {
            Source::Segment(entry, _) => Part::Segment {
                address: entry.address.clone(),
                header: self.header(entry),
                first_id: *entry.ids.start(),
                pages: Box::new(self.pages(entry)),
            },
            Source::Small(tuples) => {
                let (directory, mut runs) = (Directory::open(self.store, Lock::Read), SmallRuns::default());
                for small in tuples {
                    directory.revisit(small.tid, |tuple| {
                        tuple.entry().small_run().into_iter().for_each(|run| runs.push(run))
                    });
                }
                Part::Small(runs)
            }
        }
    }

    fn poll(&self) {
        self.returns.release();
        crate::pg::check_for_interrupts();
    }
}
