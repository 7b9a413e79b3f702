//! Chooses rollups with aggregates, for the scans under a vectorized grouping.
//!
//! A rollup's row has one of its group's rows in the keys' columns, so the plan stays as it is. All that it does with
//! those rows must depend on the keys alone, except for aggregates of which the rollup has subtotals.

use doric_columns::Kind;
use doric_columns::segment::MAX_ROWS;
use doric_exec::derive::Form;
use doric_options::index::Total;
use pgrx::pg_sys::{self, JoinType::*, NodeTag::*, Oid};

use super::dependence::loose_column;
use super::{COSTLIER, lacks, with_indexes};
use crate::datum::Codec;
use crate::index::Index;
use crate::pg::catalog;
use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::plan::notes::Notes;
use crate::plan::translate::{bare_columns, is_plain, keys_of};
use crate::plan::tree::PlanNode;
use crate::plan::{operator, scan};
use crate::store::Store;
use crate::store::pieces::Shelves;

/// What the nodes above one do with its rows.
struct Uses {
    exprs: Vec<Node>,
    /// For each of the grouping's aggregates, its argument if it has just one.
    arguments: Vec<Option<Node>>,
}

/// A rollup for each scan of a table or its partitions.
#[derive(Default)]
struct Offer {
    /// Each with, for each aggregate, the column that it has a subtotal of, or zero.
    scans: Vec<(PlanNode, Oid, Vec<i32>)>,
    rollup_rows: f64,
    table_rows: f64,
}

struct Search<'a> {
    statement: &'a pg_sys::PlannedStmt,
    calls: Vec<&'static pg_sys::Aggref>,
}

/// The subtotal that an aggregate can be computed from.
pub fn total_for(call: &pg_sys::Aggref) -> Option<Total> {
    let is_plain = call.aggdistinct.is_null() && call.aggorder.is_null();
    match catalog::built_in_function(call.aggfnoid)?.as_str() {
        "min" | "bool_and" | "every" => Some(Total::Min),
        "max" | "bool_or" => Some(Total::Max),
        "count" if is_plain => Some(Total::Count),
        "sum" if is_plain => Some(Total::Sum),
        // A rollup adds `real`s as `sum` does, with fewer digits than `avg`.
        "avg" if is_plain && node::oids(call.aggargtypes) != [pg_sys::FLOAT4OID] => Some(Total::Sum),
        _ => None,
    }
}

/// Whether an aggregate can take one value for several rows.
fn can_weigh(call: &pg_sys::Aggref, argument: Option<Node>) -> bool {
    let is_fixed_point = |own: Node| matches!(Codec::of(own.result_type()).kind, Kind::Int | Kind::Decimal { .. });
    !call.aggdistinct.is_null()
        || total_for(call).is_some_and(|total| total != Total::Sum || argument.is_some_and(is_fixed_point))
}

fn change_choice(scan: PlanNode, change: impl FnOnce(&mut super::Choice)) {
    Notes::change(scan, |notes| change(&mut notes.indexes));
}

impl Uses {
    fn rewritten(&self, replace: impl Fn(&pg_sys::Var) -> Node) -> Self {
        let rewrite = |expr: &Node| expr.rewrite(|own| own.cast().map(&replace));
        Self {
            exprs: self.exprs.iter().map(rewrite).collect(),
            arguments: self.arguments.iter().map(|own| own.as_ref().map(rewrite)).collect(),
        }
    }

    /// In terms of a node's inputs, with what the node itself does.
    fn below(&self, node: PlanNode) -> Self {
        let targets = node.targets();
        let mut uses = self.rewritten(|var| targets[var.varattno as usize - 1]);
        uses.exprs.extend([node.conditions(), node.join_keys(), scan::filters(node)].concat());
        uses.exprs.extend(node.as_join().into_iter().flat_map(|join| node::nodes(join.joinqual)));
        uses
    }

    /// In terms of one side of a join. The other's values do not vary within a group of this one's.
    fn on_side(&self, side: i32) -> Self {
        self.rewritten(|var| {
            // Unlike a constant, it is in no key.
            let other = node::new::<pg_sys::Param>();
            (other.paramtype, other.paramtypmod, other.paramcollid) = (var.vartype, var.vartypmod, var.varcollid);
            if var.varno == side { Node::of(var) } else { Node::of(other) }
        })
    }
}

impl Search<'_> {
    /// For each aggregate, the column that a rollup has its subtotal of, or zero. Or else why it cannot serve.
    fn fit(&self, table: Relation, index: &Index, uses: &Uses) -> Result<Vec<i32>, String> {
        match uses.exprs.iter().find_map(|&expr| loose_column(expr, &index.keys)) {
            Some(number) if index.holds(number) => return Err("the query tells rows with the same keys apart".into()),
            Some(number) => return Err(lacks(table, number)),
            None => {}
        }
        let column = |(&call, &argument): (&&pg_sys::Aggref, &Option<Node>)| {
            // A cast that changes no bytes can still change their order.
            let family = |own: Node| {
                Some(own.result_type().base().oid).filter(|&oid| oid != pg_sys::VARCHAROID).unwrap_or(pg_sys::TEXTOID)
            };
            let is_read_alike = |var: &pg_sys::Var| argument.map(family) == Some(family(Node::of(var)));
            let is_kept = |var: &&pg_sys::Var| {
                let total = total_for(call).filter(|&total| {
                    total == Total::Count || (call.inputcollid == var.varcollid && is_read_alike(var))
                });
                total.is_some_and(|total| index.measure(total, var.varattno).is_some())
            };
            if let Some(var) = argument.and_then(|own| own.relabeled().cast::<pg_sys::Var>()).filter(is_kept) {
                return Ok(var.varattno.into());
            }
            let is_served =
                argument.is_none_or(|own| loose_column(own, &index.keys).is_none()) && can_weigh(call, argument);
            is_served
                .then_some(0)
                .ok_or_else(|| format!("it cannot give the query's {}", catalog::function_name(call.aggfnoid)))
        };
        self.calls.iter().zip(&uses.arguments).map(column).collect()
    }

    fn at_scan(&self, node: PlanNode, uses: &Uses) -> Option<Offer> {
        let entries = node::items::<pg_sys::RangeTblEntry>(self.statement.rtable);
        let table = OpenRelation::open(
            entries[node.cast::<pg_sys::CustomScan>()?.scan.scanrelid as usize - 1].relid,
            Lock::Held,
        );
        let uses = uses.rewritten(|var| Node::of(var).with_plain_columns());
        let offer = |index: &Index| {
            let (oid, fit) = (index.relation.oid(), self.fit(*table, index, &uses));
            change_choice(node, |choice| choice.pass_over(oid, fit.as_ref().err().map_or(COSTLIER, String::as_str)));
            let mut offer = Offer { scans: vec![(node, oid, fit.ok()?)], ..Offer::default() };
            for piece in
                Shelves::read(Store::of(index.relation)).pieces().filter(|own| own.signature == index.signature)
            {
                let [body, map] = &piece.segments[..] else { continue };
                offer.rollup_rows += f64::from(body.rows);
                offer.table_rows += f64::from(map.rows);
            }
            // Where no pieces tell, fewer keys make fewer groups.
            Some((offer.share(), index.keys.len(), offer))
        };
        let best = with_indexes(*table, |indexes| {
            let offers = indexes.iter().filter(|index| matches!(index.form, Form::Groups(_))).filter_map(offer);
            offers.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))
        });
        best.map(|own| own.2)
    }

    /// It follows the ways on which the translator keeps rows in batches.
    fn under(&self, node: PlanNode, uses: &Uses) -> Option<Offer> {
        // SAFETY: it only reads backend state.
        unsafe { pg_sys::check_stack_depth() };
        let is_whole = node.cast().filter(|_| operator::is_operator(node)).map(|own| Notes::of(own).is_whole);
        let inner = node.unwrapped();
        (is_whole != Some(false) && is_plain(node) && is_plain(inner)).then_some(())?;
        let children = inner.children();
        match inner.tag() {
            _ if scan::is_scan(inner) => self.at_scan(inner, &uses.below(inner)),
            T_Hash | T_Material | T_Sort | T_IncrementalSort => self.under(children[0], uses),
            T_SubqueryScan | T_Result => self.under(*children.first()?, &uses.below(inner)),
            T_Append | T_MergeAppend => {
                Offer::for_all(children.into_iter().map(|child| self.under(child, uses)).collect())
            }
            _ => {
                let (kind, uses) = (inner.as_join().filter(|_| is_whole.is_some())?.jointype, uses.below(inner));
                let hides = [[JOIN_RIGHT_SEMI, JOIN_RIGHT_ANTI], [JOIN_SEMI, JOIN_ANTI]].map(|own| own.contains(&kind));
                let sides =
                    [pg_sys::OUTER_VAR, pg_sys::INNER_VAR].into_iter().zip(children).zip(hides).filter(|own| !own.1);
                let offers: Vec<_> =
                    sides.filter_map(|((side, child), _)| self.under(child, &uses.on_side(side))).collect();
                offers.iter().for_each(|own| own.pass_over("another table's rollup saves more"));
                offers.into_iter().max_by(|a, b| a.saving().total_cmp(&b.saving()))
            }
        }
    }
}

impl Offer {
    fn share(&self) -> f64 {
        (self.rollup_rows + 1.0) / (self.table_rows + 1.0)
    }

    fn saving(&self) -> f64 {
        self.table_rows - self.rollup_rows
    }

    fn pass_over(&self, reason: &str) {
        self.scans.iter().for_each(|own| change_choice(own.0, |choice| choice.pass_over(own.1, reason)));
    }

    /// Every branch of a union must give subtotals for the same aggregates.
    fn for_all(branches: Vec<Option<Self>>) -> Option<Self> {
        let (mut all, is_complete) = (Self::default(), branches.iter().all(Option::is_some));
        for own in branches.into_iter().flatten() {
            all.scans.extend(own.scans);
            all.rollup_rows += own.rollup_rows;
            all.table_rows += own.table_rows;
        }
        let is_alike =
            all.scans.windows(2).all(|pair| pair[0].2.iter().zip(&pair[1].2).all(|(&a, &b)| (a == 0) == (b == 0)));
        if is_complete && is_alike {
            return Some(all);
        }
        all.pass_over("another partition or branch has no such rollup");
        None
    }
}

/// Notes in the scans under a grouping the rollups that they are to read.
pub fn choose(statement: &pg_sys::PlannedStmt, grouping: PlanNode) {
    let (child, calls) = (grouping.children()[0], grouping.mentioned::<pg_sys::Aggref>());
    let (targets, places) =
        (child.targets(), keys_of(grouping).0.into_iter().map(|key| key.at).chain(bare_columns(grouping)));
    let mut uses =
        Uses { exprs: places.map(|at| Node::var(at + 1, targets[at].result_type())).collect(), arguments: Vec::new() };
    for call in &calls {
        let mut arguments: Vec<Node> =
            node::items::<pg_sys::TargetEntry>(call.args).iter().map(|own| Node::of(own.expr)).collect();
        uses.arguments.push((arguments.len() == 1).then(|| arguments.remove(0)));
        uses.exprs.extend(arguments.into_iter().chain(Node::at(call.aggfilter)));
    }
    let Some(offer) = (Search { statement, calls }).under(child, &uses) else { return };
    if offer.table_rows >= MAX_ROWS as f64 && offer.share() > 0.5 {
        return offer.pass_over("it has nearly as many rows as the table");
    }
    for (scan, rollup, columns) in offer.scans {
        change_choice(scan, |choice| {
            choice.take_rollup(rollup);
            choice.grouping = Some((grouping.plan().plan_node_id, columns));
        });
    }
}
