//! Load labels. A transaction takes a label by adding it to `doric.loads`, whose primary key does the rest: a rival
//! waits, an abort frees the label, and a prepared transaction keeps it.

use std::cell::RefCell;
use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use doric_columns::Value;
use pgrx::datum::{DatumWithOid, Interval};
use pgrx::{PgTryBuilder, Spi, pg_extern, pg_sys};

use crate::datum::SlotFiller;
use crate::pg::error::{Code, report, unique_violation};
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::{self, catalog, node, transaction};
use crate::settings;

const MAX_BYTES: usize = 128;
const COLUMN_TYPES: [pg_sys::Oid; 4] = [pg_sys::VARCHAROID, pg_sys::NAMEOID, pg_sys::TIMESTAMPTZOID, pg_sys::XID8OID];

thread_local! {
    /// The labels that were taken, each with the subtransaction that took it.
    static TAKEN: RefCell<Vec<(CString, pg_sys::TransactionId)>> = const { RefCell::new(Vec::new()) };
}

/// Takes the label early, so that a repeated load fails before it has done its work.
pub fn before_write(table: Relation) {
    settings::load_label().filter(|_| !table.is_temporary()).into_iter().for_each(take);
}

/// Takes the label for a load that has written no doric table, or nothing. A session's label is left alone, or the
/// SET itself would use it up; so would a SET LOCAL that stands alone outside a transaction block.
pub fn before_commit() {
    let Some(label) = settings::load_label().filter(|_| settings::is_load_label_local()) else { return };
    // SAFETY: they only read backend state.
    let is_load = unsafe {
        let has_written = pg_sys::GetTopTransactionIdIfAny() != pg_sys::InvalidTransactionId;
        has_written || (pg_sys::IsTransactionBlock() && !pg_sys::XactReadOnly)
    };
    if is_load {
        take(label);
    }
}

fn take(label: CString) {
    let is_taken = TAKEN.with_borrow_mut(|taken| {
        taken.retain(|own| transaction::is_own(own.1));
        taken.iter().any(|own| own.0 == label)
    });
    if is_taken {
        return;
    }
    if label.count_bytes() > MAX_BYTES {
        report(Code::ERRCODE_INVALID_PARAMETER_VALUE, format!("load label is longer than {MAX_BYTES} bytes")).raise();
    }
    // SAFETY: it raises an error or does nothing.
    unsafe { pg_sys::PreventCommandIfReadOnly(c"a load with a label".as_ptr()) };
    let loads = open_loads();
    if !catalog::has_table_privilege(loads.oid(), pg::current_user(), pg_sys::ACL_INSERT) {
        catalog::deny(loads.oid());
    }
    PgTryBuilder::new(|| insert(*loads, &label))
        .catch_when(Code::ERRCODE_UNIQUE_VIOLATION, |_| {
            let message = format!("load label \"{}\" has already been used", label.to_string_lossy());
            let detail = "A transaction with this \"doric.load_label\" has committed, and is listed in doric.loads.";
            unique_violation(*loads, Some("loads_pkey"), &message, Some(detail))
        })
        .execute();
    TAKEN.with_borrow_mut(|taken| taken.push((label, transaction::current_xid())));
}

fn open_loads() -> OpenRelation {
    let has_our_columns =
        |loads: &OpenRelation| loads.descriptor().columns().map(|column| column.data_type().oid).eq(COLUMN_TYPES);
    catalog::extension_table(c"loads")
        .map(|table| OpenRelation::open(table, Lock::Write))
        .filter(has_our_columns)
        .unwrap_or_else(|| {
            report(
                Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "load labels need version 0.3.0 of extension \"doric\"",
            )
            .hint("Run ALTER EXTENSION doric UPDATE in this database, or CREATE EXTENSION doric if it has none.")
            .raise()
        })
}

/// It runs in the middle of a write, perhaps in parallel mode, where no statement may be started.
fn insert(loads: Relation, label: &CStr) {
    let (executor, mut role) = (Executor::new(), pg_sys::NameData::default());
    let (slot, (_, mut filler)) =
        (executor.new_slot(loads.descriptor()), SlotFiller::for_all_columns(loads.descriptor()));
    // SAFETY: the table is open for writing, and the slot has its row type.
    executor.memory().run(|| unsafe {
        // Not the current user, who inside a trigger or a foreign key's action may be some table's owner.
        pg_sys::namestrcpy(&raw mut role, pg_sys::GetUserNameFromId(pg_sys::GetOuterUserId(), false));
        let row = [
            Value::Bytes(label.to_bytes()),
            Value::Bytes(bytemuck::cast_slice(&role.data)),
            Value::Int(pg_sys::GetCurrentTransactionStartTimestamp()),
            Value::Int(transaction::top_full_xid().cast_signed()),
        ];
        slot.fill(&mut filler, row.into_iter());
        let target = node::new::<pg_sys::ResultRelInfo>();
        pg_sys::InitResultRelInfo(target, loads.raw(), 0, null_mut(), 0);
        pg_sys::ExecOpenIndices(target, false);
        pg_sys::simple_table_tuple_insert(loads.raw(), slot.raw());
        pg_sys::ExecInsertIndexTuples(target, slot.raw(), executor.raw(), false, false, null_mut(), null_mut(), false);
        pg_sys::ExecCloseIndices(target);
    });
}

/// It deletes as the table's owner. The label of a role that no longer exists is left to superusers.
#[pg_extern(sql = false)]
fn forget_loads(older_than: Interval, label_like: &[u8]) -> i64 {
    const DELETE: &str = "
        WITH forgotten AS (
            DELETE FROM doric.loads
            WHERE loaded_at <= now() - $1 AND label LIKE $2 COLLATE \"C\"
              AND (loaded_by IN (SELECT rolname FROM pg_roles WHERE pg_has_role($3, oid, 'USAGE'))
                   OR (SELECT rolsuper FROM pg_roles WHERE oid = $3))
            RETURNING 1)
        SELECT count(*) FROM forgotten";
    let (owner, caller) = (open_loads().class().relowner, pg::current_user());
    // SAFETY: the pattern is a text, in any encoding.
    let pattern = unsafe { DatumWithOid::new(label_like, pg_sys::TEXTOID) };
    let count =
        pg::sql::as_role(owner, &[], || Spi::get_one_with_args(DELETE, &[older_than.into(), pattern, caller.into()]));
    count.ok().flatten().expect("a count has one row")
}
