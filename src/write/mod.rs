//! The write path: buffers a statement's rows, merges them with stored rows of the same key, and publishes them.
//!
//! Why a key has one live row: to replace a row, a writer must end it, which only one can; and `keys` lets only one
//! give a key its first row. New rows and the marks on those they replace become visible together. Compaction needs no
//! part in this, because it changes neither keys nor row ids.

mod changes;
mod commit;
pub mod constraints;
pub mod definition;
mod indexes;
mod keyed;
mod keys;
pub mod load;
mod lookup;
pub mod node;
pub mod pending;
pub mod planning;
pub mod rebuild;
mod request;
pub mod routing;
pub mod rowwise;
mod rules;
mod small;
pub mod transfer;
mod writer;

use std::sync::Arc;

use doric_columns::segment::{Encoded, MAX_RAW_BYTES, MAX_ROWS};
use doric_columns::{Batch, Layout};
use doric_exec::encode::EncodeJob;

pub use self::request::has_write_trigger;
use crate::pg::error::{Code, report};

/// The fewest rows that are worth a thread, if the backend has other work meanwhile.
const HELPED_ROWS: usize = 4096;

/// Starts to sort and encode a batch on this session's other threads. With `is_ahead`, it is not finished at once.
pub fn start_job(layout: &Arc<Layout>, batch: Batch, is_ahead: bool) -> EncodeJob {
    crate::hooks::stop_threads_at_exit();
    // Beside the batch there is its encoded form, and the next batch.
    crate::allocator::note_use(3 * batch.bytes());
    let full_segments = batch.rows / MAX_ROWS + batch.bytes() / MAX_RAW_BYTES;
    let helpers = full_segments.max((is_ahead && batch.rows >= HELPED_ROWS).into()).min(crate::settings::threads() - 1);
    EncodeJob::start(layout.clone(), batch, crate::store::random_id(), helpers)
}

pub fn finish_job(job: EncodeJob) -> Vec<Encoded> {
    let finished = job.finish(crate::pg::check_for_interrupts);
    finished.unwrap_or_else(|_| report(Code::ERRCODE_INTERNAL_ERROR, "a thread failed to encode a segment").raise())
}
