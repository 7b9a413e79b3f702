//! Hash joins of every kind.
//!
//! Nothing is decided ahead. The input that is expected to be smallest is collected, its keys become sieves for the
//! others, and those are estimated again. The last input is never collected: it flows through the others' tables.

mod index;
mod inner;
mod probe;
mod tables;

use doric_columns::{Kind, Scalar};

pub(crate) use self::inner::open_inner;
use self::probe::{Alone, Matching, Side};
use self::tables::Collected;
use crate::expr::Expr;
use crate::pipeline::Flow;
use crate::sieve::Sieve;
use crate::{Context, Kinds, Plan, Result};

/// With more rows for each key, a side that only needs one match should be the one that probes: it can stop early.
const FEW_DUPLICATES: usize = 16;

#[derive(Debug, Clone)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// A left join in which no row may have two matches.
    Single,
    /// Each left row, with the OR of `test` on its matches in `column`. With no test, whether it has a match.
    Mark {
        column: usize,
        test: Option<Expr>,
    },
    /// Each left row, with SQL's `key IN (…)` in `column`. Its one condition is that equality.
    In {
        column: usize,
    },
}

#[derive(Debug)]
pub(crate) struct Join {
    pub kind: JoinKind,
    /// The left and the right.
    pub sides: Vec<Plan>,
    pub conditions: Vec<Expr>,
}

/// If a condition equates values of two of the inputs: each input, the earlier first, and its column for that value.
pub(crate) fn as_key(condition: &Expr, inputs: &mut Vec<Plan>, kinds: &Kinds) -> Option<[(usize, usize); 2]> {
    let owner = |value: Expr| {
        let columns = Some(Expr::columns_of([&value])).filter(|columns| !columns.is_empty())?;
        Some((inputs.iter().position(|input| columns.iter().all(|&column| input.has(column)))?, value))
    };
    let [Some(a), Some(b)] = condition.as_equality()?.map(owner) else { return None };
    let sides = if a.0 < b.0 { [a, b] } else { [b, a] };
    (sides[0].0 != sides[1].0).then(|| {
        sides.map(|(input, value)| {
            let column = value.as_column().unwrap_or_else(|| {
                // Only a column that an outer join passes on needs its true kind.
                let (column, plan) = (kinds.add(Kind::Int), inputs.remove(input));
                inputs.insert(input, plan.compute(vec![(column, value)]));
                column
            });
            (input, column)
        })
    })
}

/// Takes the keys out of a join's conditions.
fn take_keys(conditions: &mut Vec<Expr>, inputs: &mut Vec<Plan>, kinds: &Kinds) -> Vec<[(usize, usize); 2]> {
    let mut keys = Vec::new();
    conditions.retain(|own| own.can_fail() || as_key(own, inputs, kinds).map(|key| keys.push(key)).is_none());
    keys
}

/// `IN` from whether a match was found, and what is known of the whole list.
fn null_aware(found: usize, key: usize, list_rows: usize, list_has_null: bool) -> Expr {
    let (null, key) = (Expr::Const(Kind::Int, Scalar::Null), Box::new(Expr::Column(key)));
    match (list_rows, list_has_null) {
        (0, _) => Expr::Column(found),
        (_, true) => Expr::Or(vec![Expr::Column(found), null]),
        (_, false) => Expr::Or(vec![Expr::Column(found), Expr::And(vec![Expr::IsNull(key), null])]),
    }
}

impl Join {
    pub fn expressions(&self) -> Vec<&Expr> {
        let test = if let JoinKind::Mark { test, .. } = &self.kind { test.as_ref() } else { None };
        self.conditions.iter().chain(test).collect()
    }

    /// Whether rows that fail a sieve on a column can be dropped before the join.
    pub fn can_sieve(&self, column: usize) -> bool {
        self.sides[0].has(column) && !matches!(self.kind, JoinKind::Full)
    }

    pub fn open(mut self, context: Context, wanted: &[usize], sieves: Vec<Sieve>) -> Result<Flow> {
        let keys = take_keys(&mut self.conditions, &mut self.sides, context.kinds);
        let key_columns = keys.iter().flatten().map(|key| key.1);
        let needed: Vec<usize> =
            key_columns.chain(Expr::columns_of(self.expressions())).chain(wanted.to_vec()).collect();
        let (found, is_list) = (context.kinds.add(Kind::Int), matches!(self.kind, JoinKind::In { .. }));
        let (alone, pairs, test) = match &self.kind {
            JoinKind::Inner => ([Alone::Dropped; 2], true, None),
            JoinKind::Left => ([Alone::Unmatched, Alone::Dropped], true, None),
            JoinKind::Single => ([Alone::UnmatchedOrOnce, Alone::Dropped], true, None),
            JoinKind::Full => ([Alone::Unmatched; 2], true, None),
            JoinKind::Semi => ([Alone::Matched, Alone::Dropped], false, None),
            JoinKind::Anti => ([Alone::Unmatched, Alone::Dropped], false, None),
            JoinKind::Mark { column, test } => ([Alone::Flagged(*column), Alone::Dropped], false, test.clone()),
            JoinKind::In { .. } => ([Alone::Flagged(found), Alone::Dropped], false, None),
        };
        let sides = [0, 1].map(|at| {
            let (keys, passed_on) = (keys.iter().map(|key| key[at].1).collect(), self.sides[at].own(wanted));
            let nulls = passed_on.into_iter().map(|column| (column, context.kinds.of(column))).collect();
            Side {
                keys,
                columns: self.sides[at].own(&needed),
                nulls,
                alone: alone[at],
                row_column: context.kinds.add(Kind::Int),
            }
        });
        let matching = Matching { pairs, conditions: self.conditions, test };

        // What the left rows must pass, their matches must too. But one that slips through may not seem to have none.
        let implied = |own: &Sieve| keys.iter().find(|key| key[0].1 == own.column).map(|key| own.across(key[1].1));
        let mut sieves =
            [sieves.clone(), sieves.iter().filter(|_| alone[0] == Alone::Matched).filter_map(implied).collect()];
        let estimates = [self.sides[0].estimate(context, &sieves[0])?, self.sides[1].estimate(context, &sieves[1])?];
        let first = usize::from(is_list || estimates[1].rows <= estimates[0].rows);
        let (last, tested) = (1 - first, estimates[1 - first].all);
        let flow = self.sides.remove(first).open(context, &sides[first].columns, sieves[first].clone())?;
        let mut collected = Collected::of(context, flow, &sides[first].columns, tested)?;

        let is_sieved = matches!(alone[last], Alone::Dropped | Alone::Matched);
        if is_sieved && collected.buffer.rows() == 0 {
            return Ok(Flow::default());
        }
        for (&own, &other) in sides[first].keys.iter().zip(&sides[last].keys).filter(|_| is_sieved) {
            sieves[last].retain(|sieve| sieve.column != other);
            sieves[last].push(Sieve::new(other, collected.keys(context, own)?));
        }
        let mut result = Vec::new();
        if let JoinKind::In { column } = self.kind {
            let has_null = collected.keys(context, sides[1].keys[0])?.has_null;
            result.push((column, null_aware(found, sides[0].keys[0], collected.buffer.rows(), has_null)));
        }
        let flow = self.sides.remove(0).open(context, &sides[last].columns, sieves[last].clone())?;
        if first == 0 && matching.can_stop_early() && collected.crowding(&sides[0].keys)? > FEW_DUPLICATES {
            let (right, [left, side]) = (Collected::of(context, flow, &sides[1].columns, tested)?, sides);
            return right.join(context, side, Flow::of_morsels(collected.buffer), left, matching);
        }
        Ok(collected.join(context, sides[first].clone(), flow, sides[last].clone(), matching)?.computing(result))
    }
}
