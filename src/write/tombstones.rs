//! Removes tombstones that have expired or lost their meaning, and carries the others through a rewrite.
//!
//! They are deleted like any row. If compaction just left one out, a writer that had found it and one that came later
//! could both give the key a row.

use doric_columns::directory::{Act, Place, RowChange};
use doric_columns::segment::Summary;
use doric_columns::{Batch, ColumnId, Field, Rows, Value, Vector};
use pgrx::pg_sys;

use super::definition::{Definition, StoredColumn};
use super::keyed::Purpose;
use super::writer::Writer;
use crate::pg::relation::{Lock, Relation};
use crate::pg::snapshot::Snapshot;
use crate::rows::Marker;
use crate::store::contents::Contents;
use crate::store::reader::Reader;
use crate::store::{Directory, Store};
use crate::{pg, settings};

/// Visits each part's tombstones from before `time`, by position.
fn each_before(contents: &Contents, time: i64, mut visit: impl FnMut(usize, &[u32])) {
    for (at, part) in contents.parts.iter().enumerate().filter(|own| contents.may_have_tombstones(own.0)) {
        let header = part.segment().map(|entry| contents.store.header(entry));
        let summary = header.as_ref().and_then(|own| own.column(ColumnId::TOMBSTONE)).map(|own| &own.summary);
        if matches!(summary, Some(&Summary::Ints { min, .. }) if min >= time) {
            continue;
        }
        let times = contents.read(at, &[Field::TOMBSTONE], |reader| reader.column(0, &Rows::Range(0..part.rows)));
        let mut positions = part.live_positions();
        positions.retain(|&row| matches!(times.get(row as usize), Value::Int(own) if own < time));
        if !positions.is_empty() {
            visit(at, &positions);
        }
    }
}

/// Deletes those from before `time`, unless a writer is replacing them.
pub fn delete_before(table: Relation, time: i64) {
    let (directory, snapshot) = (Directory::open(Store::of(table), Lock::Write), Snapshot::latest());
    let reader = Reader::new(&directory, &snapshot);
    let (contents, mut marker) = (reader.contents(), Marker::new(reader.view.state.clone()));
    each_before(&contents, time, |part, positions| {
        let (ids, segment) = (contents.row_ids(part), contents.parts[part].segment().map(|entry| entry.address.id));
        let delete = |&at: &u32| {
            let place = Place { id: ids[at as usize], position: segment.map(|segment| (segment, at)) };
            RowChange { place, act: Act::Delete, successor: None }
        };
        let rows: Vec<RowChange> = positions.iter().map(delete).collect();
        marker.try_all(&directory, directory.stamp(pg::writing_command()), &rows);
    });
}

pub fn delete_expired(table: Relation) {
    Definition::of(table).oldest_tombstone().inspect(|&oldest| delete_before(table, oldest));
}

/// A table's tombstones, from before a statement that may rewrite it.
pub struct Saved {
    columns: Vec<StoredColumn>,
    batches: Vec<Batch>,
}

/// Whether stored values of one column are the same values of another.
fn means_the_same(before: &StoredColumn, after: &StoredColumn) -> bool {
    let family = |of: &StoredColumn| match of.data_type.oid {
        pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => pg_sys::INT8OID,
        pg_sys::VARCHAROID => pg_sys::TEXTOID,
        other => other,
    };
    let (old, new) = (before.data_type, after.data_type);
    let is_as_wide =
        old.storage().0 <= new.storage().0 && (new.modifier < 0 || (0..=new.modifier).contains(&old.modifier));
    family(before) == family(after)
        && before.codec.kind == after.codec.kind
        && old.collation == new.collation
        && is_as_wide
}

impl Saved {
    pub fn of(table: Relation, definition: &Definition) -> Option<Self> {
        definition.tombstone_field()?;
        let kept = (0..definition.columns.len()).filter(|&at| definition.is_kept_in_tombstones(at));
        let (columns, fields): (Vec<_>, Vec<_>) =
            kept.map(|at| (definition.columns[at].clone(), definition.layout.fields[at].clone())).unzip();
        let (directory, snapshot) = (Directory::open(Store::of(table), Lock::Read), Snapshot::latest());
        let (contents, mut batches) = (Reader::new(&directory, &snapshot).contents(), Vec::new());
        each_before(&contents, i64::MAX, |part, positions| {
            batches
                .push(contents.read(part, &fields, |reader| reader.batch(&Rows::Listed(positions))).map(Vector::owned));
        });
        (!batches.is_empty()).then_some(Self { columns, batches })
    }

    /// Writes them into the rewritten table. Returns false if one of their columns has changed, or is `recomputed`.
    pub fn restore(self, table: Relation, recomputed: impl Fn(&StoredColumn) -> bool) -> bool {
        let mut writer = Writer::new(table, pg::writing_command(), Purpose::Load);
        let definition = writer.definition.clone();
        let source = |(at, column): (usize, &StoredColumn)| {
            let is_same =
                |own: &StoredColumn| own.number == column.number && means_the_same(own, column) && !recomputed(own);
            if definition.is_kept_in_tombstones(at) {
                self.columns.iter().position(is_same).map(Some)
            } else {
                Some(None)
            }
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
