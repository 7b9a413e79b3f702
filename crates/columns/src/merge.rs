//! Merges rows that have the same key, one after another, as a model prescribes.

use std::cell::{LazyCell, OnceCell};
use std::cmp::Ordering;

use crate::{Batch, Scalar, Value, Vector, VectorBuilder, numeric};

/// Compares two values that are not NULL.
pub type Compare<'a> = Box<dyn Fn(Value, Value) -> Ordering + 'a>;
/// Adds two values that are not NULL.
pub type Add<'a> = Box<dyn Fn(Value, Value) -> Scalar + 'a>;

/// How a column of the stored row meets that of an arriving row.
pub enum Rule<'a> {
    /// Keeps the stored value, as key columns do.
    Keep,
    Replace,
    /// Takes the value of the arriving rows that pass this test.
    ReplaceWhere(Box<dyn Fn(u32) -> bool + 'a>),
    ReplaceIfNotNull,
    /// Replaces it by a value that compares to it in this way: `Less` for a minimum.
    Extreme(Ordering, Compare<'a>),
    /// The function is not needed for integers whose sum is closer to zero than the limit.
    Sum(u64, Add<'a>),
}

/// Rows of a batch in groups: by run, or by key and within a key in order of arrival.
#[derive(Debug, Default, Clone)]
pub struct Groups {
    pub rows: Vec<u32>,
    /// Where each group's rows end in `rows`.
    pub ends: Vec<u32>,
}

impl Groups {
    pub fn one(rows: Vec<u32>) -> Self {
        Self { ends: vec![rows.len() as u32], rows }
    }

    pub fn with_room_for(groups: usize) -> Self {
        Self { rows: Vec::with_capacity(2 * groups), ends: Vec::with_capacity(groups) }
    }

    /// Groups the sorted `rows`, given whether two neighbours have the same key.
    pub fn of_sorted(rows: Vec<u32>, same: impl Fn(usize, usize) -> bool) -> Self {
        let ends_here = |&end: &usize| end == rows.len() || !same(rows[end - 1] as usize, rows[end] as usize);
        let ends = (1..=rows.len()).filter(ends_here).map(|end| end as u32).collect();
        Self { rows, ends }
    }

    pub fn push(&mut self, rows: impl IntoIterator<Item = u32>) {
        self.rows.extend(rows);
        self.ends.push(self.rows.len() as u32);
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.rows[start as usize..end as usize])
    }
}

/// One column of the rows that are merged. The arriving ones are numbered from zero, and the stored ones go on.
pub struct Sides {
    /// The arriving rows, and then any stored ones.
    pub parts: Vec<Vector>,
    whole: OnceCell<Vector>,
}

impl Sides {
    pub fn new(arriving: Vector) -> Self {
        Self { parts: vec![arriving], whole: OnceCell::new() }
    }

    pub fn whole(&self) -> &Vector {
        match &self.parts[..] {
            [only] => only,
            parts => self.whole.get_or_init(|| Vector::concat(parts[0].storage_kind(), parts)),
        }
    }

    fn take(&self, choice: &Choice) -> Vector {
        let (arrived, rows) = (self.parts[0].rows() as u32, &choice.rows);
        let stored = || match &self.parts[1..] {
            [only] => only.clone(),
            parts => Vector::concat(parts[0].storage_kind(), parts),
        };
        let (least, most) = choice.bounds;
        let (side, skipped) = match least >= arrived && !rows.is_empty() {
            true => (stored(), arrived),
            false => (if most < arrived { &self.parts[0] } else { self.whole() }.clone(), 0),
        };
        match (choice.is_consecutive && side.rows() == rows.len(), skipped) {
            (true, _) => side,
            (_, 0) => side.take(rows),
            _ => side.take(&rows.iter().map(|row| row - skipped).collect::<Vec<_>>()),
        }
    }
}

/// The row that each value of a merged column comes from.
struct Choice {
    rows: Vec<u32>,
    bounds: (u32, u32),
    is_consecutive: bool,
}

/// Which states of a key's row to return.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum States {
    /// One row per key.
    Final,
    /// The row as it stands after each arrival.
    Every,
}

struct Walk<'a> {
    groups: &'a Groups,
    states: States,
    arrived: u32,
}

impl Walk<'_> {
    /// Shows `keep` each wanted state, which starts as `first` of a group's first row.
    #[inline(always)]
    fn fold<S>(&self, first: impl Fn(u32) -> S, next: impl Fn(S, u32) -> S, mut keep: impl FnMut(&S)) {
        for group in self.groups.iter() {
            let mut state = first(group[0]);
            for pair in group.windows(2) {
                if self.states == States::Every && pair[0] < self.arrived {
                    keep(&state);
                }
                state = next(state, pair[1]);
            }
            keep(&state);
        }
    }

    fn choose(&self, replaces: impl Fn(u32, u32) -> bool) -> Choice {
        let mut rows = Vec::with_capacity(self.groups.ends.len());
        self.fold(|row| row, |stored, row| if replaces(row, stored) { row } else { stored }, |&row| rows.push(row));
        let bounds = rows.iter().fold((u32::MAX, 0), |(least, most), &row| (least.min(row), most.max(row)));
        Choice { bounds, is_consecutive: rows.is_sorted_by(|a, b| a + 1 == *b), rows }
    }

    fn sum(&self, column: &Vector, limit: u64, add: &Add) -> Vector {
        let mut sums = VectorBuilder::new(column.storage_kind());
        let fits = |a: i64, b: i64| {
            !numeric::is_special(a)
                && !numeric::is_special(b)
                && a.checked_add(b).is_some_and(|sum| sum.unsigned_abs() < limit)
        };
        let next = |total: Scalar, row: u32| match (total.as_value(), column.get(row as usize)) {
            (Value::Int(a), Value::Int(b)) if fits(a, b) => Scalar::Int(a + b),
            (_, Value::Null) => total,
            (Value::Null, arriving) => arriving.to_scalar(),
            (stored, arriving) => add(stored, arriving),
        };
        self.fold(|row| column.get(row as usize).to_scalar(), next, |total| sums.push(total.as_value()));
        sums.finish()
    }
}

/// Each group ends with an arriving row. A column whose rule is `Replace` needs no stored values.
pub fn merge(columns: &[Sides], groups: &Groups, rules: &[Rule], states: States) -> Batch {
    let walk = Walk { groups, states, arrived: columns[0].parts[0].rows() as u32 };
    let (first, last) = (LazyCell::new(|| walk.choose(|_, _| false)), LazyCell::new(|| walk.choose(|_, _| true)));
    let column = |(sides, rule): (&Sides, &Rule)| match rule {
        Rule::Keep => sides.take(&first),
        Rule::Replace => sides.take(&last),
        Rule::ReplaceWhere(is_given) => sides.take(&walk.choose(|arriving, _| is_given(arriving))),
        Rule::ReplaceIfNotNull => sides.take(&walk.choose(|arriving, _| !sides.parts[0].is_null(arriving as usize))),
        Rule::Extreme(wanted, compare) => {
            let value = |row: u32| sides.whole().get(row as usize);
            sides.take(&walk.choose(|arriving, stored| match (value(arriving), value(stored)) {
                (Value::Null, _) => false,
                (_, Value::Null) => true,
                (arriving, stored) => compare(arriving, stored) == *wanted,
            }))
        }
        Rule::Sum(limit, add) => walk.sum(sides.whole(), *limit, add),
    };
    let columns: Vec<Vector> = columns.iter().zip(rules).map(column).collect();
    Batch { rows: columns[0].rows(), columns }
}
