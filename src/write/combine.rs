//! Works out the rows that keys get from their stored and arriving rows. It finds and writes nothing.

use doric_columns::fate::{Facts, Fate, Fates, Role};
use doric_columns::merge::{Compare, Groups, Rule, Sides, States, merge};
use doric_columns::{Batch, BatchBuilder, Field, Kind, Value, Vector};
use pgrx::pg_sys;

use super::constraints::{Constraints, check_stored};
use super::definition::Definition;
use super::keys::describe;
use super::partial::Partial;
use crate::pg::error::{Code, report};
use crate::pg::evaluator::Executor;
use crate::pg::relation::Relation;

/// Arriving rows are numbered from zero, and stored ones go on from there. The executor's memory is current.
pub struct Combiner<'a> {
    table: Relation,
    definition: &'a Definition,
    partial: Option<&'a Partial>,
    executor: &'a Executor,
    /// With their hidden columns.
    pub given: Batch,
    /// Which of the partial update's lists each has, if there are several.
    lists: Option<Vector>,
    pub columns: Vec<Sides>,
    rules: Vec<Rule<'a>>,
    /// The fields whose stored values matter.
    needed: Vec<usize>,
}

/// What decides the keys' fates.
struct Arrivals<'a> {
    combiner: &'a Combiner<'a>,
    sequence: Option<(&'a Vector, Compare<'a>)>,
    /// For each list.
    roles: Vec<ListRole>,
    /// When each stored row was deleted, and the time from which that is still remembered.
    tombstones: Option<(&'a Vector, i64)>,
}

struct ListRole {
    has_sequence: bool,
    may_delete: bool,
    needs_stored_row: bool,
}

fn list_of(lists: &Option<Vector>, row: u32) -> usize {
    lists.as_ref().map_or(0, |lists| lists.ints()[row as usize] as usize)
}

impl Facts for Arrivals<'_> {
    #[inline]
    fn role(&self, row: u32) -> Role {
        let Combiner { given, definition, lists, .. } = self.combiner;
        if row as usize >= given.rows {
            return match self.tombstones.map(|(times, oldest)| (times.get(row as usize), oldest)) {
                Some((Value::Int(time), oldest)) => Role::Tombstone { is_expired: time < oldest },
                _ => Role::Stored,
            };
        }
        let ListRole { has_sequence, may_delete, needs_stored_row } = self.roles[list_of(lists, row)];
        match definition.deletion {
            Some(flag) if may_delete && given.columns[flag].get(row as usize) == Value::Int(1) => {
                Role::Delete { has_sequence }
            }
            _ if needs_stored_row => Role::Update { has_sequence },
            _ => Role::Upsert { has_sequence },
        }
    }

    fn is_behind(&self, row: u32, other: u32) -> bool {
        self.sequence.as_ref().is_some_and(|(values, compare)| {
            match (values.get(row as usize), values.get(other as usize)) {
                (_, Value::Null) => false,
                (Value::Null, _) => true,
                (own, other) => compare(own, other).is_lt(),
            }
        })
    }

    fn is_worth_remembering(&self, row: u32) -> bool {
        self.sequence.as_ref().is_some_and(|(values, _)| !values.is_null(row as usize))
    }
}

impl<'a> Combiner<'a> {
    /// `given` has the table's columns, and then each row's list if they differ.
    pub fn new(
        table: Relation,
        definition: &'a Definition,
        partial: Option<&'a Partial>,
        executor: &'a Executor,
        mut given: Batch,
    ) -> Self {
        let lists = partial.filter(|own| own.has_several_lists()).and_then(|_| given.columns.pop());
        let (given, mut rules) = (definition.with_hidden_columns(given), definition.rules(executor));
        for at in (0..definition.columns.len()).filter(|&at| definition.columns[at].function.is_some()) {
            match partial {
                Some(partial) if !partial.gives(at).any(|own| own) => rules[at] = Rule::Keep,
                Some(partial) if !partial.gives(at).all(|own| own) => {
                    let (gives, lists): (Vec<bool>, _) = (partial.gives(at).collect(), lists.clone());
                    rules[at] = Rule::ReplaceWhere(Box::new(move |row| gives[list_of(&lists, row)]));
                }
                _ => {}
            }
        }
        let decides = |at: usize| [definition.sequence, definition.tombstone_field()].contains(&Some(at));
        let needed = (0..rules.len()).filter(|&at| !matches!(rules[at], Rule::Replace) || decides(at)).collect();
        let columns = given.columns.iter().cloned().map(Sides::new).collect();
        Self { table, definition, partial, executor, given, lists, columns, rules, needed }
    }

    /// What [`Self::add_stored`] takes.
    pub fn stored_fields(&self) -> Vec<Field> {
        self.needed.iter().map(|&at| self.definition.layout.fields[at].clone()).collect()
    }

    pub fn add_stored(&mut self, rows: Batch) {
        self.needed.iter().zip(rows.columns).for_each(|(&at, values)| self.columns[at].parts.push(values));
    }

    pub fn is_tombstone(&self, row: u32) -> bool {
        self.definition.tombstone_field().is_some_and(|at| !self.columns[at].whole().is_null(row as usize))
    }

    /// Raises an error for an update of a key that has no row.
    pub fn fates(&self, groups: &Groups) -> Fates {
        let definition = self.definition;
        let gives = |column: Option<usize>| match column.zip(self.partial) {
            Some((column, partial)) => partial.gives(column).collect(),
            None => Vec::new(),
        };
        let (sequences, flags): (Vec<bool>, Vec<bool>) = (gives(definition.sequence), gives(definition.deletion));
        let role = |list: usize| ListRole {
            has_sequence: sequences.get(list) != Some(&false),
            may_delete: flags.get(list) != Some(&false),
            needs_stored_row: self.partial.is_some_and(|own| own.needs_stored_row(list)),
        };
        let arrivals = Arrivals {
            combiner: self,
            sequence: definition
                .sequence
                .map(|at| (self.columns[at].whole(), definition.columns[at].comparison(self.executor))),
            roles: (0..self.partial.map_or(1, |own| own.gives(0).count())).map(role).collect(),
            tombstones: definition
                .tombstone_field()
                .map(|at| self.columns[at].whole())
                .zip(definition.oldest_tombstone()),
        };
        Fates::of(groups, &arrivals).unwrap_or_else(|row| {
            report(
                Code::ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION,
                format!("partial update of table \"{}\" has a key that does not exist", self.table.name()),
            )
            .detail(format!("{} is not present.", describe(definition, &self.given, row as usize)))
            .hint("Give every column, or set \"enable_insert_strict\" to off to insert new keys with defaults.")
            .raise()
        })
    }

    /// Raises an error if NOT NULL or CHECK refuses a state that a key's row passes through.
    pub fn check(&self, fates: &Fates) {
        check_stored(self.table, self.executor, || {
            let lives = fates.deletes.then(|| fates.lives());
            let states = merge(&self.columns, lives.as_ref().unwrap_or(&fates.kept), &self.rules, States::Every);
            self.regenerated(states, std::iter::repeat(false))
        });
    }

    /// The rows and tombstones of the keys that get one. Without `generates`, generated columns may be out of date.
    pub fn rows(&self, fates: &Fates, generates: bool) -> Batch {
        let mut rows = merge(&self.columns, &fates.kept, &self.rules, States::Final);
        if generates {
            rows = self.regenerated(rows, fates.burials());
        }
        if let Some(times) = self.definition.tombstone_field().filter(|_| fates.of_keys.contains(&Fate::Buried)) {
            let (burials, now): (Vec<bool>, _) = (fates.burials().collect(), crate::pg::now());
            for at in (0..self.definition.columns.len()).filter(|&at| !self.definition.is_kept_in_tombstones(at)) {
                rows.columns[at].set_nulls(&burials);
            }
            let time = |&is_buried: &bool| if is_buried { Value::Int(now) } else { Value::Null };
            rows.columns[times] = Vector::from_values(Kind::Int, burials.iter().map(time));
        }
        if self.partial.is_some() {
            // A new key may have taken the delete column's default.
            self.definition.refuse_deleted(self.table, &rows);
        }
        rows
    }

    /// Computes the generated columns of a partial update's rows, but for those that are `skipped`.
    fn regenerated(&self, mut rows: Batch, skipped: impl Iterator<Item = bool>) -> Batch {
        let (descriptor, definition) = (self.table.descriptor(), self.definition);
        if self.partial.is_none() || !descriptor.constraints().is_some_and(|own| own.has_generated_stored) {
            return rows;
        }
        // SAFETY: the executor and the table outlive this function.
        let constraints = unsafe { Constraints::new(self.table, 0, self.executor.raw()) };
        let (slot, mut filler) = (self.executor.new_slot(descriptor), definition.filler.borrow().clone());
        let mut complete = BatchBuilder::new(definition.own_fields());
        for (row, is_skipped) in (0..rows.rows).zip(skipped) {
            crate::pg::check_for_interrupts();
            slot.fill(&mut filler, rows.columns.iter().map(|column| column.get(row)));
            if !is_skipped {
                constraints.generate(slot, pg_sys::CmdType::CMD_INSERT);
            }
            definition.push(slot, &mut complete);
            constraints.forget_row();
        }
        rows.columns.splice(..definition.columns.len(), complete.finish().columns);
        rows
    }
}

/// What one arriving row makes of a key, and the row or tombstone that it gets. `stored` has the hidden columns.
pub fn meet(
    table: Relation,
    definition: &Definition,
    partial: Option<&Partial>,
    stored: Option<&Batch>,
    mut given: Batch,
) -> (Fate, Batch) {
    let executor = Executor::new();
    given.columns.truncate(definition.columns.len());
    let list = partial.and_then(Partial::current_list);
    given.columns.extend(list.map(|list| Vector::from_ints(vec![list], None)));
    executor.memory().run(|| {
        let mut combiner = Combiner::new(table, definition, partial, &executor, given);
        if let Some(stored) = stored {
            let columns = combiner.needed.iter().map(|&at| stored.columns[at].clone()).collect();
            combiner.add_stored(Batch { rows: 1, columns });
        }
        let fates = combiner.fates(&Groups::one(stored.map(|_| 1).into_iter().chain([0]).collect()));
        (fates.of_keys[0], combiner.rows(&fates, false))
    })
}
