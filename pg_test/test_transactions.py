"""Rollbacks, savepoints, TRUNCATE and two-phase commit act on doric tables as on heap."""

import psycopg
import pytest

from harness import ledger, sqlstate
from harness.constants import TINY_MEMORY
from harness.table import Model
from harness.twin import Twin
from harness.workspace import Workspace

each_size = pytest.mark.parametrize("count", ledger.SMALL_AND_BULK)


@pytest.fixture(autouse=True)
def _filled(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))


@each_size
def test_nested_savepoints(twin: Twin, count: int) -> None:
    for statement in (
        "BEGIN",
        ledger.insert(1, count),
        "SAVEPOINT outer_work",
        ledger.insert(2, count + 1),
        "SAVEPOINT inner_work",
        ledger.insert(3, count + 2),
        "RELEASE inner_work",
        "ROLLBACK TO outer_work",
        ledger.insert(4, count + 3),
        "SAVEPOINT inner_work",
        ledger.insert(5, count + 4),
        "ROLLBACK TO inner_work",
        "COMMIT",
    ):
        twin.run(statement)
        twin.assert_same("SELECT count(*), sum(amount), max(note) FROM t")
    twin.assert_intact()


def test_more_savepoints_than_postgresql_caches(workspace: Workspace, twin: Twin) -> None:
    twin.run("BEGIN")
    for n in range(100):
        twin.run(
            "SAVEPOINT step",
            ledger.insert(n % 7, 9),
            "RELEASE step" if n % 5 else "ROLLBACK TO step",
        )
    workspace.twin().assert_intact()
    twin.run("COMMIT")
    twin.assert_intact()


@pytest.mark.parametrize("count", [10, 40_000])
def test_a_failed_insert_leaves_nothing(twin: Twin, count: int) -> None:
    twin.doric.configure(TINY_MEMORY)
    twin.doric.assert_fails(ledger.failing_insert(1, count), sqlstate.DIVISION_BY_ZERO)
    twin.run("BEGIN", ledger.insert(2, 9), "SAVEPOINT attempt")
    twin.doric.assert_fails(ledger.failing_insert(1, count), sqlstate.DIVISION_BY_ZERO)
    twin.run("ROLLBACK TO attempt", "COMMIT")
    ledger.assert_intact_and_writable(twin)


def test_a_failed_copy_leaves_nothing_and_names_its_line(twin: Twin) -> None:
    twin.doric.configure(TINY_MEMORY)
    data = twin.heap.copy_out(f"({ledger.rows(1, 40_000)})") + b"oops\t1\tx\n"
    with pytest.raises(psycopg.errors.InvalidTextRepresentation, match="line 40001"):
        twin.doric.copy_in("COPY t FROM STDIN", data)
    ledger.assert_intact_and_writable(twin)


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_truncate(twin: Twin, ending: str) -> None:
    twin.run("BEGIN", ledger.insert(1, 10), "TRUNCATE t")
    twin.assert_intact()
    # A second TRUNCATE in one transaction empties the file in place.
    twin.run(*ledger.mixed_inserts(), "TRUNCATE t", ledger.insert(7, 2000))
    twin.assert_intact()
    twin.run("SAVEPOINT emptied", "TRUNCATE t", "ROLLBACK TO emptied", ending)
    ledger.assert_intact_and_writable(twin)


def test_another_session_notices_a_truncate(workspace: Workspace, twin: Twin) -> None:
    twin.assert_intact()
    workspace.twin().run("TRUNCATE t", ledger.insert(100, 3100))
    ledger.assert_intact_and_writable(twin)


def test_copy_freeze_after_truncate(twin: Twin) -> None:
    twin.run("BEGIN", "TRUNCATE t")
    twin.copy_in("COPY t FROM STDIN (FREEZE)", twin.heap.copy_out(f"({ledger.rows(1, 2000)})"))
    twin.run("COMMIT")
    twin.assert_intact()


def test_drop_can_be_rolled_back(twin: Twin) -> None:
    twin.run("BEGIN", ledger.insert(1, 10), "SAVEPOINT kept", "DROP TABLE t", "ROLLBACK TO kept")
    twin.run("COMMIT")
    ledger.assert_intact_and_writable(twin)


def test_a_table_may_be_replaced_within_a_transaction(twin: Twin, model: Model) -> None:
    twin.run("BEGIN", ledger.insert(1, 10), "DROP TABLE t")
    ledger.create_filled(twin, ledger.table(model))
    twin.run("COMMIT")
    twin.assert_intact()


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_two_phase_commit(twin: Twin, ending: str) -> None:
    writes = (ledger.insert(2, 3000), ledger.insert(1, 10))
    twin.doric.run("BEGIN", *writes, "PREPARE TRANSACTION 'pending'")
    try:
        twin.assert_same("SELECT * FROM t")
    finally:
        # A prepared transaction left behind would block the tests that follow.
        twin.doric.run(f"{ending} PREPARED 'pending'")
    twin.heap.run("BEGIN", *writes, ending)
    ledger.assert_intact_and_writable(twin)


def test_a_read_only_transaction_cannot_write(twin: Twin) -> None:
    twin.run("SET default_transaction_read_only = on")
    twin.assert_both_fail(ledger.insert(1, 10), sqlstate.READ_ONLY_SQL_TRANSACTION)
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        twin.doric.copy_in("COPY t (k) FROM STDIN", b"1\n")
    twin.assert_intact()
