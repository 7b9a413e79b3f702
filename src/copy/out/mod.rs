//! COPY TO. PostgreSQL runs the statement, with its checks, its file and its header; a doric table is first replaced
//! by a query of it, so that the vectorized scan reads it. Our receiver then takes the query's rows in batches.

mod destination;
mod lines;
mod output_function;
mod receiver;

use std::cell::RefCell;

use pgrx::pg_sys;

pub use self::destination::Destination;
pub use self::output_function::OutputFunction;
pub use self::receiver::{Sink, take_over};
use super::parquet;
use super::statement::{columns, may_open};
use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::{self, catalog};
use crate::settings;

/// What the statement that PostgreSQL is given no longer says.
#[derive(Default)]
struct Request {
    table: Option<pg_sys::Oid>,
    parquet: Option<parquet::export::Options>,
}

thread_local! {
    /// That of the innermost COPY TO, until its query starts.
    static REQUEST: RefCell<Request> = RefCell::default();
}

/// Runs a COPY TO through `run`, which takes the statement that PostgreSQL should see in its place.
pub fn process(statement: &pg_sys::CopyStmt, run: &mut dyn FnMut(Node)) {
    /// Planning one COPY's query can run another.
    struct Restore(Request);
    impl Drop for Restore {
        fn drop(&mut self) {
            REQUEST.set(std::mem::take(&mut self.0));
        }
    }
    let (replaced, request) = rewrite(statement).unwrap_or((Node::of(statement), Request::default()));
    let _restore = Restore(REQUEST.replace(request));
    run(replaced);
}

/// `None` leaves the statement as it is, with whatever is wrong with it.
fn rewrite(statement: &pg_sys::CopyStmt) -> Option<(Node, Request)> {
    let is_parquet = parquet::is_asked_for(statement);
    if !may_open(statement) || !(is_parquet || (settings::vectorize() && !statement.relation.is_null())) {
        return None;
    }
    let (replaced, mut request) = (node::new::<pg_sys::CopyStmt>(), Request::default());
    *replaced = *statement;
    let mut text_columns = Vec::new();
    if !statement.relation.is_null() {
        let table = OpenRelation::open(crate::ddl::look_up(statement.relation, Lock::Read)?, Lock::Held);
        let is_ours = if is_parquet { parquet::takes(*table) } else { table.is_doric() };
        // PostgreSQL makes its own query where row security applies.
        if !is_ours
            || (!is_parquet
                && (!table.class().relispopulated || catalog::has_row_security(table.oid(), pg::current_user())))
        {
            return None;
        }
        let columns = columns(statement, *table);
        let names: Vec<Vec<u8>> = columns.iter().map(|column| column.name().0).collect();
        if is_parquet {
            text_columns = parquet::misfits::find(*table, &columns);
        } else if !quoted_columns(statement).iter().all(|name| names.contains(name)) {
            return None;
        }
        (replaced.relation, replaced.attlist) = Default::default();
        (replaced.query, request.table) = (select(*table, &names).pointer(), Some(table.oid()));
    }
    if is_parquet {
        replaced.options = std::ptr::null_mut();
        request.parquet = Some(parquet::export::Options::of(statement, text_columns));
    }
    Some((Node::of(replaced), request))
}

/// The names in FORCE_QUOTE.
fn quoted_columns(statement: &pg_sys::CopyStmt) -> Vec<Vec<u8>> {
    let options = node::items::<pg_sys::DefElem>(statement.options);
    let lists = options.into_iter().filter_map(|option| Node::at(option.arg)?.cast::<pg_sys::List>());
    let names = lists.flat_map(|list| node::nodes(list)).filter_map(Node::cast::<pg_sys::String>);
    // SAFETY: a string node has its text.
    names.map(|name| unsafe { pg::c_bytes(name.sval) }.to_vec()).collect()
}

/// The parse tree of a query for the table's own rows, or for those of its partitions.
fn select(table: Relation, columns: &[Vec<u8>]) -> Node {
    let target = |name: &Vec<u8>| {
        let (target, column) = (node::new::<pg_sys::ResTarget>(), node::new::<pg_sys::ColumnRef>());
        // SAFETY: it only allocates.
        column.fields = node::list([unsafe { pg_sys::makeString(pg::c_string(name)) }]);
        (column.location, target.location, target.val) = (-1, -1, Node::of(column).pointer());
        std::ptr::from_mut(target)
    };
    let query = node::new::<pg_sys::SelectStmt>();
    // SAFETY: catalog look-ups for a table that is open, and an allocation.
    let from = unsafe {
        &mut *pg_sys::makeRangeVar(
            pg_sys::get_namespace_name(table.class().relnamespace),
            pg_sys::get_rel_name(table.oid()),
            -1,
        )
    };
    from.inh = table.is_partitioned();
    (query.targetList, query.fromClause) =
        (node::list(columns.iter().map(target)), node::list([std::ptr::from_mut(from)]));
    Node::of(query)
}
