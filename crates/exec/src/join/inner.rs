//! The inner join of any number of inputs, in an order that follows from their sizes as those become known.

use doric_columns::Kind;

use super::probe::{Alone, Matching, Side};
use super::tables::Collected;
use super::take_keys;
use crate::expr::Expr;
use crate::pipeline::Flow;
use crate::plan::Estimate;
use crate::sieve::Sieve;
use crate::{Context, Plan, Result};

/// Columns that are all equal, each with its input.
type Class = Vec<(usize, usize)>;

/// Joins keys that share a column. An input keeps one column in a class, and is filtered for its others to equal that.
fn classes_of(keys: Vec<[(usize, usize); 2]>, inputs: &mut Vec<Plan>) -> Vec<Class> {
    let mut classes: Vec<Class> = Vec::new();
    for key in keys {
        let touching = classes.extract_if(.., |class| key.iter().any(|own| class.contains(own)));
        let mut merged: Class = touching.flatten().chain(key).collect();
        merged.sort_unstable();
        merged.dedup();
        classes.push(merged);
    }
    for class in &mut classes {
        class.dedup_by(|&mut (input, column), &mut (earlier_input, earlier)| {
            if input == earlier_input {
                let plan = inputs.remove(input);
                inputs.insert(input, plan.filter(vec![Expr::Column(earlier).equals(Expr::Column(column))]));
            }
            input == earlier_input
        });
    }
    classes
}

/// An input that has not been opened.
struct Waiting {
    number: usize,
    plan: Plan,
    sieves: Vec<Sieve>,
    /// Absent after its sieves have changed.
    estimate: Option<Estimate>,
}

/// Gives a sieve to the inputs that have its column or an equal one. A later one has usually been through the earlier.
fn spread(sieve: &Sieve, classes: &[Class], waiting: &mut [Waiting]) {
    let class = classes.iter().find(|class| class.iter().any(|own| own.1 == sieve.column));
    let columns: Vec<usize> = class.map_or(vec![sieve.column], |class| class.iter().map(|own| own.1).collect());
    for input in waiting {
        for column in input.plan.own(&columns) {
            if input.sieves.iter().all(|own| own.column != column || own.keys.distinct > sieve.keys.distinct) {
                input.sieves.retain(|own| own.column != column);
                input.sieves.push(sieve.across(column));
                input.estimate = None;
            }
        }
    }
}

/// The keys between the inputs that have been joined and another: the columns of those, and its own.
fn keys_to(input: usize, joined: &[usize], classes: &[Class]) -> (Vec<usize>, Vec<usize>) {
    let column = |class: &Class, input: usize| class.iter().find(|own| own.0 == input).map(|own| own.1);
    let key = |class: &Class| joined.iter().find_map(|&earlier| column(class, earlier)).zip(column(class, input));
    classes.iter().filter_map(key).unzip()
}

pub(crate) fn open_inner(
    context: Context,
    mut inputs: Vec<Plan>,
    mut conditions: Vec<Expr>,
    wanted: &[usize],
    sieves: Vec<Sieve>,
) -> Result<Flow> {
    let classes = classes_of(take_keys(&mut conditions, &mut inputs, context.kinds), &mut inputs);
    let keys = classes.iter().flatten().map(|own| own.1);
    let needed: Vec<usize> = keys.chain(Expr::columns_of(&conditions)).chain(wanted.to_vec()).collect();
    let new = |(number, plan)| Waiting { number, plan, sieves: Vec::new(), estimate: None };
    let mut waiting: Vec<Waiting> = inputs.into_iter().enumerate().map(new).collect();
    sieves.iter().for_each(|sieve| spread(sieve, &classes, &mut waiting));

    let mut tables: Vec<(usize, Collected)> = Vec::new();
    while waiting.len() > 1 {
        for input in waiting.iter_mut().filter(|input| input.estimate.is_none()) {
            input.estimate = Some(input.plan.estimate(context, &input.sieves)?);
        }
        let estimate = |input: &Waiting| input.estimate.unwrap_or_default();
        waiting.sort_by(|a, b| estimate(a).rows.total_cmp(&estimate(b).rows));
        let Waiting { number, plan, sieves, .. } = waiting.remove(0);
        let (columns, tested) =
            (plan.own(&needed), waiting.iter().map(|input| estimate(input).all).fold(0.0, f64::max));
        let mut table = Collected::of(context, plan.open(context, &columns, sieves)?, &columns, tested)?;
        if table.buffer.rows() == 0 {
            return Ok(Flow::default());
        }
        for &(_, column) in classes.iter().flatten().filter(|own| own.0 == number) {
            spread(&Sieve::new(column, table.keys(context, column)?), &classes, &mut waiting);
        }
        tables.push((number, table));
    }

    let Waiting { number, plan, sieves, .. } = waiting.remove(0);
    let (mut joined, mut columns) = (vec![number], plan.own(&needed));
    let mut flow = plan.open(context, &columns, sieves)?;
    loop {
        // A condition that can fail waits for the last join, so that it meets no row that another order would spare it.
        let is_ready = |own: &mut Expr| {
            tables.is_empty() || (!own.can_fail() && Expr::columns_of([&*own]).iter().all(|own| columns.contains(own)))
        };
        let (mut ready, last): (Vec<_>, Vec<_>) = conditions.extract_if(.., is_ready).partition(|own| !own.can_fail());
        ready.extend(last);
        flow = flow.filtered(ready);
        // Next comes the table that gives the fewest rows for each, and among equals the latest: the sharpest sieve.
        let mut fan_outs = Vec::new();
        for (input, table) in &mut tables {
            let keys = keys_to(*input, &joined, &classes).1;
            fan_outs.push((keys.is_empty(), 8 * table.buffer.rows() / table.distinct(context, &keys)?));
        }
        let Some(next) = (0..tables.len()).rev().min_by_key(|&at| fan_outs[at]) else { return Ok(flow) };
        let (input, table) = tables.remove(next);
        let (probe_keys, keys) = keys_to(input, &joined, &classes);
        let side = |keys, columns| Side {
            keys,
            columns,
            nulls: Vec::new(),
            alone: Alone::Dropped,
            row_column: context.kinds.add(Kind::Int),
        };
        let (own, probe) = (side(keys, table.buffer.columns.clone()), side(probe_keys, columns.clone()));
        joined.push(input);
        columns.extend(&table.buffer.columns);
        let matching = Matching { pairs: true, conditions: Vec::new(), test: None };
        flow = table.join(context, own, flow, probe, matching)?;
    }
}
