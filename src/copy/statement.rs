//! What COPY FROM and COPY TO both ask of a statement.

use pgrx::pg_sys;

use crate::pg::relation::{Column, Relation};
use crate::pg::{self, node};

/// Whether the user may use the statement's file or program, if it has one.
pub fn may_open(statement: &pg_sys::CopyStmt) -> bool {
    let role = match (statement.is_program, statement.is_from) {
        (true, _) => pg_sys::ROLE_PG_EXECUTE_SERVER_PROGRAM,
        (_, true) => pg_sys::ROLE_PG_READ_SERVER_FILES,
        (_, false) => pg_sys::ROLE_PG_WRITE_SERVER_FILES,
    };
    // SAFETY: a catalog look-up.
    statement.filename.is_null() || unsafe { pg_sys::has_privs_of_role(pg::current_user(), role.into()) }
}

/// The columns that it lists, or else all that are not generated. A wrong list raises PostgreSQL's error.
pub fn columns<'a>(statement: &pg_sys::CopyStmt, table: Relation) -> Vec<Column<'a>> {
    // SAFETY: the table is open, and the list is the statement's.
    let numbers =
        node::ints(unsafe { pg_sys::CopyGetAttnums(table.descriptor().raw(), table.raw(), statement.attlist) });
    numbers.into_iter().filter_map(|number| table.descriptor().column(number as i16)).collect()
}
