//! Merges a batch into a unique or aggregate table, as if by one `INSERT … ON CONFLICT DO UPDATE` per row.

use std::collections::HashSet;

use doric_columns::directory::Place;
use doric_columns::lookup::Probes;
use doric_columns::merge::{Groups, Rule, States, merge};
use doric_columns::{Batch, Kind, Scalar, Value, Vector, key};
use doric_options::{Model, Name};
use pgrx::pg_sys;

use super::constraints::check_stored;
use super::definition::Definition;
use super::lookup::Lookup;
use super::request::Request;
use crate::datum::DatumBuffer;
use crate::pg::catalog;
use crate::pg::error::{Code, report};
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Lock, OpenRelation};
use crate::pg::snapshot::Snapshot;
use crate::store::Store;

/// Why rows are being written, which decides what it means when two have the same key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Load(Request),
    /// The table's own rows under a new definition. Unique rows that collide would be lost, so that is an error.
    Rearrange,
}

/// The rows to store, and the stored rows that they replace.
pub struct Merged {
    pub rows: Batch,
    pub replaced: Vec<Place>,
}

pub struct Merger<'a> {
    pub store: Store,
    pub definition: &'a Definition,
    pub purpose: Purpose,
    pub executor: &'a Executor,
}

impl Merger<'_> {
    pub fn merge(&self, mut batch: Batch) -> Merged {
        let definition = self.definition;
        for &column in &definition.hashed {
            let hashes: Vec<Scalar> =
                batch.columns[column].iter().map(definition.columns[column].hash(self.executor)).collect();
            batch.columns.push(Vector::from_values(Kind::Int, hashes.iter().map(Scalar::as_value)));
        }
        let (keys, arrived) = (definition.layout.keys(&batch), batch.rows as u32);
        let arriving =
            Groups::of_sorted(key::sort_order(&keys, batch.rows), |a, b| key::compare(&keys, a, &keys, b).is_eq());
        let firsts: Vec<u32> = arriving.iter().map(|group| group[0]).collect();
        let probes = Probes { keys: keys.iter().map(|key| key.take(&firsts)).collect(), rows: firsts.len() };
        let snapshot = Snapshot::latest();
        let lookup = Lookup::run(self.store, definition, &probes, &snapshot);

        // Stored row `i` of the lookup is row `arrived + i`. Its values are read only if the merge needs them.
        let needs_stored = !definition.stores_rows_as_given() || !definition.hashed.is_empty();
        if needs_stored && !lookup.found.is_empty() {
            batch = Batch::concat(&[vec![batch], lookup.rows(&definition.layout.fields)].concat());
        }
        let mut groups = self.with_stored_rows(&arriving, &lookup, &batch, arrived);
        let stored_row = |group: &[u32]| group[0].checked_sub(arrived).map(|found| lookup.found[found as usize].place);
        if let Some(group) = groups.iter().find(|group| group.len() > 1) {
            self.allow_collision(&batch, group[1] as usize);
            self.require_visible(groups.iter().filter_map(stored_row), &probes);
        }
        if let Some(sequence) = definition.sequence {
            let on_time = groups
                .without_late_rows(&batch.columns[sequence], &definition.columns[sequence].comparison(self.executor));
            groups = Groups::default();
            on_time
                .iter()
                .filter(|group| group[group.len() - 1] < arrived)
                .for_each(|group| groups.push(group.iter().copied()));
        }
        let replaced = groups.iter().filter_map(stored_row).collect();

        if !needs_stored {
            let last_rows: Vec<u32> = groups.iter().map(|group| group[group.len() - 1]).collect();
            return Merged { rows: batch.take(&last_rows), replaced };
        }
        let rules = definition.columns.iter().map(|column| column.rule(self.executor));
        let rules: Vec<Rule> = rules.chain(definition.hashed.iter().map(|_| Rule::Keep)).collect();
        if !definition.stores_rows_as_given() {
            check_stored(self.store.table, self.executor, || {
                let new_states: Vec<u32> =
                    (0..).zip(&groups.rows).filter(|(_, row)| **row < arrived).map(|state| state.0).collect();
                merge(&batch, &groups, &rules, States::Every).take(&new_states)
            });
        }
        Merged { rows: merge(&batch, &groups, &rules, States::Final), replaced }
    }

    /// The arriving rows of each key, after the key's live stored row if it has one.
    fn with_stored_rows(&self, arriving: &Groups, lookup: &Lookup, batch: &Batch, arrived: u32) -> Groups {
        let mut stored: Vec<u32> = (0..lookup.found.len() as u32).collect();
        stored.sort_unstable_by_key(|&at| (lookup.found[at as usize].probe, !lookup.found[at as usize].place.id));
        let hashed = self.definition.hashed.iter();
        let equalities: Vec<_> =
            hashed.map(|&at| (&batch.columns[at], self.definition.columns[at].equality(self.executor))).collect();
        let same_key = |a: u32, b: u32| {
            equalities.iter().all(|(values, equal)| equal(values.get(a as usize), values.get(b as usize)))
        };

        let (mut groups, mut rest, mut open) = (Groups::default(), &stored[..], Vec::new());
        for (probe, rows) in (0..).zip(arriving.iter()) {
            let count = rest.iter().take_while(|&&at| lookup.found[at as usize].probe == probe).count();
            let newest_first = rest.split_off(..count).unwrap_or_default().iter().map(|at| arrived + at);
            // Rows with one hash nearly always have one key, and then this loop runs once.
            open.extend_from_slice(rows);
            while let Some(&first) = open.first() {
                let live = newest_first.clone().find(|&row| same_key(first, row));
                groups.push(live.into_iter().chain(open.extract_if(.., |row| same_key(first, *row))));
            }
        }
        groups
    }

    /// Raises an error unless a row may meet another with its key.
    fn allow_collision(&self, batch: &Batch, row: usize) {
        let (table, definition) = (self.store.table, self.definition);
        match self.purpose {
            Purpose::Rearrange if definition.model == Model::Unique => {
                let list = |item: &dyn Fn(usize) -> String| {
                    definition.key.iter().map(|&at| item(at)).collect::<Vec<_>>().join(", ")
                };
                let values = list(&|at| self.shown(at, batch.columns[at].get(row)));
                report(
                    Code::ERRCODE_UNIQUE_VIOLATION,
                    format!("rows of table \"{}\" would have the same unique key", table.name()),
                )
                .detail(format!(
                    "Key ({})=({values}) is duplicated.",
                    list(&|at| definition.columns[at].name.to_string())
                ))
                .raise();
            }
            Purpose::Load(Request { target, user, .. }) if table.owner_oid() == table.oid() => {
                let (named, privilege) = (OpenRelation::open(target, Lock::Held), pg_sys::ACL_UPDATE);
                let is_key = |name: &Name| definition.key.iter().any(|&key| definition.columns[key].name == *name);
                let mut values = named.descriptor().columns().filter(|column| !is_key(&column.name()));
                if !catalog::has_table_privilege(target, user, privilege)
                    && !values.all(|column| catalog::has_column_privilege(target, column.number(), user, privilege))
                {
                    catalog::deny(target);
                }
            }
            _ => {}
        }
    }

    fn shown(&self, column: usize, value: Value) -> String {
        let (column, mut buffer) = (&self.definition.columns[column], DatumBuffer::default());
        let Some(datum) = column.codec.datum(value, &mut buffer) else { return "null".into() };
        let (mut output, mut is_varlena) = (pg_sys::InvalidOid, false);
        // SAFETY: the datum has the column's type.
        unsafe {
            pg_sys::getTypeOutputInfo(column.data_type.oid, &raw mut output, &raw mut is_varlena);
            crate::pg::c_text(pg_sys::OidOutputFunctionCall(output, datum))
        }
    }

    /// A transaction that keeps one snapshot may not merge with a row that the snapshot does not see.
    fn require_visible(&self, mut stored: impl Iterator<Item = Place>, probes: &Probes) {
        let Some(snapshot) = Snapshot::of_transaction() else { return };
        let visible = Lookup::run(self.store, self.definition, probes, &snapshot).found;
        let visible: HashSet<u64> = visible.iter().map(|found| found.place.id).collect();
        if !stored.all(|row| visible.contains(&row.id)) {
            report(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
                .raise();
        }
    }
}
