//! Groups without hashing, when the keys are dictionary codes or integers in a small range: a key is an array index.

use doric_columns::{Strings, Values, Vector, fill_nulls, mask, simd};

use super::Partial;
use super::lanes::{Contribution, Lane, Role, States, Targets};
use crate::memory::Reservation;
use crate::{Memory, Result};

/// The values of one key that have slots. With `nullable`, one more slot follows them.
#[derive(Debug, Clone)]
struct Dimension {
    first: i64,
    last: i64,
    nullable: bool,
    /// The strings that the values are codes of.
    dictionary: Option<Strings>,
}

impl Dimension {
    fn of(key: &Vector) -> Option<Self> {
        let ((first, last), dictionary) = match &key.values {
            Values::Int(values) => (simd::bounds(values), None),
            Values::Bytes(strings) => {
                let entries =
                    strings.codes.as_ref().map(|_| Strings { entries: strings.entries.clone(), codes: None })?;
                ((0, entries.rows() as i64 - 1), Some(entries))
            }
        };
        Some(Self { first, last, nullable: key.some_nulls().is_some(), dictionary })
    }

    fn slots(&self) -> u64 {
        self.last.abs_diff(self.first).saturating_add(1 + u64::from(self.nullable))
    }

    fn has_dictionary_of(&self, other: &Self) -> bool {
        let identity = |of: &Self| of.dictionary.as_ref().map(|strings| strings.entries.value_offsets().as_ptr_range());
        identity(self) == identity(other)
    }

    fn covers(&self, other: &Self) -> bool {
        self.has_dictionary_of(other)
            && self.first <= other.first
            && other.last <= self.last
            && self.nullable >= other.nullable
    }

    /// Covers `self` and `earlier`, with room to grow on each side that grew, so that growing stays rare.
    fn widened_by(&self, earlier: &Self) -> Self {
        if self.dictionary.is_some() {
            return Self { nullable: self.nullable || earlier.nullable, ..self.clone() };
        }
        let margin = self.last.max(earlier.last).abs_diff(self.first.min(earlier.first)) / 2;
        let first = if self.first < earlier.first { self.first.saturating_sub_unsigned(margin) } else { earlier.first };
        let last = if self.last > earlier.last { self.last.saturating_add_unsigned(margin) } else { earlier.last };
        Self { first, last, nullable: self.nullable || earlier.nullable, dictionary: None }
    }

    fn slots_of(&self, key: &Vector) -> Vec<u32> {
        let slots = match &key.values {
            Values::Int(values) => simd::map(values, |value| value.wrapping_sub(self.first) as u32),
            Values::Bytes(strings) => strings.codes.as_deref().unwrap_or_default().to_vec(),
        };
        fill_nulls(slots, key.some_nulls(), self.slots() as u32 - 1)
    }

    fn key_at(&self, slots: &[u32]) -> Vector {
        let greatest = self.last.abs_diff(self.first) as u32;
        let nulls = self.nullable.then(|| mask::of(slots, |slot| slot <= greatest).into());
        let slots = simd::map(slots, |slot| slot.min(greatest));
        let values = match &self.dictionary {
            Some(dictionary) => Values::Bytes(dictionary.take(&slots)),
            None => Values::Int(simd::map(&slots, |slot| self.first + i64::from(slot)).into()),
        };
        Vector { values, nulls }
    }
}

fn slot_count(dimensions: &[Dimension]) -> u64 {
    dimensions.iter().fold(1, |count, dimension| dimension.slots().saturating_mul(count))
}

/// The combinations of keys that a batch can have.
#[derive(Clone)]
pub(super) struct Domain(Vec<Dimension>);

impl Domain {
    pub fn of(keys: &[Vector]) -> Option<Self> {
        keys.iter().map(Dimension::of).collect::<Option<_>>().map(Self)
    }

    /// Whether its keys are drawn from much the same values as those of `earlier`.
    pub fn is_like(&self, earlier: &Self) -> bool {
        let is_near = |own: &Dimension, a: i64, b: i64| a.abs_diff(b) <= own.slots() / 8;
        let is_like = |(own, other): (&Dimension, &Dimension)| {
            own.has_dictionary_of(other) && is_near(own, own.first, other.first) && is_near(own, own.last, other.last)
        };
        self.0.iter().zip(&earlier.0).all(is_like)
    }
}

pub(super) struct Dense<'a> {
    dimensions: Vec<Dimension>,
    lanes: &'a [Lane],
    states: States<'a>,
    /// The rows absorbed so far.
    rows: usize,
    _memory: Option<Reservation>,
}

impl<'a> Dense<'a> {
    /// What stays in the processor's cache.
    const MAX_SLOTS: u64 = 1 << 18;
    const MAX_SLOTS_FOR_SCATTERED_KEYS: u64 = 1 << 22;

    /// An array for a batch of `rows` rows, if those and the rows of the `earlier` array repay clearing and reading it.
    pub fn new(lanes: &'a [Lane], domain: Domain, rows: usize, earlier: Option<&Self>) -> Option<Self> {
        let affordable = |dimensions: &Vec<Dimension>, rows: usize| {
            slot_count(dimensions) <= Self::MAX_SLOTS.min(4 * rows as u64 + 64)
        };
        let widened = earlier.and_then(|earlier| {
            let pairs = domain.0.iter().zip(&earlier.dimensions);
            let lasting = pairs.clone().all(|(own, earlier)| own.has_dictionary_of(earlier));
            let rows = if lasting { rows + earlier.rows } else { rows };
            Some(pairs.map(|(own, earlier)| own.widened_by(earlier)).collect())
                .filter(|widened| affordable(widened, rows))
        });
        let dimensions = widened.or_else(|| Some(domain.0).filter(|own| affordable(own, rows)))?;
        Some(Self { dimensions, lanes, states: States::new(lanes), rows: 0, _memory: None })
    }

    /// An array for keys that are spread over a fixed range, once the `rows` that were hashed show that it will fill.
    pub fn for_scattered_keys(lanes: &'a [Lane], domain: Domain, rows: usize, memory: &Memory) -> Option<Self> {
        let widened = |own: &Dimension| match own.last.abs_diff(own.first) / 64 {
            _ if own.dictionary.is_some() => own.clone(),
            margin => Dimension {
                first: own.first.saturating_sub_unsigned(margin),
                last: own.last.saturating_add_unsigned(margin),
                ..own.clone()
            },
        };
        let dimensions: Vec<Dimension> = domain.0.iter().map(widened).collect();
        let slots = Some(slot_count(&dimensions))
            .filter(|&own| own <= Self::MAX_SLOTS_FOR_SCATTERED_KEYS.min(4 * rows as u64))?;
        let arrays =
            lanes.iter().filter(|lane| !matches!(lane.role, Role::Nulls | Role::Carry | Role::Specials)).count();
        // It is copied as it is drained.
        let memory = memory.reserve(slots as usize * (16 + 24 * arrays))?;
        Some(Self { dimensions, lanes, states: States::new(lanes), rows: 0, _memory: Some(memory) })
    }

    pub fn slots(&self) -> usize {
        slot_count(&self.dimensions) as usize
    }

    pub fn covers(&self, domain: &Domain) -> bool {
        self.dimensions.iter().zip(&domain.0).all(|(own, other)| own.covers(other))
    }

    /// Takes rows whose domain it covers. They must add to a `Rows` lane, which tells the used slots.
    pub fn absorb(&mut self, partial: &Partial) -> Result<()> {
        self.rows += partial.rows;
        let count = self.slots();
        let mut varying = self.dimensions.iter().zip(&partial.keys).filter(|(dimension, _)| dimension.slots() > 1);
        let Some((dimension, key)) = varying.next() else {
            return self.states.absorb(count, Targets::Single(partial.rows), &partial.lanes);
        };
        let mut slots = dimension.slots_of(key);
        for (dimension, key) in varying {
            let size = dimension.slots() as u32;
            simd::update(&mut slots, &dimension.slots_of(key), |slot, own| slot * size + own);
        }
        self.states.absorb(count, Targets::Each(&slots), &partial.lanes)
    }

    /// One row per used slot.
    pub fn drain(self) -> Result<Partial> {
        let count = self.slots();
        let contributions = self.states.into_contributions(count)?;
        let used = self.lanes.iter().zip(&contributions).filter_map(|(lane, contribution)| match contribution {
            Contribution::Values(rows) if lane.role == Role::Rows => Some(mask::of(rows.ints(), |rows| rows > 0)),
            _ => None,
        });
        let used = used.reduce(|a, b| &a | &b).map_or_else(Vec::new, |used| mask::positions(&used));
        let mut rest = used.clone();
        let key = |(index, dimension): (usize, &Dimension)| {
            if index == 0 {
                return dimension.key_at(&rest);
            }
            let size = dimension.slots() as u32;
            let own = simd::map(&rest, |slot| slot % size);
            rest = simd::map(&rest, |slot| slot / size);
            dimension.key_at(&own)
        };
        let mut keys: Vec<Vector> = self.dimensions.iter().enumerate().rev().map(key).collect();
        keys.reverse();
        Ok(Partial { rows: used.len(), keys, lanes: contributions.iter().map(|lane| lane.take(&used)).collect() })
    }
}
