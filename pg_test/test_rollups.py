"""The planner answers from rollups what they can answer, and gives heap's answer."""

import pytest

from harness import sqlstate
from harness.cases import (
    assert_gains,
    assert_passes_over,
    assert_picks,
    assert_same_answer,
    assert_same_error,
    each_query,
)
from harness.constants import EAGER_PARALLELISM, SEGMENT_ROWS
from harness.outcome import Latitude
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace

SALES = Table(
    """k int, city int2, kind text, rate numeric(4,1), ts timestamp, pv bigint, price numeric(12,2),
       weight float8, note text, other int""",
    Model.UNIQUE,
    "k",
)
SUMS = """doric_rollup (city, kind, rate) INCLUDE (pv, price, weight, note) WITH (aggregates =
          'sum(pv), min(pv), max(pv), sum(price), sum(weight), count(note)')"""
BY_CITY = "SELECT city, count(*), sum(pv) FROM t GROUP BY city"


def insert(first: int, last: int) -> str:
    """City 8 has no page views."""
    return f"""INSERT INTO t
               SELECT k, nullif(k % 10, 9), (ARRAY['a', 'b', 'B'])[k % 4], k % 3 / 2.0,
                      timestamp '2025-12-01' + k % 1500 * interval '90 minutes',
                      CASE WHEN k % 10 <> 8 AND k % 7 <> 0 THEN k + {first} END, k % 1000 / 100.0,
                      k % 64 / 4.0, nullif(k % 6, 0), k % 17
               FROM generate_series({first}, {last}) k"""


def create_sales(twin: Twin, rollup: str = SUMS) -> None:
    """A segment with superseded and deleted rows, one without, and small runs."""
    twin.create(SALES)
    twin.doric.run(f"CREATE INDEX sums ON t USING {rollup}")
    twin.run(insert(1, 2000), insert(1900, 4000), insert(4001, 4010))
    twin.run("DELETE FROM t WHERE k < 40", "UPDATE t SET city = 20 WHERE k IN (50, 51)")


def assert_answered(twin: Twin, query: str, rollup: str = "sums") -> None:
    assert_picks(twin.doric, query, rollup)
    assert_gains(twin.doric, query, rollup)
    assert_same_answer(twin, query)


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    create_sales(twin)
    twin.create(Table("city int2, region text, size int, tax numeric(6,2)", name="cities"))
    twin.run(
        """INSERT INTO cities SELECT nullif(n % 8, 7), 'r' || n % 3, nullif(n, 4), n / 8.0
           FROM generate_series(1, 11) n""",
        "INSERT INTO cities VALUES (99, 'empty', 1, 1)",
        "ANALYZE t, cities",
    )
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


def test_page_views_by_city(twin: Twin) -> None:
    columns = "siteid int, city smallint, username varchar(32), pv bigint DEFAULT 0"
    buckets = {"distributed_by": "siteid", "buckets": "10"}
    key = "siteid, city, username"
    twin.create(Table(columns, Model.AGGREGATE, key, {"pv": "sum"}, "", buckets, "site_visit"))
    twin.run("INSERT INTO site_visit VALUES (1, 1, 'jim', 2), (2, 1, 'grace', 2), (1, 1, 'jim', 3)")
    twin.doric.run(
        """CREATE INDEX rollup_city ON site_visit USING doric_rollup (city) INCLUDE (pv)
           WITH (aggregates = 'sum(pv)')"""
    )
    query = "SELECT city, sum(pv) FROM site_visit GROUP BY city"
    twin.doric.plan(query).assert_has("Rollup: rollup_city")
    assert twin.doric.rows(query) == [(1, 7)]
    twin.run(
        """INSERT INTO site_visit SELECT n % 500, n % 20, 'user' || n % 7, n
           FROM generate_series(1, 5000) n"""
    )
    assert_answered(twin, query, "rollup_city")


def test_sessions_by_browser_and_province(twin: Twin) -> None:
    columns = """visitorid smallint, sessionid bigint, visittime timestamp, city char(20),
                 province char(20), ip varchar(32), brower char(20), url varchar(1024)"""
    buckets = {"distributed_by": "sessionid, visitorid", "buckets": "10"}
    twin.create(
        Table(columns, key="visitorid, sessionid", other_options=buckets, name="session_data")
    )
    twin.doric.run(
        """CREATE INDEX rollup_brower ON session_data USING doric_rollup (brower, province)
           INCLUDE (ip, url)"""
    )
    for last in (20, 5000):
        twin.run(
            f"""INSERT INTO session_data
                SELECT n % 900, n, '2026-01-01', 'c' || n % 50, 'p' || n % 7, '10.0.0.' || n % 250,
                       nullif('b' || n % 12, 'b0'), '/page/' || n % 40
                FROM generate_series(1, {last}) n"""
        )
        query = "SELECT ip, url FROM session_data WHERE brower = 'b1' AND province = 'p1'"
        twin.doric.plan(query).assert_has("Rollup: rollup_brower")
    twin.run("DELETE FROM session_data WHERE sessionid % 100 = 1")
    for served in (
        query,
        "SELECT province, count(*), max(url) FROM session_data WHERE brower = 'b1' GROUP BY 1",
        "SELECT ip, url FROM session_data WHERE brower IN ('b1', 'b2') AND url LIKE '%9'",
        "SELECT url FROM session_data WHERE brower IS NULL ORDER BY url LIMIT 5",
    ):
        assert_answered(twin, served, "rollup_brower")
    for unserved in (query.replace("ip,", "city,"), query.replace("brower = 'b1' AND", "")):
        assert_passes_over(twin.doric, unserved, "rollup_brower")
        twin.assert_same(unserved)
    twin.assert_same("DELETE FROM session_data WHERE brower = 'b1' RETURNING ip")
    twin.assert_intact("session_data")


@each_query(
    [
        "SELECT city, kind, rate, sum(pv) FROM t GROUP BY 1, 2, 3",
        "SELECT kind, count(*), count(pv), sum(pv), avg(pv), min(pv), max(pv) FROM t GROUP BY 1",
        "SELECT city, count(pv), sum(pv), avg(pv), min(pv) FROM t GROUP BY 1",
        "SELECT city, sum(price), avg(price), sum(weight), avg(weight) FROM t GROUP BY 1",
        "SELECT city, count(note), count(price), count(1) FROM t GROUP BY 1",
        "SELECT count(*), sum(pv), avg(price) FROM t WHERE kind = 'a' AND city IN (1, 2, 20)",
        "SELECT count(*), count(pv), sum(pv), max(pv) FROM t WHERE city + rate = 2.25",
        "SELECT city / 3, upper(kind), sum(pv) FROM t GROUP BY 1, 2",
        "SELECT kind, count(city), sum(city), avg(city), min(city), max(city) FROM t GROUP BY 1",
        "SELECT city, sum(rate), avg(rate), count(kind), max(kind) FROM t GROUP BY 1",
        "SELECT kind, sum(city * 2), sum(1) FROM t GROUP BY 1",
        "SELECT count(DISTINCT city), sum(DISTINCT city), count(DISTINCT kind), sum(pv) FROM t",
        "SELECT kind, count(DISTINCT city), avg(DISTINCT rate), count(*) FROM t GROUP BY 1",
        "SELECT DISTINCT kind, city FROM t",
        "SELECT kind FROM t GROUP BY kind",
        """SELECT city, count(*) FILTER (WHERE kind = 'a'), avg(pv) FILTER (WHERE rate > 0),
                  sum(city) FILTER (WHERE kind IS NULL) FROM t GROUP BY 1""",
        "SELECT city, kind, grouping(city, kind), count(*), avg(pv) FROM t GROUP BY CUBE (1, 2)",
        "SELECT city FROM t GROUP BY 1 HAVING count(*) > 10 AND sum(pv) IS NOT NULL",
        "SELECT city, sum(pv) FROM t GROUP BY 1 ORDER BY 2 DESC NULLS LAST LIMIT 3",
        "SELECT city, rank() OVER (ORDER BY sum(pv)) FROM t GROUP BY 1",
        f"SELECT max(sum), count(*) FROM ({BY_CITY})",
    ],
    (
        f"""SELECT region, count(*), count(pv), sum(pv), avg(price), min(pv), count(size),
                   sum(size), avg(tax), max(size), count(DISTINCT size)
            FROM t {kind} JOIN cities USING (city) GROUP BY 1"""
        for kind in ("INNER", "LEFT", "RIGHT", "FULL")
    ),
    (
        f"""SELECT kind, count(*), sum(pv) FROM t
            WHERE {test} (SELECT FROM cities c WHERE c.city = t.city AND size > 2) GROUP BY 1"""
        for test in ("EXISTS", "NOT EXISTS")
    ),
)
def test_what_a_rollup_answers(reader: Twin, query: str) -> None:
    assert_answered(reader, query)


@each_query(
    [
        "SELECT city, sum(pv) FROM t WHERE other = 3 GROUP BY 1",
        "SELECT city, sum(pv) FROM t WHERE pv > 2000 GROUP BY 1",
        "SELECT city, sum(pv) FILTER (WHERE other = 3) FROM t GROUP BY 1",
        "SELECT other, sum(pv) FROM t GROUP BY 1",
        "SELECT pv, count(*) FROM t GROUP BY 1",
        "SELECT city, sum(other) FROM t GROUP BY 1",
        "SELECT city, max(price) FROM t GROUP BY 1",
        "SELECT city, count(DISTINCT pv) FROM t GROUP BY 1",
        "SELECT city, sum(pv * pv) FROM t GROUP BY 1",
        "SELECT region, count(*) FROM t JOIN cities ON size = pv % 10 GROUP BY 1",
    ]
)
def test_what_it_cannot_answer(reader: Twin, query: str) -> None:
    assert_passes_over(reader.doric, query, "sums")
    assert_same_answer(reader, query)


@each_query(
    [
        "SELECT city, kind FROM t",
        "SELECT city, count(*) OVER (PARTITION BY city) FROM t",
        "SELECT count(*), sum(city) FROM (SELECT city FROM t ORDER BY city LIMIT 500)",
        "SELECT city, count(*) FROM (SELECT city FROM t UNION ALL SELECT city FROM t) GROUP BY 1",
        "SELECT count(*) FROM (SELECT city FROM t EXCEPT ALL SELECT city FROM cities)",
        "SELECT city, count(*) FROM t, generate_series(1, city) GROUP BY 1",
        "SELECT kind, var_pop(city), bit_xor(city), sum(city::float8) FROM t GROUP BY 1",
        "SELECT kind, percentile_disc(0.1) WITHIN GROUP (ORDER BY city) FROM t GROUP BY 1",
        "SELECT city, length(string_agg(kind, '')), cardinality(array_agg(kind)) FROM t GROUP BY 1",
        "SELECT city, sum(coalesce(pv, 1)), count(coalesce(note, '')) FROM t GROUP BY 1",
        "SELECT city, sum(pv + 1) FROM t GROUP BY 1",
        "SELECT sum(pv * size), sum(size * city) FROM t JOIN cities USING (city)",
        """SELECT a.kind, count(*), sum(a.pv), avg(b.pv), sum(b.city) FROM t a JOIN t b USING (city)
           WHERE a.city IN (1, 20) GROUP BY 1""",
        """SELECT region, count(*), sum(size) FROM cities c
           WHERE EXISTS (SELECT FROM t WHERE t.city = c.city) GROUP BY 1""",
        "SELECT size, (SELECT count(*) + sum(pv) FROM t WHERE t.city = c.city) FROM cities c",
        """SELECT size, s.* FROM cities c, LATERAL
           (SELECT kind, count(*), avg(pv) FROM t WHERE t.city = c.city GROUP BY 1 OFFSET 0) s""",
        "SELECT count(*), sum(pv), count(city) FROM t WHERE city = 1000",
        "SELECT city, count(*) FROM t TABLESAMPLE bernoulli (0) GROUP BY 1",
    ]
)
def test_every_row_counts_whichever_is_read(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


def test_a_volatile_condition_sees_every_row(reader: Twin) -> None:
    reader.run("CREATE TEMPORARY SEQUENCE calls")
    reader.assert_same("SELECT count(*) FROM t WHERE nextval('calls') + city * 0 > 0")
    reader.assert_same("SELECT currval('calls')")


def test_generic_and_parallel_plans(reader: Twin) -> None:
    reader.run(
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE query AS SELECT kind, count(*), sum(pv) FROM t WHERE city = $1 GROUP BY 1",
    )
    assert_answered(reader, "EXECUTE query (1)")
    for city in ("8", "20", "NULL"):
        reader.assert_same(f"EXECUTE query ({city})")
    reader.doric.configure(EAGER_PARALLELISM)
    assert_same_answer(reader, BY_CITY)


def test_explain_says_why_a_rollup_is_passed_over(reader: Twin) -> None:
    query = "SELECT city, sum(pv) FROM t WHERE other = 3 GROUP BY 1"
    assert_passes_over(reader.doric, query, "sums", "other")
    assert "Passed Over" not in reader.doric.plan(query)
    explain = "EXPLAIN (VERBOSE, FORMAT json)"
    assert "'Rollups Passed Over': ['sums (" in str(reader.doric.value(f"{explain} {query}"))
    assert "'Rollup': 'sums'" in str(reader.doric.value(f"{explain} {BY_CITY}"))


@pytest.mark.parametrize("key", ["date_trunc('day', ts)", "(ts::date)"])
def test_months_come_from_days(twin: Twin, key: str) -> None:
    create_sales(twin, f"doric_rollup ({key}) INCLUDE (pv) WITH (aggregates = 'sum(pv)')")
    twin.run(
        """UPDATE t SET ts = (ARRAY['infinity', '-infinity', '1969-12-31 23:59', '0044-03-15 BC']
                              )[k % 5]::timestamp WHERE k BETWEEN 100 AND 120"""
    )
    twin.compact()
    grouping = "SELECT {}, count(*), sum(pv) FROM t GROUP BY 1"
    filtering = "SELECT count(*), sum(pv) FROM t WHERE {}"
    for query in (
        *(
            grouping.format(f"date_trunc('{unit}', ts)")
            for unit in ("day", "week", "month", "year")
        ),
        *(grouping.format(f"extract({field} FROM ts)") for field in ("year", "month", "dow")),
        grouping.format("ts::date"),
        filtering.format("ts >= '2026-01-01' AND ts < '2026-02-01'"),
        filtering.format("ts::date = '2026-01-05'"),
    ):
        assert_answered(twin, query)
    for query in (
        *map(grouping.format, ["ts", "date_trunc('hour', ts)", "extract(epoch FROM ts)"]),
        *map(filtering.format, ["ts >= '2026-01-01 12:00'", "ts > '2026-01-01'"]),
        *map(filtering.format, ["ts <= '2026-01-01'", "ts = '2026-01-01'"]),
        "SELECT ts::date, max(ts) FROM t GROUP BY 1",
    ):
        assert_passes_over(twin.doric, query, "sums")
        twin.assert_same(query)
    twin.run("SET timezone = 'Asia/Kolkata'")
    twin.assert_same(filtering.format("ts >= timestamptz '2026-01-01 00:00+00'"))
    twin.assert_same(
        "SELECT min(ts), count(ts), count(DISTINCT ts) FROM t WHERE ts >= '2026-01-01'"
    )


def test_months_do_not_come_from_weeks(twin: Twin) -> None:
    create_sales(twin, "doric_rollup (date_trunc('week', ts)) WITH (aggregates = 'count(*)')")
    query = "SELECT date_trunc('{}', ts), count(*) FROM t GROUP BY 1"
    assert_answered(twin, query.format("week"))
    for unit in ("month", "year"):
        assert_passes_over(twin.doric, query.format(unit), "sums")
        twin.assert_same(query.format(unit))


def test_the_smallest_rollup_is_picked(twin: Twin) -> None:
    twin.create(Table("k int, a int, b int, c int"))
    twin.run(
        f"INSERT INTO t SELECT k, k % 5, k % 101, k FROM generate_series(1, {SEGMENT_ROWS + 99}) k"
    )
    for name, key in [("fine", "a, b"), ("coarse", "a"), ("useless", "a, b, c")]:
        twin.doric.run(
            f"CREATE INDEX {name} ON t USING doric_rollup ({key}) WITH (aggregates = 'count(*)')"
        )
    query = "SELECT {}, count(*) FROM t GROUP BY 1"
    assert_answered(twin, query.format("a"), "coarse")
    assert_passes_over(twin.doric, query.format("a"), "fine")
    assert_answered(twin, query.format("b"), "fine")
    assert_passes_over(twin.doric, query.format("c % 2"), "useless")


@pytest.mark.parametrize("built_first", [True, False], ids=["built before", "built after"])
def test_dead_rows_never_count(twin: Twin, model: Model, *, built_first: bool) -> None:
    twin.create(Table("k int, g int, v int", model, "k", {"g": "replace", "v": "sum"}))
    create = """CREATE INDEX sums ON t USING doric_rollup (g) INCLUDE (v)
                WITH (aggregates = 'sum(v), min(v), max(v)')"""
    if built_first:
        twin.doric.run(create)
    twin.run(
        """INSERT INTO t SELECT k, CASE WHEN k <= 12 THEN k % 3 ELSE 3 + k % 5 END, nullif(k, 2)
           FROM generate_series(1, 3000) k""",
        "DELETE FROM t WHERE g = 0",
    )
    if not built_first:
        twin.doric.run(create)
    for change in (
        # A group goes; another keeps only a NULL; others lose their least and greatest values.
        "UPDATE t SET g = 4 WHERE g = 1",
        "DELETE FROM t WHERE g = 2 AND v IS NOT NULL",
        "DELETE FROM t WHERE k BETWEEN 13 AND 20 OR k > 2990",
        "INSERT INTO t SELECT k, 9, 1 FROM generate_series(1500, 2990) k",
    ):
        twin.run(change)
        for query in (
            "SELECT g, count(*), count(v), sum(v), avg(v) FROM t GROUP BY 1",
            "SELECT g, min(v), max(v) FROM t GROUP BY 1",
            "SELECT DISTINCT g FROM t",
            "SELECT count(DISTINCT g), min(g) FROM t",
            "SELECT 100 / g, sum(v) FROM t GROUP BY 1",
            "SELECT sum(100 / g), count(*) FROM t WHERE 100 / g > 20",
        ):
            assert_picks(twin.doric, query, "sums")
            twin.assert_same(query)
    twin.run("INSERT INTO t VALUES (0, 0, 0)")
    assert_same_error(twin, "SELECT 100 / g, sum(v) FROM t GROUP BY 1", sqlstate.DIVISION_BY_ZERO)


@pytest.mark.parametrize(
    ("type_name", "usual", "rare"),
    [
        ("int2", "32767", ["-32768"]),
        ("int4", "2147483647", ["-2147483648"]),
        ("int8", str(2**63 - 1), [str(-(2**63))]),
        ("numeric(18,2)", "9" * 16 + ".99", ["NaN", "-0.01"]),
        ("numeric(38,0)", "9" * 38, ["NaN"]),
        ("numeric", "1.5", ["NaN", "Infinity", "-Infinity", "1e-30", "1e300"]),
        ("float4", "0.25", ["NaN", "Infinity", "-1e30"]),
        ("float8", "0.25", ["NaN", "Infinity", "-Infinity", "1e30"]),
    ],
)
def test_sums_are_as_wide_and_as_exact_as_sqls(
    twin: Twin, type_name: str, usual: str, rare: list[str]
) -> None:
    twin.create(Table(f"k int, g int, v {type_name}"))
    twin.doric.run(
        """CREATE INDEX sums ON t USING doric_rollup (g) INCLUDE (v)
           WITH (aggregates = 'sum(v), min(v), max(v)')"""
    )
    values = ", ".join(f"'{value}'" for value in rare)
    twin.run(
        f"""INSERT INTO t SELECT k, k % 8, coalesce((ARRAY[{values}]::{type_name}[])[k], '{usual}')
            FROM generate_series(1, 2000) k"""
    )
    sums = "SELECT g, sum(v) FROM t GROUP BY 1"
    assert_answered(twin, sums)
    # Taking a rare value out of a sum must leave no trace in its value or its scale.
    for change in ("SELECT", "DELETE FROM t WHERE k < 8"):
        twin.run(change)
        for query in (sums, *(sums.replace("sum(v)", o) for o in ("avg(v)", "min(v), max(v)"))):
            twin.assert_same(query)
    twin.assert_same("SELECT sum(v), avg(v) FROM t WHERE g >= 0")


def test_a_sum_that_overflows_fails_only_its_query(twin: Twin) -> None:
    twin.create(Table("g int, v float8"))
    twin.doric.run(
        "CREATE INDEX ON t USING doric_rollup (g) INCLUDE (v) WITH (aggregates = 'sum(v)')"
    )
    twin.run("INSERT INTO t SELECT k % 2, k % 2 * 1e308::float8 FROM generate_series(1, 2000) k")
    query = "SELECT g, sum(v) FROM t {} GROUP BY 1"
    assert_same_error(twin, query.format(""), sqlstate.NUMERIC_VALUE_OUT_OF_RANGE)
    assert_same_answer(twin, query.format("WHERE g = 0"))


def test_keys_are_weighted_without_overflow_and_keep_their_bytes(twin: Twin) -> None:
    twin.create(Table("big int8, cents numeric(18,2), f float8, g int"))
    twin.doric.run(
        """CREATE INDEX sums ON t USING doric_rollup (big, cents, f, g)
           WITH (aggregates = 'count(*)')"""
    )
    twin.run(
        f"""INSERT INTO t SELECT {2**63 - 1} - k % 2, {"9" * 16}.99,
                                 (ARRAY['0', '-0', 'NaN']::float8[])[k % 4], k % 3
            FROM generate_series(1, 2000) k"""
    )
    assert_answered(twin, "SELECT g, sum(big), avg(big), sum(cents), avg(cents) FROM t GROUP BY 1")
    twin.assert_same("SELECT f, count(*) FROM t GROUP BY 1", Latitude(False, frozenset([0])))
    twin.assert_same("SELECT f::text, count(*) FROM t GROUP BY 1")


def test_extremes_of_text_follow_the_querys_collation(twin: Twin) -> None:
    twin.create(Table('g int, s text COLLATE "en-x-icu"'))
    twin.doric.run(
        "CREATE INDEX sums ON t USING doric_rollup (g) INCLUDE (s) WITH (aggregates = 'max(s)')"
    )
    twin.run("INSERT INTO t SELECT k % 2, (ARRAY['a', 'B'])[k % 3] FROM generate_series(1, 2000) k")
    assert_answered(twin, "SELECT g, max(s) FROM t GROUP BY 1")
    twin.assert_same('SELECT g, max(s COLLATE "C") FROM t GROUP BY 1')


def test_row_security(twin: Twin, role: str) -> None:
    create_sales(twin)
    twin.doric.run("CREATE INDEX copy ON t USING doric_rollup (rate) INCLUDE (k, city)")
    listing = "SELECT k FROM t WHERE rate = 0.5"
    twin.run(
        f"GRANT SELECT ON t TO {role}",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY visible ON t USING (city <> 3)",
        f"PREPARE query AS {BY_CITY}",
        "EXECUTE query",
        f"SET ROLE {role}",
    )
    assert_answered(twin, "EXECUTE query")
    assert_answered(twin, listing, "copy")
    # A hidden group must not leak through an error.
    assert_same_answer(twin, "SELECT kind, sum(pv) FROM t WHERE 10 / (city - 3) > 0 GROUP BY 1")
    for policy in ("other < 5", "pv > 3000"):
        twin.run("RESET ROLE", f"ALTER POLICY visible ON t USING ({policy})", f"SET ROLE {role}")
        for query, rollup in [("EXECUTE query", "sums"), (listing, "copy")]:
            assert_passes_over(twin.doric, query, rollup)
            assert_same_answer(twin, query)


def test_column_privileges(twin: Twin, role: str) -> None:
    create_sales(twin)
    twin.run(f"GRANT SELECT (city, price) ON t TO {role}", f"SET ROLE {role}")
    assert_answered(twin, "SELECT city, count(*), sum(price) FROM t GROUP BY 1")
    for query in (BY_CITY, "SELECT DISTINCT kind FROM t"):
        twin.assert_both_fail(query, sqlstate.INSUFFICIENT_PRIVILEGE)
    twin.doric.assert_fails("SELECT * FROM sums", sqlstate.WRONG_OBJECT_TYPE)


def test_serializable_reads_of_a_rollup_conflict_with_writes(workspace: Workspace) -> None:
    create_sales(workspace.twin())
    first, second = workspace.connect(), workspace.connect()
    assert_gains(first, BY_CITY, "sums")
    for session in (first, second):
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE", BY_CITY)
    first.run(insert(5000, 5000))
    second.run(insert(6000, 6000))
    first.run("COMMIT")
    second.assert_fails("COMMIT", sqlstate.SERIALIZATION_FAILURE)
