//! Index entries for the rows that are written a batch at a time, which PostgreSQL's executor does not see.

use std::ptr::null_mut;

use doric_columns::Batch;
use pgrx::pg_sys;

use super::definition::Definition;
use crate::pg::evaluator::Executor;
use crate::pg::node;
use crate::pg::relation::{Lock, Relation};

/// Whether an index is a unique one on just the model's key, which the model then keeps unique by itself.
pub fn is_implied(index: Relation, definition: &Definition) -> bool {
    // SAFETY: the index is open, and its arrays have a member for each key column.
    unsafe {
        let (raw, about) = (index.raw(), &*(*index.raw()).rd_index);
        let numbers = about.indkey.values.as_slice(about.indnkeyatts as usize);
        let is_key_column = |(at, number): (usize, &i16)| {
            definition.key.iter().map(|&key| &definition.columns[key]).any(|column| {
                column.number == *number
                    && *(*raw).rd_opfamily.add(at) == column.data_type.base().operators().family
                    && *(*raw).rd_indcollation.add(at) == column.data_type.collation
            })
        };
        definition.model.merges()
            && about.indisunique
            && about.indimmediate
            && !about.indisexclusion
            && definition.key.iter().all(|&key| numbers.contains(&definition.columns[key].number))
            && numbers.iter().enumerate().all(is_key_column)
            && pg_sys::RelationGetIndexPredicate(raw).is_null()
    }
}

/// Whether an index could refuse a state that a key's row passes through while a batch is merged.
pub fn watch_each_row(table: Relation, definition: &Definition) -> bool {
    table.class().relhasindex
        && definition.model.merges()
        && table.indexes(Lock::Write).iter().any(|index| {
            // SAFETY: an open index has its catalog row.
            let about = unsafe { &*(*index.raw()).rd_index };
            (about.indisunique || about.indisexclusion) && !is_implied(**index, definition)
        })
}

/// Indexes the given rows of a batch, which are stored under the given ids.
pub fn insert(
    table: Relation,
    definition: &Definition,
    batch: &Batch,
    rows: impl Iterator<Item = (usize, u64)> + Clone,
) {
    crate::index::upkeep::check_rows(table, &definition.layout.fields, batch, rows.clone().map(|row| row.0 as u32));
    if !crate::index::needs_entries(table) {
        return;
    }
    let executor = Executor::new();
    let (estate, slot) = (executor.raw(), executor.new_slot(table.descriptor()));
    // SAFETY: the table is open for writing, the slot has its row type, and the arrays have a member for each index.
    executor.memory().run(|| unsafe {
        let target = node::new::<pg_sys::ResultRelInfo>();
        pg_sys::InitResultRelInfo(target, table.raw(), 0, null_mut(), 0);
        pg_sys::ExecOpenIndices(target, false);
        let opened = |at: usize| (*target.ri_IndexRelationDescs.add(at), *target.ri_IndexRelationInfo.add(at));
        let is_derived = |index: &(pg_sys::Relation, _)| crate::index::method_of(Relation::from_raw(index.0)).is_some();
        (0..target.ri_NumIndices as usize)
            .map(opened)
            .filter(is_derived)
            .for_each(|own| (*own.1).ii_ReadyForInserts = false);
        let (implied, others): (Vec<_>, Vec<_>) = (0..target.ri_NumIndices as usize)
            .map(opened)
            .filter(|index| (*index.1).ii_ReadyForInserts)
            .partition(|index| is_implied(Relation::from_raw(index.0), definition));
        // The executor skips these, and we fill them without the check.
        implied.iter().for_each(|index| (*index.1).ii_ReadyForInserts = false);
        let context = &mut *executor.row_context();
        let (mut values, mut nulls) =
            ([pg_sys::Datum::null(); pg_sys::INDEX_MAX_KEYS as usize], [false; pg_sys::INDEX_MAX_KEYS as usize]);
        let mut filler = definition.filler.borrow().clone();
        for (row, id) in rows {
            crate::pg::check_for_interrupts();
            slot.fill(&mut filler, batch.columns.iter().map(|column| column.get(row)));
            slot.identify(table.oid(), Some(id));
            context.ecxt_scantuple = slot.raw();
            for &(index, about) in &implied {
                let (tid, unchecked) = (&raw mut (*slot.raw()).tts_tid, pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO);
                pg_sys::FormIndexDatum(about, slot.raw(), estate, values.as_mut_ptr(), nulls.as_mut_ptr());
                // A key that is written again is mostly a new version, which the index should make room for by deleting.
                pg_sys::index_insert(
                    index,
                    values.as_mut_ptr(),
                    nulls.as_mut_ptr(),
                    tid,
                    table.raw(),
                    unchecked,
                    true,
                    about,
                );
            }
            if !others.is_empty() {
                pg_sys::ExecInsertIndexTuples(target, slot.raw(), estate, false, false, null_mut(), null_mut(), false);
            }
            pg_sys::MemoryContextReset(context.ecxt_per_tuple_memory);
        }
        pg_sys::ExecCloseIndices(target);
    });
}
