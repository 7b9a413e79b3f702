//! Updates, deletes and locks, one row at a time as the executor asks for them.
//!
//! A command's first rows are marked and written at once. After that each is only claimed, and marks, new rows and
//! index entries are written a batch at a time.

use doric_columns::directory::{Act, Entry, Place, RowChange};
use doric_columns::{Batch, BatchBuilder, key};
use pgrx::pg_sys::{self, SubTransactionId};

use super::small::{write_row, write_rows};
use super::writer::Writer;
use super::{indexes, keys, pending};
use crate::pg::relation::{Lock, Relation};
use crate::pg::slot::Slot;
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::Standing;
use crate::pg::{self, node};
use crate::rows::{Marker, Outcome, Patience, Pending, fetch, serializable};
use crate::settings;
use crate::store::Directory;

/// A command changes this many rows before it takes a claim buffer.
const ROWS_BEFORE_BATCHES: usize = 64;

#[derive(Default)]
pub(super) struct Changes {
    marker: Option<Marker>,
    count: usize,
    batch: Option<Claimed>,
    /// The columns that a foreign key could refer to.
    referable: Option<Vec<usize>>,
}

struct Claimed {
    pending: Pending,
    /// The new row of each claimed update, in order, until they are first written.
    successors: BatchBuilder,
    written: Option<Batch>,
    bytes: usize,
    /// The hashes of the keys that it affects, under SERIALIZABLE.
    keys: Vec<u64>,
    /// The deeper subtransaction that has written it. It is written again if that aborts.
    lent_to: Option<SubTransactionId>,
}

/// What became of an update.
pub struct Updated {
    pub outcome: Outcome,
    pub act: Act,
    /// Absent if the new row is written later, with its index entries.
    pub id: Option<u64>,
}

impl Changes {
    /// `heir` is the parent of a subtransaction that has committed.
    pub fn end_subtransaction(
        &mut self,
        ended: SubTransactionId,
        heir: Option<SubTransactionId>,
        own: SubTransactionId,
    ) {
        if let Some(batch) = self.batch.as_mut().filter(|batch| batch.lent_to >= Some(ended)) {
            batch.lent_to = heir;
            self.batch.take_if(|_| heir == Some(own));
        }
    }
}

impl Writer {
    /// Claims the row if `may_wait` and the command is a big one, and else marks it.
    fn take(&mut self, directory: &Directory, row: RowChange, may_wait: bool, patience: Patience) -> Outcome {
        let (changes, stamp) = (&mut self.changes, directory.stamp(self.command));
        let marker =
            changes.marker.get_or_insert_with(|| Marker::new(directory.view(&Snapshot::of_statement()).state.clone()));
        let pending = changes.batch.as_mut().filter(|_| may_wait).map(|batch| &mut batch.pending);
        marker.take(directory, stamp, row, pending, patience)
    }

    /// Makes room for one more claim, if the command is a big one. Returns whether there is room.
    fn prepare_batch(&mut self, directory: &Directory) -> bool {
        self.changes.count += 1;
        let is_full = |batch: &Claimed| {
            batch.pending.is_full() || batch.bytes >= settings::load_buffer() || batch.written.is_some()
        };
        if self.changes.batch.as_ref().is_some_and(is_full) {
            self.flush_changes();
        }
        // ON CONFLICT must find each new row in the indexes, and outside a statement nothing would flush.
        if self.changes.batch.is_none()
            && self.changes.count > ROWS_BEFORE_BATCHES
            && !self.request.has_on_conflict
            && pending::current_statement().is_some()
        {
            self.changes.batch = Pending::try_new(directory, self.command).map(|pending| Claimed {
                pending,
                successors: BatchBuilder::new(self.definition.own_fields()),
                written: None,
                bytes: 0,
                keys: Vec::new(),
                lent_to: None,
            });
        }
        self.changes.batch.is_some()
    }

    /// Under SERIALIZABLE, the hash of a stored row's key, which those who looked the key up have locked.
    fn watched_key(&self, directory: &Directory, id: u64) -> Option<u64> {
        let is_watched = self.definition.model.merges() && pg::transaction::is_serializable();
        let old = is_watched.then(|| fetch::any_values(directory.store, id, || directory))??;
        let row = self.definition.with_hidden_columns(old.batch.slice(old.row..old.row + 1));
        Some(key::stored_hash(&self.definition.layout.keys(&row), 0))
    }

    fn note_ended(&mut self, directory: &Directory, id: u64, is_claim: bool) {
        // The unique checks of the row's successor are about to ask.
        if !is_claim && directory.store.table.class().relhasindex {
            fetch::remember_ended(&directory.cached, id, pg::transaction::current_xid(), Standing::Own(self.command));
        }
        let key = self.watched_key(directory, id);
        match self.changes.batch.as_mut().filter(|_| is_claim) {
            Some(batch) => batch.keys.extend(key),
            None => serializable::wrote(directory.store.table, [id].into_iter(), key.into_iter()),
        }
    }

    /// Locks, deletes or moves a row.
    pub fn mark(&mut self, directory: &Directory, place: Place, act: Act, patience: Patience) -> Outcome {
        if act.ends_row() {
            self.admit(directory.store.table);
        }
        let is_claim = self.prepare_batch(directory);
        let outcome = self.take(directory, RowChange { place, act, successor: None }, is_claim, patience);
        if act.ends_row() && matches!(outcome, Outcome::Taken { .. }) {
            self.note_ended(directory, place.id, is_claim);
            // SAFETY: the table is open.
            unsafe { pg_sys::pgstat_count_heap_delete(directory.store.table.raw()) };
        }
        outcome
    }

    fn referable_columns(&self, table: Relation) -> Vec<usize> {
        let (columns, offset) = (&self.definition.columns, pg_sys::FirstLowInvalidHeapAttributeNumber);
        // SAFETY: the table is open.
        let set = unsafe {
            pg_sys::RelationGetIndexAttrBitmap(table.raw(), pg_sys::IndexAttrBitmapKind::INDEX_ATTR_BITMAP_KEY)
        };
        (0..columns.len()).filter(|&at| node::set_contains(set, i32::from(columns[at].number) - offset)).collect()
    }

    pub fn update(&mut self, directory: &Directory, id: u64, slot: Slot, patience: Patience) -> Updated {
        let (store, definition) = (directory.store, self.definition.clone());
        self.admit(store.table);
        definition.refuse_deleted_slot(store.table, slot);
        let old = fetch::any_values(store, id, || directory).unwrap_or_else(|| store.lost_row(id));
        let referable = self.changes.referable.take().unwrap_or_else(|| self.referable_columns(store.table));
        let differs = |&at: &usize| {
            let column = &definition.columns[at];
            slot.with_value(column.number, column.codec, |value| value != old.batch.columns[at].get(old.row))
        };
        let moves_key = definition.model.merges() && definition.key.iter().any(differs);
        let act = Act::Update { changes_key: moves_key || referable.iter().any(differs) };
        self.changes.referable = Some(referable);

        let needs_id =
            self.request.returns_row_ids || store.table.triggers().is_some_and(|own| own.trig_update_after_row);
        let is_claim = !moves_key && !needs_id && self.prepare_batch(directory);
        if moves_key {
            self.flush();
        }
        let successor = (!is_claim).then(|| store.take_row_ids(1));
        let outcome = self.take(directory, RowChange { place: old.place, act, successor }, is_claim, patience);
        if matches!(outcome, Outcome::Taken { .. }) {
            match (successor, &mut self.changes.batch) {
                (Some(successor), _) => self.write_one(directory, slot, successor, moves_key),
                (None, batch) => {
                    batch.iter_mut().for_each(|batch| batch.bytes += definition.push(slot, &mut batch.successors))
                }
            }
            self.note_ended(directory, id, is_claim);
            // SAFETY: the table is open.
            unsafe { pg_sys::pgstat_count_heap_update(store.table.raw(), false, false) };
        }
        Updated { outcome, act, id: successor }
    }

    /// Writes a row at once. With `is_new_key`, a live row with its key is an error.
    fn write_one(&self, directory: &Directory, slot: Slot, id: u64, is_new_key: bool) {
        let (definition, stamp) = (&*self.definition, directory.stamp(self.command));
        let row = definition.batch_of(slot);
        let hash = definition.model.merges().then(|| key::stored_hash(&definition.layout.keys(&row), 0));
        match hash {
            Some(_) if is_new_key => keys::take_new(directory, definition, &self.request, stamp, &row, id),
            Some(hash) => _ = directory.insert(&Entry::Key { hash, id }, stamp),
            None => {}
        }
        write_row(directory, definition, stamp, &row, id);
        serializable::wrote(directory.store.table, std::iter::empty(), hash.into_iter());
    }

    /// Inserts a row at once, without merging, and returns its id.
    pub fn insert_new(&mut self, table: Relation, slot: Slot) -> u64 {
        self.admit(table);
        self.definition.refuse_deleted_slot(table, slot);
        if self.definition.model.merges() {
            self.flush();
        }
        let directory = Directory::open(crate::store::Store::of(table), Lock::Write);
        let id = directory.store.take_row_ids(1);
        self.write_one(&directory, slot, id, true);
        // SAFETY: the table is open.
        unsafe { pg_sys::pgstat_count_heap_insert(table.raw(), 1) };
        id
    }

    pub(super) fn flush_changes(&mut self) {
        let Some(mut batch) = self.changes.batch.take_if(|batch| batch.lent_to.is_none()) else { return };
        let definition = self.definition.clone();
        let rows = batch.written.take().unwrap_or_else(|| definition.with_hidden_columns(batch.successors.take()));
        self.changes.batch = Some(Claimed { written: Some(rows.clone()), ..batch });
        self.with_directory(|writer, directory| {
            let Changes { batch: Some(batch), marker: Some(marker), .. } = &mut writer.changes else { return };
            let stamp = directory.stamp(writer.command);
            let ids = if rows.rows > 0 { write_rows(directory, &definition, stamp, &rows) } else { Vec::new() };
            let marks = &mut batch.pending.rows;
            let updates = marks.iter_mut().filter(|row| matches!(row.act, Act::Update { .. }));
            updates.zip(&ids).for_each(|(row, &id)| row.successor = Some(id));
            marker.write_claimed(directory, stamp, marks);
            let mut ended = marks.iter().filter(|row| row.act.ends_row()).map(|row| row.place.id).peekable();
            if ended.peek().is_some() {
                serializable::wrote(directory.store.table, ended, batch.keys.iter().copied());
            }
            crate::index::upkeep::cover_new(directory);
            indexes::insert(directory.store.table, &definition, &rows, ids.into_iter().enumerate());
        });
        let current = pg::current_subtransaction();
        self.changes.batch.take_if(|_| current == self.subtransaction);
        self.changes.batch.iter_mut().for_each(|batch| batch.lent_to = Some(current));
    }
}
