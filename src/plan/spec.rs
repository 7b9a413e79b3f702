//! What a `DoricScan` or `DoricAggregate` computes, as PostgreSQL's expressions, and how a plan carries that.

use pgrx::pg_sys;

use crate::pg::node::{self, Node};

#[derive(Debug, Clone, Copy)]
pub struct SortKey {
    pub expr: Node,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Spec {
    /// In the order that PostgreSQL would apply them.
    pub filters: Vec<Node>,
    pub is_grouped: bool,
    pub keys: Vec<Node>,
    pub aggregates: Vec<Node>,
    pub having: Vec<Node>,
    /// The leading keys of the ORDER BY that a LIMIT follows.
    pub sort: Vec<SortKey>,
    /// LIMIT, and OFFSET if there is one.
    pub limit: Vec<Node>,
    /// Whether rows that tie on `sort` must all be returned.
    pub keeps_ties: bool,
    /// Whether each row comes with its id, and so with its system columns.
    pub gives_ids: bool,
    /// Why the work above this node stays with PostgreSQL.
    pub declined: Option<Node>,
}

impl Spec {
    pub fn expressions(&self) -> [Vec<Node>; 6] {
        let sort = self.sort.iter().map(|key| key.expr).collect();
        [
            self.filters.clone(),
            self.keys.clone(),
            self.aggregates.clone(),
            self.having.clone(),
            sort,
            self.limit.clone(),
        ]
    }

    /// The expressions, which the planner must go on to fix up, and the rest.
    pub fn to_lists(&self) -> (*mut pg_sys::List, *mut pg_sys::List) {
        let directions = self.sort.iter().flat_map(|key| [key.descending, key.nulls_first]);
        let flags = node::int_list(
            [self.is_grouped, self.keeps_ties, self.gives_ids].into_iter().chain(directions).map(i32::from),
        );
        let rest: Vec<Node> = [Node::of(flags)].into_iter().chain(self.declined).collect();
        (node::list(self.expressions().map(|nodes| node::node_list(&nodes))), node::node_list(&rest))
    }

    pub fn from_lists(expressions: *mut pg_sys::List, rest: *mut pg_sys::List) -> Self {
        let (lists, rest) = (node::pointers::<pg_sys::List>(expressions), node::nodes(rest));
        let [filters, keys, aggregates, having, sort, limit] = std::array::from_fn(|index| node::nodes(lists[index]));
        let flags: Vec<bool> = node::ints(rest[0].pointer()).into_iter().map(|flag| flag != 0).collect();
        let key = |(expr, flags): (Node, &[bool])| SortKey { expr, descending: flags[0], nulls_first: flags[1] };
        let sort = sort.into_iter().zip(flags[3..].chunks(2)).map(key).collect();
        Self {
            filters,
            is_grouped: flags[0],
            keys,
            aggregates,
            having,
            sort,
            limit,
            keeps_ties: flags[1],
            gives_ids: flags[2],
            declined: rest.get(1).copied(),
        }
    }

    /// Stores the spec in a plan node.
    pub fn write(&self, plan: &mut pg_sys::CustomScan) {
        let (expressions, rest) = self.to_lists();
        plan.custom_private = rest;
        if !self.is_grouped {
            plan.custom_exprs = expressions;
            return;
        }
        // The planner resolves `custom_exprs` against the groups' columns, but these speak of the table's. So they
        // travel as one more column, which nothing refers to, and only their parameters are declared there.
        let bundle = node::new::<pg_sys::RowExpr>();
        (bundle.args, bundle.row_typeid) = (expressions, pg_sys::RECORDOID);
        let columns = self.keys.iter().chain(&self.aggregates).copied().chain([Node::of(bundle)]);
        // SAFETY: it only allocates.
        let entry = |(number, column): (i16, Node)| unsafe {
            pg_sys::makeTargetEntry(column.pointer(), number, std::ptr::null_mut(), false)
        };
        plan.custom_scan_tlist = node::list((1..).zip(columns).map(entry));
        let parameters = Node::of(expressions).find_all::<pg_sys::Param>();
        plan.custom_exprs =
            node::node_list(&parameters.into_iter().map(|parameter| Node::of(parameter).copy()).collect::<Vec<_>>());
    }

    pub fn read(plan: &pg_sys::CustomScan) -> Self {
        let bundle = node::items::<pg_sys::TargetEntry>(plan.custom_scan_tlist)
            .pop()
            .and_then(|last| Node::of(last.expr).cast::<pg_sys::RowExpr>());
        Self::from_lists(bundle.map_or(plan.custom_exprs, |bundle| bundle.args), plan.custom_private)
    }
}
