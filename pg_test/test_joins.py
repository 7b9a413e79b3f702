"""Joins of every kind give heap's rows, and doric runs them.

randomized/related.py describes the tables with one-letter names.
"""

from collections.abc import Iterator

import pytest

from harness import plan, sqlstate
from harness.cases import assert_same_answer, assert_same_error, assert_vectorised, each_query
from harness.constants import CREATE_CASELESS_COLLATION, EAGER_PARALLELISM, ROW_EXECUTOR
from harness.table import Table
from harness.twin import Twin
from harness.workspace import Workspace
from randomized import related

INT2 = ["-32768", "-1", "0", "1", "2", "255", "256", "32767"]
INT4 = [*INT2, "-2147483648", "32768", "65535", "65537", "2147483647"]
INT8 = [*INT4, str(-(2**63)), str(2**63 - 1), "4294967295", "4294967297", str(2**53 + 1)]
FLOATS = ["0", "-0", "1", "0.1", "2.5", "NaN", "-NaN", "Infinity", "-Infinity", str(2**53)]
DECIMALS = ["0", "1", "-1", "0.1", "2.5", "2.50", "2.5001", "256", "NaN"]
STRINGS = ["", " ", "a", "a ", "A", "ab", "é", "12345678", "123456789", "x" * 19 + "y", "x" * 20]
DAYS = ["2000-01-01", "1999-12-31", "2024-02-29", "0044-03-15 BC", "infinity", "-infinity"]

# Each column of table `keys`, with its type and its values.
KEYS = {
    "i2": ("int2", INT2),
    "i4": ("int4", INT4),
    "i8": ("int8", INT8),
    "dense": ("int4", [str(n) for n in range(-3, 12)]),
    "lowest": ("int8", [str(-(2**63) + n) for n in range(5)]),
    "highest": ("int8", [str(2**63 - 1 - n) for n in range(5)]),
    "f4": ("float4", FLOATS),
    "f8": ("float8", FLOATS),
    "cents": ("numeric(15,2)", [*DECIMALS, "9999999999999.99"]),
    "fine": ("numeric(18,9)", [*DECIMALS, "999999999.999999999"]),
    "whole": ("numeric(18,0)", [*DECIMALS, "9" * 18]),
    "plain": ("numeric", [*DECIMALS, "1.000", "Infinity", "1e30", str(2**63 - 1)]),
    "word": ("text", STRINGS),
    "label": ("varchar(20)", STRINGS),
    "code": ("char(20)", STRINGS),
    "longer_code": ("char(24)", STRINGS),
    "icu": ('text COLLATE "en-x-icu"', STRINGS),
    "day": ("date", [*DAYS, "5874897-12-31"]),
    "ts": ("timestamp", [*DAYS, "2000-01-01 00:00:00.000001"]),
    "flag": ("bool", ["true", "false"]),
    "uid": ("uuid", ["0" * 32, "f" * 32, "0" * 31 + "1", "1" + "0" * 31]),
    "caseless": ("text COLLATE caseless", STRINGS),
    "span": ("interval", ["1 day", "24 hours", "1 month", "30 days", "0"]),
    "list": ("int[]", ["{}", "{1}", "{1,NULL}", "{1,2}"]),
    "document": ("jsonb", ["1", "1.0", "null", '{"a": 1}']),
}
PLAIN_PAIRS = [
    *((name, name) for name in list(KEYS)[: list(KEYS).index("caseless")]),
    ("i2", "i4"),
    ("i8", "i2"),
    ("i4", "i8"),
    ("i8", "dense"),
    ("i8", "lowest"),
    ("highest", "i8"),
    ("lowest", "highest"),
    ("f4", "f8"),
    ("i8", "f8"),
    ("cents", "fine"),
    ("whole", "fine"),
    ("cents", "plain"),
    ("i8", "cents"),
    ("word", "label"),
    ("code", "longer_code"),
    ("code", "word"),
    ("label", "code"),
]
# Values that are equal although their bytes differ, by rules that only PostgreSQL knows.
UNUSUAL_PAIRS = [
    ("day", "ts"),
    *((name, name) for name in ("caseless", "span", "list", "document")),
]

# Joins of x and y ON a condition.
KINDS = [
    "SELECT x.arrival, y.arrival FROM {x} x JOIN {y} y ON {on}",
    "SELECT x.arrival, y.arrival FROM {x} x LEFT JOIN {y} y ON {on}",
    "SELECT x.arrival, y.arrival FROM {x} x RIGHT JOIN {y} y ON {on}",
    "SELECT x.arrival, y.arrival FROM {x} x FULL JOIN {y} y ON {on}",
    "SELECT x.arrival FROM {x} x WHERE EXISTS (SELECT FROM {y} y WHERE {on})",
    "SELECT x.arrival FROM {x} x WHERE NOT EXISTS (SELECT FROM {y} y WHERE {on})",
]
# The planner expects rows of it, or it would look their matches up by key.
NOTHING = "(SELECT * FROM a WHERE i2 % 7 > 7)"
SIDES = [
    ("a", "b", "x.id = y.id"),
    ("b", "a", "x.id = y.id"),
    ("a", "a", "x.i8 = y.i8"),
    ("a", "c", "x.tenant = y.tenant AND x.word = y.word AND x.day = y.day"),
    ("a", "c", "x.id + 1 = y.i2 * 2::int8"),
    ("a", "c", "x.sparse = y.sparse"),
    ("a", "d", "x.absent = y.absent"),
    ("d", "g", "x.constant = y.constant"),
    ("b", "g", "x.tiny = y.tiny AND x.price < y.price"),
    ("a", "b", "x.id = y.id AND x.flag"),
    ("a", "b", "x.id = y.id AND y.tiny > 0"),
    ("a", "b", "x.id = y.id AND (x.flag OR y.tiny > 0)"),
    ("a", "e", "x.id = y.id"),
    ("e", "a", "x.id = y.id"),
    ("b", NOTHING, "x.id = y.id"),
    (NOTHING, "b", "x.id = y.id"),
    ("a", "h", "x.id = y.id"),
    ("h", "a", "x.url = y.url"),
    ("r", "l", "x.id = y.id"),
    ("l", "d", "x.tenant = y.tenant"),
]

SHAPES = [
    "SELECT * FROM a JOIN c USING (id)",
    "SELECT id, word FROM b FULL JOIN c USING (id, word)",
    "SELECT count(*) FROM a JOIN b USING (tenant)",
    "SELECT d.id, g.id FROM d CROSS JOIN g",
    "SELECT count(*) FROM d, e",
    "SELECT d.id, b.id FROM d JOIN b ON b.id BETWEEN d.id - 10 AND d.id + 10",
    "SELECT d.id, b.id FROM d LEFT JOIN b ON b.price > d.price + 300",
    "SELECT d.id, b.id FROM d JOIN b ON b.id = d.id OR b.i2 = d.i2",
    "SELECT d.id, g.id FROM d JOIN g ON d.tiny IS NOT DISTINCT FROM g.tiny",
    "SELECT id FROM b WHERE NOT EXISTS (SELECT FROM d WHERE d.price > b.price)",
    # NOT IN.
    "SELECT arrival FROM a WHERE i2 NOT IN (SELECT i2 FROM b)",
    "SELECT arrival FROM a WHERE i2 NOT IN (SELECT i2 FROM b WHERE i2 IS NOT NULL)",
    "SELECT arrival FROM a WHERE i2 NOT IN (SELECT i2 FROM e)",
    "SELECT arrival FROM a WHERE word NOT IN (SELECT absent FROM d)",
    # Stars, chains and cycles.
    """SELECT b.tenant, c.word, sum(a.price) FROM a, b, c, g
       WHERE a.id = b.id AND a.i2 = c.i2 AND a.day = g.day AND b.tiny > 0 GROUP BY 1, 2""",
    """SELECT count(*), sum(r.i4) FROM a, b, c, g, r, l WHERE a.id = b.id AND b.i2 = c.i2
       AND c.tiny = g.tiny AND g.id = r.id AND r.uid = l.uid""",
    """SELECT a.arrival, b.id, c.arrival FROM a, b, c
       WHERE a.id = b.id AND b.day = c.day AND c.tenant = a.tenant""",
    """SELECT x.arrival, y.arrival, z.arrival FROM a x, a y, a z
       WHERE x.i2 = y.id AND y.i2 = z.id AND z.tenant = x.tenant""",
    """SELECT b.id, a.arrival FROM a, b WHERE (a.id = b.id AND a.tiny = 1 AND b.flag)
       OR (a.id = b.id AND a.tiny = 2 AND b.price > 100)""",
    # Outer joins that may not be reordered, and values that they must turn to NULL.
    "SELECT b.id, c.id, g.id FROM b LEFT JOIN (c JOIN g ON c.i2 = g.i2) ON b.id = c.id",
    "SELECT b.id, c.id, g.id FROM b LEFT JOIN c USING (id) LEFT JOIN g ON g.id = coalesce(c.id, 5)",
    "SELECT id, b.tiny, c.tiny, g.tiny FROM b FULL JOIN c USING (id) FULL JOIN g USING (id)",
    "SELECT b.id FROM b LEFT JOIN c ON b.id = c.id WHERE c.tiny IS NULL",
    "SELECT b.id FROM b LEFT JOIN c ON b.id = c.id WHERE coalesce(c.tiny, 1) = 1",
    "SELECT id, one, two FROM b LEFT JOIN (SELECT id, 1 one, 'two' two FROM c) USING (id)",
    "SELECT id, n FROM b LEFT JOIN (SELECT id, coalesce(sparse, -1) n FROM c) USING (id)",
    """SELECT p, q, count(*) FROM (SELECT id, sparse IS NULL p FROM b)
       FULL JOIN (SELECT id, 7 q FROM c) USING (id) GROUP BY 1, 2""",
    """SELECT b.id, s.n, d.id FROM b LEFT JOIN (SELECT id, 60 n FROM c) s USING (id)
       LEFT JOIN d ON d.id = s.n""",
    "SELECT b.id, count(c.id), count(*), sum(c.price) FROM b LEFT JOIN c USING (id) GROUP BY 1",
    # Other inputs.
    "SELECT arrival, n FROM a JOIN (VALUES (1, 'x'), (1, 'y'), (NULL, 'z')) v (id, n) USING (id)",
    "SELECT n, count(id) FROM generate_series(-7, 7) n LEFT JOIN a ON tiny = n GROUP BY 1",
    "SELECT arrival FROM a JOIN unnest(ARRAY['a', 'é', NULL, 'a']) w ON word = w",
    "SELECT a.arrival, h.word, b.code FROM a JOIN h USING (id) LEFT JOIN b USING (id)",
    # One side's keys filter the other's scan, which must change no answer.
    "SELECT id, n FROM d JOIN (SELECT id, count(*) n FROM a GROUP BY 1) USING (id) WHERE flag",
    "SELECT d.id, n FROM d JOIN (SELECT tiny, max(i2) n FROM a GROUP BY 1) s ON s.n - 149 = d.tiny",
    "SELECT d.id, s.i2 FROM d JOIN (SELECT i2, count(*) n FROM a GROUP BY 1) s ON s.n = d.tenant",
    """SELECT d.id, s.* FROM d JOIN (SELECT tenant, flag, count(*) FROM a
       GROUP BY CUBE (tenant, flag)) s ON s.tenant = d.tenant WHERE d.tenant < 3""",
    """SELECT id, s.i4 FROM d JOIN (SELECT id, i4 FROM a UNION ALL SELECT i2, id FROM c
       UNION ALL SELECT 60, 1 FROM g UNION ALL SELECT id, i4 FROM h) s USING (id)""",
    "SELECT id FROM d JOIN (SELECT id FROM a ORDER BY price, arrival LIMIT 900) USING (id)",
    "SELECT id, n FROM d JOIN (SELECT id, rank() OVER (ORDER BY i2) n FROM a) USING (id)",
    """SELECT d.id, s.id FROM d JOIN (SELECT b.id, coalesce(c.tiny, 1) n FROM b
       LEFT JOIN c USING (id)) s ON s.n = d.tenant WHERE d.tenant = 1""",
    """SELECT d.id, b.id, c.id FROM (b FULL JOIN c ON b.i2 = c.i2) JOIN d ON d.id = c.id""",
    # Partitions, pruned when planning and when running.
    "SELECT r.*, b.tiny FROM r JOIN b USING (id) WHERE id BETWEEN 990 AND 1250",
    "SELECT l.*, b.tiny FROM l JOIN b USING (id) WHERE l.tenant IN (4, 5) OR l.tenant IS NULL",
    "SELECT r.arrival, b.id FROM b LEFT JOIN r ON r.id = b.id AND r.id > 9000",
    "SELECT r.arrival FROM r JOIN d USING (id) WHERE d.arrival BETWEEN 1000 AND 1100",
    "SELECT r.arrival FROM r JOIN c USING (i2) WHERE r.id > (SELECT max(id) FROM d)",
    "SELECT l.arrival FROM l JOIN c USING (id) WHERE l.tenant = (SELECT max(tenant) FROM d)",
    "SELECT l.arrival FROM l JOIN c USING (id) WHERE l.tenant = (SELECT max(tenant) FROM e)",
    "SELECT x.flag, count(*), sum(y.price) FROM r x JOIN r y USING (id) GROUP BY 1",
]

# These need only be right: PostgreSQL may run any part of them.
UNUSUAL_SHAPES = [
    "SELECT d.id, g.id FROM d FULL JOIN g ON false",
    "SELECT d.id, e.id FROM d FULL JOIN e ON true",
    "SELECT d.id, g.id FROM d LEFT JOIN g ON d.flag",
    "SELECT count(*) FROM (SELECT FROM d) x, (SELECT FROM g) y",
    "SELECT d::text, c::text, c IS NULL FROM d LEFT JOIN c ON c.id = d.id + 5",
    "SELECT count(DISTINCT a.ctid), count(DISTINCT b.tableoid) FROM a JOIN b USING (id)",
    "SELECT a.arrival, generate_series(1, b.tiny) FROM a JOIN b USING (id)",
    "SELECT a.arrival FROM a JOIN b ON md5(a.url) = md5(b.url) AND a.word ~ b.code",
    "SELECT a.arrival FROM a JOIN d ON a.id = ANY (ARRAY[d.id, d.i2])",
    "SELECT a.arrival FROM a JOIN d ON (a.id, a.tiny) = (d.id, d.tiny)",
    "SELECT arrival FROM b WHERE (tiny, tenant) NOT IN (SELECT tiny, tenant FROM d)",
    "SELECT b.id, a.arrival FROM b JOIN a USING (id) WHERE b.id = 300",
    "SELECT count(*) FROM a JOIN b USING (id) WHERE now() < '2000-01-01'",
    "SELECT count(*) FROM a TABLESAMPLE BERNOULLI (100) JOIN b USING (id)",
    "SELECT d.id, n FROM d LEFT JOIN LATERAL generate_series(1, d.tiny) n ON true",
    """WITH RECURSIVE walk (id, depth) AS (SELECT id, 0 FROM d UNION ALL
       SELECT a.i2, depth + 1 FROM walk JOIN a USING (id) JOIN b USING (id) WHERE depth < 4)
       SELECT * FROM walk""",
    # No error comes from a row that the join leaves out, or from the NULLs that it adds.
    "SELECT 10 / a.tiny FROM a JOIN (SELECT DISTINCT tenant FROM d) d ON a.tiny = d.tenant",
    "SELECT sum(10 / b.tiny) FROM a LEFT JOIN b ON a.id = b.id AND b.tiny <> 0",
    "SELECT a.word::int FROM a JOIN (VALUES ('12'), ('-7')) v (word) USING (word)",
    "SELECT a.id FROM a JOIN b USING (id) WHERE CASE WHEN b.tiny <> 0 THEN a.id / b.tiny > 9 END",
    "SELECT a.id FROM a JOIN b ON a.id = b.id AND 1 / (a.id + b.id - 2 * a.id + 1) = 1",
    "SELECT a.id FROM a JOIN b ON a.id = b.id + 0 / (b.id - 1)",
    "SELECT b.id FROM b JOIN a ON b.id = a.id + 0 / (a.arrival % 13 - 5)",
]

RESCANS = [
    """SELECT d.id, s.* FROM d, LATERAL (SELECT count(*), sum(b.price) FROM a JOIN b USING (id)
       WHERE a.tiny = d.tiny OFFSET 0) s""",
    """SELECT d.id, s.* FROM d, LATERAL (SELECT count(*), sum(a.price) FROM a JOIN b USING (id)
       WHERE b.tiny = d.tiny OFFSET 0) s""",
    """SELECT n, s.* FROM generate_series(0, 4) n, LATERAL (SELECT b.id, g.id FROM b
       FULL JOIN g ON b.id = g.id + n AND b.tiny < n OFFSET 0) s""",
    """SELECT d.id, s.* FROM d LEFT JOIN LATERAL (SELECT a.arrival FROM a JOIN c USING (id)
       WHERE a.tenant = d.tenant ORDER BY a.price, 1 LIMIT 2) s ON true""",
    """SELECT n, s.* FROM generate_series(0, 1600, 200) n, LATERAL (SELECT count(*), max(r.price)
       FROM r JOIN c USING (i2) WHERE r.id BETWEEN n AND n + 150 OFFSET 0) s""",
    """SELECT n FROM generate_series(-6, 6) n
       WHERE EXISTS (SELECT FROM a JOIN b USING (id) WHERE a.tiny + b.tiny = 2 * n OFFSET 0)""",
]

FOREIGN = [
    "SELECT a.arrival, f.word FROM a JOIN {0} f USING (id)",
    "SELECT f.word, count(*), sum(r.price) FROM {0} f FULL JOIN r USING (id) GROUP BY 1",
    "SELECT arrival FROM b WHERE NOT EXISTS (SELECT FROM {0} f WHERE f.id = b.id AND word > 'a')",
]

CHANGES = [
    "UPDATE t SET price = t.price + b.price FROM b WHERE t.id = b.id AND b.tiny > 0",
    "UPDATE t SET tiny = s.n FROM (SELECT id, count(*) n FROM a JOIN c USING (id) GROUP BY 1) s "
    "WHERE t.id = s.id",
    "UPDATE t SET word = 'met' FROM a WHERE t.i2 = a.i2 AND a.flag",
    "UPDATE t SET i4 = (SELECT count(*) FROM g WHERE g.day = t.day) WHERE id < 300",
    "DELETE FROM t USING c, r WHERE t.id = c.id AND c.i2 = r.i2",
    "DELETE FROM t WHERE NOT EXISTS (SELECT FROM l WHERE l.i2 = t.i2)",
    "MERGE INTO t USING (SELECT b.id, g.price FROM b JOIN g USING (id)) s ON t.id = s.id "
    "WHEN MATCHED THEN UPDATE SET price = s.price WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)",
    "INSERT INTO t SELECT a.* FROM a JOIN d USING (tiny, tenant)",
    "INSERT INTO t SELECT x.* FROM t x JOIN t y ON x.id = y.id + 1 AND x.i2 = y.i2",
    "INSERT INTO t (id, i4, price) SELECT id, c.tiny, c.ratio * 1.005 "
    "FROM b LEFT JOIN c USING (id) WHERE c.ratio IS NULL OR abs(c.ratio) < 100",
]

PREPARED = """PREPARE query (int, int8, text) AS SELECT l.tenant, count(*), sum(r.price)
              FROM r JOIN l USING (i2) LEFT JOIN b ON b.id = r.id AND b.word = $3
              WHERE l.tenant >= $1 AND r.id < $2 AND b.id IS NULL GROUP BY 1"""
ARGUMENTS = ["1, 9999, 'a'", "5, 1100, 'ab'", "NULL, 50, ''", "4, 1250, NULL", "9, 0, 'a'"]
LISTING = "SELECT a.arrival, c.arrival FROM a LEFT JOIN c USING (i2)"


def create_keys(twin: Twin) -> None:
    """Holds each value and NULL at least twice, in a segment and in a small run."""
    twin.run(CREATE_CASELESS_COLLATION)
    columns = ", ".join(f"{name} {definition}" for name, (definition, _) in KEYS.items())
    twin.create(Table(f"n int, {columns}", name="keys"))
    for rows in (range(25), range(25, 50)):
        for n in rows:
            cells = [[*(f"'{value}'" for value in values), "NULL"] for _, values in KEYS.values()]
            row = ", ".join(choices[n % len(choices)] for choices in cells)
            twin.run(f"INSERT INTO keys VALUES ({n}, {row})")
        if rows.start == 0:
            twin.compact("keys")


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    related.create(twin)
    create_keys(twin)
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


@pytest.fixture
def writer(loaded: Workspace) -> Iterator[Twin]:
    """Has a table t of its own."""
    twin = loaded.twin()
    twin.create(Table("LIKE shape", key="id"))
    twin.run("INSERT INTO t SELECT * FROM a WHERE id <= 1400")
    yield twin
    loaded.cluster.close_sessions()
    loaded.twin().run("DROP TABLE t")


@pytest.fixture(params=["file_fdw", "postgres_fdw"])
def foreign_table(request: pytest.FixtureRequest, reader: Twin, loaded: Workspace) -> str:
    """Rows of h, from a file in this server's directory or through this server's socket."""
    wrapper, directory = request.param, loaded.cluster.directory
    if not reader.heap.rows(f"SELECT FROM pg_available_extensions WHERE name = '{wrapper}'"):
        pytest.skip(f"{wrapper} is not installed")
    # Dropping the schema drops the extension, and its server with it.
    reader.doric.run(f"CREATE EXTENSION IF NOT EXISTS {wrapper} SCHEMA {loaded.schema}")
    server = f"CREATE SERVER IF NOT EXISTS {wrapper}_server FOREIGN DATA WRAPPER {wrapper}"
    if wrapper == "file_fdw":
        reader.doric.run(server, f"COPY h (id, word) TO '{directory}/h.txt'")
        options = f"filename '{directory}/h.txt'"
    else:
        reader.doric.run(
            f"{server} OPTIONS (host '{directory}', port '5432', dbname '{loaded.database}')",
            f"""CREATE USER MAPPING IF NOT EXISTS FOR postgres SERVER {wrapper}_server
                OPTIONS (user 'postgres')""",
        )
        options = f"schema_name '{loaded.oracle_schema}', table_name 'h'"
    reader.run(
        f"""CREATE FOREIGN TABLE IF NOT EXISTS {wrapper}_h (id int8, word text)
            SERVER {wrapper}_server OPTIONS ({options})"""
    )
    return f"{wrapper}_h"


def joins_on_keys(left: str, right: str) -> list[str]:
    on = f"x.{left} = y.{right}"
    return [
        f"SELECT x.n, x.{left}, y.n, y.{right} FROM keys x JOIN keys y ON {on}",
        f"SELECT x.n, y.n FROM keys x JOIN keys y ON {on} AND x.flag = y.flag WHERE y.n % 3 = 0",
        f"SELECT x.n FROM keys x WHERE NOT EXISTS (SELECT FROM keys y WHERE {on} AND y.n < 4)",
        f"SELECT x.n, y.n FROM keys x LEFT JOIN keys y ON {on}",
    ]


def joins_of_every_kind(x: str, y: str, on: str) -> list[str]:
    return [kind.format(x=x, y=y, on=on) for kind in KINDS]


@pytest.mark.parametrize(("left", "right"), PLAIN_PAIRS + UNUSUAL_PAIRS)
def test_key_types(reader: Twin, left: str, right: str) -> None:
    for query in joins_on_keys(left, right):
        assert_same_answer(reader, query)


@pytest.mark.parametrize(("left", "right"), PLAIN_PAIRS)
def test_key_types_are_vectorised(reader: Twin, left: str, right: str) -> None:
    for query in joins_on_keys(left, right):
        assert_vectorised(reader.doric, query, plan.JOIN)


@pytest.mark.parametrize(("x", "y", "on"), SIDES)
def test_every_kind(reader: Twin, x: str, y: str, on: str) -> None:
    for query in joins_of_every_kind(x, y, on):
        assert_same_answer(reader, query)


@pytest.mark.parametrize(("x", "y", "on"), SIDES)
def test_every_kind_is_vectorised(reader: Twin, x: str, y: str, on: str) -> None:
    for query in joins_of_every_kind(x, y, on):
        assert_vectorised(reader.doric, query, plan.JOIN)


@each_query(SHAPES, UNUSUAL_SHAPES, RESCANS)
def test_shapes(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


@each_query(SHAPES)
def test_shapes_are_vectorised(reader: Twin, query: str) -> None:
    assert_vectorised(reader.doric, query, plan.JOIN)


@each_query(RESCANS)
def test_rescanned_joins_are_vectorised(reader: Twin, query: str) -> None:
    shown = reader.doric.plan(query, analyze=True)
    shown.assert_has(plan.JOIN)
    assert plan.NOT_VECTORIZED not in shown


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT a.id / b.tiny FROM a JOIN b USING (id)", sqlstate.DIVISION_BY_ZERO),
        ("SELECT 1 FROM a JOIN b ON a.id = b.id / b.tiny", sqlstate.DIVISION_BY_ZERO),
        ("SELECT 1 FROM a JOIN b ON a.id = b.id AND a.id / b.tiny > 0", sqlstate.DIVISION_BY_ZERO),
        ("SELECT sum(a.i8 * b.i8) FROM a JOIN b USING (id)", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT 1 FROM d FULL JOIN g ON d.id < g.id", sqlstate.FEATURE_NOT_SUPPORTED),
    ],
)
def test_errors_are_postgresqls(reader: Twin, query: str, expected: str) -> None:
    assert_same_error(reader, query, expected)


def test_foreign_tables(reader: Twin, foreign_table: str) -> None:
    for query in FOREIGN:
        assert_same_answer(reader, query.format(foreign_table))


def test_joins_with_foreign_tables_are_vectorised(reader: Twin, foreign_table: str) -> None:
    for query in FOREIGN:
        assert_vectorised(reader.doric, query.format(foreign_table), plan.JOIN)


def test_other_joins_are_left_to_postgresql(reader: Twin) -> None:
    assert plan.ANY_DORIC_NODE not in reader.doric.plan("SELECT * FROM h x JOIN h y USING (id)")
    with reader.doric.using(ROW_EXECUTOR):
        assert plan.ANY_DORIC_NODE not in reader.doric.plan(LISTING)


def test_parallel_workers_give_each_row_once(reader: Twin) -> None:
    reader.doric.configure(EAGER_PARALLELISM)
    assert_same_answer(reader, "SELECT r.arrival, h.arrival FROM r FULL JOIN h USING (id)")


def test_partitionwise_plans(reader: Twin) -> None:
    reader.run("SET enable_partitionwise_join = on", "SET enable_partitionwise_aggregate = on")
    assert_same_answer(reader, "SELECT id, count(*) FROM r x FULL JOIN r y USING (id) GROUP BY 1")
    assert_same_answer(reader, "SELECT x.id, y.id FROM l x LEFT JOIN l y USING (tenant, i2)")


def test_a_volatile_condition_runs_once_a_pair(reader: Twin) -> None:
    reader.run("CREATE TEMPORARY SEQUENCE calls")
    reader.assert_same(
        "SELECT count(*) FROM a JOIN b USING (id) WHERE nextval('calls') + a.id + b.arrival > 0"
    )
    reader.assert_same("SELECT last_value FROM calls")


def test_a_generic_plan_follows_its_parameters(reader: Twin) -> None:
    reader.run("SET plan_cache_mode = force_generic_plan", PREPARED)
    for arguments in ARGUMENTS:
        assert_same_answer(reader, f"EXECUTE query ({arguments})")


def test_a_generic_plan_is_vectorised(reader: Twin) -> None:
    reader.run("SET plan_cache_mode = force_generic_plan", PREPARED)
    for arguments in ARGUMENTS:
        assert_vectorised(reader.doric, f"EXECUTE query ({arguments})", plan.JOIN, plan.AGGREGATE)


def test_pruned_partitions_are_not_in_the_plan(reader: Twin) -> None:
    shown = reader.doric.plan("SELECT count(*) FROM r JOIN c USING (i2) WHERE r.id < 1000")
    assert "r_reversed" not in shown
    assert "r_heap" not in shown


def test_a_cached_plan_sees_changes_to_either_side(writer: Twin) -> None:
    writer.run("PREPARE query AS SELECT count(*), sum(y.i4) FROM t x JOIN t y ON x.id = y.i2")
    for statement in (*CHANGES[-3:-1], "BEGIN", "DELETE FROM t WHERE flag", "TRUNCATE t", "ABORT"):
        writer.assert_same("EXECUTE query")
        writer.run(statement)
    writer.assert_same("EXECUTE query")


def test_a_cached_plan_checks_privileges_on_every_input(reader: Twin, loaded: Workspace) -> None:
    role = f"{loaded.schema}_joiner"
    reader.doric.run(
        "BEGIN",
        f"CREATE ROLE {role}",
        f"GRANT USAGE ON SCHEMA {loaded.schema} TO {role}",
        f"GRANT SELECT ON a, c TO {role}",
        f"SET ROLE {role}",
        f"PREPARE query AS {LISTING}",
        "EXECUTE query",
        "RESET ROLE",
        f"REVOKE SELECT ON c FROM {role}",
        f"SET ROLE {role}",
    )
    reader.doric.assert_fails("EXECUTE query", sqlstate.INSUFFICIENT_PRIVILEGE)


def test_changes_through_joins(writer: Twin) -> None:
    writer.assert_same_change(*CHANGES)
    writer.assert_same("DELETE FROM t USING b WHERE t.id = b.id RETURNING t.arrival, b.word")
    writer.assert_intact()


def test_create_table_as_a_join(writer: Twin) -> None:
    query = "SELECT a.*, b.price * a.tiny AS product FROM a LEFT JOIN b USING (id)"
    writer.run("DROP TABLE t")
    writer.heap.run(f"CREATE TABLE t AS {query}")
    writer.doric.run(f"CREATE TABLE t USING doric WITH (duplicate_key = 'day') AS {query}")
    writer.assert_intact()


def test_the_source_of_a_load_is_vectorised(writer: Twin) -> None:
    query = "SELECT a.* FROM a JOIN b USING (id)"
    assert_vectorised(writer.doric, f"INSERT INTO t {query}", plan.JOIN)
    assert_vectorised(writer.doric, f"CREATE TEMPORARY TABLE u USING doric AS {query}", plan.JOIN)


def test_for_update_locks_just_the_joined_rows(writer: Twin, loaded: Workspace) -> None:
    writer.run("BEGIN")
    writer.assert_same("SELECT t.arrival, b.word FROM t JOIN b USING (id) FOR UPDATE OF t")
    other = loaded.twin()
    other.assert_same("SELECT arrival FROM t FOR UPDATE SKIP LOCKED")
    other.assert_same("SELECT id FROM b FOR UPDATE NOWAIT")


def test_interleaved_cursors_keep_their_snapshots(writer: Twin) -> None:
    query = "SELECT t.arrival, c.arrival FROM t LEFT JOIN c USING (i2)"
    session, expected, fetched = writer.doric, {}, {}
    writer.run("BEGIN")
    for name in ("early", "late"):
        expected[name] = writer.heap.rows(query)
        session.run(f"DECLARE {name} CURSOR WITH HOLD FOR {query}")
        fetched[name] = session.rows(f"FETCH 1500 {name}")
        writer.run(f"DELETE FROM t WHERE id % {len(name)} = 0")
    fetched["early"] += session.rows("FETCH 7 early")
    writer.run("COMMIT")
    for name, rows in fetched.items():
        rows += session.rows(f"FETCH ALL {name}")
        assert sorted(rows, key=str) == sorted(expected[name], key=str)


@each_query(
    [
        LISTING,
        f"{LISTING} ORDER BY 2, 1",
        "SELECT arrival, rank() OVER (PARTITION BY tenant ORDER BY i2) FROM a",
        "SELECT tenant, i2, count(*) FROM r GROUP BY ROLLUP (1, 2)",
    ]
)
def test_a_scroll_cursor_revisits_the_same_rows(reader: Twin, query: str) -> None:
    session = reader.doric
    session.run("BEGIN", f"DECLARE scroller SCROLL CURSOR FOR {query}")
    rows = session.rows("FETCH ALL scroller")
    assert sorted(rows, key=str) == sorted(reader.heap.rows(query), key=str)
    assert session.rows("FETCH BACKWARD ALL scroller") == rows[::-1]
    assert session.rows("FETCH ABSOLUTE 1100 scroller") == [rows[1099]]
    assert session.rows("FETCH RELATIVE -1000 scroller") == [rows[99]]


def test_limit_without_an_order_gives_that_many_joined_rows(reader: Twin) -> None:
    chosen = reader.doric.rows(f"{LISTING} LIMIT 1100 OFFSET 10")
    assert len(set(chosen)) == len(chosen) == 1100
    assert set(chosen) <= set(reader.heap.rows(LISTING))
