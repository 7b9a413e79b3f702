//! `doric.upsert`: JSON rows that each give other columns. They go through one INSERT, which is told each row's list.

use std::ffi::c_void;
use std::ptr::null_mut;

use foldhash::HashMap;
use pgrx::pg_sys::{self, Datum, JsonbIteratorToken::*, JsonbValue, jbvType};

use super::partial::{self, Lists};
use crate::pg::error::{Code, in_context, report};
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Column, Lock, OpenRelation, Relation};
use crate::pg::{self, catalog, memory, version};

/// Visits the members of an array, or the values of an object with their keys.
///
/// # Safety
/// The container is valid.
unsafe fn each_member(container: *mut pg_sys::JsonbContainer, mut visit: impl FnMut(&[u8], &mut JsonbValue)) {
    let (mut value, mut key) = (JsonbValue::default(), &[][..]);
    // SAFETY: the caller's promise. A key is a string inside the container.
    unsafe {
        let mut iterator = pg_sys::JsonbIteratorInit(container);
        loop {
            match pg_sys::JsonbIteratorNext(&raw mut iterator, &raw mut value, true) {
                WJB_DONE => return,
                WJB_KEY => key = std::slice::from_raw_parts(value.val.string.val.cast(), value.val.string.len as usize),
                WJB_VALUE | WJB_ELEM => visit(key, &mut value),
                _ => {}
            }
        }
    }
}

/// The rows of the argument, which is an array of objects or one object.
unsafe fn objects(rows: *mut pg_sys::Jsonb) -> Vec<*mut pg_sys::JsonbContainer> {
    // SAFETY: the caller passes a detoasted value. A member that is no scalar is a container inside it.
    unsafe {
        let is_object = |container: *mut pg_sys::JsonbContainer| (*container).header & pg_sys::JB_FOBJECT != 0;
        let (root, mut objects) = (&raw mut (*rows).root, Vec::new());
        if is_object(root) {
            return vec![root];
        }
        each_member(root, |_, row| match row.type_ {
            jbvType::jbvBinary if is_object(row.val.binary.data) => objects.push(row.val.binary.data),
            _ => {
                report(Code::ERRCODE_INVALID_PARAMETER_VALUE, format!("row {} is not a JSON object", objects.len() + 1))
                    .hint("Give an array of objects, as in '[{\"id\": 1, \"amount\": 5}]'.")
                    .raise()
            }
        });
        objects
    }
}

/// A column that some row gives.
struct Target<'a> {
    column: Column<'a>,
    /// Null if it has none.
    default: *mut pg_sys::ExprState,
    is_json: bool,
    /// What PostgreSQL remembers of how to convert to its type.
    conversion: *mut c_void,
}

struct Upsert<'a> {
    table: Relation,
    by_name: HashMap<Vec<u8>, Column<'a>>,
    objects: Vec<*mut pg_sys::JsonbContainer>,
}

impl<'a> Upsert<'a> {
    /// The distinct column lists, and each row's.
    fn lists(&self, key: &[i16]) -> (Vec<Vec<i16>>, Vec<u32>) {
        let (mut known, table) = (HashMap::<Vec<i16>, u32>::default(), self.table.name());
        let list_of = |(row, &object): (usize, &*mut pg_sys::JsonbContainer)| {
            pg::check_for_interrupts();
            let (mut list, row) = (Vec::new(), row + 1);
            let add = |name: &[u8], _: &mut JsonbValue| match self.by_name.get(name) {
                Some(column) => list.push(column.number()),
                None => report(
                    Code::ERRCODE_UNDEFINED_COLUMN,
                    format!(
                        "column \"{}\" in row {row} does not exist in table \"{table}\"",
                        String::from_utf8_lossy(name)
                    ),
                )
                .raise(),
            };
            // SAFETY: the object is part of the argument.
            unsafe { each_member(object, add) };
            list.sort_unstable();
            let lacking =
                key.iter().filter(|own| !list.contains(own)).filter_map(|&own| self.table.descriptor().column(own));
            if let Some(column) = lacking.into_iter().find(|own| own.0.attgenerated == 0) {
                let message = format!("row {row} lacks key column \"{}\" of table \"{table}\"", column.name());
                report(Code::ERRCODE_INVALID_COLUMN_REFERENCE, message).raise();
            }
            let count = known.len() as u32;
            *known.entry(list).or_insert(count)
        };
        let of_rows = self.objects.iter().enumerate().map(list_of).collect();
        let mut lists: Vec<_> = known.into_iter().collect();
        lists.sort_unstable_by_key(|own| own.1);
        (lists.into_iter().map(|own| own.0).collect(), of_rows)
    }

    fn target(&self, column: Column<'a>, executor: &Executor) -> Target<'a> {
        let (table, user) = (self.table.oid(), pg::current_user());
        if !catalog::has_table_privilege(table, user, pg_sys::ACL_INSERT)
            && !catalog::has_column_privilege(table, column.number(), user, pg_sys::ACL_INSERT)
        {
            catalog::deny(table);
        }
        if column.0.attgenerated != 0 {
            let message = format!("cannot give a value for generated column \"{}\"", column.name());
            report(Code::ERRCODE_GENERATED_ALWAYS, message).raise();
        }
        // SAFETY: the column is the table's, and the executor outlives the result.
        let default = unsafe {
            let default = pg_sys::build_column_default(self.table.raw(), column.number().into());
            pg_sys::ExecPrepareExpr(default.cast(), executor.raw())
        };
        let is_json = [pg_sys::JSONOID, pg_sys::JSONBOID].contains(&column.data_type().base().oid);
        Target { column, default, is_json, conversion: null_mut() }
    }

    /// Converts the rows as `jsonb_populate_record` would. An absent value is the column's default.
    fn convert(
        &self,
        targets: &mut [Target],
        row_type: pg_sys::TupleDesc,
        executor: &Executor,
    ) -> *mut pg_sys::Tuplestorestate {
        let (context, lasting, table) = (executor.row_context(), executor.memory().raw(), self.table.name());
        let (mut values, mut nulls) = (vec![Datum::null(); targets.len()], vec![false; targets.len()]);
        // SAFETY: the objects are part of the argument, and each value is given the type of its place in `row_type`.
        unsafe {
            let store = pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem);
            let row_memory = memory::Context::from_raw((*context).ecxt_per_tuple_memory);
            for (row, &object) in (1..).zip(&self.objects) {
                pg::check_for_interrupts();
                row_memory.run(|| {
                    let mut given = vec![None; targets.len()];
                    each_member(object, |name, value| {
                        let number = self.by_name[name].number();
                        given[targets.partition_point(|own| own.column.number() < number)] = Some(*value);
                    });
                    for (at, (target, given)) in targets.iter_mut().zip(given).enumerate() {
                        let column = target.column;
                        let place = || {
                            [format!("doric.upsert into {table}, row {row}, column ").into_bytes(), column.name().0]
                                .concat()
                        };
                        (values[at], nulls[at]) = in_context(&place, || target.value(given, context, lasting));
                    }
                });
                pg_sys::tuplestore_putvalues(store, row_type, values.as_ptr(), nulls.as_ptr());
                row_memory.reset();
            }
            store
        }
    }

    fn statement(&self, targets: &[Target]) -> Vec<u8> {
        // SAFETY: the names are C strings, and so are the results.
        unsafe {
            let (class, quoted) = (self.table.class(), |own: &Target| {
                pg::c_bytes(pg_sys::quote_identifier(own.column.0.attname.data.as_ptr()))
            });
            let name = pg_sys::quote_qualified_identifier(
                pg_sys::get_namespace_name(class.relnamespace),
                class.relname.data.as_ptr(),
            );
            let columns = targets.iter().map(quoted).collect::<Vec<_>>().join(&b", "[..]);
            [b"INSERT INTO ", pg::c_bytes(name), b" (", &columns, b") OVERRIDING SYSTEM VALUE TABLE given"].concat()
        }
    }
}

impl Target<'_> {
    unsafe fn value(
        &mut self,
        given: Option<JsonbValue>,
        context: *mut pg_sys::ExprContext,
        lasting: pg_sys::MemoryContext,
    ) -> (Datum, bool) {
        let (of, mut is_null) = (self.column.data_type(), given.is_none_or(|own| own.type_ == jbvType::jbvNull));
        // SAFETY: the caller passes a member of the argument, and the executor's context and memory.
        let datum = unsafe {
            match given {
                None if !self.default.is_null() => pg_sys::ExecEvalExpr(self.default, context, &raw mut is_null),
                _ => {
                    let unquotes = !self.is_json && given.is_some_and(|own| own.type_ == jbvType::jbvString);
                    let json = given.map_or(null_mut(), |mut own| pg_sys::JsonbValueToJsonb(&raw mut own));
                    let (cache, null) = (&raw mut self.conversion, &raw mut is_null);
                    version::json_populate_type(
                        json.into(),
                        pg_sys::JSONBOID,
                        of.oid,
                        of.modifier,
                        cache,
                        lasting,
                        null,
                        unquotes,
                        null_mut(),
                    )
                }
            }
        };
        (datum, is_null)
    }
}

/// Returns the number of rows given.
///
/// # Safety
/// `rows` is a `jsonb`.
pub unsafe fn upsert(table: pg_sys::Oid, rows: Datum) -> i64 {
    if !catalog::may_insert_some_column(table) {
        catalog::deny(table);
    }
    let (table, executor) = (OpenRelation::open(table, Lock::Write), Executor::new());
    let definition = partial::require_unique(*table, "doric.upsert");
    // A rule could leave rows out, and then the rest would get the wrong lists.
    if table.class().relhasrules && table.has_insert_rule() {
        let message = format!("doric.upsert cannot be used with table \"{}\", which has INSERT rules", table.name());
        report(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message).raise();
    }
    // SAFETY: the caller's promise. The relation of rows lives in the executor's memory, and is ended once.
    executor.memory().run(|| unsafe {
        let by_name = table.descriptor().columns().map(|column| (column.name().0, column)).collect();
        let upsert =
            Upsert { table: *table, by_name, objects: objects(pg_sys::pg_detoast_datum(rows.cast_mut_ptr()).cast()) };
        let (lists, of_rows) =
            upsert.lists(&definition.key.iter().map(|&at| definition.columns[at].number).collect::<Vec<_>>());
        let lists = Lists::by_row(table.oid(), lists, of_rows);
        let given = table.descriptor().columns().filter(|column| lists.mention(column.number()));
        let mut targets: Vec<Target> = given.map(|column| upsert.target(column, &executor)).collect();
        if targets.is_empty() {
            return 0;
        }
        let row_type = pg_sys::CreateTemplateTupleDesc(targets.len() as i32);
        for (number, target) in (1..).zip(&targets) {
            pg_sys::TupleDescCopyEntry(row_type, number, table.descriptor().raw(), target.column.number());
        }
        let store = upsert.convert(&mut targets, row_type, &executor);
        let mut relation = pg_sys::EphemeralNamedRelationData { reldata: store.cast(), ..Default::default() };
        (relation.md.name, relation.md.tupdesc) = (c"given".as_ptr().cast_mut(), row_type);
        relation.md.enrtuples = upsert.objects.len() as f64;
        let statement = pg::c_string(upsert.statement(&targets));
        pg_sys::SPI_connect();
        pg_sys::SPI_register_relation(&raw mut relation);
        Lists::announce(Some(lists), || pg_sys::SPI_execute(statement, false, 0));
        pg_sys::SPI_finish();
        pg_sys::tuplestore_end(store);
        upsert.objects.len() as i64
    })
}
