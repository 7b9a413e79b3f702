//! Finds the rows that have a key: by its hash among small runs, and by the prefix index in segments.

use std::cell::RefCell;
use std::sync::Arc;

use doric_columns::directory::keys::{self, Kind};
use doric_columns::directory::{Entry, SegmentEntry};
use doric_columns::lookup::Probes;
use doric_columns::segment::KeyBounds;
use doric_columns::{Field, Rows, key};
use pgrx::pg_sys::TransactionId;

use super::Tuple;
use super::reader::{Reader, row_by_id, row_in};
use super::row::{Holder, Row};
use crate::pg::error::serialization_failure;

impl Reader<'_> {
    /// Raises an error if the table's key has changed since the snapshot was taken.
    pub fn require_current_key(&self) {
        if self.view.state.sequence < self.directory.latest().state.rearranged {
            serialization_failure("a concurrent change of key");
        }
    }

    /// The ids and positions of the rows with a probe's key in a segment.
    fn key_in_segment(
        &self,
        entry: &Arc<SegmentEntry>,
        fields: &[Field],
        probes: &Probes,
        probe: usize,
    ) -> Vec<(u64, usize)> {
        let header = self.directory.store.header(entry);
        if !probes.may_be_in(probe, &header, fields) {
            return Vec::new();
        }
        let rows = header.prefixes.narrow(&KeyBounds::of_row(&probes.keys, probe), entry.rows as usize);
        if rows.is_empty() {
            return Vec::new();
        }
        self.directory.store.read_few(entry, fields, |reader| {
            let positions = probes.find_one(probe, reader, rows)?;
            let unmasked = positions.filter(|&position| !self.view.is_masked(entry.address.id, position as u32));
            unmasked.map(|at| Ok((reader.row_ids(&Rows::Range(at..at + 1))?[0].cast_unsigned(), at))).collect()
        })
    }

    /// Visits the fresh segments that may matter, visible or not.
    pub fn fresh_segments(&self, mut visit: impl FnMut(Arc<SegmentEntry>, Tuple)) {
        if self.has_bulk {
            self.search(
                |generation| Kind::FreshSegment.of(generation),
                |tuple| {
                    if let Entry::Segment(entry) = tuple.entry() {
                        visit(Arc::new(entry), tuple);
                    }
                    true
                },
            );
        }
    }

    /// The live rows whose key, in storage, is that of a probe. `fields` are the key's. With `is_unique`, the search
    /// ends at the first.
    pub fn find_key(&self, fields: &[Field], probes: &Probes, probe: usize, is_unique: bool) -> Vec<Row> {
        self.find_key_and_rivals(fields, probes, probe, is_unique, |_, _| ())
    }

    /// As [`Self::find_key`]. It also shows `rival` each small row with the key's hash that the snapshot is too old
    /// for, and who wrote it.
    pub fn find_key_and_rivals(
        &self,
        fields: &[Field],
        probes: &Probes,
        probe: usize,
        is_unique: bool,
        mut rival: impl FnMut(u64, TransactionId),
    ) -> Vec<Row> {
        self.require_current_key();
        let (store, wanted) = (self.directory.store, key::stored_hash(&probes.keys, probe));
        let found = RefCell::new(Vec::<Row>::new());
        let is_done = || is_unique && !found.borrow().is_empty();
        let has_key = |row: &Row| {
            row.scalars(store, fields).iter().zip(&probes.keys).all(|(own, key)| own.as_value() == key.get(probe))
        };
        let add_if_live = |id: u64, row: &dyn Fn() -> Option<Row>| {
            if !is_done() && found.borrow().iter().all(|own| own.id != id) && self.ender(id).is_none() {
                let row = row();
                found.borrow_mut().extend(row);
            }
        };

        self.search(
            |generation| keys::rows_with_hash(generation, wanted),
            |tuple| {
                match tuple.entry() {
                    Entry::Key { hash, id } if hash == wanted && self.sees(&tuple) => {
                        add_if_live(id, &|| self.find_in_small_runs(id).filter(has_key));
                    }
                    Entry::Key { hash, id } if hash == wanted => {
                        self.concurrent_writer(&tuple).inspect(|writer| rival(id, writer.0));
                    }
                    _ => {}
                }
                !is_done()
            },
        );
        let bounds = KeyBounds::of_row(&probes.keys, probe);
        let mut segments = self.view.segments_with(store, &bounds);
        while !is_done()
            && let Some(segment) = segments.next()
        {
            for (id, position) in self.key_in_segment(&segment.entry, fields, probes, probe) {
                let holder = || Holder::Segment(segment.entry.clone());
                add_if_live(id, &|| {
                    Some(Row { id, holder: holder(), position, xmin: segment.xmin, own_command: None })
                });
            }
        }
        if !is_done() {
            self.fresh_segments(|entry, tuple| {
                if !is_done() && self.sees(&tuple) {
                    for (id, position) in self.key_in_segment(&entry, fields, probes, probe) {
                        add_if_live(id, &|| Some(row_in(&tuple, id, Holder::Segment(entry.clone()), position as u64)));
                    }
                }
            });
        }
        if !is_done() && self.view.has_first_format_rows {
            self.directory.search_visible(Kind::FirstFormatRow.all(), self.snapshot, |tuple| {
                if let Entry::KeyedRow { hash, run } = tuple.entry()
                    && hash == wanted
                {
                    add_if_live(run.first_id, &|| row_by_id(&tuple, run.first_id).filter(has_key));
                }
            });
        }
        found.into_inner()
    }
}
