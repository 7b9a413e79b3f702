//! Marks: what writers have done to rows, by row id.

use bitvec::prelude::{BitSlice, BitVec, Lsb0};
use serde::{Deserialize, Serialize};

use super::WINDOW;

/// With its successors, a mark of this many updated rows still fits a tuple.
const MAX_LINKS: usize = 512;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub ids: WindowSet,
    /// The segment that held the rows when they were marked, and their positions in it. Compaction may have moved
    /// them since; then only the ids tell.
    pub hint: Option<(u64, WindowSet)>,
}

/// PostgreSQL's row lock modes, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
}

/// What a transaction does to a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Act {
    Lock(Mode),
    Update {
        changes_key: bool,
    },
    Delete,
    /// Deletes it, to insert it into another partition.
    Move,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub mark: Mark,
    pub act: Act,
    /// For an update, each row's new id, in the order of the old ids.
    pub successors: Vec<u64>,
}

/// A stored row: its id, and its segment and position if it is in one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub id: u64,
    pub position: Option<(u64, u32)>,
}

/// One row's part in a [`Change`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RowChange {
    pub place: Place,
    pub act: Act,
    pub successor: Option<u64>,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::KeyShare, Self::Share, Self::NoKeyUpdate, Self::Update];

    pub fn conflicts_with(self, other: Self) -> bool {
        self as u8 + other as u8 >= Self::Update as u8
    }
}

impl Act {
    pub const ALL: [Self; 8] = [
        Self::Lock(Mode::KeyShare),
        Self::Lock(Mode::Share),
        Self::Lock(Mode::NoKeyUpdate),
        Self::Lock(Mode::Update),
        Self::Update { changes_key: false },
        Self::Update { changes_key: true },
        Self::Delete,
        Self::Move,
    ];

    /// The lock that it holds on the row.
    pub fn mode(self) -> Mode {
        match self {
            Self::Lock(mode) => mode,
            Self::Update { changes_key: false } => Mode::NoKeyUpdate,
            Self::Update { changes_key: true } | Self::Delete | Self::Move => Mode::Update,
        }
    }

    /// Whether this version of the row ends with it.
    pub fn ends_row(self) -> bool {
        !matches!(self, Self::Lock(_))
    }
}

impl Change {
    /// The changes that record `rows`, by ascending window.
    pub fn covering(mut rows: Vec<RowChange>) -> Vec<Self> {
        let group = |row: &RowChange| {
            (row.place.id / WINDOW, row.act, row.place.position.map(|(segment, at)| (segment, u64::from(at) / WINDOW)))
        };
        rows.sort_unstable_by_key(|row| (group(row), row.place.id));
        let change = |rows: &[RowChange]| {
            let positions = || rows.iter().filter_map(|row| row.place.position).map(|at| at.1.into()).collect();
            let mark = Mark {
                ids: WindowSet::new(rows.iter().map(|row| row.place.id).collect()),
                hint: rows[0].place.position.map(|(segment, _)| (segment, WindowSet::new(positions()))),
            };
            Self { mark, act: rows[0].act, successors: rows.iter().filter_map(|row| row.successor).collect() }
        };
        let groups = rows.chunk_by(|a, b| group(a) == group(b));
        groups.flat_map(|rows| rows.chunks(rows[0].successor.map_or(rows.len(), |_| MAX_LINKS))).map(change).collect()
    }
}

/// A set of numbers within one [`WINDOW`], which is never empty.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSet {
    first: u64,
    rest: Distances,
}

/// The distances of a set's members from its first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Distances {
    Listed(Vec<u16>),
    Bits(Vec<u8>),
}

impl WindowSet {
    fn new(mut members: Vec<u64>) -> Self {
        members.sort_unstable();
        let first = members[0];
        let span = (members[members.len() - 1] - first) as usize + 1;
        let distances = members.iter().map(|member| (member - first) as u16);
        if members.len() * 16 < span {
            return Self { first, rest: Distances::Listed(distances.collect()) };
        }
        let mut bits = BitVec::<u8, Lsb0>::repeat(false, span);
        distances.for_each(|distance| bits.set(distance.into(), true));
        Self { first, rest: Distances::Bits(bits.into_vec()) }
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn is_single(&self) -> bool {
        self.iter().nth(1).is_none()
    }

    /// How many members are less than `member`, if it is one.
    pub fn rank(&self, member: u64) -> Option<usize> {
        let distance = u16::try_from(member.checked_sub(self.first)?).ok()?;
        match &self.rest {
            Distances::Listed(listed) => listed.binary_search(&distance).ok(),
            Distances::Bits(bits) => {
                let bits = BitSlice::<u8, Lsb0>::from_slice(bits);
                bits.get(usize::from(distance))?.then(|| bits[..usize::from(distance)].count_ones())
            }
        }
    }

    /// The members, ascending.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        let (listed, bits): (&[u16], &[u8]) = match &self.rest {
            Distances::Listed(listed) => (listed, &[]),
            Distances::Bits(bits) => (&[], bits),
        };
        let from_bits = (0..).step_by(64).zip(bits.chunks(8)).flat_map(|(base, bytes)| {
            let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| base + u64::from(rest.trailing_zeros()))
        });
        listed
            .iter()
            .map(|&distance| distance.into())
            .chain(from_bits)
            .map(|distance| self.first.wrapping_add(distance))
    }
}
