"""Cursors keep their snapshot and move in both directions."""

import pytest

from harness import ledger
from harness.constants import ROW_EXECUTOR
from harness.table import Model
from harness.twin import Twin


@pytest.fixture(autouse=True, params=[{}, ROW_EXECUTOR], ids=["vectorised", "row executor"])
def _filled(request: pytest.FixtureRequest, twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.doric.configure(request.param)


def test_a_cursor_sees_earlier_writes_and_no_later_ones(twin: Twin) -> None:
    twin.run("BEGIN")
    for n, count in enumerate(ledger.SMALL_AND_BULK * 2):
        twin.run(ledger.insert(n, count), f"DECLARE after_{n} CURSOR FOR SELECT * FROM t")
    twin.compact()
    for n in range(4):
        twin.assert_same(f"FETCH ALL after_{n}")


def test_a_held_cursor_outlives_its_transaction_and_its_table(twin: Twin) -> None:
    twin.run("BEGIN", ledger.insert(1, 10), "DECLARE held CURSOR WITH HOLD FOR SELECT * FROM t")
    twin.run("COMMIT", "DROP TABLE t")
    twin.assert_same("FETCH ALL held")


@pytest.mark.parametrize(
    "query", ["SELECT * FROM t WHERE k % 7 <> 0", "SELECT k, sum(amount) FROM t GROUP BY k"]
)
def test_a_scroll_cursor_revisits_the_same_rows(twin: Twin, query: str) -> None:
    session = twin.doric
    session.run("BEGIN", f"DECLARE scroller SCROLL CURSOR FOR {query}")
    rows = session.rows("FETCH ALL scroller")
    assert sorted(rows, key=str) == sorted(twin.heap.rows(query), key=str)
    assert session.rows("FETCH BACKWARD ALL scroller") == rows[::-1]
    assert session.rows("FETCH ABSOLUTE 2000 scroller") == [rows[1999]]
    assert session.rows("FETCH BACKWARD 2 scroller") == [rows[1998], rows[1997]]
    assert session.rows("FETCH RELATIVE 1030 scroller") == [rows[3027]]
    assert session.rows("FETCH LAST scroller") == rows[-1:]
    assert session.rows("FETCH FIRST scroller") == rows[:1]


def test_a_cursor_left_half_read_survives_a_savepoint_rollback(twin: Twin) -> None:
    session = twin.doric
    session.run("BEGIN", "DECLARE kept CURSOR FOR SELECT * FROM t", "SAVEPOINT work")
    rows = session.rows("FETCH 5 kept")
    session.run("DECLARE lost CURSOR FOR SELECT * FROM t", "FETCH 5 lost", "ROLLBACK TO work")
    rows += session.rows("FETCH ALL kept")
    session.run("DECLARE unfinished CURSOR FOR SELECT * FROM t", "FETCH 5 unfinished", "COMMIT")
    assert sorted(rows, key=str) == sorted(twin.heap.rows("SELECT * FROM t"), key=str)
