"""A vectorised query's batches go whole into a doric table, with heap's rows and errors."""

import pytest

from harness import sqlstate
from harness.table import Model, Table
from harness.twin import Twin

COLUMNS = "k int NOT NULL, amount numeric(12, 2), note varchar(20)"
JOINED = "SELECT a.k % 3000, a.amount * 2, b.note FROM source a JOIN source b USING (k)"


@pytest.fixture(autouse=True)
def _source(twin: Twin) -> None:
    twin.create(Table("k int, amount numeric(8, 1), note text", name="source"))
    twin.run(
        """INSERT INTO source SELECT k, nullif(k % 3000 % 7, 0), 'note ' || k % 3000 % 90
           FROM generate_series(1, 9000) k"""
    )


def test_insert_takes_batches(twin: Twin, model: Model) -> None:
    twin.create(Table(COLUMNS, model, "k", {"amount": "sum", "note": "max"}))
    assert "DoricInsert" in twin.doric.plan(f"INSERT INTO t {JOINED}")
    twin.run(f"INSERT INTO t {JOINED}", "INSERT INTO t SELECT * FROM t WHERE k % 2 = 0")
    twin.assert_both_fail(
        "INSERT INTO t SELECT nullif(k, 8000), amount, note FROM source",
        sqlstate.NOT_NULL_VIOLATION,
    )
    twin.assert_both_fail(
        "INSERT INTO t SELECT k, amount, note || note || k || note FROM source",
        sqlstate.STRING_DATA_RIGHT_TRUNCATION,
    )
    twin.assert_intact()


@pytest.mark.parametrize("kind", ["TABLE", "MATERIALIZED VIEW"])
def test_a_new_table_is_filled(twin: Twin, kind: str) -> None:
    twin.doric.run("SET default_table_access_method = doric")
    twin.assert_same_change(f"CREATE {kind} t (k, amount, note) AS {JOINED}")
    if kind != "TABLE":
        twin.run("DELETE FROM source WHERE k % 5 = 0", "REFRESH MATERIALIZED VIEW t")
    twin.assert_intact()
