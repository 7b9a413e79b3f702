//! Finds the stored rows that arriving rows may replace, and the transactions that are writing the same keys.

use doric_columns::directory::keys::Kind;
use doric_columns::directory::{Entry, Place};
use doric_columns::lookup::Probes;
use doric_columns::{Batch, Field, Rows, key};
use doric_exec::Table;
use foldhash::HashMap;
use pgrx::pg_sys::TransactionId;

use super::definition::Definition;
use super::small::SMALL_ROWS;
use crate::rows::Marker;
use crate::store::contents::Contents;
use crate::store::reader::Reader;
use crate::store::row::Row;

/// A live row whose key, in storage, is that of a probe.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    pub probe: u32,
    pub place: Place,
}

enum Stored {
    Rows(Vec<Row>),
    /// The part and position of each row, ascending.
    Parts(Contents, Vec<(usize, u32)>),
}

pub struct Lookup {
    pub found: Vec<Found>,
    stored: Stored,
    /// By probe, a transaction that the snapshot does not follow, and that may have given the key a live row.
    pub rivals: HashMap<u32, TransactionId>,
}

impl Lookup {
    /// Where keys are hashed, every row with a probe's hash is found.
    pub fn run(reader: &Reader, definition: &Definition, probes: &Probes) -> Self {
        Self::search(reader, definition, probes, definition.hashed.is_empty())
    }

    /// Goes on after a key's first live row, which may be the caller's own and not the only one.
    pub fn run_with_rivals(reader: &Reader, definition: &Definition, probes: &Probes) -> Self {
        Self::search(reader, definition, probes, false)
    }

    fn search(reader: &Reader, definition: &Definition, probes: &Probes, is_unique: bool) -> Self {
        let mut rivals = Vec::new();
        let (found, stored) = match probes.rows {
            ..SMALL_ROWS => one_by_one(reader, definition, probes, is_unique, &mut rivals),
            _ => all_at_once(reader, definition, probes, &mut rivals),
        };
        // Who has a key's live row has the key, so rivals matter only for a key without one.
        if found.len() < probes.rows || !is_unique {
            rivals_in_segments(reader, definition, probes, &mut rivals);
        }
        let mut marker = Marker::new(reader.view.state.clone());
        rivals.retain(|&(_, id, xid)| marker.ender(reader.directory, id).is_none_or(|ender| !ender.takes_back(xid)));
        Self { found, stored, rivals: rivals.into_iter().map(|(probe, _, xid)| (probe, xid)).collect() }
    }

    /// The values of the rows that were found, in their order.
    pub fn rows(&self, reader: &Reader, fields: &[Field]) -> Vec<Batch> {
        match &self.stored {
            Stored::Rows(rows) => rows.iter().map(|row| row.read(reader.directory.store, fields)).collect(),
            Stored::Parts(contents, places) => {
                let read = |places: &[(usize, u32)]| {
                    let positions: Vec<u32> = places.iter().map(|place| place.1).collect();
                    Batch::concat(&[
                        contents.read(places[0].0, fields, |reader| reader.batch(&Rows::of_positions(&positions)))
                    ])
                };
                places.chunk_by(|a, b| a.0 == b.0).map(read).collect()
            }
        }
    }
}

/// A probe, a row, and its writer.
type Rivals = Vec<(u32, u64, TransactionId)>;

fn one_by_one(
    reader: &Reader,
    definition: &Definition,
    probes: &Probes,
    is_unique: bool,
    rivals: &mut Rivals,
) -> (Vec<Found>, Stored) {
    let (mut found, mut rows) = (Vec::new(), Vec::new());
    for probe in 0..probes.rows as u32 {
        let rival = |id, xid| rivals.push((probe, id, xid));
        for row in reader.find_key_and_rivals(&definition.order_fields, probes, probe as usize, is_unique, rival) {
            found.push(Found { probe, place: row.place() });
            rows.push(row);
        }
    }
    (found, Stored::Rows(rows))
}

fn all_at_once(reader: &Reader, definition: &Definition, probes: &Probes, rivals: &mut Rivals) -> (Vec<Found>, Stored) {
    reader.require_current_key();
    let (contents, mut found, mut places) = (reader.contents(), Vec::new(), Vec::new());
    for (part, stored) in contents.parts.iter().enumerate() {
        let header = stored.segment().map(|entry| contents.store.header(entry));
        let candidates = header.map_or_else(|| (0..stored.rows as u32).collect(), |header| probes.candidates(&header));
        if candidates.is_empty() {
            continue;
        }
        crate::pg::check_for_interrupts();
        let matches = probes.find(&contents.open(part), &definition.order_fields, &candidates);
        let mut matches = matches.unwrap_or_else(|error| contents.fail(&error));
        matches.retain(|at| stored.deleted.as_ref().is_none_or(|deleted| !deleted[at.position as usize]));
        if !matches.is_empty() {
            let positions: Vec<u32> = matches.iter().map(|found| found.position).collect();
            let ids = contents.read(part, &[], |reader| reader.row_ids(&Rows::Listed(&positions)));
            found.extend(matches.iter().zip(ids).map(|(at, id)| {
                let position = stored.segment().map(|entry| (entry.address.id, at.position));
                Found { probe: at.probe, place: Place { id: id.cast_unsigned(), position } }
            }));
            places.extend(positions.into_iter().map(|position| (part, position)));
        }
    }

    let mut unseen: HashMap<u64, Vec<(u64, TransactionId)>> = HashMap::default();
    reader.search(
        |generation| Kind::Key.of(generation),
        |tuple| {
            if let Some((xid, _)) = reader.concurrent_writer(&tuple)
                && let Entry::Key { hash, id } = tuple.entry()
            {
                unseen.entry(hash).or_default().push((id, xid));
            }
            true
        },
    );
    for probe in (0..probes.rows).filter(|_| !unseen.is_empty()) {
        let rows = unseen.get(&key::stored_hash(&probes.keys, probe)).into_iter().flatten();
        rivals.extend(rows.map(|&(id, xid)| (probe as u32, id, xid)));
    }
    (found, Stored::Parts(contents, places))
}

fn rivals_in_segments(reader: &Reader, definition: &Definition, probes: &Probes, rivals: &mut Rivals) {
    let mut unseen = Vec::new();
    reader.fresh_segments(|entry, tuple| {
        unseen.extend(reader.concurrent_writer(&tuple).map(|writer| (entry, tuple.tid(), writer.0)))
    });
    for (entry, tid, xid) in unseen {
        let (store, first_id) = (reader.directory.store, *entry.ids.start());
        let matches = reader.directory.unless_freed(&entry, tid, || {
            let candidates = probes.candidates(&store.header(&entry));
            let fields = &definition.order_fields;
            (!candidates.is_empty())
                .then(|| store.read_many(&entry, fields, |reader| probes.find_sorted(reader, &candidates)))
        });
        let matches = matches.flatten().into_iter().flatten();
        rivals.extend(matches.map(|at| (at.probe, first_id + u64::from(at.position), xid)));
    }
}
