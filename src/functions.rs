//! The functions that `sql/doric.sql` declares. Each checks the caller's privileges itself.

use std::collections::BTreeSet;

use doric_columns::Rows;
use pgrx::iter::TableIterator;
use pgrx::{PgBox, name, pg_extern, pg_sys};

use crate::datum::SlotFiller;
use crate::pg::error::{Code, report};
use crate::pg::relation::{Lock, OpenRelation};
use crate::pg::snapshot::Snapshot;
use crate::pg::{self, catalog};
use crate::shared::backlog::{self, Phase, Ticket};
use crate::store::contents::Contents;
use crate::store::{Directory, Store, check as checker, compaction};
use crate::write::definition::Definition;

const BLOCK_BYTES: i64 = pg_sys::BLCKSZ as i64;

#[pg_extern(sql = false)]
fn handler(_call: pg_sys::FunctionCallInfo) -> PgBox<pg_sys::TableAmRoutine> {
    // SAFETY: the routine is static, and PostgreSQL only reads it.
    unsafe { PgBox::from_pg(std::ptr::from_ref(crate::table_am::routine()).cast_mut()) }
}

/// A doric table, or the doric partitions of a partitioned table. The privilege is checked before any lock is taken.
fn doric_tables(table: pg_sys::Oid, privilege: u32, lock: Lock) -> Vec<pg_sys::Oid> {
    if !catalog::has_table_privilege(table, pg::current_user(), privilege) {
        catalog::deny(table);
    }
    let named = OpenRelation::open(table, lock);
    if !named.is_doric() && !named.is_partitioned() {
        report(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("\"{}\" is not a doric table", named.name())).raise();
    }
    let all = if named.is_partitioned() { catalog::with_descendants(table, lock) } else { vec![table] };
    all.into_iter().filter(|&table| OpenRelation::open(table, Lock::Held).is_doric()).collect()
}

#[pg_extern(sql = false)]
fn compact(table: Option<pg_sys::Oid>) {
    let table =
        table.unwrap_or_else(|| report(Code::ERRCODE_NULL_VALUE_NOT_ALLOWED, "the table must not be null").raise());
    // SAFETY: it raises an error or does nothing.
    unsafe { pg_sys::PreventCommandIfReadOnly(c"doric.compact".as_ptr()) };
    for table in doric_tables(table, pg::version::MAINTAIN_PRIVILEGE, Lock::Write) {
        let table = OpenRelation::open(table, Lock::Held);
        crate::write::pending::flush_table(table.oid());
        compaction::lock(table.oid(), true);
        crate::write::tombstones::delete_expired(*table);
        let _work = crate::workers::Work::begin(*table, Phase::Merging);
        let directory = Directory::open(Store::of(*table), Lock::Write);
        compaction::compact(&directory, &Definition::of(*table).layout);
        crate::index::upkeep::catch_up(&directory);
    }
}

#[pg_extern(sql = false)]
#[allow(clippy::type_complexity, reason = "pgrx reads the columns from the type")]
fn work_in_progress() -> TableIterator<
    'static,
    (
        name!(pid, i32),
        name!(database, pg_sys::Oid),
        name!(table_name, pg_sys::Oid),
        name!(phase, &'static str),
        name!(rows_done, i64),
        name!(started_at, Option<pgrx::datum::TimestampWithTimeZone>),
    ),
> {
    // SAFETY: a catalog look-up.
    let sees_all = unsafe { pg_sys::has_privs_of_role(pg::current_user(), pg_sys::ROLE_PG_READ_ALL_STATS.into()) };
    let row = |ticket: Ticket| {
        let phase = match ticket.phase {
            Phase::Waiting => return None,
            Phase::Folding => "folding",
            Phase::Merging => "merging",
            Phase::Vacuuming => "vacuuming",
        };
        (sees_all || (ticket.database() == pg::current_database() && catalog::may_read(ticket.table()))).then(|| {
            (
                ticket.pid,
                ticket.database(),
                ticket.table(),
                phase,
                ticket.rows_done.cast_signed(),
                ticket.started_at.try_into().ok(),
            )
        })
    };
    TableIterator::new(backlog::tickets().into_iter().filter_map(row).collect::<Vec<_>>())
}

#[pg_extern(sql = false)]
fn upsert(table: pg_sys::Oid, rows: pgrx::Internal) -> i64 {
    // SAFETY: the SQL function is strict, and takes a `jsonb`.
    pg::guard(|| unsafe { crate::write::upsert::upsert(table, rows.unwrap().unwrap_or(pg_sys::Datum::null())) })
}

#[pg_extern(sql = false)]
fn check(table: pg_sys::Oid) -> TableIterator<'static, (name!(block, Option<i64>), name!(fault, String))> {
    let mut rows = Vec::new();
    for oid in doric_tables(table, pg_sys::ACL_SELECT, Lock::Read) {
        let part = OpenRelation::open(oid, Lock::Held);
        let definition = Definition::of(*part);
        let unique_keys = definition.model.merges() && definition.hashed.is_empty();
        let place = if oid == table { String::new() } else { format!("partition \"{}\": ", part.name()) };
        let (store, snapshot) = (Store::of(*part), Snapshot::latest());
        let mut add = |place: &str, faults: Vec<checker::Fault>| {
            rows.extend(faults.into_iter().map(|fault| (fault.block.map(i64::from), format!("{place}{}", fault.text))));
        };
        let faults = checker::check(store, &definition.layout, unique_keys, &snapshot);
        let indexes = if faults.is_empty() { crate::index::of_table(*part, Lock::Read) } else { Vec::new() };
        add(&place, faults);
        for index in indexes {
            add(&format!("index \"{}\": ", index.name()), checker::check_index(store, Store::of(*index), &snapshot));
        }
    }
    TableIterator::new(rows)
}

/// What `describe` says of a doric table that the caller may read; nothing for any other relation.
fn inspect<T>(table: pg_sys::Oid, describe: impl FnOnce(&Contents) -> Vec<T>) -> Vec<T> {
    let readable = catalog::may_read(table).then(|| OpenRelation::try_open(table, Lock::Read)).flatten();
    let Some(table) = readable.filter(|table| table.is_doric() && !table.is_foreign_temporary()) else {
        return Vec::new();
    };
    crate::write::pending::flush_table(table.oid());
    let snapshot = Snapshot::of_statement();
    describe(&Contents::for_query(Store::of(*table), &snapshot))
}

#[pg_extern(sql = false)]
#[allow(clippy::type_complexity, reason = "pgrx reads the columns from the type")]
fn parts(
    table: pg_sys::Oid,
) -> TableIterator<
    'static,
    (
        name!(run, Option<i64>),
        name!(segment, Option<i32>),
        name!(small_runs, i64),
        name!(rows, i64),
        name!(deleted_rows, i64),
        name!(first_block, Option<i64>),
        name!(blocks, i64),
        name!(bytes, i64),
    ),
> {
    let row = |part: &crate::store::contents::StoredPart| {
        let (segment, deleted) = (part.segment(), part.deleted_rows() as i64);
        let blocks = segment.map_or(0, |entry| entry.address.pages() as i64);
        let (run, ordinal) = segment.map(|entry| (entry.run.cast_signed(), entry.ordinal.cast_signed())).unzip();
        let first_block = segment.and_then(|entry| entry.block(0)).map(i64::from);
        (
            run,
            ordinal,
            part.small_runs().len() as i64,
            part.rows as i64 - deleted,
            deleted,
            first_block,
            blocks,
            blocks * BLOCK_BYTES,
        )
    };
    TableIterator::new(inspect(table, |contents| contents.parts.iter().map(row).collect()))
}

#[pg_extern(sql = false)]
#[allow(clippy::type_complexity, reason = "pgrx reads the columns from the type")]
fn column_storage(
    table: pg_sys::Oid,
) -> TableIterator<'static, (name!(number, i16), name!(encodings, Vec<String>), name!(nulls, i64), name!(bytes, i64))> {
    TableIterator::new(inspect(table, |contents| {
        let (fields, _) = SlotFiller::for_all_columns(contents.store.table.descriptor());
        let mut totals = vec![(BTreeSet::new(), 0, 0); fields.len()];
        for (index, part) in contents.parts.iter().enumerate() {
            let header = part.segment().map(|entry| contents.store.header(entry));
            contents.read(index, &fields, |reader| {
                for (field, (encodings, nulls, bytes)) in totals.iter_mut().enumerate() {
                    let column = header.as_ref().and_then(|header| header.column(fields[field].id));
                    encodings.extend(reader.encoding(field)?);
                    *bytes += column.map_or(0, |column| column.chunk.end - column.chunk.start);
                    *nulls += match column {
                        Some(column) => column.nulls as usize,
                        None => reader
                            .column(field, &Rows::Range(0..part.rows))?
                            .nulls
                            .map_or(0, |nulls| nulls.null_count()),
                    };
                }
                Ok(())
            });
        }
        let row = |(field, (encodings, nulls, bytes)): (&doric_columns::Field, (BTreeSet<String>, usize, u64))| {
            (field.id.0.cast_signed(), encodings.into_iter().collect(), nulls as i64, bytes.cast_signed())
        };
        fields.iter().zip(totals).map(row).collect()
    }))
}
