"""EXPLAIN shows which work is vectorised and how much of the table it avoided."""

import json

import pytest

from harness import ledger, plan
from harness.cluster import Cluster
from harness.constants import ROW_EXECUTOR, SEGMENT_ROWS
from harness.inspection import summary
from harness.outcome import ANY_ORDER, IN_ORDER
from harness.plan import Plan
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace

ROWS = 150_000


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    columns = 'k int, follows_k bigint, city text, plain numeric, icu text COLLATE "en-x-icu"'
    twin.create(Table(columns, key="k"))
    twin.run(
        f"""INSERT INTO t SELECT k, k * 10, 'city ' || k % 50, k % 9, k % 11
            FROM generate_series(1, {ROWS}) k"""
    )
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


def analyzed(twin: Twin, query: str) -> Plan:
    twin.assert_same(query, IN_ORDER if "ORDER BY" in query else ANY_ORDER)
    return twin.doric.plan(query, analyze=True)


@pytest.mark.parametrize(
    ("query", "fragments"),
    [
        ("SELECT k FROM t WHERE city = 'city 7'", [plan.SCAN]),
        ("SELECT k FROM t WHERE md5(city) < '1' AND k < 500", [plan.SCAN]),
        ("SELECT city, sum(k) FROM t GROUP BY city", [plan.AGGREGATE]),
        ("SELECT DISTINCT city FROM t", [plan.AGGREGATE]),
        ("SELECT count(DISTINCT city), avg(k) FILTER (WHERE k > 5) FROM t", [plan.AGGREGATE]),
        ("SELECT * FROM t ORDER BY follows_k DESC LIMIT 5", [plan.SCAN, plan.TOP_N]),
        ("SELECT k FROM t ORDER BY city, follows_k LIMIT 5 OFFSET 7", [plan.SCAN, plan.TOP_N]),
        (
            "SELECT city, sum(k) FROM t GROUP BY 1 ORDER BY 2 DESC LIMIT 3",
            [plan.AGGREGATE, plan.TOP_N],
        ),
    ],
)
def test_vectorised_work_is_named(reader: Twin, query: str, fragments: list[str]) -> None:
    analyzed(reader, query).assert_has(*fragments)
    reader.doric.plan(query).assert_has(*fragments)


@pytest.mark.parametrize("aggregate", ["bit_or(k)", "length(string_agg(city, ','))"])
def test_other_aggregates_stay_above_a_vectorised_scan(reader: Twin, aggregate: str) -> None:
    shown = analyzed(reader, f"SELECT {aggregate} FROM t")
    shown.assert_has(plan.SCAN)
    assert plan.AGGREGATE not in shown


def test_vectorize_off_leaves_the_plan_to_postgresql(reader: Twin) -> None:
    with reader.doric.using(ROW_EXECUTOR):
        assert plan.ANY_DORIC_NODE not in analyzed(reader, "SELECT city, sum(k) FROM t GROUP BY 1")


def test_heap_tables_are_left_alone(reader: Twin) -> None:
    assert plan.ANY_DORIC_NODE not in reader.heap.plan("SELECT city, sum(k) FROM t GROUP BY 1")


@pytest.mark.parametrize(
    "condition",
    ["follows_k < 100", "follows_k BETWEEN 20 AND 90", "follows_k IN (10, 30)", "k = 5::int8"],
)
def test_min_and_max_skip_segments(reader: Twin, condition: str) -> None:
    shown = analyzed(reader, f"SELECT * FROM t WHERE {condition}")
    assert shown.counter("Segments Read") == 1
    assert shown.counter("Segments Skipped") == summary(reader.doric).segments - 1


@pytest.mark.parametrize("condition", ["follows_k < 0", "city IS NULL"])
def test_a_filter_that_nothing_meets_reads_nothing(reader: Twin, condition: str) -> None:
    shown = analyzed(reader, f"SELECT * FROM t WHERE {condition}")
    assert shown.counter("Segments Read") == 0
    assert shown.counter("Segments Skipped") == summary(reader.doric).segments


def test_a_generic_plan_skips_by_its_parameter(reader: Twin) -> None:
    reader.run(
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE point (int) AS SELECT * FROM t WHERE k = $1",
    )
    for key in (1, ROWS):
        assert analyzed(reader, f"EXECUTE point ({key})").counter("Segments Read") == 1


def test_the_prefix_index_narrows_a_segment(reader: Twin) -> None:
    shown = analyzed(reader, "SELECT * FROM t WHERE k BETWEEN 30000 AND 30010")
    assert shown.counter("Rows Skipped by Prefix Index") > SEGMENT_ROWS * 0.9


def test_totals_come_from_metadata(reader: Twin) -> None:
    shown = analyzed(reader, "SELECT count(*), count(city), min(k), max(k), sum(k) FROM t")
    assert shown.counter("Segments Summarized") == summary(reader.doric).segments
    assert shown.counter("Segments Read") == 0


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_follow_the_setting(reader: Twin, threads: int) -> None:
    reader.doric.run(f"SET doric.threads = {threads}")
    shown = analyzed(reader, "SELECT city, count(DISTINCT k) FROM t GROUP BY 1")
    assert shown.counter("Threads") == threads


def test_a_query_keeps_within_the_servers_threads() -> None:
    with Cluster.running("--set=doric.max_threads=1") as cluster:
        session = cluster.connect()
        session.run(
            "CREATE TABLE t USING doric AS SELECT generate_series(1, 300000) k",
            "SET doric.threads = 4",
        )
        assert session.plan("SELECT count(DISTINCT k) FROM t", analyze=True).counter("Threads") == 1


def test_structured_explain_is_well_formed(reader: Twin) -> None:
    query = "SELECT city, sum(k) FROM t WHERE k > 5 GROUP BY 1 ORDER BY 2 LIMIT 3"
    parsed = reader.doric.value(f"EXPLAIN (ANALYZE, VERBOSE, FORMAT json) {query}")
    assert '"Custom Plan Provider": "DoricAggregate"' in json.dumps(parsed)


def test_keyed_inserts_have_their_own_node(session: Session, merging_model: Model) -> None:
    session.run(ledger.table(merging_model).create_doric)
    session.plan(ledger.insert(1, 10)).assert_has(plan.INSERT)
    assert session.value("SELECT count(*) FROM t") == 0
    session.plan(ledger.insert(1, 10), analyze=True).assert_has(plan.INSERT)
    assert session.value("SELECT count(*) FROM t") == 10
