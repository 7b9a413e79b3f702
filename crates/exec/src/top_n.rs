//! Narrows rows down to those that can be among the first N. PostgreSQL's own Sort and Limit finish the job.
//!
//! That division keeps the result exact when only some leading sort keys can be compared here, or one only roughly:
//! whatever cannot be told apart from the Nth row is kept too.

use std::cmp::Ordering;

use doric_columns::{Batch, Scalar, Value, Values, Vector, fill_nulls, mask, simd};

use crate::expr::{Expr, Input};
use crate::{Order, Result};

/// Units in the last place by which an estimated float may be off.
const TOLERANCE: u64 = 1 << 10;

#[derive(Debug, Clone)]
pub struct SortKey {
    pub expr: Expr,
    pub order: Order,
    pub descending: bool,
    pub nulls_first: bool,
}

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
pub(crate) struct Candidates {
    /// The sort keys, then the payload.
    batches: Vec<Batch>,
    rows: usize,
    /// How many rows the last trim left.
    trimmed_rows: usize,
    /// The keys of the Nth row, once there are that many.
    threshold: Option<Vec<Scalar>>,
}

impl SortKey {
    fn compare(&self, left: Value, right: Value) -> Ordering {
        let (ordering, reversed) = match (left, right) {
            (Value::Null, _) | (_, Value::Null) => (left.cmp(&right), self.nulls_first),
            _ => (self.order.compare(left, right), self.descending),
        };
        if reversed { ordering.reverse() } else { ordering }
    }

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
    pub(crate) fn offer(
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
    pub(crate) fn integer_cutoff(&self, candidates: &Candidates) -> Option<i64> {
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
    pub(crate) fn finish(&self, all: Vec<Candidates>) -> Option<Batch> {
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
