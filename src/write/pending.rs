//! The writers of the statements in progress. Their buffering is invisible: a table's rows are written before
//! anything reads or writes it, and a statement's rows before it returns.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use doric_columns::Batch;
use pgrx::pg_sys::{self, CommandId, Oid, SubTransactionId};

use super::keyed::Purpose;
use super::writer::Writer;
use crate::pg::error::unsupported;
use crate::pg::relation::{Lock, Relation};
use crate::pg::slot::Slot;
use crate::rows::fetch;
use crate::store::{Directory, Store};
use crate::{pg, settings};

pub type Shared = Rc<RefCell<Writer>>;

#[derive(Debug, Clone, Copy)]
pub enum Statement {
    Plan(*const pg_sys::PlannedStmt),
    /// COPY FROM into this table.
    Copy(Oid),
    Utility,
}

thread_local! {
    /// By table, and by how deeply their statement is nested.
    static WRITERS: RefCell<BTreeMap<(u32, usize), Shared>> = const { RefCell::new(BTreeMap::new()) };
    /// The statements that are running, outermost first.
    static STATEMENTS: RefCell<Vec<Statement>> = const { RefCell::new(Vec::new()) };
    /// At least the bytes in all writers' buffers.
    static BUFFERED: Cell<usize> = const { Cell::new(0) };
    /// The bytes that writers have ever been given.
    static PUSHED: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn depth() -> usize {
    STATEMENTS.with_borrow(Vec::len)
}

pub fn current_statement() -> Option<Statement> {
    STATEMENTS.with_borrow(|statements| statements.last().copied())
}

fn writers_where(test: impl Fn(u32, usize) -> bool) -> Vec<Shared> {
    WRITERS.with_borrow(|writers| {
        writers.iter().filter(|(key, _)| test(key.0, key.1)).map(|(_, writer)| writer.clone()).collect()
    })
}

fn writers_of(table: u32) -> Vec<Shared> {
    WRITERS.with_borrow(|writers| writers.range((table, 0)..=(table, usize::MAX)).map(|own| own.1.clone()).collect())
}

/// Flushes a writer, unless it is flushing already and has called code that led back here.
fn flush(writer: &Shared) -> bool {
    writer.try_borrow_mut().map(|mut writer| writer.flush()).is_ok()
}

/// Runs a statement, then writes what it has buffered.
pub fn run_statement(statement: Statement, run: impl FnOnce()) {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            STATEMENTS.with_borrow_mut(Vec::pop);
        }
    }
    STATEMENTS.with_borrow_mut(|statements| statements.push(statement));
    let _leave = Leave;
    run();
    finish_statement(|_| true);
}

/// Writes and forgets the innermost statement's writers, for the tables that pass `test`.
pub fn finish_statement(test: impl Fn(Oid) -> bool) {
    let depth = depth();
    let is_finished = |table: u32, own: usize| own >= depth && test(table.into());
    let finished = writers_where(is_finished);
    if finished.len() > 1 {
        // No single partition's batch shows how much they all took.
        crate::allocator::note_use(2 * BUFFERED.get());
    }
    for (at, writer) in finished.iter().enumerate() {
        // While one partition is written, other threads encode the next.
        let next = finished[at + 1..].iter().take(2 * (settings::threads() - 1));
        next.filter_map(|writer| writer.try_borrow_mut().ok()).for_each(|mut writer| writer.start_ahead());
        flush(writer);
    }
    WRITERS.with_borrow_mut(|writers| writers.retain(|key, _| !is_finished(key.0, key.1)));
}

pub fn flush_table(table: Oid) {
    writers_of(table.to_u32()).iter().for_each(|writer| _ = flush(writer));
}

/// The innermost statement's writer for a table.
pub fn writer(table: Relation, command: CommandId) -> Shared {
    let key = (table.oid().to_u32(), depth());
    let existing = WRITERS.with_borrow(|writers| writers.get(&key).cloned());
    let is_current =
        |writer: &Writer| writer.command == command && writer.subtransaction == pg::current_subtransaction();
    if let Some(writer) = existing.filter(|writer| is_current(&writer.borrow())) {
        return writer;
    }
    // Rows must change in the order in which that was asked for.
    if !writers_of(key.0).iter().all(flush) {
        unsupported(format!("writing to table \"{}\" from one of its own constraints is", table.name())).raise();
    }
    let is_rewrite = (table.owner_oid() != table.oid() && crate::ddl::is_altering()) || crate::jobs::is_working();
    let purpose = if is_rewrite { Purpose::Rearrange } else { Purpose::Load };
    let writer = Rc::new(RefCell::new(Writer::new(table, command, purpose)));
    WRITERS.with_borrow_mut(|writers| writers.insert(key, writer.clone()));
    writer
}

/// Buffers a row, and starts to write a buffer if they all take too much memory.
#[inline]
pub fn push(writer: &Shared, slot: Slot) {
    let bytes = writer.borrow_mut().push(slot);
    note_pushed(writer, bytes);
}

pub fn push_batch(writer: &Shared, batch: &Batch) {
    let bytes = writer.borrow_mut().push_batch(batch);
    note_pushed(writer, bytes);
}

#[inline]
fn note_pushed(writer: &Shared, bytes: usize) {
    PUSHED.set(PUSHED.get() + bytes);
    writer.borrow_mut().last_row_at = PUSHED.get();
    BUFFERED.set(BUFFERED.get() + bytes);
    if BUFFERED.get() >= settings::load_buffer() {
        make_room();
    }
}

fn make_room() {
    let own = writers_where(|_, own| own == depth());
    let buffered = |writers: &[Shared]| {
        writers.iter().filter_map(|writer| Some(writer.try_borrow().ok()?.buffered_bytes)).sum::<usize>()
    };
    // The largest goes, after those of partitions that the load has left behind, which would only take up room.
    let urgency = |writer: &&Shared| {
        let writer = writer.borrow();
        let is_left = writer.buffered_bytes > 0 && PUSHED.get() - writer.last_row_at >= settings::load_buffer();
        (is_left, writer.buffered_bytes)
    };
    if buffered(&own) >= settings::load_buffer()
        && let Some(chosen) = own.iter().max_by_key(urgency)
    {
        // Only one batch is in flight at a time, however many partitions are being loaded.
        own.iter().filter(|writer| !Rc::ptr_eq(writer, chosen)).for_each(|writer| writer.borrow_mut().publish());
        chosen.borrow_mut().spill(own.len() == 1);
    }
    // The buffers of outer statements still count, so that their next row finds them full.
    BUFFERED.set(buffered(&writers_where(|_, _| true)));
}

/// The access method's insert. Returns the row's id, if it has one yet.
pub fn insert(table: Relation, slot: Slot, command: CommandId) -> Option<u64> {
    // Indexes and AFTER triggers find the row by its id. And outside a statement, as in logical apply, nothing would
    // flush.
    with_writer(table, command, |writer| {
        let (request, merges) = (writer.borrow().request, writer.borrow().definition.model.merges());
        let needs_id = request.returns_row_ids
            || depth() == 0
            || table.class().relhasindex
            || table.triggers().is_some_and(|triggers| triggers.trig_insert_after_row);
        if if merges { request.refuses_collisions } else { needs_id } {
            return Some(writer.borrow_mut().insert_new(table, slot));
        }
        writer.borrow_mut().start_inserting(table, true);
        push(writer, slot);
        needs_id.then(|| {
            flush(writer);
            let (store, stored) = (Store::of(table), writer.borrow().last_id);
            // The executor goes on to index the slot. A row that came too late gets an id that no row has.
            let values = stored.and_then(|id| fetch::any_values(store, id, || Directory::open(store, Lock::Read)));
            values.inspect(|values| writer.borrow().definition.show(&values.batch, values.row, slot));
            slot.materialize();
            stored.unwrap_or_else(|| store.take_row_ids(1))
        })
    })
}

/// Runs `work` with the innermost statement's writer. Outside a statement, the writer ends with it.
pub fn with_writer<R>(table: Relation, command: CommandId, work: impl FnOnce(&Shared) -> R) -> R {
    let result = work(&writer(table, command));
    if depth() == 0 {
        finish_statement(|_| true);
    }
    result
}

/// Before a statement starts, writes what outer ones have buffered for its tables.
pub fn flush_tables_of(statement: &pg_sys::PlannedStmt) {
    if WRITERS.with_borrow(|writers| !writers.is_empty()) {
        pg::node::oids(statement.relationOids).into_iter().for_each(flush_table);
    }
}

pub fn flush_all() {
    writers_where(|_, _| true).iter().for_each(|writer| _ = flush(writer));
}

/// At the end of a transaction.
pub fn forget_all() {
    WRITERS.take();
    crate::shared::claims::release_all();
    BUFFERED.set(0);
}

pub fn end_subtransaction(ended: SubTransactionId, parent: SubTransactionId, committed: bool) {
    // A writer that is borrowed is in the middle of a flush that began before the subtransaction did.
    WRITERS.with_borrow_mut(|writers| {
        writers.retain(|_, writer| {
            writer.try_borrow_mut().map_or(true, |mut writer| {
                writer.end_subtransaction(ended, parent, committed);
                if committed && writer.subtransaction == ended {
                    writer.subtransaction = parent;
                }
                writer.subtransaction < ended
            })
        });
    });
}
