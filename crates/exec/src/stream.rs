//! A plan's result, a batch at a time. No thread runs and no page is pinned between calls.

use doric_columns::Batch;

use crate::buffer::{Buffer, Collect};
use crate::expr::{Expr, Input};
use crate::pipeline::{Flow, Stage};
use crate::threads::Worker;
use crate::{Context, Plan, Result};

/// A wave stops growing once its rows take this much memory.
const WAVE_BYTES: usize = 16 << 20;
const MAX_WAVE_TASKS_PER_THREAD: usize = 4;

/// It reads in waves that start small, so that a consumer who stops early has cost little.
pub struct Stream {
    flow: Flow,
    /// What is collected, and the outputs that the backend thread computes of it. Threads need not wait for those.
    columns: Vec<usize>,
    outputs: Vec<Expr>,
    /// How many more rows are wanted.
    wanted: usize,
    stage: Stage,
    tasks_done: usize,
    wave: usize,
    ready: Box<dyn Iterator<Item = Result<Batch>>>,
    /// All the rows, once they have been collected.
    whole: Option<Buffer>,
}

impl Stream {
    /// The `outputs` of the plan's rows. It may end after `limit` of them.
    pub fn new(plan: Plan, outputs: &[usize], limit: Option<usize>) -> Self {
        let (plan, outputs) = plan.without_hosted_top(outputs);
        let columns = Expr::columns_of(&outputs);
        let wanted = columns.clone();
        Self {
            flow: Flow::later(move |context| plan.open(context, &wanted, Vec::new())),
            columns,
            outputs,
            wanted: limit.unwrap_or(usize::MAX),
            stage: Stage::default(),
            tasks_done: 0,
            wave: 1,
            ready: Box::new(std::iter::empty()),
            whole: None,
        }
    }

    fn next_wave(&mut self, context: Context) -> Result<Option<Buffer>> {
        if self.tasks_done == self.stage.tasks.len() || self.wanted == 0 {
            (self.stage, self.tasks_done) = Default::default();
            let Some(stage) = (self.wanted > 0).then(|| self.flow.next(context)).transpose()?.flatten() else {
                self.flow = Flow::default();
                return Ok(None);
            };
            self.stage = stage;
        }
        let (mut sink, mut states) = (Collect::new(context, &self.columns), Vec::new());
        sink.enough = self.wanted;
        let tasks = &self.stage.tasks[self.tasks_done..];
        let tasks = &tasks[..tasks.len().min(self.wave)];
        self.stage.run(context, tasks, &sink, &mut states)?;
        self.tasks_done += tasks.len();
        let mut buffer = sink.finish(states);
        // A task that was cut short has left a gap, after which nothing may be returned.
        buffer.truncate(self.wanted);
        self.wanted = self.wanted.saturating_sub(buffer.rows());
        self.wave = match buffer.bytes() < WAVE_BYTES {
            true => {
                self.wave.saturating_mul(2).min(self.wave.max(context.server.threads() * MAX_WAVE_TASKS_PER_THREAD))
            }
            false => (self.wave / 2).max(1),
        };
        Ok(Some(buffer))
    }

    /// Does all the work before the first row is returned. Then [`Self::rewind`] can be used.
    pub fn collect(&mut self, context: Context) -> Result<()> {
        let mut whole = Buffer::empty(context, &self.columns);
        loop {
            self.wave = if self.wanted > usize::MAX / 2 { usize::MAX } else { self.wave };
            let Some(wave) = self.next_wave(context)? else { break };
            whole.append(wave);
        }
        self.whole = Some(whole);
        self.rewind();
        Ok(())
    }

    /// Starts again at the first row, if all have been collected.
    pub fn rewind(&mut self) -> bool {
        self.whole.clone().map(|whole| self.ready = Box::new(whole.into_batches())).is_some()
    }

    pub fn next(&mut self, context: Context) -> Result<Option<Batch>> {
        loop {
            if let Some(batch) = self.ready.next().transpose()? {
                let finish = |input: &Input| Expr::evaluate_all(&self.outputs, input);
                return Input::of_batch(&self.columns, &batch, Worker::Backend(context.server), finish).map(Some);
            }
            let Some(wave) = self.next_wave(context)? else { return Ok(None) };
            self.ready = Box::new(wave.into_batches());
        }
    }
}
