//! Decides filters from a segment's header: its bounds and its prefix index.

use doric_columns::segment::{Column, Header, KeyBounds, Summary};
use doric_columns::{Field, Scalar, Test, Value};

use super::{Morsel, Scan};
use crate::expr::Expr;
use crate::{Context, Counters, Outline};

/// The results that a filter may have on the rows of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Possible {
    yes: bool,
    no: bool,
    null: bool,
}

impl Possible {
    const ANY: Self = Self { yes: true, no: true, null: true };
    const ALWAYS: Self = Self { yes: true, no: false, null: false };

    fn negated(self) -> Self {
        Self { yes: self.no, no: self.yes, null: self.null }
    }

    fn and(self, other: Self) -> Self {
        Self { yes: self.yes && other.yes, no: self.no || other.no, null: self.null || other.null }
    }
}

/// The filter as a test of one column's encoded data, if it is one.
pub(super) fn column_test(filter: &Expr) -> Option<(usize, Test<'_>)> {
    let (wanted, filter) = if let Expr::Not(inner) = filter { (false, &**inner) } else { (true, filter) };
    let (value, test) = match filter {
        Expr::Column(_) => (filter, Test::Range { low: 0, high: 0, inside: !wanted }),
        Expr::InRange { value, low, high } => (&**value, Test::Range { low: *low, high: *high, inside: wanted }),
        Expr::IsNull(value) => (&**value, if wanted { Test::IsNull } else { Test::IsNotNull }),
        Expr::InSet { value, set } => match &set[..] {
            [Scalar::Bytes(only)] => (&**value, Test::Bytes { value: only, equal: wanted }),
            _ => return None,
        },
        _ => return None,
    };
    if let Expr::Column(field) = value { Some((*field, test)) } else { None }
}

fn in_range(summary: &Summary, low: i64, high: i64) -> (bool, bool) {
    match *summary {
        Summary::Ints { min, max, .. } => (low.max(min) <= high.min(max), min < low || high < max),
        _ => (true, true),
    }
}

pub(super) fn may_be_in_range(field: &Field, outline: &Outline, low: i64, high: i64) -> bool {
    let column = outline.header.as_ref().and_then(|header| header.summarized(field));
    column.is_none_or(|column| column.summary != Summary::Empty && in_range(&column.summary, low, high).0)
}

/// Whether a value that is not NULL may pass a test of one column, and whether one may fail it.
fn outcomes(test: &Expr, column: &Column) -> (bool, bool) {
    match (test, &column.summary) {
        (_, Summary::Empty) => (false, false),
        (Expr::InRange { low, high, .. }, summary) => in_range(summary, *low, *high),
        (Expr::InSet { set, .. }, &Summary::Ints { min, max, .. }) => {
            let first = set.partition_point(|member| *member < Scalar::Int(min));
            let any = set.get(first).is_some_and(|member| *member <= Scalar::Int(max));
            (any, !any || min < max)
        }
        (Expr::InSet { set, .. }, summary) => {
            (set.iter().any(|member| matches!(member, Scalar::Bytes(bytes) if summary.may_start_with(bytes))), true)
        }
        (Expr::Like { pattern, .. }, summary) => (summary.may_start_with(pattern.prefix()), true),
        (Expr::Column(_), summary) => (in_range(summary, 0, 0).1, in_range(summary, 0, 0).0),
        _ => (true, true),
    }
}

impl Scan {
    /// The morsels for the parts that may have rows that pass.
    pub(super) fn morsels(&self, context: Context, counters: &Counters) -> Vec<Morsel> {
        // Skipping rows on a later filter would hide the errors that an earlier one raises on them.
        let safe = &self.filters[..self.filters.iter().take_while(|filter| !filter.can_fail()).count()];
        let table = context.server.table(self.table);
        let morsel = |part: usize| {
            let outline = table.outline(part);
            let (mut rows, mut filters): (_, Vec<usize>) = (0..outline.rows, (0..self.filters.len()).collect());
            if let Some(header) = &outline.header {
                let possible: Vec<Possible> = safe.iter().map(|filter| self.possible(filter, header)).collect();
                filters.retain(|&filter| possible.get(filter) != Some(&Possible::ALWAYS));
                rows =
                    if possible.iter().all(|possible| possible.yes) { self.rows_by_prefix(safe, header) } else { 0..0 };
                match rows.len() {
                    0 => counters.segments_skipped.add(1),
                    kept => counters.rows_skipped_by_prefix.add(outline.rows - kept),
                }
            }
            (!rows.is_empty()).then_some(Morsel { part, outline, rows, filters })
        };
        (0..table.parts()).filter_map(morsel).collect()
    }

    fn possible(&self, filter: &Expr, header: &Header) -> Possible {
        let stored =
            |value: &Expr| if let Expr::Column(field) = value { header.summarized(&self.fields[*field]) } else { None };
        let of_value = |value: &Expr| {
            stored(value).map_or(Possible::ANY, |column| {
                let (yes, no) = outcomes(filter, column);
                Possible { yes, no, null: column.nulls > 0 }
            })
        };
        let each =
            |terms: &'_ [Expr]| terms.iter().map(|term| self.possible(term, header)).collect::<Vec<_>>().into_iter();
        match filter {
            Expr::Const(_, value) => {
                Possible { yes: *value == Scalar::Int(1), no: *value == Scalar::Int(0), null: *value == Scalar::Null }
            }
            Expr::Column(_) => of_value(filter),
            Expr::InRange { value, .. } | Expr::InSet { value, .. } | Expr::Like { value, .. } => of_value(value),
            Expr::IsNull(value) => stored(value).map_or(Possible::ANY, |column| Possible {
                yes: column.nulls > 0,
                no: column.nulls < header.rows,
                null: false,
            }),
            Expr::Not(inner) => self.possible(inner, header).negated(),
            Expr::And(terms) => each(terms).fold(Possible::ALWAYS, Possible::and),
            Expr::Or(terms) => each(terms).map(Possible::negated).fold(Possible::ALWAYS, Possible::and).negated(),
            _ => Possible::ANY,
        }
    }

    /// The rows whose keys can satisfy equalities on the leading key columns and a range on the next. None
    /// can in another bucket.
    fn rows_by_prefix(&self, filters: &[Expr], header: &Header) -> std::ops::Range<usize> {
        if !super::buckets::may_pass(&self.fields, filters, header) {
            return 0..0;
        }
        let (mut low, mut high) = (Vec::new(), Vec::new());
        for id in &header.order {
            let is_key = |value: &Expr| matches!(value, Expr::Column(field) if self.fields[*field].id == *id && header.summarized(&self.fields[*field]).is_some());
            let limits = filters.iter().filter_map(|filter| match filter {
                Expr::InRange { value, low, high } if is_key(value) => Some((Value::Int(*low), Value::Int(*high))),
                Expr::InSet { value, set } if is_key(value) => Some((set.first()?.as_value(), set.last()?.as_value())),
                Expr::Like { value, pattern } if is_key(value) => {
                    Some((Value::Bytes(pattern.prefix()), Value::Bytes(pattern.prefix())))
                }
                Expr::IsNull(value) if is_key(value) => Some((Value::Null, Value::Null)),
                _ => None,
            });
            // Integer ranges intersect; of limits on strings, where one may be a prefix, any one is right.
            let Some((least, most)) = limits.reduce(|a, b| match (a, b) {
                ((Value::Int(_), _), (Value::Int(_), _)) => (a.0.max(b.0), a.1.min(b.1)),
                _ => a,
            }) else {
                break;
            };
            low.push(least);
            high.push(most);
            if least != most {
                break;
            }
        }
        match low.is_empty() {
            true => 0..header.rows as usize,
            false => header.prefixes.narrow(&KeyBounds::new(low.into_iter(), high.into_iter()), header.rows as usize),
        }
    }
}
