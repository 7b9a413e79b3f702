//! DDL on the indexes of doric tables.

use doric_options::Name;
use doric_options::index::Method;
use pgrx::pg_sys::{self, Oid};

use super::{look_up, reloptions};
use crate::index::{self, Index};
use crate::pg::relation::{Lock, OpenRelation};
use crate::pg::{self, catalog};
use crate::write::definition::or_raise;

/// Runs a CREATE INDEX, with the checks that the access methods would make too late, or never.
pub fn create(statement: &pg_sys::IndexStmt, run: impl FnOnce()) {
    // SAFETY: the statement names a method.
    let name = unsafe { pg::c_text(statement.accessMethod) };
    let (method, is_bitmap_only) = (Method::named(name.as_bytes()), ["gin", "brin"].contains(&&*name));
    let table = (method.is_some() || is_bitmap_only).then(|| look_up(statement.relation, Lock::Held)).flatten();
    // SAFETY: a catalog look-up.
    let kind = table.map(|table| unsafe { pg_sys::get_rel_relkind(table) } as u8);
    // By the time that it is built, PostgreSQL has committed an invalid index.
    match (table.filter(|_| statement.concurrent && kind == Some(pg_sys::RELKIND_RELATION)), method) {
        (Some(table), None) if catalog::is_doric(table) => crate::table_am::index::refuse_bitmap_only(&name),
        (Some(table), Some(method)) if !catalog::is_doric(table) => {
            index::refuse_heap(method, catalog::table_name(table))
        }
        _ => run(),
    }
    // That of a partitioned table is not built.
    if let Some(table) = table.filter(|_| method.is_some() && kind == Some(pg_sys::RELKIND_PARTITIONED_TABLE)) {
        pg::next_command();
        let indexes = OpenRelation::try_open(table, Lock::Read).map(|table| index::of_table(*table, Lock::Read));
        indexes.iter().flatten().for_each(|own| check(own.oid()));
    }
}

/// The index of ours that an ALTER INDEX or ALTER TABLE names, if it names one.
pub fn altered(statement: &pg_sys::AlterTableStmt) -> Option<Oid> {
    // SAFETY: catalog look-ups; the second is for a relation that the first has found.
    let is_ours = |&own: &Oid| unsafe {
        pg_sys::get_rel_relkind(own) != 0 && index::method_named_by(pg_sys::get_rel_relam(own)).is_some()
    };
    look_up(statement.relation, Lock::Held).filter(is_ours)
}

/// Checks an index's options against its columns, and has a worker derive the pieces that they now call for.
pub fn check(index: Oid) {
    pg::next_command();
    let Some(index) = OpenRelation::try_open(index, Lock::Read) else { return };
    let table = OpenRelation::open(index.index_row().indrelid, Lock::Read);
    Index::require_valid(*table, *index);
    table.is_doric().then(|| crate::workers::look_at(*table));
}

/// A rollup's option names columns, and pg_dump writes it beside their present names.
pub fn follow_rename(table: Oid, old: &Name, new: &Name) {
    let table = OpenRelation::open(table, Lock::Held);
    for rollup in table.indexes(Lock::Read).iter().filter(|own| index::method_of(***own) == Some(Method::Rollup)) {
        let (_locked, mut settings) =
            (OpenRelation::open(rollup.oid(), Lock::Exclusive), reloptions::stored(rollup.oid()));
        or_raise(settings.rename_rollup_column(old, new));
        reloptions::store(rollup.oid(), &settings);
    }
}
