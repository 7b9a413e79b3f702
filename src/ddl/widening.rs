//! Lets ALTER TYPE widen integers without a rewrite. All of them are stored alike.

use pgrx::pg_sys::{self, AlterTableType, INT2OID, INT4OID, INT8OID, Oid};

use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, OpenRelation};

/// Tells PostgreSQL that the new value is the old one under another name, which also holds for a datum.
///
/// `commands` are ours to change. `tables` are the named one and all that the commands reach.
pub fn relabel(commands: *mut pg_sys::List, tables: &[Oid]) {
    let is_ours = |&table: &Oid| {
        Some(OpenRelation::open(table, Lock::Held)).is_some_and(|own| own.is_doric() || own.is_partitioned())
    };
    let changes_type = |own: &&pg_sys::AlterTableCmd| own.subtype == AlterTableType::AT_AlterColumnType;
    let width = |of: Oid| [INT2OID, INT4OID, INT8OID].iter().position(|&own| own == of);
    for command in node::items(commands).into_iter().filter(changes_type).filter(|_| tables.iter().all(is_ours)) {
        let table = OpenRelation::open(tables[0], Lock::Held);
        // SAFETY: such a command has a column's name and its definition, and the rest are catalog look-ups.
        unsafe {
            let (definition, number) =
                (&mut *command.def.cast::<pg_sys::ColumnDef>(), pg_sys::get_attnum(tables[0], command.name));
            // PostgreSQL takes the relabelling for a USING clause, which a generated column may not have.
            let plain = table.descriptor().column(number).filter(|own| !own.is_generated());
            let Some(old) = plain.map(|own| own.data_type()) else { continue };
            let new = pg_sys::LookupTypeNameOid(std::ptr::null_mut(), definition.typeName, true);
            if definition.raw_default.is_null() && width(old.oid).is_some() && width(old.oid) < width(new) {
                let (value, form) =
                    (Node::var(number as usize, old).pointer(), pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
                definition.cooked_default = pg_sys::makeRelabelType(value, new, -1, pg_sys::InvalidOid, form).cast();
            }
        }
    }
}
