"""COPY TO gives the bytes, and the messages, that it gives for a heap table."""

import struct
from collections.abc import Iterator

import psycopg
import pytest

from harness.cluster import Cluster
from harness.constants import ROW_EXECUTOR
from harness.exporting import IN_BATCHES, listening, messages
from harness.samples import SAMPLES, sample_of, user_defined_types
from harness.seed import seeded
from harness.session import Session
from harness.sqlstate import (
    DISK_FULL,
    EXTERNAL_ROUTINE_EXCEPTION,
    INSUFFICIENT_PRIVILEGE,
    SERIALIZATION_FAILURE,
)
from harness.twin import Twin
from harness.waiting import wait_until
from harness.workspace import Workspace

AWKWARD = [
    "",
    "\\.",
    "\\N",
    "NULL",
    "t",
    "a,b",
    'say "é"',
    "'",
    "\b\f\n\r\t\v\x01\x1f",
    "\\",
    "|-:",
]
OPTIONS = [
    "FORMAT text",
    "FORMAT text, HEADER, DELIMITER '-', NULL 'NULL'",
    "FORMAT text, DELIMITER E'\\x01', NULL ''",
    "FORMAT csv",
    "FORMAT csv, HEADER, NULL 't', QUOTE '''', ESCAPE '\\'",
    "FORMAT csv, DELIMITER '0', QUOTE ':', NULL '\\N'",
    "FORMAT csv, FORCE_QUOTE *",
    "FORMAT csv, FORCE_QUOTE (k, c3)",
    "FORMAT binary",
]
SETTINGS = [
    {"DateStyle": "German", "IntervalStyle": "iso_8601", "bytea_output": "escape"},
    {"DateStyle": "SQL, DMY", "TimeZone": "Asia/Kolkata", "extra_float_digits": "0"},
    {"DateStyle": "ISO, DMY", "TimeZone": "America/St_Johns", "extra_float_digits": "3"},
    {"extra_float_digits": "-3", "doric.threads": "1", "client_encoding": "SQL_ASCII"},
]


@pytest.fixture(scope="module")
def typed(cluster: Cluster, module_workspace: Workspace) -> Iterator[Workspace]:
    """Every type, in a segment and in small runs, with deleted rows."""
    with user_defined_types(cluster):
        twin = module_workspace.twin()
        types = [name for name in SAMPLES if name != "aclitem"]
        create(twin, "k int, " + ", ".join(f"c{n} {name}" for n, name in enumerate(types)))
        values = ", ".join(map(sample_of, types))
        for first, last in [(1, 1100), (1101, 1120)]:
            twin.run(f"INSERT INTO t SELECT k, {values} FROM generate_series({first}, {last}) k")
        twin.run("DELETE FROM t WHERE k % 7 = 0")
        yield module_workspace


def create(twin: Twin, columns: str) -> None:
    twin.doric.run(f"CREATE TABLE t ({columns}) USING doric")
    twin.heap.run(f"CREATE TABLE t ({columns})")


def assert_same(
    twin: Twin, options: str = "FORMAT text", source: str = "t", *, in_batches: bool = True
) -> None:
    with listening(twin.doric) as heard:
        found = messages(twin.doric, source, options)
    expected = messages(twin.heap, source, options)
    # Heap puts a row wherever it fits, so only the first is sure to keep its place.
    for own, theirs in zip(sorted(found), sorted(expected), strict=True):
        assert own == theirs, options
    assert found[0] == expected[0]
    assert any(IN_BATCHES in notice for notice in heard) == in_batches


@pytest.mark.parametrize("options", OPTIONS)
def test_every_type_under_options(typed: Workspace, options: str) -> None:
    assert_same(typed.twin(), options)


@pytest.mark.parametrize("settings", SETTINGS)
def test_every_type_under_settings(typed: Workspace, settings: dict[str, str]) -> None:
    twin = typed.twin()
    twin.doric.configure(settings)
    twin.heap.configure(settings)
    for options in ("FORMAT text", "FORMAT csv", "FORMAT binary"):
        assert_same(twin, options)


def test_awkward_text(twin: Twin) -> None:
    create(twin, 'k text, "c3" text, "a,""b" text')
    random = seeded("awkward")
    longer = ["x" * random.randrange(40) + own + "y" * random.randrange(40) for own in AWKWARD * 9]
    for session in (twin.doric, twin.heap):
        insert = "INSERT INTO t SELECT a, b, a || b FROM unnest(%s::text[]) a, unnest(%s::text[]) b"
        session.connection.execute(insert, [AWKWARD + longer, [None, *AWKWARD]])
    for options in OPTIONS:
        assert_same(twin, options)
    for options in OPTIONS[:6]:
        assert_same(twin, options, "t (c3)")


def test_other_encodings(twin: Twin) -> None:
    create(twin, "k int, s text")
    twin.run("INSERT INTO t VALUES (1, '表\\,ソ'), (2, NULL)")
    assert_same(twin, "FORMAT csv, ENCODING 'SJIS', NULL '能'", in_batches=False)
    twin.run("SET client_encoding = 'EUC_JP'")
    assert_same(twin, in_batches=False)
    assert_same(twin, "ENCODING 'UTF8'")
    assert_same(twin, "FORMAT binary, ENCODING 'UTF8'")


@pytest.mark.parametrize(("type_name", "code", "bits"), [("float4", "f", 24), ("float8", "d", 53)])
def test_random_floats(twin: Twin, type_name: str, code: str, bits: int) -> None:
    random, size = seeded("floats", type_name), struct.calcsize(code)
    anything = [struct.unpack(code, random.randbytes(size))[0] for _ in range(20_000)]
    short = [float(f"{random.randrange(999)}e{random.randrange(-30, 30)}") for _ in range(20_000)]
    near = [random.uniform(-1, 1) * 2 ** random.randrange(-20, bits + 9) for _ in range(20_000)]
    values = anything + short + near + [2.0**power for power in range(-100, 100)]
    create(twin, f"small {type_name}, large {type_name}")
    insert = f"""INSERT INTO t SELECT CASE WHEN abs(v) < 2 ^ {bits} THEN v END, v
                 FROM unnest(%s::float8[]::{type_name}[]) v"""
    for session in (twin.doric, twin.heap):
        session.connection.execute(insert, [values])
    assert_same(twin)


@pytest.mark.parametrize(
    "zone", ["Europe/Amsterdam", "Australia/Lord_Howe", "America/Caracas", "<+>-150:30"]
)
def test_random_times_and_decimals(twin: Twin, zone: str) -> None:
    create(twin, "i timestamptz, l timestamp, d date, c time, n numeric(18, 7), w numeric")
    twin.run(
        f"SELECT setseed({seeded('times', zone).random()})",
        """INSERT INTO t SELECT v, v, v, v::time, n, n * 1000000
           FROM (SELECT '2000-01-01'::timestamptz + round(
                            (random() * 10 ^ random(0, 13) - random() * 10 ^ random(0, 11))::numeric
                            * 0.9, random(0, 6)) * interval '1 s',
                        round(random(-0.5, 0.500000001) * 10.0 ^ random(-7, 11), random(0, 9))
                 FROM generate_series(1, 20000)) r (v, n)""",
        "INSERT INTO t (i) VALUES ('4714-11-24 00:00+00 BC'), ('294276-12-31 23:59:59+00')",
        f"SET TimeZone = '{zone}'",
    )
    assert_same(twin)


def test_many_rows_keep_their_order(twin: Twin, cluster: Cluster) -> None:
    create(twin, "k int, note text, tags int[]")
    twin.run(
        """INSERT INTO t SELECT k, repeat(md5(k::text), 4), ARRAY[k % 5]
           FROM generate_series(1, 200000) k"""
    )
    expected = twin.heap.copy_out("(SELECT * FROM t ORDER BY k)")
    path = cluster.directory / "rows.txt"
    for destination in (f"'{path}'", f"PROGRAM 'cat > {path}'"):
        assert twin.doric.connection.execute(f"COPY t TO {destination}").rowcount == 200_000
        assert path.read_bytes() == expected
        path.unlink()
    twin.assert_both_fail("COPY t TO PROGRAM 'exit 3'", EXTERNAL_ROUTINE_EXCEPTION)
    twin.assert_both_fail("COPY t TO '/dev/full'", DISK_FULL)


def test_changed_and_unusual_columns(twin: Twin) -> None:
    create(twin, "k int, gone text, g int GENERATED ALWAYS AS (k * 2) STORED, v int")
    assert_same(twin, "FORMAT binary")
    twin.run(
        "INSERT INTO t SELECT generate_series(1, 2000)",
        "ALTER TABLE t DROP gone, ADD later text DEFAULT 'x', ADD h int GENERATED ALWAYS AS (k)",
        "CREATE TABLE child () INHERITS (t)",
        "INSERT INTO child VALUES (0)",
    )
    assert_same(twin, "FORMAT csv, HEADER")
    assert_same(twin, source="t (later, k)")
    for mistake in ("t (g) TO STDOUT", "t (k, k) TO STDOUT", "t TO STDOUT (HEADER match)"):
        assert twin.doric.failure(f"COPY {mistake}") == twin.heap.failure(f"COPY {mistake}")
    for column in ("v", "missing"):
        mistake = f"COPY t (k) TO STDOUT (FORMAT csv, FORCE_QUOTE ({column}))"
        assert twin.doric.failure(mistake) == twin.heap.failure(mistake)
    twin.run("ALTER TABLE t DROP g, DROP h, DROP k, DROP v, DROP later")
    assert_same(twin)
    with twin.doric.using(ROW_EXECUTOR):
        assert_same(twin, in_batches=False)


def test_queries(twin: Twin) -> None:
    create(twin, "k int, n numeric(6, 2)")
    twin.run("INSERT INTO t SELECT k, k / 7.0 FROM generate_series(1, 5000) k")
    assert_same(twin, source="(SELECT k + 1, n * 2, 'x' || k FROM t WHERE k > 10)")
    assert_same(twin, source="(SELECT sum(n), avg(n) FROM t GROUP BY k % 9 ORDER BY k % 9 DESC)")
    assert_same(twin, source="(DELETE FROM t WHERE k = 3 RETURNING *)", in_batches=False)


def test_privileges_and_row_security(twin: Twin, role: str) -> None:
    create(twin, "k int, secret text")
    twin.run(
        "INSERT INTO t SELECT k, 'hidden' FROM generate_series(1, 2000) k",
        f"GRANT SELECT (k) ON t TO {role}",
        f"SET ROLE {role}",
    )
    assert_same(twin, source="t (k)")
    for statement in ("t TO STDOUT", "t (k) TO '/dev/null'", "t (k) TO PROGRAM 'true'"):
        twin.assert_both_fail(f"COPY {statement}", INSUFFICIENT_PRIVILEGE)
    twin.run(
        "RESET ROLE",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY few ON t USING (k < 10)",
        f"SET ROLE {role}",
    )
    assert_same(twin, source="t (k)")
    twin.run("SET row_security = off")
    twin.assert_both_fail("COPY t (k) TO STDOUT", INSUFFICIENT_PRIVILEGE)


def test_snapshots_and_predicate_locks(workspace: Workspace, session: Session) -> None:
    other = workspace.connect()
    session.run("CREATE TABLE t (k int) USING doric", "INSERT INTO t VALUES (1)")
    for own in (session, other):
        own.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        assert own.copy_out("t") == b"1\n"
    session.run("INSERT INTO t VALUES (2)")
    other.run("INSERT INTO t VALUES (3)", "COMMIT")
    session.assert_fails("COMMIT", SERIALIZATION_FAILURE)

    session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "SELECT 1")
    other.run("DELETE FROM t")
    with listening(session) as heard:
        assert session.copy_out("t") == b"1\n3\n"
    assert f"{IN_BATCHES} 2 rows in batches" in heard


def test_progress_and_cancelling(workspace: Workspace, session: Session) -> None:
    observer = workspace.connect()
    session.run(
        "CREATE TABLE t USING doric AS SELECT k, repeat('x', 300) FROM generate_series(1, 200000) k"
    )
    progress = f"""SELECT relid::regclass::text, command, type FROM pg_stat_progress_copy
                   WHERE pid = {session.pid} AND bytes_processed > 0 AND tuples_processed > 0"""
    with (
        pytest.raises(psycopg.errors.QueryCanceled),
        session.connection.cursor().copy("COPY t TO STDOUT") as copy,
    ):
        for _ in range(5000):
            copy.read()
        wait_until(lambda: observer.rows(progress), "the COPY shows its progress")
        assert observer.rows(progress) == [("t", "COPY TO", "PIPE")]
        observer.run(f"SELECT pg_cancel_backend({session.pid})")
        list(copy)
    assert session.value("SELECT count(*) FROM t") == 200_000


def test_temporary_tables_and_materialized_views(twin: Twin) -> None:
    twin.doric.run("SET default_table_access_method = doric")
    twin.run(
        'CREATE TEMP TABLE "T ""1" AS SELECT generate_series(1, 5) "select"',
        "CREATE MATERIALIZED VIEW t AS SELECT generate_series(1, 5) k WITH NO DATA",
    )
    assert_same(twin, source='"T ""1"')
    assert twin.doric.failure("COPY t TO STDOUT") == twin.heap.failure("COPY t TO STDOUT")
    twin.run("REFRESH MATERIALIZED VIEW t")
    assert_same(twin)
