//! Rows that have been collected, in memory as far as the budget goes.

use std::ops::Range;
use std::sync::Arc;

use doric_columns::{Batch, Vector, simd};

use crate::aggregate::{by_partition, hash_rows};
use crate::expr::{Expr, Input};
use crate::memory::Stash;
use crate::pipeline::{BATCH_ROWS, Flow, Morsels, Next, Sink, Task};
use crate::threads::Worker;
use crate::{Context, Error, Memory, Result};

/// Partitioning waits for this many rows, so that it writes few small pieces.
const SCATTERED_ROWS: usize = 32 << 10;

#[derive(Clone)]
pub(crate) struct Buffer {
    pub columns: Vec<usize>,
    /// Each is a piece of a stash, and has rows.
    blocks: Vec<(Arc<Stash>, usize)>,
    memory: Arc<Memory>,
}

/// Collects rows in their order.
pub(crate) struct Collect {
    empty: Buffer,
    exprs: Vec<Expr>,
    /// No task goes on once it has this many rows.
    pub enough: usize,
}

impl Collect {
    pub fn new(context: Context, columns: &[usize]) -> Self {
        let exprs = columns.iter().copied().map(Expr::Column).collect();
        Self { empty: Buffer::empty(context, columns), exprs, enough: usize::MAX }
    }

    pub fn finish(&self, states: Vec<<Self as Sink>::State>) -> Buffer {
        let mut stashes: Vec<_> = states.into_iter().flatten().collect();
        stashes.sort_by_key(|own| own.0);
        Buffer { blocks: stashes.into_iter().map(|own| (Arc::new(own.2), 0)).collect(), ..self.empty.clone() }
    }
}

impl Sink for Collect {
    /// Each block's task, and the task's rows so far.
    type State = Vec<(usize, usize, Stash)>;

    fn new_state(&self) -> Self::State {
        Vec::new()
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.exprs.iter().collect()
    }

    fn consume(&self, blocks: &mut Self::State, task: Task, input: &Input) -> Result<()> {
        let rows = input.rows() + blocks.last().filter(|last| last.0 == task.sequence).map_or(0, |last| last.1);
        let stash = self.empty.memory.stash(input.batch(&self.empty.columns)?, vec![0, input.rows() as u32])?;
        blocks.push((task.sequence, rows, stash));
        if rows >= self.enough { Err(Error::Stopped) } else { Ok(()) }
    }
}

/// Batches that wait to be joined into one.
#[derive(Default)]
pub(crate) struct Waiting {
    pub batches: Vec<Batch>,
    pub rows: usize,
    /// What they will take then.
    pub bytes: usize,
}

impl Waiting {
    pub fn add(&mut self, batch: Batch) {
        self.rows += batch.rows;
        self.bytes += batch.columns.iter().map(Vector::owned_bytes).sum::<usize>();
        self.batches.push(batch.map(Vector::compacted));
    }
}

/// Writes rows to the file, apart by the hash of their keys.
struct Scatter {
    collect: Collect,
    keys: Vec<usize>,
    partitions: usize,
}

impl Scatter {
    fn flush(&self, (waiting, written): &mut <Self as Sink>::State) -> Result<()> {
        let batch = Batch::concat(&std::mem::take(waiting).batches);
        if batch.rows > 0 {
            let keys: Vec<_> = self.keys.iter().map(|&key| batch.columns[key].clone()).collect();
            // Tables use the hash's lowest bits, and a later grouping its highest.
            let partitions = simd::map(&hash_rows(&keys, batch.rows), |hash| (hash >> 32) as u16);
            let (order, starts) = by_partition(&partitions, self.partitions);
            written.push(Arc::new(self.collect.empty.memory.spill(batch.take(&order), starts)?));
        }
        Ok(())
    }
}

impl Sink for Scatter {
    type State = (Waiting, Vec<Arc<Stash>>);

    fn new_state(&self) -> Self::State {
        Default::default()
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.collect.expressions()
    }

    fn consume(&self, state: &mut Self::State, _: Task, input: &Input) -> Result<()> {
        state.0.add(input.batch(&self.collect.empty.columns)?);
        if state.0.rows >= SCATTERED_ROWS || state.0.bytes >= 256 * SCATTERED_ROWS { self.flush(state) } else { Ok(()) }
    }
}

impl Buffer {
    pub fn empty(context: Context, columns: &[usize]) -> Self {
        Self { columns: columns.to_vec(), blocks: Vec::new(), memory: context.memory.clone() }
    }

    pub fn collect(context: Context, flow: Flow, columns: &[usize]) -> Result<Self> {
        let sink = Collect::new(context, columns);
        flow.drain(context, &sink).map(|states| sink.finish(states))
    }

    /// The rows in a power of two of buffers, such that equal `keys` go to the same.
    pub fn scatter(context: Context, flow: Flow, columns: &[usize], keys: &[usize], count: usize) -> Result<Vec<Self>> {
        let collect = Collect::new(context, columns);
        let keys = keys.iter().map(|&key| collect.empty.place_of(key)).collect();
        let sink = Scatter { collect, keys, partitions: count };
        let mut states = flow.drain(context, &sink)?;
        states.iter_mut().try_for_each(|state| sink.flush(state))?;
        let partition = |at: usize| {
            let stashes = states.iter().flat_map(|state| &state.1).filter(|own| !own.rows_of(&(at..at + 1)).is_empty());
            Self { blocks: stashes.map(|stash| (stash.clone(), at)).collect(), ..sink.collect.empty.clone() }
        };
        Ok((0..count).map(partition).collect())
    }

    pub fn place_of(&self, column: usize) -> usize {
        self.columns.iter().position(|&own| own == column).expect("a buffer has the columns that are wanted")
    }

    fn rows_of(&self, block: usize) -> Range<usize> {
        let (stash, piece) = &self.blocks[block];
        stash.rows_of(&(*piece..piece + 1))
    }

    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    pub fn rows(&self) -> usize {
        (0..self.blocks()).map(|block| self.rows_of(block).len()).sum()
    }

    fn bytes_where(&self, test: impl Fn(&Stash) -> bool) -> usize {
        let bytes = |(block, (stash, _)): (usize, &(Arc<Stash>, usize))| {
            stash.bytes * self.rows_of(block).len() / stash.rows_of(&(0..stash.pieces())).len()
        };
        self.blocks.iter().enumerate().filter(|own| test(&own.1.0)).map(bytes).sum()
    }

    pub fn bytes(&self) -> usize {
        self.bytes_where(|_| true)
    }

    pub fn spilled_bytes(&self) -> usize {
        self.bytes_where(Stash::is_spilled)
    }

    pub fn block(&self, block: usize) -> Result<Batch> {
        self.blocks[block].0.piece(self.blocks[block].1, &self.memory)
    }

    pub fn append(&mut self, other: Self) {
        self.blocks.extend(other.blocks);
    }

    /// Drops the blocks after those that hold the first `rows` rows.
    pub fn truncate(&mut self, rows: usize) {
        let (mut kept, mut blocks) = (0, 0);
        while kept < rows && blocks < self.blocks() {
            (kept, blocks) = (kept + self.rows_of(blocks).len(), blocks + 1);
        }
        self.blocks.truncate(blocks);
    }

    /// Lets go of each block once it has been read.
    pub fn into_batches(self) -> impl Iterator<Item = Result<Batch>> {
        self.blocks.into_iter().map(move |(stash, piece)| stash.piece(piece, &self.memory))
    }
}

impl Morsels for Buffer {
    fn count(&self) -> usize {
        self.blocks()
    }

    fn rows(&self, morsel: usize) -> usize {
        self.rows_of(morsel).len()
    }

    fn read(&self, morsel: usize, worker: Worker, next: Next) -> Result<()> {
        Input::of_batch(&self.columns, &self.block(morsel)?, worker, next)
    }
}

/// One batch in memory, as morsels.
pub(crate) struct Sliced(pub Vec<usize>, pub Batch);

impl Morsels for Sliced {
    fn count(&self) -> usize {
        self.1.rows.div_ceil(BATCH_ROWS)
    }

    fn rows(&self, morsel: usize) -> usize {
        BATCH_ROWS.min(self.1.rows - morsel * BATCH_ROWS)
    }

    fn read(&self, morsel: usize, worker: Worker, next: Next) -> Result<()> {
        let start = morsel * BATCH_ROWS;
        Input::of_batch(&self.0, &self.1.slice(start..start + self.rows(morsel)), worker, next)
    }
}
