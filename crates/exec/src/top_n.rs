//! Narrows rows down to those that can be among the first N. PostgreSQL's own Sort and Limit finish the job.
//!
//! That division keeps the result exact when only some leading sort keys can be compared here, or one only roughly:
//! whatever cannot be told apart from the Nth row is kept too.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use doric_columns::segment::Summary;
use doric_columns::{Batch, Scalar, Value, Values, Vector, fill_nulls, mask, simd};

use crate::buffer::Sliced;
use crate::expr::{Expr, Input};
use crate::pipeline::{Flow, Pipeline, Sink, Stage, Task};
use crate::scan::Scanning;
use crate::sort::SortKey;
use crate::{Context, Memory, Order, Result};

/// Units in the last place by which an estimated float may be off.
const TOLERANCE: u64 = 1 << 10;

/// What happens to rows whose keys equal the Nth row's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ties {
    Dropped,
    Kept,
    /// The last key is a float that estimates the real one; rows that come near are kept.
    KeptWithNear,
}

#[derive(Debug, Clone)]
pub struct TopN {
    /// At least one.
    pub keys: Vec<SortKey>,
    /// At least one.
    pub limit: usize,
    pub ties: Ties,
}

/// One thread's best rows so far.
#[derive(Debug, Clone, Default)]
struct Candidates {
    /// The sort keys, then the payload.
    batches: Vec<Batch>,
    rows: usize,
    /// How many rows the last trim left.
    trimmed_rows: usize,
    /// The keys of the Nth row, once there are that many.
    threshold: Option<Vec<Scalar>>,
}

impl SortKey {
    /// Where each row sorts relative to `threshold`, which it equals if within `tolerance`.
    fn compare_all(&self, vector: &Vector, threshold: Value, tolerance: u64) -> Vec<Ordering> {
        let orderings = match (&vector.values, threshold) {
            (Values::Int(values), Value::Int(threshold)) => {
                let (canonical, flip) = (self.order.canonical(), -i64::from(self.descending));
                let threshold = canonical(threshold) ^ flip;
                let (low, high) =
                    (threshold.saturating_sub_unsigned(tolerance), threshold.saturating_add_unsigned(tolerance));
                simd::map(values, |value| (canonical(value) ^ flip > high).cmp(&(canonical(value) ^ flip < low)))
            }
            (Values::Int(values), _) => vec![self.compare(Value::Int(0), threshold); values.len()],
            (Values::Bytes(strings), _) => strings.map(|string| self.compare(Value::Bytes(string), threshold)),
        };
        fill_nulls(orderings, vector.some_nulls(), self.compare(Value::Null, threshold))
    }
}

impl TopN {
    /// The rows that sort before `threshold`, and the ties that are kept. `key` gives a key for some of the rows.
    fn passing(
        &self,
        rows: usize,
        threshold: &[Scalar],
        key: impl Fn(usize, &[u32]) -> Result<Vector>,
    ) -> Result<Vec<u32>> {
        let (mut passing, mut tied): (Vec<u32>, Vec<u32>) = (Vec::new(), (0..rows as u32).collect());
        for (index, (sort_key, threshold)) in self.keys.iter().zip(threshold).enumerate() {
            if tied.is_empty() {
                break;
            }
            let estimated = self.ties == Ties::KeptWithNear && index + 1 == self.keys.len();
            let tolerance = if estimated { TOLERANCE } else { 0 };
            let orderings = sort_key.compare_all(&key(index, &tied)?, threshold.as_value(), tolerance);
            let with =
                |wanted: Ordering| simd::gather(&tied, &mask::positions(&mask::of(&orderings, |is| is == wanted)));
            passing.extend(with(Ordering::Less));
            tied = with(Ordering::Equal);
        }
        if self.ties != Ties::Dropped {
            passing.extend(tied);
        }
        passing.sort();
        Ok(passing)
    }

    /// Considers the rows of `input`. `payload` gives the columns to carry for those that are kept.
    fn offer(
        &self,
        candidates: &mut Candidates,
        input: &Input,
        payload: impl Fn(&Input) -> Result<Vec<Vector>>,
    ) -> Result<()> {
        // The first rows only serve to find a threshold, so they are taken few at a time.
        let first = if candidates.threshold.is_none() { input.rows().min(self.limit * 2 + 512) } else { 0 };
        let (head, tail): (Vec<u32>, Vec<u32>) =
            ((0..first as u32).collect(), (first as u32..input.rows() as u32).collect());
        for rows in [head, tail].iter().filter(|rows| !rows.is_empty()) {
            input.with_rows(rows, |input| self.offer_piece(candidates, input, &payload))?;
        }
        Ok(())
    }

    fn offer_piece(
        &self,
        candidates: &mut Candidates,
        input: &Input,
        payload: &impl Fn(&Input) -> Result<Vec<Vector>>,
    ) -> Result<()> {
        let key = |index: usize, rows: &[u32]| input.with_rows(rows, |rows| self.keys[index].expr.evaluate(rows));
        let passing = match &candidates.threshold {
            Some(threshold) => self.passing(input.rows(), threshold, key)?,
            None => (0..input.rows() as u32).collect(),
        };
        if passing.is_empty() {
            return Ok(());
        }
        let columns = input.with_rows(&passing, |rows| {
            let keys = self.keys.iter().map(|key| key.expr.evaluate(rows));
            keys.chain(payload(rows)?.into_iter().map(Ok))
                .map(|column| column.map(Vector::owned))
                .collect::<Result<_>>()
        })?;
        candidates.batches.push(Batch { rows: passing.len(), columns });
        candidates.rows += passing.len();
        if candidates.rows >= self.limit.max(candidates.trimmed_rows * 3 / 2) {
            self.trim(candidates);
        }
        Ok(())
    }

    fn trim(&self, candidates: &mut Candidates) {
        let all = Batch::concat(&candidates.batches);
        let mut kept: Vec<u32> = (0..all.rows as u32).collect();
        let compare = |&a: &u32, &b: &u32| {
            let keys = self.keys.iter().zip(&all.columns);
            let mut orderings = keys.map(|(key, column)| key.compare(column.get(a as usize), column.get(b as usize)));
            orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
        };
        let last = *kept.select_nth_unstable_by(self.limit - 1, compare).1 as usize;
        let threshold: Vec<Scalar> =
            all.columns[..self.keys.len()].iter().map(|key| key.get(last).to_scalar()).collect();
        match self.ties {
            Ties::Dropped => kept.truncate(self.limit),
            _ => {
                let passing = self.passing(all.rows, &threshold, |key, rows| Ok(all.columns[key].take(rows)));
                kept = passing.expect("stored keys are read without evaluating anything");
            }
        }
        let batches = vec![Batch::concat(&[all.take(&kept)])];
        *candidates = Candidates { batches, rows: kept.len(), trimmed_rows: kept.len(), threshold: Some(threshold) };
    }

    /// The worst first key that can still be kept, if that key is an exact integer.
    fn integer_cutoff(&self, candidates: &Candidates) -> Option<i64> {
        let (key, &Scalar::Int(threshold)) = (&self.keys[0], candidates.threshold.as_ref()?.first()?) else {
            return None;
        };
        let slack = match (&key.order, self.ties) {
            (Order::Float, _) => 1,
            (_, Ties::Dropped) if self.keys.len() == 1 => -1,
            _ => 0,
        };
        Some(threshold.saturating_add(if key.descending { -slack } else { slack }))
    }

    /// The payload of the rows that remain of all threads' candidates.
    fn finish(&self, all: Vec<Candidates>) -> Option<Batch> {
        let rows = all.iter().map(|candidates| candidates.rows).sum();
        let batches = all.into_iter().flat_map(|candidates| candidates.batches).collect();
        let mut merged = Candidates { batches, rows, ..Candidates::default() };
        if rows >= self.limit {
            self.trim(&mut merged);
        }
        let mut batch = (rows > 0).then(|| Batch::concat(&merged.batches))?;
        batch.columns.drain(..self.keys.len());
        Some(batch)
    }
}

struct Rank<'a> {
    top_n: &'a TopN,
    /// The columns that are carried with the keys.
    payload: Vec<Expr>,
    /// Whether the payload is instead where each row is in a scan, so that only the winners' columns are read.
    is_late: bool,
    /// The worst first key that can still win, shared by all threads. Inverted for a descending key.
    cutoff: &'a AtomicI64,
    memory: &'a Memory,
    threads: usize,
}

/// Batches are copied twice as they are trimmed, and each thread may have as many.
fn require_room(memory: &Memory, batches: &[Batch], threads: usize) -> Result<()> {
    let bytes = 3 * threads * batches.iter().map(Batch::bytes).sum::<usize>();
    memory.require_room(bytes, "the first rows and their ties do not fit in doric.work_mem")
}

impl Rank<'_> {
    /// Makes lower better. It is its own inverse.
    fn oriented(&self, value: i64) -> i64 {
        if self.top_n.keys[0].descending { !value } else { value }
    }

    /// The field of the first key and its best value in a morsel, if the header tells and no NULL comes before it.
    fn best(&self, pipeline: &Pipeline, morsel: usize) -> Option<(usize, i64)> {
        let (scanning, field) = pipeline.field(self.top_n.keys[0].expr.as_column()?)?;
        let header = scanning.morsels[morsel].outline.header.as_ref();
        let column = header
            .filter(|_| !scanning.scan.filters.iter().any(Expr::can_fail))?
            .summarized(&scanning.scan.fields[field])?;
        let Summary::Ints { min, max, .. } = column.summary else { return None };
        (column.nulls == 0 || !self.top_n.keys[0].nulls_first)
            .then(|| (field, self.oriented(min).min(self.oriented(max))))
    }
}

impl Sink for Rank<'_> {
    type State = Candidates;

    fn new_state(&self) -> Candidates {
        Candidates::default()
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.top_n.keys.iter().map(|key| &key.expr).chain(&self.payload).collect()
    }

    fn narrowing(&self, pipeline: &Pipeline, morsel: usize) -> Option<(usize, i64, i64)> {
        let cutoff = Some(self.cutoff.load(Relaxed)).filter(|&cutoff| cutoff < i64::MAX)?;
        let (a, b) = (self.oriented(i64::MIN), self.oriented(cutoff));
        Some((self.best(pipeline, morsel)?.0, a.min(b), a.max(b)))
    }

    fn takes_whole_morsels(&self, _: &Candidates) -> bool {
        true
    }

    fn consume(&self, candidates: &mut Candidates, task: Task, input: &Input) -> Result<()> {
        self.top_n.offer(candidates, input, |rows| {
            let mut columns = Expr::evaluate_all(&self.payload, rows)?.columns;
            columns.extend(self.is_late.then(|| Vector::from_ints(vec![task.sequence as i64; rows.rows()], None)));
            Ok(columns)
        })?;
        require_room(self.memory, &candidates.batches, self.threads)?;
        if let Some(cutoff) = self.top_n.integer_cutoff(candidates) {
            self.cutoff.fetch_min(self.oriented(cutoff), Relaxed);
        }
        Ok(())
    }
}

/// The `wanted` columns of the rows whose positions and tasks are in `places`.
fn read_winners(context: Context, stage: &Stage, places: &Batch, wanted: &[usize]) -> Result<Vec<Batch>> {
    let mut places: Vec<_> = places.columns[1].ints().iter().zip(places.columns[0].ints()).collect();
    places.sort_unstable();
    let mut batches = Vec::new();
    for places in places.chunk_by(|a, b| a.0 == b.0) {
        context.server.poll();
        let task = stage.tasks[*places[0].0 as usize - stage.tasks[0].sequence];
        let (pipeline, positions) = (&stage.pipelines[task.pipeline], places.iter().map(|own| *own.1 as u32));
        let scanning = pipeline.plain_scan().expect("only a scan's rows have positions");
        scanning.revisit(context, task.morsel, &positions.collect::<Vec<_>>(), &mut |input| {
            pipeline.push(input, &mut |input| input.batch(wanted).map(|batch| batches.push(batch.map(Vector::owned))))
        })?;
        require_room(context.memory, &batches, 1)?;
    }
    Ok(batches)
}

impl TopN {
    /// Rows in no order, among which are the first N.
    pub(crate) fn open(self, context: Context, mut flow: Flow, wanted: Vec<usize>) -> Result<Flow> {
        let (cutoff, mut carried, mut batches) = (&AtomicI64::new(i64::MAX), Vec::new(), Vec::new());
        while let Some(stage) = flow.next(context)? {
            let is_late = stage.pipelines.iter().all(|pipeline| pipeline.plain_scan().is_some());
            let payload = simd::map(if is_late { &[Scanning::POSITION] } else { &wanted }, Expr::Column);
            let (sink, mut tasks, mut own) = (
                Rank {
                    top_n: &self,
                    payload,
                    is_late,
                    cutoff,
                    memory: context.memory,
                    threads: context.server.threads(),
                },
                stage.tasks.clone(),
                Vec::new(),
            );
            tasks.sort_by_cached_key(|task| sink.best(&stage.pipelines[task.pipeline], task.morsel).map(|best| best.1));
            stage.run(context, &tasks, &sink, if is_late { &mut own } else { &mut carried })?;
            if let Some(places) = self.finish(own) {
                batches.extend(read_winners(context, &stage, &places, &wanted)?);
            }
        }
        batches.extend(self.finish(carried));
        Ok(Flow::of_morsels(Sliced(wanted, Batch::concat(&batches))))
    }
}
