"""Partitioned tables: routing, pruning, and changes to the set of partitions."""

from dataclasses import replace

import psycopg
import pytest

from harness import ledger, sqlstate
from harness.constants import TINY_MEMORY
from harness.inspection import file_path, options, summary
from harness.oracle import create_oracle
from harness.plan import INSERT
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace

INVALID_TABLE_DEFINITION = "42P16"
BOUNDS = {"low": "FROM (MINVALUE) TO (1000)", "middle": "FROM (1000) TO (3000)"}


def create(twin: Twin, model: Model) -> None:
    """A tree with LIST under RANGE, defaults, and a leaf with other column numbers.

    The oracle is one table.
    """
    table = ledger.table(model)
    create_oracle(twin.heap, table)
    odd = replace(table, name="odd", columns="gone int, note text, amount bigint, k int")
    twin.doric.run(
        f"{table.create_heap} PARTITION BY RANGE (k) {table.storage_clause}",
        f"CREATE TABLE low PARTITION OF t FOR VALUES {BOUNDS['low']}",
        f"CREATE TABLE middle PARTITION OF t FOR VALUES {BOUNDS['middle']}"
        " PARTITION BY LIST ((k % 2))",
        "CREATE TABLE even PARTITION OF middle FOR VALUES IN (0)",
        f"{odd.create_heap} USING doric",
        "ALTER TABLE odd DROP gone",
        f"ALTER TABLE odd SET ({table.options})",
        "ALTER TABLE middle ATTACH PARTITION odd DEFAULT",
        "CREATE TABLE rest PARTITION OF t DEFAULT",
    )


def create_alike(twin: Twin, columns: str = ledger.COLUMNS) -> None:
    """A duplicate table with the same two partitions on both sides."""
    twin.create_without_merge(Table(columns, key="k"), "PARTITION BY RANGE (k)")
    twin.run(*(f"CREATE TABLE {n} PARTITION OF t FOR VALUES {b}" for n, b in BOUNDS.items()))


def create_days(session: Session, model: Model, days: int) -> None:
    table = Table("day int, k int, amount bigint", model, "k, day", {"amount": "sum"})
    session.run(
        f"{table.create_heap} PARTITION BY LIST (day) {table.storage_clause}",
        *(f"CREATE TABLE day_{n} PARTITION OF t FOR VALUES IN ({n})" for n in range(days)),
    )


def copy_rows(twin: Twin, first: int, last: int) -> None:
    twin.copy_in("COPY t FROM STDIN", twin.heap.copy_out(f"({ledger.rows(first, last)})"))


@pytest.mark.parametrize("settings", [{}, TINY_MEMORY], ids=["roomy", "tight"])
def test_loads_and_changes_reach_every_partition(
    twin: Twin, model: Model, settings: dict[str, str]
) -> None:
    create(twin, model)
    ledger.create_index(twin)
    twin.doric.configure(settings)
    twin.doric.plan(ledger.insert(1, 2)).assert_has(INSERT)
    twin.run(*ledger.mixed_inserts(), "INSERT INTO t VALUES (NULL, 1, 'no key')")
    copy_rows(twin, 500, 12_000)
    twin.run("INSERT INTO t SELECT * FROM t WHERE k % 5 = 0", *ledger.mixed_changes())
    twin.run("UPDATE t SET k = -k WHERE k % 11 = 0")
    twin.assert_intact()
    twin.compact()
    twin.assert_intact()
    twin.assert_same("SELECT * FROM t WHERE amount = 7")
    assert twin.doric.value("SELECT count(*) FROM odd WHERE k % 2 = 0 OR k < 1000") == 0


@pytest.mark.parametrize("day", ["k % 50", "k / 2000"], ids=["shuffled", "ordered"])
@pytest.mark.parametrize("path", ["insert", "copy", "copy with where"])
def test_a_load_makes_one_segment_in_each_partition(
    session: Session, model: Model, day: str, path: str
) -> None:
    create_days(session, model, 50)
    rows = f"SELECT {day}, k, 1 FROM generate_series(0, 99999) k"
    if path == "insert":
        session.run(f"INSERT INTO t {rows}")
    else:
        statement = "COPY t FROM STDIN" + " WHERE k >= 0" * (path != "copy")
        assert session.copy_in(statement, session.copy_out(f"({rows})")) == 100_000
    stored = """SELECT DISTINCT rows, segments, small_runs FROM doric.tables
                WHERE table_name IN (SELECT relid FROM pg_partition_tree('t'))"""
    assert session.rows(stored) == [(2000, 1, 0)]


def test_many_partitions_are_encoded_ahead(twin: Twin, merging_model: Model) -> None:
    create(twin, merging_model)
    # Some partitions get many rows with few keys, and others many keys.
    rows = "SELECT k % 9000, k, k::text FROM generate_series(1, 60000) k"
    twin.doric.configure({"doric.threads": "2"})
    twin.run(f"INSERT INTO t {rows}")
    twin.assert_intact()


@pytest.mark.parametrize(
    ("row", "code"),
    [
        ("3000, 1, 'no partition'", sqlstate.CHECK_VIOLATION),
        ("NULL, 1, 'no partition'", sqlstate.CHECK_VIOLATION),
        ("5, NULL, 'null'", sqlstate.NOT_NULL_VIOLATION),
        ("1500, -1, 'negative'", sqlstate.CHECK_VIOLATION),
        ("1, 1, 'again'", sqlstate.UNIQUE_VIOLATION),
    ],
)
def test_a_bad_row_fails_as_on_heap(twin: Twin, row: str, code: str) -> None:
    create_alike(twin, "k int, amount bigint NOT NULL, note text")
    twin.run("ALTER TABLE middle ADD CHECK (amount >= 0)", "CREATE UNIQUE INDEX ON t (k)")
    twin.assert_both_fail(f"INSERT INTO t VALUES (1, 1, 'a'), (2000, 1, 'b'), ({row})", code)
    data = twin.heap.copy_out(f"(VALUES (1, 1, 'a'), (2000, 1, 'b'), ({row}))")
    for session in (twin.heap, twin.doric):
        with pytest.raises(psycopg.Error) as raised:
            session.copy_in("COPY t FROM STDIN", data)
        assert raised.value.sqlstate == code
        assert code == sqlstate.UNIQUE_VIOLATION or "line 3" in str(raised.value)
    twin.assert_intact()


def test_a_row_must_fit_the_sub_partitioned_table_that_is_named(twin: Twin, model: Model) -> None:
    create(twin, model)
    twin.doric.run("INSERT INTO middle VALUES (1001, 1, 'fits')")
    twin.doric.assert_fails("INSERT INTO middle VALUES (1, 1, 'low')", sqlstate.CHECK_VIOLATION)


def test_generated_columns_and_defaults(twin: Twin) -> None:
    columns = (
        "k int, id serial, twice int GENERATED ALWAYS AS (k * 2) STORED, note text DEFAULT 'n'"
    )
    create_alike(twin, columns)
    twin.assert_same_change("INSERT INTO t (k) SELECT generate_series(1, 2999)")
    twin.copy_in("COPY t (k) FROM STDIN", b"7\n2007\n")
    twin.assert_intact()


def test_one_partitions_triggers_see_its_rows_and_the_others(twin: Twin) -> None:
    create_alike(twin)
    twin.run(
        "CREATE INDEX ON t (amount)",
        "CREATE TABLE log (what text, k int, seen bigint) USING heap",
        """CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               INSERT INTO log SELECT TG_WHEN, NEW.k, count(*) FROM t;
               NEW.note := 'changed';
               NEW.k := CASE WHEN NEW.k = 2999 THEN 1 ELSE NEW.k END;
               RETURN CASE WHEN NEW.k % 3 > 0 THEN NEW END;
           END $$""",
        "CREATE TRIGGER early BEFORE INSERT ON middle FOR EACH ROW EXECUTE FUNCTION note()",
        "CREATE TRIGGER late AFTER INSERT ON middle FOR EACH ROW EXECUTE FUNCTION note()",
    )
    twin.assert_same_change("INSERT INTO t SELECT k * 37 % 2000, k FROM generate_series(1, 200) k")
    twin.assert_same("SELECT * FROM log")
    rows = b"1\t1\ta\n1002\t1\tdropped\n1003\t1\tb\n"
    assert [own.copy_in("COPY t FROM STDIN", rows) for own in (twin.heap, twin.doric)] == [2, 2]
    twin.assert_both_fail("INSERT INTO t VALUES (2999)", sqlstate.CHECK_VIOLATION)
    twin.assert_intact()


def test_a_keyed_partition_with_a_trigger_merges(twin: Twin, merging_model: Model) -> None:
    create(twin, merging_model)
    twin.doric.run(
        "CREATE TABLE log (what text) USING heap",
        """CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN INSERT INTO log VALUES (TG_OP); RETURN NEW; END $$""",
        "CREATE TRIGGER late AFTER INSERT OR UPDATE ON odd FOR EACH ROW EXECUTE FUNCTION note()",
    )
    twin.run(ledger.insert(900, 1100))
    copy_rows(twin, 950, 1200)
    twin.assert_intact()
    counts = twin.doric.rows("SELECT what, count(*) FROM log GROUP BY 1 ORDER BY 1")
    assert counts == [("INSERT", 100), ("UPDATE", 50)]


@pytest.mark.parametrize("was_loaded", [False, True])
def test_heap_partitions_among_doric_ones(twin: Twin, *, was_loaded: bool) -> None:
    create_alike(twin)
    twin.run("CREATE INDEX ON t (amount)", *[ledger.insert(1, 5)] * was_loaded)
    twin.run("ALTER TABLE middle SET ACCESS METHOD heap", ledger.insert(1, 2999))
    copy_rows(twin, 500, 2500)
    twin.assert_intact()
    with twin.doric.using(ledger.THROUGH_AN_INDEX):
        twin.assert_same("SELECT * FROM t WHERE amount = 7")


def test_only_the_parents_privileges_count(twin: Twin, model: Model, role: str) -> None:
    create(twin, model)
    twin.doric.run(f"GRANT INSERT ON t TO {role}", f"SET ROLE {role}", ledger.insert(1, 4000))
    twin.doric.assert_fails(ledger.insert(1, 1, "low"), sqlstate.INSUFFICIENT_PRIVILEGE)
    if model is not Model.DUPLICATE:
        twin.doric.assert_fails(ledger.insert(1, 1), sqlstate.INSUFFICIENT_PRIVILEGE)


def test_a_load_locks_only_the_partitions_that_get_rows(workspace: Workspace, twin: Twin) -> None:
    create(twin, Model.DUPLICATE)
    workspace.connect().run("BEGIN", "LOCK rest, odd")
    twin.doric.run("SET lock_timeout = '1s'", ledger.insert(1, 999))
    twin.doric.run("SELECT amount, count(*) FROM t WHERE k < 1000 GROUP BY 1")


def test_partitions_and_their_own_buckets_are_pruned(session: Session, model: Model) -> None:
    table = Table("day int, k int, usr int", model, "k, day, usr")
    session.run(
        f"""{table.create_heap} PARTITION BY RANGE (day)
            USING doric WITH ({table.options}, distributed_by = 'usr', buckets = 2)""",
        "CREATE TABLE few PARTITION OF t FOR VALUES FROM (0) TO (1)",
        "CREATE TABLE many PARTITION OF t FOR VALUES FROM (1) TO (2) WITH (buckets = 8)",
        "INSERT INTO t SELECT k % 2, k, k::bigint * 7919 % 5003 FROM generate_series(1, 80000) k",
        "ALTER TABLE t SET (buckets = 3)",
        "CREATE TABLE later PARTITION OF t DEFAULT",
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE one AS SELECT * FROM t WHERE day = $1 AND usr = $2",
    )
    assert [options(session, own)["buckets"] for own in ("few", "many", "later")] == ["2", "8", "3"]
    for day, name, buckets in [(0, "few", 2), (1, "many", 8)]:
        for query in (
            f"SELECT * FROM t WHERE day = {day} AND usr = 42",
            f"EXECUTE one ({day}, 42)",
        ):
            plan = session.plan(query, analyze=True)
            assert plan.text.count("DoricScan") == 1 and f"on {name}" in plan, plan.text
            assert plan.counter("Segments Read") == 1
            assert plan.counter("Segments Skipped") == buckets - 1


@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
def test_detach_attach_and_drop_rewrite_nothing(twin: Twin, how: str) -> None:
    create_alike(twin)
    twin.run(ledger.insert(1, 2999), "PREPARE one AS INSERT INTO t VALUES (1500)", "EXECUTE one")
    before = file_path(twin.doric, "middle"), summary(twin.doric, "middle")
    twin.run(f"ALTER TABLE t DETACH PARTITION middle {how}")
    twin.assert_both_fail("EXECUTE one", sqlstate.CHECK_VIOLATION)
    twin.assert_intact()
    twin.assert_intact("middle")
    attach = "ALTER TABLE t ATTACH PARTITION middle FOR VALUES "
    twin.assert_both_fail(attach + "FROM (1000) TO (2000)", sqlstate.CHECK_VIOLATION)
    twin.run(attach + BOUNDS["middle"])
    assert (file_path(twin.doric, "middle"), summary(twin.doric, "middle")) == before
    twin.run("EXECUTE one", "DROP TABLE low")
    twin.assert_intact()


def test_a_new_partition_may_not_take_the_defaults_rows(twin: Twin, model: Model) -> None:
    create(twin, model)
    twin.run(ledger.insert(1, 5000))
    add = "CREATE TABLE high PARTITION OF t FOR VALUES FROM ({}) TO (9000)"
    twin.doric.assert_fails(add.format(5000), sqlstate.CHECK_VIOLATION)
    twin.doric.run(add.format(5001))
    ledger.assert_intact_and_writable(twin)


def test_a_key_must_decide_the_partition(twin: Twin, merging_model: Model) -> None:
    table, session = ledger.table(merging_model, "other"), twin.doric
    for partitioning in ("LIST (note)", "RANGE (k, (amount + 1))"):
        statement = f"{table.create_heap} PARTITION BY {partitioning} {table.storage_clause}"
        session.assert_fails(statement, INVALID_TABLE_DEFINITION, "not a key column")
    create(twin, merging_model)
    session.run("DROP TABLE rest", f"{table.create_heap} USING doric")
    below = "CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY LIST (note)"
    session.assert_fails(below, INVALID_TABLE_DEFINITION, "not a key column")
    attach = "ALTER TABLE t ATTACH PARTITION other DEFAULT"
    session.assert_fails(attach, INVALID_TABLE_DEFINITION, "model and key")


def test_a_dump_keeps_each_partitions_buckets(workspace: Workspace, twin: Twin) -> None:
    create(twin, Model.AGGREGATE)
    twin.doric.run("ALTER TABLE rest SET (distributed_by = 'k', buckets = 3)")
    twin.run(ledger.insert(1, 30_000))
    dump = ("--load-via-partition-root", "--clean", f"--schema={workspace.schema}")
    workspace.cluster.run_client("pg_dump", *dump, "--file=partitions.sql", "postgres")
    restore = ("--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file=partitions.sql")
    workspace.cluster.run_client("psql", *restore, "postgres")
    assert summary(twin.doric, "rest").runs == 3
    ledger.assert_intact_and_writable(twin)
