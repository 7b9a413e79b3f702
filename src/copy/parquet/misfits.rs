//! Finds the columns of a table that must be written as text, because Parquet's type for them lacks one of their
//! values. A file's types are fixed before its first row.

use doric_parquet::Type as Shape;
use pgrx::pg_sys;

use super::types;
use crate::pg::relation::{Column, Relation};
use crate::pg::{self, catalog::Type};

/// A condition on `value`, whatever the search path. These are the values that `doric_parquet` refuses.
fn condition(data_type: Type, value: &str) -> Option<String> {
    match types::describe(data_type) {
        shape if shape.decimal().is_some() => Some(format!("{value} OPERATOR(pg_catalog.=) 'NaN'")),
        Shape::Time { .. } => Some(format!("{value} OPERATOR(pg_catalog.=) '24:00'")),
        Shape::Timestamp { .. } => Some(format!(
            "{value} OPERATOR(pg_catalog.>=) '294247-01-10 04:00:54.775807+00' AND {value} OPERATOR(pg_catalog.<) 'infinity'"
        )),
        _ => None,
    }
}

fn column_condition(data_type: Type) -> Option<String> {
    let Some(element) = types::element_of(data_type) else { return condition(data_type, "c") };
    let shape =
        "pg_catalog.array_ndims(c) OPERATOR(pg_catalog.>) 1 OR pg_catalog.array_lower(c, 1) OPERATOR(pg_catalog.<>) 1";
    let elements =
        condition(element, "e").map(|own| format!(" OR EXISTS (SELECT FROM pg_catalog.unnest(c) e WHERE {own})"));
    Some(format!("{shape}{}", elements.unwrap_or_default()))
}

fn has_row(table: Relation, column: Column, condition: &str) -> bool {
    let only = if table.is_partitioned() { "" } else { "ONLY " };
    // SAFETY: the names are C strings, and are quoted. Being read-only, the query runs in the statement's snapshot.
    unsafe {
        let (schema, name) =
            (pg_sys::get_namespace_name(table.class().relnamespace), pg_sys::get_rel_name(table.oid()));
        let query = [
            b"SELECT FROM (SELECT ",
            pg::c_bytes(pg_sys::quote_identifier(column.0.attname.data.as_ptr())),
            format!(" FROM {only}").as_bytes(),
            pg::c_bytes(pg_sys::quote_qualified_identifier(schema, name)),
            format!(") t (c) WHERE {condition}").as_bytes(),
        ]
        .concat();
        pg_sys::SPI_connect();
        pg_sys::SPI_execute(pg::c_string(query), true, 1);
        let has_row = pg_sys::SPI_processed > 0;
        pg_sys::SPI_finish();
        has_row
    }
}

/// The places of such columns among `columns`.
pub fn find(table: Relation, columns: &[Column]) -> Vec<usize> {
    let is_misfit =
        |&at: &usize| column_condition(columns[at].data_type()).is_some_and(|own| has_row(table, columns[at], &own));
    let note = |&at: &usize| {
        let (name, data_type) =
            (String::from_utf8_lossy(&columns[at].name().0).into_owned(), columns[at].data_type().name());
        pgrx::notice!(
            "column \"{name}\" is written as text, because Parquet's type for {data_type} lacks one of its values"
        );
    };
    (0..columns.len()).filter(is_misfit).inspect(note).collect()
}
