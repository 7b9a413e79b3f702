//! Turns a plan into a flow of rows. What must be finished before the first row, such as a join's table, is done here.

use std::sync::Arc;

use super::{Operator, Plan};
use crate::buffer::Sliced;
use crate::expr::Expr;
use crate::pipeline::{BATCH_ROWS, Flow, Source};
use crate::sieve::{Sieve, Sift};
use crate::{Context, Result, aggregate, join};

/// The server's rows are fetched few at first, in case few are wanted.
const FIRST_FETCH: usize = 256;
const GREATEST_FETCH: usize = 8 * BATCH_ROWS;

fn fetch(input: usize, places: Vec<usize>, columns: Vec<usize>, rows: usize) -> Flow {
    Flow::later(move |context| {
        let (batch, is_last) = context.server.fetch(input, &places, rows);
        let flow = Flow::of_morsels(Sliced(columns.clone(), batch));
        Ok(if is_last { flow } else { flow.chain(fetch(input, places, columns, GREATEST_FETCH.min(rows * 4))) })
    })
}

fn with_columns_of<'a>(wanted: &[usize], exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
    [wanted, &Expr::columns_of(exprs)].concat()
}

impl Plan {
    /// The sieves that the operator's input can apply, as they apply there, and the others.
    pub(super) fn pass_down(&self, sieves: &[Sieve]) -> (Vec<Sieve>, Vec<Sieve>) {
        let origin = |column: usize| match &*self.operator {
            Operator::Compute(_, added) => {
                added.iter().find(|own| own.0 == column).map_or(Some(column), |own| own.1.as_column())
            }
            Operator::Join(join) => join.can_sieve(column).then_some(column),
            Operator::Aggregate(_, aggregation) => aggregation.origin(column),
            Operator::Fetch(..) | Operator::TopN(..) | Operator::Window(..) => None,
            _ => Some(column),
        };
        let (mut passed, mut kept) = (Vec::new(), Vec::new());
        for sieve in sieves.iter().filter(|sieve| self.has(sieve.column)) {
            match origin(sieve.column) {
                Some(column) => passed.push(sieve.on(column, matches!(*self.operator, Operator::Aggregate(..)))),
                None => kept.push(sieve.clone()),
            }
        }
        (passed, kept)
    }

    /// Whether opening it does no work on rows.
    fn opens_at_once(&self) -> bool {
        match &*self.operator {
            Operator::Scan(_) | Operator::Fetch(..) | Operator::Union(_) => true,
            Operator::Filter(input, _) | Operator::Compute(input, _) => input.opens_at_once(),
            _ => false,
        }
    }

    /// Its rows, with at least those of the `wanted` columns that it has. Sieves on other columns are ignored.
    pub(crate) fn open(self, context: Context, wanted: &[usize], sieves: Vec<Sieve>) -> Result<Flow> {
        context.server.poll();
        let (sieves, kept) = self.pass_down(&sieves);
        let wanted = self.own(&wanted.iter().copied().chain(kept.iter().map(|own| own.column)).collect::<Vec<_>>());
        let flow = match *self.operator {
            Operator::Scan(sampled) => Flow::of(Source::Scan(sampled.scan.open(context, sieves)?)),
            Operator::Fetch(input, _) => {
                let places = (0..self.columns.len()).filter(|&at| wanted.contains(&self.columns[at])).collect();
                fetch(input, places, wanted, FIRST_FETCH)
            }
            Operator::Filter(input, conditions) => {
                input.open(context, &with_columns_of(&wanted, &conditions), sieves)?.filtered(conditions)
            }
            Operator::Compute(input, mut added) => {
                added.retain(|own| wanted.contains(&own.0));
                input.open(context, &with_columns_of(&wanted, added.iter().map(|own| &own.1)), sieves)?.computing(added)
            }
            Operator::Union(branches) => branches.into_iter().try_fold(Flow::default(), |flow, branch| {
                let (wanted, sieves) = (wanted.clone(), sieves.clone());
                Ok(flow.chain(match branch.opens_at_once() {
                    true => branch.open(context, &wanted, sieves)?,
                    false => Flow::later(move |context| branch.open(context, &wanted, sieves)),
                }))
            })?,
            Operator::Inner(inputs, conditions) => join::open_inner(context, inputs, conditions, &wanted, sieves)?,
            Operator::Join(join) => join.open(context, &wanted, sieves)?,
            Operator::Aggregate(input, mut aggregation) => {
                aggregation.keep_outputs(&wanted);
                let rows = input.open(context, &Expr::columns_of(aggregation.expressions()), sieves)?;
                aggregate::open(context, rows, aggregation)?
            }
            Operator::Sort(input, sorting) => {
                let columns = input.own(&with_columns_of(&wanted, sorting.keys.iter().map(|key| &key.expr)));
                sorting.open(context, input.open(context, &columns, sieves)?, columns)?
            }
            Operator::TopN(input, top_n) => {
                let columns = with_columns_of(&wanted, top_n.keys.iter().map(|key| &key.expr));
                top_n.open(context, input.open(context, &columns, sieves)?, wanted)?
            }
            Operator::Window(input, mut window) => {
                window.functions.retain(|own| wanted.contains(&own.0));
                input.open(context, &with_columns_of(&wanted, window.expressions()), sieves)?.then(Arc::new(window))
            }
        };
        let flow = self.counters.into_iter().fold(flow, Flow::counted);
        Ok(kept.into_iter().fold(flow, |flow, sieve| flow.then(Arc::new(Sift::new(sieve)))))
    }
}
