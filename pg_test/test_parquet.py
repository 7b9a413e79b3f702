"""COPY with FORMAT parquet, beside pyarrow and DuckDB."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import duckdb
import psycopg
import pyarrow as pa
import pytest

from harness import sqlstate
from harness.cluster import Cluster
from harness.constants import ROW_EXECUTOR, TINY_MEMORY
from harness.exporting import IN_BATCHES, listening
from harness.parquet import export, file_of, load, read, refusal
from harness.samples import SAMPLES, sample_of, user_defined_types
from harness.seed import ROUNDS, seeded
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin

NUMBER, TIME = sqlstate.NUMERIC_VALUE_OUT_OF_RANGE, sqlstate.DATETIME_FIELD_OVERFLOW
TOO_LONG, BAD_TEXT = sqlstate.STRING_DATA_RIGHT_TRUNCATION, sqlstate.CHARACTER_NOT_IN_REPERTOIRE
WRONG_TYPE = sqlstate.DATATYPE_MISMATCH

NOON = datetime(2024, 2, 29, 12, 0, 1, 250)
# A type, a value, and the type that pyarrow must find.
WRITTEN: list[tuple[str, Any, Any]] = [
    ("bool", True, pa.bool_()),
    ("int2", -32768, pa.int16()),
    ("int4", -7, pa.int32()),
    ("int8", 2**63 - 1, pa.int64()),
    ("float4", 1.5, pa.float32()),
    ("float8", -0.1, pa.float64()),
    ("numeric(9,2)", Decimal("-1234567.80"), pa.decimal128(9, 2)),
    ("numeric(18,0)", Decimal(10**18 - 1), pa.decimal128(18, 0)),
    ("numeric(38,9)", Decimal("-" + "9" * 29 + ".000000001"), pa.decimal128(38, 9)),
    ("date", date(1969, 12, 31), pa.date32()),
    ("time", NOON.time(), pa.time64("us")),
    ("timestamp", NOON, pa.timestamp("us")),
    ("timestamptz", NOON.replace(tzinfo=UTC), pa.timestamp("us", "UTC")),
    ("varchar(9)", "日本語", pa.string()),
    ("bytea", b"\0\xff", pa.binary()),
    ("uuid", UUID(int=2**127 + 5), pa.uuid()),
    ("jsonb", '{"a": [1.0]}', pa.json_()),
    ("int4[]", [1, None], pa.list_(pa.int32())),
    ("text[]", [], pa.list_(pa.string())),
    ("public.mood[]", ["glad"], pa.list_(pa.string())),
    ("interval", "1 mon -1 days", pa.string()),
    ("numeric", "1.10", pa.string()),
]
# A value in a file, a column's type, and the text that it then has.
HELD: list[tuple[Any, Any, str, str]] = [
    (pa.uint32(), 2**32 - 1, "int8", "4294967295"),
    (pa.uint64(), 2**64 - 1, "numeric", "18446744073709551615"),
    (pa.int8(), -128, "numeric(5,2)", "-128.00"),
    (pa.int64(), 2**53, "float8", "9.007199254740992e+15"),
    (pa.int64(), 7, "text", "7"),
    (pa.int64(), 7, "public.positive", "7"),
    (pa.float64(), -3.0, "int2", "-3"),
    (pa.float64(), 0.5, "float4", "0.5"),
    (pa.float64(), 0.1, "numeric(3,1)", "0.1"),
    (pa.float16(), 0.25, "float4", "0.25"),
    (pa.decimal128(9, 3), Decimal("1.5"), "numeric(2,1)", "1.5"),
    (pa.decimal128(9, 3), Decimal("0.1"), "float8", "0.1"),
    (pa.decimal256(76, 2), Decimal(-(10**70)), "numeric", f"-{10**70}.00"),
    (pa.decimal256(76, 60), Decimal("1.5"), "public.cents", "1.50"),
    (pa.timestamp("ns"), -1000, "timestamp", "1969-12-31 23:59:59.999999"),
    (pa.timestamp("ns"), 1, "text", "1970-01-01 00:00:00.000000001"),
    (pa.timestamp("ms"), 0, "timestamptz", "1970-01-01 00:00:00+09"),
    (pa.timestamp("ms", "UTC"), 0, "timestamp(0)", "1970-01-01 09:00:00"),
    (pa.timestamp("ns"), 0, "date", "1970-01-01"),
    (pa.date32(), -719_163, "timestamp", "0001-12-31 00:00:00 BC"),
    (pa.time32("ms"), 1, "time(3)", "00:00:00.001"),
    (pa.binary(), "é".encode(), "char(3)", "é  "),
    (pa.binary(16), bytes(16), "uuid", str(UUID(int=0))),
    (pa.string(), "ééé", "varchar(3)", "ééé"),
    (pa.string(), " 12 ", "int4", "12"),
    (pa.string(), "sad", "public.mood", "sad"),
    (pa.string(), '{"b":1}', "jsonb", '{"b": 1}'),
    (pa.list_(pa.string()), ['"\\', "NULL", None], "text[]", r'{"\"\\","NULL",NULL}'),
    (pa.list_(pa.list_(pa.int8())), [[1, 2], [3, None]], "int8[]", "{{1,2},{3,NULL}}"),
    (pa.list_(pa.timestamp("s", "UTC")), [0], "timestamptz[]", '{"1970-01-01 09:00:00+09"}'),
    (pa.list_(pa.binary()), [b"\0"], "bytea[]", r'{"\\x00"}'),
    (pa.list_(pa.string()), ["1,1,0,0"] * 2, "box[]", "{(1,1),(0,0);(1,1),(0,0)}"),
    (pa.map_(pa.int8(), pa.float64()), [(1, float("nan"))], "jsonb", '{"1": "NaN"}'),
    (
        pa.struct({'"': pa.list_(pa.date32()), "b": pa.struct({"c": pa.bool_()})}),
        {'"': [0, None], "b": None},
        "json",
        r'{"\"": ["1970-01-01", null], "b": null}',
    ),
]
# A value in a file, a column's type that would change it, and the error.
REFUSED: list[tuple[Any, Any, str, str]] = [
    (pa.uint32(), 2**31, "int4", NUMBER),
    (pa.uint64(), 2**63, "int8", NUMBER),
    (pa.int64(), 2**53 + 1, "float8", NUMBER),
    (pa.int32(), 1000, "numeric(5,2)", NUMBER),
    (pa.int32(), 150, "numeric(3,-2)", NUMBER),
    (pa.float64(), 0.1, "float4", NUMBER),
    (pa.float64(), 1.5, "int8", NUMBER),
    (pa.float64(), 2.0**63, "int8", NUMBER),
    (pa.float64(), float("nan"), "int8", NUMBER),
    (pa.float64(), 0.125, "numeric(5,2)", NUMBER),
    (pa.decimal128(9, 3), Decimal("1.001"), "numeric(9,2)", NUMBER),
    (pa.decimal128(9, 3), Decimal("1.001"), "numeric(30,2)", NUMBER),
    (pa.decimal128(38, 0), Decimal(10**30), "numeric(30,0)", NUMBER),
    (pa.decimal128(30, 20), Decimal("0.1000000000000000001"), "float8", NUMBER),
    (pa.string(), "1.005", "public.cents", NUMBER),
    (pa.timestamp("ns"), 1, "timestamp", TIME),
    (pa.timestamp("us"), 1, "timestamptz(3)", TIME),
    (pa.timestamp("ms"), 2**62, "timestamp", TIME),
    (pa.timestamp("ms"), 1, "date", TIME),
    (pa.date32(), -(2**30), "date", TIME),
    (pa.time64("ns"), 1, "time", TIME),
    (pa.string(), "2024-01-01 00:00:00.0000001", "timestamp", TIME),
    (pa.list_(pa.timestamp("ns")), [1], "timestamp[]", TIME),
    (pa.string(), "abc ", "varchar(3)", TOO_LONG),
    (pa.string(), "n" * 64, "name", TOO_LONG),
    (pa.list_(pa.string()), ["abcd"], "char(3)[]", TOO_LONG),
    (pa.binary(), b"\xc3(", "text", BAD_TEXT),
    (pa.string(), "a\0b", "text", BAD_TEXT),
    (pa.list_(pa.string()), ["\0"], "jsonb", BAD_TEXT),
    (pa.string(), "x", "int4", sqlstate.INVALID_TEXT_REPRESENTATION),
    (pa.int32(), 0, "public.positive", sqlstate.CHECK_VIOLATION),
    (pa.bool_(), True, "int4", WRONG_TYPE),
    (pa.duration("ms"), 1, "interval", WRONG_TYPE),
    (pa.int32(), 1, "int4[]", WRONG_TYPE),
    (pa.list_(pa.int32()), [1], "int4", WRONG_TYPE),
    (pa.list_(pa.list_(pa.int32())), [[]], "int4[]", WRONG_TYPE),
]
LAYOUTS: list[dict[str, Any]] = [
    *({"compression": name} for name in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")),
    {"compression": "gzip", "data_page_version": "2.0", "write_page_checksum": True},
    {"use_deprecated_int96_timestamps": True, "use_compliant_nested_type": False},
    *(
        {"use_dictionary": False, "compression": "none", "column_encoding": encodings}
        for encodings in (
            {"k": "DELTA_BINARY_PACKED", "s": "DELTA_BYTE_ARRAY"},
            {"k": "BYTE_STREAM_SPLIT", "s": "DELTA_LENGTH_BYTE_ARRAY"},
        )
    ),
]
MIXED = "k int, s text, at timestamp, nest jsonb"


@pytest.fixture(scope="module", autouse=True)
def _user_defined_types(cluster: Cluster) -> Iterator[None]:
    with user_defined_types(cluster):
        yield


def create(session: Session, columns: str) -> None:
    session.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t ({columns}) USING doric")


def mixed_rows(count: int) -> list[dict[str, Any]]:
    random = seeded("mixed")

    def maybe(value: Any) -> Any:
        return None if random.random() < 0.15 else value

    def nest() -> Any:
        members = range(random.randrange(4))
        return maybe([maybe({"a": maybe(n), "b": maybe([maybe("é")] * n)}) for n in members])

    return [
        {
            "k": k,
            "s": maybe(f"prefix {random.randrange(50) ** 4}"),
            "at": maybe(NOON + timedelta(days=random.randrange(-700_000, 700_000))),
            "nest": nest(),
        }
        for k in range(count)
    ]


@pytest.mark.parametrize("settings", [{}, ROW_EXECUTOR, {"DateStyle": "SQL, DMY"} | TINY_MEMORY])
def test_every_type_comes_back(session: Session, settings: dict[str, str]) -> None:
    create(session, "k int, " + ", ".join(f"c{n} {name}" for n, name in enumerate(SAMPLES)))
    values = ", ".join(map(sample_of, SAMPLES))
    session.run(f"INSERT INTO t SELECT k, {values} FROM generate_series(1, 1100) k")
    expected = session.copy_out("t")
    styles = {"IntervalStyle": "sql_standard", "extra_float_digits": "-5", "TimeZone": "Asia/Tokyo"}
    with session.using(settings | styles), listening(session) as heard:
        file = export(session)
    assert any(IN_BATCHES in notice for notice in heard) == (settings != ROW_EXECUTOR)
    session.run("TRUNCATE t")
    assert load(session, file) == 1100
    assert session.copy_out("t") == expected


@pytest.mark.parametrize("compression", ["snappy", "zstd", "lz4", "none"])
def test_others_read_what_we_write(session: Session, tmp_path: Path, compression: str) -> None:
    create(session, ", ".join(f"c{n} {own[0]}" for n, own in enumerate(WRITTEN)))
    values = [own[1] for own in WRITTEN]
    casts = ", ".join(f"%s::{own[0]}" for own in WRITTEN)
    session.connection.execute(f"INSERT INTO t VALUES ({casts})", values)
    session.run("INSERT INTO t DEFAULT VALUES")
    expected = session.copy_out("t")
    file = export(session, options=f", COMPRESSION {compression}")
    table = read(file)
    assert table.schema.types == [own[2] for own in WRITTEN]
    assert [column.to_pylist() for column in table.columns] == [[own, None] for own in values]

    ours, theirs = tmp_path / "ours.parquet", tmp_path / "theirs.parquet"
    ours.write_bytes(file)
    with duckdb.connect() as duck:
        duck.sql(f"COPY (FROM '{ours}') TO '{theirs}'")
    session.run("TRUNCATE t")
    load(session, theirs.read_bytes())
    assert session.copy_out("t") == expected


def test_what_parquet_lacks_is_written_as_text(session: Session) -> None:
    create(session, "n numeric(4,1), a int[], e numeric(4,1)[], c time, at timestamp, d date")
    session.run("INSERT INTO t VALUES (1, '{1}', '{1}', '1:00', '-infinity', 'infinity')")
    assert pa.string() not in read(export(session)).schema.types
    session.run("INSERT INTO t VALUES ('NaN', '{{1}}', '{1,NaN}', '24:00', '294276-01-01')")
    with listening(session) as heard:
        assert read(export(session)).schema.types == [pa.string()] * 5 + [pa.date32()]
    assert sum("is written as text" in notice for notice in heard) == 5
    for column in ("n", "a", "e", "c", "at"):
        with pytest.raises(psycopg.errors.DataException, match=f'row 2, column "{column}"'):
            export(session, f"(SELECT {column} FROM t)")


def test_queries_and_empty_tables_are_written(session: Session) -> None:
    create(session, "k int, s text")
    assert load(session, export(session)) == 0
    session.run("INSERT INTO t SELECT k, k % 2 FROM generate_series(1, 20000) k")
    grouped = "(SELECT s, sum(k) FROM t GROUP BY s ORDER BY min(k))"
    assert read(export(session, grouped)).to_pydict() == {
        "s": ["1", "0"],
        "sum": [10**8, 100010000],
    }
    deleted = read(export(session, "(DELETE FROM t WHERE k > 2 RETURNING k)"))
    assert sorted(deleted["k"].to_pylist()) == list(range(3, 20001))
    for source, options in [("(SELECT k, k FROM t)", ""), ("t", ", HEADER")]:
        with pytest.raises(psycopg.errors.FeatureNotSupported):
            export(session, source, options)
    mistake = "COPY t TO STDOUT (FORMAT parquet, COMPRESSION rar)"
    session.assert_fails(mistake, sqlstate.INVALID_PARAMETER_VALUE, "rar")


def test_values_that_are_held_exactly(session: Session) -> None:
    session.run("SET TimeZone = 'Asia/Tokyo'")
    create(session, ", ".join(f"c{n} {own[2]}" for n, own in enumerate(HELD)))
    load(
        session, file_of({f"c{n}": pa.array([own[1], None], own[0]) for n, own in enumerate(HELD)})
    )
    printed = ", ".join(f"nullif(format('%s', c{n}), '')" for n in range(len(HELD)))
    expected = [tuple(own[3] for own in HELD), (None,) * len(HELD)]
    assert session.rows(f"SELECT {printed} FROM t") == expected


def test_values_that_would_change_are_refused(session: Session) -> None:
    for arrow_type, value, type_name, expected in REFUSED:
        create(session, f"amount {type_name}")
        file = file_of({"amount": pa.array([None, None, value], arrow_type)}, row_group_size=2)
        failure = refusal(session, file)
        assert failure.sqlstate == expected, (value, type_name, failure)
        failure.assert_mentions("row 3, column ", "amount")


def test_duckdbs_own_types(session: Session, tmp_path: Path) -> None:
    path = tmp_path / "duck.parquet"
    query = """SELECT INTERVAL '14 months 3 days 4.5 seconds' i, '-infinity'::date d,
                      'infinity'::timestamp t, 18446744073709551615::ubigint u,
                      'sad'::enum('sad') e, {'a': [MAP {'k': 1.50}]} s, TIME '24:00' c"""
    create(session, "i interval, d date, t timestamp, u numeric, e public.mood, s jsonb, c time")
    for version in ("v1", "v2"):
        with duckdb.connect() as duck:
            duck.sql(f"COPY ({query}) TO '{path}' (PARQUET_VERSION {version})")
        load(session, path.read_bytes())
    row = '1 year 2 mons 3 days 00:00:04.5|-infinity|infinity|18446744073709551615|sad|{"a": [{"k": 1.50}]}|24:00:00\n'  # noqa: E501
    assert session.copy_out("t") == 2 * row.replace("|", "\t").encode()


def test_compressions_encodings_and_nesting(session: Session) -> None:
    rows = mixed_rows(3000)
    for layout in LAYOUTS:
        create(session, MIXED)
        small = {"row_group_size": 1700, "data_page_size": 500, "write_batch_size": 100}
        load(session, file_of(pa.Table.from_pylist(rows), **small, **layout))
        assert session.rows("TABLE t") == [tuple(row.values()) for row in rows], layout


def test_columns_are_matched_by_name(session: Session) -> None:
    columns = """id serial, "Name" text, note text DEFAULT 'none', k int,
                 twice int GENERATED ALWAYS AS (k * 2) STORED"""
    create(session, columns)
    load(session, file_of({"K": [4], "name": ["a"]}))
    load(session, file_of({"other": [1], "k": [5], "note": ["x"]}), "t (k)")
    assert session.rows("TABLE t") == [(1, "a", "none", 4, 8), (2, None, "none", 5, 10)]
    for names, target, expected, named in [
        ("k extra", "t", sqlstate.UNDEFINED_COLUMN, '"extra"'),
        ("k twice", "t", sqlstate.UNDEFINED_COLUMN, '"twice"'),
        ("k", "t (k, note)", sqlstate.UNDEFINED_COLUMN, '"note"'),
        ("Note NOTE", "t", sqlstate.AMBIGUOUS_COLUMN, '"NOTE"'),
    ]:
        failure = refusal(session, file_of({name: [1] for name in names.split()}), target)
        assert (failure.sqlstate, named in failure.message) == (expected, True), failure


def test_rows_merge_through_partitions(twin: Twin, model: Model) -> None:
    table = Table("k int, amount bigint", model, "k", {"amount": "sum"})
    twin.create(Table(table.columns, model, "k", {"amount": "sum"}, name="oracle"))
    twin.doric.run(
        f"{table.create_heap} PARTITION BY RANGE (k) {table.storage_clause}",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1000)",
        "CREATE TABLE high PARTITION OF t DEFAULT",
    )
    numbers = range(40_000)
    file = file_of({"amount": numbers, "k": [n % 30_000 for n in numbers]})
    assert load(twin.doric, file, where="WHERE amount % 9 <> 0") == 35_555
    twin.heap.run(
        "INSERT INTO oracle SELECT n % 30000, n FROM generate_series(0, 39999) n WHERE n % 9 <> 0"
    )
    written = read(export(twin.doric)).to_pylist()
    assert sorted(tuple(row.values()) for row in written) == sorted(twin.heap.rows("TABLE oracle"))


def test_constraints_and_triggers(session: Session) -> None:
    create(session, "k int NOT NULL CHECK (k < 100)")
    for value, expected in [(None, sqlstate.NOT_NULL_VIOLATION), (100, sqlstate.CHECK_VIOLATION)]:
        failure = refusal(session, file_of({"k": [1, value]}))
        assert (failure.sqlstate, "row 2" in failure.advice) == (expected, True), failure
    session.run(
        """CREATE FUNCTION negate() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN NEW.k = -NEW.k; RETURN NEW; END'""",
        "CREATE TRIGGER negate BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION negate()",
    )
    load(session, file_of({"k": [1, 100]}))
    assert session.column("TABLE t") == [-1, -100]


def test_files_programs_and_privileges(session: Session, cluster: Cluster, role: str) -> None:
    create(session, "k int, secret text")
    session.run("INSERT INTO t SELECT k, md5(k::text) FROM generate_series(1, 9000) k")
    path = cluster.directory / "rows.parquet"
    places = [f"TO '{path}'", f"FROM PROGRAM 'cat {path}'", f"TO PROGRAM 'cat > {path}'"]
    statements = [f"COPY t {place} (FORMAT parquet)" for place in (*places, f"FROM '{path}'")]
    session.run(*statements)
    assert session.rows("SELECT count(*), count(DISTINCT secret) FROM t") == [(36_000, 9000)]
    failing = f"COPY t FROM PROGRAM 'cat {path}; exit 1' (FORMAT parquet)"
    session.assert_fails(failing, sqlstate.EXTERNAL_ROUTINE_EXCEPTION)
    session.assert_fails(failing.replace(f"cat {path}; ", ""), sqlstate.EXTERNAL_ROUTINE_EXCEPTION)
    with session.using({"temp_file_limit": "64kB"}):
        assert refusal(session, path.read_bytes()).sqlstate == sqlstate.CONFIGURATION_LIMIT_EXCEEDED
    assert session.value("SELECT count(*) FROM pg_ls_tmpdir()") == 0

    session.run(
        f"GRANT SELECT (k), INSERT (k) ON t TO {role}",
        "CREATE POLICY few ON t USING (k = 1)",
        f"SET ROLE {role}",
    )
    for statement in (*statements, "COPY t TO STDOUT (FORMAT parquet)"):
        session.assert_fails(
            statement.replace("t ", "t (secret) ", 1), sqlstate.INSUFFICIENT_PRIVILEGE
        )
    for statement in statements:
        session.assert_fails(
            statement.replace("t ", "t (k) ", 1), sqlstate.INSUFFICIENT_PRIVILEGE, "COPY"
        )
    session.run("RESET ROLE", "ALTER TABLE t ENABLE ROW LEVEL SECURITY", f"SET ROLE {role}")
    assert read(export(session, "t (k)")).to_pydict() == {"k": [1] * 4}
    refused = "COPY t (k) FROM STDIN (FORMAT parquet)"
    session.assert_fails(refused, sqlstate.FEATURE_NOT_SUPPORTED, "row-level security")


def test_a_database_in_another_encoding(cluster: Cluster) -> None:
    cluster.connect().run("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
    session = cluster.connect("latin")
    session.run("CREATE EXTENSION doric")
    create(session, "é char(3), j jsonb, a text[]")
    columns = {"é": ["ÿÿ "], "j": ['"ß"'], "a": [["ñ"]]}
    load(session, file_of(columns))
    assert session.rows("TABLE t") == [("ÿÿ ", "ß", ["ñ"])]
    assert read(export(session)).to_pydict() == columns
    refusal(session, file_of({"é": ["日"]})).assert_mentions("LATIN1", "row 1, column é")
    session.close()
    cluster.connect().run("DROP DATABASE latin (FORCE)")


def test_damaged_files_give_errors(session: Session) -> None:
    create(session, MIXED)
    random, table, seen = seeded("damage"), pa.Table.from_pylist(mixed_rows(60)), set()
    for sound in (file_of(table, store_schema=False, **layout) for layout in LAYOUTS):
        for length in (0, 7, len(sound) - 1):
            assert refusal(session, sound[:length]).sqlstate == sqlstate.BAD_COPY_FILE_FORMAT
        for _ in range(ROUNDS):
            file, at = bytearray(sound), random.randrange(len(sound))
            junk = random.choice([random.randbytes(1), b"\0", b"\xfe\xff\xff\xff\x07"])
            file[at : at + len(junk)] = junk
            try:
                load(session, bytes(file))
            except psycopg.Error as error:
                seen.add(error.sqlstate or "lost")
    assert sqlstate.BAD_COPY_FILE_FORMAT in seen
    assert {state[:2] for state in seen} <= {*sqlstate.MISTAKE_CLASSES, "54"}


def test_a_small_file_cannot_take_much_memory(session: Session) -> None:
    create(session, "a text[]")
    session.configure(TINY_MEMORY)
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * 100_000), ["x" * 100_000])
    file = file_of({"a": pa.ListArray.from_arrays([0, 100_000], repeated)})
    assert refusal(session, file).sqlstate == sqlstate.PROGRAM_LIMIT_EXCEEDED
    nested: Any = 1
    for _ in range(70):
        nested = {"a": nested}
    refusal(session, file_of({"a": [nested]}, store_schema=False)).assert_mentions("64 levels")


def test_partitions_with_triggers_foreign_keys_and_heap(session: Session) -> None:
    session.run(
        "CREATE TABLE known (k int PRIMARY KEY)",
        "INSERT INTO known VALUES (1), (2), (3)",
        "CREATE TABLE t (k int REFERENCES known, n int) PARTITION BY LIST (k) USING doric",
        "CREATE TABLE one PARTITION OF t FOR VALUES IN (1)",
        "CREATE TABLE two PARTITION OF t FOR VALUES IN (2) USING heap",
        "CREATE TABLE rest PARTITION OF t DEFAULT",
        "CREATE INDEX ON t (n)",
        """CREATE FUNCTION negate() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN NEW.n = -NEW.n; RETURN NEW; END'""",
        "CREATE TRIGGER negate BEFORE INSERT ON one FOR EACH ROW EXECUTE FUNCTION negate()",
    )
    assert load(session, file_of({"k": [1, 2, 3], "n": [7, 8, 9]})) == 3
    assert read(export(session)).to_pydict() == {"k": [1, 2, 3], "n": [-7, 8, 9]}
    assert refusal(session, file_of({"k": [4]})).sqlstate == sqlstate.FOREIGN_KEY_VIOLATION
    for mistake in ("two TO STDOUT", "two FROM STDIN"):
        session.assert_fails(f"COPY {mistake} (FORMAT parquet)", sqlstate.INVALID_PARAMETER_VALUE)
