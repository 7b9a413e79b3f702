"""Pages that no snapshot can need are used again, and the largest rows can be changed."""

import pytest

from harness import ledger, workers
from harness.constants import TINY_MEMORY
from harness.inspection import assert_sound, file_bytes
from harness.interleaving import start_blocked, vacuum_everything_dead
from harness.session import Session
from harness.sqlstate import DIVISION_BY_ZERO, QUERY_CANCELED
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace

ROWS = 40_000


def test_failed_loads_do_not_grow_the_file(session: Session, model: Model) -> None:
    session.run(ledger.table(model).create_doric)
    session.configure(TINY_MEMORY)
    sizes = []
    for _ in range(4):
        session.assert_fails(ledger.failing_insert(1, ROWS), DIVISION_BY_ZERO)
        sizes.append(file_bytes(session))
        vacuum_everything_dead(session)
    assert sizes[0] > ROWS * 4, "the load should have written segments before it failed"
    assert sizes[-1] < sizes[0] * 1.5


def test_compaction_and_vacuum_free_superseded_rows(session: Session, merging_model: Model) -> None:
    session.run(ledger.table(merging_model).create_doric, ledger.insert(1, ROWS))
    one_copy = file_bytes(session)
    for _ in range(6):
        session.run(ledger.insert(1, ROWS), "CALL doric.compact('t')")
        vacuum_everything_dead(session)
    # Three copies exist at once: the old rows, the new rows and compaction's output.
    assert file_bytes(session) < one_copy * 4.5
    assert_sound(session)


def test_vacuum_full_shrinks_the_file(session: Session) -> None:
    session.run(ledger.table(Model.UNIQUE).create_doric, ledger.insert(1, ROWS))
    one_copy = file_bytes(session)
    session.run(ledger.insert(1, ROWS), ledger.insert(1, ROWS), "CALL doric.compact('t')")
    vacuum_everything_dead(session)
    session.run("VACUUM FULL t")
    assert file_bytes(session) < one_copy * 1.5


@pytest.mark.parametrize("work", ["UPDATE t SET amount = -1", "CALL doric.compact('t')"])
def test_cancelled_work_does_not_grow_the_file(workspace: Workspace, work: str) -> None:
    twin, observer = workspace.twin(), workspace.connect()
    twin.create(ledger.table(Model.UNIQUE))
    twin.run(ledger.insert(1, ROWS), "DELETE FROM t WHERE k % 10 = 0")
    ledger.create_index(twin)
    observer.run("SELECT pg_advisory_lock(1)")
    sizes = []
    for _ in range(4):
        # One transaction, which stops where a cancel can find it with its pages written.
        pending = start_blocked(twin.doric, f"{work}; SELECT pg_advisory_lock(1)", observer)
        observer.run(f"SELECT pg_cancel_backend({twin.doric.pid})")
        assert pending.sqlstate() == QUERY_CANCELED
        sizes.append(file_bytes(observer))
        vacuum_everything_dead(observer)
    assert sizes[-1] < sizes[0] * 1.25
    ledger.assert_intact_and_changeable(twin)


def test_updates_and_deletes_do_not_grow_a_table_or_its_index(
    session: Session, model: Model
) -> None:
    session.run(ledger.table(model).create_doric, "CREATE INDEX ON t (amount)")
    sizes = []
    for _ in range(6):
        session.run(ledger.insert(1, ROWS // 2), "UPDATE t SET amount = amount + 1")
        session.run("DELETE FROM t WHERE k > 100", "DELETE FROM t", "CALL doric.compact('t')")
        sizes.append(session.rows("SELECT pg_table_size('t'), pg_indexes_size('t')")[0])
        # A B-tree's emptied pages are free only once a later transaction has ended.
        for _ in range(2):
            vacuum_everything_dead(session)
            session.run("SELECT pg_current_xact_id()")
    for early, late in zip(sizes[1], sizes[-1], strict=True):
        assert late < early * 1.5
    assert_sound(session)


def test_huge_and_wide_rows_are_updated_and_folded(
    workspace: Workspace, twin: Twin, model: Model
) -> None:
    wide = [f"c{n}" for n in range(800)]
    twin.run(
        """CREATE TABLE source AS
           SELECT k, string_agg(md5(k || '/' || i), '') AS note
           FROM generate_series(1, 8) k, generate_series(1, 4 ^ k::numeric) i GROUP BY k"""
    )
    columns = ", ".join([ledger.COLUMNS, *(f"{name} int DEFAULT 1" for name in wide)])
    twin.create(Table(columns, model, "k", dict.fromkeys(["amount", "note", *wide], "replace")))
    ledger.create_index(twin)
    twin.run(
        ledger.insert(1, 1100),
        "UPDATE t SET note = s.note FROM source s WHERE s.k = t.k",
        # The values that were copied must not depend on this table's TOAST.
        "DROP TABLE source",
        "UPDATE t SET amount = amount + 1, c799 = NULL WHERE k = 8",
        "UPDATE t SET c0 = k WHERE k <> 7",
        "UPDATE t SET note = note || note WHERE k IN (6, 7)",
        "DELETE FROM t WHERE k = 5",
    )
    twin.assert_intact()
    with workers.autocompact(workspace.cluster):
        workers.wait_until_folded(twin.doric)
    ledger.assert_intact_with_index(twin)
