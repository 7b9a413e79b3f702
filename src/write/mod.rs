//! The write path: buffers a statement's rows, merges them with stored rows of the same key, and publishes them.
//!
//! Why a key has one live row: a writer to a unique or aggregate table takes the table's write turn before its first
//! row and keeps it until its transaction ends. It then looks keys up in what is committed plus its own writes, and
//! its new rows and the marks on those they replace become visible together. Compaction needs no turn, because it
//! changes neither keys nor row ids.

mod admission;
mod constraints;
pub mod copy;
pub mod definition;
mod keyed;
mod lookup;
pub mod node;
pub mod pending;
pub mod rebuild;
mod request;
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
    EncodeJob::start(layout.clone(), batch, crate::store::random_segment_id(), crate::settings::threads() - 1)
}

pub fn finish_job(job: EncodeJob) -> Vec<Encoded> {
    let finished = job.finish(crate::pg::check_for_interrupts);
    finished.unwrap_or_else(|_| report(Code::ERRCODE_INTERNAL_ERROR, "a thread failed to encode a segment").raise())
}
