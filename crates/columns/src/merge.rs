//! Merges rows that have the same key, one after another, as a model prescribes.

use std::cmp::Ordering;

use crate::{Batch, Scalar, Value, Vector, VectorBuilder};

/// Compares two values that are not NULL.
pub type Compare<'a> = Box<dyn Fn(Value, Value) -> Ordering + 'a>;
/// Adds two values that are not NULL.
pub type Add<'a> = Box<dyn Fn(Value, Value) -> Scalar + 'a>;

/// How a column of the stored row meets that of an arriving row.
pub enum Rule<'a> {
    /// Keeps the stored value, as key columns do.
    Keep,
    Replace,
    ReplaceIfNotNull,
    /// Replaces it by a value that compares to it in this way: `Less` for a minimum.
    Extreme(Ordering, Compare<'a>),
    Sum(Add<'a>),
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

    /// Drops each row whose sequence value is below that of the row that it would replace. NULL is lowest.
    pub fn without_late_rows(&self, sequence: &Vector, compare: &Compare) -> Self {
        let mut kept = Self::default();
        for group in self.iter() {
            let mut latest = Value::Null;
            kept.push(group.iter().copied().filter(|&row| {
                let value = sequence.get(row as usize);
                let wins = latest == Value::Null || (value != Value::Null && compare(value, latest).is_ge());
                latest = if wins { value } else { latest };
                wins
            }));
        }
        kept
    }
}

/// Which states of a key's row to return.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum States {
    /// One row per key.
    Final,
    /// The row as it stands after each of [`Groups::rows`].
    Every,
}

pub fn merge(batch: &Batch, groups: &Groups, rules: &[Rule], states: States) -> Batch {
    let rows = if states == States::Final { groups.ends.len() } else { groups.rows.len() };
    let column = |(column, rule): (&Vector, &Rule)| match rule {
        Rule::Keep => choose(column, groups, states, |_, _| false),
        Rule::Replace => choose(column, groups, states, |_, _| true),
        Rule::ReplaceIfNotNull => choose(column, groups, states, |arriving, _| !column.is_null(arriving)),
        Rule::Extreme(wanted, compare) => {
            choose(column, groups, states, |arriving, stored| match (column.get(arriving), column.get(stored)) {
                (Value::Null, _) => false,
                (_, Value::Null) => true,
                (arriving, stored) => compare(arriving, stored) == *wanted,
            })
        }
        Rule::Sum(add) => sum(column, groups, states, add),
    };
    Batch { rows, columns: batch.columns.iter().zip(rules).map(column).collect() }
}

fn choose(column: &Vector, groups: &Groups, states: States, replaces: impl Fn(usize, usize) -> bool) -> Vector {
    let mut chosen = Vec::with_capacity(groups.ends.len());
    for group in groups.iter() {
        let mut stored = group[0];
        for &arriving in &group[1..] {
            chosen.extend((states == States::Every).then_some(stored));
            stored = if replaces(arriving as usize, stored as usize) { arriving } else { stored };
        }
        chosen.push(stored);
    }
    column.take(&chosen)
}

fn sum(column: &Vector, groups: &Groups, states: States, add: &Add) -> Vector {
    let mut sums = VectorBuilder::new(column.storage_kind());
    for group in groups.iter() {
        let mut total = column.get(group[0] as usize).to_scalar();
        for &arriving in &group[1..] {
            if states == States::Every {
                sums.push(total.as_value());
            }
            total = match (total.as_value(), column.get(arriving as usize)) {
                (_, Value::Null) => total,
                (Value::Null, arriving) => arriving.to_scalar(),
                (stored, arriving) => add(stored, arriving),
            };
        }
        sums.push(total.as_value());
    }
    sums.finish()
}
