//! What the running statement asks of a write to one table, which may be a partition of the table that it names.

use pgrx::pg_sys::{self, Oid};

use super::pending::{self, Statement};
use crate::pg::node::{self, Node};
use crate::pg::relation::Relation;
use crate::pg::{self, version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    /// The table that the statement names, whose privileges and triggers apply.
    pub target: Oid,
    /// The role whose privileges apply.
    pub user: Oid,
    /// What in the statement looks at the rows one by one.
    pub observer: Option<&'static str>,
    pub returns_row_ids: bool,
}

pub(super) fn entry(statement: &pg_sys::PlannedStmt, index: u32) -> &pg_sys::RangeTblEntry {
    node::items(statement.rtable)[index as usize - 1]
}

pub(super) fn observer(write: &pg_sys::ModifyTable) -> Option<&'static str> {
    let features = [
        (write.operation == pg_sys::CmdType::CMD_MERGE, "MERGE"),
        (write.operation == pg_sys::CmdType::CMD_UPDATE, "moving rows between partitions"),
        (write.onConflictAction != pg_sys::OnConflictAction::ONCONFLICT_NONE, "ON CONFLICT"),
        (!write.withCheckOptionLists.is_null(), "a check option"),
        (!write.returningLists.is_null(), "RETURNING"),
    ];
    features.into_iter().find(|feature| feature.0).map(|feature| feature.1)
}

impl Request {
    pub fn of(table: Relation) -> Self {
        let mut request =
            Self { target: table.oid(), user: pg::current_user(), observer: None, returns_row_ids: false };
        let reaches_table = |target: Oid| target == table.oid() || table.ancestors().contains(&target);
        let plan = match pending::current_statement() {
            // SAFETY: a statement is current only while it runs.
            Some(Statement::Plan(plan)) => unsafe { &*plan },
            Some(Statement::Copy(target)) if reaches_table(target) => return Self { target, ..request },
            _ => return request,
        };
        for node in Node::at(plan.planTree).into_iter().chain(node::nodes(plan.subplans)) {
            let (write, own) = (node.cast::<pg_sys::ModifyTable>(), super::node::target_of(node));
            let named = write.map(|write| write.nominalRelation).or(own).map(|index| entry(plan, index));
            let Some(named) = named.filter(|named| reaches_table(named.relid)) else { continue };
            (request.target, request.user) = (named.relid, version::checked_user(plan, named).unwrap_or(request.user));
            request.observer = request.observer.or(write.and_then(observer));
            let returned = write.and_then(|write| Node::at(write.returningLists)).map(Node::find_all::<pg_sys::Var>);
            request.returns_row_ids |= returned
                .into_iter()
                .flatten()
                .any(|var| i32::from(var.varattno) == pg_sys::SelfItemPointerAttributeNumber);
        }
        request
    }
}
