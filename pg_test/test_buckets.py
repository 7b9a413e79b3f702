"""Buckets change what is read, and never an answer."""

from dataclasses import replace

import pytest

from harness import ledger, workers
from harness.cluster import Cluster
from harness.constants import CREATE_CASELESS_COLLATION
from harness.executors import assert_same_on_every_executor
from harness.inspection import summary
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin
from harness.waiting import wait_until
from harness.workspace import Workspace

ROWS = 40_000
# It names the bucket column but not the whole key, so it is a scan, which bounds cannot narrow.
ONE_USER = "SELECT * FROM t WHERE usr = 4242"


def table(model: Model, buckets: int = 4, key: str = "k, usr") -> Table:
    return Table(
        "k int, usr bigint, amount bigint, note text",
        model,
        key,
        {"amount": "sum", "note": "replace"},
        other_options={"distributed_by": "usr", "buckets": str(buckets)} if buckets else {},
    )


def insert(first: int, last: int) -> str:
    return f"""INSERT INTO t SELECT k, nullif(k * 7919::bigint % 5003, 17), k % 100 + {first},
                                    'note ' || k % 1000 + {first}
               FROM generate_series({first}, {last}) k"""


def segments_read(session: Session, query: str = ONE_USER) -> tuple[int, int]:
    """Those that a query reads, and all."""
    plan = session.plan(query, analyze=True)
    read = plan.counter("Segments Read")
    return read, read + plan.counter("Segments Skipped")


def assert_right(twin: Twin) -> None:
    twin.assert_intact()
    twin.assert_same(ONE_USER)
    twin.assert_same("SELECT * FROM t WHERE usr IS NULL")
    twin.assert_same("SELECT count(*), sum(amount) FROM t WHERE usr IN (1, 2, 300, 5000)")
    for k in (1, 777, 20_001, ROWS):
        twin.assert_same(f"SELECT * FROM t WHERE k = {k} AND usr = {k * 7919 % 5003}")


def change(twin: Twin) -> None:
    twin.run(
        insert(30_001, 50_000),
        insert(10, 20),
        "UPDATE t SET amount = amount + 1 WHERE k % 3 = 0",
        "UPDATE t SET usr = usr + 6000 WHERE k % 1000 = 1",
        "DELETE FROM t WHERE k % 7 = 0 OR usr = 5",
    )


def test_an_equality_reads_one_bucket(twin: Twin, model: Model) -> None:
    twin.create(table(model))
    twin.run(insert(1, ROWS))
    assert segments_read(twin.doric) == (1, 4)
    assert segments_read(twin.doric, "SELECT * FROM t WHERE usr IN (4242, 4243)")[0] <= 2
    assert segments_read(twin.doric, "SELECT * FROM t WHERE usr = 4242 OR usr = 4243")[0] <= 2
    assert segments_read(twin.doric, "SELECT * FROM t WHERE usr <> 4242") == (4, 4)
    twin.doric.run(
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE one AS SELECT sum(amount) FROM t WHERE usr = $1",
        "PREPARE several AS SELECT sum(amount) FROM t WHERE usr = ANY ($1::bigint[])",
    )
    assert segments_read(twin.doric, "EXECUTE one (4242)") == (1, 4)
    assert segments_read(twin.doric, "EXECUTE several ('{4242, NULL}')") == (1, 4)
    assert_right(twin)


@pytest.mark.parametrize("rewrite", ["CALL doric.compact('t')", "VACUUM FULL t"])
def test_changes_and_compaction_keep_the_buckets(twin: Twin, model: Model, rewrite: str) -> None:
    twin.create(table(model))
    ledger.create_index(twin)
    twin.run(insert(1, ROWS))
    change(twin)
    assert_right(twin)
    ledger.assert_intact_with_index(twin)
    twin.doric.run(rewrite)
    read, all_segments = segments_read(twin.doric)
    assert read <= 2 and all_segments >= 4
    twin.compact()
    assert segments_read(twin.doric) == (1, 4)
    assert summary(twin.doric).deleted_rows == 0
    assert_right(twin)
    ledger.assert_intact_with_index(twin)


def test_a_table_without_a_key(twin: Twin) -> None:
    twin.create(table(Model.DUPLICATE, key=""))
    ledger.create_index(twin)
    twin.run(insert(1, ROWS))
    assert segments_read(twin.doric) == (1, 4)
    change(twin)
    ledger.assert_intact_with_index(twin)
    twin.compact()
    assert segments_read(twin.doric) == (1, 4)
    assert_right(twin)


def test_few_rows_are_not_cut_into_tiny_segments(twin: Twin) -> None:
    twin.create(table(Model.DUPLICATE, buckets=65_536))
    twin.run(insert(1, 5000))
    assert summary(twin.doric).segments == 1
    twin.run(insert(1, ROWS))
    assert summary(twin.doric).segments == 9
    twin.compact()
    assert segments_read(twin.doric) == (1, 8)
    assert_right(twin)


def test_a_change_of_buckets_writes_nothing_until_compaction(twin: Twin, model: Model) -> None:
    twin.create(table(model, buckets=0))
    twin.run(insert(1, ROWS))
    for options, buckets in [
        ("SET (distributed_by = 'usr', buckets = 4)", 4),
        ("SET (buckets = 7)", 7),
        ("SET (distributed_by = 'k')", 7),
        ("SET (distributed_by = 'usr', buckets = 2)", 2),
        ("RESET (distributed_by)", 1),
    ]:
        before = summary(twin.doric)
        twin.doric.run(f"ALTER TABLE t {options}")
        assert summary(twin.doric) == before
        twin.run(insert(ROWS - 9000, ROWS), insert(5, 9))
        assert_right(twin)
        twin.compact()
        assert summary(twin.doric).runs == buckets
        if "'k'" not in options and buckets > 1:
            assert segments_read(twin.doric) == (1, buckets)
    assert_right(twin)


@pytest.mark.parametrize("key", ["k, usr", ""])
def test_workers_move_rows_into_new_buckets(cluster: Cluster, twin: Twin, key: str) -> None:
    twin.create(table(Model.UNIQUE if key else Model.DUPLICATE, buckets=0, key=key))
    twin.run(insert(1, ROWS), "DELETE FROM t WHERE k % 10 = 0")
    twin.compact()
    with workers.autocompact(cluster):
        twin.doric.run("ALTER TABLE t SET (distributed_by = 'usr', buckets = 4)")
        wait_until(lambda: segments_read(twin.doric) == (1, 4), "the run is split")
        twin.run(*(insert(n * ROWS + 1, (n + 1) * ROWS) for n in (1, 2, 3)))
        wait_until(lambda: summary(twin.doric).runs == 4, "each bucket's runs are merged")
    read, all_segments = segments_read(twin.doric)
    assert read * 4 == all_segments
    assert_right(twin)


def test_a_mark_finds_a_row_that_has_moved_to_its_bucket(workspace: Workspace, twin: Twin) -> None:
    twin.create(table(Model.UNIQUE, buckets=0))
    twin.run(insert(1, ROWS))
    twin.doric.run("ALTER TABLE t SET (distributed_by = 'usr', buckets = 4)")
    twin.run("BEGIN", "DELETE FROM t WHERE k % 5 = 0", insert(1, 2000))
    workspace.connect().run("CALL doric.compact('t')")
    twin.run("COMMIT")
    assert_right(twin)


def test_several_bucket_columns(twin: Twin) -> None:
    options = {"distributed_by": "note, usr", "buckets": "4"}
    twin.create(replace(table(Model.DUPLICATE), other_options=options))
    twin.run(insert(1, ROWS))
    ((usr, note),) = twin.heap.rows("SELECT usr, note FROM t WHERE k = 500")
    both = f"SELECT * FROM t WHERE usr = {usr} AND note = '{note}'"
    assert segments_read(twin.doric, both) == (1, 4)
    assert segments_read(twin.doric) == (4, 4)
    twin.assert_same(both)
    twin.assert_same(f"SELECT * FROM t WHERE usr IN (1, {usr}) AND note IN ('{note}', 'note 2')")
    twin.run("ALTER TABLE t DROP note")
    twin.assert_same(ONE_USER)
    twin.compact()
    assert segments_read(twin.doric) == (1, 4)


# A type, its value for row k, and constants. Where equal values can differ in bytes, they do.
VALUES = [
    ("int", "k % 50", ["7", "7::bigint", "7.0", "7.5", "5000000000"]),
    ("float8", "(k % 50)::float8 * (1 - k % 3)", ["0", "'-0'", "7", "7::real", "'NaN'"]),
    ("numeric", "round(k % 50, k % 3)", ["7", "7.0", "7.000"]),
    ("numeric(9, 2)", "k % 50", ["7", "7.000", "7.001", "7::float8"]),
    ("interval", "k % 50 * (ARRAY['1 day', '24 h'])[k % 3 / 2 + 1]::interval", ["'7 days'"]),
    ("bpchar", "k % 50 || repeat(' ', k % 3)", ["'7'", "'7  '"]),
    ("char(5)", "k % 50", ["'7'", "'7 '", "'7'::text"]),
    ("text", "(ARRAY['a', 'A'])[k % 3 / 2 + 1] || k % 50", ["'a7'", "'a7' COLLATE caseless"]),
    ("text COLLATE caseless", "(ARRAY['a', 'A'])[k % 3 / 2 + 1] || k % 50", ["'a7'", "'A7'"]),
    ("date", "date '2030-01-01' + k % 50", ["'2030-01-08'", "timestamp '2030-01-08 00:00'"]),
]


@pytest.mark.parametrize(("type_", "value", "constants"), VALUES, ids=[own[0] for own in VALUES])
def test_no_matching_row_is_skipped(
    twin: Twin, type_: str, value: str, constants: list[str]
) -> None:
    twin.run(CREATE_CASELESS_COLLATION)
    options = {"distributed_by": "v", "buckets": "4"}
    twin.create(Table(f"k int, v {type_}", key="k", other_options=options))
    twin.run(
        f"""INSERT INTO t SELECT k, CASE WHEN k % 101 > 0 THEN {value} END
            FROM generate_series(1, 17000) k"""
    )
    assert summary(twin.doric).runs == 4
    conditions = ["v = {}", "v <> {}", "v IN ({}, NULL)", "v NOT IN ({}, NULL)", "NOT v = {}"]
    conditions += ["v = {} OR v IS NULL", "v = {} OR k < 9", "(v = {}) IS NOT TRUE"]
    for constant in constants:
        for condition in conditions:
            query = f"SELECT count(*), sum(k) FROM t WHERE {condition.format(constant)}"
            assert_same_on_every_executor(twin, query)
    twin.run(f"DELETE FROM t WHERE v = {constants[0]}")
    twin.assert_intact()


def test_equal_keys_with_different_bytes_merge(twin: Twin) -> None:
    options = {"distributed_by": "k", "buckets": "4"}
    twin.create(Table("k numeric, n int", Model.AGGREGATE, "k", {"n": "sum"}, "", options))
    rows = "INSERT INTO t SELECT round(k, {}), 1 FROM generate_series(1, {}) k"
    twin.run(rows.format(0, 17_000), rows.format(1, 18_000), rows.format(2, 50))
    twin.assert_same("SELECT * FROM t WHERE k = 7.000")
    twin.assert_intact()


def test_a_widened_column_is_hashed_again(twin: Twin) -> None:
    twin.create(
        replace(table(Model.UNIQUE), columns="k int, usr numeric(9), amount int, note text")
    )
    twin.run(insert(1, ROWS), "ALTER TABLE t ALTER usr TYPE numeric(30)", insert(1, 100))
    assert_right(twin)
    twin.compact()
    assert_right(twin)


def test_a_bucket_column_must_be_in_a_merging_key(session: Session, merging_model: Model) -> None:
    outside = replace(table(merging_model), other_options={"distributed_by": "note"})
    session.assert_fails(outside.create_doric, "42P16", "note", "not a key column")
    session.run(table(merging_model).create_doric)
    session.assert_fails("ALTER TABLE t SET (distributed_by = 'note')", "42P16", "note")
