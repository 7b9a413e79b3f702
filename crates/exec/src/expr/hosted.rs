//! Calls the host once per distinct row of arguments, since each call costs far more than finding repeats.

use doric_columns::Vector;

use super::Input;
use crate::aggregate::GroupTable;

pub(super) fn evaluate(id: usize, arguments: &[Vector], input: &Input) -> Vector {
    let host = input.host.expect("hosted expressions are planned for the backend thread");
    let mut distinct = GroupTable::new(arguments.iter().map(Vector::storage_kind), 0);
    let groups = distinct.find_or_insert(arguments, input.rows());
    let count = distinct.groups();
    host.evaluate(id, &distinct.into_keys(), count).take(&groups)
}
