//! Gives the planner a row of `pg_statistic` for a doric column that has none.
//!
//! A table gets figures from a sample. A partition that is read through its parent gets them from headers alone, since
//! there may be hundreds. A parent gets them from a few of the partitions that pruning has left, which are locked.

use std::rc::Rc;

use doric_columns::estimate::{Estimate, Sample};
use doric_columns::{Kind, Value};
use once_cell::sync::OnceCell;
use pgrx::pg_sys::{self, Datum, Oid};

use crate::datum::{self, Codec};
use crate::pg::catalog::Type;
use crate::pg::node::{self, Node};
use crate::pg::relation::{Column, Lock, OpenRelation, Relation};
use crate::pg::{self, guard};
use crate::store::Store;
use crate::store::sampling::{Effort, evenly};

const OF_TABLE: Effort = Effort { outlines: 16, windows: 4 };
const OF_PARTITION: Effort = Effort { outlines: 4, windows: 0 };
/// Figures are used until the rows have changed by this factor, or for this many microseconds.
const GROWTH: f64 = 1.2;
const LIFE: i64 = 60_000_000;
/// A parent has figures for each set of partitions that queries leave, and forgets all when it has this many.
const MAX_KNOWN: usize = 4096;
/// As in ANALYZE, a count above this share of the rows is taken to grow with them.
const GROWING_SHARE: f64 = 0.1;
/// The types of kind `Int` that sort as their integers do.
const ORDERED: [Oid; 7] = [
    pg_sys::INT2OID,
    pg_sys::INT4OID,
    pg_sys::INT8OID,
    pg_sys::DATEOID,
    pg_sys::TIMEOID,
    pg_sys::TIMESTAMPOID,
    pg_sys::TIMESTAMPTZOID,
];

/// A column, the number of tables that hold its rows with the first and last of them, and whether headers suffice.
pub type Subject = (i16, usize, [Oid; 2], bool);

pub struct Figures {
    made_at: i64,
    rows: f64,
    /// The bytes of the tuple, or none for an empty table.
    tuple: Vec<u8>,
}

static EARLIER: OnceCell<pg_sys::get_relation_stats_hook_type> = OnceCell::new();

pub fn install() {
    // SAFETY: this runs once, in the postmaster, before any hook can be called.
    EARLIER.get_or_init(|| unsafe { (&raw mut pg_sys::get_relation_stats_hook).replace(Some(column_statistics)) });
}

/// The bounds as an array of the column's type, if integers sort as that does.
fn histogram(bounds: &[i64], of: Type) -> Option<Datum> {
    let (base, kind) = (of.base(), Codec::of(of).kind);
    if bounds.is_empty() || (kind == Kind::Int && !ORDERED.contains(&base.oid)) {
        return None;
    }
    let datum = |&bound: &i64| Some(Node::constant(base, Value::Int(bound)).cast::<pg_sys::Const>()?.constvalue);
    let mut datums: Vec<Datum> = bounds.iter().map(datum).collect::<Option<_>>()?;
    let (mut length, mut by_value, mut alignment) = (0, false, 0);
    // SAFETY: the datums are of the type that is looked up.
    unsafe {
        pg_sys::get_typlenbyvalalign(base.oid, &raw mut length, &raw mut by_value, &raw mut alignment);
        let count = datums.len() as i32;
        Some(pg_sys::construct_array(datums.as_mut_ptr(), count, base.oid, length.into(), by_value, alignment).into())
    }
}

fn form_tuple(table: Relation, column: Column, estimate: &Estimate, rows: f64) -> Vec<u8> {
    const COLUMNS: usize = pg_sys::Natts_pg_statistic as usize;
    let (mut values, mut nulls) = ([Datum::null(); COLUMNS], [false; COLUMNS]);
    nulls[pg_sys::Anum_pg_statistic_stanumbers1 as usize - 1..].fill(true);
    let mut set =
        |number: u32, value: Datum| (values[number as usize - 1], nulls[number as usize - 1]) = (value, false);
    let (real, of) = (|value: f64| Datum::from((value as f32).to_bits()), column.data_type());
    let distinct =
        estimate.distinct.map(|count| if count > GROWING_SHARE * rows { -count / rows } else { count.round() });
    set(pg_sys::Anum_pg_statistic_starelid, table.oid().into());
    set(pg_sys::Anum_pg_statistic_staattnum, column.number().into());
    set(pg_sys::Anum_pg_statistic_stainherit, table.is_partitioned().into());
    set(pg_sys::Anum_pg_statistic_stanullfrac, real(estimate.null_share));
    set(pg_sys::Anum_pg_statistic_stadistinct, real(distinct.unwrap_or(0.0)));
    if let Some(bounds) = histogram(&estimate.bounds, of) {
        set(pg_sys::Anum_pg_statistic_stakind1, pg_sys::STATISTIC_KIND_HISTOGRAM.into());
        set(pg_sys::Anum_pg_statistic_staop1, of.base().operators().less.into());
        set(pg_sys::Anum_pg_statistic_stavalues1, bounds);
    }
    // SAFETY: the values have the catalog's types, and the tuple has the length that it says.
    unsafe {
        set(pg_sys::Anum_pg_statistic_stawidth, pg_sys::get_typavgwidth(of.oid, of.modifier).into());
        let catalog = pg_sys::relation_open(pg_sys::StatisticRelationId, Lock::Read as i32);
        let tuple = &*pg_sys::heap_form_tuple((*catalog).rd_att, values.as_ptr(), nulls.as_ptr());
        pg_sys::relation_close(catalog, Lock::Read as i32);
        std::slice::from_raw_parts(tuple.t_data.cast(), tuple.t_len as usize).to_vec()
    }
}

/// Samples the column of this name in some of `sources`. `None` unless those are all doric tables.
fn sample(sources: &[Oid], column: Column, effort: Effort) -> Option<Sample> {
    let chosen: Vec<&Oid> = evenly(sources, OF_TABLE.windows).collect();
    let (mut sample, name) = (Sample::default(), column.name());
    let effort = Effort { outlines: effort.outlines / chosen.len(), windows: effort.windows / chosen.len() };
    for &source in chosen {
        let table = Some(OpenRelation::open(source, Lock::Held)).filter(|table| table.is_doric())?;
        let own = table.descriptor().columns().find(|own| own.name() == name)?;
        Store::of(*table).sample(&datum::field(table.descriptor(), own).0, effort, &mut sample);
    }
    Some(sample)
}

/// `sources` hold the table's rows, and are not none.
fn figures(table: Relation, column: Column, sources: &[Oid], rows: f64, is_partition: bool) -> Rc<Figures> {
    let (cached, now) = (Store { table }.cached(), pg::now());
    let subject = (column.number(), sources.len(), [sources[0], sources[sources.len() - 1]], is_partition);
    let is_current =
        |known: &Rc<Figures>| now - known.made_at < LIFE && rows.max(known.rows) <= GROWTH * rows.min(known.rows);
    let known = cached.statistics.borrow().get(&subject).cloned().filter(is_current);
    known.unwrap_or_else(|| {
        let tuple = pg::memory::with_scratch(|| {
            let sample = sample(sources, column, if is_partition { OF_PARTITION } else { OF_TABLE })?;
            Some(form_tuple(table, column, &sample.estimate(rows)?, rows))
        });
        let (figures, mut all) =
            (Rc::new(Figures { made_at: now, rows, tuple: tuple.unwrap_or_default() }), cached.statistics.borrow_mut());
        (all.len() >= MAX_KNOWN).then(|| all.clear());
        all.insert(subject, figures.clone());
        figures
    })
}

/// The rows that the planner has just been told of, without the allowance for a table that was never analyzed.
fn counted_rows(table: Oid) -> Option<f64> {
    Some(crate::store::cache::peek(table)?.estimate.get()?.2)
}

/// Collects the partitions that pruning has left and that have rows, and returns those rows.
unsafe fn live_partitions(root: &pg_sys::PlannerInfo, parent: &pg_sys::RelOptInfo, found: &mut Vec<Oid>) -> f64 {
    let count = if parent.part_rels.is_null() { 0 } else { parent.nparts as usize };
    // SAFETY: the caller passes the planner's own. A partitioned relation has a pointer for each partition, which is
    // null if that was pruned.
    unsafe {
        let rows = |child: &pg_sys::RelOptInfo| {
            let entry = &**root.simple_rte_array.add(child.relid as usize);
            let own = if entry.inh { 0.0 } else { counted_rows(entry.relid).unwrap_or(child.tuples) };
            found.extend((own > 0.0).then_some(entry.relid));
            own + live_partitions(root, child, found)
        };
        (0..count).filter_map(|at| (*parent.part_rels.add(at)).as_ref()).map(rows).sum()
    }
}

/// The figures for a column, and its table's place in the range table.
unsafe fn look_up(
    root: &pg_sys::PlannerInfo,
    entry: &pg_sys::RangeTblEntry,
    number: i16,
    likely: *const pg_sys::RelOptInfo,
) -> Option<(Rc<Figures>, u32)> {
    let is_table = entry.rtekind == pg_sys::RTEKind::RTE_RELATION && number > 0;
    let table = is_table.then(|| OpenRelation::open(entry.relid, Lock::Held))?;
    let (cache, is_ours) = (
        pg_sys::SysCacheIdentifier::STATRELATTINH as i32,
        if entry.inh { table.is_partitioned() } else { table.is_doric() },
    );
    // SAFETY: the caller passes the planner's own, whose arrays have the size that it says.
    unsafe {
        if !is_ours
            || pg_sys::SearchSysCacheExists(cache, entry.relid.into(), number.into(), entry.inh.into(), Datum::null())
        {
            return None;
        }
        let size = root.simple_rel_array_size as usize;
        let mut places = likely.as_ref().map(|own| own.relid as usize).into_iter().chain(1..size);
        let place = places.find(|&at| at < size && std::ptr::eq(*root.simple_rte_array.add(at), entry))?;
        let (relation, mut sources) = ((*root.simple_rel_array.add(place)).as_ref()?, Vec::new());
        let rows = if entry.inh {
            live_partitions(root, relation, &mut sources)
        } else {
            sources.push(entry.relid);
            counted_rows(entry.relid)?
        };
        let is_partition = !entry.inh && table.class().relispartition && !relation.top_parent.is_null();
        let column = table.descriptor().column(number).filter(|_| rows > 0.0)?;
        Some((figures(*table, column, &sources, rows, is_partition), place as u32))
            .filter(|own| !own.0.tuple.is_empty())
    }
}

unsafe extern "C-unwind" fn column_statistics(
    root: *mut pg_sys::PlannerInfo,
    entry: *mut pg_sys::RangeTblEntry,
    number: i16,
    variable: *mut pg_sys::VariableStatData,
) -> bool {
    unsafe extern "C-unwind" fn release(tuple: pg_sys::HeapTuple) {
        // SAFETY: the tuple is the copy made below.
        guard(|| unsafe { pg_sys::heap_freetuple(tuple) })
    }
    // SAFETY: the arguments are the hook's. The bytes are a tuple's, and are only copied.
    guard(|| unsafe {
        if let Some(&Some(hook)) = EARLIER.get()
            && pg_sys::ffi::pg_guard_ffi_boundary(|| hook(root, entry, number, variable))
        {
            return true;
        }
        let Some((figures, place)) = look_up(&*root, &*entry, number, (*variable).rel) else { return false };
        let (t_len, t_data) = (figures.tuple.len() as u32, figures.tuple.as_ptr().cast_mut().cast());
        (*variable).statsTuple =
            pg_sys::heap_copytuple(&mut pg_sys::HeapTupleData { t_len, t_data, ..Default::default() });
        (*variable).freefunc = Some(release);
        // Otherwise the planner shows the bounds only to leakproof functions.
        (*variable).acl_ok = pg_sys::all_rows_selectable(root, place, node::column_set([number.into()]));
        true
    })
}
