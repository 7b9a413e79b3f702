//! Boolean expressions, evaluated to bitmaps in SQL's three-valued logic.

use std::cmp::Ordering;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use doric_columns::{Scalar, Value, Values, Vector, mask, simd};

use super::{Expr, Input};
use crate::{Order, Result};

/// Up to this many constants are compared one by one, with vectors; more are searched.
const FEW_CONSTANTS: usize = 8;

/// The outcomes of a comparison that make it true.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Accepts {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
}

impl Accepts {
    #[inline(always)]
    fn holds(self, ordering: Ordering) -> bool {
        (ordering.is_lt() & self.less) | (ordering.is_eq() & self.equal) | (ordering.is_gt() & self.greater)
    }

    /// The same comparison with its operands swapped.
    pub fn swapped(self) -> Self {
        Self { less: self.greater, greater: self.less, ..self }
    }
}

/// A boolean per row; `values` means nothing where the row is NULL.
pub(crate) struct Truth {
    values: BooleanBuffer,
    nulls: Option<NullBuffer>,
}

impl Truth {
    pub fn is_true(&self) -> BooleanBuffer {
        self.nulls.as_ref().map_or_else(|| self.values.clone(), |nulls| &self.values & nulls.inner())
    }

    fn negated(self) -> Self {
        Self { values: !&self.values, nulls: self.nulls }
    }

    pub fn into_vector(self) -> Vector {
        Vector::from_ints(self.values.iter().map(i64::from).collect(), self.nulls)
    }
}

fn from_flags(flags: &[bool]) -> BooleanBuffer {
    mask::of(flags, |flag| flag)
}

impl Expr {
    pub(crate) fn test(&self, input: &Input) -> Result<Truth> {
        let test_each = |value: &Self, test: &dyn Fn(&Vector) -> BooleanBuffer| {
            value.evaluate(input).map(|vector| Truth { values: test(&vector), nulls: vector.nulls })
        };
        match self {
            Self::InRange { value, low, high } => {
                test_each(value, &|vector| mask::of(vector.ints(), |value| (*low <= value) & (value <= *high)))
            }
            Self::InSet { value, set } => test_each(value, &|vector| in_set(vector, set)),
            Self::Like { value, pattern } => test_each(value, &|vector| from_flags(&pattern.test(vector.strings()))),
            Self::Compare { operands, order, accepts } => {
                let [left, right] = [operands[0].evaluate(input)?, operands[1].evaluate(input)?];
                let constant = if let Self::Const(_, constant) = &operands[1] { Some(constant) } else { None };
                let values = from_flags(&compare(&left, &right, constant, order, *accepts));
                Ok(Truth { values, nulls: NullBuffer::union(left.some_nulls(), right.some_nulls()) })
            }
            Self::IsNull(value) => {
                let nulls = value.evaluate(input)?.nulls.unwrap_or_else(|| NullBuffer::new_valid(input.rows()));
                Ok(Truth { values: !nulls.inner(), nulls: None })
            }
            Self::Not(value) => value.test(input).map(Truth::negated),
            Self::And(terms) => any_true(terms, input, Truth::negated).map(Truth::negated),
            Self::Or(terms) => any_true(terms, input, |truth| truth),
            _ => test_each(self, &|vector| mask::of(vector.ints(), |value| value != 0)),
        }
    }
}

fn in_set(vector: &Vector, set: &[Scalar]) -> BooleanBuffer {
    match &vector.values {
        Values::Bytes(strings) => from_flags(&strings.map(|string| match set {
            [only] => only.as_value() == Value::Bytes(string),
            _ => set.binary_search_by(|member| member.as_value().cmp(&Value::Bytes(string))).is_ok(),
        })),
        Values::Int(values) => {
            let as_int = |member: &Scalar| if let Scalar::Int(member) = member { Some(*member) } else { None };
            let members: Vec<i64> = set.iter().filter_map(as_int).collect();
            if members.is_empty() || members.len() > FEW_CONSTANTS {
                return mask::of(values, |value| members.binary_search(&value).is_ok());
            }
            let few: [i64; FEW_CONSTANTS] = std::array::from_fn(|index| members[index.min(members.len() - 1)]);
            mask::of(values, |value| few.iter().fold(false, |found, &member| found | (member == value)))
        }
    }
}

fn compare(left: &Vector, right: &Vector, constant: Option<&Scalar>, order: &Order, accepts: Accepts) -> Vec<bool> {
    match (&left.values, &right.values, constant) {
        (Values::Int(left), Values::Int(right), _) => {
            let canonical = order.canonical();
            simd::zip(left, right, |left, right| accepts.holds(canonical(left).cmp(&canonical(right))))
        }
        (Values::Bytes(strings), _, Some(constant)) => {
            strings.map(|string| accepts.holds(order.compare(Value::Bytes(string), constant.as_value())))
        }
        _ => (0..left.rows()).map(|row| accepts.holds(order.compare(left.get(row), right.get(row)))).collect(),
    }
}

/// The OR of the `adjust`ed terms. A term that can fail sees only the rows that no earlier term made true.
fn any_true(terms: &[Expr], input: &Input, adjust: fn(Truth) -> Truth) -> Result<Truth> {
    let (mut found, mut known) = (BooleanBuffer::new_unset(input.rows()), BooleanBuffer::new_set(input.rows()));
    for term in terms {
        let truth = if term.can_fail() {
            let open = mask::positions(&!&found);
            if open.is_empty() {
                break;
            }
            let Truth { values, nulls } = input.with_rows(&open, |rows| term.test(rows))?;
            let spread = |bits: &BooleanBuffer| super::conditional::spread(bits, &open, input.rows());
            Truth { values: spread(&values), nulls: nulls.map(|nulls| NullBuffer::new(spread(nulls.inner()))) }
        } else {
            term.test(input)?
        };
        let truth = adjust(truth);
        found = &found | &truth.is_true();
        known = truth.nulls.map_or_else(|| known.clone(), |nulls| &known & nulls.inner());
    }
    Ok(Truth { nulls: Some(NullBuffer::new(&found | &known)), values: found })
}
