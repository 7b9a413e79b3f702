//! Tombstones: stored rows that only remember a key's deletion. Writers and compaction take them for rows, and
//! readers leave them out.

use doric_columns::mask::Mask;
use doric_columns::{Field, PartReader, Result, Rows, Scalar, Test};
use pgrx::pg_sys;

use super::Store;
use super::contents::{Contents, Source};
use super::row::{Holder, Row};

/// Whether this is a transaction of pg_dump's, by the settings that it always has. A dump shows each tombstone as the
/// deleting row that makes it again.
pub(super) fn are_dumped() -> bool {
    // SAFETY: it only reads settings.
    let has_settings = unsafe {
        pg_sys::XactReadOnly && !pg_sys::synchronize_seqscans && pg_sys::restrict_nonsystem_relation_kind != 0
    };
    has_settings && crate::pg::transaction::keeps_one_snapshot()
}

/// A set bit for each tombstone among the `rows` of a part. The reader's `field` is [`Field::TOMBSTONE`].
pub(super) fn among(reader: &PartReader, field: usize, rows: usize) -> Result<Mask> {
    let mut found = Mask::repeat(true, rows);
    if !reader.keep(field, Test::IsNotNull, found.as_raw_mut_slice())? {
        let times = reader.column(field, &Rows::Range(0..rows))?;
        found = (0..rows).map(|row| !times.is_null(row)).collect();
    }
    found.set_uninitialized(false);
    Ok(found)
}

impl Contents {
    pub fn may_have_tombstones(&self, part: usize) -> bool {
        match &self.parts[part].source {
            Source::Segment(own) => self.store.header(&own.entry).has_tombstones(),
            Source::Small(tuples) => tuples.iter().any(|own| own.may_have_tombstones),
        }
    }

    pub fn without_tombstones(mut self) -> Self {
        for part in 0..self.parts.len() {
            if self.may_have_tombstones(part) {
                let found = self.read(part, &[Field::TOMBSTONE], |reader| among(reader, 0, self.parts[part].rows));
                found.any().then(|| self.parts[part].delete_all(found.into()));
            }
        }
        self
    }
}

impl Row {
    pub fn is_tombstone(&self, store: Store) -> bool {
        let may_be = match &self.holder {
            Holder::Segment(entry) => store.header(entry).has_tombstones(),
            Holder::Small(runs) => runs.may_have_tombstones(),
        };
        may_be && self.scalars(store, &[Field::TOMBSTONE])[0] != Scalar::Null
    }
}
