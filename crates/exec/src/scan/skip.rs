//! Narrows a scan's morsels with prefix and bloom indexes.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use doric_columns::index::bloom::{self, Filter, Token};
use doric_columns::{BLOCK_ROWS, Chunks, ColumnId, Field, Part, PartReader, Scalar, Test, key};

use super::{Morsel, Scan, Scanning, buckets, prune};
use crate::expr::{Expr, Input, Kernel, TextKernel};
use crate::threads::Worker;
use crate::{Context, Counters, Error, Result};

/// A prefix index that leaves more than one row in this many costs more than it saves.
const USEFUL_NARROWING: usize = 8;

#[derive(Debug, Clone)]
pub struct Skipper {
    /// Its parts are the pieces for the scanned table's. One without a header is absent.
    pub table: usize,
    pub columns: Vec<ColumnId>,
    /// Absent for a prefix index.
    pub bloom: Option<bloom::Shape>,
    pub counters: Arc<Counters>,
}

/// What a stripe must hold for a filter to be true in it.
enum Need {
    Token(Token),
    All(Vec<Need>),
    Any(Vec<Need>),
}

impl Need {
    fn stripes(&self, filter: &Filter) -> doric_columns::Result<u64> {
        let (terms, mut stripes, settled) = match self {
            Self::Token(token) => return filter.stripes(*token),
            Self::All(terms) => (terms, u64::MAX, 0),
            Self::Any(terms) => (terms, 0, u64::MAX),
        };
        for term in terms {
            stripes = if settled == 0 { stripes & term.stripes(filter)? } else { stripes | term.stripes(filter)? };
            if stripes == settled {
                break;
            }
        }
        Ok(stripes)
    }

    fn all(terms: impl Iterator<Item = Self>) -> Option<Self> {
        Some(Vec::from_iter(terms)).filter(|terms| !terms.is_empty()).map(Self::All)
    }
}

/// Applies the ranges on the integers that a morsel's part is sorted by first, reading only a few of those.
fn bisect(scan: &Scan, morsel: &mut Morsel, reader: &PartReader) -> doric_columns::Result<()> {
    let first = morsel.outline.header.as_ref().and_then(|header| header.order.first().copied());
    for filter in std::mem::take(&mut morsel.filters) {
        let test = prune::column_test(&scan.filters[filter]).filter(|own| Some(scan.fields[own.0].id) == first);
        let Some((field, Test::Range { low, high, inside: true })) = test else {
            morsel.filters.push(filter);
            continue;
        };
        let (span, damage) = (morsel.span(), Cell::new(None));
        let value = |row| reader.value(field, row).map_err(|error| damage.set(Some(error))).unwrap_or(Scalar::Null);
        let start = key::partition_point(span.clone(), |row| low > i64::MIN && value(row) < Scalar::Int(low));
        let is_within = |row| value(row) <= Scalar::Int(high);
        // A range that has only a lower end mostly reaches the last row.
        let end = if start < span.end && is_within(span.end - 1) {
            span.end
        } else {
            key::partition_point(start..span.end, is_within)
        };
        damage.into_inner().map_or(Ok(()), Err)?;
        morsel.keep(std::iter::once(start..end));
    }
    Ok(())
}

impl Skipper {
    fn need(&self, shape: bloom::Shape, fields: &[Field], filter: &Expr) -> Option<Need> {
        let indexed = |value: &Expr| Some(fields[value.as_column()?].id).filter(|id| self.columns.contains(id));
        let each = |terms: &[Expr]| terms.iter().map(|term| self.need(shape, fields, term)).collect::<Vec<_>>();
        match filter {
            Expr::And(terms) => Need::all(each(terms).into_iter().flatten()),
            Expr::Or(terms) => each(terms).into_iter().collect::<Option<_>>().map(Need::Any),
            Expr::Like { value, pattern } => match &**value {
                Expr::Call(Kernel::Text(TextKernel::ChangeCase(casing)), text) if casing.lowers_ascii() => {
                    let column = indexed(&text[0])?;
                    let ascii = pattern.literals().flat_map(|literal| literal.split(|byte| !byte.is_ascii()));
                    let grams = Need::all(ascii.flat_map(|own| shape.substring_tokens(column, own)).map(Need::Token))?;
                    Some(Need::Any(vec![grams, Need::Token(Token::of_odd_case(column))]))
                }
                value => {
                    let column = indexed(value)?;
                    Need::all(pattern.literals().flat_map(|own| shape.substring_tokens(column, own)).map(Need::Token))
                }
            },
            _ => fields.iter().enumerate().filter(|own| self.columns.contains(&own.1.id)).find_map(|(at, field)| {
                let tokens = buckets::values(filter, at)?.into_iter().map(|value| Token::of_value(field.id, value));
                Some(Need::Any(tokens.map(Need::Token).collect()))
            }),
        }
    }

    fn keep(&self, morsel: &mut Morsel, rows: impl IntoIterator<Item = Range<usize>>) {
        let before = morsel.count();
        morsel.keep(rows);
        self.counters.rows.add(before - morsel.count());
        self.counters.segments_skipped.add((morsel.count() == 0).into());
    }

    fn by_bloom(&self, context: Context, shape: bloom::Shape, scan: &Scan, morsels: &mut [Morsel]) -> Result<()> {
        let needs = scan.safe_filters().iter().filter_map(|filter| self.need(shape, &scan.fields, filter));
        let Some(need) = Need::all(needs) else { return Ok(()) };
        let pieces = context.server.table(self.table);
        for morsel in morsels.iter_mut().filter(|own| own.is_of_table() && pieces.outline(own.part).header.is_some()) {
            context.server.poll();
            pieces.with_few(morsel.part, &mut |piece, _| {
                let stripes = Filter::open(shape, piece).and_then(|filter| need.stripes(&filter));
                let (stripes, all) = (stripes.map_err(|error| Error::Storage(self.table, error))?, morsel.outline.rows);
                self.keep(
                    morsel,
                    (0..64).filter(|own| stripes >> own & 1 == 1).map(|own| bloom::stripe_rows(own, all)),
                );
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Scans the pieces with the filters on their columns, which the morsels are then spared.
    fn by_prefix(&self, context: Context, scan: &Scan, morsels: &mut [Morsel]) -> Result<()> {
        let is_covered = |filter: &Expr| {
            Expr::columns_of([filter]).into_iter().all(|field| self.columns.contains(&scan.fields[field].id))
        };
        let covered = scan.safe_filters().iter().cloned().enumerate().filter(|own| is_covered(&own.1));
        let (applied, filters): (Vec<usize>, Vec<Expr>) = covered.unzip();
        let (fields, position) = ([&scan.fields[..], &[Field::POSITION]].concat(), scan.fields.len());
        let scan = Scan { table: self.table, fields, filters, ..Scan::default() };
        let (inner, pieces) =
            (Scanning { scan, morsels: Vec::new(), sieves: Vec::new() }, context.server.table(self.table));
        for morsel in
            morsels.iter_mut().filter(|own| own.is_of_table() && own.filters.iter().any(|own| applied.contains(own)))
        {
            let Some(piece) = Some(pieces.outline(morsel.part)).filter(|own| own.header.is_some()) else { continue };
            let (mut entries, mut rows) = (inner.scan.morsel(morsel.part, piece), Vec::new());
            if entries.count() > morsel.count() / USEFUL_NARROWING + 2 * BLOCK_ROWS {
                continue;
            }
            let mut collect = |input: &Input| {
                input.column(position).map(|own| rows.extend(own.ints().iter().map(|&row| row as usize)))
            };
            let (worker, is_needed) = (Worker::Backend(context.server), entries.count() > 0);
            let mut search = |piece: &Part, chunks: &Chunks| {
                piece.read_with(chunks, &inner.scan.fields, |reader| {
                    bisect(&inner.scan, &mut entries, reader).map_err(|error| inner.scan.damage(error))?;
                    inner.with_selected(&entries, reader, None, None, |rows, filters| {
                        let filtered = |input: &Input| input.filtered(filters.iter().copied(), &mut collect);
                        inner.scan.with_fields(&entries, (piece, reader), &[], rows, worker, filtered)
                    })
                })
            };
            context.server.poll();
            is_needed.then(|| pieces.with_few(morsel.part, &mut search)).transpose()?;
            rows.sort_unstable();
            morsel.filters.retain(|filter| !applied.contains(filter));
            self.keep(morsel, rows.into_iter().map(|row| row..row.saturating_add(1)));
        }
        Ok(())
    }

    pub(super) fn narrow(&self, context: Context, scan: &Scan, morsels: &mut Vec<Morsel>) -> Result<()> {
        match self.bloom {
            Some(shape) => self.by_bloom(context, shape, scan, morsels)?,
            None => self.by_prefix(context, scan, morsels)?,
        }
        morsels.retain(|morsel| morsel.count() > 0);
        Ok(())
    }
}
