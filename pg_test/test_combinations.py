"""Features that meet: guards and parameters, partitions and privileges, rewrites and merging."""

import pytest

from harness.session import Session
from harness.table import Table
from harness.twin import Twin

SUMS = "USING doric WITH (aggregate_key = 'k', aggregates = 'sum(v)')"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT unnest(ARRAY[a % 3, 7]), count(*) FROM t GROUP BY 1",
        "SELECT x, (SELECT count(*) FROM t WHERE x ~ '^[0-9]+$' AND a = x::int)"
        " FROM (VALUES ('q'), ('1')) v (x)",
        "SELECT a FROM t WHERE b = 99 AND a = (SELECT a FROM t)",
        "SELECT a FROM t WHERE b = 3 AND a = (SELECT max(a) - 7 FROM t)",
        "EXECUTE guarded (0)",
        "EXECUTE guarded (2)",
    ],
)
def test_an_operand_is_evaluated_only_if_a_row_reaches_it(twin: Twin, query: str) -> None:
    twin.create(Table("a int, b int", key="a"))
    twin.run(
        "INSERT INTO t SELECT i, i % 10 FROM generate_series(1, 3000) i",
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE guarded (int) AS SELECT count(*) FROM t WHERE $1 <> 0 AND a > 10 / $1",
    )
    twin.assert_same(query)


def test_a_rewrite_checks_the_merged_rows(session: Session) -> None:
    session.run(
        "CREATE TABLE t (k int, v int CHECK (v < 10))", "INSERT INTO t VALUES (1, 6), (1, 6)"
    )
    change = (
        "ALTER TABLE t SET ACCESS METHOD doric, SET (aggregate_key = 'k', aggregates = 'sum(v)')"
    )
    session.assert_fails(change, "23514")
    assert session.rows("TABLE t") == [(1, 6), (1, 6)]


def test_a_parallel_query_sees_buffered_rows(session: Session) -> None:
    session.run(
        "CREATE TABLE big AS SELECT generate_series(1, 1000) AS i",
        "CREATE TABLE t (n bigint) USING doric",
        "CREATE FUNCTION seen() RETURNS bigint LANGUAGE plpgsql"
        " AS $$BEGIN RETURN (SELECT (SELECT count(*) FROM big) + (SELECT count(*) FROM t)); END$$",
        "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0",
        "SET min_parallel_table_scan_size = 0",
        "INSERT INTO t SELECT seen() FROM generate_series(1, 3)",
    )
    assert session.column("SELECT n FROM t ORDER BY n") == [1000, 1001, 1002]


def create_partitioned(session: Session) -> None:
    session.run(
        f"CREATE TABLE t (k int, v int) PARTITION BY RANGE (k) {SUMS}",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
        "INSERT INTO t VALUES (1, 1)",
    )


def test_merging_needs_the_privilege_on_the_named_table(session: Session, role: str) -> None:
    create_partitioned(session)
    session.run(f"GRANT INSERT, UPDATE (v) ON t TO {role}", f"GRANT INSERT ON low TO {role}")
    session.run(f"SET ROLE {role}", "INSERT INTO t VALUES (1, 2)")
    session.copy_in("COPY t FROM STDIN", b"1\t4\n")
    session.assert_fails("INSERT INTO low VALUES (1, 8)", "42501")
    session.run("RESET ROLE")
    assert session.rows("TABLE t") == [(1, 7)]


def test_a_returned_ctid_finds_its_row(session: Session) -> None:
    session.run("CREATE TABLE t (k int) USING doric")
    for tid, key in session.rows("INSERT INTO t VALUES (1), (2) RETURNING ctid::text, k"):
        assert session.value(f"SELECT k FROM t WHERE ctid = '{tid}'") == key


def test_row_security_hides_a_table_from_the_views(session: Session, role: str) -> None:
    session.run("CREATE TABLE t USING doric AS SELECT 1 AS k", f"GRANT SELECT ON t TO {role}")
    session.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY", f"SET ROLE {role}")
    assert session.rows("SELECT FROM doric.tables WHERE table_name = 't'::regclass") == []
    assert session.rows("SELECT FROM doric.parts('t')") == []


def test_a_typed_table_takes_no_options(session: Session) -> None:
    session.run("CREATE TYPE pair AS (k int, v int)")
    session.assert_fails(f"CREATE TABLE t OF pair {SUMS}", "0A000", "typed table")
