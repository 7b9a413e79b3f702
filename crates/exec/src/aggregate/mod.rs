//! GROUP BY, DISTINCT and aggregates, at any number of groups.
//!
//! Rows become [`Partial`]s: keys, and a contribution to each lane of state. A partial result has the same form, so
//! one mechanism serves every stage. Each thread reduces what it can cheaply (`dense`, then a cache-sized `table`)
//! and scatters the rest by hash (`partitions`). Each partition is then finished alone, in cache. A DISTINCT
//! aggregate is a grouping of its own, by the keys and its argument, whose groups are fed to the main one.

mod dense;
mod folds;
mod grouper;
mod lanes;
mod outputs;
mod partitions;
mod passes;
mod subtotals;
mod table;

use doric_columns::{Kind, Vector};

pub use self::folds::{Rank, Statistic};
use self::lanes::Contribution;
pub use self::outputs::Output;
pub(crate) use self::partitions::by_partition;
pub(crate) use self::passes::open;
pub use self::subtotals::{Measure, Subtotal};
pub(crate) use self::table::{GroupTable, hash_rows};
use crate::expr::Expr;
use crate::pipeline::JoinedTable;

#[derive(Debug, Clone, Default)]
pub struct Aggregation {
    /// Equal keys must have equal values in storage.
    pub keys: Vec<(Expr, Kind)>,
    /// The keys of each grouping set. Without them, rows are grouped once, by all keys.
    pub sets: Option<Vec<Vec<usize>>>,
    pub arguments: Vec<Argument>,
    /// Each with its column.
    pub outputs: Vec<(usize, Output)>,
    /// How many rows each row stands for, where NULL is one. Then there may be no statistic or rank, and a sum must be of
    /// integers or decimals, or of subtotals.
    pub weight: Option<Expr>,
}

impl Aggregation {
    pub(crate) fn keep_outputs(&mut self, wanted: &[usize]) {
        self.outputs.retain(|own| wanted.contains(&own.0));
    }

    /// Where the keys include a unique column of a joined table, groups by the table's row in place of all its columns.
    fn group_by_row(&mut self, table: &JoinedTable) {
        let place = |key: &Expr| table.columns.iter().position(|&own| Some(own) == key.as_column());
        let is_unique = |key: &(Expr, Kind)| key.0.as_column().is_some_and(|own| table.unique.contains(&own));
        let places: Vec<Option<usize>> = self.keys.iter().map(|key| place(&key.0)).collect();
        if self.sets.is_some() || !self.keys.iter().any(is_unique) {
            return;
        }
        let kept_before = |key: usize| places[..key].iter().filter(|own| own.is_none()).count();
        for (_, output) in &mut self.outputs {
            match output {
                Output::Key(key) if let Some(at) = places[*key] => {
                    *output = Output::Joined { key: kept_before(places.len()), values: table.rows.columns[at].clone() };
                }
                Output::Key(key) | Output::Joined { key, .. } => *key = kept_before(*key),
                _ => {}
            }
        }
        self.keys.retain(|key| place(&key.0).is_none());
        self.keys.push((Expr::Column(table.row_column), Kind::Int));
    }

    fn uses(&self, argument: usize) -> bool {
        self.outputs.iter().any(|own| own.1.argument() == Some(argument))
    }

    /// What it evaluates on its input.
    pub(crate) fn expressions(&self) -> Vec<&Expr> {
        let arguments = self.arguments.iter().enumerate().filter(|own| self.uses(own.0));
        self.keys
            .iter()
            .map(|key| &key.0)
            .chain(arguments.flat_map(|own| own.1.count.iter().chain([&own.1.expr])))
            .chain(&self.weight)
            .collect()
    }

    /// The input column that a column of every group copies.
    pub(crate) fn origin(&self, column: usize) -> Option<usize> {
        match self.outputs.iter().find(|own| own.0 == column && self.sets.is_none())?.1 {
            Output::Key(key) => self.keys[key].0.as_column(),
            _ => None,
        }
    }
}

/// What aggregates are computed of. Every aggregate ignores NULLs.
#[derive(Debug, Clone)]
pub struct Argument {
    pub expr: Expr,
    pub kind: Kind,
    /// Each value counts once per group. Equal values must be equal in storage.
    pub distinct: bool,
    /// If it is a subtotal, how many values that is of.
    pub count: Option<Expr>,
}

/// Rows on their way to their groups.
#[derive(Debug, Clone)]
struct Partial {
    rows: usize,
    keys: Vec<Vector>,
    lanes: Vec<Contribution>,
}
