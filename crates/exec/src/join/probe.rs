//! The step that matches rows with those of a table, and what becomes of the rows of either side by themselves.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use doric_columns::{Batch, Kind, Rows, Value, Vector, mask, simd};

use super::index::Index;
use crate::expr::{Expr, Input};
use crate::memory::Reservation;
use crate::pipeline::{BATCH_ROWS, Flow, Morsels, Next, Step};
use crate::threads::Worker;
use crate::{Error, Result};

/// How well a row has matched. It only rises.
const UNMATCHED: u8 = 0;
const UNKNOWN: u8 = 1;
const MATCHED: u8 = 2;
/// The number of a column that tells which probing row a pair has.
const PROBE_ROW: usize = usize::MAX - 1;
/// Later steps may copy a table's strings once for each pair.
const BATCH_BYTES: usize = 8 << 20;
/// A row that needs only one match is tried with this many candidates, and then with this many times more.
const FIRST_CANDIDATES: u32 = 4;

/// Which of a side's rows are passed on without a partner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Alone {
    Dropped,
    Matched,
    Unmatched,
    /// As `Unmatched`, and a second match is an error.
    UnmatchedOrOnce,
    /// All, with how they matched in this column.
    Flagged(usize),
}

#[derive(Clone)]
pub(super) struct Side {
    pub keys: Vec<usize>,
    pub columns: Vec<usize>,
    /// Its columns that are NULL in a row of the other side alone.
    pub nulls: Vec<(usize, Kind)>,
    pub alone: Alone,
    /// If it is the table, the column of pairs that has the number of its row.
    pub row_column: usize,
}

#[derive(Clone)]
pub(super) struct Matching {
    /// Whether pairs are passed on.
    pub pairs: bool,
    /// What a pair with equal keys must pass too.
    pub conditions: Vec<Expr>,
    /// A last condition, which makes a match unknown where it is NULL.
    pub test: Option<Expr>,
}

impl Matching {
    fn is_unconditional(&self) -> bool {
        self.conditions.is_empty() && self.test.is_none()
    }

    /// Whether pairs must be tried, but only until a left row has one match. Only a probing row can stop then.
    pub fn can_stop_early(&self) -> bool {
        !self.pairs && !self.is_unconditional()
    }
}

/// The rows that are joined to, and how they are found.
pub(super) struct Table {
    pub rows: Batch,
    pub index: Index,
    pub _memory: Reservation,
}

pub(super) struct Probe {
    table: Table,
    /// For each row of the table, unless those alone are dropped.
    levels: Vec<AtomicU8>,
    built: Side,
    probe: Side,
    keys: Vec<Expr>,
    /// How many pairs are passed on at once.
    batch_rows: usize,
    matching: Matching,
}

/// The table's rows alone, once all others have been matched.
struct Remainder(Arc<Probe>);

fn pass_on_alone(alone: Alone, other: &Side, levels: &[u8], input: &Input, next: Next) -> Result<()> {
    if let Alone::Flagged(column) = alone {
        let known = mask::of(levels, |level| level != UNKNOWN).into();
        let flags = Vector::from_ints(simd::map(levels, |level| (level == MATCHED).into()), Some(known));
        return input.extended(&[column], &|_, rows| Ok(rows.of(&flags)), next);
    }
    let rows = mask::positions(&mask::of(levels, |level| (level == MATCHED) == (alone == Alone::Matched)));
    let columns: Vec<usize> = other.nulls.iter().map(|own| own.0).collect();
    let null = |at: usize, rows: &Rows| Ok(Vector::constant(other.nulls[at].1, Value::Null, rows.count()));
    if rows.is_empty() { Ok(()) } else { input.with_rows(&rows, |input| input.extended(&columns, &null, next)) }
}

impl Probe {
    pub fn join(table: Table, built: Side, flow: Flow, probe: Side, matching: Matching) -> Flow {
        let count = if built.alone == Alone::Dropped { 0 } else { table.rows.rows };
        let (levels, keys) =
            ((0..count).map(|_| AtomicU8::new(UNMATCHED)).collect(), simd::map(&probe.keys, Expr::Column));
        let widest: usize = table.rows.columns.iter().map(Vector::longest).sum();
        let batch_rows = if widest > BATCH_BYTES / BATCH_ROWS { BATCH_BYTES.div_ceil(widest) } else { usize::MAX };
        let step = Arc::new(Self { table, levels, built, probe, keys, batch_rows, matching });
        let flow = flow.then(step.clone());
        if count == 0 { flow } else { flow.chain(Flow::later(|_| Ok(Flow::of_morsels(Remainder(step))))) }
    }

    /// Notes the pairs that have passed the conditions.
    fn record(&self, pairs: &Input, levels: &[Cell<u8>]) -> Result<()> {
        let outcomes = self.matching.test.as_ref().map(|test| test.evaluate(pairs)).transpose()?;
        let level = |pair: usize| match outcomes.as_ref().map(|outcomes| outcomes.get(pair)) {
            Some(Value::Null) => UNKNOWN,
            Some(Value::Int(0)) => UNMATCHED,
            _ => MATCHED,
        };
        let mut is_repeated = false;
        if self.probe.alone != Alone::Dropped {
            for (pair, &row) in pairs.column(PROBE_ROW)?.ints().iter().enumerate() {
                let own = &levels[row as usize];
                is_repeated |=
                    own.replace(own.get().max(level(pair))) == MATCHED && self.probe.alone == Alone::UnmatchedOrOnce;
            }
        }
        if self.built.alone != Alone::Dropped {
            let is_once = self.built.alone == Alone::UnmatchedOrOnce;
            for (pair, &row) in pairs.column(self.built.row_column)?.ints().iter().enumerate() {
                let own = &self.levels[row as usize];
                match level(pair) {
                    MATCHED if is_once => is_repeated |= own.swap(MATCHED, Relaxed) == MATCHED,
                    // Writing what is there already would take the cache line from other threads.
                    level if own.load(Relaxed) >= level => {}
                    MATCHED => own.store(MATCHED, Relaxed),
                    level => _ = own.fetch_max(level, Relaxed),
                }
            }
        }
        if is_repeated { Err(Error::Unsuited("a subquery has more than one row")) } else { Ok(()) }
    }

    /// Tries pairs of the rows of `found` and of the table. With no `probe_rows`, each of `found` is in one.
    fn try_pairs(
        &self,
        found: &Input,
        probe_rows: Option<&[u32]>,
        places: Vec<u32>,
        levels: &[Cell<u8>],
        next: Next,
    ) -> Result<()> {
        found.worker.poll()?;
        let table_rows = self.table.index.rows_at(places);
        let numbers = |rows: &[u32]| Ok(Vector::from_ints(simd::map(rows, i64::from), None));
        let source = |column, rows: &Rows| match (self.built.columns.iter().position(|&own| own == column), probe_rows)
        {
            (Some(at), _) => Ok(self.table.rows.columns[at].take(&rows.pick(&table_rows))),
            _ if column == self.built.row_column => numbers(&rows.pick(&table_rows)),
            (_, Some(probe_rows)) if column == PROBE_ROW => numbers(&rows.pick(probe_rows)),
            (_, None) if column == PROBE_ROW => {
                Ok(Vector::from_ints(rows.iter().map(|row| row as i64).collect(), None))
            }
            (_, Some(probe_rows)) => Ok(found.column(column)?.take(&rows.pick(probe_rows))),
            (_, None) => found.column_at(column, rows),
        };
        let all = Input::new(&source, Rows::Range(0..table_rows.len()), found.worker);
        all.filtered(self.matching.conditions.iter(), &mut |pairs| {
            self.record(pairs, levels)?;
            if self.matching.pairs { next(pairs) } else { Ok(()) }
        })
    }

    /// Tries each of `found` with the rows of its group, a batch of pairs at a time.
    fn expand(&self, found: &Input, groups: &[u32], levels: &[Cell<u8>], next: Next) -> Result<()> {
        let stops_early = !self.matching.pairs && self.built.alone == Alone::Dropped;
        let mut open: Vec<(u32, Range<u32>)> =
            (0..).zip(groups.iter().map(|&own| self.table.index.places(own))).collect();
        let mut width = if stops_early { FIRST_CANDIDATES } else { u32::MAX };
        while !open.is_empty() {
            let (mut probe_rows, mut places) = (Vec::new(), Vec::new());
            for (row, candidates) in &mut open {
                let end = candidates.end.min(candidates.start.saturating_add(width));
                for place in std::mem::replace(&mut candidates.start, end)..end {
                    probe_rows.push(*row);
                    places.push(place);
                    if places.len() == BATCH_ROWS.min(self.batch_rows) {
                        self.try_pairs(found, Some(&probe_rows), std::mem::take(&mut places), levels, next)?;
                        probe_rows.clear();
                    }
                }
            }
            self.try_pairs(found, Some(&probe_rows), places, levels, next)?;
            open.retain(|(row, candidates)| !candidates.is_empty() && levels[*row as usize].get() != MATCHED);
            width = width.saturating_mul(FIRST_CANDIDATES);
        }
        Ok(())
    }

    /// Where equal keys are all that a match needs, marks each group once.
    fn mark_groups(&self, groups: Vec<u32>) {
        let firsts = self.table.index.rows_at(simd::map(&groups, |group| self.table.index.places(group).start));
        for (group, first) in
            groups.into_iter().zip(firsts).filter(|own| self.levels[own.1 as usize].load(Relaxed) != MATCHED)
        {
            match self.table.index.places(group) {
                only if only.len() == 1 => self.levels[first as usize].store(MATCHED, Relaxed),
                all => self
                    .table
                    .index
                    .rows_at(all.collect())
                    .iter()
                    .for_each(|&row| self.levels[row as usize].store(MATCHED, Relaxed)),
            }
        }
    }
}

impl Step for Probe {
    fn expressions(&self, _: &[usize]) -> Vec<&Expr> {
        self.keys.iter().chain(&self.matching.conditions).chain(&self.matching.test).collect()
    }

    fn push(&self, input: &Input, next: Next) -> Result<()> {
        let (found, groups) = self.table.index.find(&Expr::evaluate_all(&self.keys, input)?.columns, input.rows());
        let is_recorded = self.probe.alone != Alone::Dropped;
        let mut found_levels = vec![UNMATCHED; if is_recorded { found.len() } else { 0 }];
        if !self.matching.pairs && self.matching.is_unconditional() {
            found_levels.fill(MATCHED);
            (!is_recorded).then(|| self.mark_groups(groups));
        } else if !found.is_empty() {
            let levels = Cell::from_mut(&mut found_levels[..]).as_slice_of_cells();
            input.with_rows(&found, |found| match self.table.index.is_unique() && found.rows() <= self.batch_rows {
                true => self.try_pairs(found, None, groups, levels, next),
                false => self.expand(found, &groups, levels, next),
            })?;
        }
        if !is_recorded {
            return Ok(());
        }
        let mut levels = vec![UNMATCHED; input.rows()];
        found.iter().zip(found_levels).for_each(|(&row, level)| levels[row as usize] = level);
        pass_on_alone(self.probe.alone, &self.built, &levels, input, next)
    }
}

impl Morsels for Remainder {
    fn count(&self) -> usize {
        self.0.table.rows.rows.div_ceil(BATCH_ROWS)
    }

    fn rows(&self, morsel: usize) -> usize {
        BATCH_ROWS.min(self.0.table.rows.rows - morsel * BATCH_ROWS)
    }

    fn read(&self, morsel: usize, worker: Worker, next: Next) -> Result<()> {
        let (join, rows) = (&self.0, morsel * BATCH_ROWS..morsel * BATCH_ROWS + self.rows(morsel));
        let levels: Vec<u8> = join.levels[rows.clone()].iter().map(|level| level.load(Relaxed)).collect();
        Input::of_batch(&join.built.columns, &join.table.rows.slice(rows), worker, |input| {
            pass_on_alone(join.built.alone, &join.probe, &levels, input, next)
        })
    }
}
