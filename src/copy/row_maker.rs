//! Makes rows of the named table from a source's batches, which may lack columns.

use std::ptr::null_mut;

use doric_columns::{Batch, Scalar, Vector};
use pgrx::pg_sys;

use super::source::Source;
use crate::datum::{Codec, SlotFiller};
use crate::pg::memory::Context;
use crate::pg::relation::{Column, Relation};
use crate::pg::slot::Slot;

/// The most that defaults add to a batch at once.
const ADDED_BYTES: usize = 1 << 20;

/// Where a column's values come from.
enum Origin {
    /// A place in the source's batches.
    Given(usize),
    Default(*mut pg_sys::ExprState),
    Null,
}

struct Domain {
    column: i16,
    oid: pg_sys::Oid,
    /// PostgreSQL's, for the constraints.
    cache: *mut std::ffi::c_void,
}

pub struct RowMaker {
    context: *mut pg_sys::ExprContext,
    /// Each of the table's columns.
    columns: Vec<(i16, Codec, Origin)>,
    filler: SlotFiller,
    /// Those with constraints, among the given columns.
    domains: Vec<Domain>,
    /// Whether PostgreSQL has anything to do for each row.
    needs_rows: bool,
    /// For each column, the value that it has if it is not given.
    constants: Option<Vec<Scalar>>,
}

pub fn is_checked_domain(column: Column) -> bool {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::DomainHasConstraints(column.0.atttypid) }
}

impl RowMaker {
    /// The current memory context and `context` are those of an executor that outlives the result.
    pub fn new(table: Relation, source: &dyn Source, context: *mut pg_sys::ExprContext) -> Self {
        let (given, late, descriptor) = (source.columns(), source.late_columns(), table.descriptor());
        let mut needs_rows = !late.is_empty();
        let mut origin = |column: Column| match given.iter().position(|&own| own == column.number()) {
            Some(place) => Origin::Given(place),
            None if column.0.attgenerated != 0 || late.contains(&column.number()) => Origin::Null,
            // SAFETY: the table is open and has the column.
            None => unsafe {
                let default = pg_sys::build_column_default(table.raw(), column.number().into());
                if default.is_null() {
                    return Origin::Null;
                }
                let default = pg_sys::expression_planner(default.cast());
                needs_rows |= pg_sys::contain_volatile_functions(default.cast());
                Origin::Default(pg_sys::ExecInitExpr(default, null_mut()))
            },
        };
        let columns = descriptor.columns().map(|own| (own.number(), Codec::of(own.data_type()), origin(own))).collect();
        let given = || given.iter().map(|&number| descriptor.column(number).expect("a source gives live columns"));
        let filler = SlotFiller::new(given().map(|own| (own.number() as usize - 1, Codec::of(own.data_type()))));
        let domain = |column: Column| Domain { column: column.number(), oid: column.0.atttypid, cache: null_mut() };
        let domains: Vec<_> = given().filter(|&column| is_checked_domain(column)).map(domain).collect();
        Self { context, columns, filler, needs_rows: needs_rows || !domains.is_empty(), domains, constants: None }
    }

    /// Some rows from `first` on, with all the table's columns. `None` if they must be made one by one.
    pub fn widen(&mut self, batch: &Batch, first: usize) -> Option<Batch> {
        if self.needs_rows {
            return None;
        }
        let constants = self.constants.get_or_insert_with(|| {
            let constant = |(_, codec, origin): &(i16, Codec, Origin)| {
                let Origin::Default(default) = *origin else { return Scalar::Null };
                let (datum, is_null) = evaluate(default, self.context);
                // SAFETY: a default has its column's type.
                unsafe { codec.with_value(datum, is_null, |value| value.to_scalar()) }
            };
            self.columns.iter().map(constant).collect()
        });
        let bytes = |constant: &Scalar| if let Scalar::Bytes(bytes) = constant { 8 + bytes.len() } else { 8 };
        let added = constants.iter().map(bytes).sum::<usize>() - 8 * batch.columns.len();
        let rows = first..batch.rows.min(first + 1 + ADDED_BYTES / added.max(1));
        let column = |((_, codec, origin), constant): (&(i16, Codec, Origin), &Scalar)| match *origin {
            Origin::Given(place) => batch.columns[place].slice(rows.clone()),
            _ => Vector::constant(codec.kind, constant.as_value(), rows.len()),
        };
        Some(Batch { rows: rows.len(), columns: self.columns.iter().zip(&*constants).map(column).collect() })
    }

    /// Puts a row in a virtual slot of the table, unless the source takes it back.
    #[inline]
    pub fn fill(&mut self, slot: Slot, source: &mut dyn Source, batch: &Batch, row: usize) -> bool {
        slot.fill(&mut self.filler, batch.columns.iter().map(|column| column.get(row)));
        for Domain { column, oid, cache } in &mut self.domains {
            source.locate(row, Some(*column));
            // SAFETY: the slot has the column, and the cache is in the executor's memory.
            unsafe {
                let (slot, index) = (&*slot.raw(), *column as usize - 1);
                let (datum, is_null) = (*slot.tts_values.add(index), *slot.tts_isnull.add(index));
                pg_sys::domain_check(datum, is_null, *oid, cache, (*self.context).ecxt_per_query_memory);
            }
        }
        source.locate(row, None);
        if !source.complete(row, slot) {
            return false;
        }
        for (column, _, origin) in &self.columns {
            if let Origin::Default(default) = *origin {
                let (datum, is_null) = evaluate(default, self.context);
                // SAFETY: a default has its column's type, and lives as long as the row.
                unsafe { slot.set(*column, datum, is_null) };
            }
        }
        true
    }
}

/// The result is in the memory of the row.
fn evaluate(default: *mut pg_sys::ExprState, context: *mut pg_sys::ExprContext) -> (pg_sys::Datum, bool) {
    let mut is_null = false;
    // SAFETY: both belong to the executor, and a default reads no row.
    let datum = unsafe {
        Context::from_raw((*context).ecxt_per_tuple_memory)
            .run(|| pg_sys::ExecEvalExpr(default, context, &raw mut is_null))
    };
    (datum, is_null)
}
