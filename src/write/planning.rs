//! Tells the planner and the executor that an INSERT into a unique or aggregate table may update.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, OnConflictAction};

use super::definition::Definition;
use super::rowwise::Inserter;
use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::slot::Slot;
use crate::pg::{self, guard, version};

/// The columns that a merge sets.
pub fn value_columns(definition: &Definition) -> *mut pg_sys::Bitmapset {
    let values = definition.columns.iter().filter(|column| column.function.is_some());
    node::column_set(values.map(|column| column.number.into()))
}

/// Whether an ON CONFLICT names just the model's key.
fn names_key(conflict: &pg_sys::OnConflictExpr, definition: &Definition) -> bool {
    let column = |element: &&pg_sys::InferenceElem| {
        let is_plain = element.infercollid == pg_sys::InvalidOid && element.inferopclass == pg_sys::InvalidOid;
        Node::of(element.expr).cast::<pg_sys::Var>().filter(|_| is_plain).map(|var| var.varattno)
    };
    let named: Vec<Option<i16>> = node::items(conflict.arbiterElems).iter().map(column).collect();
    let key: Vec<Option<i16>> = definition.key.iter().map(|&at| Some(definition.columns[at].number)).collect();
    named.iter().all(|column| key.contains(column)) && key.iter().all(|column| named.contains(column))
}

/// Whether a plan is for an ON CONFLICT DO NOTHING that names nothing. One that named the key has a list of excluded
/// columns, which the planner carries along and nothing reads.
pub(super) fn is_for_any_conflict(plan: &pg_sys::ModifyTable) -> bool {
    plan.onConflictAction == OnConflictAction::ONCONFLICT_NOTHING
        && plan.arbiterIndexes.is_null()
        && plan.exclRelTlist.is_null()
}

/// Adds the checks of row security that ON CONFLICT DO UPDATE would have.
unsafe fn add_update_policies(query: &mut pg_sys::Query, entry: *mut pg_sys::RangeTblEntry) {
    let conflict = node::new::<pg_sys::OnConflictExpr>();
    conflict.action = OnConflictAction::ONCONFLICT_UPDATE;
    let mut updating = pg_sys::Query { onConflict: conflict, ..*query };
    let (mut filters, mut checks, mut has_security, mut has_subqueries) = (null_mut(), null_mut(), false, false);
    // SAFETY: the caller passes the query's result relation. Subqueries are rewritten as the rewriter would have,
    // inside a query that has only them.
    unsafe {
        pg_sys::get_row_security_policies(
            &raw mut updating,
            entry,
            query.resultRelation,
            &raw mut filters,
            &raw mut checks,
            &raw mut has_security,
            &raw mut has_subqueries,
        );
        for check in node::pointers::<pg_sys::WithCheckOption>(checks) {
            if (*check).kind == pg_sys::WCOKind::WCO_RLS_INSERT_CHECK {
                continue;
            }
            if has_subqueries {
                let holder = node::new::<pg_sys::Query>();
                (holder.commandType, holder.canSetTag, holder.hasSubLinks) = (pg_sys::CmdType::CMD_SELECT, true, true);
                (holder.jointree, holder.havingQual) = (pg_sys::makeFromExpr(null_mut(), null_mut()), (*check).qual);
                pg_sys::AcquireRewriteLocks(holder, true, false);
                (*check).qual = node::items::<pg_sys::Query>(pg_sys::QueryRewrite(holder))[0].havingQual;
                query.hasSubLinks = true;
            }
            query.withCheckOptions = pg_sys::lappend(query.withCheckOptions, check.cast());
        }
    }
}

/// Prepares a query, and the writes in its WITH, for planning.
///
/// # Safety
/// The query is the planner's to change.
pub unsafe fn prepare(query: &mut pg_sys::Query) {
    // SAFETY: the caller's promise.
    unsafe {
        for member in
            node::items::<pg_sys::CommonTableExpr>(query.cteList).into_iter().filter(|_| query.hasModifyingCTE)
        {
            prepare(&mut *member.ctequery.cast());
        }
        if query.commandType != pg_sys::CmdType::CMD_INSERT {
            return;
        }
        let entry = node::pointers::<pg_sys::RangeTblEntry>(query.rtable)[query.resultRelation as usize - 1];
        let Some(definition) = Definition::if_keyed(*OpenRelation::open((*entry).relid, Lock::Held)) else { return };
        match query.onConflict.as_mut() {
            Some(conflict) if names_key(conflict, &definition) => {
                (conflict.arbiterElems, conflict.arbiterWhere) = (null_mut(), null_mut());
                if conflict.action == OnConflictAction::ONCONFLICT_NOTHING {
                    let nothing = pg_sys::makeBoolConst(false, true).cast();
                    conflict.exclRelTlist = node::list([pg_sys::makeTargetEntry(nothing, 1, null_mut(), true)]);
                }
            }
            Some(_) => {}
            None => {
                version::set_updated_columns(query.rteperminfos, &*entry, value_columns(&definition));
                if query.hasRowSecurity {
                    add_update_policies(query, entry);
                }
            }
        }
    }
}

/// Takes over the inserts into keyed tables that still have PostgreSQL's ModifyTable.
///
/// # Safety
/// The executor has started the query.
pub unsafe fn take_over_execution(query: &pg_sys::QueryDesc) {
    // SAFETY: the caller's promise.
    unsafe {
        for state in node::nodes((*query.estate).es_auxmodifytables).into_iter().chain(Node::at(query.planstate)) {
            let Some(write) =
                state.cast::<pg_sys::ModifyTableState>().filter(|write| write.operation == pg_sys::CmdType::CMD_INSERT)
            else {
                continue;
            };
            if Definition::if_keyed(Relation::from_raw((*write.rootResultRelInfo).ri_RelationDesc)).is_some() {
                pg_sys::ExecSetExecProcNode(state.pointer(), Some(execute));
            }
        }
    }
}

unsafe extern "C-unwind" fn execute(node: *mut pg_sys::PlanState) -> *mut pg_sys::TupleTableSlot {
    guard(|| {
        // SAFETY: the node is one that `take_over_execution` chose. Its child gives rows of the table, perhaps with
        // more columns after them.
        unsafe {
            let (state, estate) = (node.cast::<pg_sys::ModifyTableState>(), (*node).state);
            let (inserter, root) = (Inserter::new(state), (*state).rootResultRelInfo);
            if std::mem::take(&mut (*state).fireBSTriggers) {
                (*root).ri_newTupleSlot =
                    pg_sys::table_slot_create((*root).ri_RelationDesc, &raw mut (*estate).es_tupleTable);
                inserter.begin();
            }
            while !(*state).mt_done {
                pg::check_for_interrupts();
                for context in [(*estate).es_per_tuple_exprcontext, (*node).ps_ExprContext] {
                    context.as_ref().inspect(|context| pg_sys::MemoryContextReset(context.ecxt_per_tuple_memory));
                }
                let Some(source) = Slot::if_full(pg_sys::ExecProcNode((*node).lefttree)) else {
                    (*state).mt_done = true;
                    inserter.end();
                    break;
                };
                Slot::from_raw((*root).ri_newTupleSlot).borrow_from(source);
                let returned = inserter.insert((*root).ri_newTupleSlot, source.raw());
                if !returned.is_null() {
                    return returned;
                }
            }
        }
        null_mut()
    })
}
