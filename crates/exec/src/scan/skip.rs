//! Narrows a scan's morsels with prefix and bloom indexes.

use std::sync::Arc;

use doric_columns::index::bloom::{self, Filter, Token};
use doric_columns::mask::Mask;
use doric_columns::{BLOCK_ROWS, ColumnId, Error as Damage, Field};

use super::{Morsel, Scan, Scanning, buckets};
use crate::expr::{Expr, Kernel, TextKernel};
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

    fn keep(&self, morsel: &mut Morsel, rows: Mask) {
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
            let stripes = Filter::open(shape, &pieces.open(morsel.part)).and_then(|filter| need.stripes(&filter));
            let stripes = stripes.map_err(|error| Error::Storage(self.table, error))?;
            if stripes != u64::MAX {
                let all = morsel.outline.rows;
                let mut rows = Mask::repeat(false, if stripes == 0 { 0 } else { all });
                (0..64)
                    .filter(|own| stripes >> own & 1 == 1)
                    .for_each(|own| rows[bloom::stripe_rows(own, all)].fill(true));
                self.keep(morsel, rows);
            }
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
        let (mut inner, pieces) =
            (Scanning { scan, morsels: Vec::new(), sieves: Vec::new() }, context.server.table(self.table));
        for morsel in
            morsels.iter_mut().filter(|own| own.is_of_table() && own.filters.iter().any(|own| applied.contains(own)))
        {
            let Some(piece) = Some(pieces.outline(morsel.part)).filter(|own| own.header.is_some()) else { continue };
            inner.morsels = vec![inner.scan.morsel(morsel.part, piece)];
            let mut rows = Mask::new();
            match inner.morsels[0].count() {
                0 => {}
                count if count > morsel.count() / USEFUL_NARROWING + 2 * BLOCK_ROWS => continue,
                _ => {
                    context.server.poll();
                    let opened = inner.open(context, 0, None, None).expect("nothing narrows it");
                    inner.read(0, &opened, None, None, Worker::Backend(context.server), &mut |input| {
                        rows = Mask::repeat(false, morsel.outline.rows);
                        for &row in input.column(position)?.ints() {
                            let damage =
                                || Error::Storage(self.table, Damage::Malformed("an entry points past its segment"));
                            *rows.get_mut(row as usize).ok_or_else(damage)? = true;
                        }
                        Ok(())
                    })?;
                }
            }
            morsel.filters.retain(|filter| !applied.contains(filter));
            self.keep(morsel, rows);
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
