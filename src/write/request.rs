//! What the running statement asks of a write to one table, which may be a partition of the table that it names.

use doric_options::Name;
use pgrx::pg_sys::{self, Oid};

use super::definition::Definition;
use super::pending::{self, Statement};
use crate::pg::error::unsupported;
use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::{self, catalog, version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    /// The table that the statement names, whose privileges and triggers apply.
    pub target: Oid,
    /// The role whose privileges apply.
    pub user: Oid,
    /// What in the statement looks at the rows one by one.
    observer: Option<&'static str>,
    /// Whether a new row that meets a key is an error, because the statement is no plain INSERT.
    pub refuses_collisions: bool,
    pub has_on_conflict: bool,
    pub returns_row_ids: bool,
}

pub(super) fn entry(statement: &pg_sys::PlannedStmt, index: u32) -> &pg_sys::RangeTblEntry {
    node::items(statement.rtable)[index as usize - 1]
}

pub(super) fn observer(write: &pg_sys::ModifyTable) -> Option<&'static str> {
    let features = [
        (write.onConflictAction != pg_sys::OnConflictAction::ONCONFLICT_NONE, "ON CONFLICT"),
        (!write.withCheckOptionLists.is_null(), "a check option"),
        (!write.returningLists.is_null(), "RETURNING"),
    ];
    features.into_iter().find(|feature| feature.0).map(|feature| feature.1)
}

pub fn has_write_trigger(table: Relation) -> bool {
    table.triggers().is_some_and(|triggers| {
        triggers.trig_insert_before_row
            | triggers.trig_insert_after_row
            | triggers.trig_insert_before_statement
            | triggers.trig_insert_after_statement
            | triggers.trig_update_before_row
            | triggers.trig_update_after_row
            | triggers.trig_update_before_statement
            | triggers.trig_update_after_statement
    })
}

impl Request {
    pub fn of(table: Relation) -> Self {
        let mut request = Self {
            target: table.oid(),
            user: pg::current_user(),
            observer: None,
            refuses_collisions: false,
            has_on_conflict: false,
            returns_row_ids: false,
        };
        let reaches_table = |target: Oid| target == table.oid() || table.ancestors().contains(&target);
        let plan = match pending::current_statement() {
            // SAFETY: a statement is current only while it runs.
            Some(Statement::Plan(plan)) => unsafe { &*plan },
            Some(Statement::Copy(target)) if reaches_table(target) => return Self { target, ..request },
            _ => return request,
        };
        let mut writes = 0;
        for node in Node::at(plan.planTree).into_iter().chain(node::nodes(plan.subplans)) {
            let (write, own) = (node.cast::<pg_sys::ModifyTable>(), super::node::target_of(node));
            let returned = write.and_then(|write| Node::at(write.returningLists)).map(Node::find_all::<pg_sys::Var>);
            request.returns_row_ids |= returned.into_iter().flatten().any(|var| var.varattno < 0);
            let named = write.map(|write| write.nominalRelation).or(own).map(|index| entry(plan, index));
            let Some(named) = named.filter(|named| reaches_table(named.relid)) else { continue };
            // Of several writes, none may borrow the rights that another has through a view.
            writes += 1;
            (request.target, request.user) =
                if writes == 1 { Self::rights(plan, named) } else { (named.relid, pg::current_user()) };
            let Some(write) = write else { continue };
            request.observer = request.observer.or(observer(write));
            request.has_on_conflict |= write.onConflictAction != pg_sys::OnConflictAction::ONCONFLICT_NONE;
            request.refuses_collisions |=
                [pg_sys::CmdType::CMD_UPDATE, pg_sys::CmdType::CMD_MERGE].contains(&write.operation);
        }
        request
    }

    /// The target and the user of a write to the table `named`.
    pub fn rights(plan: &pg_sys::PlannedStmt, named: &pg_sys::RangeTblEntry) -> (Oid, Oid) {
        (named.relid, version::checked_user(plan, named).unwrap_or_else(pg::current_user))
    }

    /// A row that meets a key updates it.
    pub fn require_update_privilege(&self, definition: &Definition) {
        let (target, user, privilege) = (self.target, self.user, pg_sys::ACL_UPDATE);
        if !catalog::has_table_privilege(target, user, privilege) {
            let is_key = |name: &Name| definition.key.iter().any(|&key| definition.columns[key].name == *name);
            let named = OpenRelation::open(target, Lock::Held);
            let mut values = named.descriptor().columns().filter(|column| !is_key(&column.name()));
            if !values.all(|column| catalog::has_column_privilege(target, column.number(), user, privilege)) {
                catalog::deny(target);
            }
        }
    }

    /// PostgreSQL's own executor takes every row for an insert, so it would show a merge wrongly to whatever watches.
    pub fn refuse_observers(&self, table: Relation, definition: &Definition) {
        let has_trigger = pending::current_statement().is_some()
            && (has_write_trigger(table) || has_write_trigger(*OpenRelation::open(self.target, Lock::Held)));
        // A policy that lets every row in leaves no check in the plan, but others may still guard the stored rows.
        let security = catalog::has_row_security(self.target, self.user).then_some("row security");
        if let Some(feature) = has_trigger.then_some("a trigger or foreign key").or(security).or(self.observer) {
            let (model, name) = (definition.model.name(), table.name());
            unsupported(format!("{feature} in this way of writing to doric {model} table \"{name}\" is"))
                .hint("Name the table, or a parent with the same key.")
                .raise();
        }
    }
}

/// Subscribers would silently miss the changes.
pub(super) fn refuse_published(table: Relation) {
    let mut publications = pg_sys::PublicationDesc::default();
    // SAFETY: the table is open.
    unsafe { pg_sys::RelationBuildPublicationDesc(table.raw(), &raw mut publications) };
    let actions = publications.pubactions;
    if actions.pubinsert || actions.pubupdate || actions.pubdelete {
        unsupported(format!("writing to published doric table \"{}\" is", table.name()))
            .detail("doric's writes are not logically decoded, so subscribers would miss them.")
            .hint("Remove the table from its publications.")
            .raise();
    }
}
