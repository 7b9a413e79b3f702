//! CASE and COALESCE.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use doric_columns::{Values, Vector, mask, simd};

use super::{Expr, Input};
use crate::Result;

/// Puts bit `i` of `bits` at `rows[i]`, among `total` unset bits.
pub(super) fn spread(bits: &BooleanBuffer, rows: &[u32], total: usize) -> BooleanBuffer {
    let mut spread = BooleanBufferBuilder::new(total);
    spread.append_n(total, false);
    bits.set_indices().for_each(|index| spread.set_bit(rows[index] as usize, true));
    spread.finish()
}

/// Builds a result from pieces, each of which settles some of the rows that are still open.
struct Choice {
    open: Vec<u32>,
    /// For each row of the result, its place among the rows of all pieces.
    places: Vec<u32>,
    pieces: Vec<Vector>,
    settled: u32,
}

impl Choice {
    fn new(rows: usize) -> Self {
        Self { open: (0..rows as u32).collect(), places: vec![0; rows], pieces: Vec::new(), settled: 0 }
    }

    /// Settles the open rows whose bit is set, with the values that `piece` gives for them.
    fn settle(&mut self, chosen: &BooleanBuffer, piece: impl FnOnce(&[u32]) -> Result<Vector>) -> Result<()> {
        let rows = simd::gather(&self.open, &mask::positions(chosen));
        self.open = simd::gather(&self.open, &mask::positions(&!chosen));
        if !rows.is_empty() {
            self.pieces.push(piece(&rows)?);
            (self.settled..).zip(&rows).for_each(|(place, &row)| self.places[row as usize] = place);
            self.settled += rows.len() as u32;
        }
        Ok(())
    }

    fn finish(mut self, last: &Expr, input: &Input) -> Result<Vector> {
        if self.pieces.is_empty() {
            return last.evaluate(input);
        }
        self.settle(&BooleanBuffer::new_set(self.open.len()), |rows| {
            input.with_rows(rows, |rows| last.evaluate(rows))
        })?;
        Ok(Vector::concat(self.pieces[0].storage_kind(), &self.pieces).take(&self.places))
    }
}

pub(super) fn case(arms: &[(Expr, Expr)], otherwise: &Expr, input: &Input) -> Result<Vector> {
    if let [(when, then)] = arms
        && !then.can_fail()
        && !otherwise.can_fail()
    {
        return Ok(select(&when.test(input)?.is_true(), &then.evaluate(input)?, &otherwise.evaluate(input)?));
    }
    let mut choice = Choice::new(input.rows());
    for (when, then) in arms {
        if choice.open.is_empty() {
            break;
        }
        let chosen = input.with_rows(&choice.open, |rows| when.test(rows))?.is_true();
        choice.settle(&chosen, |rows| input.with_rows(rows, |rows| then.evaluate(rows)))?;
    }
    choice.finish(otherwise, input)
}

pub(super) fn coalesce(choices: &[Expr], input: &Input) -> Result<Vector> {
    let (last, earlier) = choices.split_last().expect("COALESCE has an argument");
    let mut choice = Choice::new(input.rows());
    for expr in earlier {
        if choice.open.is_empty() {
            break;
        }
        let values = input.with_rows(&choice.open, |rows| expr.evaluate(rows))?;
        let present = match values.some_nulls() {
            None if choice.pieces.is_empty() => return Ok(values),
            _ => validity(&values),
        };
        choice.settle(&present, |_| Ok(values.take(&mask::positions(&present))))?;
    }
    choice.finish(last, input)
}

fn validity(vector: &Vector) -> BooleanBuffer {
    vector.nulls.as_ref().map_or_else(|| BooleanBuffer::new_set(vector.rows()), |nulls| nulls.inner().clone())
}

/// `then` where the bit is set, `otherwise` elsewhere.
fn select(chosen: &BooleanBuffer, then: &Vector, otherwise: &Vector) -> Vector {
    let (Values::Int(first), Values::Int(second)) = (&then.values, &otherwise.values) else {
        let value = |(row, chosen)| if chosen { then.get(row) } else { otherwise.get(row) };
        return Vector::from_values(then.storage_kind(), chosen.iter().enumerate().map(value));
    };
    let nulls = (then.some_nulls().is_some() || otherwise.some_nulls().is_some())
        .then(|| NullBuffer::new(&(chosen & &validity(then)) | &(&!chosen & &validity(otherwise))));
    Vector::from_ints(blend(chosen, first, second.to_vec()), nulls)
}

#[multiversion::multiversion(targets = "simd")]
fn blend(chosen: &BooleanBuffer, then: &[i64], mut otherwise: Vec<i64>) -> Vec<i64> {
    for ((results, values), word) in
        otherwise.chunks_mut(64).zip(then.chunks(64)).zip(chosen.bit_chunks().iter_padded())
    {
        for (bit, (result, &value)) in results.iter_mut().zip(values).enumerate() {
            *result = if word >> bit & 1 == 1 { value } else { *result };
        }
    }
    otherwise
}
