"""ANALYZE and the activity counters describe live rows."""

from typing import Any

import pytest

from harness import ledger
from harness.interleaving import vacuum_everything_dead
from harness.session import Session
from harness.table import Model


def estimated_rows(session: Session) -> float:
    return float(session.value("SELECT reltuples FROM pg_class WHERE oid = 't'::regclass"))


def counters(session: Session, names: str) -> tuple[Any, ...]:
    session.run("SELECT pg_stat_force_next_flush()")
    return session.rows(f"SELECT {names} FROM pg_stat_user_tables WHERE relid = 't'::regclass")[0]


def change_rows(session: Session) -> None:
    """Of 4,010 inserted rows, updates 2,001 and deletes 1,502, in bulk and singly."""
    session.run(
        ledger.insert(1, 4000),
        ledger.insert(4001, 4010),
        "UPDATE t SET amount = amount + 1000 WHERE k <= 2000",
        "UPDATE t SET amount = 0 WHERE k = 4001",
        "DELETE FROM t WHERE k BETWEEN 1501 AND 3000",
        "DELETE FROM t WHERE k IN (1, 4002)",
    )


def test_analyze_counts_live_rows(session: Session, model: Model) -> None:
    session.run(ledger.table(model).create_doric, "ANALYZE t")
    assert estimated_rows(session) == 0
    session.run(*ledger.mixed_inserts(), "BEGIN", ledger.insert(1, 9000), "ROLLBACK", "ANALYZE t")
    assert estimated_rows(session) == pytest.approx(
        session.value("SELECT count(*) FROM t"), rel=0.01
    )


def test_analyze_sees_rows_that_are_only_in_small_runs(session: Session) -> None:
    session.run(ledger.table(Model.UNIQUE).create_doric, ledger.insert(1, 500), "ANALYZE t")
    assert estimated_rows(session) == pytest.approx(500, rel=0.01)


def test_analyze_samples_the_whole_table(session: Session) -> None:
    rows = 150_000
    session.run(
        "CREATE TABLE t (k int, category int) USING doric WITH (duplicate_key = 'k')",
        f"INSERT INTO t SELECT k, nullif(k % 4, 0) FROM generate_series(1, {rows}) k",
        "ANALYZE t",
    )
    statistic = "SELECT {} FROM pg_stats WHERE schemaname = current_schema AND attname = '{}'"
    assert estimated_rows(session) == pytest.approx(rows, rel=0.05)
    assert session.value(statistic.format("n_distinct", "category")) == 3
    assert session.value(statistic.format("null_frac", "category")) == pytest.approx(0.25, abs=0.05)
    bounds = session.value(statistic.format("histogram_bounds::text::int[]", "k"))
    assert bounds[len(bounds) // 2] == pytest.approx(rows / 2, rel=0.2)


def test_inserts_are_counted_so_that_autovacuum_comes(session: Session, model: Model) -> None:
    session.run(ledger.table(model).create_doric, "BEGIN", ledger.insert(1, 3000))
    session.copy_in("COPY t (k) FROM STDIN", b"5000\n5001\n")
    assert session.value("SELECT pg_stat_get_xact_tuples_inserted('t'::regclass)") == 3002


def test_writes_are_counted_and_vacuum_settles_them(session: Session, model: Model) -> None:
    session.run(ledger.table(model).create_doric)
    change_rows(session)
    assert counters(session, "n_tup_ins, n_tup_upd, n_tup_del") == (4010, 2001, 1502)
    assert counters(session, "n_live_tup, n_dead_tup") == (2508, pytest.approx(3503, rel=0.01))
    session.run("CALL doric.compact('t')")
    assert counters(session, "n_tup_ins, n_tup_upd, n_tup_del") == (4010, 2001, 1502)
    vacuum_everything_dead(session)
    assert counters(session, "n_live_tup, n_dead_tup, vacuum_count") == (2508, 0, 1)
    assert estimated_rows(session) == 2508


@pytest.mark.parametrize("count", ledger.SMALL_AND_BULK)
def test_a_merged_row_counts_as_an_update(
    session: Session, merging_model: Model, count: int
) -> None:
    session.run(ledger.table(merging_model).create_doric, ledger.insert(1, count))
    session.run(ledger.insert(1, count + 5))
    assert counters(session, "n_tup_ins, n_tup_upd, n_live_tup") == (count + 5, count, count + 5)


def test_scans_are_counted(session: Session) -> None:
    session.run(ledger.table(Model.DUPLICATE).create_doric, ledger.insert(1, 3000))
    session.run("CREATE INDEX ON t (amount)")
    scans, lookups = counters(session, "seq_scan, idx_scan")
    session.run("SELECT * FROM t", "SELECT max(note) FROM t")
    assert counters(session, "seq_scan, idx_scan") == (scans + 2, lookups)
    with session.using(ledger.THROUGH_AN_INDEX):
        session.run("SELECT * FROM t WHERE amount = 7")
    assert counters(session, "seq_scan, idx_scan, idx_tup_fetch") == (scans + 2, lookups + 1, 30)


@pytest.mark.parametrize("compacted", [False, True], ids=["marked", "compacted"])
def test_vacuum_removes_dead_index_entries(session: Session, model: Model, compacted: bool) -> None:
    session.run(
        "CREATE EXTENSION pgstattuple",
        ledger.table(model).create_doric,
        "CREATE INDEX t_amount ON t (amount) WITH (deduplicate_items = off)",
    )
    change_rows(session)
    session.run("BEGIN", ledger.insert(5000, 8000), ledger.insert(1, 5), "ROLLBACK")
    if compacted:
        session.run("CALL doric.compact('t')")
    vacuum_everything_dead(session)
    entries = "SELECT tuple_count + dead_tuple_count FROM pgstattuple('t_amount')"
    assert session.value(entries) == 2508


def planned_rows(session: Session, query: str) -> float:
    return float(session.value(f"EXPLAIN (FORMAT json) {query}")[0]["Plan"]["Plan Rows"])


def assert_planned_well(session: Session, query: str, factor: float = 2) -> None:
    actual = session.value(f"SELECT count(*) FROM ({query})")
    assert actual / factor <= planned_rows(session, query) <= actual * factor, query


def create_unanalyzed(session: Session, *, partitioned: bool) -> None:
    session.run(
        f"""CREATE TABLE t (day date, k bigint, few int, sparse bigint, word text,
                            price numeric(9, 2))
            {"PARTITION BY RANGE (day)" * partitioned}
            USING doric WITH (duplicate_key = 'day, k')"""
    )
    for n in range(20 * partitioned):
        bounds = f"FROM (date '2030-01-01' + {2 * n}) TO (date '2030-01-01' + {2 * n + 2})"
        session.run(f"CREATE TABLE t_{n} PARTITION OF t FOR VALUES {bounds}")
    session.run(
        """INSERT INTO t
           SELECT date '2030-01-01' + k / 5000, k, nullif(abs(hashint4(k)) % 5, 0),
                  hashint4(hashint4(k + 1) % 10000), md5((hashint4(k + 2) % 500)::text),
                  power(abs(hashint4(k + 3)) % 1000, 2)
           FROM generate_series(0, 199999) k"""
    )


@pytest.mark.parametrize("partitioned", [False, True], ids=["table", "parent"])
def test_the_planner_needs_no_analyze(session: Session, *, partitioned: bool) -> None:
    create_unanalyzed(session, partitioned=partitioned)
    for column in ("day", "k", "few", "sparse", "word"):
        assert_planned_well(session, f"SELECT {column} FROM t GROUP BY 1")
    for condition in ("few IS NULL", "few = 3", "k < 20000", "day >= '2030-02-06'", "k = 77"):
        # The planner expects at least one row of each partition.
        assert_planned_well(
            session, f"SELECT * FROM t WHERE {condition}", 25 if "77" in condition else 2
        )
    if not partitioned:
        assert_planned_well(session, "SELECT * FROM t WHERE price < 40000")


def test_figures_follow_growth_and_give_way_to_analyze(session: Session) -> None:
    groups = "SELECT v FROM t GROUP BY 1"
    session.run("CREATE TABLE t (v int) USING doric")
    session.run("INSERT INTO t SELECT k % 7 FROM generate_series(1, 500) k")
    assert planned_rows(session, groups) == 7
    session.run("INSERT INTO t SELECT k % 70 FROM generate_series(1, 5000) k")
    assert planned_rows(session, groups) == 70
    session.run("ALTER TABLE t ALTER v SET (n_distinct = 33)", "ANALYZE t")
    assert planned_rows(session, groups) == 33


@pytest.mark.parametrize(
    ("guard", "is_shown"),
    [
        ("GRANT SELECT (v) ON t TO {}", True),
        ("GRANT SELECT (w) ON t TO {}", False),
        ("GRANT SELECT ON t TO {}; ALTER TABLE t ENABLE ROW LEVEL SECURITY", False),
    ],
)
@pytest.mark.parametrize("partitioned", [False, True], ids=["table", "parent"])
def test_bounds_are_shown_only_to_those_who_may_read_them(
    session: Session, role: str, guard: str, *, is_shown: bool, partitioned: bool
) -> None:
    session.run(
        f"CREATE TABLE t (v int, w int) {'PARTITION BY LIST (w)' * partitioned} USING doric",
        *["CREATE TABLE part PARTITION OF t DEFAULT"] * partitioned,
        "INSERT INTO t SELECT generate_series(1, 5000)",
        "CREATE POLICY some_rows ON t USING (v > 10)",
        """CREATE FUNCTION tell(int, int) RETURNS bool LANGUAGE plpgsql STRICT AS
           $$ BEGIN RAISE NOTICE '%', $1; RETURN $1 < $2; END $$""",
        """CREATE OPERATOR <<< (FUNCTION = tell, LEFTARG = int, RIGHTARG = int,
                                RESTRICT = scalarltsel)""",
        guard.format(role),
        f"SET ROLE {role}",
    )
    told: list[Any] = []
    session.connection.add_notice_handler(told.append)
    session.outcome("EXPLAIN SELECT 1 FROM t WHERE v <<< 100")
    assert bool(told) == is_shown
