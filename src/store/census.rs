//! Finds the rows that some snapshot may still see. Indexes must have an entry for each.
//!
//! It errs only towards too many: it takes the rows of every tuple that is not dead, and leaves out those that were
//! ended or masked before the horizon. No compaction may run meanwhile.

use std::sync::Arc;

use doric_columns::directory::keys::Kind;
use doric_columns::directory::{Entry, Layer};
use doric_columns::small_run::SmallRuns;
use doric_columns::{Batch, Field, Part, PartReader, Rows, Vector};
use pgrx::pg_sys::TransactionId;
use roaring::RoaringTreemap;

use super::{Directory, Location, Tuple, tombstones};
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Standing};

impl Directory {
    /// Shows `visit` the rows that pass `wanted`, with their ids as one more column. A row may be offered twice.
    pub fn visit_remembered_rows(
        &self,
        horizon: TransactionId,
        fields: &[Field],
        mut wanted: impl FnMut(u64) -> bool,
        mut visit: impl FnMut(Batch),
    ) {
        let is_old = |tuple: &Tuple| matches!(tuple.insertion(), (xid, Standing::Committed) if transaction::precedes(xid, horizon));
        let (mut ended, mut masks) = (RoaringTreemap::new(), Layer::default());
        let names = self.find_state(Kind::State.all(), is_old).map(|own| own.0.layers).unwrap_or_default();
        names.into_iter().filter_map(|name| self.read_layer(name)).for_each(|layer| masks.add(&layer));
        self.for_each(&Snapshot::any(), |tuple| {
            let change = tuple.entry().into_change().filter(|change| change.act.ends_row() && is_old(&tuple));
            change.inspect(|change| ended.extend(change.mark.ids.iter()));
        });

        let fields = &[fields, &[Field::TOMBSTONE]].concat();
        let mut read = |reader: &PartReader, rows: usize, segment: Option<u64>| {
            let (ids, masked) = (reader.row_ids(&Rows::Range(0..rows))?, segment.and_then(|own| masks.0.get(&own)));
            let tombstones = tombstones::among(reader, fields.len() - 1, rows)?;
            let is_kept = |position: &u32| {
                let id = ids[*position as usize].cast_unsigned();
                masked.is_none_or(|masked| !masked.contains(*position))
                    && !tombstones[*position as usize]
                    && !ended.contains(id)
                    && wanted(id)
            };
            let positions: Vec<u32> = (0..rows as u32).filter(is_kept).collect();
            if positions.is_empty() {
                return Ok(None);
            }
            let mut batch = reader.batch(&Rows::of_positions(&positions))?;
            batch.columns[fields.len() - 1] = Vector::from_ints(ids, None).take(&positions);
            Ok(Some(batch))
        };
        self.for_each(&Snapshot::any(), |tuple| {
            crate::pg::check_for_interrupts();
            let batch = match tuple.entry() {
                _ if tuple.is_dead(horizon) => None,
                Entry::Segment(entry) => {
                    let (entry, rows) = (Arc::new(entry.clone()), entry.rows as usize);
                    let read =
                        || self.store.read_many(&entry, fields, |reader| read(reader, rows, Some(entry.address.id)));
                    self.unless_freed(&entry, tuple.tid(), read).flatten()
                }
                entry => entry.small_run().and_then(|run| {
                    let batch =
                        Part::Small(SmallRuns::of(run)).read(fields, |reader| read(reader, run.rows as usize, None));
                    batch.unwrap_or_else(|error| self.store.fail(Location::DirectoryBlock(tuple.block()), &error))
                }),
            };
            batch.map(&mut visit);
        });
    }
}
