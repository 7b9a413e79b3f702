//! Estimates how many rows a scan will give, by trying its filters and sieves on a few of them.

use std::cell::{OnceCell, RefCell};

use doric_columns::Vector;
use doric_columns::segment::Summary;
use foldhash::HashMap;

use super::{Morsel, Scan};
use crate::plan::Estimate;
use crate::sieve::Sieve;
use crate::{Context, Counters, Result};

const SAMPLED_PARTS: usize = 3;
/// Neighbouring rows cost little more to decode than one.
const CLUSTERS_PER_PART: usize = 12;
const CLUSTER_ROWS: usize = 48;
/// A scan this small is cheaper to run than to estimate well.
const UNSAMPLED_ROWS: usize = 4 << 10;
/// What is assumed of a filter that may not be tried, because it can fail.
const UNTRIED_SHARE: f64 = 0.3;

/// A scan, with what estimating it has found out.
#[derive(Debug)]
pub(crate) struct Sampled {
    pub scan: Scan,
    morsels: OnceCell<Vec<Morsel>>,
    filter_share: OnceCell<f64>,
    values: RefCell<HashMap<usize, Vec<Vector>>>,
}

fn share(passed: usize, tried: usize) -> f64 {
    (passed as f64 + 0.5) / (tried as f64 + 0.5)
}

fn positions(morsel: &Morsel) -> Vec<u32> {
    let stride = morsel.span().len().div_ceil(CLUSTERS_PER_PART).max(CLUSTER_ROWS);
    let cluster = |start: usize| start as u32..morsel.span().end.min(start + CLUSTER_ROWS) as u32;
    morsel.span().step_by(stride).flat_map(cluster).collect()
}

impl Sampled {
    pub fn new(scan: Scan) -> Self {
        Self { scan, morsels: OnceCell::new(), filter_share: OnceCell::new(), values: RefCell::default() }
    }

    fn morsels(&self, context: Context) -> &[Morsel] {
        self.morsels.get_or_init(|| self.scan.morsels(context, &Counters::default()))
    }

    /// The rows that bounds do not rule out.
    pub fn rows_read(&self, context: Context) -> usize {
        self.morsels(context).iter().map(|morsel| morsel.count()).sum()
    }

    /// `work` on the sampled rows of some parts. Larger parts are more likely to be among them.
    fn sample<R>(&self, context: Context, work: impl Fn(&crate::expr::Input) -> Result<R>) -> Result<Vec<R>> {
        let (scan, stride, mut before) = (&self.scan, self.rows_read(context).div_ceil(SAMPLED_PARTS), 0);
        let is_chosen = |morsel: &&Morsel| {
            before += morsel.count();
            (before + stride / 2) / stride > (before - morsel.count() + stride / 2) / stride
        };
        let read = |morsel: &Morsel| scan.with_rows(context, morsel, &positions(morsel), &work);
        self.morsels(context).iter().filter(is_chosen).map(read).collect()
    }

    fn filter_share(&self, context: Context) -> Result<f64> {
        if let Some(&known) = self.filter_share.get() {
            return Ok(known);
        }
        let (safe, untried) = self.scan.filters.split_at(self.scan.safe_filters().len());
        let count = |input: &crate::expr::Input| {
            let mut passed = 0;
            input.filtered(safe.iter(), &mut |input| {
                passed = input.rows();
                Ok(())
            })?;
            Ok((passed, input.rows()))
        };
        let counts = if safe.is_empty() { Vec::new() } else { self.sample(context, count)? };
        let tried = share(counts.iter().map(|own| own.0).sum(), counts.iter().map(|own| own.1).sum());
        Ok(*self.filter_share.get_or_init(|| tried * if untried.is_empty() { 1.0 } else { UNTRIED_SHARE }))
    }

    fn sieve_share(&self, context: Context, sieve: &Sieve) -> Result<f64> {
        let field = sieve.column - self.scan.first_column;
        if !self.values.borrow().contains_key(&field) {
            let values = self.sample(context, |input| input.column(field))?;
            self.values.borrow_mut().insert(field, values);
        }
        let values = &self.values.borrow()[&field];
        let passed = values.iter().map(|own| sieve.keys.passing(own).len()).sum();
        // The sample can miss values that lie together, so the keys' share of the column's range counts too.
        let widen = |(least, greatest): (i64, i64), morsel| match self.scan.summary(morsel, field) {
            Some(&Summary::Ints { min, max, .. }) => (least.min(min), greatest.max(max)),
            _ => (least, greatest),
        };
        let (least, greatest) = self.morsels(context).iter().fold((i64::MAX, i64::MIN), widen);
        let density = sieve.keys.distinct as f64 / (greatest.abs_diff(least) as f64 + 1.0);
        Ok(share(passed, values.iter().map(Vector::rows).sum()).max(density.min(1.0)))
    }

    pub fn estimate(&self, context: Context, sieves: &[Sieve]) -> Result<Estimate> {
        let table = context.server.table(self.scan.table);
        let pieces = self.scan.rollup.as_ref().map(|rollup| context.server.table(rollup.bodies));
        let rows = |part| {
            pieces
                .map(|own| own.outline(part).rows)
                .filter(|&rows| rows > 0)
                .unwrap_or_else(|| table.outline(part).rows)
        };
        let all = (0..table.parts()).map(rows).sum::<usize>() as f64;
        let mut rows = self.rows_read(context) as f64;
        if rows > UNSAMPLED_ROWS as f64 {
            rows *= self.filter_share(context)?;
            for sieve in sieves {
                rows *= self.sieve_share(context, sieve)?;
            }
        } else {
            rows *= UNTRIED_SHARE.powi((sieves.len() + self.scan.filters.len()).min(2) as i32);
        }
        Ok(Estimate { rows, all })
    }
}
