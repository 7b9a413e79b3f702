"""Every PostgreSQL type comes back as it went in, as do huge values and very wide rows."""

from collections.abc import Iterator

import pytest

from harness import ledger
from harness.cluster import Cluster
from harness.constants import ROW_EXECUTOR, TINY_MEMORY
from harness.inspection import assert_sound
from harness.outcome import Failure
from harness.samples import SAMPLES, sample_of, user_defined_types
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin

# The sample types that have no B-tree ordering, and so cannot be keys.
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
def _user_defined_types(cluster: Cluster) -> Iterator[None]:
    with user_defined_types(cluster):
        yield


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
