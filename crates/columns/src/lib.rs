//! Column vectors, their encodings, and every byte format that doric stores.
//!
//! Nothing here calls PostgreSQL, so all of it may run on any thread. `docs/storage-format.md` describes the bytes.

#[cfg(target_endian = "big")]
compile_error!("doric's storage format is little-endian");

pub mod buckets;
mod builder;
pub mod directory;
mod encoding;
mod error;
pub mod estimate;
pub mod fate;
pub mod float;
pub mod index;
pub mod key;
pub mod lookup;
pub mod mask;
mod members;
pub mod merge;
pub mod numeric;
pub mod page;
mod part;
pub mod policy;
pub mod run_merge;
mod schema;
pub mod segment;
mod select;
pub mod simd;
pub mod small_run;
mod value;
mod vector;

#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;

pub use builder::{BatchBuilder, VectorBuilder};
pub use error::{Error, Result};
pub use members::Members;
pub use part::{Chunks, Part, PartReader, Rows, Test};
pub use schema::{ColumnId, Compression, Field, Kind, Layout};
pub use value::{Scalar, Value};
pub use vector::{Batch, Strings, Values, Vector, fill_nulls, take_bits};

/// The version of every stored structure. A reader refuses a greater one.
pub const FORMAT_VERSION: u8 = 2;

/// Rows that are packed, bounded and indexed together.
pub const BLOCK_ROWS: usize = 1024;
