//! Chooses the prefix, bloom and rollup indexes that a scan uses, and keeps them open while it runs.
//!
//! The choice only offers an index. Each segment is still read in the way that costs least, and has no piece at times.

mod conditions;
mod dependence;
pub mod grouped;
mod running;

use doric_exec::derive::Form;
use pgrx::pg_sys::{self, Oid};

use self::conditions::{Shape, Tests};
pub use self::running::UsedIndex;
use super::query::TableQuery;
use crate::index::{self, Index};
use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, Relation};

const COSTLIER: &str = "another rollup costs less";

/// What the planner has decided for one scan.
#[derive(Debug, Clone, Default)]
pub struct Choice {
    /// Prefix and bloom indexes.
    pub skippers: Vec<Oid>,
    pub rollup: Option<Oid>,
    /// For a rollup with aggregates: the id of the plan node that they are for, and for each of that node's aggregates
    /// the column that it has a subtotal of, or zero. Under any other node the scan reads the table.
    pub grouping: Option<(i32, Vec<i32>)>,
    /// Each with the reason.
    pub passed_over: Vec<(Oid, Node)>,
}

impl Choice {
    pub fn to_list(&self) -> *mut pg_sys::List {
        let oids = |oids: Vec<Oid>| node::int_list(oids.into_iter().map(|oid| oid.to_u32().cast_signed()));
        let (passed, reasons): (Vec<Oid>, Vec<Node>) = self.passed_over.iter().copied().unzip();
        let grouping = self.grouping.iter().flat_map(|own| [&[own.0][..], &own.1].concat());
        let all = [self.skippers.clone(), self.rollup.into_iter().collect(), passed].map(oids);
        node::list(all.into_iter().chain([node::node_list(&reasons), node::int_list(grouping)]))
    }

    pub fn of(list: *mut pg_sys::List) -> Self {
        let lists = node::pointers::<pg_sys::List>(list);
        Self {
            skippers: node::oids(lists[0]),
            rollup: node::oids(lists[1]).pop(),
            passed_over: node::oids(lists[2]).into_iter().zip(node::nodes(lists[3])).collect(),
            grouping: node::ints(lists[4]).split_first().map(|(&id, columns)| (id, columns.to_vec())),
        }
    }

    fn pass_over(&mut self, rollup: Oid, reason: &str) {
        self.passed_over.retain(|own| own.0 != rollup);
        self.passed_over.push((rollup, Node::string(reason)));
    }

    fn take_rollup(&mut self, rollup: Oid) {
        self.passed_over.retain(|own| own.0 != rollup);
        self.rollup.replace(rollup).into_iter().for_each(|other| self.pass_over(other, COSTLIER));
    }
}

/// Calls `work` with the indexes of ours that queries may use.
fn with_indexes<R>(table: Relation, work: impl FnOnce(&[Index]) -> R) -> R {
    let open = index::of_table(table, Lock::Read);
    let valid = open.iter().filter(|own| own.index_row().indisvalid);
    work(&valid.filter_map(|own| Index::of(table, **own).ok()).collect::<Vec<_>>())
}

fn lacks(table: Relation, number: i16) -> String {
    let name = table.descriptor().column(number).map(|column| format!("column {}", column.name()));
    format!("it lacks {}", name.as_deref().unwrap_or("the rows' identities"))
}

/// The share of rows that an index's order leaves, if a condition is on its first key.
fn share_in_order(index: &Index, tests: &Tests) -> Option<f64> {
    let share = |key: &Node| {
        let columns = key.find_all::<pg_sys::Var>();
        tests.on(|number, shape| shape != Shape::Substring && columns.iter().any(|var| var.varattno == number), false)
    };
    index.keys.iter().map_while(share).reduce(|all, own| all * own)
}

/// The indexes for a scan that gives rows, and the share of the table that it is then expected to read.
pub fn choose(query: &TableQuery) -> (Choice, f64) {
    let (table, mut choice) = (*query.table, Choice::default());
    let share = with_indexes(table, |indexes| {
        let tests = if indexes.is_empty() { return 1.0 } else { Tests::of(query, indexes) };
        let (mut least, mut prefixes, mut copies) = (1f64, Vec::new(), Vec::new());
        for index in indexes {
            let oid = index.relation.oid();
            match &index.form {
                Form::Bloom(own) => {
                    let is_served = |shape| shape == Shape::Equal || (own.gram.is_some() && shape != Shape::Range);
                    let share = tests.on(|number, shape| index.holds(number) && is_served(shape), true);
                    choice.skippers.extend(share.map(|_| oid));
                    least = least.min(share.unwrap_or(1.0));
                }
                Form::Prefix => prefixes.extend(share_in_order(index, &tests).map(|share| (share, oid))),
                Form::Copy => {
                    match (query.columns().into_iter().find(|&own| !index.holds(own)), share_in_order(index, &tests)) {
                        (Some(number), _) => choice.pass_over(oid, &lacks(table, number)),
                        (None, None) => choice.pass_over(oid, "no condition is on its first key"),
                        (None, Some(share)) => {
                            choice.pass_over(oid, COSTLIER);
                            copies.push((share, oid));
                        }
                    }
                }
                Form::Groups(_) => {
                    choice.pass_over(oid, "the rows do not go straight to a vectorized grouping");
                    super::note_rollup();
                }
            }
        }
        let [prefix, copy] = [prefixes, copies].map(|all| all.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)));
        choice.skippers.extend(prefix.map(|own| own.1));
        copy.into_iter().for_each(|own| choice.take_rollup(own.1));
        prefix.into_iter().chain(copy).fold(least, |least, own| least.min(own.0))
    });
    (choice, share)
}
