"""doric.compact rearranges rows, and no reader or writer can tell."""

import pytest

from harness import ledger
from harness.inspection import summary
from harness.interleaving import start_until_done_or_blocked
from harness.table import Model
from harness.twin import Twin
from harness.workspace import Workspace


def test_compaction_leaves_one_run_of_live_rows(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    assert summary(twin.doric).runs > 1
    for _ in range(2):
        twin.compact()
        after = summary(twin.doric)
        assert (after.runs, after.small_runs, after.deleted_rows) == (1, 0, 0)
    ledger.assert_intact_and_writable(twin)


def test_an_empty_table_can_be_compacted(twin: Twin, model: Model) -> None:
    twin.create(ledger.table(model))
    twin.compact()
    ledger.assert_intact_and_writable(twin)


def test_compaction_can_be_rolled_back(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.run("BEGIN", ledger.insert(1, 20))
    twin.compact()
    twin.assert_intact()
    twin.run("ROLLBACK")
    ledger.assert_intact_and_writable(twin)


def test_an_old_snapshot_keeps_its_rows(workspace: Workspace, twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    old = workspace.twin()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    # Later rounds would overwrite the old snapshot's pages if VACUUM had freed them.
    for first in (1, 500, 1000):
        twin.run(ledger.insert(first, first + 3000))
        twin.compact()
        twin.run("VACUUM t")
        old.assert_same("SELECT * FROM t")
    old.assert_intact()
    twin.assert_intact()


def test_an_open_cursor_keeps_its_rows(workspace: Workspace, twin: Twin) -> None:
    ledger.create_filled(twin, ledger.table(Model.UNIQUE))
    reader = workspace.twin()
    reader.run("BEGIN", "DECLARE rows CURSOR FOR SELECT * FROM t")
    fetched = reader.doric.rows("FETCH 10 rows")
    for first in (1, 500):
        twin.compact()
        twin.run("VACUUM t", ledger.insert(first, first + 3000))
    fetched += reader.doric.rows("FETCH ALL rows")
    assert sorted(fetched) == sorted(reader.heap.rows("FETCH ALL rows"))


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize("count", ledger.SMALL_AND_BULK)
def test_compaction_beside_an_open_writer(
    workspace: Workspace, twin: Twin, model: Model, count: int, ending: str
) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.run("BEGIN", ledger.insert(2, count))
    # It may finish now or after the writer: the rows must be right either way.
    compactor = workspace.connect()
    compaction = start_until_done_or_blocked(compactor, "CALL doric.compact('t')", twin.doric)
    twin.run(ledger.insert(4, count + 5), ending)
    assert compaction.sqlstate() is None
    ledger.assert_intact_and_writable(twin)


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize(
    "statement", [ledger.insert(2, 3000), "CALL doric.compact('t')"], ids=["write", "compact"]
)
def test_work_beside_an_open_compaction(
    workspace: Workspace, twin: Twin, statement: str, ending: str
) -> None:
    ledger.create_filled(twin, ledger.table(Model.AGGREGATE))
    compactor = workspace.connect()
    compactor.run("BEGIN", "CALL doric.compact('t')")
    twin.assert_same("SELECT * FROM t")
    work = start_until_done_or_blocked(twin.doric, statement, compactor)
    compactor.run(ending)
    assert work.sqlstate() is None
    if statement.startswith("INSERT"):
        twin.heap.run(statement)
    ledger.assert_intact_and_writable(twin)


def test_after_only_the_directory_was_rewritten(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.compact()
    twin.assert_intact()
    twin.doric.run("VACUUM (FULL, PROCESS_MAIN false) t")
    twin.run(*ledger.mixed_changes())
    twin.compact()
    twin.assert_intact()
