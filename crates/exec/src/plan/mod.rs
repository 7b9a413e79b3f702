//! What a query computes, as a tree of operators. The order of joins and the side that each builds are left open.

mod estimate;
mod open;
mod subquery;

use std::sync::Arc;

pub(crate) use self::estimate::Estimate;
pub use self::subquery::Subquery;
use crate::aggregate::Aggregation;
use crate::expr::Expr;
use crate::join::{self, Join, JoinKind};
use crate::scan::{Sampled, Scan};
use crate::sort::{SortKey, Sorting};
use crate::top_n::TopN;
use crate::window::Window;
use crate::{Counters, Kinds};

#[derive(Debug)]
pub struct Plan {
    operator: Box<Operator>,
    /// The columns that its rows have.
    columns: Vec<usize>,
    /// Those that count its rows.
    counters: Vec<Arc<Counters>>,
}

#[derive(Debug)]
enum Operator {
    Scan(Sampled),
    /// The rows of one of the server's inputs, and how many the server expects.
    Fetch(usize, f64),
    Filter(Plan, Vec<Expr>),
    Compute(Plan, Vec<(usize, Expr)>),
    /// One branch after another. Each has all the columns.
    Union(Vec<Plan>),
    /// The inner join of all its inputs.
    Inner(Vec<Plan>, Vec<Expr>),
    Join(Join),
    Aggregate(Plan, Aggregation),
    Sort(Plan, Sorting),
    TopN(Plan, TopN),
    Window(Plan, Window),
}

impl Plan {
    fn new(columns: Vec<usize>, operator: Operator) -> Self {
        Self { operator: Box::new(operator), columns, counters: Vec::new() }
    }

    pub fn scan(scan: Scan) -> Self {
        Self::new((scan.first_column..).take(scan.fields.len()).collect(), Operator::Scan(Sampled::new(scan)))
    }

    /// The server numbers the input's columns by their places in `columns`.
    pub fn fetch(input: usize, columns: Vec<usize>, rows: f64) -> Self {
        Self::new(columns, Operator::Fetch(input, rows))
    }

    /// Each branch comes with its value for each of `columns`.
    pub fn union(columns: Vec<usize>, branches: Vec<(Self, Vec<Expr>)>) -> Self {
        let branch = |(plan, values): (Self, Vec<Expr>)| plan.compute(columns.iter().copied().zip(values).collect());
        let branches = branches.into_iter().map(branch).collect();
        Self::new(columns, Operator::Union(branches))
    }

    pub fn filter(mut self, conditions: Vec<Expr>) -> Self {
        match &mut *self.operator {
            _ if conditions.is_empty() => {}
            Operator::Inner(_, own) => own.extend(conditions),
            _ => return Self::new(self.columns.clone(), Operator::Filter(self, conditions)),
        }
        self
    }

    /// Adds columns. They may not refer to each other.
    pub fn compute(self, added: Vec<(usize, Expr)>) -> Self {
        if added.is_empty() {
            return self;
        }
        let columns = self.columns.iter().copied().chain(added.iter().map(|own| own.0)).collect();
        Self::new(columns, Operator::Compute(self, added))
    }

    pub fn join(self, kind: JoinKind, right: Self, conditions: Vec<Expr>, kinds: &Kinds) -> Self {
        // A key that can fail is computed here, on no rows but those that PostgreSQL's own join would be given.
        let mut sides = vec![self, right];
        let settle = |condition: Expr| match condition.can_fail() {
            true => join::as_key(&condition, &mut sides, kinds)
                .map_or(condition, |[left, right]| Expr::Column(left.1).equals(Expr::Column(right.1))),
            false => condition,
        };
        let mut conditions: Vec<Expr> = conditions.into_iter().map(settle).collect();
        let columns = match kind {
            JoinKind::Semi | JoinKind::Anti => sides[0].columns.clone(),
            JoinKind::Mark { column, .. } | JoinKind::In { column } => [&sides[0].columns[..], &[column]].concat(),
            _ => [&sides[0].columns[..], &sides[1].columns].concat(),
        };
        if !matches!(kind, JoinKind::Inner) {
            return Self::new(columns, Operator::Join(Join { kind, sides, conditions }));
        }
        let mut inputs = Vec::new();
        for side in sides {
            match *side.operator {
                Operator::Inner(own, earlier) => {
                    inputs.extend(own);
                    conditions.splice(..0, earlier);
                }
                _ => inputs.push(side),
            }
        }
        Self::new(columns, Operator::Inner(inputs, conditions))
    }

    pub fn aggregate(self, aggregation: Aggregation) -> Self {
        Self::new(aggregation.outputs.iter().map(|own| own.0).collect(), Operator::Aggregate(self, aggregation))
    }

    /// Each key is a column.
    pub fn sort(self, keys: Vec<SortKey>) -> Self {
        Self::new(self.columns.clone(), Operator::Sort(self, Sorting { keys, whole_by: None }))
    }

    pub fn top_n(self, top_n: TopN) -> Self {
        Self::new(self.columns.clone(), Operator::TopN(self, top_n))
    }

    /// The rows come in the window's order.
    pub fn window(mut self, window: Window) -> Self {
        if !self.keep_together(&window.partition_columns) {
            self = self.sort(Vec::new());
            self.keep_together(&[]);
        }
        let columns = self.columns.iter().copied().chain(window.functions.iter().map(|own| own.0)).collect();
        Self::new(columns, Operator::Window(self, window))
    }

    /// Has the sort that these rows come from, if there is one, give rows that are equal in `columns` in one batch.
    fn keep_together(&mut self, columns: &[usize]) -> bool {
        match &mut *self.operator {
            Operator::Filter(input, _) | Operator::Compute(input, _) | Operator::Window(input, _) => {
                input.keep_together(columns)
            }
            Operator::Sort(_, sorting) => {
                let is_among = |key: &&SortKey| key.expr.as_column().is_some_and(|own| columns.contains(&own));
                let keys = sorting.keys.iter().take_while(is_among).count();
                sorting.whole_by = Some(keys.min(sorting.whole_by.unwrap_or(keys)));
                true
            }
            _ => false,
        }
    }

    pub fn counted(mut self, counters: Arc<Counters>) -> Self {
        self.counters.push(counters);
        self
    }

    pub(crate) fn has(&self, column: usize) -> bool {
        self.columns.contains(&column)
    }

    /// Those of `columns` that it has, once each.
    pub(crate) fn own(&self, columns: &[usize]) -> Vec<usize> {
        self.columns.iter().copied().filter(|column| columns.contains(column)).collect()
    }

    /// The plan without a last computation that needs the server, and how `outputs` then follow from its columns.
    pub(crate) fn without_hosted_top(self, outputs: &[usize]) -> (Self, Vec<Expr>) {
        let columns = outputs.iter().copied().map(Expr::Column);
        let Operator::Compute(input, added) = *self.operator else { return (self, columns.collect()) };
        let (hosted, native): (Vec<_>, Vec<_>) = added.into_iter().partition(|own| own.1.needs_host());
        let output = |column: Expr| {
            hosted.iter().find(|own| Some(own.0) == column.as_column()).map_or(column, |own| own.1.clone())
        };
        let plan = self.counters.into_iter().fold(input.compute(native), Self::counted);
        (plan, columns.map(output).collect())
    }

    /// Whether any of its expressions, at any depth, passes a test.
    fn has_expression(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        let (inputs, exprs): (&[Self], Vec<&Expr>) = match &*self.operator {
            // A scan's filters have numbers of their own for columns.
            Operator::Scan(_) | Operator::Fetch(..) => (&[], Vec::new()),
            Operator::Filter(input, conditions) => (std::slice::from_ref(input), conditions.iter().collect()),
            Operator::Compute(input, added) => (std::slice::from_ref(input), added.iter().map(|own| &own.1).collect()),
            Operator::Union(branches) => (branches, Vec::new()),
            Operator::Inner(inputs, conditions) => (inputs, conditions.iter().collect()),
            Operator::Join(join) => (&join.sides, join.expressions()),
            Operator::Aggregate(input, aggregation) => (std::slice::from_ref(input), aggregation.expressions()),
            Operator::Sort(input, Sorting { keys, .. }) | Operator::TopN(input, TopN { keys, .. }) => {
                (std::slice::from_ref(input), keys.iter().map(|key| &key.expr).collect())
            }
            Operator::Window(input, window) => (std::slice::from_ref(input), window.expressions()),
        };
        exprs.into_iter().any(test) || inputs.iter().any(|input| input.has_expression(test))
    }
}
