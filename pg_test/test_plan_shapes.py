"""What PostgreSQL's plan relies on still holds once its nodes are vectorised."""

import pytest

from harness.cases import assert_same_answer, each_query
from harness.outcome import IN_ORDER
from harness.table import Table
from harness.twin import Twin
from harness.workspace import Workspace

SETUP = [
    "INSERT INTO t SELECT i, i * 7919 % 50 FROM generate_series(1, 2000) i",
    "INSERT INTO w SELECT i, i * 31 % 60 FROM generate_series(1, 100) i",
    "INSERT INTO pairs SELECT i * 7919 % 50, i % 7 FROM generate_series(1, 2000) i",
    "CREATE TABLE h USING heap AS SELECT * FROM w",
    """INSERT INTO days SELECT date '2000-01-01' + i, date '2000-01-01' + i
       FROM generate_series(1, 20000) i""",
    "CREATE TABLE heap_days USING heap AS SELECT * FROM days",
    """CREATE FUNCTION small(n int8) RETURNS int8 LANGUAGE plpgsql STABLE
       AS 'BEGIN IF n > 5 THEN RAISE ''too large''; END IF; RETURN n; END'""",
    "ANALYZE t, w, e, h, pairs, days, heap_days",
]

# A condition on row_number() stops the window early, and reads the window's own targets.
STOPPED_WINDOWS = [
    """SELECT r >= 0, n, x
       FROM (SELECT random() r, row_number() OVER (ORDER BY t.id, h.id) n, t.x
             FROM t JOIN h ON h.id = t.id) s WHERE n <= 3""",
    """SELECT a, b, n, r >= 0
       FROM (SELECT t.id a, t.id + 1 b, t.id + 2 c, random() r,
                    row_number() OVER (ORDER BY t.id, h.id) n
             FROM t JOIN h USING (x)) s WHERE n <= 3""",
]
ORDERS = [
    # The rows are sorted by a column that equals the group key.
    """SELECT b, count(*)
       FROM (SELECT id a, x b FROM pairs WHERE id = x ORDER BY id) q GROUP BY b ORDER BY b""",
    # The inner side of a nested loop.
    """SELECT array_agg(q.id)
       FROM (VALUES (1), (2)) v (k),
            LATERAL (SELECT id FROM w WHERE id % 3 = k ORDER BY x, id) q""",
]
NEVER_EVALUATED = [
    "SELECT id FROM e WHERE id NOT IN (SELECT id FROM w WHERE x = (SELECT id FROM w))",
    """SELECT CASE WHEN x > 1000 THEN
           (SELECT count(*) FROM w WHERE w.x = t.x AND w.id = (SELECT id FROM w)) END FROM t""",
    """SELECT CASE WHEN x > 1000 THEN
           (SELECT count(*) FROM w WHERE w.x = t.x AND small(9) > 0) END FROM t""",
    "SELECT small(row_number() OVER (ORDER BY id)) FROM t LIMIT 2",
    "SELECT id, sum(small(id)) OVER (ORDER BY id) FROM t ORDER BY id LIMIT 2",
    "SELECT x, small(x), count(DISTINCT id) FROM t GROUP BY x ORDER BY x LIMIT 2",
]
# PostgreSQL can merge by these equalities, but not hash.
MERGE_ONLY = [
    "SELECT count(*) FROM days a JOIN days b ON a.day = b.moment",
    """SELECT count(*) FROM heap_days a JOIN heap_days b ON a.day = b.moment
       WHERE a.day > date '2000-01-01' + (SELECT min(id)::int FROM w)""",
]


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    for name in ("t", "w", "e", "pairs"):
        twin.create(Table("id int8, x int8", name=name))
    twin.create(Table("day date, moment timestamptz", name="days"))
    for statement in SETUP:
        twin.run(statement)
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


@each_query(STOPPED_WINDOWS)
def test_window_stops_early_when_postgres_runs_it(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


@each_query(ORDERS)
def test_order_is_kept(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query, IN_ORDER)


@each_query(NEVER_EVALUATED)
def test_no_error_from_what_postgres_never_evaluates(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


@each_query(MERGE_ONLY)
def test_join_that_cannot_be_hashed_does_not_compare_all_pairs(reader: Twin, query: str) -> None:
    reader.run("SET statement_timeout = '5s'")
    assert reader.doric.rows(query) == reader.heap.rows(query)
