//! The results of aggregates: which lanes each needs, and how it is computed from them.

use std::cmp::Ordering;

use arrow::buffer::NullBuffer;
use doric_columns::{Kind, Rows, Strings, Value, Values, Vector, float, mask, numeric, simd};

use super::folds::{self, FoldKind, Moments, Rank, Statistic};
use super::grouper::Shape;
use super::lanes::{Contribution, Lane, Role, SPECIAL_FLAGS, SQUARE_SCALE, bits_float};
use super::{Aggregation, Partial};
use crate::{Error, Order, Result};

/// A column of the result. The number in each aggregate is that of its argument.
#[derive(Debug, Clone)]
pub enum Output {
    /// NULL in a grouping set without it.
    Key(usize),
    /// The row of `values` whose number is a key.
    Joined {
        key: usize,
        values: Vector,
    },
    /// The number of the grouping set.
    Set,
    CountRows,
    Count(usize),
    /// The sum of narrow integers, which wraps at 64 bits as PostgreSQL's does.
    IntSum(usize),
    /// The sum of integers or `numeric`s, as the bytes of a `numeric`.
    ExactSum(usize),
    /// The sum of integers or decimals as a decimal, cut off at the first magnitude that none has.
    ClampedSum(usize),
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
    /// Of a float, or of a bundle of two.
    Statistic(usize, Statistic),
    /// Of values that are stored as integers.
    Rank {
        argument: usize,
        rank: Rank,
        order: Order,
        descending: bool,
    },
}

impl Output {
    pub(super) fn argument(&self) -> Option<usize> {
        match *self {
            Self::Key(_) | Self::Joined { .. } | Self::Set | Self::CountRows => None,
            Self::Count(argument) | Self::IntSum(argument) | Self::ExactSum(argument) => Some(argument),
            Self::ClampedSum(argument) | Self::FloatMean(argument) | Self::Statistic(argument, _) => Some(argument),
            Self::Estimate { argument, .. } | Self::FloatSum { argument, .. } => Some(argument),
            Self::Extreme { argument, .. } | Self::Rank { argument, .. } => Some(argument),
        }
    }
}

impl Aggregation {
    /// The lane that counts the rows that reach an argument.
    fn rows_lane(&self, argument: usize) -> (Role, Option<usize>) {
        (Role::Rows, self.arguments[argument].distinct.then_some(argument))
    }

    /// The shape of the grouping by some of the keys.
    pub(super) fn shape(&self, keys: &[usize]) -> Shape {
        let mut lanes = vec![Lane { role: Role::Rows, argument: None, order: None }];
        let mut counts_rows = self.outputs.iter().any(|own| matches!(own.1, Output::CountRows));
        for (argument, output) in self.outputs.iter().filter_map(|own| Some((own.1.argument()?, &own.1))) {
            let kind = self.arguments[argument].kind;
            let roles: &[Role] = match output {
                Output::Count(_) => &[],
                Output::FloatSum { single, .. } => &[Role::FloatSum { single: *single }],
                Output::FloatMean(_) => &[Role::FloatSum { single: false }, Role::Squares],
                Output::Extreme { wanted, .. } => &[Role::Extreme(*wanted)],
                Output::Statistic(..) => &[Role::Folded(FoldKind::Moments)],
                Output::Rank { .. } => &[Role::Folded(FoldKind::Values)],
                _ if kind == Kind::Bytes => &[Role::Folded(FoldKind::Sum)],
                _ if kind == Kind::Int => &[Role::Sum, Role::Carry],
                _ => &[Role::Sum, Role::Carry, Role::Specials],
            };
            let order =
                if let (Output::Extreme { order, .. }, Kind::Bytes) = (output, kind) { Some(order) } else { None };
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
        Shape { keys: keys.iter().map(|&key| self.keys[key].1).collect(), lanes, counts_rows }
    }
}

/// Finished groups. An output is computed only for the groups that are asked for.
pub(super) struct Results<'a> {
    pub aggregation: &'a Aggregation,
    pub set: usize,
    /// Those of the aggregation's keys that the set has.
    pub keys: &'a [usize],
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

    /// The states of a lane that is no array of integers.
    fn folded(&self, kind: FoldKind, argument: usize, rows: &Rows) -> Vector {
        let absent = || Vector::constant(Kind::Bytes, Value::Null, rows.count());
        self.lane((Role::Folded(kind), Some(argument)), rows).unwrap_or_else(absent)
    }

    fn of_folded(&self, kind: FoldKind, argument: usize, rows: &Rows, result: impl Fn(&[u8]) -> Option<i64>) -> Vector {
        let value = |state: Value| if let Value::Bytes(bytes) = state { result(bytes) } else { None };
        let states = self.folded(kind, argument, rows);
        Vector::from_values(Kind::Int, states.iter().map(|state| value(state).map_or(Value::Null, Value::Int)))
    }

    pub fn column(&self, column: usize, rows: &Rows) -> Result<Vector> {
        let output = &self.aggregation.outputs.iter().find(|own| own.0 == column).expect("the output was wanted").1;
        let argument = output.argument().unwrap_or(0);
        match output {
            Output::Key(key) => {
                let absent = || Vector::constant(self.aggregation.keys[*key].1, Value::Null, rows.count());
                return Ok(self
                    .keys
                    .iter()
                    .position(|own| own == key)
                    .map_or_else(absent, |at| rows.of(&self.groups.keys[at])));
            }
            Output::Joined { key, values } => {
                return Ok(values.take(&simd::map(rows.of(&self.groups.keys[*key]).ints(), |row| row as u32)));
            }
            Output::Set => return Ok(Vector::constant(Kind::Int, Value::Int(self.set as i64), rows.count())),
            Output::CountRows => return Ok(Vector::from_ints(self.ints((Role::Rows, None), rows), None)),
            Output::Count(_) => return Ok(Vector::from_ints(self.counts(argument, rows), None)),
            Output::ExactSum(_) if self.aggregation.arguments[argument].kind == Kind::Bytes => {
                return Ok(self.folded(FoldKind::Sum, argument, rows));
            }
            Output::Statistic(_, statistic) => {
                let result = |state: &[u8]| Moments::read(state).statistic(*statistic).map(float::to_ordered);
                return Ok(self.of_folded(FoldKind::Moments, argument, rows, result));
            }
            Output::Rank { rank, order, descending, .. } => {
                let (canonical, flip) = (order.canonical(), -i64::from(*descending));
                let result =
                    |state: &[u8]| Some(rank.of(folds::words(state).collect(), |value| canonical(value) ^ flip));
                return Ok(self.of_folded(FoldKind::Values, argument, rows, result));
            }
            _ => {}
        }
        let counts = self.counts(argument, rows);
        let ints = |values: Vec<i64>| Values::Int(values.into());
        let values = match *output {
            Output::ExactSum(_) => self.exact_sums(argument, rows),
            Output::ClampedSum(_) => {
                let limit = 10i128.pow(numeric::MAX_PRECISION.into());
                let clamped = |sum: std::result::Result<i128, i64>| {
                    sum.map_or_else(|own| own, |own| own.clamp(-limit, limit) as i64)
                };
                ints(self.sums(argument, rows).map(clamped).collect())
            }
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
                let absent = || Vector::constant(self.aggregation.arguments[argument].kind, Value::Null, rows.count());
                self.lane((Role::Extreme(wanted), Some(argument)), rows).unwrap_or_else(absent).values
            }
            _ => ints(self.ints((Role::Sum, Some(argument)), rows)),
        };
        Ok(Vector { values, nulls: Some(NullBuffer::new(mask::of(&counts, |count| count > 0))) })
    }
}
