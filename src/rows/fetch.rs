//! Finds a row by its id, under each kind of snapshot that PostgreSQL has.

use pgrx::pg_sys::{self, SnapshotType, TransactionId};

use super::{Hold, Marker, serializable};
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Standing};
use crate::shared::speculation;
use crate::store::cache::Cached;
use crate::store::reader::Reader;
use crate::store::row::{Holder, Row, Values};
use crate::store::{Directory, Store};
use crate::write::definition::Definition;

/// A backend remembers this many ended rows of a table.
const MAX_ENDED: usize = 1 << 13;

pub enum Found {
    Row(Row),
    /// No snapshot that follows this transaction sees it.
    EndedBy(TransactionId),
    Unseen,
}

impl Found {
    pub fn row(self) -> Option<Row> {
        if let Self::Row(row) = self { Some(row) } else { None }
    }

    pub fn is_dead_to_all(&self, store: Store) -> bool {
        matches!(self, Self::EndedBy(xid) if transaction::all_snapshots_follow(store.table, *xid))
    }
}

/// Where a TID comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Its row has been written, if it ever will be.
    Index,
    /// It may be one that is yet to be given out.
    Elsewhere,
}

/// What is already known of a row, without opening the directory.
pub fn remembered(cached: &Cached, id: u64, snapshot: &Snapshot) -> Option<Found> {
    let (xid, standing) = *cached.ended.borrow().get(&id).filter(|_| snapshot.kind() != SnapshotType::SNAPSHOT_ANY)?;
    match standing {
        Standing::Own(command) => {
            (transaction::is_own(xid) && snapshot.follows_command(command)).then_some(Found::Unseen)
        }
        _ => (!snapshot.is_mvcc() || snapshot.follows(xid)).then_some(Found::EndedBy(xid)),
    }
}

fn in_reader(reader: &Reader, id: u64, origin: Origin) -> Found {
    let directory = reader.directory;
    let mut ender = reader.ender(id);
    if ender.is_none() {
        if let Some(row) = reader.find_id(id) {
            // No index has an entry for a tombstone.
            let is_hidden = origin == Origin::Elsewhere && row.is_tombstone(directory.store);
            return if is_hidden { Found::Unseen } else { Found::Row(row) };
        }
        // A row that the latest state lacks, and that nobody is writing, has been folded away or rolled back.
        let is_gone = origin == Origin::Index
            && reader.unseen.borrow().is_none()
            && reader.view.state.id == directory.latest().state.id;
        ender = is_gone.then_some((reader.view.xmin, Standing::Committed));
    }
    let Some((xid, standing)) = ender else { return Found::Unseen };
    remember_ended(&directory.cached, id, xid, standing);
    if standing == Standing::Committed { Found::EndedBy(xid) } else { Found::Unseen }
}

pub fn remember_ended(cached: &Cached, id: u64, xid: TransactionId, standing: Standing) {
    let mut ended = cached.ended.borrow_mut();
    if ended.len() >= MAX_ENDED {
        ended.clear();
    }
    ended.insert(id, (xid, standing));
}

/// The row as it is now. With `dirty`, a running writer's row counts too, and `dirty` is told whom to wait for.
fn as_it_is_now(directory: &Directory, id: u64, origin: Origin, mut dirty: Option<&mut pg_sys::SnapshotData>) -> Found {
    loop {
        let snapshot = Snapshot::latest();
        let reader = Reader::new(directory, &snapshot);
        let ender = || Marker::new(reader.view.state.clone()).ender(directory, id);
        match (in_reader(&reader, id, origin), reader.unseen.take(), &mut dirty) {
            (Found::Row(row), _, dirty) => {
                match ender() {
                    Some(Hold { standing: Standing::Running, xid, .. }) => {
                        dirty.iter_mut().for_each(|dirty| dirty.xmax = xid)
                    }
                    Some(_) => return Found::Unseen,
                    None => {}
                }
                return Found::Row(row);
            }
            // Parallel mode allows no newer snapshot, and there only the planner asks.
            (_, Some(unseen), _) if unseen.is_committed && !transaction::is_parallel() => {
                crate::pg::check_for_interrupts()
            }
            (_, Some(unseen), Some(dirty)) => {
                let token = speculation::token_of(unseen.row.xmin);
                if ender().is_some_and(|ender| ender.takes_back(unseen.row.xmin)) {
                    return Found::Unseen;
                }
                let read = || values(directory, &unseen.row);
                let is_read = match &unseen.row.holder {
                    Holder::Segment(entry) => directory.unless_freed(entry, unseen.tuple, read).is_some(),
                    Holder::Small(_) => true,
                };
                (dirty.xmin, dirty.speculativeToken) = (unseen.row.xmin, token.unwrap_or(0));
                return if is_read { Found::Row(unseen.row) } else { Found::Unseen };
            }
            (found, ..) => return found,
        }
    }
}

/// A version that the statement's snapshot or the latest one sees written.
fn recent_version(directory: &Directory, id: u64) -> Option<Row> {
    let under = |snapshot: Snapshot| Reader::new(directory, &snapshot).find_id(id);
    under(Snapshot::of_statement()).or_else(|| under(Snapshot::latest()))
}

/// Any version that is still stored.
pub fn any_version(directory: &Directory, id: u64) -> Option<Row> {
    recent_version(directory, id).or_else(|| directory.dig_up(id))
}

pub fn find(directory: &Directory, id: u64, origin: Origin, snapshot: &Snapshot) -> Found {
    match snapshot.kind() {
        SnapshotType::SNAPSHOT_MVCC => {
            serializable::reading_row(directory.store.table, id, snapshot);
            in_reader(&Reader::new(directory, snapshot), id, origin)
        }
        SnapshotType::SNAPSHOT_ANY => any_version(directory, id).map_or(Found::Unseen, Found::Row),
        SnapshotType::SNAPSHOT_DIRTY => as_it_is_now(directory, id, origin, snapshot.reset_if_dirty()),
        _ => as_it_is_now(directory, id, origin, None),
    }
}

pub fn values(directory: &Directory, row: &Row) -> Values {
    row.values(directory.store, &directory.cached, Definition::of(directory.store.table).own_fields())
}

/// The values of any version. `open` is called only if they are not at hand.
pub fn any_values<D: std::borrow::Borrow<Directory>>(
    store: Store,
    id: u64,
    open: impl FnOnce() -> D,
) -> Option<Values> {
    store.cached().recent_values(id).or_else(|| {
        let directory = open();
        any_version(directory.borrow(), id).map(|row| values(directory.borrow(), &row))
    })
}

/// The version of a row that `snapshot` sees, by following updates. It is `id` itself if there is none.
pub fn visible_version(directory: &Directory, id: u64, snapshot: &Snapshot) -> u64 {
    let reader = Reader::new(directory, snapshot);
    let mut marker = match reader.find_id(id) {
        Some(_) => Marker::new(reader.view.state.clone()),
        None => Marker::since_ever(directory),
    };
    let mut versions = std::iter::successors(Some(id), |&version| marker.ender(directory, version)?.successor);
    versions.find(|&version| reader.find_id(version).is_some() && reader.ender(version).is_none()).unwrap_or(id)
}

/// Where a version that may still be live is, without reading its values.
pub fn place(directory: &Directory, id: u64) -> Option<doric_columns::directory::Place> {
    directory
        .cached
        .recent_place(id)
        .or_else(|| recent_version(directory, id).map(|row| row.place_with_neighbours(directory)))
}

/// Whether this transaction wrote a row in this command or a later one.
pub fn is_from_command(directory: &Directory, id: u64, command: pg_sys::CommandId) -> bool {
    recent_version(directory, id).is_some_and(|row| row.own_command >= Some(command))
}
