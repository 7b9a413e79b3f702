//! Calls the server once per distinct row of arguments, since each call costs far more than finding repeats.

use doric_columns::Vector;

use super::Input;
use crate::aggregate::GroupTable;
use crate::threads::Worker;

pub(super) fn evaluate(id: usize, arguments: &[Vector], input: &Input) -> Vector {
    let Worker::Backend(server) = input.worker else { panic!("a hosted expression is on a helper thread") };
    let mut distinct = GroupTable::new(arguments.iter().map(Vector::storage_kind), 0);
    let groups = distinct.find_or_insert(arguments, input.rows());
    let count = distinct.groups();
    server.evaluate(id, &distinct.into_keys(), count).take(&groups)
}
