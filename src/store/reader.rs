//! Reads a table in one MVCC snapshot: whole, or by row id.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use doric_columns::BLOCK_ROWS;
use doric_columns::directory::Entry;
use doric_columns::directory::keys::{self, GENERATIONS, Keys, Kind};
use doric_columns::small_run::SmallRuns;
use pgrx::pg_sys::{self, ItemPointerData, TransactionId};

use super::contents::{Collector, Contents};
use super::row::{Holder, Row};
use super::view::View;
use super::{Directory, Tuple, generation};
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Standing};
use crate::pg::{self, version};

const SHORT_RUN_ROWS: u64 = 4;

/// A row that another transaction has written, and that the snapshot does not see.
pub struct Unseen {
    pub row: Row,
    pub tuple: ItemPointerData,
    pub is_committed: bool,
}

pub struct Reader<'a> {
    pub directory: &'a Directory,
    pub snapshot: &'a Snapshot,
    pub view: Rc<View>,
    /// Those that may have a delta that matters, newest first.
    generations: Vec<u64>,
    pub(super) has_bulk: bool,
    /// Whether SERIALIZABLE must be told of the writes that the snapshot misses.
    reports_conflicts: bool,
    /// The row that the last search by id came upon, if the snapshot does not see it.
    pub unseen: RefCell<Option<Unseen>>,
    contents: OnceCell<Contents>,
}

pub(super) fn row_in(tuple: &Tuple, id: u64, holder: Holder, position: u64) -> Row {
    let (xmin, standing) = tuple.insertion();
    let own_command = if let Standing::Own(command) = standing { Some(command) } else { None };
    Row { id, holder, position: position as usize, xmin, own_command }
}

/// The row with this id, if the tuple is a writer's and holds it.
pub(super) fn row_by_id(tuple: &Tuple, id: u64) -> Option<Row> {
    match tuple.entry() {
        Entry::Segment(entry) if entry.ids.contains(&id) => {
            let position = id - entry.ids.start();
            Some(row_in(tuple, id, Holder::Segment(Arc::new(entry)), position))
        }
        entry => {
            let run = entry.small_run().filter(|run| run.ids().contains(&id))?;
            Some(row_in(tuple, id, Holder::Small(SmallRuns::of(run)), id - run.first_id))
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(directory: &'a Directory, snapshot: &'a Snapshot) -> Self {
        let (table, view, latest) = (directory.store.table, directory.view(snapshot), directory.latest());
        // SAFETY: the table is open and the snapshot valid.
        let reports_conflicts = transaction::is_serializable()
            && !snapshot.is_ours()
            && unsafe { version::CheckForSerializableConflictOutNeeded(table.raw(), snapshot.raw()) };
        // SAFETY: it only reads backend state. A parallel worker does not know where its leader has written.
        let mut generations = match reports_conflicts || unsafe { pg_sys::ParallelWorkerNumber >= 0 } {
            _ if view.state.id == latest.state.id && directory.has_no_deltas(&latest) => Vec::new(),
            true => view.state.generations_until(&latest.state),
            false => view.state.open_generations().chain(generation::joined(table.oid())).collect(),
        };
        generations.sort_unstable_by_key(|own| (own % GENERATIONS, *own));
        generations.dedup_by_key(|own| *own % GENERATIONS);
        generations.sort_unstable_by_key(|&own| std::cmp::Reverse(own));
        let has_bulk = latest.may_have_bulk_since(&view.state);
        Self {
            directory,
            snapshot,
            view,
            generations,
            has_bulk,
            reports_conflicts,
            unseen: RefCell::new(None),
            contents: OnceCell::new(),
        }
    }

    /// Visits the deltas within the keys of each generation, newest first, while `visit` returns true.
    pub fn search(&self, keys: impl Fn(u64) -> Keys, mut visit: impl FnMut(Tuple) -> bool) {
        for &generation in &self.generations {
            self.directory.search(keys(generation), &mut visit);
        }
    }

    /// The transaction that wrote a tuple that the snapshot does not see, unless it aborted or the snapshot follows it.
    pub fn concurrent_writer(&self, tuple: &Tuple) -> Option<(TransactionId, Standing)> {
        let (xid, standing) = tuple.insertion();
        let is_concurrent = matches!(standing, Standing::Running | Standing::Committed) && !self.snapshot.follows(xid);
        is_concurrent.then_some((xid, standing))
    }

    /// Whether the snapshot sees a tuple that bears on what is being read.
    pub(super) fn sees(&self, tuple: &Tuple) -> bool {
        let is_visible = tuple.is_visible(self.snapshot);
        if !is_visible && self.reports_conflicts && self.concurrent_writer(tuple).is_some() {
            let (author, entry) = tuple.author_and_entry();
            if let Some(writer) = author.full_xid().filter(|_| !entry.is_lock()) {
                let (table, writer) = (self.directory.store.table.raw(), TransactionId::from(writer as u32));
                // SAFETY: the table is open and the snapshot valid.
                unsafe { version::CheckForSerializableConflictOut(table, writer, self.snapshot.raw()) };
            }
        }
        is_visible
    }

    /// Without the deletions that compaction has folded.
    pub(super) fn unmasked_contents(&self) -> Contents {
        let (store, mut collector) = (self.directory.store, Collector::default());
        for kind in Kind::ROW_DELTAS {
            self.search(
                |generation| kind.of(generation),
                |tuple| {
                    pg::check_for_interrupts();
                    self.sees(&tuple).then(|| collector.add(&tuple));
                    true
                },
            );
        }
        collector.finish(store, &self.view)
    }

    pub fn contents(&self) -> Contents {
        self.unmasked_contents().with_masks(&self.view, |_| true)
    }

    pub fn segments(&self) -> Vec<Arc<doric_columns::directory::SegmentEntry>> {
        let mut segments: Vec<_> = self.view.segments.iter().map(|own| own.entry.clone()).collect();
        self.fresh_segments(|entry, tuple| segments.extend(tuple.is_visible(self.snapshot).then_some(entry)));
        segments
    }

    /// The contents as they were when this was first called.
    pub fn kept_contents(&self) -> &Contents {
        self.contents.get_or_init(|| self.contents())
    }

    fn find_in_base(&self, id: u64) -> Option<Row> {
        let (store, segments, recent) = (self.directory.store, &self.view.segments, &self.directory.cached.recent);
        let first = recent.borrow().segment.min(segments.len());
        let candidates = (first..segments.len()).chain(0..first).filter(|&at| segments[at].entry.ids.contains(&id));
        candidates.into_iter().find_map(|at| {
            let (entry, xmin) = (&segments[at].entry, segments[at].xmin);
            let position = match store.header(entry).row_ids {
                None => (id - entry.ids.start()) as usize,
                Some(_) => store.read_few(entry, &[], |reader| reader.position(id))?,
            };
            (!self.view.is_masked(entry.address.id, position as u32)).then(|| {
                recent.borrow_mut().segment = at;
                Row { id, holder: Holder::Segment(entry.clone()), position, xmin, own_command: None }
            })
        })
    }

    /// With `is_ordered`, the row can only be in the tuple with the greatest key.
    fn find_in_deltas(&self, id: u64, keys: impl Fn(u64) -> Keys, is_ordered: bool) -> Option<Row> {
        let mut found = None;
        for &generation in &self.generations {
            self.directory.search(keys(generation), |tuple| {
                let Some(row) = row_by_id(&tuple, id) else { return !is_ordered };
                if self.sees(&tuple) {
                    found = Some(row);
                } else if let Some((_, standing)) = self.concurrent_writer(&tuple) {
                    let is_committed = standing == Standing::Committed;
                    self.unseen.replace(Some(Unseen { row, tuple: tuple.tid(), is_committed }));
                } else if row.own_command.is_some() {
                    self.unseen.replace(Some(Unseen { row, tuple: tuple.tid(), is_committed: false }));
                }
                false
            });
            if found.is_some() {
                break;
            }
        }
        found
    }

    pub(super) fn find_in_small_runs(&self, id: u64) -> Option<Row> {
        self.unseen.take();
        // An index scan reads all of its range in a page at once, and most small runs are short.
        let within = |rows: u64| {
            self.find_in_deltas(id, |generation| keys::small_runs(generation, id.saturating_sub(rows)..=id), true)
        };
        within(SHORT_RUN_ROWS).or_else(|| {
            let is_found = self.unseen.borrow().is_some();
            (!is_found).then(|| within(BLOCK_ROWS as u64))?
        })
    }

    /// The row with this id, if the snapshot sees it written. A mark may have ended it.
    pub fn find_id(&self, id: u64) -> Option<Row> {
        self.unseen.take();
        let fresh = || self.find_in_deltas(id, |generation| keys::fresh_segments_up_to(generation, id), true);
        let first_format = || self.find_in_deltas(id, |generation| Kind::FirstFormatRow.of(generation), false);
        (self.find_in_base(id).or_else(|| self.find_in_small_runs(id)))
            .or_else(|| self.has_bulk.then(fresh)?)
            .or_else(|| self.view.has_first_format_rows.then(first_format)?)
    }

    /// The transaction that has ended a row, if the snapshot sees that.
    pub fn ender(&self, id: u64) -> Option<(TransactionId, Standing)> {
        let mut ender = None;
        let mut visit = |tuple: Tuple| {
            let change = tuple.entry().into_change();
            let ends_it = change.is_some_and(|own| own.act.ends_row() && own.mark.ids.rank(id).is_some());
            if ends_it && self.sees(&tuple) {
                ender = Some(tuple.insertion());
            }
            ender.is_none()
        };
        self.search(|generation| keys::row_marks(generation, id..=id), &mut visit);
        if self.has_bulk {
            self.search(|generation| keys::wide_marks_up_to(generation, id), &mut visit);
        }
        ender
    }
}

impl Directory {
    /// Searches every tuple, dead ones too, for a row that this transaction's snapshots may all have lost sight of.
    pub fn dig_up(&self, id: u64) -> Option<Row> {
        let (mut found, horizon) = (None, transaction::horizon(self.store.table));
        self.for_each(&Snapshot::any(), |tuple| {
            if found.is_none() && !tuple.is_dead(horizon) {
                found = match tuple.entry() {
                    Entry::Segment(entry) if entry.ids.contains(&id) => {
                        let entry = Arc::new(entry);
                        let position = self.store.read_many(&entry, &[], |reader| reader.position(id));
                        position.map(|position| row_in(&tuple, id, Holder::Segment(entry), position as u64))
                    }
                    _ => row_by_id(&tuple, id),
                };
            }
        });
        found
    }
}
