//! What an index of ours declares, checked against its table's columns.

use std::cmp::Ordering;

use doric_columns::index::bloom;
use doric_columns::{ColumnId, Field, Kind, Value, key};
use doric_exec::aggregate::{Measure, Subtotal};
use doric_exec::derive::{Form, Recipe};
use doric_options::index::{IndexOptions, Method, Total};
use pgrx::pg_sys::{self, BPCHAROID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, NUMERICOID, TEXTOID, VARCHAROID};

use crate::datum::{self, Codec};
use crate::ddl::reloptions;
use crate::pg::catalog::{self, Type};
use crate::pg::error::{Code, Report, report, unsupported};
use crate::pg::node::{self, Node};
use crate::pg::relation::{Column, Relation};
use crate::pg::snapshot::Snapshot;
use crate::plan::kernels;
use crate::write::definition::problem_report;

pub struct Index {
    /// Whoever made this holds it open.
    pub relation: Relation,
    pub method: Method,
    /// Columns and expressions. Their columns are those of [`Node::var`].
    pub keys: Vec<Node>,
    /// The table's columns that a piece holds, and their types.
    fields: Vec<Field>,
    types: Vec<Type>,
    pub form: Form,
    pub signature: u64,
}

const GENERATED_HINT: &str = "Index a stored generated column.";

/// The expressions in a column of an index's catalog row, as they were written.
fn stored_tree(index: Relation, column: u32) -> Option<Node> {
    let (cache, mut is_null) = (pg_sys::SysCacheIdentifier::INDEXRELID as i32, false);
    // SAFETY: the index is open, and the column holds a node tree.
    unsafe {
        let tree = pg_sys::SysCacheGetAttr(cache, (*index.raw()).rd_indextuple, column as i16, &raw mut is_null);
        (!is_null).then(|| Node::of(pg_sys::stringToNode(pg_sys::text_to_cstring(tree.cast_mut_ptr()))))
    }
}

pub(super) fn has_expression(index: Relation) -> bool {
    stored_tree(index, pg_sys::Anum_pg_index_indexprs).is_some()
}

pub fn refuse_heap(method: Method, table: String) -> ! {
    report(Code::ERRCODE_FEATURE_NOT_SUPPORTED, format!("a {} index needs a doric table", method.name()))
        .detail(format!("Table \"{table}\" does not use access method doric."))
        .hint("Such an index is derived from a doric table's segments. Drop it before the table becomes another kind.")
        .raise()
}

fn invalid(message: String, hint: &str) -> Report {
    report(Code::ERRCODE_INVALID_PARAMETER_VALUE, message).hint(hint)
}

/// Filters and hashes speak of stored values, so those must tell what is equal.
fn check_searchable(method: Method, column: Column, of: Type, has_grams: bool) -> Result<(), Report> {
    let name = column.name();
    if has_grams && ![TEXTOID, VARCHAROID, BPCHAROID].contains(&of.base().oid) {
        return Err(invalid(
            format!("option \"ngram\" needs text, but column \"{name}\" has type {}", of.name()),
            "Leave it out.",
        ));
    }
    if matches!(Codec::of(of).kind, Kind::Float | Kind::Decimal { .. }) || of.equals_by_bytes() {
        return Ok(());
    }
    Err(unsupported(format!("a {} index on column \"{name}\" of type {} is", method.name(), of.name()))
        .detail("Equal values of the column can differ in their bytes.")
        .hint("Give a numeric a precision of at most 18, and text a deterministic collation, or use a B-tree."))
}

fn subtotal(total: Total, column: Column) -> Result<Subtotal, Report> {
    let (of, wanted) = (column.data_type(), if total == Total::Min { Ordering::Less } else { Ordering::Greater });
    let is_number = [INT2OID, INT4OID, INT8OID, NUMERICOID, FLOAT4OID, FLOAT8OID].contains(&of.base().oid);
    let subtotal = match total {
        Total::Count => Some(Subtotal::Count),
        Total::Sum => is_number.then_some(Subtotal::Sum { single: of.base().oid == FLOAT4OID }),
        Total::Min | Total::Max => kernels::order(of).map(|order| Subtotal::Extreme(wanted, order)),
    };
    subtotal
        .ok_or_else(|| unsupported(format!("{}({}) of type {} in a rollup is", total.name(), column.name(), of.name())))
}

/// The count of rows, and for each included column the count of its values and the subtotals that are asked for.
fn measures(
    table: Relation,
    included: &[Column],
    totals: &[(Total, doric_options::Name)],
) -> Result<Vec<Measure>, Report> {
    if let Some((_, name)) = totals.iter().find(|own| !included.iter().any(|column| column.has_name(&own.1))) {
        let message = format!("column \"{name}\" in option \"aggregates\" is not included in the rollup");
        return Err(invalid(message, "List the table's column in INCLUDE."));
    }
    let mut measures = vec![Measure::ROWS];
    for &column in included {
        let own: Vec<Total> = totals.iter().filter(|own| column.has_name(&own.1)).map(|own| own.0).collect();
        if own.is_empty() {
            let message = format!("included column \"{}\" has no aggregate", column.name());
            return Err(invalid(message, "List it in option \"aggregates\", or make it a key."));
        }
        for total in [Total::Count].into_iter().chain(own) {
            let measure = Measure {
                subtotal: subtotal(total, column)?,
                source: Some(datum::field(table.descriptor(), column).0),
            };
            measures.extend(measures.iter().all(|known| known.field() != measure.field()).then_some(measure));
        }
    }
    Ok(measures)
}

impl Index {
    pub fn of(table: Relation, relation: Relation) -> Result<Self, Report> {
        let (method, descriptor) = (super::method_of(relation).expect("the index is ours"), table.descriptor());
        let options = IndexOptions::parse(method, &reloptions::all(relation.oid())).map_err(problem_report)?;
        let what = |what: &str| unsupported(format!("{what} in a {} index is", method.name()));
        let (about, key_count) = (relation.index_row(), relation.index_row().indnkeyatts as usize);
        // SAFETY: the catalog row has a number for each column, which is zero for an expression.
        let numbers = unsafe { about.indkey.values.as_slice(about.indnatts as usize) }.to_vec();
        if stored_tree(relation, pg_sys::Anum_pg_index_indpred).is_some() {
            return Err(what("a WHERE clause"));
        }
        let expressions = match stored_tree(relation, pg_sys::Anum_pg_index_indexprs) {
            None => std::ptr::null_mut(),
            Some(_) if method != Method::Rollup => return Err(what("an expression").hint(GENERATED_HINT)),
            // Simplifying them calls their functions, as whoever happens to be writing or compacting.
            Some(stored) if !catalog::is_all_built_in(stored) => {
                return Err(what("a key that calls a function or a domain of the database's own").hint(GENERATED_HINT));
            }
            // SAFETY: the index is open.
            Some(_) => Snapshot::with_one_active(|| unsafe { pg_sys::RelationGetIndexExpressions(relation.raw()) }),
        };
        let column = |number: i16| descriptor.column(number).ok_or_else(|| what("a system column or a whole row"));
        let (mut keys, mut expressions, mut stored) = (Vec::new(), node::nodes(expressions).into_iter(), Vec::new());
        for &number in &numbers[..key_count] {
            let key = match (number == 0).then(|| expressions.next()).flatten() {
                Some(expression) => expression.with_plain_columns(),
                None => Node::var(number as usize, column(number)?.data_type()),
            };
            stored.extend(key.find_all::<pg_sys::Var>().iter().map(|var| var.varattno));
            keys.push(key);
        }
        let included: Vec<Column> = numbers[key_count..].iter().map(|&own| column(own)).collect::<Result<_, _>>()?;
        let form = match (method, &options.aggregates) {
            (Method::Prefix, _) => Form::Prefix,
            (Method::Bloom, _) => Form::Bloom(bloom::Shape::new(options.fpp, options.ngram)),
            (Method::Rollup, Some(totals)) => Form::Groups(measures(table, &included, totals)?),
            (Method::Rollup, None) => {
                stored.extend(&numbers[key_count..]);
                Form::Copy
            }
        };
        stored.sort_unstable();
        stored.dedup();
        let stored: Vec<Column> = stored.into_iter().map(column).collect::<Result<_, _>>()?;
        if stored.is_empty() {
            return Err(what("a key without a column"));
        }
        for (at, &number) in numbers.iter().enumerate().filter(|_| method != Method::Rollup) {
            // SAFETY: the index is open, and has a collation for each key.
            let (column, declared) = (column(number)?, unsafe { *(*relation.raw()).rd_indcollation.add(at) });
            for collation in [column.data_type().collation, declared] {
                check_searchable(method, column, Type { collation, ..column.data_type() }, options.ngram.is_some())?;
            }
        }
        let fields: Vec<Field> = stored.iter().map(|&own| datum::field(descriptor, own).0).collect();

        let mut facts = vec![i64::from(options.aggregates.is_some())];
        facts.extend(if let Form::Bloom(own) = form {
            [own.probes.into(), own.gram.unwrap_or(0) as i64]
        } else {
            [0; 2]
        });
        for field in fields.iter().cloned().chain(form.measures().iter().map(Measure::field)) {
            let kind = match field.kind {
                Kind::Decimal { scale } => scale.into(),
                Kind::Int => -1,
                Kind::Float => -2,
                Kind::Bytes => -3,
            };
            facts.extend([field.id.0.into(), kind]);
        }
        // The least and greatest strings depend on these.
        for Type { oid, collation, .. } in included.iter().map(|own| own.data_type().base()) {
            facts.extend([(oid == BPCHAROID).into(), i64::from(collation.to_u32())]);
        }
        let signature = facts.into_iter().fold(0, |hash, fact| key::hash_on(hash, Value::Int(fact)));
        Ok(Self {
            relation,
            method,
            keys,
            fields,
            types: stored.iter().map(|own| own.data_type()).collect(),
            form,
            signature,
        })
    }

    pub fn columns(&self) -> Vec<ColumnId> {
        self.fields.iter().map(|field| field.id).collect()
    }

    pub fn holds(&self, number: i16) -> bool {
        self.fields.iter().any(|field| field.id.0.cast_signed() == number)
    }

    /// The measure that keeps a subtotal of a column.
    pub fn measure(&self, total: Total, number: i16) -> Option<&Measure> {
        self.form.measures().iter().find(|own| {
            let own_total = match own.subtotal {
                Subtotal::Count => Total::Count,
                Subtotal::Sum { .. } => Total::Sum,
                Subtotal::Extreme(wanted, _) => [Total::Min, Total::Max][usize::from(wanted.is_gt())],
            };
            own_total == total && own.source.as_ref().is_some_and(|source| source.id.0.cast_signed() == number)
        })
    }

    /// Keys are computed on threads and in workers, so none may need PostgreSQL.
    pub fn recipe(&self) -> Result<Recipe, Report> {
        let columns: Vec<_> =
            self.fields.iter().map(|own| own.id.0.cast_signed()).zip(self.types.iter().copied()).collect();
        let keys = self
            .keys
            .iter()
            .map(|&key| kernels::compile(key, &columns))
            .collect::<Option<_>>()
            .ok_or_else(|| unsupported("a rollup key that has no vectorized kernel is").hint(GENERATED_HINT))?;
        Ok(Recipe { form: self.form.clone(), fields: self.fields.clone(), keys })
    }

    /// Raises an error unless pieces can be derived for an index.
    pub fn require_valid(table: Relation, relation: Relation) -> (Self, Recipe) {
        let both = Self::of(table, relation).and_then(|index| index.recipe().map(|recipe| (index, recipe)));
        both.unwrap_or_else(|report| report.raise())
    }
}
