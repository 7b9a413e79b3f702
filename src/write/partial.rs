//! Which columns the rows of a partial update give. A key that has a row keeps the others.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use doric_options::{Model, Name};
use pgrx::pg_sys::{self, Oid};

use super::definition::{Definition, StoredColumn};
use super::pending;
use crate::pg::error::{Code, report};
use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::settings;

const COPY_OPTION: &[u8] = b"partial_columns";

/// What a statement's rows give, by the column numbers of the table that it names.
#[derive(Debug)]
pub struct Lists {
    table: Oid,
    /// Each is ascending.
    lists: Vec<Vec<i16>>,
    /// Where there are several lists, each row's, and how many rows have been read.
    of_rows: Vec<u32>,
    rows_read: Cell<usize>,
    /// Whether a key must have a row, unless all columns are given.
    is_strict: bool,
}

/// [`Lists`] as they apply to one table or partition.
#[derive(Debug)]
pub struct Partial {
    lists: Rc<Lists>,
    /// For each list, whether it gives each stored column.
    given: Vec<Vec<bool>>,
    is_whole: Vec<bool>,
}

thread_local! {
    /// The lists of a COPY or of `doric.upsert`, and how deeply its statement is nested.
    static ANNOUNCED: RefCell<Option<(usize, Rc<Lists>)>> = const { RefCell::new(None) };
}

impl Lists {
    fn one(table: Oid, numbers: impl IntoIterator<Item = i16>) -> Self {
        let mut list: Vec<i16> = numbers.into_iter().collect();
        list.sort_unstable();
        Self { is_strict: settings::insert_strict(), ..Self::by_row(table, vec![list], Vec::new()) }
    }

    pub fn by_row(table: Oid, lists: Vec<Vec<i16>>, of_rows: Vec<u32>) -> Self {
        Self { table, lists, of_rows, rows_read: Cell::new(0), is_strict: false }
    }

    /// Those of the running statement, if it is a partial update. `inserted` are the columns that an INSERT names.
    pub fn current(table: Oid, inserted: Option<*mut pg_sys::Bitmapset>) -> Option<Rc<Self>> {
        let named = |set| node::set_members(set).map(|own| (own + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16);
        let of_insert =
            || inserted.filter(|_| settings::partial_update()).map(|set| Self::one(table, named(set)).into());
        announced().or_else(of_insert)
    }

    /// Runs `work`, whose one statement has these lists.
    pub fn announce<R>(lists: Option<Self>, work: impl FnOnce() -> R) -> R {
        struct Restore(Option<(usize, Rc<Lists>)>);
        impl Drop for Restore {
            fn drop(&mut self) {
                ANNOUNCED.set(self.0.take());
            }
        }
        let _restore = Restore(ANNOUNCED.replace(lists.map(|lists| (pending::depth() + 1, Rc::new(lists)))));
        work()
    }

    /// Comes before each row of the statement's source.
    pub fn next_row(&self) {
        self.rows_read.set(self.rows_read.get() + 1);
    }

    pub fn mention(&self, number: i16) -> bool {
        self.lists.iter().any(|list| list.binary_search(&number).is_ok())
    }
}

pub fn announced() -> Option<Rc<Lists>> {
    ANNOUNCED.with_borrow(|own| own.as_ref().filter(|own| own.0 == pending::depth()).map(|own| own.1.clone()))
}

/// If the running COPY is a partial update, gives it the columns that its file turns out to have.
pub fn narrow_to(numbers: impl IntoIterator<Item = i16>) {
    if let Some(lists) = announced() {
        ANNOUNCED.set(Some((pending::depth(), Lists::one(lists.table, numbers).into())));
    }
}

/// Raises an error unless `table` is a unique one, or a parent of such.
pub fn require_unique(table: Relation, what: &str) -> Rc<Definition> {
    Definition::if_keyed(table).filter(|own| own.model == Model::Unique).unwrap_or_else(|| {
        report(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("\"{}\" is not a doric table with a unique key", table.name()))
            .detail(format!("{what} needs the option \"unique_key\"."))
            .raise()
    })
}

/// A COPY FROM into `table` without doric's option, and its list if it is a partial update.
pub fn of_copy(statement: Node, table: Oid) -> (Node, Option<Lists>) {
    let copy = statement.cast::<pg_sys::CopyStmt>().expect("the statement is a COPY");
    // SAFETY: an option has a name.
    let is_ours = |own: &*mut pg_sys::DefElem| unsafe { crate::pg::c_bytes((**own).defname) } == COPY_OPTION;
    let (ours, others): (Vec<_>, Vec<_>) = node::pointers(copy.options).into_iter().partition(is_ours);
    if ours.is_empty() && !settings::partial_update() {
        return (statement, None);
    }
    let (table, stripped) = (OpenRelation::open(table, Lock::Held), node::new::<pg_sys::CopyStmt>());
    *stripped = pg_sys::CopyStmt { options: node::list(others), ..*copy };
    // SAFETY: the options and the column list are the statement's, and the table is open.
    let (is_asked_for, columns) = unsafe {
        ours.get(1).inspect(|&&again| pg_sys::errorConflictingDefElem(again, std::ptr::null_mut()));
        (
            ours.first().map(|&own| pg_sys::defGetBoolean(own)),
            node::ints(pg_sys::CopyGetAttnums(table.descriptor().raw(), table.raw(), copy.attlist)),
        )
    };
    if is_asked_for == Some(true) {
        require_unique(*table, "COPY's \"partial_columns\"");
    }
    let lists = Lists::one(table.oid(), columns.into_iter().map(|own| own as i16));
    (Node::of(stripped), Some(lists).filter(|_| is_asked_for != Some(false)))
}

impl Partial {
    /// For a unique table that is `target` or its partition. `None` if each row gives all of its columns.
    pub fn of(lists: Rc<Lists>, target: Oid, definition: &Definition) -> Option<Self> {
        let named = (lists.table == target).then(|| OpenRelation::open(target, Lock::Held))?;
        let columns: Vec<_> = named.descriptor().columns().collect();
        // Only a partition can have its columns in another order.
        let find = |at: usize, name: &Name| {
            columns[at..].iter().chain(&columns[..at]).find(|column| column.has_name(name)).copied()
        };
        let columns: Vec<_> = definition
            .columns
            .iter()
            .enumerate()
            .map(|(at, own)| find(at.min(columns.len()), &own.name))
            .collect::<Option<_>>()?;
        let refuse = |lacking: String, hint: &str| -> ! {
            let message = format!("partial update of table \"{}\" lacks {lacking}", named.name());
            report(Code::ERRCODE_INVALID_COLUMN_REFERENCE, message).hint(hint).raise()
        };
        let given_by = |list: &Vec<i16>| {
            let has = |at: usize| list.binary_search(&columns[at].number()).is_ok();
            let place = |number: &i16| definition.columns.partition_point(|own| own.number < *number);
            let gives = |(at, column): (usize, &StoredColumn)| {
                let name = &column.name;
                let Some(inputs) = &column.inputs else {
                    if column.function.is_none() && !has(at) {
                        refuse(format!("key column \"{name}\""), "Name every column of \"unique_key\".");
                    }
                    return has(at) || columns[at].0.attgenerated != 0;
                };
                // These two are computed before the stored row is known.
                let is_needed =
                    column.function.is_none() || (definition.sequence == Some(at) && inputs.iter().map(place).any(has));
                let lacking = inputs.iter().map(place).find(|&input| !has(input));
                if let Some(input) = lacking.filter(|_| is_needed) {
                    let hint = format!("Name every column that \"{name}\" is generated from.");
                    refuse(format!("column \"{}\"", definition.columns[input].name), &hint);
                }
                lacking.is_none()
            };
            definition.columns.iter().enumerate().map(gives).collect()
        };
        let given: Vec<Vec<bool>> = lists.lists.iter().map(given_by).collect();
        let is_whole: Vec<bool> = given.iter().map(|own| !own.contains(&false)).collect();
        is_whole.contains(&false).then_some(Self { lists, given, is_whole })
    }

    /// The list of the row that is being read, if rows differ in theirs.
    #[inline]
    pub fn current_list(&self) -> Option<i64> {
        let lists = &self.lists;
        (lists.lists.len() > 1).then(|| lists.of_rows[lists.rows_read.get() - 1].into())
    }

    /// For each list, whether it gives a stored column, or all that the column is generated from.
    pub fn gives(&self, column: usize) -> impl Iterator<Item = bool> {
        self.given.iter().map(move |own| own[column])
    }

    pub fn needs_stored_row(&self, list: usize) -> bool {
        self.lists.is_strict && !self.is_whole[list]
    }

    pub fn has_several_lists(&self) -> bool {
        self.lists.lists.len() > 1
    }

    /// Whether any row gives the column with this number in the table that the statement names.
    pub fn mentions(&self, number: i16) -> bool {
        self.lists.mention(number)
    }
}
