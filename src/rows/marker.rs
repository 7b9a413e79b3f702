//! Reads the marks on rows, judges them, and adds more.

use std::rc::Rc;

use doric_columns::directory::keys::{self, GENERATIONS};
use doric_columns::directory::{Act, Change, Entry, Mode, RowChange, State, WINDOW};
use doric_columns::mask::Mask;
use foldhash::HashMap;
use pgrx::pg_sys::{CommandId, TransactionId};

use crate::pg::error::serialization_failure;
use crate::pg::transaction::{self, Standing};
use crate::shared::Topic;
use crate::shared::claims::{self, Claims};
use crate::store::{Directory, Stamp, Tuple};

/// After this many rows of a window have been looked up one by one, all of its marks are read.
const ROWS_BEFORE_WINDOW: u32 = 16;
/// Everyone who looks up a row reads its window's wide marks, so fewer rows than this get a mark each.
const MIN_WIDE_ROWS: usize = 16;

/// What one transaction has done to a row. Finished locks and aborted changes are left out.
#[derive(Debug, Clone, Copy)]
pub struct Hold {
    pub xid: TransactionId,
    pub standing: Standing,
    pub act: Act,
    /// Absent while an update is still a claim.
    pub successor: Option<u64>,
}

#[derive(Debug, Clone)]
pub enum Verdict {
    Free {
        /// The strongest lock that this transaction has on the row.
        held: Option<Mode>,
        /// Another's update that leaves the key alone. A key-share lock must go on to its successor.
        update: Option<Hold>,
        /// Others who hold a key-share lock.
        sharers: Vec<TransactionId>,
    },
    Wait {
        xid: TransactionId,
        held: Option<Mode>,
    },
    Ended(Hold),
}

/// Marks that others can see as claims, and that are written later.
pub struct Pending {
    claims: Claims,
    pub rows: Vec<RowChange>,
}

#[derive(Default)]
struct Window {
    /// The rows that had a mark when the window's counter had this count.
    known: Option<(u64, Rc<Mask>)>,
    asked: u32,
}

/// For rows that were live in a snapshot which sees the state `since`, or a later one. It holds nothing of
/// PostgreSQL's.
pub struct Marker {
    since: Rc<State>,
    windows: HashMap<u64, Window>,
}

impl Hold {
    /// Whether it has deleted a row in the subtransaction that wrote it, which therefore can never be live.
    pub fn takes_back(&self, writer: TransactionId) -> bool {
        self.xid == writer && matches!(self.act, Act::Delete | Act::Move)
    }
}

impl Pending {
    pub fn try_new(directory: &Directory, command: CommandId) -> Option<Self> {
        let claims = Claims::try_new(directory.store.table.oid(), transaction::current_xid(), command)?;
        Some(Self { claims, rows: Vec::new() })
    }

    fn add(&mut self, row: RowChange) {
        self.claims.add(row.place.id, row.act);
        self.rows.push(row);
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= claims::CAPACITY
    }
}

/// Calls `visit` with each row of `ids` that a tuple has a hold on.
fn holds_in(tuple: &Tuple, only: Option<u64>, mut visit: impl FnMut(u64, Hold)) {
    match tuple.entry() {
        Entry::Inherited { id, holders } => {
            for xid in holders.into_iter().filter_map(transaction::if_unfinished) {
                let standing = if transaction::is_own(xid) { Standing::Own(0) } else { Standing::Running };
                visit(id, Hold { xid, standing, act: Act::Lock(Mode::KeyShare), successor: None });
            }
        }
        entry => {
            let Some(Change { mark, act, successors }) = entry.into_change() else { return };
            let rows: Vec<(usize, u64)> = match only {
                Some(id) => mark.ids.rank(id).map(|rank| (rank, id)).into_iter().collect(),
                None => mark.ids.iter().enumerate().collect(),
            };
            let Some((xid, standing)) = (!rows.is_empty()).then(|| tuple.insertion()) else { return };
            if standing != Standing::Aborted && (act.ends_row() || standing != Standing::Committed) {
                let hold = |rank: usize| Hold { xid, standing, act, successor: successors.get(rank).copied() };
                rows.into_iter().for_each(|(rank, id)| visit(id, hold(rank)));
            }
        }
    }
}

impl Marker {
    pub fn new(since: Rc<State>) -> Self {
        Self { since, windows: HashMap::default() }
    }

    /// For a row that may have ended at any time.
    pub fn since_ever(directory: &Directory) -> Self {
        let current = directory.latest().state.current.saturating_sub(GENERATIONS - 1);
        Self::new(Rc::new(State { sequence: u64::MAX, id: 1, current, ..State::default() }))
    }

    /// Visits the holds on one row, or else on all rows of the window.
    fn read(&self, directory: &Directory, window: u64, only: Option<u64>, mut visit: impl FnMut(u64, Hold)) {
        let latest = directory.latest();
        if self.since.sequence < latest.state.rearranged {
            serialization_failure("a concurrent change of key");
        }
        let ids = only.map_or(window * WINDOW..=(window + 1) * WINDOW - 1, |id| id..=id);
        let mut read = |tuple: Tuple| {
            holds_in(&tuple, only, &mut visit);
            true
        };
        for &generation in self.since.generations_until(&latest.state).iter().take(2 * GENERATIONS as usize) {
            directory.search(keys::row_marks(generation, ids.clone()), &mut read);
            if latest.may_have_bulk_since(&self.since) {
                directory.search(keys::wide_marks_up_to(generation, *ids.end()), &mut read);
            }
        }
    }

    /// The rows of a window that have a mark.
    fn marked_in(&mut self, directory: &Directory, window: u64) -> Rc<Mask> {
        let count = directory.spot(Topic::Window(window)).count();
        if let Some((_, known)) =
            self.windows.get(&window).and_then(|own| own.known.as_ref()).filter(|own| own.0 == count)
        {
            return known.clone();
        }
        let mut marked = Mask::repeat(false, WINDOW as usize);
        self.read(directory, window, None, |id, _| marked.set((id % WINDOW) as usize, true));
        let marked = Rc::new(marked);
        self.windows.insert(window, Window { known: Some((count, marked.clone())), asked: 0 });
        marked
    }

    /// The places among `ids` of the rows that need judging. As for [`Self::holds`], that may change at once.
    pub fn may_be_held(&mut self, directory: &Directory, ids: impl ExactSizeIterator<Item = u64>) -> Vec<usize> {
        if ids.len() <= ROWS_BEFORE_WINDOW as usize || claims::are_on(directory.store.table.oid()) {
            return (0..ids.len()).collect();
        }
        let mut last: Option<(u64, Rc<Mask>)> = None;
        let mut is_marked = |id: u64| {
            let window = id / WINDOW;
            last.take_if(|last| last.0 != window);
            last.get_or_insert_with(|| (window, self.marked_in(directory, window))).1[(id % WINDOW) as usize]
        };
        ids.enumerate().filter(|own| is_marked(own.1)).map(|own| own.0).collect()
    }

    /// Without the window's lock, the answer may be out of date at once.
    pub fn holds(&mut self, directory: &Directory, id: u64) -> Vec<Hold> {
        let (mut holds, window) = (Vec::new(), id / WINDOW);
        claims::on_row(directory.store.table.oid(), id, |claim| {
            let standing =
                if transaction::is_own(claim.xid) { Standing::Own(claim.command) } else { Standing::Running };
            holds.push(Hold { xid: claim.xid, standing, act: claim.act, successor: None });
        });
        let (count, own) = (directory.spot(Topic::Window(window)).count(), self.windows.entry(window).or_default());
        let mut is_marked =
            own.known.as_ref().filter(|known| known.0 == count).map(|known| known.1[(id % WINDOW) as usize]);
        own.asked += u32::from(is_marked.is_none());
        if own.asked > ROWS_BEFORE_WINDOW {
            is_marked = Some(self.marked_in(directory, window)[(id % WINDOW) as usize]);
        }
        if is_marked != Some(false) {
            self.read(directory, window, Some(id), |_, hold| holds.push(hold));
        }
        holds
    }

    /// The hold that has ended a row, or will if it commits.
    pub fn ender(&mut self, directory: &Directory, id: u64) -> Option<Hold> {
        ender_among(&self.holds(directory, id))
    }

    pub fn judge(&mut self, directory: &Directory, id: u64, act: Act) -> Verdict {
        let holds = self.holds(directory, id);
        let passes =
            |hold: &Hold| !hold.act.mode().conflicts_with(act.mode()) && !matches!(hold.standing, Standing::Own(_));
        let ender = ender_among(&holds);
        if let Some(ender) = ender.filter(|ender| ender.standing != Standing::Running && !passes(ender)) {
            return Verdict::Ended(ender);
        }
        let own = holds.iter().filter(|hold| matches!(hold.standing, Standing::Own(_)));
        let (held, others) =
            (own.map(|hold| hold.act.mode()).max(), holds.iter().filter(|hold| hold.standing == Standing::Running));
        match others.clone().find(|hold| !passes(hold)) {
            Some(blocker) => Verdict::Wait { xid: blocker.xid, held },
            None => Verdict::Free { held, update: ender, sharers: sharers_among(others) },
        }
    }

    /// Writes marks on rows of one window, whose lock the caller holds.
    fn write(&mut self, directory: &Directory, stamp: Stamp, rows: Vec<RowChange>) {
        let Some(window) = rows.first().map(|row| row.place.id / WINDOW) else { return };
        let known = self.windows.get_mut(&window).and_then(|own| own.known.as_mut());
        let known = known.map(|(count, marked)| {
            let marked = Rc::make_mut(marked);
            rows.iter().for_each(|row| marked.set((row.place.id % WINDOW) as usize, true));
            count
        });
        let changes = match rows.len() {
            ..MIN_WIDE_ROWS => rows.into_iter().flat_map(|row| Change::covering(vec![row])).collect(),
            _ => Change::covering(rows),
        };
        for change in changes {
            let (is_lock, tid) = (!change.act.ends_row(), directory.insert(&Entry::Change(change), stamp));
            if is_lock {
                directory.delete(tid, stamp.command + 1);
            }
        }
        let before = directory.spot(Topic::Window(window)).raise();
        known.filter(|count| **count == before).into_iter().for_each(|count| *count += 1);
    }

    fn claim_if_unmarked(&self, directory: &Directory, row: RowChange, pending: &mut Pending) -> bool {
        let (id, window) = (row.place.id, row.place.id / WINDOW);
        let known = self.windows.get(&window).and_then(|own| own.known.as_ref());
        let mut is_free = known.is_some_and(|own| {
            own.0 == directory.spot(Topic::Window(window)).count() && !own.1[(id % WINDOW) as usize]
        });
        claims::on_row(directory.store.table.oid(), id, |_| is_free = false);
        // A claim is withdrawn after its window's counter is raised, which needs the lock that we hold.
        is_free.then(|| pending.add(row)).is_some()
    }

    /// Marks or claims a row, if it is free.
    pub fn try_one(
        &mut self,
        directory: &Directory,
        stamp: Stamp,
        row: RowChange,
        mut pending: Option<&mut Pending>,
    ) -> Verdict {
        // A claim in a window whose marks are known needs no relation.
        let spot = directory.spot(Topic::Window(row.place.id / WINDOW));
        if let Some(pending) = pending.as_deref_mut()
            && spot.locked(|| self.claim_if_unmarked(directory, row, pending))
        {
            return Verdict::Free { held: None, update: None, sharers: Vec::new() };
        }
        directory.open_now();
        spot.locked(|| {
            let verdict = self.judge(directory, row.place.id, row.act);
            match (&verdict, pending) {
                (Verdict::Wait { .. } | Verdict::Ended(_), _) => {}
                (Verdict::Free { held, .. }, _) if is_redundant(row.act, *held) => {}
                (Verdict::Free { update: Some(Hold { standing: Standing::Committed, .. }), .. }, _) => {}
                (Verdict::Free { held, .. }, Some(pending)) => {
                    pending.add(with_lock(row, *held));
                }
                (Verdict::Free { sharers, held, .. }, None) => {
                    pass_on(directory, stamp, row, sharers);
                    self.write(directory, stamp, vec![with_lock(row, *held)]);
                }
            }
            verdict
        })
    }

    /// Writes marks under their windows' locks. For a row that may have a hold, `keeps` says which mark, if any.
    fn write_all(
        &mut self,
        directory: &Directory,
        stamp: Stamp,
        rows: &[RowChange],
        mut keeps: impl FnMut(&mut Self, usize) -> Option<RowChange>,
    ) {
        let mut order: Vec<u64> = (0..).zip(rows).map(|(at, row)| (row.place.id / WINDOW) << 32 | at).collect();
        // It is mostly a few ascending runs, which a stable sort merges.
        order.sort();
        directory.open_now();
        for own in order.chunk_by(|a, b| a >> 32 == b >> 32) {
            crate::pg::check_for_interrupts();
            let indexes = own.iter().map(|&own| own as u32 as usize);
            directory.spot(Topic::Window(own[0] >> 32)).locked(|| {
                let mut held =
                    self.may_be_held(directory, indexes.clone().map(|at| rows[at].place.id)).into_iter().peekable();
                let mut kept = Vec::with_capacity(own.len());
                for (place, at) in indexes.enumerate() {
                    kept.extend(if held.next_if_eq(&place).is_some() { keeps(self, at) } else { Some(rows[at]) });
                }
                self.write(directory, stamp, kept);
            });
        }
    }

    /// Marks the rows that are free. Returns the index of each other one, and whom to wait for before trying again.
    pub fn try_all(
        &mut self,
        directory: &Directory,
        stamp: Stamp,
        rows: &[RowChange],
    ) -> Vec<(usize, Option<TransactionId>)> {
        let mut refused = Vec::new();
        self.write_all(directory, stamp, rows, |marker, at| {
            match marker.judge(directory, rows[at].place.id, rows[at].act) {
                Verdict::Free { held, sharers, .. } => {
                    pass_on(directory, stamp, rows[at], &sharers);
                    (!is_redundant(rows[at].act, held)).then(|| with_lock(rows[at], held))
                }
                verdict => {
                    refused.push((at, if let Verdict::Wait { xid, .. } = verdict { Some(xid) } else { None }));
                    None
                }
            }
        });
        refused
    }

    /// Writes the marks of rows that this transaction has claimed.
    pub fn write_claimed(&mut self, directory: &Directory, stamp: Stamp, rows: &[RowChange]) {
        self.write_all(directory, stamp, rows, |marker, at| {
            if rows[at].act == (Act::Update { changes_key: false }) {
                let holds = marker.holds(directory, rows[at].place.id);
                pass_on(
                    directory,
                    stamp,
                    rows[at],
                    &sharers_among(holds.iter().filter(|hold| hold.standing == Standing::Running)),
                );
            }
            Some(rows[at])
        });
    }
}

fn ender_among(holds: &[Hold]) -> Option<Hold> {
    holds.iter().filter(|hold| hold.act.ends_row()).max_by_key(|hold| hold.successor).copied()
}

fn sharers_among<'a>(holds: impl Iterator<Item = &'a Hold>) -> Vec<TransactionId> {
    let mut sharers: Vec<_> = holds.filter(|hold| hold.act == Act::Lock(Mode::KeyShare)).map(|hold| hold.xid).collect();
    sharers.sort_unstable_by_key(|xid| xid.into_inner());
    sharers.dedup();
    sharers
}

/// An update keeps the strongest lock that its transaction has on the row.
fn with_lock(row: RowChange, held: Option<Mode>) -> RowChange {
    let is_stronger = matches!(row.act, Act::Update { .. }) && held == Some(Mode::Update);
    RowChange { act: if is_stronger { Act::Update { changes_key: true } } else { row.act }, ..row }
}

fn is_redundant(act: Act, held: Option<Mode>) -> bool {
    !act.ends_row() && held >= Some(act.mode())
}

/// Gives an updated row's successor the key-share locks that others have on it.
fn pass_on(directory: &Directory, stamp: Stamp, row: RowChange, sharers: &[TransactionId]) {
    if let Some(id) = row.successor.filter(|_| !sharers.is_empty()) {
        let holders = sharers.iter().map(|&xid| transaction::widen(xid)).collect();
        directory.insert(&Entry::Inherited { id, holders }, stamp);
        directory.spot(Topic::Window(id / WINDOW)).raise();
    }
}
