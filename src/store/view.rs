//! The base of a table in one state: its segments and masks. A state is immutable, so its view is loaded once.

use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use doric_columns::Error;
use doric_columns::directory::keys::{self, Kind};
use doric_columns::directory::{Entry, Layer, LayerName, SegmentEntry, State};
use doric_columns::mask::Mask;
use doric_columns::segment::KeyBounds;
use foldhash::{HashMap, HashSet};
use pgrx::pg_sys::{self, TransactionId};

use super::contents::StoredSegment;
use super::{Directory, Location, Store, Tuple};
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Standing};
use crate::shared::Topic;

/// A statement's snapshot, the latest, and one for the moment when they move on.
const KEPT_VIEWS: usize = 3;

pub struct View {
    pub state: Rc<State>,
    /// The compaction that wrote the state.
    pub xmin: TransactionId,
    /// Whether it was when the view was loaded. Every later state then descends from it.
    is_committed: bool,
    /// By run and place.
    pub segments: Vec<StoredSegment>,
    /// Each run's segments, the largest run first.
    pub runs: Vec<Range<usize>>,
    /// One for each that the state names.
    pub layers: Vec<Rc<Layer>>,
    pub has_first_format_rows: bool,
    /// The keys of each segment, once they have been asked for.
    bounds: Vec<OnceCell<KeyBounds>>,
    masks: RefCell<HashMap<u64, Option<Arc<Mask>>>>,
}

/// The newest committed state.
pub struct Latest {
    pub state: Rc<State>,
    xmin: TransactionId,
    /// Whether an open generation may have a fresh segment or a wide mark.
    has_bulk: bool,
    /// The count of changes to the structure up to which all this holds. `None` while a newer state is uncommitted,
    /// and on a standby, where nobody counts.
    count: Option<u64>,
    /// The count of all deltas when it was last read, and whether the open generations were then empty, if known.
    quiet: Cell<(u64, Option<bool>)>,
}

impl Latest {
    /// Whether the generations that have been open since `state` may have a fresh segment or a wide mark.
    pub fn may_have_bulk_since(&self, state: &State) -> bool {
        self.has_bulk || self.state.id != state.id
    }
}

impl View {
    /// The segments that may hold a key, from the largest run to the smallest.
    pub fn segments_with<'a>(&'a self, store: Store, key: &'a KeyBounds) -> impl Iterator<Item = &'a StoredSegment> {
        let bounds =
            move |at: usize| self.bounds[at].get_or_init(|| store.header(&self.segments[at].entry).prefixes.bounds());
        let in_run = move |run: &Range<usize>| {
            let first = doric_columns::key::partition_point(run.clone(), |at| bounds(at).is_before(key));
            (first..run.end).take_while(move |&at| !key.is_before(bounds(at)))
        };
        self.runs.iter().flat_map(in_run).map(|at| &self.segments[at])
    }

    pub fn is_masked(&self, segment: u64, position: u32) -> bool {
        self.layers.iter().any(|layer| layer.0.get(&segment).is_some_and(|masked| masked.contains(position)))
    }

    /// Only then may some of its masked rows be live elsewhere.
    pub fn is_being_merged(&self, entry: &SegmentEntry) -> bool {
        self.state.merges.iter().any(|merge| merge.sources.contains(&entry.run))
    }

    pub fn masked_rows(&self, segment: u64) -> u64 {
        self.layers.iter().filter_map(|layer| layer.0.get(&segment)).map(|masked| masked.len()).sum()
    }

    pub fn mask(&self, store: Store, entry: &SegmentEntry) -> Option<Arc<Mask>> {
        let build = || {
            let mut layers = self.layers.iter().filter_map(|layer| layer.0.get(&entry.address.id)).peekable();
            let mut mask = layers.peek().map(|_| Mask::repeat(false, entry.rows as usize))?;
            for masked in layers {
                if masked.max() >= Some(entry.rows) {
                    store.fail(Location::Unknown, &Error::Malformed("a mask points past its segment"));
                }
                let words = mask.as_raw_mut_slice();
                masked.iter().for_each(|position| words[position as usize / 64] |= 1 << (position % 64));
            }
            Some(Arc::new(mask))
        };
        self.masks.borrow_mut().entry(entry.address.id).or_insert_with(build).clone()
    }
}

impl Directory {
    /// The newest state whose tuple passes `test`, and who wrote it.
    pub(super) fn find_state(
        &self,
        keys: keys::Keys,
        mut test: impl FnMut(&Tuple) -> bool,
    ) -> Option<(State, TransactionId)> {
        let mut found = None;
        self.search(keys, |tuple| {
            if test(&tuple)
                && let Entry::State(state) = tuple.entry()
            {
                found = Some((state, tuple.insertion().0));
            }
            found.is_none()
        });
        found
    }

    pub fn latest(&self) -> Rc<Latest> {
        let count = self.spot(Topic::Structure).count();
        if let Some(known) = self.cached.latest.borrow().as_ref().filter(|known| known.count == Some(count)) {
            return known.clone();
        }
        // SAFETY: it only reads shared state.
        let mut is_settled = unsafe { !pg_sys::RecoveryInProgress() };
        let found = self.find_state(Kind::State.all(), |tuple| {
            let standing = tuple.insertion().1;
            is_settled &= matches!(standing, Standing::Committed | Standing::Aborted);
            standing == Standing::Committed
        });
        let (state, xmin) = found.unwrap_or((State::default(), pg_sys::FrozenTransactionId));
        let has_any = |generation| {
            [Kind::FreshSegment, Kind::WideMark].iter().any(|kind| self.has_any(kind.of(generation), |_| true))
        };
        let has_bulk = !is_settled || state.open_generations().any(has_any);
        let latest = Rc::new(Latest {
            state: Rc::new(state),
            xmin,
            has_bulk,
            count: is_settled.then_some(count),
            quiet: Cell::new((u64::MAX, None)),
        });
        self.cached.latest.replace(Some(latest.clone()));
        latest
    }

    /// Whether the latest state's generations are empty. That is looked into only while nobody writes.
    pub(super) fn has_no_deltas(&self, latest: &Latest) -> bool {
        let (count, (last_count, known)) = (self.spot(Topic::Deltas).count(), latest.quiet.get());
        let is_empty = |generation| !Kind::deltas().any(|kind| self.has_any(kind.of(generation), |_| true));
        let is_quiet = latest.count.is_some() && count == last_count;
        let known = is_quiet.then(|| known.unwrap_or_else(|| latest.state.open_generations().all(is_empty)));
        latest.quiet.set((count, known));
        known == Some(true)
    }

    /// The base that an MVCC snapshot sees.
    pub fn view(&self, snapshot: &Snapshot) -> Rc<View> {
        let latest = self.latest();
        let with_id = |id: u64| self.cached.views.borrow().iter().find(|view| view.state.id == id).cloned();
        let is_current = latest.count.is_some() && snapshot.follows(latest.xmin);
        if let Some(view) = with_id(latest.state.id).filter(|_| is_current) {
            return view;
        }
        let known = self.cached.views.borrow().clone();
        // An old snapshot finds its state again without walking down from the newest.
        let visible = |keys| self.find_state(keys, |tuple| tuple.is_visible(snapshot));
        let mut sequences = known.iter().rev().map(|view| view.state.sequence);
        let found =
            sequences.find_map(|sequence| visible(keys::state(sequence))).or_else(|| visible(Kind::State.all()));
        let (state, xmin) = found.unwrap_or((State::default(), pg_sys::FrozenTransactionId));
        with_id(state.id).unwrap_or_else(|| {
            let view = Rc::new(self.load_view(state, xmin, snapshot, &known));
            let mut views = self.cached.views.borrow_mut();
            views.push(view.clone());
            if views.len() > KEPT_VIEWS {
                views.remove(0);
            }
            view
        })
    }

    fn list_segments(&self, state: &State, snapshot: &Snapshot, known: &[Rc<View>]) -> Vec<StoredSegment> {
        let mut segments = Vec::new();
        let mut add = |keys| {
            self.search_visible(keys, snapshot, |tuple| {
                if let Entry::Segment(entry) = tuple.entry() {
                    segments.push(StoredSegment::of(entry, &tuple));
                }
            });
        };
        let mut earlier = known.iter().rev().filter(|view| view.is_committed);
        match earlier.find_map(|view| Some((view, state.differences_since(&view.state)?))) {
            Some((view, differences)) => {
                differences.iter().flat_map(|own| &own.added).for_each(|&id| add(keys::base_segment(id)));
                let removed: HashSet<u64> = differences.iter().flat_map(|own| &own.removed).copied().collect();
                segments
                    .splice(..0, view.segments.iter().filter(|own| !removed.contains(&own.entry.address.id)).cloned());
                removed.into_iter().for_each(super::segments::forget);
            }
            None => add(Kind::BaseSegment.all()),
        }
        segments.sort_by_key(StoredSegment::place);
        segments
    }

    fn load_view(&self, state: State, xmin: TransactionId, snapshot: &Snapshot, known: &[Rc<View>]) -> View {
        self.store.metapage();
        let (segments, is_committed) = (self.list_segments(&state, snapshot, known), !transaction::is_own(xmin));
        let (mut runs, mut end) = (Vec::new(), 0);
        for run in segments.chunk_by(|a, b| a.entry.run == b.entry.run) {
            runs.push(end..end + run.len());
            end += run.len();
        }
        runs.sort_by_cached_key(|run| {
            Reverse(segments[run.clone()].iter().map(|own| u64::from(own.entry.rows)).sum::<u64>())
        });
        let layer = |name: &LayerName| {
            let mut loaded = known.iter().flat_map(|view| view.state.layers.iter().zip(&view.layers));
            let loaded = loaded.find(|own| own.0 == name).map(|own| own.1.clone());
            loaded.or_else(|| self.read_layer(*name).map(Rc::new)).unwrap_or_else(|| {
                self.store.fail(Location::Unknown, &Error::Malformed("a layer of masks is incomplete"))
            })
        };
        let layers = state.layers.iter().map(layer).collect();
        let has_first_format_rows =
            state.open_generations().any(|generation| self.has_any(Kind::FirstFormatRow.of(generation), |_| true));
        View {
            state: Rc::new(state),
            xmin,
            is_committed,
            bounds: vec![OnceCell::new(); segments.len()],
            segments,
            runs,
            layers,
            has_first_format_rows,
            masks: RefCell::default(),
        }
    }

    /// `None` if some of it is missing.
    pub(super) fn read_layer(&self, name: LayerName) -> Option<Layer> {
        let mut pieces = Vec::new();
        self.search(keys::layer(name.number), |tuple| {
            if let Entry::LayerPiece { layer, bytes, .. } = tuple.entry() {
                pieces.extend((layer == name.number).then(|| bytes.to_vec()));
            }
            true
        });
        pieces.reverse();
        let bytes = Some(pieces.concat()).filter(|bytes| bytes.len() as u64 == name.bytes)?;
        Some(Layer::parse(&bytes).unwrap_or_else(|error| self.store.fail(Location::Unknown, &error)))
    }
}
