//! Scans whose result is the rows themselves.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use doric_columns::segment::Summary;
use doric_columns::{Batch, Rows, Vector};

use super::{Morsel, Scan, Selection, Sink};
use crate::expr::{Expr, Input};
use crate::top_n::{Candidates, TopN};
use crate::{Context, Result, Stream};

/// A wave stops growing once its rows take this much memory.
const WAVE_BYTES: usize = 16 << 20;
const MAX_WAVE_PARTS_PER_THREAD: usize = 4;

/// Every row that passes, in the table's order. It reads in waves that start small, so a LIMIT reads little.
pub struct RowStream {
    scan: Scan,
    sink: Collect,
    morsels: Option<VecDeque<Morsel>>,
    wave: usize,
    ready: VecDeque<Batch>,
}

struct Collect(Vec<Expr>);

impl Sink for Collect {
    type State = Vec<(usize, Batch)>;

    fn expressions(&self) -> Vec<&Expr> {
        self.0.iter().collect()
    }

    fn consume(&self, batches: &mut Self::State, selection: &Selection) -> Result<()> {
        batches.push((selection.part, Expr::evaluate_all(&self.0, selection.input)?));
        Ok(())
    }
}

impl RowStream {
    pub fn new(scan: Scan, outputs: Vec<Expr>) -> Self {
        Self { scan, sink: Collect(outputs), morsels: None, wave: 1, ready: VecDeque::new() }
    }
}

impl Stream for RowStream {
    fn next(&mut self, context: Context) -> Result<Option<Batch>> {
        let morsels = self.morsels.get_or_insert_with(|| self.scan.morsels(context).into());
        while self.ready.is_empty() && !morsels.is_empty() {
            let wave: Vec<Morsel> = morsels.drain(..self.wave.min(morsels.len())).collect();
            let mut states = vec![Vec::new(); self.scan.threads(context, &wave, &self.sink)];
            self.scan.run(context, &wave, &self.sink, &mut states)?;
            let mut batches = states.concat();
            batches.sort_by_key(|batch| batch.0);
            self.ready.extend(batches.into_iter().map(|batch| batch.1));
            self.wave = match self.ready.iter().map(Batch::bytes).sum::<usize>() < WAVE_BYTES {
                true => (self.wave * 2).min(context.threads * MAX_WAVE_PARTS_PER_THREAD),
                false => (self.wave / 2).max(1),
            };
        }
        Ok(self.ready.pop_front())
    }
}

/// The rows that can be among the first N, in no order. Only their sort keys are read until they are known.
pub struct TopRowStream {
    scan: Scan,
    outputs: Vec<Expr>,
    sink: Rank,
    /// The part and position of each winner that has not been returned, descending.
    winners: Option<Vec<(usize, u32)>>,
}

struct Rank {
    top_n: TopN,
    /// The field of the first sort key, if it is a plain column.
    leading: Option<(usize, doric_columns::Field)>,
    /// The worst first key that can still win, shared by all threads. Inverted for a descending key.
    cutoff: AtomicI64,
}

impl Rank {
    /// Makes lower better. It is its own inverse.
    fn oriented(&self, value: i64) -> i64 {
        if self.top_n.keys[0].descending { !value } else { value }
    }

    /// The best first key in a part, if the header tells and no NULL comes before it.
    fn best(&self, morsel: &Morsel) -> Option<i64> {
        let column = morsel.outline.header.as_ref()?.summarized(&self.leading.as_ref()?.1)?;
        let Summary::Ints { min, max, .. } = column.summary else { return None };
        (column.nulls == 0 || !self.top_n.keys[0].nulls_first).then(|| self.oriented(min).min(self.oriented(max)))
    }
}

impl Sink for Rank {
    type State = Candidates;

    fn expressions(&self) -> Vec<&Expr> {
        self.top_n.keys.iter().map(|key| &key.expr).collect()
    }

    fn narrowing(&self, morsel: &Morsel) -> Option<(usize, i64, i64)> {
        let cutoff =
            Some(self.cutoff.load(Relaxed)).filter(|&cutoff| cutoff < i64::MAX && self.best(morsel).is_some())?;
        let (a, b) = (self.oriented(i64::MIN), self.oriented(cutoff));
        Some((self.leading.as_ref()?.0, a.min(b), a.max(b)))
    }

    fn consume(&self, candidates: &mut Candidates, selection: &Selection) -> Result<()> {
        self.top_n.offer(candidates, selection.input, |rows| {
            let places = rows.positions.iter().map(|position| (selection.part << 32 | position) as i64);
            Ok(vec![Vector::from_ints(places.collect(), None)])
        })?;
        if let Some(cutoff) = self.top_n.integer_cutoff(candidates) {
            self.cutoff.fetch_min(self.oriented(cutoff), Relaxed);
        }
        Ok(())
    }
}

impl TopRowStream {
    pub fn new(scan: Scan, outputs: Vec<Expr>, top_n: TopN) -> Self {
        let leading = match top_n.keys[0].expr {
            Expr::Column(field) if !scan.filters.iter().any(Expr::can_fail) => {
                Some((field, scan.fields[field].clone()))
            }
            _ => None,
        };
        Self { scan, outputs, sink: Rank { top_n, leading, cutoff: AtomicI64::new(i64::MAX) }, winners: None }
    }

    fn rank(&self, context: Context) -> Result<Vec<(usize, u32)>> {
        let mut morsels = self.scan.morsels(context);
        morsels.sort_by_cached_key(|morsel| self.sink.best(morsel));
        let mut states = vec![Candidates::default(); self.scan.threads(context, &morsels, &self.sink)];
        self.scan.run(context, &morsels, &self.sink, &mut states)?;
        let places = self.sink.top_n.finish(states);
        let places = places.iter().flat_map(|batch| batch.columns[0].ints());
        let mut winners: Vec<_> = places.map(|&place| (place as usize >> 32, place as u32)).collect();
        winners.sort_unstable_by(|a, b| b.cmp(a));
        Ok(winners)
    }
}

impl Stream for TopRowStream {
    fn next(&mut self, context: Context) -> Result<Option<Batch>> {
        if self.winners.is_none() {
            self.winners = Some(self.rank(context)?);
        }
        let winners = self.winners.get_or_insert_default();
        let Some(&(part, _)) = winners.last() else { return Ok(None) };
        let positions: Vec<u32> = std::iter::from_fn(|| winners.pop_if(|next| next.0 == part)).map(|at| at.1).collect();
        let batch = context.table.open(part).read(&self.scan.fields, |reader| {
            Expr::evaluate_all(&self.outputs, &Input::new(reader, Rows::Listed(&positions), Some(context.host)))
        });
        context.table.poll();
        batch.map(Some)
    }
}
