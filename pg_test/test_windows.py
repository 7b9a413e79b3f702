"""Window functions give heap's values, and doric computes them.

randomized/related.py describes the tables.
"""

import pytest

from harness import plan, sqlstate
from harness.cases import assert_same_answer, assert_same_error, assert_vectorised, each_query
from harness.outcome import IN_ORDER
from harness.twin import Twin
from harness.workspace import Workspace
from randomized import related

RANKS = ["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]
POSITIONS = [
    "row_number()",
    "ntile(7)",
    "ntile(5000)",
    "lag(word)",
    "lead(price, 3)",
    "lag(i4, -2, 0)",
    "lead(url, 0)",
    "lead(day, 1100, '2000-01-01')",
]
VALUES = ["first_value(url)", "last_value(price)", "nth_value(i8, 3)"]
AGGREGATES = [
    "count(*)",
    "count(sparse)",
    "sum(tiny)",
    "sum(i8)",
    "sum(price)",
    "sum(f8)",
    "avg(i4)",
    "avg(price)",
    "min(word)",
    "max(day)",
    "max(price)",
]

# Windows that leave the order of peers open.
WITH_PEERS = [
    "",
    "PARTITION BY tenant",
    "PARTITION BY arrival",
    "ORDER BY tiny",
    "ORDER BY f4 DESC",
    "PARTITION BY f4 ORDER BY flag NULLS FIRST",
    "PARTITION BY ratio ORDER BY word DESC NULLS LAST",
    "PARTITION BY word, flag ORDER BY ratio, code",
    "PARTITION BY absent ORDER BY constant",
]
ROW_FRAMES = [
    "",
    "ROWS UNBOUNDED PRECEDING",
    "ROWS CURRENT ROW",
    "ROWS 2 PRECEDING",
    "ROWS BETWEEN 3 PRECEDING AND 3 FOLLOWING",
    "ROWS BETWEEN 4 PRECEDING AND 2 PRECEDING",
    "ROWS BETWEEN 2 FOLLOWING AND 5 FOLLOWING",
    "ROWS BETWEEN 1 PRECEDING AND 3 PRECEDING",
    "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    f"ROWS BETWEEN {2**63 - 1} PRECEDING AND 1000000 FOLLOWING",
]


def over(calls: list[str], window: str, table: str) -> str:
    outputs = ", ".join(f"{call} OVER w" for call in calls)
    return f"SELECT arrival, {outputs} FROM {table} WINDOW w AS ({window})"


def framed(window: str, frame: str) -> str:
    return over(AGGREGATES, f"{window} {frame}", "c")


VECTORISED = [
    *(over(RANKS + AGGREGATES, window, "c") for window in WITH_PEERS),
    *(
        over(VALUES + AGGREGATES, f"PARTITION BY tenant ORDER BY i2, arrival {frame}", "c")
        for frame in ROW_FRAMES
    ),
    *(over(POSITIONS + RANKS, "ORDER BY word DESC, arrival", table) for table in "aer"),
    over(POSITIONS, "PARTITION BY i2 ORDER BY arrival", "a"),
    over(AGGREGATES, "PARTITION BY tenant ORDER BY id", "l"),
    framed("ORDER BY tiny", "RANGE CURRENT ROW"),
    framed("ORDER BY tiny", "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"),
    framed("ORDER BY i2", "RANGE BETWEEN 5 PRECEDING AND 2 FOLLOWING"),
    framed("PARTITION BY flag ORDER BY i2 DESC", "RANGE BETWEEN 9 PRECEDING AND 1 PRECEDING"),
    """SELECT arrival, rank() OVER (ORDER BY i2), sum(price) OVER (PARTITION BY word),
       row_number() OVER (PARTITION BY tenant ORDER BY arrival DESC), count(*) OVER () FROM a""",
    """SELECT arrival, price - lag(price) OVER (PARTITION BY id % 5 ORDER BY -arrival),
       100 * i4::int8 / nullif(sum(abs(tiny)) OVER (PARTITION BY day), 0) FROM a""",
    """SELECT tenant, word, sum(sum(price)) OVER (PARTITION BY tenant ORDER BY word),
       rank() OVER (ORDER BY count(*) DESC) FROM a GROUP BY 1, 2 HAVING count(*) > 5""",
    """SELECT tenant, flag, rank() OVER (PARTITION BY GROUPING(tenant, flag) ORDER BY sum(i4))
       FROM r GROUP BY ROLLUP (1, 2)""",
    """SELECT a.arrival, sum(b.price) OVER (PARTITION BY b.tenant ORDER BY a.day)
       FROM a LEFT JOIN b USING (id)""",
    "SELECT DISTINCT tenant, max(i4) OVER (PARTITION BY tenant) FROM a",
    "SELECT n, count(*) FROM (SELECT ntile(9) OVER (ORDER BY i4) n FROM a) GROUP BY 1",
    *(
        f"""SELECT * FROM (SELECT arrival, tenant, count(*) OVER w, {call} OVER w n FROM a
            WINDOW w AS (PARTITION BY tenant ORDER BY {order})) WHERE {condition}"""
        for call, order, condition in [
            ("row_number()", "price DESC, arrival", "n = 1"),
            ("row_number()", "price, arrival", "n <= 3 AND arrival % 2 = 0"),
            ("row_number()", "url, arrival", "n BETWEEN 5 AND 8 AND tenant = 2"),
            ("row_number()", "arrival", "n > 300"),
            ("row_number()", "arrival", "n < 1"),
            ("rank()", "i2", "n <= 4"),
            ("dense_rank()", "i2", "4 > n"),
        ]
    ),
    """SELECT * FROM (SELECT arrival, row_number() OVER (PARTITION BY tiny ORDER BY arrival) n,
       sum(i4) OVER (PARTITION BY tiny), lead(id) OVER (ORDER BY arrival) FROM a) WHERE n <= 2""",
    framed("ORDER BY i2", "GROUPS BETWEEN 1 PRECEDING AND 2 FOLLOWING"),
    framed("PARTITION BY tenant ORDER BY i2 DESC", "GROUPS BETWEEN 3 PRECEDING AND 1 PRECEDING"),
    framed("PARTITION BY tenant ORDER BY word", "GROUPS BETWEEN 2 FOLLOWING AND 900 FOLLOWING"),
]

# These need only be right: PostgreSQL may run any part of them.
UNUSUAL = [
    framed("ORDER BY price", "RANGE BETWEEN 2.5 PRECEDING AND 0.005 FOLLOWING"),
    framed("ORDER BY f4 DESC", "RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING"),
    framed("ORDER BY day", "RANGE '3 days' PRECEDING"),
    over(["count(*)"], f"ORDER BY i8 RANGE BETWEEN {2**63 - 1} PRECEDING AND 9 FOLLOWING", "a"),
    *(
        framed("ORDER BY i2", f"RANGE 2 PRECEDING EXCLUDE {excluded}")
        for excluded in ("CURRENT ROW", "GROUP", "TIES")
    ),
    over(["sum(ratio)", "avg(wide)", "sum(f4)"], "ORDER BY arrival ROWS 2 PRECEDING", "a"),
    over(["sum(i4) FILTER (WHERE flag)", "stddev(i2)", "bool_or(flag)"], "ORDER BY day", "a"),
    over(["string_agg(word, '')", "array_agg(id)"], "ORDER BY arrival ROWS 2 PRECEDING", "c"),
    over(["lag(id, tiny, i4)", "nth_value(id, tenant)", "lag(id, NULL)"], "ORDER BY arrival", "c"),
    over(["ntile(NULL)", "ntile(tenant)"], "PARTITION BY tenant ORDER BY arrival", "c"),
    over(["rank()", "min(icu_word)"], "PARTITION BY tenant ORDER BY icu_word", "c"),
    over(["ntile(0)"], "ORDER BY id", "e"),
    "SELECT count(*), max(n), sum(n) FROM (SELECT row_number() OVER () n FROM a)",
    "SELECT arrival, lag(id, 0, 1 / tiny) OVER (ORDER BY arrival) FROM e",
    "SELECT arrival, sum(10 / tiny) FILTER (WHERE tiny <> 0) OVER (ORDER BY day) FROM a",
    """SELECT n, s.* FROM generate_series(0, 3) n, LATERAL (SELECT arrival, lag(id, n) OVER w,
       sum(i4) OVER w FROM b WHERE tiny > n WINDOW w AS (ORDER BY arrival ROWS n PRECEDING)) s""",
]


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    related.create(module_workspace.twin())
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


@each_query(VECTORISED, UNUSUAL)
def test_answers(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


@each_query(VECTORISED)
def test_windows_are_vectorised(reader: Twin, query: str) -> None:
    assert_vectorised(reader.doric, query, plan.WINDOW)


@pytest.mark.parametrize(
    "order", ["tenant, arrival", "tenant DESC, arrival", "n DESC, arrival", "tenant, n LIMIT 9"]
)
def test_the_querys_order_holds_whatever_the_windows(reader: Twin, order: str) -> None:
    query = "SELECT arrival, row_number() OVER (PARTITION BY tenant ORDER BY arrival) n FROM a"
    assert_same_answer(reader, f"{query} ORDER BY {order}", IN_ORDER)


@pytest.mark.parametrize(
    ("call", "frame", "expected"),
    [
        ("ntile(0)", "", "22014"),
        ("nth_value(id, 0)", "", "22016"),
        ("sum(id)", "ROWS -1 PRECEDING", "22013"),
        ("sum(id)", "RANGE -1 PRECEDING", "22013"),
        ("sum(id)", "ROWS NULL PRECEDING", "22004"),
        ("sum(id / tiny)", "", sqlstate.DIVISION_BY_ZERO),
        ("sum(abs(f8) * 1e306)", "", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
    ],
)
def test_errors_are_postgresqls(reader: Twin, call: str, frame: str, expected: str) -> None:
    assert_same_error(reader, over([call], f"ORDER BY id {frame}", "a"), expected)
