//! Removes tombstones that have expired or lost their meaning, and carries the others through a rewrite.
//!
//! They are deleted like any row. If compaction just left one out, a writer that had found it and one that came later
//! could both give the key a row.

use std::ops::Range;

use doric_columns::directory::{Act, Place, RowChange};
use doric_columns::segment::Summary;
use doric_columns::{Batch, ColumnId, Field, Rows, Value, Vector};
use pgrx::pg_sys;

use super::constraints::Constraints;
use super::definition::{Definition, StoredColumn};
use super::keyed::Purpose;
use super::writer::Writer;
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Lock, Relation};
use crate::pg::slot::Slot;
use crate::pg::snapshot::Snapshot;
use crate::rows::Marker;
use crate::store::contents::Contents;
use crate::store::reader::Reader;
use crate::store::{Directory, Store};
use crate::{pg, settings};

const ALWAYS: Range<i64> = i64::MIN..i64::MAX;

/// Visits each part's tombstones from within `period`, by position.
fn each_within(contents: &Contents, period: Range<i64>, mut visit: impl FnMut(usize, Vec<u32>)) {
    for (at, part) in contents.parts.iter().enumerate().filter(|own| contents.may_have_tombstones(own.0)) {
        let header = part.segment().map(|entry| contents.store.header(entry));
        let summary = header.as_ref().and_then(|own| own.column(ColumnId::TOMBSTONE)).map(|own| &own.summary);
        if matches!(summary, Some(&Summary::Ints { min, .. }) if min >= period.end) {
            continue;
        }
        let times = contents.read(at, &[Field::TOMBSTONE], |reader| reader.column(0, &Rows::Range(0..part.rows)));
        let mut positions = part.live_positions();
        positions.retain(|&row| matches!(times.get(row as usize), Value::Int(own) if period.contains(&own)));
        if !positions.is_empty() {
            visit(at, positions);
        }
    }
}

/// Those of a part's rows that `test` passes. It sees each in a slot.
fn select(contents: &Contents, part: usize, positions: &[u32], mut test: impl FnMut(Slot) -> bool) -> Vec<u32> {
    let (table, executor) = (contents.store.table, Executor::new());
    let (definition, slot) = (Definition::of(table), executor.new_slot(table.descriptor()));
    let rows = contents.rows_with_ids(part, definition.own_fields(), positions);
    let mut filler = definition.filler.borrow().clone();
    let passes = |&(row, _): &(usize, u32)| {
        pg::check_for_interrupts();
        slot.fill(&mut filler, rows.columns.iter().map(|column| column.get(row)));
        test(slot)
    };
    positions.iter().copied().enumerate().filter(passes).map(|own| own.1).collect()
}

/// Deletes what `choose` leaves of those from within `period`, unless a writer is replacing them.
fn delete(table: Relation, period: Range<i64>, mut choose: impl FnMut(&Contents, usize, &mut Vec<u32>)) {
    let (directory, snapshot) = (Directory::open(Store::of(table), Lock::Write), Snapshot::latest());
    let reader = Reader::new(&directory, &snapshot);
    let (contents, mut marker) = (reader.contents(), Marker::new(reader.view.state.clone()));
    each_within(&contents, period, |part, mut positions| {
        choose(&contents, part, &mut positions);
        if positions.is_empty() {
            return;
        }
        let (ids, segment) = (contents.row_ids(part), contents.parts[part].segment().map(|entry| entry.address.id));
        let delete = |&at: &u32| {
            let place = Place { id: ids[at as usize], position: segment.map(|segment| (segment, at)) };
            RowChange { place, act: Act::Delete, successor: None }
        };
        let rows: Vec<RowChange> = positions.iter().map(delete).collect();
        marker.try_all(&directory, directory.stamp(pg::writing_command()), &rows);
    });
}

pub fn delete_all(table: Relation) {
    delete(table, ALWAYS, |_, _, _| {});
}

pub fn delete_expired(table: Relation) {
    Definition::of(table).oldest_tombstone().inspect(|&oldest| delete(table, i64::MIN..oldest, |_, _, _| {}));
}

/// Deletes those outside a partition's bounds, which have just narrowed. PostgreSQL has checked only the visible rows.
pub fn delete_strays(table: Relation) {
    if !table.is_doric() || Definition::of(table).tombstone_field().is_none() {
        return;
    }
    // SAFETY: the table is open. PostgreSQL leaves the old bounds in the cache entries below a default partition.
    unsafe { pg_sys::CacheInvalidateRelcache(table.raw()) };
    pg::next_command();
    let (executor, mut strays) = (Executor::new(), 0);
    // SAFETY: the executor and the table outlive this function.
    let constraints = executor.memory().run(|| unsafe { Constraints::new(table, 0, executor.raw()) });
    delete(table, ALWAYS, |contents, part, positions| {
        *positions = select(contents, part, positions, |slot| {
            constraints.forget_row();
            !constraints.is_in_partition(slot)
        });
        strays += positions.len();
    });
    if strays > 0 {
        let message = format!("table \"{}\" has forgotten the deleted keys outside its bounds", table.name());
        pg::error::inform(pg_sys::NOTICE, &message);
    }
}

/// The tombstones that a dump leaves out, by part: restoring it would revive those that have expired, and would fail at
/// a value that its domain refuses. ALTER DOMAIN checks only visible rows, and COPY only the columns that it is given.
pub fn unfit_for_dumps(contents: &Contents) -> Vec<(usize, Vec<u32>)> {
    let (table, mut unfit) = (contents.store.table, Vec::new());
    let definition = Definition::of(table);
    let Some(oldest) = definition.oldest_tombstone() else { return unfit };
    each_within(contents, i64::MIN..oldest, |part, positions| unfit.push((part, positions)));
    let domains = definition.columns.iter().filter(|own| own.data_type.is_domain());
    let mut domains: Vec<_> = domains.map(|own| (own, std::ptr::null_mut())).collect();
    if domains.is_empty() {
        return unfit;
    }
    let (executor, mut refused) = (Executor::new(), 0);
    let mut is_refused = |slot: Slot| {
        // SAFETY: the slot has the columns, and the caches are in the executor's memory.
        domains.iter_mut().any(|(column, cache)| unsafe {
            let (slot, index) = (&*slot.raw(), column.number as usize - 1);
            let (datum, is_null) = (*slot.tts_values.add(index), *slot.tts_isnull.add(index));
            let mut errors =
                pg_sys::ErrorSaveContext { type_: pg_sys::NodeTag::T_ErrorSaveContext, ..Default::default() };
            let (domain, memory) = (column.data_type.oid, executor.memory().raw());
            !pg_sys::domain_check_safe(datum, is_null, domain, cache, memory, (&raw mut errors).cast())
        })
    };
    each_within(contents, oldest..i64::MAX, |part, positions| {
        let positions = select(contents, part, &positions, &mut is_refused);
        refused += positions.len();
        unfit.push((part, positions));
    });
    if refused > 0 {
        let name = table.name();
        let message =
            format!("the dump of table \"{name}\" lacks {refused} of its deleted keys, whose values a domain refuses");
        pg::error::inform(pg_sys::WARNING, &message);
    }
    unfit
}

/// A table's tombstones, from before a statement that may rewrite it.
pub struct Saved {
    columns: Vec<StoredColumn>,
    batches: Vec<Batch>,
}

impl Saved {
    pub fn of(table: Relation, definition: &Definition) -> Option<Self> {
        let oldest = definition.oldest_tombstone()?;
        let kept = (0..definition.columns.len()).filter(|&at| definition.is_kept_in_tombstones(at));
        let (columns, fields): (Vec<_>, Vec<_>) =
            kept.map(|at| (definition.columns[at].clone(), definition.layout.fields[at].clone())).unzip();
        let (directory, snapshot) = (Directory::open(Store::of(table), Lock::Read), Snapshot::latest());
        let (contents, mut batches) = (Reader::new(&directory, &snapshot).contents(), Vec::new());
        each_within(&contents, oldest..i64::MAX, |part, positions| {
            batches.push(
                contents.read(part, &fields, |reader| reader.batch(&Rows::Listed(&positions))).map(Vector::owned),
            );
        });
        (!batches.is_empty()).then_some(Self { columns, batches })
    }

    /// The same for a table whose columns have these names, and other numbers.
    pub fn numbered_as(&self, other: &Definition) -> Self {
        let number = |own: &StoredColumn| other.columns.iter().find(|it| it.name == own.name).map_or(0, |it| it.number);
        let columns = self.columns.iter().map(|own| StoredColumn { number: number(own), ..own.clone() }).collect();
        Self { columns, batches: self.batches.clone() }
    }

    /// Writes them into the rewritten table. Returns false if a column that defines them has changed, or is `recomputed`.
    pub fn restore(&self, table: Relation, recomputed: impl Fn(&StoredColumn) -> bool) -> bool {
        let mut writer = Writer::new(table, pg::writing_command(), Purpose::Load);
        let definition = writer.definition.clone();
        let source = |(at, column): (usize, &StoredColumn)| {
            let is_same =
                |own: &StoredColumn| own.number == column.number && own.means_the_same_as(column) && !recomputed(own);
            let source = self.columns.iter().position(is_same).filter(|_| definition.is_kept_in_tombstones(at));
            (source.is_some() || !definition.defines_tombstones(at)).then_some(source)
        };
        let Some(sources) = definition.columns.iter().enumerate().map(source).collect::<Option<Vec<_>>>() else {
            return false;
        };
        for batch in &self.batches {
            let column = |(source, field): (&Option<usize>, &Field)| {
                source.map_or_else(
                    || Vector::constant(field.kind, Value::Null, batch.rows),
                    |at| batch.columns[at].clone(),
                )
            };
            writer.push_batch(&Batch {
                rows: batch.rows,
                columns: sources.iter().zip(definition.own_fields()).map(column).collect(),
            });
            if writer.buffered_bytes >= settings::load_buffer() {
                writer.spill(true);
            }
        }
        writer.flush();
        true
    }
}
