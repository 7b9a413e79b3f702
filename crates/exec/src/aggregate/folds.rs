//! The states that do not fit one integer. Between stages each is a byte string, and so is a single row's share.

use doric_columns::{Value, float};

use crate::expr::number::Number;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FoldKind {
    /// Takes the bytes of `numeric`s.
    Sum,
    /// Takes one or two floats.
    Moments,
    /// Takes integers, and keeps them all.
    Values,
}

#[derive(Debug, Clone)]
pub(super) enum Fold {
    Sum(Number),
    Moments(Moments),
    Values(Vec<u8>),
}

/// The count, the sums of X and Y, and the sums of the products of their deviations: XX, YY and XY.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moments {
    count: f64,
    sums: [f64; 2],
    products: [f64; 3],
}

/// What is computed from floats. A single argument is X.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    Variance {
        sample: bool,
        root: bool,
    },
    Covariance {
        sample: bool,
    },
    Correlation,
    Determination,
    Slope,
    Intercept,
    /// Of X or Y.
    Mean(usize),
    /// XX, YY or XY.
    Products(usize),
}

const FACTORS: [(usize, usize); 3] = [(0, 0), (1, 1), (0, 1)];

pub(super) fn words(bytes: &[u8]) -> impl Iterator<Item = i64> {
    bytes.as_chunks().0.iter().map(|word| i64::from_le_bytes(*word))
}

impl Moments {
    pub fn read(bytes: &[u8]) -> Self {
        let mut floats = words(bytes).map(float::from_ordered);
        let [a, b, c, d, e, f] = std::array::from_fn(|_| floats.next().unwrap_or(0.0));
        if bytes.len() > 16 {
            return Self { count: a, sums: [b, c], products: [d, e, f] };
        }
        let product =
            |(i, j): (usize, usize)| if [a, b][i].is_finite() && [a, b][j].is_finite() { 0.0 } else { f64::NAN };
        Self { count: 1.0, sums: [0.0 + a, 0.0 + b], products: FACTORS.map(product) }
    }

    /// By the formulas of PostgreSQL's serial plans for one more row, and of its parallel plans for more.
    fn merged(self, other: Self) -> Result<Self> {
        let (count, sums) = (self.count + other.count, [0, 1].map(|at| self.sums[at] + other.sums[at]));
        let gain = |(i, j): (usize, usize)| {
            let distance = |at: usize| other.sums[at] * count - sums[at];
            let between_means = |at: usize| self.sums[at] / self.count - other.sums[at] / other.count;
            match other.count == 1.0 {
                true => distance(i) * distance(j) / (count * self.count),
                false => self.count * other.count * between_means(i) * between_means(j) / count,
            }
        };
        let products = [0, 1, 2].map(|at| self.products[at] + other.products[at] + gain(FACTORS[at]));
        let was_finite = |at: usize| self.sums[at].is_finite() && other.sums[at].is_finite();
        let overflows = (0..2).any(|at| sums[at].is_infinite() && was_finite(at))
            || products.iter().zip(FACTORS).any(|(own, (i, j))| own.is_infinite() && was_finite(i) && was_finite(j));
        if overflows { Err(Error::FloatOverflow) } else { Ok(Self { count, sums, products }) }
    }

    pub fn statistic(self, statistic: Statistic) -> Option<f64> {
        let Self { count, sums: [x, y], products: [xx, yy, xy] } = self;
        let mean = |total: f64, sample: bool| (count > f64::from(sample)).then(|| total / (count - f64::from(sample)));
        match statistic {
            Statistic::Variance { sample, root } => mean(xx, sample).map(|own| if root { own.sqrt() } else { own }),
            Statistic::Covariance { sample } => mean(xy, sample),
            Statistic::Correlation => (xx != 0.0 && yy != 0.0).then(|| xy / (xx * yy).sqrt()),
            Statistic::Determination => (xx != 0.0).then(|| if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) }),
            Statistic::Slope => (xx != 0.0).then(|| xy / xx),
            Statistic::Intercept => (xx != 0.0).then(|| (y - x * xy / xx) / count),
            Statistic::Mean(at) => Some(self.sums[at] / count),
            Statistic::Products(at) => Some(self.products[at]),
        }
    }
}

impl Fold {
    pub fn absorb(state: &mut Option<Self>, kind: FoldKind, bytes: &[u8]) -> Result<()> {
        let number = || Number::of(Value::Bytes(bytes), 0);
        *state = Some(match (state.take(), kind) {
            (None, FoldKind::Sum) => Self::Sum(number()),
            (None, FoldKind::Moments) => Self::Moments(Moments::read(bytes)),
            (None, FoldKind::Values) => Self::Values(bytes.to_vec()),
            (Some(Self::Sum(sum)), _) => Self::Sum(sum.add(number())),
            (Some(Self::Moments(own)), _) => Self::Moments(own.merged(Moments::read(bytes))?),
            (Some(Self::Values(mut values)), _) => {
                values.extend_from_slice(bytes);
                Self::Values(values)
            }
        });
        Ok(())
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Sum(sum) => sum.write(&mut bytes)?,
            Self::Moments(Moments { count, sums, products }) => {
                bytes.extend(
                    [count].iter().chain(&sums).chain(&products).flat_map(|&own| float::to_ordered(own).to_le_bytes()),
                );
            }
            Self::Values(values) => bytes = values,
        }
        Ok(bytes)
    }
}

/// What is computed from all of a group's values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rank {
    /// A fraction from 0 to 1, and for floats whether to interpolate.
    Percentile {
        fraction: f64,
        is_continuous: bool,
    },
    Mode,
}

impl Rank {
    /// There is at least one value. Their order is that of what `key` gives for each.
    pub(super) fn of(self, mut values: Vec<i64>, key: impl Fn(i64) -> i64) -> i64 {
        let Self::Percentile { fraction, is_continuous } = self else {
            values.sort_unstable_by_key(|&value| key(value));
            return values
                .chunk_by(|&a, &b| key(a) == key(b))
                .rev()
                .max_by_key(|run| run.len())
                .map_or(0, |run| run[0]);
        };
        let count = values.len() as f64;
        let place = if is_continuous { fraction * (count - 1.0) } else { ((fraction * count).ceil() - 1.0).max(0.0) };
        let (_, &mut low, later) = values.select_nth_unstable_by_key(place as usize, |&value| key(value));
        let high = later.iter().copied().filter(|_| place.fract() > 0.0).min_by_key(|&value| key(value));
        high.map_or(low, |high| {
            let [low, high] = [low, high].map(float::from_ordered);
            float::to_ordered(low + place.fract() * (high - low))
        })
    }
}
