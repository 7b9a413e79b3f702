//! Stands in for the receiver of COPY's query. As it starts, it takes all the rows in batches if the plan can give
//! them so, and the executor then finds none left. Any other plan's rows come one by one.

use doric_columns::{Batch, BatchBuilder, Field};
use pgrx::pg_sys;

use super::lines::LineSink;
use super::{Destination, REQUEST, Request};
use crate::copy::input::show;
use crate::copy::parquet::export::ParquetSink;
use crate::datum::{self, Codec};
use crate::pg::relation::Descriptor;
use crate::pg::slot::Slot;
use crate::pg::{guard, memory, version};
use crate::plan::batches::{Batches, may_give_batches};

/// Single rows are collected into batches of this size.
const BATCH_ROWS: usize = 8 << 10;
const BATCH_BYTES: usize = 4 << 20;

/// Writes batches in some format.
pub trait Sink {
    fn push(&mut self, batch: Batch);

    /// Writes all that is left.
    fn finish(&mut self);
}

#[repr(C)]
struct Receiver {
    /// PostgreSQL's own callbacks use it, and COPY reads its count.
    base: version::CopyReceiver,
    query: *mut pg_sys::QueryDesc,
    request: Request,
    /// For Parquet, which PostgreSQL cannot write: where single rows go.
    rows: Option<Rows>,
}

struct Rows {
    sink: Box<dyn Sink>,
    codecs: Vec<Codec>,
    batch: BatchBuilder,
}

/// # Safety
/// The query has just been started.
pub unsafe fn take_over(query: *mut pg_sys::QueryDesc) {
    // SAFETY: the caller's promise. A receiver for COPY is a `CopyReceiver`, whose COPY has read its options and has
    // sent nothing. The current memory context is the COPY's.
    unsafe {
        if (*query).dest.as_ref().is_none_or(|own| own.mydest != pg_sys::CommandDest::DestCopyOut) {
            return;
        }
        let mut base = *(*query).dest.cast::<version::CopyReceiver>();
        // Another extension is collecting the rows itself.
        if (*base.copy).callback.is_some() {
            return;
        }
        let request = REQUEST.take();
        if request.parquet.is_some() {
            // This only tells the client. The format is still text without a header, which writes nothing by itself.
            (*base.copy).options.binary = true;
            base.methods.receiveSlot = Some(receive);
            base.methods.rShutdown = Some(shut_down);
        } else if request.table.is_none() && !may_give_batches((*(*query).plannedstmt).planTree) {
            return;
        }
        base.methods.rStartup = Some(start);
        (*query).dest = memory::tie_to_context(Receiver { base, query, request, rows: None }).cast();
    }
}

fn count_rows(receiver: &mut version::CopyReceiver, rows: usize) {
    receiver.rows += rows as u64;
    show(pg_sys::PROGRESS_COPY_TUPLES_PROCESSED, receiver.rows);
}

impl Receiver {
    /// Gives `sink` all the rows, if they can be had in batches.
    unsafe fn drain(&mut self, fields: &[Field], sink: &mut dyn Sink) -> bool {
        // SAFETY: the caller passes the fields of the query's rows, of which it has given none. Parallel workers are
        // started only for rows that the executor asks for.
        unsafe {
            let query = &*self.query;
            let batches = (!(*query.plannedstmt).parallelModeNeeded).then(|| Batches::of(query.planstate, fields));
            let Some(batches) = batches.flatten() else { return false };
            for batch in batches {
                let rows = batch.rows;
                sink.push(batch);
                count_rows(&mut self.base, rows);
                (*query.estate).es_processed += rows as u64;
                (*query.planstate).instrument.as_mut().into_iter().for_each(|own| own.tuplecount += rows as f64);
            }
        }
        pgrx::debug1!("COPY TO has read {} rows in batches", self.base.rows);
        true
    }
}

unsafe extern "C-unwind" fn start(receiver: *mut pg_sys::DestReceiver, _operation: i32, row: pg_sys::TupleDesc) {
    // SAFETY: the receiver is the one that `take_over` made, whose COPY has opened its destination by now.
    guard(|| unsafe {
        let (own, row) = (&mut *receiver.cast::<Receiver>(), Descriptor::from_raw(row));
        if let (Some(table), Some(status)) = (own.request.table, pg_sys::MyBEEntry.as_mut()) {
            // One word changes, so a reader needs no warning of it.
            status.st_progress_command_target = table;
        }
        let (fields, codecs): (Vec<_>, Vec<_>) = row.columns().map(|column| datum::field(row, column)).unzip();
        let (copy, destination) = (own.base.copy, Destination::of(own.base.copy));
        if let Some(options) = &own.request.parquet {
            let mut sink = Box::new(ParquetSink::new(destination, options, row));
            own.drain(&fields, &mut *sink);
            own.rows = Some(Rows { sink, codecs, batch: BatchBuilder::new(&fields) });
        } else if !(*copy).is_transcoded {
            let mut sink = LineSink::new(destination, &(*copy).options, row);
            if own.drain(&fields, &mut sink) {
                sink.finish();
            }
        }
    })
}

unsafe extern "C-unwind" fn receive(slot: *mut pg_sys::TupleTableSlot, receiver: *mut pg_sys::DestReceiver) -> bool {
    guard(|| {
        // SAFETY: the receiver is ours, and the slot has the row type that it was started with.
        let (own, slot) = unsafe { (&mut *receiver.cast::<Receiver>(), Slot::from_raw(slot)) };
        let Rows { sink, codecs, batch } = own.rows.as_mut().expect("the receiver has been started");
        for ((number, codec), column) in (1..).zip(&*codecs).zip(&mut batch.columns) {
            slot.with_value(number, *codec, |value| column.push(value));
        }
        batch.rows += 1;
        if batch.rows >= BATCH_ROWS || batch.bytes() >= BATCH_BYTES {
            sink.push(batch.take());
        }
        count_rows(&mut own.base, 1);
        true
    })
}

unsafe extern "C-unwind" fn shut_down(receiver: *mut pg_sys::DestReceiver) {
    guard(|| {
        // SAFETY: the receiver is ours.
        if let Some(Rows { mut sink, batch, .. }) = unsafe { (*receiver.cast::<Receiver>()).rows.take() } {
            sink.push(batch.finish());
            sink.finish();
        }
    })
}
