//! DDL on the indexes of doric tables.

use doric_options::Name;
use doric_options::index::Method;
use pgrx::pg_sys::{self, Oid};

use super::{look_up, reloptions};
use crate::index::{self, Index};
use crate::pg::relation::{Lock, OpenRelation};
use crate::pg::{self, catalog, node};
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
        check(table, |_| true);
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

/// Runs an ALTER INDEX. New options must suit the columns, and may suit other plans.
pub fn alter(index: Oid, run: impl FnOnce()) {
    // SAFETY: catalog look-ups.
    let (table, is_owner) = unsafe {
        (
            pg_sys::IndexGetRelation(index, true),
            pg_sys::object_ownercheck(pg_sys::RelationRelationId, index, pg::current_user()),
        )
    };
    // A table is locked before its indexes.
    let table = is_owner.then(|| OpenRelation::try_open(table, Lock::Read)).flatten();
    run();
    if let Some(table) = table {
        check(table.oid(), |own| own == index);
        // SAFETY: the table is open.
        unsafe { pg_sys::CacheInvalidateRelcache(table.raw()) };
    }
}

/// Checks the chosen ones of a table's valid indexes against its columns, and has a worker derive the pieces that they now
/// call for.
fn check(table: Oid, is_chosen: impl Fn(Oid) -> bool) {
    pg::next_command();
    let Some(table) = OpenRelation::try_open(table, Lock::Held) else { return };
    for index in
        index::of_table(*table, Lock::Read).iter().filter(|own| own.index_row().indisready && is_chosen(own.oid()))
    {
        Index::require_valid(*table, **index);
        table.is_doric().then(|| crate::workers::look_at(*table));
    }
}

/// The tables that a change to a table's or a composite type's columns has reached, and locked.
fn reached_by(name: *const pg_sys::RangeVar) -> Vec<Oid> {
    let Some(named) = look_up(name, Lock::Held) else { return Vec::new() };
    // SAFETY: catalog look-ups.
    let (kind, row_type) = unsafe { (pg_sys::get_rel_relkind(named) as u8, pg_sys::get_rel_type_id(named)) };
    let typed = |row: &pg_sys::FormData_pg_class| (row.reloftype == row_type).then_some(row.oid);
    let tables = if kind == pg_sys::RELKIND_COMPOSITE_TYPE {
        catalog::rows(pg_sys::RelationRelationId, typed)
    } else {
        vec![named]
    };
    tables.into_iter().flat_map(|table| catalog::with_descendants(table, Lock::Held)).collect()
}

/// PostgreSQL keeps an index's file, without building it, where a column's new type has the same bytes.
pub fn follow_types(statement: &pg_sys::AlterTableStmt) {
    let commands = node::items::<pg_sys::AlterTableCmd>(statement.cmds);
    if commands.iter().any(|command| command.subtype == pg_sys::AlterTableType::AT_AlterColumnType) {
        reached_by(statement.relation).into_iter().for_each(|table| check(table, |_| true));
    }
}

/// A rollup's option names columns, and pg_dump writes it beside their present names.
pub fn follow_rename(name: *const pg_sys::RangeVar, old: &Name, new: &Name) {
    for table in reached_by(name).into_iter().map(|table| OpenRelation::open(table, Lock::Held)) {
        for rollup in table.indexes(Lock::Read).iter().filter(|own| index::method_of(***own) == Some(Method::Rollup)) {
            let (_locked, mut settings) =
                (OpenRelation::open(rollup.oid(), Lock::Exclusive), reloptions::stored(rollup.oid()));
            or_raise(settings.rename_rollup_column(old, new));
            reloptions::store(rollup.oid(), &settings);
        }
    }
}
