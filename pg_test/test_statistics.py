"""ANALYZE and the activity counters describe live rows."""

import pytest

from harness import ledger
from harness.session import Session
from harness.table import Model


def estimated_rows(session: Session) -> float:
    return float(session.value("SELECT reltuples FROM pg_class WHERE oid = 't'::regclass"))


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
