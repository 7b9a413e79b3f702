//! Guesses at a column's NULLs, distinct values and range from a few segment headers and windows of neighbouring rows.
//!
//! Neighbours are what can be read cheaply. Where the windows resemble each other they pass for a random sample, and
//! where they do not, the column follows the order of storage and each stands for its own stretch of the table.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;

use crate::segment::Summary;
use crate::{Value, Vector};

/// The parts that a column's range is cut into, and the values of each window that decide where.
const BINS: usize = 16;
const VALUES_PER_WINDOW: usize = 128;

/// What a segment's header says of the column.
#[derive(Debug, Clone)]
pub struct Outline {
    pub rows: u32,
    pub nulls: u32,
    pub summary: Summary,
}

/// What has been seen of a column. Both lists are spread evenly over the table, and either may be empty.
#[derive(Debug, Default)]
pub struct Sample {
    pub outlines: Vec<Outline>,
    pub windows: Vec<Vector>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Estimate {
    pub null_share: f64,
    pub distinct: Option<f64>,
    /// For a column of integers, values with about as many rows between each two, from the least to the greatest.
    pub bounds: Vec<i64>,
}

/// How often the values of the windows repeat.
#[derive(Default)]
struct Repeats {
    values: f64,
    distinct: f64,
    /// The values that occur once.
    single: f64,
    /// The times that a value is met again in its window, and that one is met in a further window.
    within: f64,
    across: f64,
}

impl Repeats {
    fn of(windows: &[Vector]) -> Self {
        // A value's hash, with its window in the lowest byte.
        let (hasher, mut seen) = (FixedState::default(), Vec::with_capacity(windows.iter().map(Vector::rows).sum()));
        for (window, at) in windows.iter().zip(0..=u8::MAX) {
            let values = window.iter().filter(|value| *value != Value::Null);
            seen.extend(values.map(|value| hasher.hash_one(value) << 8 | u64::from(at)));
        }
        seen.sort_unstable();
        let mut repeats = Self { values: seen.len() as f64, ..Self::default() };
        for equal in seen.chunk_by(|a, b| a >> 8 == b >> 8) {
            let windows = equal.chunk_by(|a, b| a == b).count();
            repeats.distinct += 1.0;
            repeats.single += f64::from(equal.len() == 1);
            repeats.within += (equal.len() - windows) as f64;
            repeats.across += (windows - 1) as f64;
        }
        repeats
    }

    /// Whether values repeat among neighbours, and seldom anywhere else.
    fn are_local(&self, windows: usize) -> bool {
        windows > 1 && self.across * 4.0 < self.within.min(self.distinct)
    }
}

impl Sample {
    fn null_share(&self) -> Option<f64> {
        let of_window = |window: &Vector| (window.rows(), window.some_nulls().map_or(0, |nulls| nulls.null_count()));
        let of_outline = |outline: &Outline| (outline.rows as usize, outline.nulls as usize);
        let all = self.outlines.iter().map(of_outline).chain(self.windows.iter().map(of_window));
        let (rows, nulls) = all.fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        (rows > 0).then(|| nulls as f64 / rows as f64)
    }

    fn range(&self) -> Option<(i64, i64)> {
        let ints = self.windows.iter().filter(|window| window.storage_kind() != crate::Kind::Bytes);
        let summaries = self.outlines.iter().map(|outline| outline.summary.clone()).chain(ints.map(Summary::of));
        let ranges =
            summaries.filter_map(|own| if let Summary::Ints { min, max, .. } = own { Some((min, max)) } else { None });
        ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The number of values that segments start with. If all that were seen differ, so will the others, and if the
    /// column has a `narrow` range, that is taken to be full.
    fn distinct_starts(&self, rows: f64, narrow: Option<f64>) -> f64 {
        let starts = self.outlines.iter().map(|outline| match &outline.summary {
            Summary::Ints { min, .. } => Value::Int(*min),
            Summary::Strings { min, .. } => Value::Bytes(min),
            Summary::Empty => Value::Null,
        });
        let (count, seen) = (starts.collect::<HashSet<_>>().len(), self.outlines.iter().map(|own| f64::from(own.rows)));
        match count > 1 && count == self.outlines.len() {
            true => narrow.unwrap_or(count as f64 * (rows / seen.sum::<f64>()).max(1.0)),
            false => count as f64,
        }
    }

    fn distinct(&self, rows: f64, present: f64, width: Option<f64>) -> Option<f64> {
        let repeats = Repeats::of(&self.windows);
        let (Repeats { values, distinct, single, .. }, windows) = (&repeats, self.windows.len());
        let share = (*values > 0.0).then(|| (values / present).min(1.0))?;
        Some(if repeats.are_local(windows) {
            // Each window starts with a value; only the changes within it tell how fast new ones come.
            let too_slow_to_see = width.filter(|width| width * share < 3.0);
            (distinct + (distinct - windows as f64).max(0.0) * (1.0 / share - 1.0))
                .max(self.distinct_starts(rows, too_slow_to_see))
        } else {
            // Haas and Stokes's first-order jackknife, as in ANALYZE.
            distinct / (1.0 - (1.0 - share) * single / values)
        })
    }

    /// The values that cut the windows into equal parts, if the windows agree on where the middle is.
    fn quantiles(&self) -> Option<Vec<i64>> {
        let sorted = |window: &Vector| {
            let rows = (0..window.rows()).step_by(window.rows().div_ceil(VALUES_PER_WINDOW).max(1));
            let mut ints: Vec<i64> = rows.filter(|&row| !window.is_null(row)).map(|row| window.ints()[row]).collect();
            ints.sort_unstable();
            Some(ints).filter(|ints| ints.len() >= BINS)
        };
        let windows: Vec<Vec<i64>> = self.windows.iter().map(sorted).collect::<Option<_>>()?;
        let mut all = windows.concat();
        all.sort_unstable();
        let middle = all.get(all.len() / 2)?;
        let agree = windows.iter().all(|own| (own[own.len() / 4]..=own[own.len() * 3 / 4]).contains(middle));
        agree.then(|| (1..BINS).map(|bin| all[all.len() * bin / BINS]).collect())
    }

    /// For a table of so many rows. `None` if none was seen.
    pub fn estimate(&self, rows: f64) -> Option<Estimate> {
        let (null_share, range) = (self.null_share()?, self.range());
        let (present, width) = (rows * (1.0 - null_share), range.map(|(min, max)| max.abs_diff(min) as f64 + 1.0));
        // Without windows, a narrow range is taken to be full.
        let distinct = self.distinct(rows, present, width).or(width.filter(|&width| width <= present));
        let bounds = range.map(|(min, max)| [vec![min], self.quantiles().unwrap_or_default(), vec![max]].concat());
        Some(Estimate {
            null_share,
            distinct: distinct.map(|count| count.min(width.unwrap_or(count)).min(present).max(1.0)),
            bounds: bounds.unwrap_or_default(),
        })
    }
}
