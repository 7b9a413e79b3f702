"""Joins, sorts and aggregates beyond their memory: the answers, the limits, and stopping them."""

import pytest

from harness import ledger, plan, sqlstate
from harness.cases import assert_vectorised
from harness.constants import TINY_MEMORY
from harness.outcome import IN_ORDER, Answer, Failure, difference
from harness.table import Model
from harness.twin import Twin
from harness.waiting import wait_until
from harness.workspace import Workspace

ROWS = 140_000
CONFIGURATION_LIMIT_EXCEEDED = "53400"
TEMPORARY_FILES = "SELECT * FROM pg_ls_tmpdir()"

PAIRS = "SELECT count(*), count(t.k), sum(t.amount * u.k), min(t.note), max(u.note) FROM"
# Each query, with the node that outgrows its memory. The answers have one order.
SPILLING = {
    "inner join": (f"{PAIRS} t JOIN u USING (k)", plan.JOIN),
    "left join": (f"{PAIRS} t LEFT JOIN u ON t.k = u.k AND t.note < u.note", plan.JOIN),
    "full join": (f"{PAIRS} t FULL JOIN u USING (k)", plan.JOIN),
    "semijoin": ("SELECT count(*), sum(k) FROM t WHERE note IN (SELECT note FROM u)", plan.JOIN),
    "antijoin": (
        "SELECT count(*), sum(k) FROM t WHERE NOT EXISTS (SELECT FROM u WHERE u.note = t.note)",
        plan.JOIN,
    ),
    "not in": (
        "SELECT count(*), sum(k) FROM t WHERE note NOT IN (SELECT note FROM u WHERE note > '')",
        plan.JOIN,
    ),
    # No partitioning can split the rows of key 0, of which each side has many.
    "skewed join": (
        f"""{PAIRS} t JOIN u ON CASE WHEN t.k > 3 THEN t.k ELSE 0 END
                              = CASE WHEN u.k % 2 = 0 THEN u.k ELSE 0 END""",
        plan.JOIN,
    ),
    "three tables": (f"{PAIRS} t JOIN u USING (k) JOIN t v ON v.note = u.note", plan.JOIN),
    "sort": ("SELECT note, k FROM t ORDER BY note DESC, k", plan.SORT),
    "aggregate": (
        """SELECT n, count(*), sum(total) FROM (SELECT count(*) n, sum(amount * 1.5) total
           FROM (TABLE t UNION ALL TABLE u) GROUP BY note) GROUP BY 1 ORDER BY 1""",
        plan.AGGREGATE,
    ),
    "grouping sets": (
        """SELECT count(*), count(note), sum(n * amount) FROM
           (SELECT note, amount, count(*) n FROM t GROUP BY ROLLUP (amount, note))""",
        plan.AGGREGATE,
    ),
    "window": (
        """SELECT sum(n * k), max(previous) FROM (SELECT k, row_number() OVER w n,
           lag(note) OVER w previous FROM t WINDOW w AS (PARTITION BY amount ORDER BY note, k))""",
        plan.WINDOW,
    ),
}
each_spilling = pytest.mark.parametrize("name", SPILLING)

EXPLOSION = "t x JOIN t y USING (amount) JOIN t z USING (amount)"
ENDLESS = {
    "join": f"SELECT max(x.k # y.k # z.k) FROM {EXPLOSION}",
    "join without output": f"SELECT x.k FROM {EXPLOSION} WHERE x.k + y.k + z.k < 0",
    "cross join": "SELECT count(*) FROM t x, t y, t z WHERE x.k + y.k < -z.k",
    # These are run again for each n, so that their files stay small.
    **{
        name: f"SELECT count(({query})) FROM (SELECT generate_series(1, 1000000000) AS n)"
        for name, query in {
            "sort": "SELECT max(k) FROM (SELECT k FROM t WHERE k <> n ORDER BY note OFFSET 1)",
            "spilling join": "SELECT max(u.k) FROM t JOIN u USING (note) WHERE t.k + u.k <> n",
            "window": "SELECT max(r) FROM (SELECT rank() OVER (ORDER BY note, k + n) r FROM t)",
        }.items()
    },
}
each_endless = pytest.mark.parametrize("statement", ENDLESS.values(), ids=ENDLESS)


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    for name in "tu":
        twin.create(ledger.table(Model.DUPLICATE, name))
    twin.run(
        ledger.insert(1, ROWS),
        ledger.insert(20_000, ROWS + 10_000, "u"),
        ledger.insert(30_000, 30_100, "u"),
        "DELETE FROM t WHERE k % 1000 = 7",
        "ANALYZE t, u",
    )
    return module_workspace


@pytest.fixture
def cramped(loaded: Workspace) -> Twin:
    twin = loaded.twin()
    twin.doric.configure({"doric.threads": "2", **TINY_MEMORY})
    # PostgreSQL hashes a NOT IN only if it fits, and otherwise compares every pair of rows.
    twin.run("SET work_mem = '64MB'")
    return twin


def assert_still_works(twin: Twin) -> None:
    assert twin.heap.rows(TEMPORARY_FILES) == []
    twin.assert_same(f"{PAIRS} t JOIN u USING (k) WHERE k < 25000")


@each_spilling
def test_answers(cramped: Twin, name: str) -> None:
    query, _ = SPILLING[name]
    expected = cramped.heap.outcome(query)
    assert isinstance(expected, Answer), expected
    for threads in (1, 2):
        cramped.doric.run(f"SET doric.threads = {threads}")
        found = difference(cramped.doric.outcome(query), expected, IN_ORDER)
        assert found is None, f"{query}\non {threads} threads\n{found}"
    assert cramped.heap.rows(TEMPORARY_FILES) == []


@each_spilling
def test_spills_are_vectorised(cramped: Twin, name: str) -> None:
    query, node = SPILLING[name]
    assert_vectorised(cramped.doric, query, node, plan.SPILLED)


def test_nothing_spills_where_memory_is_ample(loaded: Workspace) -> None:
    query, _ = SPILLING["full join"]
    assert plan.SPILLED not in loaded.connect().plan(query, analyze=True)


@pytest.mark.parametrize("name", ["full join", "sort", "aggregate", "window"])
def test_temp_file_limit_is_kept(cramped: Twin, name: str) -> None:
    query, _ = SPILLING[name]
    with cramped.doric.using({"temp_file_limit": "64kB", "work_mem": "1MB"}):
        cramped.doric.assert_fails(query, CONFIGURATION_LIMIT_EXCEEDED, "temp_file_limit")
    assert_still_works(cramped)


def test_an_error_in_a_spilled_join_leaves_no_files(cramped: Twin) -> None:
    query = f"{PAIRS} t JOIN u ON t.k = u.k AND t.amount / (u.k - 100000) < 1000"
    cramped.assert_both_fail(query, sqlstate.DIVISION_BY_ZERO)
    assert_still_works(cramped)


@pytest.mark.parametrize("ending", ["CLOSE unfinished", "COMMIT", "ROLLBACK"])
def test_an_unfinished_cursor_leaves_no_files(cramped: Twin, ending: str) -> None:
    query = "SELECT * FROM t JOIN u USING (note) ORDER BY note"
    cramped.doric.run(
        "BEGIN", f"DECLARE unfinished CURSOR FOR {query}", "FETCH 9 unfinished", ending
    )
    assert_still_works(cramped)


@each_endless
def test_a_cancel_leaves_the_session_working(cramped: Twin, statement: str) -> None:
    pending = cramped.doric.start(statement)
    under_way = f"""SELECT state = 'active' AND now() - query_start > '200 ms'
                    FROM pg_stat_activity WHERE pid = {cramped.doric.pid}"""
    wait_until(lambda: pending.done() or cramped.heap.value(under_way), "the query is under way")
    cramped.heap.run(f"SELECT pg_cancel_backend({cramped.doric.pid})")
    outcome = pending.outcome()
    assert isinstance(outcome, Failure)
    assert outcome.sqlstate == sqlstate.QUERY_CANCELED
    outcome.assert_mentions("user request")
    assert_still_works(cramped)


@each_endless
def test_a_timeout_leaves_the_transaction_working(cramped: Twin, statement: str) -> None:
    cramped.doric.run("BEGIN", "SAVEPOINT before", "SET LOCAL statement_timeout = '150ms'")
    assert cramped.doric.start(statement).sqlstate() == sqlstate.QUERY_CANCELED
    cramped.doric.run("ROLLBACK TO before")
    assert_still_works(cramped)


@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("join", plan.JOIN),
        ("join without output", plan.JOIN),
        ("cross join", plan.JOIN),
        ("sort", plan.SORT),
        ("spilling join", plan.JOIN),
        ("window", plan.WINDOW),
    ],
)
def test_what_is_interrupted_is_vectorised(cramped: Twin, name: str, node: str) -> None:
    shown = cramped.doric.plan(ENDLESS[name])
    assert not shown.shortfalls(node), shown.text
