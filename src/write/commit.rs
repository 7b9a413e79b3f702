//! Stores a merged batch, key by key as far as no other transaction has come between. The rest is merged again.
//!
//! A stored row is won by marking it. A new key is won by a ticket, or in segments by being published and then found
//! to have no rival. A published row that has lost is deleted at once, before anyone is waited for.

use std::cell::Cell;

use doric_columns::directory::{Act, Entry, Place, RowChange};
use doric_columns::fate::Fate;
use doric_columns::key;
use doric_columns::segment::Encoded;
use foldhash::{HashMap, HashSet};

use super::definition::Definition;
use super::keyed::{KeyWrite, LEAVE, Merged, REPLACE};
use super::keys::Ticket;
use super::lookup::Lookup;
use super::small::SmallRows;
use crate::pg::locks::{Purpose, TableLock};
use crate::pg::snapshot::Snapshot;
use crate::rows::{Marker, Verdict, serializable};
use crate::shared::{Spot, Topic};
use crate::store::reader::Reader;
use crate::store::{Directory, RunEnd, Stamp};

pub enum Form {
    Small(SmallRows),
    Segments(Vec<Encoded>),
}

pub struct Commit<'a> {
    pub directory: &'a Directory,
    pub definition: &'a Definition,
    pub stamp: Stamp,
    /// Row `i` gets this id plus `i`.
    pub first_id: u64,
    /// Where segments go.
    pub end: Cell<RunEnd>,
}

impl Commit<'_> {
    /// Stores rows that need no merge.
    pub fn write(&self, form: &Form) {
        match form {
            Form::Small(small) => small.write(self.directory, self.stamp, self.first_id, |_| true),
            Form::Segments(segments) => {
                let mut end = self.end.get();
                self.directory.append_with_ids(&mut end, self.first_id, segments, self.stamp);
                self.end.set(end);
            }
        };
    }

    /// Returns whether each of the merged rows was stored. The writes that were not made are left `Unchanged`.
    pub fn write_merged(&self, form: &Form, merged: &mut Merged) -> Vec<bool> {
        let (table, mut is_stored) = (self.directory.store.table, vec![true; merged.rows.rows]);
        let mut marker = Marker::new(merged.since.clone());
        match form {
            Form::Small(small) => {
                self.take_keys_in_turn(&mut marker, merged, &mut is_stored);
                small.write(self.directory, self.stamp, self.first_id, |row| is_stored[row]);
            }
            // Two batches that checked at once would both give way, and then wait for each other.
            Form::Segments(_) => TableLock::exclusive(table.oid(), Purpose::Publishing).during(|| {
                self.write(form);
                self.check_new_keys(merged, &mut is_stored);
                self.mark_stored_rows(&mut marker, merged, &mut is_stored);
                let delete = |id| RowChange { place: Place { id, position: None }, act: Act::Delete, successor: None };
                let lost: Vec<_> =
                    (self.first_id..).zip(&is_stored).filter(|row| !row.1).map(|row| delete(row.0)).collect();
                marker.write_claimed(self.directory, self.stamp, &lost);
            }),
        }
        let won = merged.writes.iter().filter(|write| write.fate != Fate::Unchanged);
        let hashes = won.clone().map(|write| key::stored_hash(&merged.probes.keys, write.probe as usize));
        serializable::wrote(table, won.filter_map(|write| Some(write.stored?.id)), hashes);
        is_stored
    }

    /// The mark on a key's stored row, if it has one.
    fn change(&self, write: &KeyWrite) -> Option<RowChange> {
        let (act, successor) = match write.fate {
            Fate::Unchanged => (LEAVE, None),
            Fate::Lives if write.was_live => (REPLACE, write.row.map(|row| self.first_id + u64::from(row))),
            _ => (Act::Delete, None),
        };
        Some(RowChange { place: write.stored?, act, successor })
    }

    fn mark_stored_rows(&self, marker: &mut Marker, merged: &mut Merged, is_stored: &mut [bool]) {
        let (mut writes, mut changes) =
            (Vec::with_capacity(merged.writes.len()), Vec::with_capacity(merged.writes.len()));
        for (at, change) in merged.writes.iter().enumerate().filter_map(|(at, write)| Some((at, self.change(write)?))) {
            writes.push(at);
            changes.push(change);
        }
        for (refused, blocker) in marker.try_all(self.directory, self.stamp, &changes) {
            merged.defer(writes[refused], blocker, is_stored);
        }
    }

    /// Takes keys in their order of arrival, and none after one that must be waited for. So statements that name keys
    /// in the same order cannot deadlock.
    fn take_keys_in_turn(&self, marker: &mut Marker, merged: &mut Merged, is_stored: &mut [bool]) {
        let (mut order, mut is_stopped) = ((0..merged.writes.len()).collect::<Vec<_>>(), false);
        order.sort_unstable_by_key(|&at| merged.writes[at].arrival);
        let (first_deferred, later_blocker) = (merged.first_deferred(), merged.blocker.take());
        let mut own_keys: HashMap<Spot, u64> = HashMap::default();
        for at in order {
            let write = merged.writes[at];
            let id = write.row.map(|row| self.first_id + u64::from(row));
            let outcome = match self.change(&write) {
                _ if is_stopped || first_deferred.is_some_and(|deferred| deferred < write.arrival) => Err(None),
                Some(change) => match marker.try_one(self.directory, self.stamp, change, None) {
                    Verdict::Free { .. } => {
                        let hash = key::stored_hash(&merged.probes.keys, write.probe as usize);
                        id.inspect(|&id| _ = self.directory.insert(&Entry::Key { hash, id }, self.stamp));
                        Ok(())
                    }
                    Verdict::Wait { xid, .. } => Err(Some(xid)),
                    Verdict::Ended(_) => Err(None),
                },
                None if id.is_none() => Ok(()),
                None => {
                    let redeem = |(ticket, id): (&Ticket, u64)| {
                        let own = own_keys.entry(self.directory.spot(Topic::Key(ticket.hash))).or_default();
                        ticket.after_own(*own).redeem(self.directory, self.stamp, id).then(|| *own += 1)
                    };
                    merged.tickets.get(write.probe as usize).zip(id).and_then(redeem).ok_or(None)
                }
            };
            if let Err(blocker) = outcome {
                is_stopped |= first_deferred.is_none_or(|deferred| deferred > write.arrival);
                merged.defer(at, blocker, is_stored);
            }
        }
        merged.blocker = merged.blocker.or(later_blocker.filter(|_| !is_stopped));
    }

    /// Once the short locks have been waited out, whoever has taken one of the keys can be seen, and whoever has not
    /// will see us.
    fn check_new_keys(&self, merged: &mut Merged, is_stored: &mut [bool]) {
        if merged.writes.iter().all(|write| write.stored.is_some()) {
            return;
        }
        self.directory.spot(Topic::Loads).raise();
        Spot::wait_for_all();
        if self.directory.spot(Topic::Keys).raise() == merged.key_count.replace(merged.key_count.get() + 1) {
            return;
        }
        let (snapshot, own) = (Snapshot::latest(), self.first_id..self.first_id + is_stored.len() as u64);
        let lookup = Lookup::run_with_rivals(&Reader::new(self.directory, &snapshot), self.definition, &merged.probes);
        let known: HashSet<u64> = merged.known.iter().copied().collect();
        let others =
            lookup.found.iter().filter(|found| !own.contains(&found.place.id) && !known.contains(&found.place.id));
        let taken: HashSet<u32> = others.map(|found| found.probe).chain(lookup.rivals.keys().copied()).collect();
        for at in 0..merged.writes.len() {
            let write = merged.writes[at];
            if write.stored.is_none() && taken.contains(&write.probe) {
                merged.defer(at, None, is_stored);
            }
        }
    }
}
