//! Foreign keys to and from a job's table. PostgreSQL would check them at the cut-over, while the table is empty, so they
//! step aside, and come back as valid as they were. That is right only if their columns keep their values.

use pgrx::pg_sys::Oid;

use super::record::Job;
use super::shadow::TREE;
use super::statement::Statement;
use crate::pg::error::unsupported;
use crate::pg::sql::{self, as_system};

/// Those of the tables in [`TREE`], as `k`, with `own` the table and `numbers` its columns.
fn foreign_keys() -> String {
    format!(
        "{TREE} JOIN pg_constraint k ON k.contype = 'f' AND c.oid IN (k.conrelid, k.confrelid),
         LATERAL (SELECT conkey WHERE conrelid = c.oid UNION ALL SELECT confkey WHERE confrelid = c.oid) own (numbers)"
    )
}

/// The names of a table's columns that are in a foreign key.
fn columns(table: Oid) -> Vec<String> {
    let query = format!(
        "SELECT attname FROM {} JOIN pg_attribute a ON a.attnum = ANY (numbers) WHERE a.attrelid = c.oid",
        foreign_keys()
    );
    as_system(&query, &[&table.to_u32()]).column()
}

pub fn require_same_values(job: &Job, shadow: Oid) {
    const SAME: &str = "
        SELECT (o.atttypid, o.atttypmod, o.attcollation) = (s.atttypid, s.atttypmod, s.attcollation)
            OR ARRAY[o.atttypid, s.atttypid] <@ ARRAY['int2', 'int4', 'int8']::regtype[]::oid[]
            OR (ARRAY[o.atttypid, s.atttypid] <@ ARRAY['text', 'varchar']::regtype[]::oid[] AND o.attcollation = s.attcollation
                AND (s.atttypmod < 0 OR o.atttypmod BETWEEN 0 AND s.atttypmod))
        FROM pg_attribute o JOIN pg_attribute s USING (attname) WHERE o.attrelid = $1::oid AND s.attrelid = $2::oid AND attname = $3";
    let keys = columns(job.table);
    for (column, using) in Statement::parse(&job.statement).retyped().into_iter().filter(|own| keys.contains(&own.0)) {
        if using.is_some()
            || !as_system(SAME, &[&job.table.to_u32(), &shadow.to_u32(), &column]).rows.iter().all(|row| row.is_true(0))
        {
            unsupported(format!("this change to foreign key column \"{column}\" in a job is"))
                .detail("A job only widens such a column, among integers or among text types, without USING.")
                .hint("Drop the foreign key first. Afterwards, add it as NOT VALID and validate it.")
                .raise();
        }
    }
}

/// Runs `work` without the foreign keys that it would have PostgreSQL check.
pub fn without(job: &Job, work: impl FnOnce()) {
    let retyped = Statement::parse(&job.statement).retyped().into_iter().map(|own| own.0);
    let query = format!(
        "SELECT DISTINCT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
                format('ALTER TABLE %s ADD CONSTRAINT %I %s %s', conrelid::regclass, conname, pg_get_constraintdef(k.oid), CASE WHEN convalidated THEN 'NOT VALID' END),
                format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, conrelid::regclass, obj_description(k.oid, 'pg_constraint')),
                conrelid, conname, convalidated
         FROM {} WHERE conparentid = 0
             AND ($2::bool OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (numbers) AND attname = ANY ($3::name[])))",
        foreign_keys()
    );
    let keys = as_system(&query, &[&job.table.to_u32(), &job.repartitions, &sql::array(retyped)]).rows;
    let run = |statement: String| super::while_working(|| as_system(&statement, &[]));
    keys.iter().for_each(|key| _ = run(key.get(0)));
    work();
    for key in &keys {
        [key.get(1), key.get(2)].into_iter().for_each(|statement| _ = run(statement));
        let validation = "
            WITH RECURSIVE own AS (
                SELECT oid FROM pg_constraint WHERE conrelid = $1::oid AND conname = $2
                UNION ALL SELECT k.oid FROM pg_constraint k JOIN own ON k.conparentid = own.oid)
            UPDATE pg_constraint SET convalidated = true WHERE oid IN (TABLE own) AND $3::bool";
        as_system(validation, &[&key.get::<u32>(3), &key.get::<String>(4), &key.is_true(5)]);
    }
}
