//! All that differs between PostgreSQL's major versions, and the functions that pgrx does not bind.

use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

/// Declares server functions, each behind the guard that turns its errors into panics.
macro_rules! server_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[allow(non_snake_case, clippy::missing_safety_doc)]
        pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
            unsafe extern "C-unwind" {
                fn $name($($argument: $type),*) $(-> $result)?;
            }
            // SAFETY: the caller keeps the function's own contract, and the closure owns nothing to drop.
            unsafe { pg_guard_ffi_boundary(|| $name($($argument),*)) }
        }
    )*};
}

server_functions! {
    fn PredicateLockRelation(relation: pg_sys::Relation, snapshot: pg_sys::Snapshot);
    fn NewRelationCreateToastTable(relation: pg_sys::Oid, options: pg_sys::Datum);
    fn begin_heap_rewrite(old: pg_sys::Relation, new: pg_sys::Relation, oldest_xmin: pg_sys::TransactionId,
        freeze_xid: pg_sys::TransactionId, cutoff_multi: pg_sys::MultiXactId) -> *mut c_void;
    fn rewrite_heap_tuple(state: *mut c_void, old: pg_sys::HeapTuple, new: pg_sys::HeapTuple);
    fn end_heap_rewrite(state: *mut c_void);
    fn ExecComputeStoredGenerated(target: *mut pg_sys::ResultRelInfo, estate: *mut pg_sys::EState,
        slot: *mut pg_sys::TupleTableSlot, command: pg_sys::CmdType::Type);
    fn find_all_inheritors(parent: pg_sys::Oid, lock: pg_sys::LOCKMODE, parents: *mut *mut pg_sys::List) -> *mut pg_sys::List;
    fn get_partition_ancestors(partition: pg_sys::Oid) -> *mut pg_sys::List;
    fn has_partition_attrs(relation: pg_sys::Relation, columns: *mut pg_sys::Bitmapset, in_expression: *mut bool) -> bool;
    fn datumCopy(datum: pg_sys::Datum, by_value: bool, length: c_int) -> pg_sys::Datum;
    fn pg_newlocale_from_collation(collation: pg_sys::Oid) -> *const Locale;
}

/// The start of `pg_locale_struct`.
#[repr(C)]
pub struct Locale {
    pub provider: c_char,
    pub deterministic: bool,
    pub collate_is_c: bool,
    pub ctype_is_c: bool,
    is_default: bool,
    methods: *const c_void,
    /// Meaningful only for the libc provider.
    pub libc: libc::locale_t,
}

/// How many more shared buffers this backend may pin without starving the others.
pub fn spare_pins() -> u32 {
    // SAFETY: it only reads backend state.
    unsafe { pg_sys::GetAdditionalPinLimit() }
}

/// # Safety
/// `descriptor` is valid for `'a` and has more than `index` columns.
pub unsafe fn attribute<'a>(descriptor: pg_sys::TupleDesc, index: usize) -> &'a pg_sys::FormData_pg_attribute {
    // SAFETY: the caller's promise.
    unsafe { &*pg_sys::TupleDescAttr(descriptor, index as c_int) }
}

/// Whether the column is computed when it is read, and so stored as NULL.
pub fn is_virtual(attribute: &pg_sys::FormData_pg_attribute) -> bool {
    attribute.attgenerated as u8 == pg_sys::ATTRIBUTE_GENERATED_VIRTUAL
}

/// Takes every block number from ANALYZE's sampler without reading the blocks, and counts them.
///
/// # Safety
/// `stream` is the one passed to `scan_analyze_next_block`.
pub unsafe fn drain_block_sample(stream: *mut pg_sys::ReadStream) -> usize {
    let mut strategy = std::ptr::null_mut();
    // SAFETY: the caller's promise.
    let next = || unsafe { pg_sys::read_stream_next_block(stream, &raw mut strategy) };
    std::iter::repeat_with(next).take_while(|&block| block != pg_sys::InvalidBlockNumber).count()
}

/// The columns that an INSERT or COPY names need the INSERT privilege; this asks without raising an error.
///
/// # Safety
/// `state` is a parse state with an empty range table, and `relation` is open.
pub unsafe fn may_insert(
    state: *mut pg_sys::ParseState,
    relation: pg_sys::Relation,
    columns: *mut pg_sys::Bitmapset,
) -> bool {
    // SAFETY: the caller's promise; the item and its permission record are allocated by the call.
    unsafe {
        let lock = pg_sys::RowExclusiveLock as c_int;
        let item = pg_sys::addRangeTableEntryForRelation(state, relation, lock, std::ptr::null_mut(), false, false);
        (*(*item).p_perminfo).requiredPerms = pg_sys::ACL_INSERT.into();
        (*(*item).p_perminfo).insertedCols = columns;
        pg_sys::ExecCheckPermissions((*state).p_rtable, (*state).p_rteperminfos, false)
    }
}

/// The role whose privileges apply to a table of a plan, if it is not the current user: a view's owner.
pub fn checked_user(statement: &pg_sys::PlannedStmt, entry: &pg_sys::RangeTblEntry) -> Option<pg_sys::Oid> {
    let permissions = super::node::items::<pg_sys::RTEPermissionInfo>(statement.permInfos);
    let user = permissions.get((entry.perminfoindex as usize).checked_sub(1)?)?.checkAsUser;
    (user != pg_sys::InvalidOid).then_some(user)
}

pub fn copy_skips_errors(options: &pg_sys::CopyFormatOptions) -> bool {
    options.on_error != pg_sys::CopyOnErrorChoice::COPY_ON_ERROR_STOP
}

/// A column's statistics target, or the default one.
pub fn statistics_target(table: pg_sys::Oid, column: i16) -> usize {
    let (cache, mut is_null) = (pg_sys::SysCacheIdentifier::ATTNUM as c_int, true);
    // SAFETY: a catalog look-up, whose row is released after its value is read.
    unsafe {
        let row = pg_sys::SearchSysCache2(cache, table.into(), column.into());
        let target =
            pg_sys::SysCacheGetAttr(cache, row, pg_sys::Anum_pg_attribute_attstattarget as i16, &raw mut is_null);
        pg_sys::ReleaseSysCache(row);
        if is_null { pg_sys::default_statistics_target as usize } else { target.value() as u16 as usize }
    }
}

/// The privilege to vacuum a table, which its owner has.
pub const MAINTAIN_PRIVILEGE: u32 = pg_sys::ACL_MAINTAIN;
