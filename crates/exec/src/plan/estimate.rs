//! Guesses how many rows a plan gives. Only the order of work depends on it, and exact counts replace it as they come.

use super::{Operator, Plan};
use crate::join::JoinKind;
use crate::sieve::Sieve;
use crate::{Context, Result};

const FILTER_SHARE: f64 = 0.3;
/// A HAVING condition usually picks out few groups.
const GROUP_FILTER_SHARE: f64 = 0.01;
const ROWS_PER_GROUP: f64 = 4.0;
/// Of more branches than this, such as partitions, some stand for all.
const SAMPLED_BRANCHES: usize = 3;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Estimate {
    pub rows: f64,
    /// The rows that it would give with no filter.
    pub all: f64,
}

impl Estimate {
    fn share(self) -> f64 {
        (self.rows / self.all.max(1.0)).min(1.0)
    }

    fn filtered(self, share: f64) -> Self {
        Self { rows: self.rows * share, ..self }
    }
}

impl Plan {
    /// The rows that a plan reads, if it is only a scan.
    fn rows_read(&self, context: Context) -> Option<usize> {
        match &*self.operator {
            Operator::Scan(sampled) => Some(sampled.rows_read(context)),
            Operator::Compute(input, _) => input.rows_read(context),
            _ => None,
        }
    }

    fn is_grouped(&self) -> bool {
        match &*self.operator {
            Operator::Compute(input, _) => input.is_grouped(),
            operator => matches!(operator, Operator::Aggregate(..)),
        }
    }

    fn estimate_union(branches: &[Self], context: Context, sieves: &[Sieve]) -> Result<Estimate> {
        let read: Vec<_> = branches.iter().map(|branch| branch.rows_read(context)).collect();
        let scans = read.iter().flatten().filter(|&&rows| rows > 0).count();
        let (mut total, mut sampled, mut sampled_rows, mut seen) = (Estimate::default(), 0.0, 0, 0usize);
        for (branch, &rows) in branches.iter().zip(&read).filter(|own| *own.1 != Some(0)) {
            let Some(rows) = rows else {
                let own = branch.estimate(context, sieves)?;
                total = Estimate { rows: total.rows + own.rows, all: total.all + own.all };
                continue;
            };
            if seen.is_multiple_of(scans.div_ceil(SAMPLED_BRANCHES)) {
                (sampled, sampled_rows) = (sampled + branch.estimate(context, sieves)?.rows, sampled_rows + rows);
            }
            seen += 1;
        }
        let scanned = read.iter().flatten().sum::<usize>() as f64;
        Ok(Estimate { rows: total.rows + scanned * sampled / sampled_rows.max(1) as f64, all: total.all + scanned })
    }

    pub(crate) fn estimate(&self, context: Context, sieves: &[Sieve]) -> Result<Estimate> {
        let (sieves, kept) = self.pass_down(sieves);
        let of = |plan: &Self| plan.estimate(context, &sieves);
        let estimate = match &*self.operator {
            Operator::Scan(sampled) => sampled.estimate(context, &sieves)?,
            &Operator::Fetch(_, rows) => Estimate { rows, all: rows },
            Operator::Filter(input, _) => {
                of(input)?.filtered(if input.is_grouped() { GROUP_FILTER_SHARE } else { FILTER_SHARE })
            }
            Operator::Compute(input, _) | Operator::Sort(input, _) | Operator::Window(input, _) => of(input)?,
            Operator::Union(branches) => Self::estimate_union(branches, context, &sieves)?,
            // As in a star: each row of the largest input has one partner in each other, unless that is filtered out.
            Operator::Inner(inputs, _) => {
                let all: Vec<Estimate> = inputs.iter().map(of).collect::<Result<_>>()?;
                let largest = all.iter().map(|own| own.all).fold(0.0, f64::max);
                Estimate { rows: largest * all.iter().map(|own| own.share()).product::<f64>(), all: largest }
            }
            Operator::Join(join) => {
                let (left, right) = (of(&join.sides[0])?, of(&join.sides[1])?);
                match join.kind {
                    JoinKind::Semi => left.filtered(right.share()),
                    JoinKind::Left | JoinKind::Full if right.all > left.all => {
                        Estimate { rows: left.rows.max(right.rows * left.share()), all: right.all }
                    }
                    _ => left,
                }
            }
            Operator::Aggregate(_, aggregation) if aggregation.keys.is_empty() => Estimate { rows: 1.0, all: 1.0 },
            Operator::Aggregate(input, _) => {
                let Estimate { rows, all } = of(input)?;
                Estimate { rows: rows / ROWS_PER_GROUP, all: all / ROWS_PER_GROUP }
            }
            Operator::TopN(input, top_n) => {
                of(input).map(|own| Estimate { rows: own.rows.min(top_n.limit as f64), ..own })?
            }
        };
        Ok(estimate.filtered(FILTER_SHARE.powi(kept.len() as i32)))
    }
}
