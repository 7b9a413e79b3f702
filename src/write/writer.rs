//! One command's rows on their way into one table. Between calls it holds nothing of PostgreSQL's.

use doric_columns::directory::{Entry, Mark, Place};
use doric_columns::{Batch, BatchBuilder};
use doric_exec::encode::EncodeJob;
use pgrx::pg_sys::{self, CommandId, Oid, SubTransactionId};

use super::definition::Definition;
use super::keyed::{Merged, Merger, Purpose};
use super::small::SmallRows;
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::store::{Directory, Stamp, Store};

/// A batch that is being encoded on other threads.
struct InFlight {
    given: Batch,
    job: EncodeJob,
    replaced: Vec<Place>,
}

pub struct Writer {
    pub table: Oid,
    pub command: CommandId,
    /// The subtransaction that the rows belong to.
    pub subtransaction: SubTransactionId,
    pub definition: Definition,
    pub purpose: Purpose,
    buffer: BatchBuilder,
    pub buffered_bytes: usize,
    /// Older than the buffer, oldest first.
    queued: Vec<Batch>,
    /// Older than those.
    in_flight: Option<InFlight>,
    /// Batches that were written from inside a deeper subtransaction, and must be written again if that aborts.
    lent: Vec<(SubTransactionId, Batch)>,
    /// The id of the last row that was stored.
    pub last_id: u64,
}

impl Writer {
    pub fn new(table: Relation, command: CommandId, purpose: Purpose) -> Self {
        let (store, definition) = (Store::of(table), Definition::of(table));
        store.ensure_directory();
        super::admission::admit(table, &definition, purpose);
        let buffer = BatchBuilder::new(&definition.layout.fields[..definition.columns.len()]);
        let (table, subtransaction) = (table.oid(), crate::pg::current_subtransaction());
        let (queued, in_flight, lent) = Default::default();
        Self {
            table,
            command,
            subtransaction,
            definition,
            purpose,
            buffer,
            buffered_bytes: 0,
            queued,
            in_flight,
            lent,
            last_id: 0,
        }
    }

    /// Buffers a row, and returns the bytes that it takes.
    ///
    /// # Safety
    /// `slot` is a full slot of the table's row type.
    pub unsafe fn push(&mut self, slot: *mut pg_sys::TupleTableSlot) -> usize {
        let mut bytes = 8;
        // SAFETY: the caller's promise; once all its columns are extracted, the slot's arrays hold them.
        unsafe {
            if i32::from((*slot).tts_nvalid) < (*(*slot).tts_tupleDescriptor).natts {
                pg_sys::slot_getallattrs(slot);
            }
            for (column, builder) in self.definition.columns.iter().zip(&mut self.buffer.columns) {
                let index = column.number as usize - 1;
                column.codec.with_value(*(*slot).tts_values.add(index), *(*slot).tts_isnull.add(index), |value| {
                    bytes += if let doric_columns::Value::Bytes(own) = value { 8 + own.len() } else { 8 };
                    builder.push(value);
                });
            }
        }
        self.buffer.rows += 1;
        self.buffered_bytes += bytes;
        bytes
    }

    /// Takes rows that are already in columns.
    pub fn push_batch(&mut self, batch: &Batch) {
        self.buffer.columns.iter_mut().zip(&batch.columns).for_each(|(builder, column)| builder.append(column));
        self.buffer.rows += batch.rows;
        self.buffered_bytes = self.buffer.bytes();
    }

    /// Starts to write the buffer. It is published by the next call of this or of [`Self::flush`].
    pub fn start_flush(&mut self) {
        if self.buffer.rows > 0 {
            self.queued.push(self.buffer.take());
            self.buffered_bytes = 0;
        }
        let current = crate::pg::current_subtransaction();
        if current != self.subtransaction {
            self.queued.splice(..0, self.in_flight.take().map(|in_flight| in_flight.given));
            self.lent.extend(self.queued.iter().map(|batch| (current, batch.clone())));
        }
        for batch in std::mem::take(&mut self.queued) {
            // Merging must see every earlier batch.
            self.publish();
            self.start(batch);
        }
    }

    /// Writes every row so far.
    pub fn flush(&mut self) {
        self.start_flush();
        self.publish();
    }

    fn start(&mut self, given: Batch) {
        let table = OpenRelation::open(self.table, Lock::Held);
        let (store, definition) = (Store::of(*table), &self.definition);
        let Merged { rows, replaced } = if definition.model.merges() {
            let executor = Executor::new();
            executor
                .memory()
                .run(|| Merger { store, definition, purpose: self.purpose, executor: &executor }.merge(given.clone()))
        } else {
            Merged { rows: given.clone(), replaced: Vec::new() }
        };
        match SmallRows::encode(definition, &rows) {
            _ if rows.rows == 0 => {}
            Some(small) => self.finish(store, rows.rows, replaced, |stamp| small.write(store, stamp)),
            None => {
                self.in_flight = Some(InFlight { given, job: super::start_job(&definition.layout, rows), replaced })
            }
        }
    }

    /// Writes the batch in flight, if this subtransaction is its own or has borrowed it.
    pub fn publish(&mut self) {
        if let Some(InFlight { given, job, replaced }) = self.in_flight.take() {
            drop(given);
            let (table, segments) = (OpenRelation::open(self.table, Lock::Held), super::finish_job(job));
            let (store, rows) = (Store::of(*table), segments.iter().map(|segment| segment.rows as usize).sum());
            self.finish(store, rows, replaced, |stamp| store.write_run(&segments, stamp));
        }
    }

    /// Stores `rows` new rows through `write`, which returns the first one's id, and marks those that they replace.
    fn finish(&mut self, store: Store, rows: usize, replaced: Vec<Place>, write: impl FnOnce(Stamp) -> u64) {
        let (stamp, updated) = (Stamp::writer(self.command), replaced.len());
        self.last_id = crate::pg::memory::with_scratch(|| {
            let (first_id, directory) = (write(stamp), Directory::open(store, Lock::Write));
            Mark::covering(replaced).into_iter().for_each(|mark| directory.insert(&Entry::Mark(mark), stamp));
            first_id + rows as u64 - 1
        });
        // SAFETY: the table is open. Autovacuum and automatic ANALYZE go by these counts.
        unsafe {
            pg_sys::pgstat_count_heap_insert(store.table.raw(), (rows - updated) as i64);
            (0..updated).for_each(|_| pg_sys::pgstat_count_heap_update(store.table.raw(), false, false));
        }
    }

    /// Settles the batches that were lent to a subtransaction that has ended.
    pub fn end_subtransaction(&mut self, ended: SubTransactionId, parent: SubTransactionId, committed: bool) {
        let returned =
            self.lent.split_off(self.lent.partition_point(|lent| lent.0 < ended)).into_iter().map(|lent| lent.1);
        if !committed {
            if returned.len() > 0 {
                self.in_flight = None;
            }
            self.queued.splice(..0, returned);
        } else if parent != self.subtransaction {
            self.lent.extend(returned.map(|batch| (parent, batch)));
        }
    }
}
