//! Sorts and merges a table's rows again after its key has changed. The caller holds the exclusive lock.

use doric_columns::Value;
use doric_options::Model;
use pgrx::pg_sys;

use super::constraints::check_stored;
use super::definition::Definition;
use super::keyed::Purpose;
use super::writer::Writer;
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Lock, Relation};
use crate::pg::snapshot::Snapshot;
use crate::store::compaction::Compaction;
use crate::store::contents::Contents;
use crate::store::{Directory, Store};
use crate::{pg, settings};

pub fn rebuild(table: Relation) {
    let (directory, layout) = (Directory::open(Store::of(table), Lock::Write), &Definition::of(table).layout);
    // It would see the segments of both its own state and the one that this replaces.
    Snapshot::of_transaction()
        .inspect(|snapshot| Compaction::begin(&directory, layout, snapshot).require_latest_state());
    let snapshot = Snapshot::latest();
    let mut compaction = Compaction::begin(&directory, layout, &snapshot);
    // Once deleted, the old rows are no longer found as those that the new ones replace.
    let contents = compaction.discard_all().without_tombstones();
    compaction.finish();
    let mut writer = Writer::new(table, pg::writing_command(), Purpose::Rearrange);
    let fields = writer.definition.own_fields().to_vec();
    for (index, part) in contents.parts.iter().enumerate() {
        writer.push_batch(&contents.rows_with_ids(index, &fields, &part.live_positions()));
        if writer.buffered_bytes >= settings::load_buffer() {
            writer.spill(true);
        }
    }
    writer.flush();
    drop(directory);
    pg::next_command();
    let flags = pg_sys::REINDEX_REL_CHECK_CONSTRAINTS as i32;
    // SAFETY: we hold the table's exclusive lock.
    unsafe { pg_sys::reindex_relation(std::ptr::null(), table.oid(), flags, &pg_sys::ReindexParams::default()) };
}

/// Raises an error if a row has true in what has just become the delete column.
pub fn check_delete_column(table: Relation, definition: &Definition, flag: usize) {
    let snapshot = Snapshot::latest();
    let (contents, fields) = (Contents::load(Store::of(table), &snapshot), &definition.layout.fields[flag..=flag]);
    for (index, part) in contents.parts.iter().enumerate() {
        if contents.rows_with_ids(index, fields, &part.live_positions()).columns[0]
            .iter()
            .any(|own| own == Value::Int(1))
        {
            definition.refuse_true(table, flag);
        }
    }
}

/// A rewrite checks each row before it is merged, into a file that has no constraints. This checks the merged rows.
pub fn check_merged_rows(table: Relation, definition: &Definition) {
    if definition.model == Model::Aggregate {
        let (snapshot, executor) = (Snapshot::latest(), Executor::new());
        let contents = Contents::load(Store::of(table), &snapshot);
        for (index, part) in contents.parts.iter().enumerate() {
            check_stored(table, &executor, || {
                contents.rows_with_ids(index, &definition.layout.fields, &part.live_positions())
            });
        }
    }
}
