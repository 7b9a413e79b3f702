//! Sorts and merges a table's rows again after its key has changed. The caller holds the exclusive lock.

use doric_options::Model;

use super::constraints::check_stored;
use super::definition::Definition;
use super::keyed::Purpose;
use super::writer::Writer;
use crate::pg::evaluator::Executor;
use crate::pg::relation::Relation;
use crate::pg::snapshot::Snapshot;
use crate::store::Store;
use crate::store::contents::Contents;
use crate::{pg, settings};

pub fn rebuild(table: Relation) {
    pg::next_command();
    let (snapshot, command) = (Snapshot::latest(), pg::writing_command());
    let contents = Contents::load(Store::of(table), &snapshot);
    // Once deleted, the old rows are no longer found as those that the new ones replace.
    contents.delete_tuples(&(0..contents.parts.len()).collect::<Vec<_>>(), true, command);
    let mut writer = Writer::new(table, command, Purpose::Rearrange);
    let fields = writer.definition.layout.fields[..writer.definition.columns.len()].to_vec();
    for (index, part) in contents.parts.iter().enumerate() {
        writer.push_batch(&contents.rows_with_ids(index, &fields, &part.live_positions()));
        if writer.buffered_bytes >= settings::load_buffer() {
            writer.start_flush();
        }
    }
    writer.flush();
    pg::next_command();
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
