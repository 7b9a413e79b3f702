//! Counts, sums and extremes over frames.

use std::collections::VecDeque;

use doric_columns::{Kind, Strings, Value, Values, Vector, float, mask, numeric, simd};

use super::frames::Spans;
use crate::expr::number::Number;
use crate::threads::Worker;
use crate::{Error, Result};

/// Each frame's sum, as a difference of two running sums.
fn differences(values: impl Iterator<Item = i128>, frames: &Spans) -> impl Iterator<Item = i128> {
    let running = values.scan(0, |sum, value| {
        *sum += value;
        Some(*sum)
    });
    let before: Vec<i128> = [0].into_iter().chain(running).collect();
    frames.iter().map(move |frame| before[frame.end as usize] - before[frame.start as usize])
}

pub(super) fn counts(values: &Vector, frames: &Spans) -> Vec<i64> {
    match values.some_nulls() {
        Some(nulls) => differences(nulls.iter().map(i128::from), frames).map(|count| count as i64).collect(),
        None => frames.iter().map(|frame| frame.len() as i64).collect(),
    }
}

/// Sums are NULL where a frame has no value.
fn of_present(sums: Values, values: &Vector, frames: &Spans) -> Vector {
    Vector { values: sums, nulls: Some(mask::of(&counts(values, frames), |count| count > 0).into()) }
}

pub(super) fn int_sums(values: &Vector, frames: &Spans) -> Vector {
    let filled = values.ints_or(0);
    let sums = differences(filled.iter().map(|&value| value.into()), frames).map(|sum| sum as i64);
    of_present(Values::Int(sums.collect()), values, frames)
}

/// Shows `take` each frame's sum. A frame is the end of an earlier one, whose every tail has been summed, and what has
/// come since. So nothing is subtracted, which would lose the scale and the special values.
fn sum_frames(
    frames: &Spans,
    worker: Worker,
    value: impl Fn(u32) -> Number,
    mut take: impl FnMut(Number) -> Result<()>,
) -> Result<()> {
    let (mut tails, mut since, mut later) = (Vec::<Number>::new(), 0..0, Number::ZERO);
    let value = |row: u32| if row.is_multiple_of(1024) { worker.poll().map(|()| value(row)) } else { Ok(value(row)) };
    for frame in frames {
        if frame.start > since.start {
            (tails, since, later) = (Vec::new(), frame.end..frame.end, Number::ZERO);
            for row in frame.clone().rev() {
                tails.push(value(row)?.add(tails.last().cloned().unwrap_or(Number::ZERO)));
            }
        }
        for row in std::mem::replace(&mut since.end, frame.end)..frame.end {
            later = later.add(value(row)?);
        }
        tails.truncate((since.start - frame.start) as usize);
        take(later.clone().add(tails.last().cloned().unwrap_or(Number::ZERO)))?;
    }
    Ok(())
}

pub(super) fn exact_sums(values: &Vector, kind: Kind, frames: &Spans, worker: Worker) -> Result<Vector> {
    let (mut offsets, mut bytes) = (vec![0], Vec::new());
    let scale = if let Kind::Decimal { scale } = kind { scale } else { 0 };
    if kind == Kind::Int || (kind != Kind::Bytes && !simd::contains(values.ints(), numeric::is_special)) {
        for sum in differences(values.ints_or(0).iter().map(|&value| value.into()), frames) {
            numeric::write_wide(sum, scale, &mut bytes);
            offsets.push(bytes.len() as i64);
        }
    } else {
        let write = |sum: Number| sum.write(&mut bytes).map(|()| offsets.push(bytes.len() as i64));
        sum_frames(frames, worker, |row| Number::of(values.get(row as usize), scale), write)?;
    }
    Ok(of_present(Values::Bytes(Strings::new(offsets, bytes)), values, frames))
}

/// As in PostgreSQL, a frame that starts later than the last is added up anew, which gives the same roundings.
pub(super) fn float_sums(values: &Vector, single: bool, frames: &Spans, worker: Worker) -> Result<Vector> {
    let (mut sums, mut sum, mut added) = (Vec::with_capacity(frames.len()), -0.0, 0..0);
    for frame in frames {
        if frame.start != added.start {
            (sum, added) = (-0.0, frame.start..frame.start);
            worker.poll()?;
        }
        for row in
            (std::mem::replace(&mut added.end, frame.end)..frame.end).filter(|&row| !values.is_null(row as usize))
        {
            let (before, value): (f64, f64) = (sum, float::from_ordered(values.ints()[row as usize]));
            sum = if single { f64::from((before + value) as f32) } else { before + value };
            if sum.is_infinite() && before.is_finite() && value.is_finite() {
                return Err(Error::FloatOverflow);
            }
        }
        sums.push(float::to_ordered(sum));
    }
    Ok(of_present(Values::Int(sums.into()), values, frames))
}

/// The row of each frame's extreme: the last that no other `beats`.
pub(super) fn extremes(
    values: &Vector,
    frames: &Spans,
    beats: impl Fn(Value, Value) -> bool,
) -> impl Iterator<Item = Option<u32>> {
    // The rows that can still be an extreme, each beating the next.
    let (mut candidates, mut seen) = (VecDeque::<u32>::new(), 0);
    frames.iter().map(move |frame| {
        for row in (std::mem::replace(&mut seen, frame.end)..frame.end).filter(|&row| !values.is_null(row as usize)) {
            while candidates.pop_back_if(|last| !beats(values.get(*last as usize), values.get(row as usize))).is_some()
            {
            }
            candidates.push_back(row);
        }
        while candidates.pop_front_if(|first| *first < frame.start).is_some() {}
        candidates.front().copied()
    })
}
