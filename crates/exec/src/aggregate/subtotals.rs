//! What a rollup keeps of each group. Its rows then stand for several of the table's, which an aggregation must weigh.

use std::cmp::Ordering;

use doric_columns::{ColumnId, Field, Kind, Scalar, Value, Values, Vector, fill_nulls, float, numeric, simd};

use super::folds::FoldKind;
use super::lanes::{Contribution, Lane, Role, States, Targets, bits_float, from_ints};
use crate::{Order, Result};

/// No sum of a segment's floats up to this size overflows, nor do their squares.
const MODEST_FLOAT: f64 = 1e30;

#[derive(Debug, Clone)]
pub enum Subtotal {
    /// Of the values that are not NULL, or without a column of the rows.
    Count,
    Sum {
        single: bool,
    },
    Extreme(Ordering, Order),
}

/// A subtotal of one of the table's columns.
#[derive(Debug, Clone)]
pub struct Measure {
    pub subtotal: Subtotal,
    pub source: Option<Field>,
}

impl Measure {
    pub const ROWS: Self = Self { subtotal: Subtotal::Count, source: None };

    /// The column of a piece that holds it.
    pub fn field(&self) -> Field {
        let (number, kind) = match (&self.subtotal, &self.source) {
            (Subtotal::Count, _) | (_, None) => (0, Kind::Int),
            (Subtotal::Sum { .. }, Some(source)) => (1, source.kind),
            (Subtotal::Extreme(wanted, _), Some(source)) => (2 + u16::from(wanted.is_gt()), source.kind),
        };
        Field { id: ColumnId::subtotal(number, self.source.as_ref().map(|own| own.id)), kind, missing: Scalar::Null }
    }

    /// Its value for each of `rows` rows by itself, given a way to read its column.
    pub(crate) fn shares<E>(
        &self,
        rows: usize,
        read: impl FnOnce(&Field) -> std::result::Result<Vector, E>,
    ) -> std::result::Result<Vector, E> {
        Ok(match (&self.subtotal, self.source.as_ref().map(read).transpose()?) {
            (Subtotal::Count, values) | (_, values @ None) => {
                Vector::from_ints(fill_nulls(vec![1; rows], values.as_ref().and_then(Vector::some_nulls), 0), None)
            }
            (_, Some(values)) => values,
        })
    }

    /// Whether taking a row's share away leaves exactly the subtotal of the others.
    pub(crate) fn is_subtractable(&self) -> bool {
        !matches!(self.subtotal, Subtotal::Extreme(..)) && matches!(self.field().kind, Kind::Int | Kind::Decimal { .. })
    }

    /// For a sum that could overflow: how much of a group's room each share takes, and that room. Then the sum of any of
    /// a group's rows fits too.
    pub(crate) fn weights(&self, shares: &Vector) -> Option<(Vec<u64>, u64)> {
        let (Subtotal::Sum { .. }, Values::Int(_)) = (&self.subtotal, &shares.values) else { return None };
        let (values, is_huge) = (shares.ints_or(0), |own: f64| own.is_finite() && own.abs() > MODEST_FLOAT);
        let (weights, room) = match self.field().kind {
            Kind::Float => (simd::map(&values, |own| is_huge(float::from_ordered(own)).into()), 0),
            Kind::Int => (simd::map(&values, i64::unsigned_abs), i64::MAX.cast_unsigned()),
            _ => (simd::map(&values, i64::unsigned_abs), 10u64.pow(numeric::MAX_PRECISION.into()) - 1),
        };
        (simd::fold(&weights, 0, u64::saturating_add) > room).then_some((weights, room))
    }

    /// Its value for each of `count` groups, from the share and the group of each row.
    pub(crate) fn fold(&self, shares: &Vector, groups: &[u32], count: usize) -> Result<Vector> {
        let kind = self.field().kind;
        let (role, order) = match (&self.subtotal, kind) {
            (Subtotal::Extreme(wanted, order), _) => (Role::Extreme(*wanted), (kind == Kind::Bytes).then_some(order)),
            (&Subtotal::Sum { single }, Kind::Float) => (Role::FloatSum { single }, None),
            (_, Kind::Bytes) => (Role::Folded(FoldKind::Sum), None),
            _ => (Role::Sum, None),
        };
        let lanes = [role, Role::Carry].map(|role| Lane { role, argument: None, order: order.cloned() });
        let mut states = States::new(&lanes);
        states.absorb(count, Targets::Each(groups), &[lanes[0].contribution(shares)])?;
        Ok(match (states.into_contributions(count)?.swap_remove(0), role) {
            (Contribution::Values(sums), Role::FloatSum { .. }) => {
                Vector::from_ints(simd::map(sums.ints(), |sum| float::to_ordered(bits_float(sum))), None)
            }
            (Contribution::Values(values), _) => values,
            _ => Vector::constant(kind, Value::Null, count),
        })
    }
}

impl Lane {
    /// As [`Self::contribution`], where each row stands for `weights` rows. With `counts`, the argument is a subtotal of
    /// that many values; without, all of those rows have it.
    pub(super) fn weighted(&self, argument: &Vector, weights: &[i64], counts: Option<&Vector>) -> Contribution {
        let product = |part: fn(i128) -> i64| {
            from_ints(simd::zip(&argument.ints_or(0), weights, |value, weight| {
                part(i128::from(value) * i128::from(weight))
            }))
        };
        match (self.role, counts) {
            (Role::Nulls, _) => {
                let counts = counts.map_or_else(|| weights.to_vec(), |own| own.ints_or(0).to_vec());
                from_ints(simd::zip(weights, &fill_nulls(counts, argument.some_nulls(), 0), |all, own| all - own))
            }
            (Role::Sum, None) => product(|wide| wide as i64),
            (Role::Carry, None) => product(|wide| ((wide - i128::from(wide as i64)) >> 64) as i64),
            _ => self.contribution(argument),
        }
    }
}
