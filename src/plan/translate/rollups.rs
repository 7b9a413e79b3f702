//! Gives a scan the indexes that were chosen for it, and carries a rollup's subtotals up to its grouping.

use doric_exec::aggregate::Measure;
use doric_exec::derive::Form;
use doric_exec::expr::Expr;
use doric_exec::scan::{Rollup, Scan, Skipper};
use doric_options::index::Total;
use pgrx::pg_sys;

use super::Translator;
use crate::plan::indexes::grouped::total_for;
use crate::plan::indexes::{Choice, UsedIndex};
use crate::plan::scan::TableScan;

/// The grouping whose input is being translated.
#[derive(Default)]
pub struct Consumer {
    id: Option<i32>,
    calls: Vec<&'static pg_sys::Aggref>,
    /// Set once a scan has been given a rollup for it.
    pub subtotals: Option<Subtotals>,
}

/// The columns that a rollup adds to the rows.
#[derive(Clone)]
pub struct Subtotals {
    /// How many of the table's rows each stands for.
    pub weight: usize,
    /// For each aggregate that has them, its subtotal and the number of values in that.
    pub of_calls: Vec<Option<[usize; 2]>>,
}

impl Consumer {
    pub fn new(id: i32, calls: &[&'static pg_sys::Aggref]) -> Self {
        Self { id: Some(id), calls: calls.to_vec(), subtotals: None }
    }
}

impl Subtotals {
    pub fn columns(&mut self) -> impl Iterator<Item = &mut usize> {
        [&mut self.weight].into_iter().chain(self.of_calls.iter_mut().flatten().flatten())
    }
}

impl Translator<'_> {
    /// The measures that a rollup must give, if it is for the grouping at hand and has them all.
    fn wanted_measures<'a>(&self, used: &'a UsedIndex, choice: &Choice) -> Option<Vec<Option<[&'a Measure; 2]>>> {
        let (_, columns) = choice.grouping.as_ref().filter(|own| Some(own.0) == self.consumer.id)?;
        let both = |(&column, &call): (&i32, &&pg_sys::Aggref)| match column as i16 {
            0 => Some(None),
            number => {
                Some(Some([used.index.measure(total_for(call)?, number)?, used.index.measure(Total::Count, number)?]))
            }
        };
        columns.iter().zip(&self.consumer.calls).map(both).collect()
    }

    /// Comes right after the scan's columns have been numbered, since it may add some.
    pub(super) fn use_indexes(&mut self, running: &'static TableScan, scan: &mut Scan) {
        for used in &running.indexes {
            let (columns, counters) = (used.index.columns(), used.counters.clone());
            let mut measures = Vec::new();
            match used.index.form {
                Form::Prefix | Form::Bloom(_) => {
                    let bloom = if let Form::Bloom(shape) = used.index.form { Some(shape) } else { None };
                    scan.skippers.push(Skipper {
                        table: self.links.add_pieces(running, used, 0),
                        columns,
                        bloom,
                        counters,
                    });
                    continue;
                }
                Form::Copy
                    if running.choice.grouping.is_none() && scan.fields.iter().all(|own| columns.contains(&own.id)) => {
                }
                Form::Groups(_) if let Some(wanted) = self.wanted_measures(used, &running.choice) => {
                    let mut column = |measure: &Measure| {
                        let field = measure.field();
                        let at = scan.fields.iter().position(|own| *own == field).unwrap_or_else(|| {
                            self.compiler.kinds.add(field.kind);
                            measures.push((scan.fields.len(), measure.clone()));
                            scan.fields.push(field);
                            scan.fields.len() - 1
                        });
                        scan.first_column + at
                    };
                    let weight = column(&Measure::ROWS);
                    let of_calls = wanted.into_iter().map(|own| own.map(|both| both.map(&mut column))).collect();
                    self.consumer.subtotals = Some(Subtotals { weight, of_calls });
                }
                _ => continue,
            }
            let [bodies, maps] = [0, 1].map(|side| self.links.add_pieces(running, used, side));
            scan.rollup = Some(Rollup { bodies, maps, measures });
        }
    }

    /// Numbers the subtotals of a union's branches alike. Returns the new columns, and adds each branch's to its `values`.
    pub(super) fn unite_subtotals(
        &mut self,
        branches: Vec<Option<Subtotals>>,
        values: &mut [Vec<Expr>],
    ) -> super::Outcome<Vec<usize>> {
        let Some(mut united) = branches.iter().flatten().next().cloned() else { return Ok(Vec::new()) };
        let kinds = &self.compiler.kinds;
        for (own, values) in branches.into_iter().zip(values) {
            let is_alike =
                |own: &mut Subtotals| own.columns().zip(united.columns()).all(|(a, b)| kinds.of(*a) == kinds.of(*b));
            let mut own = { own }.take_if(is_alike).ok_or("the branches have different rollups")?;
            values.extend(own.columns().map(|column| Expr::Column(*column)));
        }
        let renumber = |column: &mut usize| {
            *column = kinds.add(kinds.of(*column));
            *column
        };
        let columns = united.columns().map(renumber).collect();
        self.consumer.subtotals = Some(united);
        Ok(columns)
    }
}
