//! What a plan node of ours carries besides PostgreSQL's own fields.

use pgrx::pg_sys;

use super::indexes::Choice;
use super::tree::PlanNode;
use crate::pg::node::{self, Node};

#[derive(Debug, Clone, Default)]
pub struct Notes {
    /// For a scan, whether each row comes with its id, and so with its system columns.
    pub gives_ids: bool,
    /// Whether the order of its rows may be relied on.
    pub is_ordered: bool,
    /// Whether its own targets and conditions are vectorized too, and not only the node that it stands for.
    pub is_whole: bool,
    /// Whether its inputs can be read twice without anyone noticing.
    pub may_rerun: bool,
    /// Whether rows that tie with the last must all be returned.
    pub keeps_ties: bool,
    /// The LIMIT above it, and the OFFSET if there is one.
    pub limit: Vec<Node>,
    /// The Sort, without its child, that comes between it and that LIMIT.
    pub sort: Option<Node>,
    /// What stays with PostgreSQL above it, and why: two strings for each.
    pub declined: Vec<Node>,
    /// For a scan.
    pub indexes: Choice,
}

impl Notes {
    pub fn to_list(&self) -> *mut pg_sys::List {
        let flags = [self.gives_ids, self.is_ordered, self.is_whole, self.may_rerun, self.keeps_ties];
        let lists = [&self.limit[..], self.sort.as_slice(), &self.declined].map(node::node_list);
        node::list([node::int_list(flags.map(i32::from))].into_iter().chain(lists).chain([self.indexes.to_list()]))
    }

    pub fn of(plan: &pg_sys::CustomScan) -> Self {
        let lists = node::pointers::<pg_sys::List>(plan.custom_private);
        let flags = node::ints(lists[0]);
        let [gives_ids, is_ordered, is_whole, may_rerun, keeps_ties] = std::array::from_fn(|at| flags[at] != 0);
        let [limit, mut sort, declined] = std::array::from_fn(|at| node::nodes(lists[at + 1]));
        Self {
            gives_ids,
            is_ordered,
            is_whole,
            may_rerun,
            keeps_ties,
            limit,
            sort: sort.pop(),
            declined,
            indexes: Choice::of(lists[4]),
        }
    }

    /// Changes the notes of one of our nodes, while it is being planned.
    pub fn change(node: PlanNode, change: impl FnOnce(&mut Self)) {
        let mut notes = Self::of(node.cast().expect("the node is ours"));
        change(&mut notes);
        // SAFETY: the node is a CustomScan, and still the planner's to change.
        unsafe { (*node.raw_plan().cast::<pg_sys::CustomScan>()).custom_private = notes.to_list() };
    }
}
