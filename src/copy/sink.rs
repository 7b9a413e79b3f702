//! Takes a source's rows through defaults, WHERE, constraints and partitions, into the table.
//!
//! A batch stays whole if nothing has to see its rows. Otherwise each row passes every step before the next one starts,
//! so the first error, and the order of side effects, are those of PostgreSQL's own COPY.

use std::ptr::null_mut;
use std::rc::Rc;

use doric_columns::Batch;
use pgrx::pg_sys;

use super::from::CopyFrom;
use super::input::show;
use super::row_maker::RowMaker;
use super::source::{Rows, Source};
use crate::pg::evaluator::Executor;
use crate::pg::memory::Context;
use crate::pg::relation::Relation;
use crate::pg::slot::Slot;
use crate::pg::{self, version};
use crate::write::constraints::{Constraints, first_missing_value};
use crate::write::definition::Definition;
use crate::write::load::{Load, is_watched};
use crate::write::planning::value_columns;
use crate::write::rowwise::Inserter;
use crate::write::{has_write_trigger, pending, routing};

enum Way {
    Load(Load),
    /// Into a unique or aggregate table whose rows are watched.
    Merge(Inserter, Constraints),
}

struct Sink<'a> {
    table: Relation,
    source: &'a mut dyn Source,
    position: Position,
    way: Way,
    slot: Slot,
    context: *mut pg_sys::ExprContext,
    /// Null without WHERE.
    filter: *mut pg_sys::ExprState,
    excluded: u64,
}

/// Sets up as much of a ModifyTable's state as triggers and partitions need, stores the rows, and counts them.
pub fn load(copy: &CopyFrom, source: &mut dyn Source) -> u64 {
    let (executor, table, keyed) = (Executor::new(), copy.table, Definition::if_keyed(copy.table));
    // SAFETY: the parse state is the table's. The steps are those of `CopyFrom`.
    executor.memory().run(|| unsafe {
        let estate = executor.raw();
        let updated = keyed.as_deref().map_or(null_mut(), value_columns);
        let target = version::start_copy_executor(estate, copy.parse, updated);
        ((*estate).es_output_cid, (*estate).es_snapshot) = (pg::writing_command(), pg_sys::GetActiveSnapshot());
        pg_sys::AfterTriggerBeginQuery();
        let state = routing::begin(estate, target);
        let capture = pg_sys::MakeTransitionCaptureState((*target).ri_TrigDesc, table.oid(), (*state).operation);
        (*state).mt_transition_capture = capture;
        let filter = pg_sys::ExecInitQual(copy.filter, &raw mut (*state).ps);
        let way = match keyed {
            Some(_) if table.is_partitioned() && routing::takes_batches(table) => Way::Load(Load::routed(state, None)),
            Some(definition) if table.is_partitioned() || is_watched(table, &definition) => {
                Way::Merge(Inserter::new(state), Constraints::of_target(target, estate))
            }
            None if has_write_trigger(table) => Way::Load(Load::watched(state)),
            None if table.is_partitioned() => Way::Load(Load::routed(state, None)),
            _ => Way::Load(Load::direct(estate, target, None)),
        };
        match way {
            Way::Merge(inserter, _) => inserter.begin(),
            Way::Load(_) => pg_sys::ExecBSInsertTriggers(estate, target),
        }
        let (slot, context, position) =
            (executor.new_slot(table.descriptor()), executor.new_context(), Position(source.position()));
        let mut sink = Sink { table, source, position, way, slot, context, filter, excluded: 0 };
        sink.take_all();
        sink.source.report();
        match sink.way {
            Way::Merge(inserter, _) => inserter.end(),
            Way::Load(_) => pg_sys::ExecASInsertTriggers(estate, target, capture),
        }
        drop(sink);
        pending::finish_statement(|_| true);
        pg_sys::AfterTriggerEndQuery(estate);
        executor.clear_slots();
        routing::end(state);
        pg_sys::ExecCloseResultRelations(estate);
        pg_sys::ExecCloseRangeTableRelations(estate);
        (*estate).es_processed
    })
}

/// Where the source is. An error from storing rows may be about any earlier one, so that happens outside.
struct Position(Rc<dyn Fn()>);

impl Position {
    #[inline]
    fn apply<R>(&self, work: impl FnOnce() -> R) -> R {
        pg::error::with_callback(&*self.0, work)
    }
}

impl Sink<'_> {
    fn take_all(&mut self) {
        let mut maker = None;
        loop {
            let memory = self.start_row();
            match self.position.apply(|| memory.run(|| self.source.next(self.slot, self.context))) {
                None => return,
                Some(Rows::Skipped) => {}
                Some(Rows::InSlot) => self.take_row(),
                Some(Rows::Batch(batch)) => {
                    let maker = maker.get_or_insert_with(|| RowMaker::new(self.table, self.source, self.context));
                    self.take_batch(maker, &batch);
                }
            }
            self.show_progress();
        }
    }

    /// Frees the last row, and returns the memory for the next.
    #[inline]
    fn start_row(&self) -> Context {
        pg::check_for_interrupts();
        // SAFETY: the context is the executor's, and the last row is in a buffer by now.
        unsafe {
            let memory = Context::from_raw((*self.context).ecxt_per_tuple_memory);
            memory.reset();
            memory
        }
    }

    fn take_batch(&mut self, maker: &mut RowMaker, batch: &Batch) {
        let mut row = 0;
        if let Way::Load(load) = &self.way
            && let Some(rejects_nulls) = load.takes_whole_batches().filter(|_| self.filter.is_null())
        {
            while row < batch.rows {
                self.source.locate(row, None);
                let Some(rows) = self.position.apply(|| maker.widen(batch, row)) else { break };
                // The row path has the error for that one.
                let wrong = rejects_nulls.then(|| first_missing_value(self.table, &rows)).flatten();
                let rows = rows.slice(0..wrong.unwrap_or(rows.rows));
                load.store_batch(&rows);
                row += rows.rows;
                if wrong.is_some() {
                    break;
                }
                pg::check_for_interrupts();
            }
        }
        for row in row..batch.rows {
            let memory = self.start_row();
            if !self.position.apply(|| memory.run(|| maker.fill(self.slot, self.source, batch, row))) {
                return;
            }
            self.take_row();
            // A trigger or a default may be slow, or may look.
            self.show_progress();
        }
    }

    #[inline]
    fn take_row(&mut self) {
        let slot = self.slot;
        // SAFETY: the slot is a virtual one with a row of the table, and the filter was made for such.
        let checked = self.position.apply(|| unsafe {
            if !self.filter.is_null() {
                slot.identify(self.table.oid(), None);
                (*self.context).ecxt_scantuple = slot.raw();
                if !pg_sys::ExecQual(self.filter, self.context) {
                    self.excluded += 1;
                    show(pg_sys::PROGRESS_COPY_TUPLES_EXCLUDED, self.excluded);
                    return None;
                }
            }
            match &mut self.way {
                Way::Load(load) => Some(load.check(slot)),
                Way::Merge(inserter, constraints) => {
                    inserter.insert(slot.raw(), null_mut());
                    constraints.forget_row();
                    None
                }
            }
        });
        if let (Some(checked), Way::Load(load)) = (checked, &mut self.way) {
            load.store(checked);
        }
    }

    fn show_progress(&self) {
        // SAFETY: the context is the executor's.
        show(pg_sys::PROGRESS_COPY_TUPLES_PROCESSED, unsafe { (*(*self.context).ecxt_estate).es_processed });
    }
}
