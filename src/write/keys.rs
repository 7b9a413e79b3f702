//! Gives a key its first live row, and no second.
//!
//! A writer looks the key up and finds it free. It then adds the key's entry under the key's short lock, provided that
//! no counter has moved since before the lookup. A batch in segments cannot hold so many locks: it publishes first,
//! waits out the short locks, and looks again; see `commit`.

use std::rc::Rc;

use doric_columns::directory::{Act, Entry, Place, RowChange, State};
use doric_columns::lookup::Probes;
use doric_columns::{Batch, Value, key};
use pgrx::pg_sys;

use super::definition::Definition;
use super::lookup::Lookup;
use super::request::Request;
use crate::datum::DatumBuffer;
use crate::pg::error::unique_violation;
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Lock, Relation};
use crate::pg::snapshot::Snapshot;
use crate::pg::{self, catalog};
use crate::rows::{Marker, Verdict, wait_for};
use crate::shared::Topic;
use crate::store::reader::Reader;
use crate::store::{Directory, Stamp};

/// What the counters said before a key was looked up.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub hash: u64,
    key_count: u64,
    load_count: u64,
}

pub enum Seat {
    /// By this live row.
    Taken(u64),
    Buried(Tombstone),
    Free(Ticket),
}

pub struct Tombstone {
    place: Place,
    /// The state in which it was found.
    since: Rc<State>,
    pub row: Batch,
}

impl Ticket {
    pub fn new(directory: &Directory, hash: u64) -> Self {
        Self {
            hash,
            key_count: directory.spot(Topic::Key(hash)).count(),
            load_count: directory.spot(Topic::Loads).count(),
        }
    }

    /// Allows for the caller's own new keys since, which share the counter.
    pub fn after_own(self, keys: u64) -> Self {
        Self { key_count: self.key_count + keys, ..self }
    }

    /// Gives the key to a row that the caller then writes. Returns false if the key must be looked up again.
    pub fn redeem(self, directory: &Directory, stamp: Stamp, id: u64) -> bool {
        let spot = directory.spot(Topic::Key(self.hash));
        directory.open_now();
        spot.locked(|| {
            let is_current = spot.count() == self.key_count && directory.spot(Topic::Loads).count() == self.load_count;
            if is_current {
                directory.insert(&Entry::Key { hash: self.hash, id }, stamp);
                spot.raise();
                directory.spot(Topic::Keys).raise();
            }
            is_current
        })
    }
}

/// Looks up the key of one row, which has its hidden columns. It waits for those who are writing the key or ending its row.
pub fn find_seat(directory: &Directory, definition: &Definition, row: &Batch) -> Seat {
    let probes = Probes { keys: definition.layout.keys(row), rows: 1 };
    loop {
        pg::check_for_interrupts();
        let (ticket, snapshot) = (Ticket::new(directory, key::stored_hash(&probes.keys, 0)), Snapshot::latest());
        let reader = Reader::new(directory, &snapshot);
        let needs_values = !definition.hashed.is_empty() || definition.tombstone_field().is_some();
        let lookup =
            Lookup::run(&reader, definition, &probes, if needs_values { &definition.layout.fields } else { &[] });
        let mut found = (!lookup.found.is_empty()).then_some(0);
        if !definition.hashed.is_empty() && found.is_some() {
            let (both, executor) = (Batch::concat(&[row.clone(), lookup.rows[0].clone()]), Executor::new());
            found = executor.memory().run(|| {
                let same_key = definition.same_key(&|at| &both.columns[at], &executor);
                (1..both.rows as u32).position(|stored| same_key(0, stored))
            });
        }
        let Some((at, place)) = found.map(|at| (at, lookup.found[at].place)) else {
            match lookup.rivals.get(&0) {
                Some(&rival) => wait_for(rival),
                None => return Seat::Free(ticket),
            }
            continue;
        };
        match Marker::new(reader.view.state.clone()).ender(directory, place.id) {
            Some(ender) if !pg::transaction::is_own(ender.xid) => wait_for(ender.xid),
            _ if needs_values && definition.is_tombstone(&lookup.rows[0], at) => {
                return Seat::Buried(Tombstone {
                    place,
                    since: reader.view.state.clone(),
                    row: lookup.rows[0].slice(at..at + 1),
                });
            }
            _ => return Seat::Taken(place.id),
        }
    }
}

impl Tombstone {
    /// Returns false if another transaction came first, and the key must be looked up again.
    pub fn try_mark(self, directory: &Directory, stamp: Stamp, act: Act) -> bool {
        let change = RowChange { place: self.place, act, successor: None };
        let verdict = Marker::new(self.since).try_one(directory, stamp, change, None);
        if let Verdict::Wait { xid, .. } = verdict {
            wait_for(xid);
        }
        matches!(verdict, Verdict::Free { .. })
    }
}

fn shown(definition: &Definition, column: usize, value: Value) -> String {
    let (column, mut buffer) = (&definition.columns[column], DatumBuffer::default());
    let Some(datum) = column.codec.datum(value, &mut buffer) else { return "null".into() };
    let (mut output, mut is_varlena) = (pg_sys::InvalidOid, false);
    // SAFETY: the datum has the column's type.
    unsafe {
        pg_sys::getTypeOutputInfo(column.data_type.oid, &raw mut output, &raw mut is_varlena);
        pg::c_text(pg_sys::OidOutputFunctionCall(output, datum))
    }
}

/// A row's key as messages show it.
pub fn describe(definition: &Definition, batch: &Batch, row: usize) -> String {
    let list =
        |item: &dyn Fn(usize) -> String| definition.key.iter().map(|&at| item(at)).collect::<Vec<_>>().join(", ");
    let values = list(&|at| shown(definition, at, batch.columns[at].get(row)));
    format!("Key ({})=({values})", list(&|at| definition.columns[at].name.to_string()))
}

pub fn refuse_duplicate(table: Relation, definition: &Definition, request: &Request, row: &Batch) -> ! {
    let index = table.indexes(Lock::Read).into_iter().find(|index| super::indexes::is_implied(**index, definition));
    let index = index.map(|index| index.name());
    let message = match &index {
        Some(index) => format!("duplicate key value violates unique constraint \"{index}\""),
        None => {
            format!("duplicate key value violates the {} key of table \"{}\"", definition.model.name(), table.name())
        }
    };
    let detail = catalog::may_read(request.target).then(|| format!("{} already exists.", describe(definition, row, 0)));
    unique_violation(table, index.as_deref(), &message, detail.as_deref())
}

/// Gives a row's key to it, or raises a unique violation.
pub fn take_new(directory: &Directory, definition: &Definition, request: &Request, stamp: Stamp, row: &Batch, id: u64) {
    loop {
        match find_seat(directory, definition, row) {
            Seat::Taken(_) => refuse_duplicate(directory.store.table, definition, request, row),
            Seat::Buried(tombstone) => _ = tombstone.try_mark(directory, stamp, Act::Delete),
            Seat::Free(ticket) if ticket.redeem(directory, stamp, id) => return,
            Seat::Free(_) => {}
        }
    }
}
