//! The results of aggregates: which lanes each needs, and how it is computed from them.

use std::cmp::Ordering;

use arrow::buffer::NullBuffer;
use doric_columns::{Kind, Rows, Strings, Values, Vector, float, mask, numeric, simd};

use super::grouper::Shape;
use super::lanes::{Contribution, Lane, Role, SPECIAL_FLAGS, SQUARE_SCALE, bits_float};
use super::{Aggregation, Partial};
use crate::expr::Columns;
use crate::{Error, Order, Result};

/// A column of the result. The number in each aggregate is that of its argument.
#[derive(Debug, Clone)]
pub enum Output {
    Key(usize),
    CountRows,
    Count(usize),
    /// The sum of narrow integers, which wraps at 64 bits as PostgreSQL's does.
    IntSum(usize),
    /// The sum of integers or decimals, as the bytes of a `numeric`.
    ExactSum(usize),
    /// A float that is close to the `ExactSum`, or to the mean, and only serves to rank groups.
    Estimate {
        argument: usize,
        mean: bool,
    },
    FloatSum {
        argument: usize,
        single: bool,
    },
    FloatMean(usize),
    Extreme {
        argument: usize,
        order: Order,
        wanted: Ordering,
    },
}

impl Aggregation {
    /// The lane that counts the rows that reach an argument.
    fn rows_lane(&self, argument: usize) -> (Role, Option<usize>) {
        (Role::Rows, self.arguments[argument].distinct.then_some(argument))
    }

    pub(super) fn shape(&self) -> Shape {
        let mut lanes = vec![Lane { role: Role::Rows, argument: None, order: None }];
        let mut counts_rows = false;
        for output in &self.outputs {
            let (argument, roles, order): (usize, &[Role], _) = match output {
                Output::Key(_) => continue,
                Output::CountRows => {
                    counts_rows = true;
                    continue;
                }
                Output::Count(argument) => (*argument, &[], None),
                Output::IntSum(argument) | Output::ExactSum(argument) | Output::Estimate { argument, .. } => {
                    let roles = &[Role::Sum, Role::Carry, Role::Specials];
                    (*argument, if self.arguments[*argument].kind == Kind::Int { &roles[..2] } else { roles }, None)
                }
                Output::FloatSum { argument, single } => (*argument, &[Role::FloatSum { single: *single }], None),
                Output::FloatMean(argument) => (*argument, &[Role::FloatSum { single: false }, Role::Squares], None),
                Output::Extreme { argument, order, wanted } => (
                    *argument,
                    &[Role::Extreme(*wanted)],
                    (self.arguments[*argument].kind == Kind::Bytes).then_some(order),
                ),
            };
            counts_rows |= !self.arguments[argument].distinct;
            let own = roles.iter().map(|&role| ((role, Some(argument)), order));
            for ((role, argument), order) in
                [(self.rows_lane(argument), None), ((Role::Nulls, Some(argument)), None)].into_iter().chain(own)
            {
                if !lanes.iter().any(|lane| (lane.role, lane.argument) == (role, argument)) {
                    lanes.push(Lane { role, argument, order: order.cloned() });
                }
            }
        }
        Shape { keys: self.keys.iter().map(|key| key.1).collect(), lanes, counts_rows }
    }
}

/// Finished groups. An output is computed only for the groups that are asked for.
pub(super) struct Results<'a> {
    pub aggregation: &'a Aggregation,
    pub shape: &'a Shape,
    pub groups: &'a Partial,
}

impl Results<'_> {
    /// A lane's states, unless it has received nothing.
    fn lane(&self, (role, argument): (Role, Option<usize>), rows: &Rows) -> Option<Vector> {
        let index = self.shape.lanes.iter().position(|lane| (lane.role, lane.argument) == (role, argument))?;
        if let Contribution::Values(states) = &self.groups.lanes[index] { Some(rows.of(states)) } else { None }
    }

    fn ints(&self, lane: (Role, Option<usize>), rows: &Rows) -> Vec<i64> {
        self.lane(lane, rows).map_or_else(|| vec![0; rows.count()], |states| states.ints().to_vec())
    }

    fn counts(&self, argument: usize, rows: &Rows) -> Vec<i64> {
        let mut counts = self.ints(self.aggregation.rows_lane(argument), rows);
        if let Some(nulls) = self.lane((Role::Nulls, Some(argument)), rows) {
            simd::update(&mut counts, nulls.ints(), |rows, nulls| rows - nulls);
        }
        counts
    }

    /// Each group's exact sum, or the special value that it comes to.
    fn sums(&self, argument: usize, rows: &Rows) -> impl Iterator<Item = std::result::Result<i128, i64>> {
        let [low, carry, flags] =
            [Role::Sum, Role::Carry, Role::Specials].map(|role| self.ints((role, Some(argument)), rows));
        (0..rows.count()).map(move |row| match flags[row] {
            0 => Ok((i128::from(carry[row]) << 64) + i128::from(low[row])),
            flags => Err(SPECIAL_FLAGS.iter().find(|flag| flag.1 == flags).map_or(numeric::NAN, |flag| flag.0)),
        })
    }

    fn exact_sums(&self, argument: usize, rows: &Rows) -> Values {
        let scale = if let Kind::Decimal { scale } = self.aggregation.arguments[argument].kind { scale } else { 0 };
        let (mut offsets, mut bytes) = (vec![0], Vec::new());
        for sum in self.sums(argument, rows) {
            match sum {
                Ok(sum) => numeric::write_wide(sum, scale, &mut bytes),
                Err(special) => numeric::write(special, scale, &mut bytes),
            }
            offsets.push(bytes.len() as i64);
        }
        Values::Bytes(Strings::new(offsets, bytes))
    }

    fn float_means(&self, argument: usize, counts: &[i64], rows: &Rows) -> Result<Vec<i64>> {
        let sums = self.ints((Role::FloatSum { single: false }, Some(argument)), rows);
        // PostgreSQL keeps the squared deviations beside the sum, and fails when they overflow.
        let squares = self.lane((Role::Squares, Some(argument)), rows);
        for ((&squares, &sum), &count) in squares.iter().flat_map(Vector::ints).zip(&sums).zip(counts) {
            let (squares, count) = (bits_float(squares), count as f64);
            let deviations = squares - (bits_float(sum) * SQUARE_SCALE).powi(2) / count;
            if deviations > squares * 1e-9 && deviations * count > f64::MAX * SQUARE_SCALE * SQUARE_SCALE {
                return Err(Error::FloatOverflow);
            }
        }
        Ok(simd::zip(&sums, counts, |sum, count| float::to_ordered((0.0 + bits_float(sum)) / count as f64)))
    }
}

impl Columns for Results<'_> {
    fn column(&self, column: usize, rows: &Rows) -> Result<Vector> {
        let output = &self.aggregation.outputs[column];
        let argument = match *output {
            Output::Key(key) => return Ok(rows.of(&self.groups.keys[key])),
            Output::CountRows => return Ok(Vector::from_ints(self.ints((Role::Rows, None), rows), None)),
            Output::Count(argument) => return Ok(Vector::from_ints(self.counts(argument, rows), None)),
            Output::IntSum(argument) | Output::ExactSum(argument) | Output::FloatMean(argument) => argument,
            Output::Estimate { argument, .. }
            | Output::FloatSum { argument, .. }
            | Output::Extreme { argument, .. } => argument,
        };
        let counts = self.counts(argument, rows);
        let ints = |values: Vec<i64>| Values::Int(values.into());
        let values = match *output {
            Output::ExactSum(_) => self.exact_sums(argument, rows),
            Output::FloatMean(_) => ints(self.float_means(argument, &counts, rows)?),
            Output::FloatSum { single, .. } => {
                let sums = self.ints((Role::FloatSum { single }, Some(argument)), rows);
                ints(simd::map(&sums, |sum| float::to_ordered(bits_float(sum))))
            }
            Output::Estimate { mean, .. } => {
                let estimate = |(sum, &count): (std::result::Result<i128, i64>, &i64)| {
                    let sum = sum
                        .map_or_else(numeric::as_float, |sum| i64::try_from(sum).map_or(sum as f64, |sum| sum as f64));
                    float::to_ordered(if mean { sum / count as f64 } else { sum })
                };
                ints(self.sums(argument, rows).zip(&counts).map(estimate).collect())
            }
            Output::Extreme { wanted, .. } => {
                let absent = || {
                    Vector::constant(
                        self.aggregation.arguments[argument].kind,
                        doric_columns::Value::Null,
                        rows.count(),
                    )
                };
                self.lane((Role::Extreme(wanted), Some(argument)), rows).unwrap_or_else(absent).values
            }
            _ => ints(self.ints((Role::Sum, Some(argument)), rows)),
        };
        Ok(Vector { values, nulls: Some(NullBuffer::new(mask::of(&counts, |count| count > 0))) })
    }
}
