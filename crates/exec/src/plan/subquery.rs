//! Turns a subquery into a join: its conditions on the outer query's columns are lifted out, and become the join's.

use doric_columns::{Kind, Scalar};

use super::{Operator, Plan};
use crate::Kinds;
use crate::aggregate::{Aggregation, Output};
use crate::expr::Expr;
use crate::join::JoinKind;

/// What the outer query wants of a subquery.
#[derive(Debug)]
pub enum Subquery {
    /// In `column`, its column `value` from at most one row.
    Value { column: usize, value: usize },
    /// In `column`, whether it has a row that passes all the `conditions`.
    Exists { column: usize, conditions: Vec<Expr> },
    /// In `column`, the OR of `test` on its rows.
    Any { column: usize, test: Expr },
}

/// The columns of the outer query.
#[derive(Clone, Copy)]
struct Outer<'a>(&'a [usize]);

impl Outer<'_> {
    fn is_in(self, expr: &Expr) -> bool {
        Expr::columns_of([expr]).iter().any(|column| self.0.contains(column))
    }

    /// The inner and the outer side of an equality.
    fn sides(self, condition: &Expr) -> Option<[Expr; 2]> {
        let [a, b] = condition.as_equality()?;
        let [inner, outer] = if self.is_in(&a) { [b, a] } else { [a, b] };
        let is_apart = !self.is_in(&inner) && Expr::columns_of([&outer]).iter().all(|column| self.0.contains(column));
        is_apart.then_some([inner, outer])
    }
}

impl Plan {
    /// Takes out the conditions that refer to the outer query, where they can be applied to the plan's rows instead.
    fn lift(&mut self, outer: Outer, kinds: &Kinds) -> Option<Vec<Expr>> {
        let (inputs, conditions) = match &mut *self.operator {
            Operator::Filter(input, conditions) => (std::slice::from_mut(input), Some(conditions)),
            Operator::Inner(inputs, conditions) => (&mut inputs[..], Some(conditions)),
            Operator::Compute(input, _) => (std::slice::from_mut(input), None),
            Operator::Join(join) if !matches!(join.kind, JoinKind::Full) => (&mut join.sides[..1], None),
            Operator::Union(_) => return self.lift_from_union(outer, kinds),
            _ => return Some(Vec::new()),
        };
        let mut lifted = Vec::new();
        for input in inputs {
            lifted.extend(input.lift(outer, kinds)?);
            let added: Vec<usize> = input.columns.iter().copied().filter(|own| !self.columns.contains(own)).collect();
            self.columns.extend(added);
        }
        conditions.into_iter().for_each(|conditions| lifted.extend(conditions.extract_if(.., |own| outer.is_in(own))));
        Some(lifted)
    }

    /// Each branch must compare something of its own with the same outer columns, as partitions do.
    fn lift_from_union(&mut self, outer: Outer, kinds: &Kinds) -> Option<Vec<Expr>> {
        let Operator::Union(branches) = &mut *self.operator else { return None };
        let mut pairs: Option<Vec<(usize, usize)>> = None;
        for mut branch in std::mem::take(branches) {
            let split = |own: &Expr| outer.sides(own).and_then(|[inner, outer]| Some((outer.as_column()?, inner)));
            let own: Vec<(usize, Expr)> = branch.lift(outer, kinds)?.iter().map(split).collect::<Option<_>>()?;
            let pairs =
                pairs.get_or_insert_with(|| own.iter().map(|own| (own.0, kinds.add(kinds.of(own.0)))).collect());
            pairs.iter().map(|pair| pair.0).eq(own.iter().map(|own| own.0)).then_some(())?;
            branches.push(branch.compute(pairs.iter().zip(own).map(|(pair, own)| (pair.1, own.1)).collect()));
        }
        self.columns.extend(pairs.iter().flatten().map(|pair| pair.1));
        Some(pairs.into_iter().flatten().map(|(outer, own)| Expr::Column(own).equals(Expr::Column(outer))).collect())
    }

    /// The plan without its conditions on the outer query, and those. `None` if it would still refer to it.
    fn without(mut self, outer: Outer, kinds: &Kinds) -> Option<(Self, Vec<Expr>)> {
        let lifted = self.lift(outer, kinds)?;
        // Where two columns equal the same outer one, PostgreSQL no longer says that they equal each other.
        let sides: Vec<[Expr; 2]> = lifted.iter().filter_map(|own| outer.sides(own)).collect();
        let implied = sides.iter().enumerate().filter_map(|(at, [inner, outer])| {
            let earlier =
                sides[..at].iter().find(|own| outer.as_column().is_some_and(|at| own[1].as_column() == Some(at)))?;
            Some(earlier[0].clone().equals(inner.clone()))
        });
        (!self.has_expression(&|expr| outer.is_in(expr))).then(|| (self.filter(implied.collect()), lifted))
    }

    /// One group for each combination of outer values. Where there is none, only counts are not NULL.
    fn with_groups(self, input: Self, mut aggregation: Aggregation, kinds: &Kinds) -> Option<Self> {
        let outer = Outer(&self.columns);
        let (input, lifted) = input.without(outer, kinds)?;
        aggregation.expressions().into_iter().all(|expr| !outer.is_in(expr)).then_some(())?;
        let (mut conditions, mut counts) = (Vec::new(), Vec::new());
        for (column, _) in
            aggregation.outputs.iter_mut().filter(|own| matches!(own.1, Output::CountRows | Output::Count(_)))
        {
            let (shown, zero) =
                (std::mem::replace(column, kinds.add(Kind::Int)), Expr::Const(Kind::Int, Scalar::Int(0)));
            counts.push((shown, Expr::Coalesce(vec![Expr::Column(*column), zero])));
        }
        for condition in &lifted {
            let [inner, outer] = outer.sides(condition)?;
            let kind = inner.kind(kinds).or(outer.kind(kinds))?;
            aggregation.outputs.push((kinds.add(kind), Output::Key(aggregation.keys.len())));
            aggregation.keys.push((inner, kind));
            conditions.push(Expr::Column(kinds.next() - 1).equals(outer));
        }
        Some(self.join(JoinKind::Left, input.aggregate(aggregation), conditions, kinds).compute(counts))
    }

    /// Whether it is an aggregate with no keys, and what follows that.
    fn is_one_group(&self) -> bool {
        match &*self.operator {
            Operator::Compute(input, _) | Operator::Filter(input, _) => input.is_one_group(),
            operator => matches!(operator, Operator::Aggregate(_, own) if own.keys.is_empty() && own.sets.is_none()),
        }
    }

    /// Adds the columns of a plan that has at most one row. They only count where the conditions in `having` hold.
    fn with_row(self, inner: Self, having: &mut Vec<Expr>, kinds: &Kinds) -> Option<Self> {
        let is_one_group = inner.is_one_group();
        match *inner.operator {
            // What follows the grouping is computed for the outer rows, also for those that have no group.
            Operator::Compute(input, added) if is_one_group => {
                Some(self.with_row(input, having, kinds)?.compute(added))
            }
            Operator::Filter(input, conditions) if is_one_group => {
                having.splice(..0, conditions);
                self.with_row(input, having, kinds)
            }
            Operator::Aggregate(input, aggregation) if is_one_group => self.with_groups(input, aggregation, kinds),
            _ => {
                let (inner, lifted) = inner.without(Outer(&self.columns), kinds)?;
                Some(self.join(JoinKind::Single, inner, lifted, kinds))
            }
        }
    }

    /// Adds the result of a subquery, which may refer to this plan's columns. `None` if it cannot be made a join.
    ///
    /// The subquery's expressions then meet rows that no outer row would have led to, so their errors may be false.
    pub fn with_subquery(self, inner: Self, subquery: Subquery, kinds: &Kinds) -> Option<Self> {
        let outer = Outer(&self.columns);
        let (inner, lifted, kind) = match subquery {
            Subquery::Value { column, value } => {
                let (mut having, null) = (Vec::new(), Box::new(Expr::Const(kinds.of(value), Scalar::Null)));
                let (plan, value) = (self.with_row(inner, &mut having, kinds)?, Expr::Column(value));
                let value = if having.is_empty() {
                    value
                } else {
                    Expr::Case { arms: vec![(Expr::And(having), value)], otherwise: null }
                };
                return Some(plan.compute(vec![(column, value)]));
            }
            Subquery::Exists { column, conditions } => {
                let (inner, lifted) = inner.without(outer, kinds)?;
                (inner, [lifted, conditions].concat(), JoinKind::Mark { column, test: None })
            }
            Subquery::Any { column, test } => match inner.without(outer, kinds)? {
                (inner, lifted) if lifted.is_empty() && outer.sides(&test).is_some() => {
                    (inner, vec![test], JoinKind::In { column })
                }
                // PostgreSQL can hash a whole row, where this would compare every pair.
                (_, lifted) if lifted.is_empty() => return None,
                (inner, lifted) => (inner, lifted, JoinKind::Mark { column, test: Some(test) }),
            },
        };
        Some(self.join(kind, inner, lifted, kinds))
    }
}
