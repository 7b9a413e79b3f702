//! The state of aggregates: one array per lane, with an element per group.
//!
//! A lane that has received nothing has no array. So the lanes for rare things (NULLs, overflow past 64 bits, NaN)
//! cost nothing until those occur.

use std::cmp::Ordering;

use arrow::buffer::ScalarBuffer;
use doric_columns::{Kind, Scalar, Value, Values, Vector, VectorBuilder, fill_nulls, float, numeric, simd};

use super::folds::{Fold, FoldKind};
use crate::expr::bundle;
use crate::{Error, Order, Result};

/// Floats are scaled by this before they are squared, so that the squares of the greatest stay finite.
pub(super) const SQUARE_SCALE: f64 = 1e-180;
/// Smaller floats cannot overflow a sum of squares.
const HUGE: f64 = 1e140;
pub(super) const SPECIAL_FLAGS: [(i64, i64); 3] =
    [(numeric::NAN, 1), (numeric::INFINITY, 2), (numeric::NEG_INFINITY, 4)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Rows,
    Nulls,
    /// The low 64 bits of a sum. The next lane is its `Carry`.
    Sum,
    /// The multiples of 2^64 that a `Sum` lost.
    Carry,
    /// The [`SPECIAL_FLAGS`] of the decimals seen.
    Specials,
    /// Holds a float's own bits, as does `Squares`.
    FloatSum {
        single: bool,
    },
    /// The scaled squares of huge floats, to tell whether PostgreSQL's average would overflow.
    Squares,
    Extreme(Ordering),
    Folded(FoldKind),
}

#[derive(Debug, Clone)]
pub(super) struct Lane {
    pub role: Role,
    /// `None` for the rows of the input. A distinct argument has a `Rows` lane of its own.
    pub argument: Option<usize>,
    /// Set for the extremes of byte strings.
    pub order: Option<Order>,
}

/// What rows add to a lane.
#[derive(Debug, Clone)]
pub(super) enum Contribution {
    Nothing,
    Ones,
    /// Integers have no NULLs: those are replaced by the lane's identity.
    Values(Vector),
}

/// The groups that rows go to.
#[derive(Clone, Copy)]
pub(super) enum Targets<'a> {
    /// This many rows, all to group 0.
    Single(usize),
    Each(&'a [u32]),
}

pub(super) fn from_ints(values: impl Into<ScalarBuffer<i64>>) -> Contribution {
    Contribution::Values(Vector { values: Values::Int(values.into()), nulls: None })
}

fn float_bits(value: f64) -> i64 {
    value.to_bits().cast_signed()
}

pub(super) fn bits_float(bits: i64) -> f64 {
    f64::from_bits(bits.cast_unsigned())
}

impl Lane {
    pub fn kind(&self) -> Kind {
        if self.order.is_some() || matches!(self.role, Role::Folded(_)) { Kind::Bytes } else { Kind::Int }
    }

    /// The state of a group that has had no value. For a sum of floats that is minus zero: it changes no value.
    pub fn identity(&self) -> Value<'static> {
        if self.kind() == Kind::Bytes { Value::Null } else { Value::Int(self.int_identity()) }
    }

    fn int_identity(&self) -> i64 {
        match self.role {
            Role::FloatSum { .. } => float_bits(-0.0),
            Role::Extreme(Ordering::Less) => i64::MAX,
            Role::Extreme(_) => i64::MIN,
            _ => 0,
        }
    }

    pub fn contribution(&self, argument: &Vector) -> Contribution {
        let nulls = argument.some_nulls();
        let mapped = |values: Vec<i64>| from_ints(fill_nulls(values, nulls, self.int_identity()));
        match self.role {
            Role::Rows => Contribution::Ones,
            Role::Nulls if nulls.is_some() => from_ints(fill_nulls(vec![0; argument.rows()], nulls, 1)),
            Role::Folded(_) if argument.storage_kind() == Kind::Int => {
                Contribution::Values(Vector { values: bundle(std::slice::from_ref(argument)), nulls: nulls.cloned() })
            }
            Role::Folded(_) => Contribution::Values(argument.clone()),
            Role::Extreme(_) if self.order.is_some() => Contribution::Values(argument.clone()),
            Role::Sum | Role::Extreme(_) => from_ints(argument.ints_or(self.int_identity())),
            Role::FloatSum { .. } => mapped(simd::map(argument.ints(), |value| float_bits(float::from_ordered(value)))),
            Role::Specials if simd::contains(argument.ints(), numeric::is_special) => {
                let flag = |value| SPECIAL_FLAGS.iter().find(|flag| flag.0 == value).map_or(0, |flag| flag.1);
                mapped(simd::map(argument.ints(), flag))
            }
            Role::Squares if simd::contains(argument.ints(), |value| float::from_ordered(value).abs() > HUGE) => {
                mapped(simd::map(argument.ints(), |value| {
                    float_bits((float::from_ordered(value) * SQUARE_SCALE).powi(2))
                }))
            }
            Role::Nulls | Role::Carry | Role::Specials | Role::Squares => Contribution::Nothing,
        }
    }
}

impl Contribution {
    pub fn take(&self, rows: &[u32]) -> Self {
        match self {
            Self::Values(values) => Self::Values(values.take(rows).owned()),
            other => other.clone(),
        }
    }
}

/// One lane's array. Groups past its end have the identity.
#[derive(Debug, Clone, Default)]
struct State {
    ints: Vec<i64>,
    strings: Vec<Scalar>,
    folds: Vec<Option<Fold>>,
}

#[derive(Debug, Clone)]
pub(super) struct States<'a> {
    lanes: &'a [Lane],
    states: Vec<State>,
}

#[inline(always)]
fn combine(state: &mut [i64], targets: Targets, values: &[i64], function: impl Fn(i64, i64) -> i64) {
    match targets {
        Targets::Single(_) => state[0] = simd::fold(values, state[0], function),
        Targets::Each(groups) => {
            for (&group, &value) in groups.iter().zip(values) {
                let slot = &mut state[group as usize];
                *slot = function(*slot, value);
            }
        }
    }
}

/// Rows of few groups, each with one of several counters for its group. Adding to the same counter twice in a row
/// would wait for the first addition.
struct Spread {
    counters: Vec<u8>,
    groups: Vec<u32>,
}

impl Spread {
    const COUNTERS: usize = 256;
    const WAYS: usize = 4;

    fn of(groups: usize, targets: Targets) -> Option<Self> {
        let Targets::Each(targets) = targets else { return None };
        (groups * Self::WAYS <= Self::COUNTERS && targets.len() > 2 * Self::COUNTERS).then(|| {
            let mut counters = simd::map(targets, |group| group as u8 * Self::WAYS as u8);
            counters
                .as_chunks_mut::<{ Self::WAYS }>()
                .0
                .iter_mut()
                .for_each(|own| *own = [0, 1, 2, 3].map(|way| own[way] | way as u8));
            Self { counters, groups: (0..groups as u32).collect() }
        })
    }

    /// Each group's total, which must not overflow.
    fn totals(&self, values: impl Iterator<Item = i64>) -> Vec<i64> {
        let mut sums = [0i64; Self::COUNTERS];
        self.counters
            .iter()
            .zip(values)
            .for_each(|(&at, value)| sums[usize::from(at)] = sums[usize::from(at)].wrapping_add(value));
        sums.as_chunks::<{ Self::WAYS }>().0[..self.groups.len()].iter().map(|own| own.iter().sum()).collect()
    }
}

/// Whether no sum of some of `values` can overflow.
fn are_small(values: &[i64]) -> bool {
    simd::fold(values, 0, |bits, value: i64| bits | value.unsigned_abs()) < i64::MAX as u64 / values.len().max(1) as u64
}

/// Adds `values`, and returns each group that wrapped with the multiple of 2^64 that it lost.
fn add_carrying(state: &mut [i64], targets: Targets, values: &[i64]) -> (Vec<u32>, Vec<i64>) {
    let mut carries = (Vec::new(), Vec::new());
    match targets {
        Targets::Single(_) => {
            let total = i128::from(state[0]) + simd::wide_sum(values);
            state[0] = total as i64;
            carries.extend(Some((0, ((total - i128::from(state[0])) >> 64) as i64)).filter(|carry| carry.1 != 0));
        }
        Targets::Each(groups) => {
            for (&group, &value) in groups.iter().zip(values) {
                let slot = &mut state[group as usize];
                let wrapped;
                (*slot, wrapped) = slot.overflowing_add(value);
                if wrapped {
                    carries.extend([(group, value.signum())]);
                }
            }
        }
    }
    carries
}

/// Adds floats in some order that PostgreSQL's parallel plans could also take.
fn add_floats(state: &mut [i64], targets: Targets, values: &[i64], round: impl Fn(f64) -> f64 + Copy) -> Result<()> {
    const LANES: usize = 32;
    let overflowed = std::cell::Cell::new(false);
    let add = |sum: i64, value: i64| {
        let (sum, value) = (bits_float(sum), bits_float(value));
        let result = round(sum + value);
        if result.is_infinite() && sum.is_finite() && value.is_finite() {
            overflowed.set(true);
        }
        float_bits(result)
    };
    let (chunks, rest) = values.as_chunks::<LANES>();
    let partial_sums = matches!(targets, Targets::Single(_)).then(|| {
        let add_chunk =
            |sums: [f64; LANES], chunk: [i64; LANES]| std::array::from_fn(|at| round(sums[at] + bits_float(chunk[at])));
        simd::fold(chunks, [-0.0; LANES], add_chunk)
    });
    match partial_sums.filter(|sums| sums.iter().all(|sum| sum.is_finite())) {
        Some(sums) => state[0] = sums.map(float_bits).iter().chain(rest).fold(state[0], |sum, &value| add(sum, value)),
        // No sum, however great, overflows from a term that is far below its last digit.
        None if !simd::contains(values, |value| bits_float(value).abs() > 1e30) => {
            combine(state, targets, values, |sum, value| float_bits(round(bits_float(sum) + bits_float(value))));
        }
        None => combine(state, targets, values, add),
    }
    if overflowed.get() { Err(Error::FloatOverflow) } else { Ok(()) }
}

fn keep_extremes(state: &mut [Scalar], targets: Targets, values: &Vector, order: &Order, wanted: Ordering) {
    let mut offer = |group: usize, value: Value| {
        if value != Value::Null
            && (state[group] == Scalar::Null || order.compare(value, state[group].as_value()) == wanted)
        {
            state[group] = value.to_scalar();
        }
    };
    match (targets, values.strings().shared_codes()) {
        (Targets::Each(groups), _) => {
            groups.iter().zip(values.iter()).for_each(|(&group, value)| offer(group as usize, value))
        }
        (Targets::Single(_), None) => values.iter().for_each(|value| offer(0, value)),
        (Targets::Single(_), Some(codes)) => {
            let mut seen = vec![false; codes.len()];
            let is_new =
                |&row: &usize| !values.is_null(row) && !std::mem::replace(&mut seen[codes[row] as usize], true);
            (0..codes.len()).filter(is_new).for_each(|row| offer(0, values.get(row)));
        }
    }
}

impl<'a> States<'a> {
    pub fn new(lanes: &'a [Lane]) -> Self {
        Self { lanes, states: vec![State::default(); lanes.len()] }
    }

    fn ints(&mut self, lane: usize, groups: usize) -> &mut [i64] {
        self.states[lane].ints.resize(groups, self.lanes[lane].int_identity());
        &mut self.states[lane].ints
    }

    /// Adds each row's contributions to its group, of which there are `groups` by now.
    pub fn absorb(&mut self, groups: usize, targets: Targets, contributions: &[Contribution]) -> Result<()> {
        let spread = Spread::of(groups, targets);
        for (index, (lane, contribution)) in self.lanes.iter().zip(contributions).enumerate() {
            let totals = spread.as_ref().and_then(|spread| match contribution {
                Contribution::Ones => Some((from_ints(spread.totals(std::iter::repeat(1))), &spread.groups)),
                Contribution::Values(values) if lane.role == Role::Sum && are_small(values.ints()) => {
                    Some((from_ints(spread.totals(values.ints().iter().copied())), &spread.groups))
                }
                _ => None,
            });
            let (contribution, targets) =
                totals.as_ref().map_or((contribution, targets), |own| (&own.0, Targets::Each(own.1)));
            let values = match (contribution, targets) {
                (Contribution::Nothing, _) => continue,
                (Contribution::Ones, Targets::Single(rows)) => {
                    self.ints(index, groups)[0] += rows as i64;
                    continue;
                }
                (Contribution::Ones, Targets::Each(targets)) => {
                    let counts = self.ints(index, groups);
                    targets.iter().for_each(|&group| counts[group as usize] += 1);
                    continue;
                }
                (Contribution::Values(values), _) => values,
            };
            if let (Some(order), Role::Extreme(wanted)) = (&lane.order, lane.role) {
                self.states[index].strings.resize(groups, Scalar::Null);
                keep_extremes(&mut self.states[index].strings, targets, values, order, wanted);
                continue;
            }
            if let Role::Folded(kind) = lane.role {
                let folds = &mut self.states[index].folds;
                folds.resize(groups, None);
                for row in (0..values.rows()).filter(|&row| !values.is_null(row)) {
                    let group = if let Targets::Each(groups) = targets { groups[row] as usize } else { 0 };
                    Fold::absorb(&mut folds[group], kind, values.strings().get(row))?;
                }
                continue;
            }
            let (state, values) = (self.ints(index, groups), values.ints());
            match lane.role {
                Role::Rows | Role::Nulls | Role::Carry => combine(state, targets, values, i64::wrapping_add),
                Role::Folded(_) => {}
                Role::Specials => combine(state, targets, values, |flags, flag| flags | flag),
                Role::Extreme(Ordering::Less) => combine(state, targets, values, i64::min),
                Role::Extreme(_) => combine(state, targets, values, i64::max),
                Role::FloatSum { single: true } => add_floats(state, targets, values, |sum| f64::from(sum as f32))?,
                Role::FloatSum { single: false } | Role::Squares => add_floats(state, targets, values, |sum| sum)?,
                Role::Sum => {
                    let (wrapped, carries) = add_carrying(state, targets, values);
                    if !wrapped.is_empty() {
                        combine(self.ints(index + 1, groups), Targets::Each(&wrapped), &carries, i64::wrapping_add);
                    }
                }
            }
        }
        Ok(())
    }

    /// The states of the first `groups` groups, as contributions to a later stage.
    pub fn into_contributions(self, groups: usize) -> Result<Vec<Contribution>> {
        let convert = |(lane, State { mut ints, mut strings, mut folds }): (&Lane, State)| {
            Ok(if !folds.is_empty() {
                let mut states = VectorBuilder::new(Kind::Bytes);
                folds.resize(groups, None);
                for fold in folds {
                    states.push(fold.map(Fold::into_bytes).transpose()?.as_deref().map_or(Value::Null, Value::Bytes));
                }
                Contribution::Values(states.finish())
            } else if !strings.is_empty() {
                strings.resize(groups, Scalar::Null);
                Contribution::Values(Vector::from_values(Kind::Bytes, strings.iter().map(Scalar::as_value)))
            } else if !ints.is_empty() {
                ints.resize(groups, lane.int_identity());
                from_ints(ints)
            } else {
                Contribution::Nothing
            })
        };
        self.lanes.iter().zip(self.states).map(convert).collect()
    }
}
