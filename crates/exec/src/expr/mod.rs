//! Expressions over columns.
//!
//! Invariant: a subexpression that can fail is evaluated on exactly the rows that PostgreSQL would evaluate it on.
//! Rows that are deleted, filtered out or in a branch not taken are never in its input.

mod conditional;
mod hosted;
mod input;
mod kernels;
mod like;
pub(crate) mod number;
mod numeric;
mod predicate;

use std::sync::{Arc, OnceLock};

use doric_columns::{Batch, Kind, Scalar, Vector};

pub use self::input::Input;
pub use self::kernels::*;
pub use self::like::Pattern;
pub(crate) use self::numeric::bundle;
pub use self::numeric::{NumericKernel, Rounding, neighbours};
pub use self::predicate::Accepts;
use crate::{Kinds, Order, Result};

#[derive(Debug, Clone)]
pub enum Expr {
    Column(usize),
    Const(Kind, Scalar),
    /// NULL if any argument is.
    Call(Kernel, Vec<Expr>),
    /// NULL if any argument is.
    Numeric(NumericKernel, Vec<Expr>),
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
    /// Evaluated by the [`crate::Server`]. It gives equal results for equal arguments.
    Hosted {
        id: usize,
        arguments: Vec<Expr>,
    },
    /// A hosted expression with no arguments. Once a row has needed it, any thread has its value.
    Deferred {
        id: usize,
        value: Arc<OnceLock<Vector>>,
    },
}

impl Expr {
    fn children(&self) -> Vec<&Self> {
        match self {
            Self::Column(_) | Self::Const(..) | Self::Deferred { .. } => Vec::new(),
            Self::InRange { value, .. } | Self::InSet { value, .. } | Self::Like { value, .. } => vec![value],
            Self::IsNull(value) | Self::Not(value) => vec![value],
            Self::Compare { operands, .. } => operands.iter().collect(),
            Self::Case { arms, otherwise } => {
                arms.iter().flat_map(|(when, then)| [when, then]).chain([&**otherwise]).collect()
            }
            Self::Call(_, all) | Self::And(all) | Self::Or(all) | Self::Coalesce(all) => all.iter().collect(),
            Self::Hosted { arguments, .. } | Self::Numeric(_, arguments) => arguments.iter().collect(),
        }
    }

    fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().into_iter().any(|child| child.any(test))
    }

    pub fn needs_host(&self) -> bool {
        self.any(&|expr| match expr {
            Self::Deferred { value, .. } => value.get().is_none(),
            _ => matches!(expr, Self::Hosted { .. }),
        })
    }

    pub fn can_fail(&self) -> bool {
        self.any(&|expr| {
            matches!(expr, Self::Hosted { .. } | Self::Deferred { .. })
                || matches!(expr, Self::Call(kernel, _) if kernel.can_fail())
                || matches!(expr, Self::Numeric(kernel, _) if kernel.can_fail())
        })
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Self::Column(column) = self { Some(*column) } else { None }
    }

    /// The kind of a column, or of a column in the form in which it is compared.
    pub(crate) fn kind(&self, kinds: &Kinds) -> Option<Kind> {
        match self {
            Self::Column(column) => Some(kinds.of(*column)),
            Self::Const(kind, _) => Some(*kind),
            Self::Coalesce(choices) => choices.iter().find_map(|own| own.kind(kinds)),
            Self::Case { otherwise, .. } => otherwise.kind(kinds),
            Self::Call(Kernel::Text(kernel), _) => {
                use TextKernel::{ByteLength, Matches, Position, Utf8Length};
                let is_number = matches!(kernel, ByteLength | Utf8Length | Position(_) | Matches(_));
                Some(if is_number { Kind::Int } else { Kind::Bytes })
            }
            Self::Call(Kernel::FloatCanonical | Kernel::Int(..), _) => Some(Kind::Int),
            _ => None,
        }
    }

    /// The two sides of an equality, as values that are equal in storage when it is true.
    pub fn as_equality(&self) -> Option<[Self; 2]> {
        let Self::Compare { operands, order, accepts: Accepts { less: false, equal: true, greater: false } } = self
        else {
            return None;
        };
        Some(operands.clone().map(|operand| operand.canonical(order)))
    }

    /// The value that stands for all that are equal to this one in an order.
    pub fn canonical(self, order: &Order) -> Self {
        match order {
            Order::Float => Self::Call(Kernel::FloatCanonical, vec![self]),
            Order::Numeric => Self::Call(Kernel::Text(TextKernel::NumericCanonical), vec![self]),
            Order::Padded(_) => Self::Call(Kernel::Text(TextKernel::TrimPadding), vec![self]),
            _ => self,
        }
    }

    /// Whether two values are equal in storage.
    pub fn equals(self, other: Self) -> Self {
        let accepts = Accepts { less: false, equal: true, greater: false };
        Self::Compare { operands: Box::new([self, other]), order: Order::Storage, accepts }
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

    pub fn evaluate(&self, input: &Input) -> Result<Vector> {
        let evaluate_all = |all: &[Self]| Self::evaluate_all(all, input).map(|batch| batch.columns);
        match self {
            Self::Column(column) => input.column(*column),
            Self::Const(kind, value) => Ok(Vector::constant(*kind, value.as_value(), input.rows())),
            Self::Call(kernel, arguments) => kernel.apply(&evaluate_all(arguments)?),
            Self::Numeric(kernel, arguments) => kernel.apply(&evaluate_all(arguments)?, input.worker),
            Self::Deferred { id, value } => {
                let known = value.get().cloned();
                let own = known.unwrap_or_else(|| hosted::evaluate(*id, &[], input).slice(0..1));
                Ok(value.get_or_init(|| own).take(&vec![0; input.rows()]))
            }
            Self::Case { arms, otherwise } => conditional::case(arms, otherwise, input),
            Self::Coalesce(choices) => conditional::coalesce(choices, input),
            Self::Hosted { id, arguments } => Ok(hosted::evaluate(*id, &evaluate_all(arguments)?, input)),
            _ => Ok(self.test(input)?.into_vector()),
        }
    }
}
