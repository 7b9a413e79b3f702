//! GROUP BY, DISTINCT and aggregates, at any number of groups.
//!
//! Rows become [`Partial`]s: keys, and a contribution to each lane of state. A partial result has the same form, so
//! one mechanism serves every stage. Each thread reduces what it can cheaply (`dense`, then a cache-sized `table`)
//! and scatters the rest by hash (`partitions`). Each partition is then finished alone, in cache. A DISTINCT
//! aggregate is a grouping of its own, by the keys and its argument, whose groups are fed to the main one.

mod dense;
mod grouper;
mod lanes;
mod outputs;
mod partitions;
mod spill;
mod stream;
mod table;

use doric_columns::{Kind, Vector};

use self::lanes::Contribution;
pub use self::outputs::Output;
pub use self::spill::Memory;
pub use self::stream::GroupStream;
pub(crate) use self::table::GroupTable;
use crate::expr::Expr;
use crate::top_n::TopN;

#[derive(Debug, Clone)]
pub struct Aggregation {
    /// Equal keys must have equal values in storage.
    pub keys: Vec<(Expr, Kind)>,
    pub arguments: Vec<Argument>,
    /// The columns of a group, which `having` and `top_n` refer to by number.
    pub outputs: Vec<Output>,
    /// How many of `outputs`, from the first, are returned.
    pub returned: usize,
    pub having: Vec<Expr>,
    pub top_n: Option<TopN>,
}

/// What aggregates are computed of. Every aggregate ignores NULLs.
#[derive(Debug, Clone)]
pub struct Argument {
    pub expr: Expr,
    pub kind: Kind,
    /// Each value counts once per group. Equal values must be equal in storage.
    pub distinct: bool,
}

/// Rows on their way to their groups.
#[derive(Debug, Clone)]
struct Partial {
    rows: usize,
    keys: Vec<Vector>,
    lanes: Vec<Contribution>,
}
