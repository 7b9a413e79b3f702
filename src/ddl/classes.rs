//! Classes each change to a doric table by what it means for the stored rows, and says so.

use std::cell::Cell;

use doric_columns::Kind;
use pgrx::pg_sys::{self, ObjectType::*, Oid};

use crate::pg::catalog;
use crate::pg::node::Node;
use crate::pg::relation::Lock;
use crate::write::definition::{Definition, StoredColumn};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Types and the key stay.
    Linked,
    /// A type changes or the key grows, and the order stays.
    Direct,
    Sorted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Verdict {
    pub class: Class,
    pub rewrites: bool,
    cause: &'static str,
}

thread_local! {
    /// For the tables that the statement at hand has changed so far.
    static VERDICT: Cell<Option<Verdict>> = const { Cell::new(None) };
}

const UNTOUCHED: Verdict = Verdict { class: Class::Linked, rewrites: false, cause: "No type or key changes." };

impl Class {
    pub fn name(self) -> &'static str {
        ["linked", "direct", "sorted"][self as usize]
    }
}

impl Verdict {
    /// `is_recomputed` tells the columns that get other values. Without a definition from `before`, the table was heap.
    pub fn of(
        before: Option<&Definition>,
        after: &Definition,
        rewrites: bool,
        is_recomputed: impl Fn(&StoredColumn) -> bool,
    ) -> Self {
        let Some(before) = before else {
            let class = if after.key.is_empty() { Class::Direct } else { Class::Sorted };
            return Self { class, rewrites, cause: "The table becomes a doric table." };
        };
        let old = |column: &StoredColumn| before.columns.iter().find(|own| own.number == column.number);
        let key = |of: &Definition| Vec::from_iter(of.key.iter().map(|&at| of.columns[at].number));
        // Strings are in the order of their bytes, and numbers in that of their values.
        let sorts_anew = |column: &StoredColumn| {
            let is_alike = |old: &StoredColumn| match [old.codec.kind, column.codec.kind] {
                [Kind::Bytes, Kind::Bytes] => !rewrites || old.data_type.oid == column.data_type.oid,
                kinds => !kinds.contains(&Kind::Bytes),
            };
            old(column).is_some_and(|old| is_recomputed(column) || !is_alike(old))
        };
        let added = after.key.iter().skip(before.key.len()).map(|&at| &after.columns[at]);
        let only_grows = key(after).starts_with(&key(before))
            && (before.model.merges() || added.clone().all(|own| old(own).is_none()));
        let (class, cause) = if !only_grows || (after.model.merges() && !before.model.merges()) {
            (Class::Sorted, "The key changes.")
        } else if after.key.iter().any(|&at| sorts_anew(&after.columns[at])) {
            (Class::Sorted, "A key column's values get another order.")
        } else if added.count() > 0 || before.model != after.model {
            (Class::Direct, "The key changes, but not the order.")
        } else if after
            .columns
            .iter()
            .any(|own| old(own).is_some_and(|old| old.data_type != own.data_type || is_recomputed(own)))
        {
            (Class::Direct, "A column's type or values change.")
        } else if before.layout.buckets.as_ref().map(|own| own.count)
            != after.layout.buckets.as_ref().map(|own| own.count)
        {
            (Class::Linked, "The buckets change, which is left to compaction.")
        } else {
            (UNTOUCHED.class, UNTOUCHED.cause)
        };
        Self { class, rewrites, cause }
    }

    pub fn reason(self) -> String {
        let work = match (self.rewrites, self.class) {
            (true, _) => "Every row is written again.",
            (false, Class::Sorted) => "Compaction sorts the rows again.",
            (false, _) => "No stored data is touched.",
        };
        format!("{} {work}", self.cause)
    }

    pub fn note(self) {
        let rewrites = self.rewrites || VERDICT.get().is_some_and(|earlier| earlier.rewrites);
        VERDICT.set(VERDICT.get().max(Some(self)).map(|own| Self { rewrites, ..own }));
    }
}

/// Runs a statement, and returns the gravest of its changes.
pub fn observe(run: impl FnOnce()) -> Verdict {
    let outer = VERDICT.take();
    run();
    VERDICT.replace(outer).unwrap_or(UNTOUCHED)
}

/// The relation that a form of ALTER TABLE names.
pub fn subject(statement: Node) -> Option<Oid> {
    let altered = statement.cast::<pg_sys::AlterTableStmt>().map(|own| own.relation);
    let renames =
        |own: &&pg_sys::RenameStmt| [OBJECT_TABLE, OBJECT_COLUMN, OBJECT_TABCONSTRAINT].contains(&own.renameType);
    super::look_up(altered.or(statement.cast().filter(renames).map(|own| own.relation))?, Lock::Held)
}

/// Runs a statement that a user has written. If it alters a doric table, says how.
pub fn report(statement: Node, run: impl FnOnce()) {
    let Some(table) = subject(statement) else { return run() };
    let verdict = observe(run);
    verdict.note();
    if catalog::is_doric(table) {
        let message = format!("change to table \"{}\" is {}", catalog::table_name(table), verdict.class.name());
        crate::pg::error::notice(&message, &verdict.reason());
    }
}
