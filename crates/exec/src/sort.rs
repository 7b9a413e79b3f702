//! Sorts any number of rows. Threads make sorted runs, which are then cut at the same keys and merged range by range.

use std::cmp::Ordering;
use std::ops::Range;

use doric_columns::key::{self, partition_point};
use doric_columns::{Batch, Kind, Value, Values, Vector, fill_nulls, simd};

use crate::aggregate::GroupTable;
use crate::buffer::{Buffer, Waiting};
use crate::expr::{Expr, Input};
use crate::memory::Stash;
use crate::pipeline::{BATCH_ROWS, Flow, Morsels, Next, Sink, Task};
use crate::threads::{self, Worker};
use crate::{Context, Memory, Order, Result};

/// Few enough that a cancel need not wait long for a run to be sorted.
const RUN_ROWS: usize = 128 << 10;
const BLOCKS_PER_RUN: usize = 256;
const LEAST_BLOCK_BYTES: usize = 8 << 10;
/// The fewest blocks that are merged at once. Each range also reads part of a block from every run.
const BLOCKS_PER_RANGE: usize = 64;

#[derive(Debug, Clone)]
pub struct SortKey {
    pub expr: Expr,
    pub order: Order,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug)]
pub(crate) struct Sorting {
    /// With none, the rows stay in their order.
    pub keys: Vec<SortKey>,
    /// Rows that are equal in this many leading keys must come in one batch.
    pub whole_by: Option<usize>,
}

/// Each row's place among the distinct values, in an order.
fn ranks(vector: &Vector, order: &Order) -> Vec<i64> {
    let mut table = GroupTable::new([Kind::Bytes].into_iter(), 0);
    let groups = table.find_or_insert(std::slice::from_ref(vector), vector.rows());
    let distinct = table.into_keys().remove(0);
    let compare = |a: u32, b: u32| order.compare(distinct.get(a as usize), distinct.get(b as usize));
    let mut sorted = key::sort_order(&[order.presorting_keys(&distinct)], distinct.rows());
    sorted.sort_by(|&a, &b| compare(a, b));
    let mut ranks = vec![0; sorted.len()];
    for pair in sorted.windows(2) {
        let is_tied = order.has_ties() && compare(pair[0], pair[1]).is_eq();
        ranks[pair[1] as usize] = ranks[pair[0] as usize] + i64::from(!is_tied);
    }
    simd::gather(&ranks, &groups)
}

impl SortKey {
    pub(crate) fn compare(&self, left: Value, right: Value) -> Ordering {
        let (ordering, reversed) = match (left, right) {
            (Value::Null, _) | (_, Value::Null) => (left.cmp(&right), self.nulls_first),
            _ => (self.order.compare(left, right), self.descending),
        };
        if reversed { ordering.reverse() } else { ordering }
    }

    /// Adds vectors whose storage order is this key's order of `vector`.
    fn normalize(&self, vector: &Vector, out: &mut Vec<Vector>) {
        let nulls = vector.some_nulls();
        if self.nulls_first && nulls.is_some() {
            out.push(Vector::from_ints(fill_nulls(vec![1; vector.rows()], nulls, 0), None));
        }
        let (canonical, flip) = (self.order.canonical(), -i64::from(self.descending));
        let values = match &vector.values {
            Values::Int(values) => simd::map(values, |value| canonical(value) ^ flip),
            Values::Bytes(_) => simd::map(&ranks(vector, &self.order), |rank| rank ^ flip),
        };
        out.push(Vector::from_ints(values, nulls.cloned()));
    }
}

/// The keys of a sort, as places among the columns.
struct Sorter {
    keys: Vec<(usize, SortKey)>,
    columns: Vec<usize>,
    exprs: Vec<Expr>,
    memory: std::sync::Arc<Memory>,
    run_bytes: usize,
}

struct Run {
    blocks: Stash,
    /// The first row of each block.
    fences: Batch,
}

impl Sorter {
    /// Equal rows keep their order.
    fn order(&self, batch: &Batch) -> Vec<u32> {
        let mut keys = Vec::new();
        self.keys.iter().for_each(|(at, key)| key.normalize(&batch.columns[*at], &mut keys));
        key::sort_order(&keys, batch.rows)
    }

    fn sorted(&self, batches: &[Batch]) -> Batch {
        let all = Batch::concat(batches);
        all.take(&self.order(&all))
    }

    fn run(&self, batches: &[Batch]) -> Result<Run> {
        let sorted = self.sorted(batches).map(Vector::owned);
        let least_rows = (LEAST_BLOCK_BYTES * sorted.rows).div_ceil(sorted.bytes());
        let mut starts: Vec<u32> =
            (0..sorted.rows as u32).step_by(sorted.rows.div_ceil(BLOCKS_PER_RUN).max(least_rows)).collect();
        let fences = sorted.take(&starts).map(Vector::owned);
        starts.push(sorted.rows as u32);
        Ok(Run { blocks: self.memory.stash(sorted, starts)?, fences })
    }
}

impl Sink for Sorter {
    type State = (Waiting, Vec<Run>);

    fn new_state(&self) -> Self::State {
        Default::default()
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.exprs.iter().collect()
    }

    fn consume(&self, (waiting, runs): &mut Self::State, _: Task, input: &Input) -> Result<()> {
        waiting.add(input.batch(&self.columns)?);
        if waiting.rows >= RUN_ROWS || waiting.bytes >= self.run_bytes {
            runs.push(self.run(&std::mem::take(waiting).batches)?);
        }
        Ok(())
    }
}

/// A place in the order: a fence, and how many fences of each run come before it.
struct Cut {
    key: Batch,
    run: usize,
    fences_before: Vec<usize>,
}

struct Merge {
    sorter: Sorter,
    runs: Vec<Run>,
    /// Between the ranges.
    cuts: Vec<Cut>,
    whole_by: Option<usize>,
}

impl Merge {
    fn compare(&self, left: &Batch, left_row: usize, right: &Batch, right_row: usize) -> Ordering {
        let keys = &self.sorter.keys[..self.whole_by.unwrap_or(self.sorter.keys.len())];
        let mut orderings = keys
            .iter()
            .map(|(at, key)| key.compare(left.columns[*at].get(left_row), right.columns[*at].get(right_row)));
        orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }

    fn cut(&mut self) {
        let fences = Batch::concat(&self.runs.iter().map(|run| run.fences.clone()).collect::<Vec<_>>());
        let owners: Vec<usize> = self.runs.iter().enumerate().flat_map(|(at, run)| vec![at; run.fences.rows]).collect();
        let (order, mut fences_before) = (self.sorter.order(&fences), vec![0; self.runs.len()]);
        let mut due = BLOCKS_PER_RANGE.max(2 * self.runs.len());
        for (at, &fence) in order.iter().enumerate() {
            let run = owners[fence as usize];
            if at >= due
                && (self.whole_by.is_none()
                    || self.compare(&fences, order[at - 1] as usize, &fences, fence as usize).is_lt())
            {
                self.cuts.push(Cut { key: fences.take(&[fence]), run, fences_before: fences_before.clone() });
                due = at + BLOCKS_PER_RANGE.max(2 * self.runs.len());
            }
            fences_before[run] += 1;
        }
    }

    /// The blocks of a run that may have rows of a range.
    fn blocks(&self, run: usize, range: usize) -> Range<usize> {
        let start = range.checked_sub(1).map_or(0, |cut| self.cuts[cut].fences_before[run].saturating_sub(1));
        start..self.cuts.get(range).map_or(self.runs[run].fences.rows, |cut| cut.fences_before[run])
    }

    /// The rows of a block that come before a cut. Equal rows are in order of their runs, unless they must stay whole.
    fn rows_before(&self, cut: &Cut, run: usize, block: usize, rows: &Batch) -> usize {
        let is_before = |row: usize| match self.compare(rows, row, &cut.key, 0) {
            Ordering::Equal => self.whole_by.is_none() && run <= cut.run,
            ordering => ordering.is_lt(),
        };
        match (block + 1).cmp(&cut.fences_before[run]) {
            Ordering::Less => rows.rows,
            Ordering::Equal => partition_point(0..rows.rows, is_before),
            Ordering::Greater => 0,
        }
    }
}

impl Morsels for Merge {
    fn count(&self) -> usize {
        self.cuts.len() + 1
    }

    fn rows(&self, range: usize) -> usize {
        self.runs.iter().enumerate().map(|(at, run)| run.blocks.rows_of(&self.blocks(at, range)).len()).sum()
    }

    fn read(&self, range: usize, worker: Worker, next: Next) -> Result<()> {
        let mut pieces = Vec::new();
        for (at, run) in self.runs.iter().enumerate() {
            worker.poll()?;
            for block in self.blocks(at, range) {
                let rows = run.blocks.piece(block, &self.sorter.memory)?;
                let start = range.checked_sub(1).map_or(0, |cut| self.rows_before(&self.cuts[cut], at, block, &rows));
                let end = self.cuts.get(range).map_or(rows.rows, |cut| self.rows_before(cut, at, block, &rows));
                pieces.extend((start < end).then(|| rows.slice(start..end)));
            }
        }
        if pieces.is_empty() {
            return Ok(());
        }
        let merged = if self.runs.len() == 1 { Batch::concat(&pieces) } else { self.sorter.sorted(&pieces) };
        let batch_rows = if self.whole_by.is_some() { usize::MAX } else { 8 * BATCH_ROWS };
        Input::of_batch(&self.sorter.columns, &merged, worker, |input| input.for_each_piece(batch_rows, next))
    }
}

/// All of a buffer's rows as one batch.
struct Whole(Buffer);

impl Morsels for Whole {
    fn count(&self) -> usize {
        self.0.blocks().min(1)
    }

    fn rows(&self, _: usize) -> usize {
        self.0.rows()
    }

    fn read(&self, _: usize, worker: Worker, next: Next) -> Result<()> {
        let batches: Vec<Batch> = self.0.clone().into_batches().collect::<Result<_>>()?;
        Input::of_batch(&self.0.columns, &Batch::concat(&batches), worker, next)
    }
}

impl Sorting {
    /// `columns` include the keys.
    pub fn open(self, context: Context, flow: Flow, columns: Vec<usize>) -> Result<Flow> {
        let threads = context.server.threads();
        // A batch is copied as it is sorted, and a window adds several numbers for each row.
        let require_room = |bytes: usize, rows: usize| {
            context.memory.require_room(3 * bytes + 64 * rows, "a window's partition does not fit in doric.work_mem")
        };
        if self.keys.is_empty() {
            let buffer = Buffer::collect(context, flow, &columns)?;
            return require_room(buffer.bytes(), buffer.rows()).map(|()| Flow::of_morsels(Whole(buffer)));
        }
        let place = |key: &SortKey| columns.iter().position(|&own| Some(own) == key.expr.as_column());
        let keys = self.keys.into_iter().map(|key| (place(&key).expect("a sort key is a column"), key)).collect();
        let (exprs, run_bytes) = (simd::map(&columns, Expr::Column), context.memory.share(16 * threads));
        let sorter = Sorter { keys, columns, exprs, memory: context.memory.clone(), run_bytes };
        let (rest, runs): (Vec<Waiting>, Vec<_>) = flow.drain(context, &sorter)?.into_iter().unzip();
        let mut rest: Vec<Vec<Batch>> = rest.into_iter().filter(|own| own.rows > 0).map(|own| own.batches).collect();
        if rest.iter().flatten().map(|batch| batch.rows).sum::<usize>() <= 4 * BATCH_ROWS && !rest.is_empty() {
            rest = vec![rest.concat()];
        }
        let last = threads::map(context.server, threads, rest, |batches| sorter.run(&batches))?;
        let runs: Vec<Run> = runs.into_iter().flatten().chain(last).collect();
        if runs.is_empty() {
            return Ok(Flow::default());
        }
        let mut merge = Merge { sorter, runs, cuts: Vec::new(), whole_by: self.whole_by };
        merge.cut();
        if self.whole_by.is_some() {
            let size = |run: &Run| (run.blocks.bytes, run.blocks.rows_of(&(0..run.fences.rows)).len());
            let (bytes, rows) = merge.runs.iter().map(size).fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
            let most = (0..merge.count()).map(|range| merge.rows(range)).max().unwrap_or(0);
            require_room(bytes.div_ceil(rows) * most, most)?;
        }
        Ok(Flow::of_morsels(merge))
    }
}
