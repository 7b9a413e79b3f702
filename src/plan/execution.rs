//! One run of a translated plan: pulls batches, and hands PostgreSQL one row at a time.

use std::sync::Arc;

use doric_columns::{Batch, Kind};
use doric_exec::{Counters, Error, Stream};
use pgrx::pg_sys;

use super::compile::{Compiler, Typed};
use super::links::{Links, Resources};
use super::translate::{Translated, Translator};
use crate::datum::SlotFiller;
use crate::pg::memory;

pub struct Execution {
    stream: Stream,
    compiler: Compiler,
    pub links: Links,
    pub resources: Resources,
    /// Those of the batches' columns.
    pub kinds: Vec<Kind>,
    filler: SlotFiller,
    pub batch: Batch,
    /// The next row of the batch.
    pub next: usize,
    /// The rows of earlier batches.
    pub earlier: usize,
}

/// What a node's executions allocate in PostgreSQL.
#[derive(Clone, Copy)]
pub struct Workspace {
    pub memory: memory::Context,
    pub expressions: *mut pg_sys::ExprContext,
}

impl Workspace {
    /// # Safety
    /// `estate` is the executor's, and outlives the result.
    pub unsafe fn new(estate: *mut pg_sys::EState) -> Self {
        // SAFETY: the caller's promise.
        let (parent, expressions) =
            unsafe { (memory::Context::from_raw((*estate).es_query_cxt), pg_sys::CreateExprContext(estate)) };
        Self { memory: parent.run(memory::Context::new), expressions }
    }

    pub fn translator(self, may_hope: bool) -> Translator<'static> {
        // SAFETY: the context is the executor's, which has its statement.
        Translator::new(
            unsafe { &*(*(*self.expressions).ecxt_estate).es_plannedstmt },
            Some(self.expressions),
            may_hope,
        )
    }

    /// Ends an execution that was made in this workspace.
    pub fn end(self, execution: Execution) {
        execution.report_rows();
        drop(execution);
        // SAFETY: nothing that pointed into the memory is left, once the context has run its callbacks.
        unsafe {
            pg_sys::ReScanExprContext(self.expressions);
            self.memory.reset();
        }
    }
}

impl Execution {
    /// The first of the rows' columns go to the `places` of a slot.
    pub fn new(
        translator: Translator,
        rows: Translated,
        places: impl Iterator<Item = usize>,
        limit: Option<usize>,
        counters: &Arc<Counters>,
    ) -> Self {
        let Translated { plan, columns } = rows;
        Self {
            stream: Stream::new(plan, &columns.iter().map(Typed::column).collect::<Vec<_>>(), limit),
            compiler: translator.compiler,
            links: translator.links,
            resources: Resources { counters: counters.clone(), ..Resources::new() },
            filler: SlotFiller::new(places.zip(columns.iter().map(|column| column.codec))),
            kinds: columns.iter().map(|column| column.codec.kind).collect(),
            batch: Batch::default(),
            next: 0,
            earlier: 0,
        }
    }

    fn run<R>(&mut self, work: impl FnOnce(&mut Stream, doric_exec::Context) -> R) -> R {
        let (resources, spilled) = (&self.resources, self.resources.memory.spilled_bytes());
        let result = resources.run(&self.compiler, &self.links, |context| work(&mut self.stream, context));
        resources.counters.memory_bytes.raise_to(resources.memory.peak_bytes());
        resources.counters.spilled_bytes.add(resources.memory.spilled_bytes() - spilled);
        result
    }

    /// Does all the work now, so that a failure comes before any row.
    pub fn collect(&mut self) -> Result<(), Error> {
        self.run(|stream, context| stream.collect(context))
    }

    /// Starts again without doing the work again, if it has been collected.
    pub fn rewind(&mut self) -> bool {
        (self.batch, self.next, self.earlier) = Default::default();
        self.stream.rewind()
    }

    /// Returns false at the end.
    #[cold]
    pub fn next_batch(&mut self, workspace: Workspace) -> bool {
        let batch = workspace.memory.run(|| self.run(|stream, context| stream.next(context)));
        self.earlier += self.batch.rows;
        (self.batch, self.next) = (batch.unwrap_or_else(|error| self.links.raise(error)).unwrap_or_default(), 0);
        self.batch.rows > 0
    }

    /// Puts the next row in a slot. Returns false at the end.
    ///
    /// # Safety
    /// `slot` is virtual, and has the columns that the places were given for.
    #[inline]
    pub unsafe fn next_row(&mut self, workspace: Workspace, slot: *mut pg_sys::TupleTableSlot) -> bool {
        if self.next == self.batch.rows && !self.next_batch(workspace) {
            return false;
        }
        // SAFETY: the caller's promise.
        unsafe { self.filler.fill(slot, self.batch.columns.iter().map(|column| column.get(self.next))) };
        self.next += 1;
        true
    }

    /// Tells EXPLAIN ANALYZE of the rows of the nodes that have not run by themselves.
    pub fn report_rows(&self) {
        for (node, counters) in self.links.counted.iter().filter(|own| own.1.openings.take() > 0) {
            // SAFETY: only nodes that are instrumented are counted.
            unsafe {
                let instrument = (*node.raw_state()).instrument;
                pg_sys::InstrStartNode(instrument);
                pg_sys::InstrStopNode(instrument, counters.rows.take() as f64);
                pg_sys::InstrEndLoop(instrument);
            }
        }
    }
}
