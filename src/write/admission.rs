//! What a statement must pass before its first row goes into a table.

use pgrx::pg_sys;

use super::definition::Definition;
use super::keyed::Purpose;
use super::request::Request;
use crate::pg::catalog;
use crate::pg::error::unsupported;
use crate::pg::relation::{Lock, OpenRelation, Relation};

/// Tells the write turn from other locks on the table as an object.
const WRITE_TURN: u16 = 1;

pub fn admit(table: Relation, definition: &Definition, purpose: Purpose) {
    if let Purpose::Load(request) = purpose {
        refuse_published(table);
        if definition.model.merges() {
            refuse_observers(table, definition, request);
        }
    }
    if definition.model.merges() {
        // SAFETY: a plain lock, which the end of the transaction releases.
        unsafe {
            pg_sys::LockDatabaseObject(
                pg_sys::RelationRelationId,
                table.oid(),
                WRITE_TURN,
                pg_sys::ExclusiveLock as i32,
            )
        };
    }
}

/// Subscribers would silently miss the rows.
fn refuse_published(table: Relation) {
    let mut publications = pg_sys::PublicationDesc::default();
    // SAFETY: the table is open.
    unsafe { pg_sys::RelationBuildPublicationDesc(table.raw(), &raw mut publications) };
    if publications.pubactions.pubinsert || publications.pubactions.pubupdate {
        unsupported(format!("writing to published doric table \"{}\" is", table.name()))
            .detail("doric's writes are not logically decoded, so subscribers would miss them.")
            .hint("Remove the table from its publications.")
            .raise();
    }
}

fn has_write_trigger(table: Relation) -> bool {
    let triggers = table.triggers().unwrap_or_default();
    triggers.trig_insert_before_row
        | triggers.trig_insert_after_row
        | triggers.trig_insert_before_statement
        | triggers.trig_insert_after_statement
        | triggers.trig_update_before_row
        | triggers.trig_update_after_row
        | triggers.trig_update_before_statement
        | triggers.trig_update_after_statement
}

/// Rows are merged a batch at a time, so nothing may ask about them one by one.
fn refuse_observers(table: Relation, definition: &Definition, request: Request) {
    let has_trigger = has_write_trigger(table) || has_write_trigger(*OpenRelation::open(request.target, Lock::Held));
    // A policy that lets every row in leaves no check in the plan, but others may still guard the stored rows.
    let security = catalog::has_row_security(request.target, request.user).then_some("row security");
    if let Some(feature) = has_trigger.then_some("a trigger or foreign key").or(security).or(request.observer) {
        unsupported(format!("{feature} on {} table \"{}\" is", definition.model.name(), table.name())).raise();
    }
}
