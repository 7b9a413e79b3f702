//! COPY into and out of doric tables.

pub mod out;
pub mod parquet;
