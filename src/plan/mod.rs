//! Hands scans, grouping and top-N over doric tables to the vectorized executor.
//!
//! PostgreSQL parses, rewrites, checks privileges and row security, and orders joins. A plan holds only PostgreSQL's
//! own expression trees; they are compiled each time it runs, so parameters and settings are always current.

mod compile;
mod explain;
mod grouping;
mod lookup;
pub mod methods;
mod node;
mod paths;
mod query;
mod running;
mod spec;
pub mod statistics;

use std::cell::Cell;
use std::ffi::{c_char, c_void};

use once_cell::sync::OnceCell;
use pgrx::pg_sys;

use crate::hooks::call_through;
use crate::pg::guard;
use crate::pg::node::Node;
use crate::pg::relation::{Lock, OpenRelation};

struct Earlier {
    planner: pg_sys::planner_hook_type,
    relation_info: pg_sys::get_relation_info_hook_type,
    base_paths: pg_sys::set_rel_pathlist_hook_type,
    upper_paths: pg_sys::create_upper_paths_hook_type,
}

static EARLIER: OnceCell<Earlier> = OnceCell::new();

fn earlier() -> &'static Earlier {
    EARLIER.get().expect("the hooks are installed")
}

pub fn install() {
    node::register();
    statistics::install();
    // SAFETY: this runs once, in the postmaster, before any hook can be called.
    EARLIER.get_or_init(|| unsafe {
        Earlier {
            planner: (&raw mut pg_sys::planner_hook).replace(Some(planner)),
            relation_info: (&raw mut pg_sys::get_relation_info_hook).replace(Some(relation_info)),
            base_paths: (&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(base_paths)),
            upper_paths: (&raw mut pg_sys::create_upper_paths_hook).replace(Some(upper_paths)),
        }
    });
}

thread_local! {
    static IS_PLANNING_CURSOR: Cell<bool> = const { Cell::new(false) };
}

fn is_planning_cursor() -> bool {
    IS_PLANNING_CURSOR.get()
}

/// The numbers of the columns that a scan's own targets and conditions read. Zero stands for the whole row.
fn columns_read(plan: &pg_sys::Plan) -> Vec<i16> {
    let lists = [plan.targetlist, plan.qual].into_iter().filter_map(|list| Node::at(list));
    lists.flat_map(Node::find_all::<pg_sys::Var>).map(|var| var.varattno).collect()
}

/// Keeps an index build from asking for parallel workers.
unsafe extern "C-unwind" fn relation_info(
    root: *mut pg_sys::PlannerInfo,
    oid: pg_sys::Oid,
    is_parent: bool,
    relation: *mut pg_sys::RelOptInfo,
) {
    // SAFETY: the arguments are the hook's.
    guard(|| unsafe {
        if let Some(hook) = earlier().relation_info {
            pg_sys::ffi::pg_guard_ffi_boundary(|| hook(root, oid, is_parent, relation));
        }
        if OpenRelation::open(oid, Lock::Held).is_doric() {
            (*relation).rel_parallel_workers = 0;
        }
    })
}

unsafe extern "C-unwind" fn planner(
    query: *mut pg_sys::Query,
    text: *const c_char,
    options: i32,
    parameters: pg_sys::ParamListInfo,
) -> *mut pg_sys::PlannedStmt {
    guard(|| {
        // SAFETY: the arguments are the hook's, and the planner returns a plan.
        unsafe {
            crate::write::planning::prepare(&mut *query);
            let outer = IS_PLANNING_CURSOR.replace(options & pg_sys::CURSOR_OPT_FAST_PLAN as i32 != 0);
            let statement =
                call_through!(earlier().planner, pg_sys::standard_planner, query, text, options, parameters);
            IS_PLANNING_CURSOR.set(outer);
            crate::write::node::take_over(&mut *statement);
            statement
        }
    })
}

unsafe extern "C-unwind" fn base_paths(
    root: *mut pg_sys::PlannerInfo,
    relation: *mut pg_sys::RelOptInfo,
    index: pg_sys::Index,
    entry: *mut pg_sys::RangeTblEntry,
) {
    guard(|| {
        // SAFETY: the arguments are the hook's.
        unsafe {
            if let Some(hook) = earlier().base_paths {
                pg_sys::ffi::pg_guard_ffi_boundary(|| hook(root, relation, index, entry));
            }
            if let Some(query) = query::TableQuery::of(root, relation) {
                paths::offer_scan(&query);
            }
        }
    })
}

unsafe extern "C-unwind" fn upper_paths(
    root: *mut pg_sys::PlannerInfo,
    stage: pg_sys::UpperRelationKind::Type,
    input: *mut pg_sys::RelOptInfo,
    output: *mut pg_sys::RelOptInfo,
    extra: *mut c_void,
) {
    guard(|| {
        // SAFETY: the arguments are the hook's.
        unsafe {
            if let Some(hook) = earlier().upper_paths {
                pg_sys::ffi::pg_guard_ffi_boundary(|| hook(root, stage, input, output, extra));
            }
            if [pg_sys::UpperRelationKind::UPPERREL_GROUP_AGG, pg_sys::UpperRelationKind::UPPERREL_DISTINCT]
                .contains(&stage)
                && let Some(query) = query::TableQuery::of(root, input)
                && query.is_grouped() == (stage == pg_sys::UpperRelationKind::UPPERREL_GROUP_AGG)
            {
                paths::offer_grouping(&query, &mut *output);
            }
        }
    })
}
