//! Window functions, on batches of whole partitions in the window's order.

mod frames;
mod totals;

use std::cmp::Ordering;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use doric_columns::{Kind, Value, Vector, float};

pub use self::frames::{Bound, Frame};
use self::frames::{Layout, Spans};
use crate::expr::{Expr, Input};
use crate::pipeline::{Next, Step};
use crate::{Order, Result};

#[derive(Debug)]
pub struct Window {
    /// The columns that it is partitioned by.
    pub partition_columns: Vec<usize>,
    /// Values that are equal in storage for the rows of a partition, and for peers.
    pub partition: Vec<Expr>,
    pub order: Vec<Expr>,
    pub frame: Frame,
    /// Each with its column.
    pub functions: Vec<(usize, Function)>,
}

#[derive(Debug)]
pub enum Function {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumulativeDistribution,
    /// At least one tile.
    Tile(u32),
    /// The value so many rows later in the partition, or else the default.
    Shifted {
        value: Expr,
        rows: i64,
        default: Expr,
    },
    /// The value so many rows after the frame's first.
    InFrame(Expr, u32),
    LastInFrame(Expr),
    Count(Expr),
    /// As the aggregates of the same names.
    IntSum(Expr),
    ExactSum(Expr, Kind),
    FloatSum {
        value: Expr,
        single: bool,
    },
    Extreme {
        value: Expr,
        order: Order,
        wanted: Ordering,
    },
}

/// The value in each of `rows`, which is NULL where that is `None`.
fn pick(values: &Vector, rows: impl Iterator<Item = Option<u32>>) -> Vector {
    let (rows, present): (Vec<u32>, Vec<bool>) = rows.map(|row| (row.unwrap_or(0), row.is_some())).unzip();
    let picked = values.take(&rows);
    Vector { nulls: NullBuffer::union(picked.nulls.as_ref(), Some(&BooleanBuffer::from(present).into())), ..picked }
}

fn tile(row: u32, rows: u32, tiles: u32) -> u32 {
    let (size, larger) = (rows / tiles, rows % tiles);
    if row < larger * (size + 1) { row / (size + 1) + 1 } else { (row - larger) / size + 1 }
}

impl Function {
    fn arguments(&self) -> Vec<&Expr> {
        match self {
            Self::Shifted { value, default, .. } => vec![value, default],
            Self::InFrame(value, _) | Self::LastInFrame(value) | Self::Count(value) => vec![value],
            Self::IntSum(value) | Self::ExactSum(value, _) => vec![value],
            Self::FloatSum { value, .. } | Self::Extreme { value, .. } => vec![value],
            _ => Vec::new(),
        }
    }

    fn evaluate(&self, input: &Input, layout: &Layout, frames: &Spans) -> Result<Vector> {
        let arguments: Vec<Vector> =
            self.arguments().into_iter().map(|own| own.evaluate(input)).collect::<Result<_>>()?;
        let (rows, Layout { partitions, peers }) = (0..input.rows(), layout);
        let ints = |of: &mut dyn FnMut(usize) -> u32| {
            Vector::from_ints(rows.clone().map(|row| of(row).into()).collect(), None)
        };
        let shares = |of: &dyn Fn(usize) -> f64| {
            Vector::from_ints(rows.clone().map(|row| float::to_ordered(of(row))).collect(), None)
        };
        let (start, size) = (|row: usize| partitions[row].start, |row: usize| partitions[row].len() as u32);
        Ok(match self {
            Self::RowNumber => ints(&mut |row| row as u32 - start(row) + 1),
            Self::Rank => ints(&mut |row| peers[row].start - start(row) + 1),
            Self::DenseRank => {
                let mut rank = 0;
                ints(&mut |row| {
                    rank = if row as u32 == start(row) { 1 } else { rank + u32::from(row as u32 == peers[row].start) };
                    rank
                })
            }
            Self::PercentRank => {
                shares(&|row| f64::from(peers[row].start - start(row)) / f64::from((size(row) - 1).max(1)))
            }
            Self::CumulativeDistribution => {
                shares(&|row| f64::from(peers[row].end - start(row)) / f64::from(size(row)))
            }
            Self::Tile(tiles) => ints(&mut |row| tile(row as u32 - start(row), size(row), *tiles)),
            Self::Shifted { rows: shift, .. } => {
                let source =
                    |row: usize| u32::try_from(row as i64 + shift).ok().filter(|own| partitions[row].contains(own));
                let both = Vector::concat(arguments[0].storage_kind(), &arguments);
                both.take(&rows.clone().map(|row| source(row).unwrap_or((rows.end + row) as u32)).collect::<Vec<_>>())
            }
            Self::InFrame(_, skipped) => {
                pick(&arguments[0], frames.iter().map(|own| own.clone().nth(*skipped as usize)))
            }
            Self::LastInFrame(_) => pick(&arguments[0], frames.iter().map(|frame| frame.clone().next_back())),
            Self::Count(_) => Vector::from_ints(totals::counts(&arguments[0], frames), None),
            Self::IntSum(_) => totals::int_sums(&arguments[0], frames),
            Self::ExactSum(_, kind) => totals::exact_sums(&arguments[0], *kind, frames, input.worker)?,
            Self::FloatSum { single, .. } => totals::float_sums(&arguments[0], *single, frames, input.worker)?,
            Self::Extreme { order, wanted, .. } => {
                let beats = |a: Value, b: Value| order.compare(a, b) == *wanted;
                pick(&arguments[0], totals::extremes(&arguments[0], frames, beats))
            }
        })
    }
}

impl Window {
    pub(crate) fn expressions(&self) -> Vec<&Expr> {
        self.partition
            .iter()
            .chain(&self.order)
            .chain(self.functions.iter().flat_map(|own| own.1.arguments()))
            .collect()
    }
}

impl Step for Window {
    fn expressions(&self, _: &[usize]) -> Vec<&Expr> {
        self.expressions()
    }

    fn push(&self, input: &Input, next: Next) -> Result<()> {
        let order = Expr::evaluate_all(&self.order, input)?;
        let layout = Layout::of(&Expr::evaluate_all(&self.partition, input)?, &order);
        let frames = layout.frames(self.frame, &order);
        let evaluate =
            |own: &(usize, Function)| input.worker.poll().and_then(|()| own.1.evaluate(input, &layout, &frames));
        let results: Vec<Vector> = self.functions.iter().map(evaluate).collect::<Result<_>>()?;
        let columns: Vec<usize> = self.functions.iter().map(|own| own.0).collect();
        input.extended(&columns, &|at, rows| Ok(rows.of(&results[at])), next)
    }
}
