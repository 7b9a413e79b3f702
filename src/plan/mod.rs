//! Hands scans, grouping and top-N over doric tables to the vectorized executor.
//!
//! PostgreSQL parses, rewrites, checks privileges and row security, and orders joins. A plan holds only PostgreSQL's
//! own expression trees; they are compiled each time it runs, so parameters and settings are always current.

mod compile;
mod explain;
mod grouping;
pub mod methods;
mod node;
mod paths;
mod query;
mod running;
mod spec;

use std::ffi::{c_char, c_void};

use once_cell::sync::OnceCell;
use pgrx::pg_sys;

use crate::hooks::call_through;
use crate::pg::error::unsupported;
use crate::pg::guard;
use crate::pg::relation::{Lock, OpenRelation};

struct Earlier {
    planner: pg_sys::planner_hook_type,
    base_paths: pg_sys::set_rel_pathlist_hook_type,
    upper_paths: pg_sys::create_upper_paths_hook_type,
}

static EARLIER: OnceCell<Earlier> = OnceCell::new();

fn earlier() -> &'static Earlier {
    EARLIER.get().expect("the hooks are installed")
}

pub fn install() {
    node::register();
    // SAFETY: this runs once, in the postmaster, before any hook can be called.
    EARLIER.get_or_init(|| unsafe {
        Earlier {
            planner: (&raw mut pg_sys::planner_hook).replace(Some(planner)),
            base_paths: (&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(base_paths)),
            upper_paths: (&raw mut pg_sys::create_upper_paths_hook).replace(Some(upper_paths)),
        }
    });
}

/// Without this, the planner would ask for a unique index, which a doric table cannot have.
fn refuse_on_conflict(query: &pg_sys::Query) {
    if !query.onConflict.is_null() {
        let target = crate::pg::node::items::<pg_sys::RangeTblEntry>(query.rtable)[query.resultRelation as usize - 1];
        if OpenRelation::open(target.relid, Lock::Held).is_doric() {
            unsupported("ON CONFLICT on a doric table is")
                .hint("A table with a unique_key merges rows by itself.")
                .raise();
        }
    }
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
            refuse_on_conflict(&*query);
            let statement =
                call_through!(earlier().planner, pg_sys::standard_planner, query, text, options, parameters);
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
