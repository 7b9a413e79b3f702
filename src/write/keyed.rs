//! Merges a batch with a unique or aggregate table's rows, as if by one `INSERT … ON CONFLICT DO UPDATE` per row.
//! Nothing is written or locked here; `commit` finds out which keys have changed meanwhile.

use std::cell::{Cell, LazyCell};
use std::rc::Rc;

use doric_columns::directory::{Act, Mode, Place, State};
use doric_columns::fate::{Fate, Fates};
use doric_columns::lookup::Probes;
use doric_columns::merge::Groups;
use doric_columns::{Batch, key};
use doric_options::Model;
use foldhash::{HashMap, HashSet};
use pgrx::pg_sys::TransactionId;

use super::combine::Combiner;
use super::definition::Definition;
use super::keys::{Ticket, describe};
use super::lookup::{Found, Lookup};
use super::partial::Partial;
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
/// A row that comes too late still locks what it has met, so that the key's writers commit in the order in which they came.
pub const LEAVE: Act = Act::Lock(Mode::NoKeyUpdate);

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
    /// Its row or tombstone so far.
    pub stored: Option<Place>,
    pub was_live: bool,
    pub fate: Fate,
    /// Its new row or tombstone in [`Merged::rows`].
    pub row: Option<u32>,
}

pub struct Merged {
    /// With their hidden columns. They are in key order, unless they have been reordered.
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
    pub key_count: Rc<Cell<u64>>,
}

/// The table as one or more merges see it.
pub struct Survey<'a> {
    /// The table's count of new keys, as it would be if only those merges had added any since before the snapshot.
    key_count: Rc<Cell<u64>>,
    pub reader: Reader<'a>,
}

impl<'a> Survey<'a> {
    /// Comes before the snapshot is taken.
    pub fn count_keys(directory: &Directory) -> u64 {
        directory.spot(Topic::Keys).count()
    }

    pub fn new(directory: &'a Directory, key_count: u64, snapshot: &'a Snapshot) -> Self {
        Self { key_count: Rc::new(key_count.into()), reader: Reader::new(directory, snapshot) }
    }
}

pub struct Merger<'a> {
    pub directory: &'a Directory,
    pub definition: &'a Definition,
    pub request: &'a Request,
    pub purpose: Purpose,
    pub partial: Option<&'a Partial>,
    /// Whether NOT NULL and CHECK have been applied to the given rows, which are stored as they are.
    pub is_checked: bool,
    pub executor: &'a Executor,
}

impl Merged {
    pub fn defer(&mut self, write: usize, blocker: Option<TransactionId>, is_stored: &mut [bool]) {
        self.writes[write].row.inspect(|&row| is_stored[row as usize] = false);
        self.writes[write].fate = Fate::Unchanged;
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

    /// How many rows have been inserted, updated and deleted.
    pub fn counts(&self) -> [usize; 3] {
        let count = |test: fn(&KeyWrite) -> bool| self.writes.iter().filter(|write| test(write)).count();
        [
            count(|write| write.fate == Fate::Lives && !write.was_live),
            count(|write| write.fate == Fate::Lives && write.was_live),
            count(|write| matches!(write.fate, Fate::Buried | Fate::Gone) && write.was_live),
        ]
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
    /// Batches that share an `earlier` survey have no key in common, and are stored as segments.
    pub fn merge(&self, given: Batch, earlier: Option<&Survey>) -> Merged {
        let (directory, definition) = (self.directory, self.definition);
        let mut combiner = Combiner::new(directory.store.table, definition, self.partial, self.executor, given);
        if self.purpose == Purpose::Rearrange {
            definition.refuse_deleted(directory.store.table, &combiner.given);
        }
        let (keys, arrived) = (definition.layout.keys(&combiner.given), combiner.given.rows as u32);
        let (arriving, probes) = Probes::of(&keys, arrived as usize);
        let ticket = |probe: usize| Ticket::new(directory, key::stored_hash(&probes.keys, probe));
        let tickets = if probes.rows < SMALL_ROWS { (0..probes.rows).map(ticket).collect() } else { Vec::new() };
        let (key_count, snapshot) = (Survey::count_keys(directory), Snapshot::latest());
        let own = LazyCell::new(|| Survey::new(directory, key_count, &snapshot));
        let Survey { key_count, reader } = earlier.unwrap_or_else(|| &own);
        let (mut lookup, since) =
            (Lookup::run(reader, definition, &probes, &combiner.stored_fields()), reader.view.state.clone());

        // Stored row `i` of the lookup is row `arrived + i`.
        lookup.rows.drain(..).for_each(|rows| combiner.add_stored(rows));
        let busy = self.holders(&lookup, &since);
        let (mut groups, mut deferred, mut blocker) = (Groups::with_room_for(probes.rows), Vec::new(), None);
        let mut writes = Vec::with_capacity(probes.rows);
        self.for_each_key(&arriving, &lookup, &combiner, |probe, stored, rows| {
            let rival = match stored {
                Some(found) => busy.get(&found),
                None => lookup.rivals.get(&probe),
            };
            if let Some(&rival) = rival {
                blocker = blocker.filter(|&(first, _)| first < rows[0]).or(Some((rows[0], rival)));
                return deferred.extend_from_slice(rows);
            }
            groups.push(stored.map(|found| arrived + found).into_iter().chain(rows.iter().copied()));
            let was_live = stored.is_some_and(|found| !combiner.is_tombstone(arrived + found));
            let stored = stored.map(|found| lookup.found[found as usize].place);
            writes.push(KeyWrite { probe, arrival: rows[0], stored, was_live, fate: Fate::Lives, row: None });
        });
        self.require_visible(writes.iter().filter_map(|write| write.stored), &probes);
        let fates = combiner.fates(&groups);
        self.allow(&fates, &combiner.given, &groups);
        let mut next = 0..;
        for (write, &fate) in writes.iter_mut().zip(&fates.of_keys) {
            (write.fate, write.row) = (fate, fate.is_stored().then(|| next.next()).flatten());
        }
        if !self.is_checked {
            combiner.check(&fates);
        }
        let known = lookup.found.iter().filter(|_| !definition.hashed.is_empty()).map(|found| found.place.id).collect();
        let (rows, blocker) = (combiner.rows(&fates, true), blocker.map(|first| first.1));
        Merged { rows, writes, groups, deferred, blocker, since, probes, known, tickets, key_count: key_count.clone() }
    }

    /// Who is changing which of the rows that were found. A value that is about to change must not fail a sum or a check.
    fn holders(&self, lookup: &Lookup, since: &Rc<State>) -> HashMap<u32, TransactionId> {
        let (directory, mut marker) = (self.directory, Marker::new(since.clone()));
        let rules = directory.store.table.descriptor().constraints().unwrap_or_default();
        let is_checked = rules.num_check > 0 || rules.has_generated_stored;
        if self.definition.model != Model::Aggregate && (self.is_checked || !is_checked) {
            return HashMap::default();
        }
        let held = marker.may_be_held(directory, lookup.found.iter().map(|found| found.place.id));
        let holder = |at: usize| match marker.judge(directory, lookup.found[at].place.id, REPLACE) {
            Verdict::Wait { xid, .. } => Some((at as u32, xid)),
            _ => None,
        };
        held.into_iter().filter_map(holder).collect()
    }

    /// Visits each key's probe, the place of its stored row in the lookup, and its arriving rows.
    fn for_each_key(
        &self,
        arriving: &Groups,
        lookup: &Lookup,
        combiner: &Combiner,
        mut visit: impl FnMut(u32, Option<u32>, &[u32]),
    ) {
        const NONE: u32 = u32::MAX;
        // Each probe's rows are a linked list.
        let mut firsts = vec![NONE; arriving.ends.len()];
        let link = |(at, found): (u32, &Found)| std::mem::replace(&mut firsts[found.probe as usize], at);
        let nexts: Vec<u32> = (0..).zip(&lookup.found).map(link).collect();
        let (some, keys) = (|at: u32| (at != NONE).then_some(at), (0..).zip(arriving.iter().zip(firsts)));
        if self.definition.hashed.is_empty() {
            return keys.for_each(|(probe, (rows, first))| visit(probe, some(first), rows));
        }
        let same_key = self.definition.same_key(&|at| combiner.columns[at].whole(), self.executor);
        let (arrived, mut open, mut group) = (combiner.given.rows as u32, Vec::new(), Vec::new());
        for (probe, (rows, first)) in keys {
            // Rows with one hash nearly always have one key, and then this loop runs once.
            open.extend_from_slice(rows);
            while let Some(&row) = open.first() {
                group.clear();
                group.extend(open.extract_if(.., |other| same_key(row, *other)));
                let mut stored = std::iter::successors(some(first), |&at| some(nexts[at as usize]));
                visit(probe, stored.find(|&at| same_key(row, arrived + at)), &group);
            }
        }
    }

    /// Raises an error unless rows may meet others with their key, or delete them.
    fn allow(&self, fates: &Fates, given: &Batch, groups: &Groups) {
        let (table, definition) = (self.directory.store.table, self.definition);
        match self.purpose {
            Purpose::Rearrange if definition.model == Model::Unique && fates.updates => {
                let row = groups.iter().find_map(|group| group.get(1).copied()).unwrap_or_default();
                report(
                    Code::ERRCODE_UNIQUE_VIOLATION,
                    format!("rows of table \"{}\" would have the same unique key", table.name()),
                )
                .detail(format!("{} is duplicated.", describe(definition, given, row as usize)))
                .raise()
            }
            Purpose::Load if table.owner_oid() == table.oid() => {
                fates.updates.then(|| self.request.require_update_privilege(definition, self.partial));
                fates.deletes.then(|| self.request.require_delete_privilege());
            }
            _ => {}
        }
    }

    /// A transaction that keeps one snapshot may not merge with a row that the snapshot does not see.
    fn require_visible(&self, stored: impl Iterator<Item = Place>, probes: &Probes) {
        let mut stored = stored.peekable();
        let Some(snapshot) = stored.peek().and_then(|_| Snapshot::of_transaction()) else { return };
        let visible = Lookup::run(&Reader::new(self.directory, &snapshot), self.definition, probes, &[]).found;
        let visible: HashSet<u64> = visible.iter().map(|found| found.place.id).collect();
        if !stored.all(|row| visible.contains(&row.id)) {
            serialization_failure("concurrent update");
        }
    }
}
