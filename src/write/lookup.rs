//! Finds the stored rows that arriving rows may replace.
//!
//! A row is deleted only when a later row with its key is written, so a key's live row is the one with the greatest
//! id, and no mark needs reading.

use doric_columns::directory::{Entry, Place, keys};
use doric_columns::lookup::Probes;
use doric_columns::small_run::SmallRuns;
use doric_columns::{Batch, Field, Part, Rows, key};
use doric_exec::Table;

use super::definition::Definition;
use super::small::SMALL_ROWS;
use crate::pg::error::{Code, report};
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;
use crate::store::contents::{Collector, Contents};
use crate::store::{Directory, Store};

/// A stored row whose key, in storage, is that of a probe.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    pub probe: u32,
    pub place: Place,
    part: usize,
    position: u32,
}

pub struct Lookup {
    contents: Contents,
    /// By part and position.
    pub found: Vec<Found>,
}

/// The segments, and the small runs that may hold the probes.
fn relevant_contents(store: Store, definition: &Definition, probes: &Probes, snapshot: &Snapshot) -> Contents {
    let (directory, mut collector) = (Directory::open(store, Lock::Read), Collector::default());
    if probes.rows >= SMALL_ROWS {
        directory.for_each(snapshot, |tuple| {
            if !matches!(tuple.entry(), Entry::Mark(_)) {
                collector.add(&tuple);
            }
        });
        return collector.finish(store);
    }
    collector.add_segments(&directory, snapshot);
    let (fields, mut seen) = (definition.order_fields(), std::collections::HashSet::new());
    for probe in 0..probes.rows {
        let wanted = key::stored_hash(&probes.keys, probe);
        directory.search(keys::keyed_rows(wanted), snapshot, |tuple| {
            let Entry::KeyedRow { hash, run } = tuple.entry() else { return true };
            if hash != wanted {
                return true;
            }
            if seen.insert(run.first_id) {
                collector.add(&tuple);
            }
            // The newest row with the key hides the older ones, however many a busy key has.
            let mut single = SmallRuns::default();
            single.push(&run);
            let stored = Part::Small(single).read(&fields, |reader| reader.batch(&Rows::Range(0..1)));
            !(definition.hashed.is_empty()
                && stored.is_ok_and(|stored| key::compare(&probes.keys, probe, &stored.columns, 0).is_eq()))
        });
    }
    collector.finish(store)
}

impl Lookup {
    /// Where keys are hashed, every row with a probe's hash is found; otherwise only the live one.
    pub fn run(store: Store, definition: &Definition, probes: &Probes, snapshot: &Snapshot) -> Self {
        let (contents, fields) = (relevant_contents(store, definition, probes, snapshot), definition.order_fields());
        let mut found = Vec::new();
        for (part, stored) in contents.parts.iter().enumerate() {
            let candidates = match stored.segment().map(|entry| contents.header(entry)) {
                None => (0..stored.rows as u32).collect(),
                Some(header) if header.order == definition.layout.order_ids() => probes.candidates(&header),
                // Only a snapshot from before the key was changed sees such a segment.
                Some(_) => report(
                    Code::ERRCODE_T_R_SERIALIZATION_FAILURE,
                    "could not serialize access due to a concurrent change of key",
                )
                .raise(),
            };
            if candidates.is_empty() {
                continue;
            }
            contents.poll();
            let matches =
                probes.find(&contents.open(part), &fields, &candidates).unwrap_or_else(|error| contents.fail(&error));
            if !matches.is_empty() {
                let positions: Vec<u32> = matches.iter().map(|found| found.position).collect();
                let ids = contents.read(part, &[], |reader| reader.row_ids(&Rows::Listed(&positions)));
                found.extend(matches.iter().zip(ids).map(|(at, id)| {
                    let place = Place {
                        id: id.cast_unsigned(),
                        position: stored.segment().map(|entry| (entry.address.id, at.position)),
                    };
                    Found { probe: at.probe, place, part, position: at.position }
                }));
            }
        }
        if definition.hashed.is_empty() {
            let mut newest = vec![0; probes.rows];
            found
                .iter()
                .for_each(|found| newest[found.probe as usize] = found.place.id.max(newest[found.probe as usize]));
            found.retain(|found| newest[found.probe as usize] == found.place.id);
        }
        Self { contents, found }
    }

    /// The values of the rows that were found, in their order.
    pub fn rows(&self, fields: &[Field]) -> Vec<Batch> {
        let read = |found: &[Found]| {
            let positions: Vec<u32> = found.iter().map(|found| found.position).collect();
            Batch::concat(&[self
                .contents
                .read(found[0].part, fields, |reader| reader.batch(&Rows::of_positions(&positions)))])
        };
        self.found.chunk_by(|a, b| a.part == b.part).map(read).collect()
    }
}
