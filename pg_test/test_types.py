"""Every PostgreSQL type comes back as it went in, as do huge values and very wide rows."""

import pytest

from harness import ledger
from harness.cluster import Cluster
from harness.constants import ROW_EXECUTOR, TINY_MEMORY
from harness.inspection import assert_sound
from harness.outcome import Failure
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin

SAMPLES = {
    "bool": ["t", "f"],
    '"char"': ["a", r"\377"],
    "name": ["", "n" * 63],
    "int2": ["-32768", "32767"],
    "int4": ["-2147483648", "2147483647"],
    "int8": [str(-(2**63)), str(2**63 - 1)],
    "oid": ["0", "4294967295"],
    "float4": ["-0", "NaN", "1e-45", "3.4028235e38", "0.1"],
    "float8": ["-0", "-Infinity", "5e-324", "1.7976931348623157e308", "0.1"],
    "numeric": ["1.10", "-Infinity", "NaN", "1e-300", "1e300", "0.000"],
    "numeric(18,4)": ["-99999999999999.9999", "NaN", "0"],
    "numeric(19,0)": ["9999999999999999999", "-1"],
    "numeric(38,10)": ["9" * 28 + ".0000000001", "-0.5"],
    "numeric(60,5)": ["9" * 55, "NaN"],
    "numeric(3,-2)": ["99900", "-149"],
    "numeric(2,5)": ["0.00099", "0"],
    "money": ["-92233720368547758.08", "0.01"],
    "text": ["", " ", "日本語", "x" * 126, "y" * 127, "z" * 3000],
    "varchar(5)": ["", "ééééé", "a "],
    "char(5)": ["", "é", "abcde"],
    "bpchar": ["a", "a  "],
    "bytea": [r"\x", r"\x00ff00", r"\xc328"],
    "bit(3)": ["101", "000"],
    "varbit": ["", "101010101"],
    "date": ["4713-01-01 BC", "5874897-12-31", "infinity", "-infinity"],
    "time": ["00:00", "24:00", "12:34:56.789012"],
    "timetz": ["00:00+15:59", "23:59:59-15:59"],
    "timestamp": ["4713-01-01 BC", "294276-12-31 23:59:59.999999", "infinity", "-infinity"],
    "timestamptz(3)": ["2024-03-10 02:30:00.1235-05", "-infinity"],
    "interval": ["1 mon -1 day 00:00:00.000001", "infinity", "24 hours", "1 day"],
    "uuid": ["0" * 32, "f" * 32],
    "json": ['{"b": 1,  "a": 2, "a": 3}', "null"],
    "jsonb": ['{"a": [1.0, null]}', '""'],
    "jsonpath": ["$.a[*] ? (@ > 1)"],
    "inet": ["10.0.0.1/8", "::1"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(1,-0)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(1,1),(0,0)"],
    "path": ["[(0,0),(1,1),(2,0)]"],
    "polygon": ["((0,0),(1,1),(2,0))"],
    "circle": ["<(0,0),2>"],
    "tsvector": ["a:1 fat:2B", ""],
    "tsquery": ["fat & !rat"],
    "pg_lsn": ["FFFFFFFF/FFFFFFFF"],
    "pg_snapshot": ["10:20:10,14"],
    "txid_snapshot": ["10:20:10,14"],
    "tid": ["(4294967295,65535)"],
    "xid": ["4294967295"],
    "xid8": ["18446744073709551615"],
    "cid": ["7"],
    "aclitem": ["postgres=r/postgres"],
    "refcursor": ["portal"],
    "regclass": ["pg_class"],
    "regtype": ["int4"],
    "int2vector": ["1 2 3"],
    "oidvector": ["1 2"],
    "int4range": ["empty", "[1,5)"],
    "int8range": ["(,5)"],
    "numrange": ["[1.0,2.00]"],
    "daterange": ["[2024-01-01,infinity)"],
    "tsrange": ["[2024-01-01,)"],
    "tstzrange": ["(,)"],
    "int4multirange": ["{}", "{[1,2),[5,9)}"],
    "int4[]": ["{}", "{{1,NULL},{3,4}}", "[5:6]={1,2}"],
    "float8[]": ["{1.5,NaN}"],
    "text[]": ['{"",NULL,"a b"}'],
    "public.mood": ["sad", "glad"],
    "public.pair": ["(1,a)", "(,)"],
    "public.pair[]": ['{"(1,a)",NULL}'],
    "public.positive": ["1", "2147483647"],
    "public.cents": ["1.50", "NaN"],
}
# The types above that have no B-tree ordering, and so cannot be keys.
UNORDERED = {"json", "jsonpath", "point", "line", "lseg", "box", "path", "polygon", "circle"} | {
    "pg_snapshot",
    "txid_snapshot",
    "xid",
    "cid",
    "aclitem",
    "refcursor",
}

# Text that no compression shrinks much: 32 bytes for each of `pieces`.
NOISE = "(SELECT string_agg(md5(k || '/' || i), '') FROM generate_series(1, {pieces}) i)"


@pytest.fixture(scope="module", autouse=True)
def _user_defined_types(cluster: Cluster) -> None:
    cluster.connect().run(
        "CREATE TYPE mood AS ENUM ('sad', 'glad')",
        "CREATE TYPE pair AS (n int, s text)",
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
        "CREATE DOMAIN cents AS numeric(10,2)",
    )


def sample_of(type_name: str) -> str:
    """SQL that cycles through a type's samples and NULL as k rises."""
    values = SAMPLES[type_name]
    array = ", ".join(f"'{value}'" for value in values)
    return f"(ARRAY[{array}])[k % {len(values) + 1}]::{type_name}"


def test_every_type_is_stored(twin: Twin, model: Model) -> None:
    columns = {f"c{n}": type_name for n, type_name in enumerate(SAMPLES)}
    definitions = ", ".join(f"{name} {type_name}" for name, type_name in columns.items())
    twin.create(
        Table(f"k int, {definitions}", model, "k", dict.fromkeys(columns, "replace_if_not_null"))
    )
    values = ", ".join(map(sample_of, SAMPLES))
    for count in (30, 1500, 20):
        twin.run(f"INSERT INTO t SELECT k + {count}, {values} FROM generate_series(1, {count}) k")
    twin.assert_intact()
    twin.compact()
    twin.assert_intact()
    with twin.doric.using(ROW_EXECUTOR):
        twin.assert_intact()


UNHASHED = ["tsvector", "tsquery"]


@pytest.mark.parametrize("type_name", UNHASHED)
def test_a_merging_key_needs_a_hash_or_equal_bytes(twin: Twin, type_name: str) -> None:
    table = Table(f"key {type_name}, v int", Model.UNIQUE, "key")
    twin.doric.assert_fails(table.create_doric, "42804", "key", type_name)


@pytest.mark.parametrize(
    "type_name", [name for name in SAMPLES if name not in {*UNORDERED, *UNHASHED}]
)
def test_every_ordered_type_can_be_a_key(twin: Twin, type_name: str) -> None:
    twin.create(Table(f"key {type_name}, v int", Model.AGGREGATE, "key", {"v": "sum"}))
    insert = f"INSERT INTO t SELECT {sample_of(type_name)}, k FROM generate_series(1, 20) k"
    twin.run(insert)
    twin.compact()
    twin.assert_same(f"SELECT v FROM t WHERE key >= '{SAMPLES[type_name][0]}'::{type_name}")
    twin.run(insert)
    twin.assert_intact()


def test_xml_is_stored(twin: Twin) -> None:
    if isinstance(twin.heap.outcome("SELECT '<a/>'::xml"), Failure):
        pytest.skip("this PostgreSQL was built without libxml")
    twin.create(Table("document xml"))
    twin.run("INSERT INTO t VALUES ('<a>b</a>'), (NULL)")
    twin.compact()
    twin.assert_intact()


def test_huge_values(twin: Twin, model: Model) -> None:
    twin.create(ledger.table(model))
    twin.doric.configure(TINY_MEMORY)
    twin.run(
        "INSERT INTO t VALUES (1, 1, repeat('ab', 20000000))",
        f"INSERT INTO t SELECT k, 2, {NOISE.format(pieces=60_000)} FROM generate_series(2, 3) k",
        """INSERT INTO t SELECT k, 3, repeat(md5(k::text), CASE k % 100 WHEN 0 THEN 9000 ELSE 1 END)
           FROM generate_series(3, 2000) k""",
    )
    digests = "SELECT k, amount, length(note), md5(note) FROM t"
    twin.assert_same(digests)
    twin.compact()
    twin.assert_same(digests)
    assert_sound(twin.doric)


def test_a_key_may_be_longer_than_a_page(session: Session) -> None:
    session.run(Table("key text, v int", Model.AGGREGATE, "key", {"v": "sum"}).create_doric)
    insert = "INSERT INTO t SELECT repeat('x', 50000) || k, k FROM generate_series(1, 2) k"
    session.run(insert, insert, "CALL doric.compact('t')", insert)
    assert session.rows("SELECT right(key, 2), v FROM t ORDER BY v") == [("x1", 3), ("x2", 6)]


@pytest.mark.parametrize("count", [3, 1100])
def test_nothing_points_into_another_tables_toast(twin: Twin, model: Model, count: int) -> None:
    twin.create(
        Table("k int, note text, nested pair", model, "k", {"note": "max", "nested": "replace"})
    )
    twin.run(
        f"""CREATE TABLE source AS
            SELECT k, CASE k WHEN 1 THEN {NOISE.format(pieces=500)}
                             WHEN 2 THEN repeat('squeezed', 1000) END AS note
            FROM generate_series(1, {count}) k""",
        "INSERT INTO t SELECT k, note, (k, note)::pair FROM source",
        "DROP TABLE source",
    )
    twin.assert_intact()


def test_the_widest_table(twin: Twin, model: Model) -> None:
    names = [f"c{n}" for n in range(1599)]
    columns = ", ".join(f"{name} int2" for name in names)
    twin.create(Table(f"k int, {columns}", model, "k", dict.fromkeys(names, "replace")))
    values = ", ".join(f"nullif(k % {n + 2}, 1)" for n in range(len(names)))
    for first, last in [(1, 1030), (1025, 1035)]:
        twin.run(f"INSERT INTO t SELECT k, {values} FROM generate_series({first}, {last}) k")
    twin.assert_same("SELECT * FROM t WHERE k > 1020")
    twin.compact()
    twin.assert_same("SELECT sum(hashtext(t::text)), sum(c0), max(c1598) FROM t")


def test_a_row_may_be_wider_than_heap_allows(session: Session) -> None:
    columns = ", ".join(f"c{n} int8" for n in range(1500))
    session.run(Table(columns).create_doric)
    session.run(f"INSERT INTO t VALUES ({', '.join(map(str, range(1500)))})")
    assert session.rows("SELECT * FROM t") == [tuple(range(1500))]


def test_a_table_without_columns_counts_its_rows(twin: Twin) -> None:
    twin.create(Table(""))
    for count in ledger.SMALL_AND_BULK:
        twin.run(f"INSERT INTO t SELECT FROM generate_series(1, {count})")
    twin.compact()
    twin.assert_same("SELECT count(*) FROM t")
