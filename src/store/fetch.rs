//! Finds one row by its id, which is its TID.

use doric_columns::directory::keys;
use doric_columns::{Batch, Field};
use pgrx::itemptr::{item_pointer_get_both, item_pointer_set_all};
use pgrx::pg_sys::ItemPointerData;

use super::contents::{Collector, Contents};
use super::{Directory, Store};
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;

/// Offsets run from 1 to this; an index tuple has room for no greater one.
const OFFSETS: u64 = 2047;

pub fn tid_of(id: u64) -> ItemPointerData {
    let mut tid = ItemPointerData::default();
    item_pointer_set_all(&mut tid, (id / OFFSETS) as u32, (id % OFFSETS) as u16 + 1);
    tid
}

pub fn id_of(tid: ItemPointerData) -> Option<u64> {
    let (block, offset) = item_pointer_get_both(tid);
    (1..=OFFSETS).contains(&offset.into()).then(|| u64::from(block) * OFFSETS + u64::from(offset) - 1)
}

impl Contents {
    fn row(&self, id: u64, fields: &[Field], even_deleted: bool) -> Option<Batch> {
        self.parts.iter().enumerate().find_map(|(index, part)| {
            let (least, most) = part.id_bounds();
            let position =
                (least..=most).contains(&id).then(|| self.row_ids(index).iter().position(|&own| own == id))??;
            let visible = even_deleted || part.deleted.as_ref().is_none_or(|deleted| !deleted[position]);
            visible.then(|| self.rows_with_ids(index, fields, &[position as u32]))
        })
    }
}

impl Store {
    /// The row with this id, and the id as one more column, if `snapshot` sees its insertion.
    pub fn fetch(self, id: u64, fields: &[Field], snapshot: &Snapshot, even_deleted: bool) -> Option<Batch> {
        // Triggers fetch each row that they have just inserted, so the index is tried before the whole directory.
        let (directory, mut collector) = (Directory::open(self, Lock::Read), Collector::default());
        for (keys, wants_all) in [(keys::small_runs_up_to(id), false), (keys::marks_up_to(id), true)] {
            directory.search(keys, snapshot, |tuple| {
                collector.add(&tuple);
                wants_all
            });
        }
        collector
            .finish(self)
            .row(id, fields, even_deleted)
            .or_else(|| Contents::load(self, snapshot).row(id, fields, even_deleted))
    }
}
