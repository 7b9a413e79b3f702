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
