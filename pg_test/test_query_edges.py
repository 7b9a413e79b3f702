"""Queries that the random grammar cannot reach, or whose answer needs its own kind of check."""

import pytest

from harness import ledger, sqlstate
from harness.constants import CREATE_CASELESS_COLLATION, EAGER_PARALLELISM
from harness.executors import assert_same_on_every_executor
from harness.outcome import ANY_ORDER, IN_ORDER, Answer, Failure
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace
from randomized import sample
from randomized.sample import Source

SOURCE = Source(keys=6_000)


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    SOURCE.create(twin.heap)
    twin.create(sample.table(Model.UNIQUE))
    twin.run(SOURCE.insert(0, SOURCE.keys), *SOURCE.revisions())
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


def assert_same_answer(twin: Twin, query: str, *, ordered: bool = False) -> None:
    outcome = assert_same_on_every_executor(twin, query, IN_ORDER if ordered else ANY_ORDER)
    assert isinstance(outcome, Answer), outcome


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM t WHERE tiny <> 0 AND 10 / tiny > 1",
        "SELECT id FROM t WHERE tiny = 0 OR 10 / tiny > 1",
        "SELECT 10 / tiny FROM t WHERE tiny <> 0",
        "SELECT CASE WHEN tiny = 0 THEN 0 ELSE 10 / tiny END FROM t",
        "SELECT coalesce(constant, 10 / tiny) FROM t",
        "SELECT sum(10 / tiny) FILTER (WHERE tiny <> 0) FROM t",
        "SELECT 10 / tiny, count(*) FROM t WHERE tiny > 0 GROUP BY 1",
        "SELECT 10 / nullif(tiny, 0), nullif(tiny, tiny) / 0 FROM t",
        "SELECT sum(i4 + 1) FROM t WHERE i4 < 1000000",
        r"SELECT word::int FROM t WHERE word ~ '^-?\d+$'",
        "SELECT sum(word::int) FROM t WHERE word IN ('12', '-7')",
        "SELECT tiny, 10 / max(tiny) FROM t GROUP BY 1 HAVING max(tiny) <> 0",
    ],
)
def test_no_error_comes_from_a_row_or_branch_that_is_left_out(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT max(i2 + 1::int2) FROM t", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT sum(i4 * 100000) FROM t", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT count(i8 * i8) FROM t", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT (id * 0 - 2147483648)::int / -1 FROM t", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT sum(abs(f8) * 1e306) FROM t", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT count(*) FROM t WHERE id % tiny = 0", sqlstate.DIVISION_BY_ZERO),
        ("SELECT price / tiny FROM t", sqlstate.DIVISION_BY_ZERO),
        ("SELECT day + 2147483647 FROM t", sqlstate.DATETIME_FIELD_OVERFLOW),
    ],
)
def test_errors_are_postgresqls(reader: Twin, query: str, expected: str) -> None:
    outcome = assert_same_on_every_executor(reader, query)
    assert isinstance(outcome, Failure)
    assert outcome.sqlstate == expected


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM t GROUP BY tenant, flag",
        "SELECT tenant + 1, sum(i4) / count(*), max(i2)::int - min(i2) FROM t GROUP BY tenant",
        "SELECT count(i4), sum(i4), avg(i4), sum(DISTINCT i4), sum(i4) FILTER (WHERE flag) FROM t",
        "SELECT sum(DISTINCT price), avg(DISTINCT price), max(DISTINCT url) FROM t",
        "SELECT tenant, string_agg(word, ',' ORDER BY id DESC) FROM t GROUP BY 1",
        "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY i4) FROM t",
        "SELECT tenant, flag, grouping(flag), count(*) FROM t GROUP BY ROLLUP (tenant, flag)",
        "SELECT DISTINCT ON (tenant) tenant, id FROM t ORDER BY tenant, id DESC",
        "SELECT DISTINCT count(*) FROM t GROUP BY i2",
        "SELECT count(*) FROM t HAVING count(*) < 0",
        "SELECT 1 FROM t HAVING true",
        "SELECT count(*), sum(i4), min(word) FROM t WHERE id < 0",
        "SELECT tenant, count(*), rank() OVER (ORDER BY tenant) FROM t GROUP BY 1",
        "SELECT id, sum(tiny) OVER (ORDER BY id DESC) FROM t ORDER BY id LIMIT 5",
        "SELECT id, generate_series(1, tiny) g FROM t ORDER BY id, g LIMIT 20",
        "SELECT tenant FROM t ORDER BY tenant FETCH FIRST 3 ROWS WITH TIES",
        "SELECT id FROM t ORDER BY id LIMIT 0",
        "SELECT id FROM t ORDER BY id LIMIT NULL OFFSET 5990",
        "SELECT id FROM t ORDER BY id LIMIT 9223372036854775807 OFFSET 5990",
        "SELECT id FROM t ORDER BY id DESC LIMIT (SELECT 4)",
        "SELECT id FROM t ORDER BY word USING ~>~, id LIMIT 7",
        'SELECT id FROM t ORDER BY word COLLATE "en-x-icu" DESC NULLS LAST, id LIMIT 700',
        """SELECT count(*) FROM t WHERE c_word COLLATE "en-x-icu" > 'B'""",
        "SELECT t::text FROM t WHERE id < 50",
        "SELECT count(t), count(DISTINCT tableoid), count(DISTINCT ctid) FROM t",
        "SELECT id FROM t WHERE (tenant, i2) > (5, 100)",
        "SELECT id FROM t WHERE id = ANY ('{}') OR id = ANY (ARRAY[[1, 2], [3, NULL]])",
        "SELECT id FROM t WHERE id IN (1.0, 2.5, 3) OR id < 1.5 OR id > 1e30",
        "SELECT id FROM t WHERE i2 = 100000 OR i4 = 5000000000 OR price = 0.001",
        "SELECT count(*) FROM t WHERE i4 > (SELECT avg(i4) FROM t)",
        "SELECT count(*) FROM t WHERE id NOT IN (SELECT i2 FROM t WHERE i2 > 0)",
        "SELECT a.word, count(*) FROM t a JOIN t b ON a.id = b.i2 GROUP BY 1",
        "SELECT n, count(t.id) FROM generate_series(0, 9) n LEFT JOIN t ON tenant = n GROUP BY 1",
        "SELECT word FROM t WHERE flag EXCEPT ALL SELECT word FROM t WHERE tenant = 1",
        "SELECT sum(n) FROM (SELECT id n FROM t UNION ALL SELECT i2 FROM t)",
        "SELECT n, (SELECT sum(i4) FROM t WHERE tenant = n) FROM generate_series(0, 7) n",
        """SELECT n FROM generate_series(-9, 9) n
           WHERE EXISTS (SELECT FROM t WHERE tiny = n OFFSET 0)""",
        "SELECT ARRAY(SELECT id FROM t ORDER BY id DESC LIMIT n) FROM generate_series(0, 4) n",
        """WITH RECURSIVE walk(n) AS (
               SELECT 0::int8 UNION ALL
               SELECT (SELECT min(id) FROM t WHERE id > n + 500) FROM walk WHERE n IS NOT NULL)
           SELECT * FROM walk""",
    ],
)
def test_unusual_shapes(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


def test_limit_without_an_order_gives_that_many_matching_rows(reader: Twin) -> None:
    query = "SELECT id, url FROM t WHERE flag"
    chosen = reader.doric.rows(f"{query} LIMIT 1100 OFFSET 10")
    assert len(set(chosen)) == len(chosen) == 1100
    assert set(chosen) <= set(reader.heap.rows(query))


def test_inexact_float_sums_differ_only_by_rounding(reader: Twin) -> None:
    query = "SELECT sum(noise), avg(noise) FROM t WHERE noise BETWEEN 0 AND 1e6"
    assert reader.doric.rows(query)[0] == pytest.approx(reader.heap.rows(query)[0], rel=1e-11)


def test_a_volatile_filter_runs_once_a_row(reader: Twin) -> None:
    reader.run("CREATE TEMPORARY SEQUENCE calls")
    reader.assert_same("SELECT count(*) FROM t WHERE nextval('calls') % 3 = 0")
    reader.assert_same("SELECT last_value FROM calls")


def test_parallel_workers_give_each_row_once(reader: Twin) -> None:
    reader.doric.configure(EAGER_PARALLELISM)
    assert_same_answer(reader, "SELECT id, url FROM t WHERE tiny > 0")
    assert_same_answer(reader, "SELECT tenant, count(*), sum(ratio) FROM t GROUP BY 1")


def test_superseded_rows_raise_no_error_and_count_for_nothing(twin: Twin) -> None:
    twin.create(ledger.table(Model.UNIQUE))
    twin.run(
        "INSERT INTO t SELECT k, 5, '5' FROM generate_series(1, 3000) k",
        f"INSERT INTO t SELECT k, (k % 2) * {2**63 - 1}, 'x' FROM generate_series(2000, 4000) k",
        "INSERT INTO t SELECT k, 7, '7' FROM generate_series(2000, 4000) k",
        "INSERT INTO t VALUES (1, 0, 'x')",
        "INSERT INTO t VALUES (1, 6, '6')",
    )
    assert_same_answer(twin, "SELECT sum(10 / amount), sum(amount + 1), sum(note::int) FROM t")
    assert_same_answer(twin, "SELECT count(*), min(amount), max(amount), max(note) FROM t")
    assert_same_answer(twin, "SELECT DISTINCT note FROM t")
    assert_same_answer(twin, "SELECT amount FROM t ORDER BY amount LIMIT 2", ordered=True)


def test_a_nondeterministic_collation_decides_equality(twin: Twin) -> None:
    twin.run(CREATE_CASELESS_COLLATION)
    twin.create(Table("word text COLLATE caseless, n int", key="word"))
    for rows in (3000, 30):
        twin.run(
            f"""INSERT INTO t SELECT (ARRAY['a', 'A', 'b', 'B', 'Ab', 'aB', 'z'])[n % 7 + 1], n
                FROM generate_series(1, {rows}) n"""
        )
    for query in (
        "SELECT n FROM t WHERE word = 'AB'",
        "SELECT n FROM t WHERE word IN ('Z', 'a') AND word <> 'A'",
        "SELECT n FROM t WHERE word LIKE 'A%'",
        "SELECT n FROM t WHERE word >= 'Z'",
        "SELECT count(DISTINCT word) FROM t",
        "SELECT lower(word), sum(n) FROM t GROUP BY word",
    ):
        assert_same_answer(twin, query)


def test_grouping_far_beyond_the_memory_budget(twin: Twin) -> None:
    twin.create(ledger.table(Model.DUPLICATE))
    twin.run(ledger.insert(1, 100_000), ledger.insert(1, 50_000))
    assert_same_answer(twin, "SELECT note, count(*), sum(amount), max(k) FROM t GROUP BY 1")
    assert_same_answer(twin, "SELECT k % 3, count(DISTINCT note) FROM t GROUP BY 1")
    assert_same_answer(twin, "SELECT * FROM t ORDER BY note, k LIMIT 5 OFFSET 90000", ordered=True)


def test_a_cached_plan_sees_new_rows(twin: Twin, model: Model) -> None:
    twin.create(ledger.table(model))
    twin.run("PREPARE totals AS SELECT count(*), sum(amount), max(k) FROM t")
    for statement in (*ledger.mixed_inserts(), "TRUNCATE t"):
        twin.assert_same("EXECUTE totals")
        twin.run(statement)
    twin.assert_same("EXECUTE totals")
