//! Translates a `DoricScan`.

use doric_columns::{ColumnId, Field, Kind, Scalar};
use doric_exec::expr::Expr;
use doric_exec::scan::Scan;
use doric_exec::{Plan, Stream};
use pgrx::pg_sys;

use super::{Outcome, Translated, Translator};
use crate::datum;
use crate::pg::catalog::Type;
use crate::pg::node::Node;
use crate::plan::compile::{Compiler, Row, Typed};
use crate::plan::links::{Links, Resources};
use crate::plan::scan::{self, TableScan};
use crate::plan::tree::PlanNode;

fn any_row_passes(compiler: &Compiler, links: &Links, scan: Scan) -> bool {
    let mut stream = Stream::new(Plan::scan(scan), &[], Some(1));
    let first = Resources::new().run(compiler, links, |context| stream.next(context));
    first.unwrap_or_else(|error| links.raise(error)).is_some()
}

impl Translator<'_> {
    /// The rows that pass the scan's filters: the columns that are `wanted`, and then each row's id if that is.
    pub fn scan(&mut self, node: PlanNode, wanted: &[(i16, Type)], with_ids: bool) -> Outcome<Translated> {
        let (running, mut read) = (TableScan::of(node), wanted.to_vec());
        let (correlated, own): (Vec<Node>, Vec<Node>) =
            scan::filters(node).into_iter().partition(|&own| self.compiler.is_correlated(own));
        for var in scan::filters(node).into_iter().flat_map(Node::find_all::<pg_sys::Var>) {
            read.extend(
                read.iter().all(|own| own.0 != var.varattno).then(|| (var.varattno, Node::of(var).result_type())),
            );
        }
        let numbers: Vec<i16> = read.iter().map(|own| own.0).collect();
        let local: Vec<Typed> = read.iter().enumerate().map(|(at, own)| Typed::new(Expr::Column(at), own.1)).collect();
        let field = |(&number, column): (&i16, &Typed)| match running.map(|own| own.table().descriptor()) {
            Some(table) => datum::field(table, table.column(number).expect("a plan refers to columns that exist")).0,
            None => Field { id: ColumnId(number.cast_unsigned()), kind: column.codec.kind, missing: Scalar::Null },
        };
        let mut fields: Vec<Field> = numbers.iter().zip(&local).map(field).collect();
        let first_column = self.compiler.kinds.next();
        let mut columns: Vec<Typed> = local.iter().map(|own| self.column_like(own.clone())).collect();
        let ids = with_ids.then(|| self.column_like(Typed::of_type(Type::plain(pg_sys::INT8OID))));
        fields.extend(with_ids.then_some(Field { id: ColumnId::ROW_ID, kind: Kind::Int, missing: Scalar::Null }));

        let (table, counters) =
            running.map(|own| (self.links.add_table(own), own.counters.clone())).unwrap_or_default();
        let (mut scan, local) =
            (Scan { table, fields, first_column, counters, ..Scan::default() }, Row::of_table(&numbers, &local));
        running.into_iter().for_each(|running| self.use_indexes(running, &mut scan));
        for filter in own {
            let is_reached = |compiler: &Compiler| {
                any_row_passes(compiler, &self.links, Scan { counters: Default::default(), ..scan.clone() })
            };
            let filter = self.compiler.filter(&local, filter, is_reached);
            scan.filters.push(filter);
        }
        let plan = self.filtered(Plan::scan(scan), &mut Row::of_table(&numbers, &columns), correlated)?;
        columns.truncate(wanted.len());
        columns.extend(ids);
        Ok(Translated { plan, columns })
    }

    pub fn scan_with_targets(&mut self, node: PlanNode) -> Outcome<Translated> {
        let mut wanted: Vec<(i16, Type)> =
            node.mentioned::<pg_sys::Var>().iter().map(|var| (var.varattno, Node::of(*var).result_type())).collect();
        wanted.sort_by_key(|own| own.0);
        wanted.dedup_by_key(|own| own.0);
        let rows = self.scan(node, &wanted, false)?;
        self.finish(node, rows.plan, Row::of_table(&wanted.iter().map(|own| own.0).collect::<Vec<_>>(), &rows.columns))
    }
}
