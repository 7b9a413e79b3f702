"""Prefix indexes, bloom indexes and rollups follow writes and DDL, and are real indexes."""

from dataclasses import replace

import pytest

from harness import sqlstate, visits, workers
from harness.cases import assert_gains, assert_picks
from harness.constants import CREATE_CASELESS_COLLATION, TINY_MEMORY
from harness.inspection import assert_sound, file_bytes, options, summary
from harness.interleaving import start_blocked, vacuum_everything_dead
from harness.oracle import create_oracle, install_merge
from harness.session import Session
from harness.table import Model
from harness.twin import Twin
from harness.workspace import Workspace

UNIQUE = visits.table(Model.UNIQUE)
NAMES = [f"t_{kind}" for kind in visits.INDEXES]


def test_indexes_follow_writes(twin: Twin, model: Model) -> None:
    visits.create(twin, visits.table(model))
    visits.assert_useful(twin)
    twin.run("BEGIN", *visits.changes(), "SAVEPOINT s", visits.insert(1000, 2500))
    visits.assert_useful(twin)
    for ending in ("ROLLBACK TO s", "ROLLBACK"):
        twin.run(ending)
        visits.assert_exact(twin)
    visits.assert_maintained(twin)
    twin.compact()
    visits.assert_useful(twin)
    twin.run("DELETE FROM t")
    visits.assert_same_answers(twin)


@pytest.mark.parametrize("manner", ["", "CONCURRENTLY"])
def test_indexes_built_after_changes(twin: Twin, model: Model, manner: str) -> None:
    visits.create(twin, visits.table(model), indexed=False)
    twin.run(*visits.changes(), visits.insert(4500, 6000))
    visits.create_indexes(twin.doric, manner=manner)
    visits.assert_useful(twin)
    visits.assert_maintained(twin)


def test_workers_index_the_rows_of_small_statements(workspace: Workspace, twin: Twin) -> None:
    twin.create(UNIQUE)
    visits.create_indexes(twin.doric)
    visits.assert_exact(twin)
    twin.run(*(visits.insert(first, first + 799) for first in range(1, 3200, 800)))
    assert summary(twin.doric).segments == 0
    visits.assert_exact(twin)
    with workers.autocompact(workspace.cluster):
        workers.wait_until_folded(twin.doric)
    visits.assert_useful(twin)


def test_loads_of_many_flushes_and_buckets(twin: Twin) -> None:
    buckets = {"distributed_by": "k", "buckets": "4"}
    twin.create(replace(visits.table(Model.DUPLICATE), other_options=buckets))
    visits.create_indexes(twin.doric)
    twin.heap.run(visits.insert(1, 70_000))
    with twin.doric.using(TINY_MEMORY):
        twin.doric.copy_in("COPY t FROM STDIN", twin.heap.copy_out("t"))
    visits.assert_useful(twin)
    twin.run(*visits.changes())
    twin.compact()
    visits.assert_useful(twin)


def test_partial_updates(twin: Twin) -> None:
    visits.create(twin, UNIQUE)
    twin.doric.run("SET enable_unique_key_partial_update = on")
    for column, value, last in [("pv", "k", 1500), ("city", "k % 3", 20), ("ticket", "520", 9)]:
        twin.doric.run(
            f"INSERT INTO t (k, {column}) SELECT k, {value} FROM generate_series(1, {last}) k"
        )
        twin.heap.run(f"UPDATE t SET {column} = {value} WHERE k <= {last}")
        visits.assert_exact(twin)
    twin.doric.run("""SELECT doric.upsert('t', '[{"k": 2, "shop": 7, "url": "zebras"}]')""")
    twin.heap.run("UPDATE t SET shop = 7, url = 'zebras' WHERE k = 2")
    visits.assert_exact(twin)


def test_only_the_winning_version_of_a_key_counts(twin: Twin) -> None:
    visits.create(twin, replace(UNIQUE, sequence_column="peak"))
    for versions in (20, 3000):
        twin.run(
            f"""INSERT INTO t SELECT n % ({versions} / 2), 500 + n % 90, md5(n::text), 'zebra',
                                     n % 7, n % 9, n, n * 7919 % 3001
                FROM generate_series(1, {versions}) n"""
        )
        visits.assert_exact(twin)
    twin.compact()
    visits.assert_useful(twin)


def test_racing_loads(workspace: Workspace, twin: Twin, merging_model: Model) -> None:
    visits.create(twin, visits.table(merging_model))
    first, second = visits.insert(3000, 5000), visits.insert(3500, 6000)
    twin.doric.run("BEGIN", first)
    waiting = start_blocked(workspace.connect(), second, twin.doric)
    twin.doric.run("COMMIT")
    assert waiting.sqlstate() is None
    twin.heap.run(first, second)
    visits.assert_exact(twin)


@pytest.mark.parametrize("indexed", [True, False], ids=["built before", "built after"])
def test_an_old_snapshot(workspace: Workspace, twin: Twin, *, indexed: bool) -> None:
    visits.create(twin, UNIQUE, indexed=indexed)
    old = workspace.twin()
    # It takes no lock, and gives back those of its queries, so that DDL need not wait.
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1", "SAVEPOINT unlocked")
    twin.run(*visits.changes())
    twin.compact()
    if not indexed:
        visits.create_indexes(twin.doric)
    for upkeep in ("VACUUM t", "CALL doric.compact('t')", "REINDEX TABLE t", "VACUUM FULL t"):
        twin.doric.run(upkeep)
        twin.run(visits.insert(1000, 2100))
        visits.assert_same_answers(old)
        old.run("ROLLBACK TO unlocked")
    visits.assert_exact(twin)


def test_cursors_outlive_compaction(workspace: Workspace, twin: Twin) -> None:
    visits.create(twin, UNIQUE)
    reader = workspace.twin()
    reader.run("BEGIN")
    for kind, index in visits.INDEXES.items():
        reader.run(f"DECLARE over_{kind} CURSOR FOR {index.query.format('t')}")
    reader.run(*visits.changes())
    twin.doric.run("CALL doric.compact('t')", "VACUUM t", visits.insert(5000, 8000))
    for kind in visits.INDEXES:
        reader.assert_same(f"FETCH ALL over_{kind}")


def test_a_concurrent_build_covers_a_load_that_it_waited_for(
    workspace: Workspace, twin: Twin
) -> None:
    visits.create(twin, UNIQUE, indexed=False)
    builder = workspace.connect()
    for n, index in enumerate(visits.INDEXES.values()):
        twin.run("BEGIN", visits.insert(3000 + n, 4500))
        building = start_blocked(builder, index.create(manner="CONCURRENTLY"), twin.doric)
        twin.run(visits.insert(5000 + n, 6500), "COMMIT")
        assert building.sqlstate() is None
    visits.assert_useful(twin)


@pytest.mark.parametrize(
    "statement",
    [
        "REINDEX TABLE t",
        "REINDEX TABLE CONCURRENTLY t",
        "VACUUM FULL t",
        "ALTER TABLE t SET UNLOGGED",
        "ALTER TABLE t ALTER pv TYPE int, ALTER city TYPE bigint, ALTER ticket TYPE bigint",
        "ALTER TABLE t ALTER token TYPE varchar, ALTER url TYPE varchar",
        "ALTER TABLE t ADD extra float8 DEFAULT sin(1)",
        "BEGIN; TRUNCATE t; ROLLBACK",
        "BEGIN; REINDEX TABLE t; ROLLBACK",
    ],
)
def test_indexes_survive(twin: Twin, statement: str) -> None:
    visits.create(twin, visits.table(Model.DUPLICATE))
    twin.run("DELETE FROM t WHERE k % 7 = 0 AND k < 1000", statement)
    visits.assert_useful(twin)
    visits.assert_maintained(twin)


@pytest.mark.parametrize("persistence", ["", "TEMPORARY", "UNLOGGED"])
def test_truncate(twin: Twin, persistence: str) -> None:
    # A table that is new in its transaction is emptied in place.
    twin.run("BEGIN")
    visits.create(twin, replace(visits.table(Model.DUPLICATE), persistence=persistence))
    for statement in ("TRUNCATE t", "COMMIT", "TRUNCATE t"):
        twin.run(statement)
        visits.assert_maintained(twin)


def test_a_dropped_index_can_come_back(twin: Twin) -> None:
    visits.create(twin, UNIQUE)
    twin.doric.run("BEGIN", f"DROP INDEX {', '.join(NAMES)}", visits.insert(1, 2000), "ROLLBACK")
    visits.assert_useful(twin)
    twin.doric.run("BEGIN", "DROP INDEX t_rollup", visits.INDEXES["rollup"].create(), "ROLLBACK")
    visits.assert_useful(twin)
    twin.doric.run(*(f"DROP INDEX CONCURRENTLY {name}" for name in NAMES))
    twin.run(*visits.changes(), "VACUUM t")
    visits.assert_same_answers(twin)
    assert_sound(twin.doric)
    visits.create_indexes(twin.doric)
    visits.assert_maintained(twin)


def test_a_cached_plan_follows_the_indexes(workspace: Workspace, twin: Twin) -> None:
    visits.create(twin, UNIQUE, indexed=False)
    other = workspace.connect()
    for kind, index in visits.INDEXES.items():
        twin.run(f"PREPARE by_{kind} AS {index.query.format('t')}", f"EXECUTE by_{kind}")
        other.run(index.create())
        assert_picks(twin.doric, f"EXECUTE by_{kind}", f"t_{kind}")
        for statement in (f"REINDEX INDEX t_{kind}", f"DROP INDEX t_{kind}"):
            other.run(statement)
            twin.assert_same(f"EXECUTE by_{kind}")


def test_columns_are_added_renamed_and_dropped(twin: Twin) -> None:
    visits.create(twin, visits.table(Model.DUPLICATE))
    twin.run("ALTER TABLE t ADD bonus int DEFAULT 4", 'ALTER TABLE t RENAME pv TO "Page Views"')
    assert options(twin.doric, "t_rollup") == {"aggregates": 'sum("Page Views"), max(peak)'}
    twin.doric.run("REINDEX INDEX t_rollup")
    twin.run('ALTER TABLE t RENAME "Page Views" TO pv')
    visits.assert_useful(twin)

    twin.doric.run(
        "CREATE INDEX bonuses ON t USING doric_rollup (bonus) WITH (aggregates = 'count(*)')",
        "CREATE INDEX ON t USING doric_bloom (bonus)",
        "CREATE INDEX ON t USING doric_prefix (bonus, shop)",
    )
    twin.run("UPDATE t SET bonus = NULL WHERE k < 9", "ALTER TABLE t DROP ticket, DROP peak")
    assert len(visits.definitions(twin.doric)) == 6
    grouping = "SELECT bonus, count(*) FROM t GROUP BY 1"
    assert_gains(twin.doric, grouping, "bonuses")
    twin.assert_same(grouping)
    twin.assert_same("SELECT * FROM t WHERE bonus = 4 AND shop = 7")
    assert_sound(twin.doric)


def test_a_new_model_or_key(twin: Twin) -> None:
    visits.create(twin, visits.table(Model.DUPLICATE))
    twin.run("DELETE FROM t WHERE k BETWEEN 2000 AND 2100")
    twin.doric.run("ALTER TABLE t RESET (duplicate_key), SET (unique_key = 'k')")
    install_merge(twin.heap, UNIQUE)
    visits.assert_maintained(twin)


def test_changed_options_leave_answers_exact(twin: Twin) -> None:
    visits.create(twin, UNIQUE)
    twin.doric.run("ALTER INDEX t_bloom SET (fpp = 0.02)", "ALTER INDEX t_ngram SET (ngram = 4)")
    twin.doric.run("ALTER INDEX t_rollup SET (aggregates = 'min(pv), sum(pv), max(peak)')")
    assert options(twin.doric, "t_bloom") == {"fpp": "0.02"}
    twin.assert_same("SELECT city, min(pv) FROM t GROUP BY 1")
    visits.assert_maintained(twin)
    for change in ("t_bloom SET (fpp = 2)", "t_rollup SET (aggregates = 'sum(pv), sum(shop)')"):
        twin.doric.assert_fails(f"ALTER INDEX {change}", sqlstate.INVALID_PARAMETER_VALUE)
    twin.doric.run("ALTER INDEX t_rollup RESET (aggregates)", "ALTER INDEX t_ngram RESET (ngram)")
    visits.assert_same_answers(twin)
    twin.assert_same("SELECT pv, peak FROM t WHERE city = 4")


def test_partitions(twin: Twin) -> None:
    twin.doric.run(
        f"{UNIQUE.create_heap} PARTITION BY RANGE (k) {UNIQUE.storage_clause}",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (2000)",
        f"""CREATE TABLE high (peak int, pv bigint, shop int, city int, url text, token text,
                               ticket int, k int) {UNIQUE.storage_clause}""",
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (2000) TO (4000)",
    )
    create_oracle(twin.heap, UNIQUE)
    twin.run(visits.insert(1, 3999))
    visits.create_indexes(twin.doric)
    twin.doric.run("CREATE TABLE rest PARTITION OF t DEFAULT")
    twin.run(visits.insert(4000, 6000))
    for index in visits.INDEXES.values():
        shown = twin.doric.plan((index.vain_query or index.query).format("t"), analyze=True)
        assert sum(map(shown.has_gained_from, shown.picked)) == 3, shown.text
    twin.run(*visits.changes(), "UPDATE t SET k = k + 7000 WHERE k % 50 = 5")
    visits.assert_same_answers(twin)
    twin.doric.run("ALTER TABLE t RENAME pv TO views", "REINDEX TABLE t")
    twin.doric.run("ALTER TABLE t RENAME views TO pv", "ALTER TABLE t DETACH PARTITION high")
    twin.heap.run("DELETE FROM t WHERE k BETWEEN 2000 AND 3999")
    visits.assert_same_answers(twin)


def test_definitions_sizes_and_usage_statistics(workspace: Workspace, session: Session) -> None:
    session.run(UNIQUE.create_doric)
    visits.create_indexes(session)
    empty = [file_bytes(session, name) for name in NAMES]
    session.run(visits.insert(1, 20_000))
    assert all(file_bytes(session, n) > size for n, size in zip(NAMES, empty, strict=True))

    definitions = visits.definitions(session)
    assert definitions[-1] == (
        f"CREATE INDEX t_rollup ON {workspace.schema}.t USING doric_rollup (city)"
        " INCLUDE (pv, peak) WITH (aggregates='sum(pv), max(peak)')"
    )
    session.run(f"DROP INDEX {', '.join(NAMES)}", *definitions)
    assert visits.definitions(session) == definitions
    session.run("CREATE TABLE alike (LIKE t INCLUDING ALL) USING doric")
    assert len(visits.definitions(session, "alike")) == len(NAMES)
    workspace.cluster.run_client(
        "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--command=\\d+ {workspace.schema}.t*"
    )

    used = """SELECT indexrelname FROM pg_stat_user_indexes
              WHERE relid = 't'::regclass AND idx_scan > 0"""
    for n, index in enumerate(visits.INDEXES.values(), start=1):
        session.run(index.query.format("t"), "SELECT pg_stat_force_next_flush()")
        assert set(session.column(used)) == set(NAMES[:n])


def test_space_is_used_again(session: Session) -> None:
    session.run(UNIQUE.create_doric)
    visits.create_indexes(session)
    sizes = []
    for _ in range(8):
        session.run(visits.insert(1, 10_000), "CALL doric.compact('t')")
        session.run("BEGIN", visits.insert(1, 10_000), "ROLLBACK")
        vacuum_everything_dead(session)
        sizes.append([file_bytes(session, name) for name in NAMES])
    for name, early, late in zip(NAMES, sizes[2], sizes[-1], strict=True):
        assert late < early * 1.5, name
    assert_sound(session)


@pytest.mark.parametrize("kind", ["prefix", "bloom", "rollup"])
def test_a_heap_table_is_refused(session: Session, kind: str) -> None:
    index = visits.INDEXES[kind]
    session.run(UNIQUE.create_doric, index.create(), visits.table(Model.UNIQUE, "h").create_heap)
    for statement in (
        index.create("h"),
        "CREATE TABLE alike (LIKE t INCLUDING INDEXES) USING heap",
        "ALTER TABLE t SET ACCESS METHOD heap",
    ):
        session.assert_fails(statement, sqlstate.FEATURE_NOT_SUPPORTED, "doric")


def test_bad_definitions_are_refused(session: Session) -> None:
    session.run(
        CREATE_CASELESS_COLLATION,
        "CREATE TABLE t (a int, b int, c int, s text, loose text COLLATE caseless) USING doric",
        "CREATE FUNCTION own(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END'",
    )
    summing = "doric_rollup (a) INCLUDE (b) WITH (aggregates = '{}')"
    unsupported = [
        *(f"doric_{kind} (a) WHERE b > 0" for kind in ("prefix", "bloom", "rollup")),
        *(
            f"doric_{kind} {columns}"
            for kind in ("prefix", "bloom")
            for columns in ("(loose)", "(s COLLATE caseless)", "((a + 1))", "(a) INCLUDE (b)")
        ),
        "doric_prefix (a DESC)",
        "doric_rollup (own(a)) WITH (aggregates = 'count(*)')",
    ]
    invalid = [
        "doric_prefix (a) WITH (fpp = 0.1)",
        "doric_rollup (a) WITH (ngram = 3)",
        *(f"doric_bloom (s) WITH (fpp = {value})" for value in ("0", "0.51", "-1", "'low'")),
        *(f"doric_bloom (s) WITH (ngram = {value})" for value in ("1", "9", "'three'")),
        *map(summing.format, ["avg(b)", "replace(b)", "sum(b", "sum(b) max(b)", "sum(*)", ""]),
        *map(summing.format, ["count(*)", "sum(b), sum(c)", "sum(b), sum(missing)"]),
    ]
    create = "CREATE INDEX ON t USING "
    for definition in unsupported:
        session.assert_fails(create + definition, sqlstate.FEATURE_NOT_SUPPORTED)
    for definition in invalid:
        session.assert_fails(create + definition, sqlstate.INVALID_PARAMETER_VALUE)
    for statement in (
        f"{create} doric_bloom (a) WITH (ngram = 3)",
        f"{create} doric_rollup (a) INCLUDE (s) WITH (aggregates = 'sum(s)')",
        "CREATE UNIQUE INDEX ON t USING doric_prefix (a)",
    ):
        assert session.failure(statement).sqlstate[:2] in sqlstate.MISTAKE_CLASSES, statement
    assert not visits.definitions(session)

    session.run(f"{create} doric_bloom (a) WITH (fpp = 0.5)")
    session.assert_fails("ALTER TABLE t ALTER a TYPE numeric", sqlstate.FEATURE_NOT_SUPPORTED)
