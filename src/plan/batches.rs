//! Lets a write take the rows of one of our nodes a batch at a time.

use doric_columns::{Batch, Field, Kind, Vector, numeric};
use pgrx::pg_sys;

use super::execution::{Execution, Workspace};
use super::tree::PlanNode;
use super::{operator, scan};

pub struct Batches<'a> {
    workspace: Workspace,
    execution: &'a mut Execution,
    /// For each field, the node's target that has its values, and the scale of those that must be widened.
    sources: Vec<(usize, Option<u8>)>,
}

/// Whether a plan node is likely to give batches.
///
/// # Safety
/// `plan` is a node of a finished plan.
pub unsafe fn may_give_batches(plan: *mut pg_sys::Plan) -> bool {
    // SAFETY: the caller's promise.
    let node = unsafe { PlanNode::planned(plan) };
    scan::is_scan(node) || operator::is_operator(node)
}

impl Batches<'_> {
    /// `None` if the node must be asked for one row after another. Once the batches have ended, it has no row left.
    ///
    /// # Safety
    /// `state` is a node that has been started and has given no row. Its targets are a row of the table that has
    /// `fields`. It outlives the result, and is not used meanwhile.
    pub unsafe fn of(state: *mut pg_sys::PlanState, fields: &[Field]) -> Option<Self> {
        // SAFETY: the caller's promise.
        let node = unsafe { PlanNode::started(state) };
        let (workspace, execution) = if scan::is_scan(node) { scan::whole(node) } else { operator::whole(node) }?;
        let source = |field: &Field| {
            let target = usize::from(field.id.0) - 1;
            match (*execution.kinds.get(target)?, field.kind) {
                (Kind::Decimal { scale }, Kind::Bytes) => Some((target, Some(scale))),
                (given, stored) => (given == stored).then_some((target, None)),
            }
        };
        let sources = fields.iter().map(source).collect::<Option<_>>();
        if sources.is_none() && scan::is_scan(node) {
            scan::stop(node);
        }
        Some(Self { workspace, sources: sources?, execution })
    }
}

impl Iterator for Batches<'_> {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        crate::pg::check_for_interrupts();
        let batch = self.execution.next_batch(self.workspace).then(|| std::mem::take(&mut self.execution.batch))?;
        let column = |&(target, scale): &(usize, Option<u8>)| -> Vector {
            scale.map_or_else(|| batch.columns[target].clone(), |scale| numeric::widen(&batch.columns[target], scale))
        };
        Some(Batch { rows: batch.rows, columns: self.sources.iter().map(column).collect() })
    }
}
