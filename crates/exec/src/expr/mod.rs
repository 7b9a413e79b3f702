//! Expressions over columns.
//!
//! Invariant: a subexpression that can fail is evaluated on exactly the rows that PostgreSQL would evaluate it on.
//! Rows that are deleted, filtered out or in a branch not taken are never in its input.

mod conditional;
mod hosted;
mod input;
mod kernels;
mod like;
mod predicate;

use doric_columns::{Batch, Kind, Rows, Scalar, Vector};

pub use self::input::{Columns, Input};
pub use self::kernels::*;
pub use self::like::Pattern;
pub use self::predicate::Accepts;
use crate::{Host, Order, Result};

#[derive(Debug, Clone)]
pub enum Expr {
    Column(usize),
    Const(Kind, Scalar),
    /// NULL if any argument is.
    Call(Kernel, Vec<Expr>),
    /// `low <= value <= high`, on integers.
    InRange {
        value: Box<Expr>,
        low: i64,
        high: i64,
    },
    /// `set` is ascending and has no NULL.
    InSet {
        value: Box<Expr>,
        set: Vec<Scalar>,
    },
    Like {
        value: Box<Expr>,
        pattern: Pattern,
    },
    Compare {
        operands: Box<[Expr; 2]>,
        order: Order,
        accepts: Accepts,
    },
    IsNull(Box<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Case {
        arms: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    Coalesce(Vec<Expr>),
    /// Evaluated by the [`crate::Host`]. It gives equal results for equal arguments.
    Hosted {
        id: usize,
        arguments: Vec<Expr>,
    },
}

impl Expr {
    fn children(&self) -> Vec<&Self> {
        match self {
            Self::Column(_) | Self::Const(..) => Vec::new(),
            Self::InRange { value, .. } | Self::InSet { value, .. } | Self::Like { value, .. } => vec![value],
            Self::IsNull(value) | Self::Not(value) => vec![value],
            Self::Compare { operands, .. } => operands.iter().collect(),
            Self::Case { arms, otherwise } => {
                arms.iter().flat_map(|(when, then)| [when, then]).chain([&**otherwise]).collect()
            }
            Self::Call(_, all) | Self::And(all) | Self::Or(all) | Self::Coalesce(all) => all.iter().collect(),
            Self::Hosted { arguments, .. } => arguments.iter().collect(),
        }
    }

    fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().into_iter().any(|child| child.any(test))
    }

    pub fn needs_host(&self) -> bool {
        self.any(&|expr| matches!(expr, Self::Hosted { .. }))
    }

    pub fn can_fail(&self) -> bool {
        self.any(&|expr| {
            matches!(expr, Self::Hosted { .. }) || matches!(expr, Self::Call(kernel, _) if kernel.can_fail())
        })
    }

    /// The columns that `exprs` read, ascending.
    pub fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Self>) -> Vec<usize> {
        let (mut pending, mut columns): (Vec<&Self>, _) = (exprs.into_iter().collect(), Vec::new());
        while let Some(expr) = pending.pop() {
            match expr {
                Self::Column(column) => columns.push(*column),
                _ => pending.extend(expr.children()),
            }
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The values of `exprs` on the rows of `input`.
    pub(crate) fn evaluate_all(exprs: &[Self], input: &Input) -> Result<Batch> {
        Ok(Batch { rows: input.rows(), columns: exprs.iter().map(|expr| expr.evaluate(input)).collect::<Result<_>>()? })
    }

    /// The values of `exprs` on the rows of `batch`.
    pub fn project(exprs: &[Self], batch: &Batch, host: &dyn Host) -> Result<Batch> {
        Self::evaluate_all(exprs, &Input::new(batch, Rows::Range(0..batch.rows), Some(host)))
    }

    pub fn evaluate(&self, input: &Input) -> Result<Vector> {
        let evaluate_all = |all: &[Self]| Self::evaluate_all(all, input).map(|batch| batch.columns);
        match self {
            Self::Column(column) => input.column(*column),
            Self::Const(kind, value) => Ok(Vector::constant(*kind, value.as_value(), input.rows())),
            Self::Call(kernel, arguments) => kernel.apply(&evaluate_all(arguments)?),
            Self::Case { arms, otherwise } => conditional::case(arms, otherwise, input),
            Self::Coalesce(choices) => conditional::coalesce(choices, input),
            Self::Hosted { id, arguments } => Ok(hosted::evaluate(*id, &evaluate_all(arguments)?, input)),
            _ => Ok(self.test(input)?.into_vector()),
        }
    }
}
