//! Prefix, bloom and rollup indexes. To PostgreSQL they are indexes that take no entries and cannot be scanned: their
//! data is derived from whole segments, and doric's own scans use it.

mod definition;
pub mod upkeep;

use std::ffi::c_void;
use std::ptr::null_mut;

use doric_options::index::{IndexOptions, Method};
use pgrx::pg_sys::{self, Datum};
use pgrx::{PgBox, pg_extern};

pub use self::definition::{Index, refuse_heap};
use crate::ddl::reloptions;
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::{self, guard, node};
use crate::store::pieces::Shelves;
use crate::store::{Directory, Store};
use crate::write::definition::or_raise;

/// The kind of an index, if it is one of ours.
pub fn method_of(index: Relation) -> Option<Method> {
    method_named_by(index.class().relam)
}

pub fn method_named_by(method: pg_sys::Oid) -> Option<Method> {
    // SAFETY: a catalog look-up that returns a C string or null.
    let name = || unsafe { pg::c_bytes(pg_sys::get_am_name(method)) };
    (method.to_u32() >= pg_sys::FirstNormalObjectId).then(name).and_then(Method::named)
}

/// Our indexes on a table. Their locks are not waited for: no answer depends on an index that is left out.
pub fn of_table(table: Relation, lock: Lock) -> Vec<OpenRelation> {
    // SAFETY: a catalog look-up.
    let is_ours = |&index: &pg_sys::Oid| method_named_by(unsafe { pg_sys::get_rel_relam(index) }).is_some();
    let all = if table.class().relhasindex { table.index_oids() } else { Vec::new() };
    all.into_iter().filter(is_ours).filter_map(|index| OpenRelation::open_if_free(index, lock)).collect()
}

/// Whether a table has an index that needs an entry for each row.
pub fn needs_entries(table: Relation) -> bool {
    table.class().relhasindex && table.indexes(Lock::Write).iter().any(|index| method_of(**index).is_none())
}

fn routine(method: Method, amoptions: pg_sys::amoptions_function) -> PgBox<pg_sys::IndexAmRoutine> {
    let routine = node::new::<pg_sys::IndexAmRoutine>();
    *routine = pg_sys::IndexAmRoutine {
        amcanmulticol: true,
        amcaninclude: method == Method::Rollup,
        amoptions,
        ambuild: Some(build),
        ambuildempty: Some(build_empty),
        aminsert: Some(insert),
        ambulkdelete: Some(bulk_delete),
        amvacuumcleanup: Some(clean_up),
        amcostestimate: Some(estimate_cost),
        amvalidate: Some(validate_class),
        ambeginscan: Some(begin_scan),
        amrescan: Some(rescan),
        amendscan: Some(end_scan),
        ..*routine
    };
    // SAFETY: it has just been allocated, and PostgreSQL frees it.
    unsafe { PgBox::from_pg(routine) }
}

#[pg_extern(sql = false)]
fn prefix_handler(_call: pg_sys::FunctionCallInfo) -> PgBox<pg_sys::IndexAmRoutine> {
    routine(Method::Prefix, Some(check_options::<{ Method::Prefix as usize }>))
}

#[pg_extern(sql = false)]
fn bloom_handler(_call: pg_sys::FunctionCallInfo) -> PgBox<pg_sys::IndexAmRoutine> {
    routine(Method::Bloom, Some(check_options::<{ Method::Bloom as usize }>))
}

#[pg_extern(sql = false)]
fn rollup_handler(_call: pg_sys::FunctionCallInfo) -> PgBox<pg_sys::IndexAmRoutine> {
    routine(Method::Rollup, Some(check_options::<{ Method::Rollup as usize }>))
}

/// Options are read from the catalog when they are needed, so there is no parsed form to return.
unsafe extern "C-unwind" fn check_options<const METHOD: usize>(options: Datum, is_new: bool) -> *mut pg_sys::bytea {
    guard(|| {
        if is_new {
            // SAFETY: the datum is an array of options, or null.
            let options = reloptions::pairs(unsafe { pg_sys::untransformRelOptions(options) });
            or_raise(IndexOptions::parse(Method::ALL[METHOD], &options));
        }
        null_mut()
    })
}

fn stored_rows(index: Relation) -> f64 {
    Shelves::read(Store::of(index))
        .pieces()
        .filter_map(|piece| piece.segments.first())
        .map(|own| f64::from(own.rows))
        .sum()
}

unsafe extern "C-unwind" fn build(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    _about: *mut pg_sys::IndexInfo,
) -> *mut pg_sys::IndexBuildResult {
    guard(|| {
        // SAFETY: both are open.
        let (table, index) = unsafe { (Relation::from_raw(table), Relation::from_raw(index)) };
        if !table.is_doric() {
            refuse_heap(method_of(index).unwrap_or(Method::Prefix), table.name());
        }
        let rows = upkeep::build(table, index);
        let result = pg_sys::IndexBuildResult { heap_tuples: rows as f64, index_tuples: stored_rows(index) };
        pg::memory::allocate(result)
    })
}

/// An empty file is an empty index.
extern "C-unwind" fn build_empty(_index: pg_sys::Relation) {}

#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
extern "C-unwind" fn insert(
    _index: pg_sys::Relation,
    _values: *mut Datum,
    _nulls: *mut bool,
    _tid: pg_sys::ItemPointer,
    _table: pg_sys::Relation,
    _check: pg_sys::IndexUniqueCheck::Type,
    _is_unchanged: bool,
    _about: *mut pg_sys::IndexInfo,
) -> bool {
    false
}

extern "C-unwind" fn bulk_delete(
    _about: *mut pg_sys::IndexVacuumInfo,
    result: *mut pg_sys::IndexBulkDeleteResult,
    _is_dead: pg_sys::IndexBulkDeleteCallback,
    _state: *mut c_void,
) -> *mut pg_sys::IndexBulkDeleteResult {
    result
}

unsafe extern "C-unwind" fn clean_up(
    about: *mut pg_sys::IndexVacuumInfo,
    _result: *mut pg_sys::IndexBulkDeleteResult,
) -> *mut pg_sys::IndexBulkDeleteResult {
    guard(|| {
        // SAFETY: the request is VACUUM's or ANALYZE's, and both relations are open.
        let (index, table) = unsafe { (Relation::from_raw((*about).index), Relation::from_raw((*about).heaprel)) };
        if index.blocks() > 0 {
            Shelves::add(Store::of(index), &Directory::open(Store::of(table), Lock::Read), 0, &[], true);
        }
        let (num_pages, num_index_tuples) = (index.blocks(), stored_rows(index));
        pg::memory::allocate(pg_sys::IndexBulkDeleteResult { num_pages, num_index_tuples, ..Default::default() })
    })
}

fn refuse_scan() -> ! {
    pg::error::unsupported("scanning a prefix, bloom or rollup index by itself is").raise()
}

/// The planner makes no path for an index that has no operators and needs a condition on its first column.
#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
extern "C-unwind" fn estimate_cost(
    _: *mut pg_sys::PlannerInfo,
    _: *mut pg_sys::IndexPath,
    _: f64,
    _: *mut f64,
    _: *mut f64,
    _: *mut f64,
    _: *mut f64,
    _: *mut f64,
) {
    guard(|| refuse_scan())
}

extern "C-unwind" fn validate_class(_class: pg_sys::Oid) -> bool {
    true
}

extern "C-unwind" fn begin_scan(_: pg_sys::Relation, _: i32, _: i32) -> pg_sys::IndexScanDesc {
    guard(|| refuse_scan())
}

extern "C-unwind" fn rescan(_: pg_sys::IndexScanDesc, _: pg_sys::ScanKey, _: i32, _: pg_sys::ScanKey, _: i32) {}

extern "C-unwind" fn end_scan(_: pg_sys::IndexScanDesc) {}
