//! The write path: buffers a statement's rows, merges them with stored rows of the same key, and publishes them.
//!
//! Why a key has one live row: to replace a row, a writer must end it, which only one can; and `keys` lets only one
//! give a key its first row. New rows and the marks on those they replace become visible together. Compaction needs no
//! part in this, because it changes neither keys nor row ids.

mod changes;
mod commit;
mod constraints;
pub mod copy;
pub mod definition;
mod indexes;
mod keyed;
mod keys;
mod lookup;
pub mod node;
pub mod pending;
pub mod planning;
pub mod rebuild;
mod request;
mod rowwise;
mod rules;
mod small;
mod writer;

use std::sync::Arc;

use doric_columns::segment::Encoded;
use doric_columns::{Batch, Layout};
use doric_exec::encode::EncodeJob;

use crate::pg::error::{Code, report};

/// Starts to sort and encode a batch on this session's other threads.
pub fn start_job(layout: &Arc<Layout>, batch: Batch) -> EncodeJob {
    crate::hooks::stop_threads_at_exit();
    // Beside the batch there is its encoded form, and the next batch.
    crate::allocator::note_use(3 * batch.bytes());
    EncodeJob::start(layout.clone(), batch, crate::store::random_id(), crate::settings::threads() - 1)
}

pub fn finish_job(job: EncodeJob) -> Vec<Encoded> {
    let finished = job.finish(crate::pg::check_for_interrupts);
    finished.unwrap_or_else(|_| report(Code::ERRCODE_INTERNAL_ERROR, "a thread failed to encode a segment").raise())
}
