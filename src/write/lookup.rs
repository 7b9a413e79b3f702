//! Finds the stored rows that arriving rows may replace, and the transactions that are writing the same keys.

use doric_columns::directory::keys::Kind;
use doric_columns::directory::{Entry, Place};
use doric_columns::lookup::Probes;
use doric_columns::{Batch, BatchBuilder, Field, Rows, Vector, key};
use doric_exec::find::{Hits, Search};
use doric_exec::{Server, Table};
use foldhash::HashMap;
use pgrx::pg_sys::TransactionId;

use super::definition::Definition;
use super::small::SMALL_ROWS;
use crate::rows::Marker;
use crate::store::contents::Contents;
use crate::store::reader::Reader;

/// A live row whose key, in storage, is that of a probe.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    pub probe: u32,
    pub place: Place,
}

pub struct Lookup {
    pub found: Vec<Found>,
    /// The fields that were asked for, of the rows that were found, in their order.
    pub rows: Vec<Batch>,
    /// By probe, a transaction that the snapshot does not follow, and that may have given the key a live row.
    pub rivals: HashMap<u32, TransactionId>,
}

impl Lookup {
    /// Where keys are hashed, every row with a probe's hash is found.
    pub fn run(reader: &Reader, definition: &Definition, probes: &Probes, fields: &[Field]) -> Self {
        let search = Search { probes, key_fields: &definition.order_fields, value_fields: fields };
        Self::search(reader, &search, definition.hashed.is_empty())
    }

    /// Goes on after a key's first live row, which may be the caller's own and not the only one.
    pub fn run_with_rivals(reader: &Reader, definition: &Definition, probes: &Probes) -> Self {
        Self::search(reader, &Search { probes, key_fields: &definition.order_fields, value_fields: &[] }, false)
    }

    fn search(reader: &Reader, search: &Search, is_unique: bool) -> Self {
        let (probes, mut rivals) = (search.probes, Vec::new());
        let (found, rows) = match probes.rows {
            ..SMALL_ROWS => one_by_one(reader, search, is_unique, &mut rivals),
            _ => all_at_once(reader, search, &mut rivals),
        };
        // Who has a key's live row has the key, so rivals matter only for a key without one.
        if found.len() < probes.rows || !is_unique {
            rivals_in_segments(reader, search, &mut rivals);
        }
        let mut marker = Marker::new(reader.view.state.clone());
        rivals.retain(|&(_, id, xid)| marker.ender(reader.directory, id).is_none_or(|ender| !ender.takes_back(xid)));
        Self { found, rows, rivals: rivals.into_iter().map(|(probe, _, xid)| (probe, xid)).collect() }
    }
}

/// A probe, a row, and its writer.
type Rivals = Vec<(u32, u64, TransactionId)>;

fn one_by_one(reader: &Reader, search: &Search, is_unique: bool, rivals: &mut Rivals) -> (Vec<Found>, Vec<Batch>) {
    let (mut found, mut rows) = (Vec::new(), BatchBuilder::new(search.value_fields));
    for probe in 0..search.probes.rows as u32 {
        let rival = |id, xid| rivals.push((probe, id, xid));
        for row in reader.find_key_and_rivals(search.key_fields, search.probes, probe as usize, is_unique, rival) {
            found.push(Found { probe, place: row.place() });
            if !search.value_fields.is_empty() {
                let values = row.scalars(reader.directory.store, search.value_fields);
                rows.columns.iter_mut().zip(&values).for_each(|(column, value)| column.push(value.as_value()));
                rows.rows += 1;
            }
        }
    }
    (found, (rows.rows > 0).then(|| rows.finish()).into_iter().collect())
}

/// Lends one table's pages to the threads that search it.
struct Lender<'a>(&'a Contents);

impl Server for Lender<'_> {
    fn table(&self, _: usize) -> &dyn Table {
        self.0
    }

    fn fetch(&self, _: usize, _: &[usize], _: usize) -> (Batch, bool) {
        unreachable!("a search has no other input")
    }

    fn evaluate(&self, _: usize, _: &[Vector], _: usize) -> Vector {
        unreachable!("a search has no expression")
    }

    fn poll(&self) {
        self.0.returns.borrow().release();
        crate::pg::check_for_interrupts();
    }

    fn threads(&self) -> usize {
        crate::settings::threads()
    }
}

fn all_at_once(reader: &Reader, search: &Search, rivals: &mut Rivals) -> (Vec<Found>, Vec<Batch>) {
    reader.require_current_key();
    crate::hooks::stop_threads_at_exit();
    let (contents, probes, mut found, mut rows) = (reader.kept_contents(), search.probes, Vec::new(), Vec::new());
    let hits = search.run(&Lender(contents)).unwrap_or_else(|error| match error {
        doric_exec::Error::Storage(_, error) => contents.fail(&error),
        other => crate::plan::errors::raise(other),
    });
    contents.returns.borrow().release();
    found.reserve_exact(hits.iter().map(|own| own.ids.len()).sum());
    for Hits { part, matches, ids, values } in hits {
        let segment = contents.parts[part].segment().map(|entry| entry.address.id);
        found.extend(matches.iter().zip(ids).map(|(at, id)| Found {
            probe: at.probe,
            place: Place { id: id.cast_unsigned(), position: segment.map(|segment| (segment, at.position)) },
        }));
        rows.push(values);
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
    (found, rows)
}

fn rivals_in_segments(reader: &Reader, &Search { probes, key_fields, .. }: &Search, rivals: &mut Rivals) {
    let mut unseen = Vec::new();
    reader.fresh_segments(|entry, tuple| {
        unseen.extend(reader.concurrent_writer(&tuple).map(|writer| (entry, tuple.tid(), writer.0)))
    });
    for (entry, tid, xid) in unseen {
        let (store, first_id) = (reader.directory.store, *entry.ids.start());
        let matches = reader.directory.unless_freed(&entry, tid, || {
            let candidates = probes.few_candidates(&store.header(&entry));
            let rows = candidates.as_deref().map_or(Rows::Range(0..entry.rows as usize), Rows::of_positions);
            (rows.count() > 0).then(|| store.read_many(&entry, key_fields, |reader| probes.find_sorted(reader, &rows)))
        });
        let matches = matches.flatten().into_iter().flatten();
        rivals.extend(matches.map(|at| (at.probe, first_id + u64::from(at.position), xid)));
    }
}
