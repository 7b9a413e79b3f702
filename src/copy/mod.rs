//! COPY. For COPY FROM, `from` checks the statement and opens a `source`, whose rows the `sink` stores.

mod format;
pub mod from;
mod input;
pub mod out;
mod parquet;
mod parser;
mod row_maker;
mod sink;
mod source;
mod standard;
mod statement;
mod stream;
