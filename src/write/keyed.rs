//! Merges a batch with a unique or aggregate table's rows, as if by one `INSERT … ON CONFLICT DO UPDATE` per row.
//! Nothing is written or locked here; `commit` finds out which keys have changed meanwhile.

use std::rc::Rc;

use doric_columns::directory::{Act, Place, State};
use doric_columns::lookup::Probes;
use doric_columns::merge::{Groups, States, merge};
use doric_columns::{Batch, key};
use doric_options::Model;
use foldhash::HashSet;
use pgrx::pg_sys::TransactionId;

use super::constraints::check_stored;
use super::definition::Definition;
use super::keys::{Ticket, describe};
use super::lookup::Lookup;
use super::request::Request;
use super::small::SMALL_ROWS;
use crate::pg::error::{Code, report, serialization_failure};
use crate::pg::evaluator::Executor;
use crate::pg::snapshot::Snapshot;
use crate::rows::{Marker, Verdict};
use crate::shared::Topic;
use crate::store::Directory;
use crate::store::reader::Reader;

/// A merge takes the lock of an update that leaves the key alone.
pub const REPLACE: Act = Act::Update { changes_key: false };

/// Why rows are being written, which decides what it means when two have the same key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Load,
    /// The table's own rows under a new definition. Unique rows that collide would be lost, so that is an error.
    Rearrange,
}

/// What is to happen to one key.
#[derive(Debug, Clone, Copy)]
pub struct KeyWrite {
    pub probe: u32,
    /// The first of the given rows that has the key.
    pub arrival: u32,
    pub stored: Option<Place>,
    /// Its row in [`Merged::rows`]. Absent if all that arrived came too late for the sequence column.
    pub row: Option<u32>,
}

pub struct Merged {
    /// With their hashes. They are in key order, unless they have been reordered.
    pub rows: Batch,
    pub writes: Vec<KeyWrite>,
    /// For each of `writes`, the given rows, after the stored row's number beyond them.
    groups: Groups,
    /// Given rows that must be merged again, and someone to wait for first.
    deferred: Vec<u32>,
    pub blocker: Option<TransactionId>,
    /// The state in which the stored rows were live.
    pub since: Rc<State>,
    pub probes: Probes,
    /// Every row that the lookup found, where keys are hashed.
    pub known: Vec<u64>,
    /// By probe, for a small batch.
    pub tickets: Vec<Ticket>,
    /// The table's count of new keys before the lookup.
    pub key_count: u64,
}

pub struct Merger<'a> {
    pub directory: &'a Directory,
    pub definition: &'a Definition,
    pub request: &'a Request,
    pub purpose: Purpose,
    pub executor: &'a Executor,
}

impl Merged {
    pub fn defer(&mut self, write: usize, blocker: Option<TransactionId>, is_stored: &mut [bool]) {
        self.writes[write].row.inspect(|&row| is_stored[row as usize] = false);
        let start = write.checked_sub(1).map_or(0, |before| self.groups.ends[before]);
        self.deferred.extend(&self.groups.rows[start as usize..self.groups.ends[write] as usize]);
        self.blocker = self.blocker.or(blocker);
    }

    /// Puts the merged rows in the given order.
    pub fn reorder(&mut self, order: &[u32]) {
        let mut places = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
        self.writes.iter_mut().filter_map(|write| write.row.as_mut()).for_each(|row| *row = places[*row as usize]);
        self.rows = self.rows.take(order);
    }

    pub fn first_deferred(&self) -> Option<u32> {
        self.deferred.iter().copied().min()
    }

    /// The rows of `given` that are still to be written, in their order of arrival.
    pub fn remainder(&mut self, given: &Batch) -> Option<Batch> {
        self.deferred.retain(|&row| (row as usize) < given.rows);
        self.deferred.sort_unstable();
        (!self.deferred.is_empty()).then(|| Batch::concat(&[given.take(&self.deferred)]))
    }
}

impl Merger<'_> {
    pub fn merge(&self, given: Batch) -> Merged {
        let (directory, definition) = (self.directory, self.definition);
        let mut batch = definition.with_hashes(given);
        let (keys, arrived) = (definition.layout.keys(&batch), batch.rows as u32);
        let arriving =
            Groups::of_sorted(key::sort_order(&keys, batch.rows), |a, b| key::compare(&keys, a, &keys, b).is_eq());
        let firsts: Vec<u32> = arriving.iter().map(|group| group[0]).collect();
        let probes = Probes { keys: keys.iter().map(|key| key.take(&firsts)).collect(), rows: firsts.len() };
        let ticket = |probe: usize| Ticket::new(directory, key::stored_hash(&probes.keys, probe));
        let tickets = if probes.rows < SMALL_ROWS { (0..probes.rows).map(ticket).collect() } else { Vec::new() };
        let (key_count, snapshot) = (directory.spot(Topic::Keys).count(), Snapshot::latest());
        let reader = Reader::new(directory, &snapshot);
        let (lookup, since) = (Lookup::run(&reader, definition, &probes), reader.view.state.clone());

        // Stored row `i` of the lookup is row `arrived + i`. Its values are read only if the merge needs them.
        let needs_stored = !definition.stores_rows_as_given() || !definition.hashed.is_empty();
        if needs_stored && !lookup.found.is_empty() {
            batch = Batch::concat(&[vec![batch], lookup.rows(&reader, &definition.layout.fields)].concat());
        }
        let (mut groups, mut writes, mut deferred, mut blocker) = (Groups::default(), Vec::new(), Vec::new(), None);
        let mut marker = Marker::new(since.clone());
        self.for_each_key(&arriving, &lookup, &batch, arrived, |probe, group| {
            let stored = group[0].checked_sub(arrived).map(|found| lookup.found[found as usize].place);
            // A value that is about to change must not fail a sum or a check.
            let busy = |place: Place| match marker.judge(directory, place.id, REPLACE) {
                Verdict::Wait { xid, .. } => Some(xid),
                _ => None,
            };
            let rival = stored.map_or_else(
                || lookup.rivals.get(&probe).copied(),
                |place| needs_stored.then_some(place).and_then(busy),
            );
            let arrival = group[usize::from(stored.is_some())];
            if let Some(rival) = rival {
                blocker = blocker.filter(|&(first, _)| first < arrival).or(Some((arrival, rival)));
                deferred.extend_from_slice(group);
            } else {
                groups.push(group.iter().copied());
                writes.push(KeyWrite { probe, arrival, stored, row: Some(writes.len() as u32) });
            }
        });
        if let Some(group) = groups.iter().find(|group| group.len() > 1) {
            self.allow_collision(&batch, group[1] as usize);
            self.require_visible(writes.iter().filter_map(|write| write.stored), &probes);
        }
        let rows = match needs_stored {
            true => self.combine(&batch, &groups, arrived, &mut writes),
            false if batch.rows == 1 && writes.len() == 1 => batch,
            false => batch.take(&groups.iter().map(|group| group[group.len() - 1]).collect::<Vec<_>>()),
        };
        let known = lookup.found.iter().filter(|_| !definition.hashed.is_empty()).map(|found| found.place.id).collect();
        Merged {
            rows,
            writes,
            groups,
            deferred,
            blocker: blocker.map(|first| first.1),
            since,
            probes,
            known,
            tickets,
            key_count,
        }
    }

    fn combine(&self, batch: &Batch, groups: &Groups, arrived: u32, writes: &mut [KeyWrite]) -> Batch {
        let (definition, mut winning) = (self.definition, Groups::default());
        let groups = definition.sequence.map_or(groups, |sequence| {
            let compare = definition.columns[sequence].comparison(self.executor);
            for (write, group) in
                writes.iter_mut().zip(groups.without_late_rows(&batch.columns[sequence], &compare).iter())
            {
                write.row = (group[group.len() - 1] < arrived).then_some(winning.ends.len() as u32);
                write.row.inspect(|_| winning.push(group.iter().copied()));
            }
            &winning
        });
        let rules = definition.rules(self.executor);
        if !definition.stores_rows_as_given() {
            check_stored(self.directory.store.table, self.executor, || {
                let new_states: Vec<u32> =
                    (0..).zip(&groups.rows).filter(|(_, row)| **row < arrived).map(|state| state.0).collect();
                merge(batch, groups, &rules, States::Every).take(&new_states)
            });
        }
        merge(batch, groups, &rules, States::Final)
    }

    /// Visits each key's probe, and its arriving rows after its live stored row if it has one.
    fn for_each_key(
        &self,
        arriving: &Groups,
        lookup: &Lookup,
        batch: &Batch,
        arrived: u32,
        mut visit: impl FnMut(u32, &[u32]),
    ) {
        let mut stored: Vec<u32> = (0..lookup.found.len() as u32).collect();
        stored.sort_unstable_by_key(|&at| lookup.found[at as usize].probe);
        let same_key = self.definition.same_key(batch, self.executor);
        let (mut rest, mut open, mut group) = (&stored[..], Vec::new(), Vec::new());
        for (probe, rows) in (0..).zip(arriving.iter()) {
            let count = rest.iter().take_while(|&&at| lookup.found[at as usize].probe == probe).count();
            let candidates = rest.split_off(..count).unwrap_or_default().iter().map(|at| arrived + at);
            // Rows with one hash nearly always have one key, and then this loop runs once.
            open.extend_from_slice(rows);
            while let Some(&first) = open.first() {
                group.clear();
                group.extend(candidates.clone().find(|&row| same_key(first, row)));
                group.extend(open.extract_if(.., |row| same_key(first, *row)));
                visit(probe, &group);
            }
        }
    }

    /// Raises an error unless a row may meet another with its key.
    fn allow_collision(&self, batch: &Batch, row: usize) {
        let (table, definition) = (self.directory.store.table, self.definition);
        match self.purpose {
            Purpose::Rearrange if definition.model == Model::Unique => report(
                Code::ERRCODE_UNIQUE_VIOLATION,
                format!("rows of table \"{}\" would have the same unique key", table.name()),
            )
            .detail(format!("{} is duplicated.", describe(definition, batch, row)))
            .raise(),
            Purpose::Load if table.owner_oid() == table.oid() => self.request.require_update_privilege(definition),
            _ => {}
        }
    }

    /// A transaction that keeps one snapshot may not merge with a row that the snapshot does not see.
    fn require_visible(&self, stored: impl Iterator<Item = Place>, probes: &Probes) {
        let mut stored = stored.peekable();
        let Some(snapshot) = stored.peek().and_then(|_| Snapshot::of_transaction()) else { return };
        let visible = Lookup::run(&Reader::new(self.directory, &snapshot), self.definition, probes).found;
        let visible: HashSet<u64> = visible.iter().map(|found| found.place.id).collect();
        if !stored.all(|row| visible.contains(&row.id)) {
            serialization_failure("concurrent update");
        }
    }
}

/// Merges the second of two rows into the first. `None` if it comes too late for the sequence column.
pub fn merge_pair(definition: &Definition, pair: &Batch) -> Option<Batch> {
    let (executor, mut groups) = (Executor::new(), Groups { rows: vec![0, 1], ends: vec![2] });
    executor.memory().run(|| {
        if let Some(sequence) = definition.sequence {
            groups =
                groups.without_late_rows(&pair.columns[sequence], &definition.columns[sequence].comparison(&executor));
        }
        (groups.rows.len() == 2).then(|| merge(pair, &groups, &definition.rules(&executor), States::Final))
    })
}
