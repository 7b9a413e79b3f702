//! Turns batches into the rows of COPY TO, on threads. The bytes are those that PostgreSQL would write.

mod dialect;
mod printer;

use std::collections::BTreeMap;
use std::sync::Mutex;

use doric_columns::{Batch, Vector};

pub use self::dialect::{Column, Dialect};
pub use self::printer::{Printer, write_scaled};
use crate::threads::{self, Runner, lock};
use crate::{Error, Result, Server};

/// The values in one task. Its rows should still be in a cache when they are sent.
const PIECE_BYTES: usize = 512 << 10;
/// A dictionary of this size stays in a cache while it is used.
const CACHED_BYTES: usize = 64 << 10;

/// Some rows, in their final form.
#[derive(Debug, Default)]
pub struct Lines {
    pub bytes: Vec<u8>,
    /// Where each row ends.
    pub ends: Vec<usize>,
}

/// A batch in slices of about a task's size, each with the bytes of its values.
pub fn pieces(batch: Batch) -> impl Iterator<Item = (Batch, usize)> {
    let row_bytes = batch.columns.iter().map(Vector::owned_bytes).sum::<usize>() / batch.rows.max(1) + 1;
    let rows = PIECE_BYTES.div_ceil(row_bytes);
    (0..batch.rows).step_by(rows).map(move |start| {
        let piece = batch.slice(start..batch.rows.min(start + rows));
        let bytes = piece.rows * row_bytes;
        (piece, bytes)
    })
}

/// Gives `send` the rows of some [`pieces`], in order. It and `prepare`, which says how a piece is to be printed and
/// may replace its columns, run on the caller's thread while other threads are formatting.
pub fn write(
    server: &dyn Server,
    dialect: &Dialect,
    pieces: Vec<(Batch, usize)>,
    mut prepare: impl FnMut(&mut Batch) -> Vec<Column>,
    mut send: impl FnMut(&Lines),
) -> Result<()> {
    let mut states = vec![(); server.threads().min(pieces.len()).max(1)];
    let (finished, mut sent, mut pieces) = (Mutex::new(BTreeMap::new()), 0, pieces.into_iter().enumerate());
    let take = |index: usize| lock(&finished).remove(&index);
    let mut send_next = || take(sent).map(|lines| send(&lines)).inspect(|()| sent += 1).is_some();
    let next = |runner| {
        // No more at once than the helpers have tasks for.
        _ = runner == Runner::Backend && send_next() && send_next() && send_next();
        let (index, (mut batch, bytes)) = pieces.next()?;
        Some((index, prepare(&mut batch), batch, bytes))
    };
    threads::run(server, &mut states, next, |(), (index, columns, batch, bytes), _| {
        // A large dictionary's strings are scattered. A loop that only copies them waits for many at once.
        let batch = batch.map(|column| if column.bytes() > CACHED_BYTES { column.owned() } else { column });
        let mut lines = Lines { bytes: Vec::with_capacity(bytes + bytes / 4), ends: Vec::with_capacity(batch.rows) };
        dialect
            .write(&columns, &batch, &mut lines)
            .ok_or_else(|| Error::System("a value does not match its type".into()))?;
        lock(&finished).insert(index, lines);
        Ok(())
    })?;
    while send_next() {}
    Ok(())
}
