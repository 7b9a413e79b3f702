//! Single stored rows, and the values of those that were read last.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use doric_columns::directory::{Place, SegmentEntry};
use doric_columns::small_run::SmallRuns;
use doric_columns::{BLOCK_ROWS, Batch, Field, Part, PartReader, Rows, Scalar, Vector};
use foldhash::HashMap;
use pgrx::pg_sys::{CommandId, TransactionId};

use super::cache::{self, Cached};
use super::{Directory, Location, Store};

/// After this many rows in turn from one block, the whole block is decoded.
const STREAK: usize = 4;

#[derive(Clone)]
pub enum Holder {
    Segment(Arc<SegmentEntry>),
    Small(SmallRuns),
}

#[derive(Clone)]
pub struct Row {
    pub id: u64,
    pub holder: Holder,
    pub position: usize,
    /// The transaction that put it where it is: a writer, or compaction.
    pub xmin: TransactionId,
    /// The command that wrote it, if this transaction did.
    pub own_command: Option<CommandId>,
}

/// One row of a batch of all of a table's columns.
#[derive(Clone)]
pub struct Values {
    pub batch: Rc<Batch>,
    pub row: usize,
    pub place: Place,
}

/// An id's values never change, so these are good under any snapshot. An UPDATE asks for each row several times.
#[derive(Default)]
pub struct Recent {
    batch: Rc<Batch>,
    rows: HashMap<u64, usize>,
    /// The segment and position of the batch's first row.
    start: Option<(u64, u32)>,
    streak: usize,
    /// The places of the rows in one block, for a DELETE, which needs no values.
    places: HashMap<u64, (u64, u32)>,
    last_place: Option<(u64, u32)>,
    /// Where the last row was found, and so where to look first.
    pub(super) segment: usize,
}

impl Row {
    pub fn place(&self) -> Place {
        let segment = if let Holder::Segment(entry) = &self.holder { Some(entry.address.id) } else { None };
        Place { id: self.id, position: segment.map(|segment| (segment, self.position as u32)) }
    }

    fn read_range<R>(
        &self,
        store: Store,
        fields: &[Field],
        rows: usize,
        work: impl FnOnce(&PartReader) -> doric_columns::Result<R>,
    ) -> R {
        match &self.holder {
            Holder::Segment(entry) if rows == 1 => store.read_few(entry, fields, work),
            Holder::Segment(entry) => store.read_many(entry, fields, work),
            Holder::Small(runs) => Part::Small(runs.clone())
                .read(fields, work)
                .unwrap_or_else(|error| store.fail(Location::Unknown, &error)),
        }
    }

    pub fn scalars(&self, store: Store, fields: &[Field]) -> Vec<Scalar> {
        self.read_range(store, fields, 1, |reader| reader.row(self.position))
    }

    pub fn read(&self, store: Store, fields: &[Field]) -> Batch {
        let vector = |(value, field): (&Scalar, &Field)| Vector::from_values(field.kind, [value.as_value()]);
        Batch { rows: 1, columns: self.scalars(store, fields).iter().zip(fields).map(vector).collect() }
    }

    /// The positions that are worth decoding with it.
    fn neighbours(&self, recent: &mut Recent) -> Range<usize> {
        let block = |position: u32| position as usize / BLOCK_ROWS;
        let same_block =
            recent.start.zip(self.place().position).is_some_and(|(a, b)| a.0 == b.0 && block(a.1) == block(b.1));
        // After a whole block, the next is likely to be wanted whole too.
        let goes_on = recent.batch.rows > 1 && recent.streak > 2 * STREAK;
        recent.streak = if same_block { recent.streak + 1 } else { 0 };
        match &self.holder {
            Holder::Small(runs) => 0..runs.rows(),
            Holder::Segment(entry) if goes_on || recent.streak >= STREAK => {
                let start = self.position / BLOCK_ROWS * BLOCK_ROWS;
                start..(start + BLOCK_ROWS).min(entry.rows as usize)
            }
            Holder::Segment(_) => self.position..self.position + 1,
        }
    }

    /// Remembers its block's places too, if the last row that was asked for is in that block or the one before.
    pub fn place_with_neighbours(&self, directory: &Directory) -> Place {
        let (place, mut recent) = (self.place(), directory.cached.recent.borrow_mut());
        let (block, last) = (self.position / BLOCK_ROWS, std::mem::replace(&mut recent.last_place, place.position));
        if let (Holder::Segment(entry), Some((segment, position))) = (&self.holder, last)
            && segment == entry.address.id
            && block.wrapping_sub(position as usize / BLOCK_ROWS) <= 1
        {
            let positions = block * BLOCK_ROWS..((block + 1) * BLOCK_ROWS).min(entry.rows as usize);
            let ids = directory.store.read_few(entry, &[], |reader| reader.row_ids(&Rows::Range(positions.clone())));
            recent.places.clear();
            recent
                .places
                .extend(ids.into_iter().zip(positions).map(|(id, at)| (id.cast_unsigned(), (segment, at as u32))));
        }
        place
    }

    /// `fields` are all of the table's columns.
    pub fn values(&self, store: Store, cached: &Rc<Cached>, fields: &[Field]) -> Values {
        if let Some(values) = cached.recent_values(self.id) {
            return Values { place: self.place(), ..values };
        }
        let positions = self.neighbours(&mut cached.recent.borrow_mut());
        let rows = Rows::Range(positions.clone());
        let (batch, ids) = match rows.count() {
            1 => (self.read(store, fields), vec![self.id.cast_signed()]),
            count => (
                self.read_range(store, fields, count, |reader| reader.batch(&rows)),
                self.read_range(store, &[], 1, |reader| reader.row_ids(&rows)),
            ),
        };
        let batch = Rc::new(batch);
        let mut recent = cached.recent.borrow_mut();
        if recent.rows.is_empty() {
            cache::note_holding_rows(cached);
        }
        recent.rows.clear();
        recent.rows.extend(ids.into_iter().map(i64::cast_unsigned).zip(0..));
        (recent.batch, recent.start) =
            (batch.clone(), self.place().position.map(|own| (own.0, positions.start as u32)));
        Values { batch, row: self.position - positions.start, place: self.place() }
    }
}

impl Cached {
    pub fn recent_place(&self, id: u64) -> Option<Place> {
        let position = self.recent.borrow().places.get(&id).copied();
        position.map(|position| Place { id, position: Some(position) }).or_else(|| Some(self.recent_values(id)?.place))
    }

    pub fn recent_values(&self, id: u64) -> Option<Values> {
        let mut recent = self.recent.borrow_mut();
        let row = *recent.rows.get(&id)?;
        recent.streak += usize::from(recent.batch.rows > 1);
        let position = recent.start.map(|(segment, start)| (segment, start + row as u32));
        Some(Values { batch: recent.batch.clone(), row, place: Place { id, position } })
    }
}
