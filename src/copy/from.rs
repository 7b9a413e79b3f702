//! Checks a COPY FROM into a doric table, or a partitioned table of such, and opens its source.
//!
//! A statement that will be refused is left to PostgreSQL's own COPY, which has the right words for it.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::source::Source;
use super::standard::Standard;
use super::statement::may_open;
use super::{parquet, sink};
use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::{self, version};
use crate::write::definition::Definition;
use crate::write::{has_write_trigger, routing};

/// A statement that the user may run.
pub struct CopyFrom<'a> {
    pub statement: &'a pg_sys::CopyStmt,
    pub table: Relation,
    /// Its range table is the table.
    pub parse: *mut pg_sys::ParseState,
    /// The conditions of WHERE.
    pub filter: *mut pg_sys::List,
}

/// The table that a COPY FROM loads, locked.
pub fn target(statement: &pg_sys::CopyStmt) -> Option<pg_sys::Oid> {
    let loads = statement.is_from && !statement.relation.is_null() && may_open(statement);
    loads.then(|| crate::ddl::look_up(statement.relation, Lock::Write))?
}

/// Returns the number of rows, or `None` if PostgreSQL must run the statement.
pub fn run(statement: &pg_sys::CopyStmt, target: pg_sys::Oid, text: *const std::ffi::c_char) -> Option<u64> {
    let table = OpenRelation::try_open(target, Lock::Held)?;
    let is_table = table.is_doric() && table.class().relkind as u8 == pg_sys::RELKIND_RELATION;
    let is_parquet = parquet::is_asked_for(statement) && parquet::takes(*table);
    if !(is_table || table.is_partitioned()) || !(is_parquet || gains_by_own_loop(*table)) {
        return None;
    }
    let copy = CopyFrom::check(statement, *table, text)?;
    let mut source = if is_parquet { Box::new(parquet::import::Import::open(&copy)) } else { open(&copy)? };
    let rows = sink::load(&copy, &mut *source);
    source.close();
    Some(rows)
}

/// Triggers and other kinds of partition make the sink go row by row, where PostgreSQL has batches of its own.
fn gains_by_own_loop(table: Relation) -> bool {
    Definition::if_keyed(table).is_some()
        || if table.is_partitioned() { routing::takes_batches(table) } else { !has_write_trigger(table) }
}

fn open(copy: &CopyFrom) -> Option<Box<dyn Source>> {
    let mut options = pg_sys::CopyFormatOptions::default();
    // SAFETY: it only reads the statement's options.
    unsafe { pg_sys::ProcessCopyOptions(copy.parse, &raw mut options, true, copy.statement.options) };
    (!options.freeze || may_freeze(copy.table)).then(|| Box::new(Standard::open(copy)) as _)
}

/// FREEZE has its usual conditions, and no effect.
fn may_freeze(table: Relation) -> bool {
    // SAFETY: the table is open, and the rest is backend state.
    unsafe {
        pg_sys::InvalidateCatalogSnapshot();
        let made_in = [(*table.raw()).rd_createSubid, (*table.raw()).rd_newRelfilelocatorSubid];
        !table.is_partitioned()
            && made_in.contains(&pg::current_subtransaction())
            && pg_sys::ThereAreNoPriorRegisteredSnapshots()
            && pg_sys::ThereAreNoReadyPortals()
    }
}

impl<'a> CopyFrom<'a> {
    /// The same steps, in the same order, as PostgreSQL's `DoCopy` takes with an open table.
    fn check(statement: &'a pg_sys::CopyStmt, table: Relation, text: *const std::ffi::c_char) -> Option<Self> {
        // SAFETY: the table is open, and the parse state is new.
        unsafe {
            let parse = pg_sys::make_parsestate(null_mut());
            (*parse).p_sourcetext = text;
            let item = version::add_copy_target(parse, table.raw());
            let filter = Node::at(statement.whereClause).map_or(Some(null_mut()), |own| filter(parse, table, own))?;
            let columns = node::ints(pg_sys::CopyGetAttnums(table.descriptor().raw(), table.raw(), statement.attlist));
            let is_allowed = version::may_insert(parse, item, node::column_set(columns))
                && !pg::catalog::has_row_security(table.oid(), pg::current_user());
            is_allowed.then_some(Self { statement, table, parse, filter })
        }
    }
}

/// `None` if the clause reads a generated column.
unsafe fn filter(parse: *mut pg_sys::ParseState, table: Relation, clause: Node) -> Option<*mut pg_sys::List> {
    // SAFETY: the caller passes a parse state in which the table's columns can be named.
    unsafe {
        let clause = pg_sys::transformExpr(parse, clause.copy().pointer(), pg_sys::ParseExprKind::EXPR_KIND_COPY_WHERE);
        let clause = pg_sys::coerce_to_boolean(parse, clause, c"WHERE".as_ptr());
        pg_sys::assign_expr_collations(parse, clause);
        let read = Node::of(clause).find_all::<pg_sys::Var>();
        let mut generated = table.descriptor().columns().filter(|column| column.0.attgenerated != 0);
        if generated.any(|column| read.iter().any(|var| [0, column.number()].contains(&var.varattno))) {
            return None;
        }
        let clause = pg_sys::eval_const_expressions(null_mut(), clause);
        Some(pg_sys::make_ands_implicit(pg_sys::canonicalize_qual(clause.cast(), false)))
    }
}
