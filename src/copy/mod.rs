//! COPY. For COPY FROM, `from` checks the statement and opens a `source`, whose rows the `sink` stores.

mod format;
pub mod from;
mod input;
mod parser;
mod row_maker;
mod sink;
mod source;
mod standard;
mod stream;
