"""Finding rows without a B-tree: by key, by ctid and by sampling."""

import pytest

from harness import shapes
from harness.shapes import Shape
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace

LOOKUP = "Custom Scan (DoricLookup)"


@shapes.each(*shapes.keyed(*shapes.EVERY))
def test_equality_on_the_key_is_a_lookup(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    for statement in (
        "SELECT * FROM t WHERE k = 7",
        "UPDATE t SET amount = amount + 1 WHERE k = 7 RETURNING *",
        "SELECT note FROM t WHERE 7 = k AND amount = 8",
        "SELECT note FROM t WHERE k = 7 AND amount = 7",
        "DELETE FROM t WHERE k = 7 RETURNING *",
        "SELECT * FROM t WHERE k = 7",
    ):
        twin.doric.plan(statement).assert_has(LOOKUP)
        twin.assert_same(statement)
    for key in ("8::int2", "8::int8", str(2**32 + 8), "8.0", "8.5", "NULL", "(SELECT 9)"):
        twin.assert_same(f"SELECT * FROM t WHERE k = {key}")
    twin.assert_same("SELECT n, (SELECT note FROM t WHERE k = n) FROM generate_series(-2, 20) n")


@shapes.each(*shapes.keyed(*shapes.FEW))
def test_a_cached_lookup_follows_its_parameter_and_the_table(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run(
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE read (int) AS SELECT * FROM t WHERE k = $1",
        "PREPARE raise (int) AS UPDATE t SET amount = amount + 1 WHERE k = $1",
    )
    twin.doric.plan("EXECUTE read (1)").assert_has(LOOKUP)
    for change in (
        shape.insert(1, 1300),
        "DELETE FROM t WHERE k < 5",
        "VACUUM FULL t",
        "TRUNCATE t",
    ):
        for key in ("1", "1250", "NULL"):
            twin.assert_same(f"EXECUTE read ({key})")
            twin.run(f"EXECUTE raise ({key})")
            twin.assert_same(f"EXECUTE read ({key})")
        twin.run(change)
        twin.compact()


@shapes.each(*shapes.keyed(*shapes.FEW))
def test_a_snapshot_may_see_two_rows_of_one_key(
    workspace: Workspace, twin: Twin, shape: Shape
) -> None:
    shape.create(twin)
    old = workspace.twin()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    twin.run("DELETE FROM t WHERE k = 1")
    old.run("INSERT INTO t VALUES (1, 7)")
    old.doric.plan("SELECT * FROM t WHERE k = 1").assert_has(LOOKUP)
    for key in ("k", "k + 0"):
        old.assert_same(f"SELECT * FROM t WHERE {key} = 1")


@pytest.mark.parametrize("count", [10, 3000])
def test_a_lookup_needs_the_whole_key(twin: Twin, count: int) -> None:
    twin.create(Table("a numeric, b text, v int", Model.UNIQUE, "b, a"))
    twin.run(f"INSERT INTO t SELECT n / 2, 'b' || n % 2, n FROM generate_series(1, {count}) n")
    whole, part = (f"SELECT * FROM t WHERE {c}" for c in ("a = 2.00 AND b = 'b1'", "b = 'b1'"))
    twin.doric.plan(whole).assert_has(LOOKUP)
    assert LOOKUP not in twin.doric.plan(part)
    twin.assert_same(whole)
    twin.assert_same(part)


@shapes.each(*shapes.FEW)
def test_changes_by_ctid(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.assert_same_change(
        "UPDATE t SET amount = -1 WHERE ctid = (SELECT ctid FROM t WHERE k = 9)",
        "DELETE FROM t WHERE ctid = ANY (ARRAY(SELECT ctid FROM t ORDER BY k LIMIT 5))",
        "DELETE FROM t WHERE ctid IN (SELECT ctid FROM t WHERE amount = 50)",
    )
    session = twin.doric
    old, new = session.rows(
        "UPDATE t SET amount = 0 WHERE k = 9 RETURNING old.ctid::text, new.ctid::text"
    )[0]
    twin.compact()
    assert session.rows(f"SELECT k FROM t WHERE ctid = '{old}'") == []
    assert session.rows(f"SELECT k, amount FROM t WHERE ctid = '{new}'") == [(9, 0)]


@shapes.each(*shapes.FEW)
def test_transaction_columns_can_be_read(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.assert_same("SELECT count(xmin), count(xmax) FROM t")
    twin.assert_same("UPDATE t SET amount = 0 WHERE k = 1 RETURNING xmin IS NULL, xmax IS NULL")


@shapes.each(*shapes.FEW)
@pytest.mark.parametrize("method", ["SYSTEM", "BERNOULLI"])
def test_a_sample_holds_live_rows_once_each(twin: Twin, shape: Shape, method: str) -> None:
    shape.create(twin)
    twin.run("DELETE FROM t WHERE k % 4 = 0", "UPDATE t SET amount = -1 WHERE k % 4 = 1")
    for percent in (0, 100):
        twin.assert_same(f"SELECT * FROM t TABLESAMPLE {method} ({percent})")
    half = f"SELECT * FROM t TABLESAMPLE {method} (50) REPEATABLE (1)"
    assert twin.doric.rows(f"{half} EXCEPT ALL TABLE t") == []
    sample = twin.doric.rows(half)
    assert twin.doric.rows(half) == sample
    if method == "BERNOULLI":
        assert 350 < len(sample) < 550
