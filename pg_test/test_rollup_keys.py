"""A rollup's keys and subtotals mean only what they say, and run no code of a user's."""

from harness import sqlstate
from harness.cases import assert_passes_over, assert_picks
from harness.session import Session
from harness.table import Table
from harness.twin import Twin

COUNTED = "CREATE INDEX counted ON t USING doric_rollup (({})) WITH (aggregates = 'count(*)')"


def test_keys_call_only_built_in_code(session: Session) -> None:
    session.run(
        "CREATE TABLE t (a int) USING doric",
        "CREATE FUNCTION ten() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 10'",
        "CREATE DOMAIN checked AS int CHECK (VALUE < ten())",
    )
    for key in ("a / ten()", "a + 1::checked"):
        session.assert_fails(COUNTED.format(key), sqlstate.FEATURE_NOT_SUPPORTED)


def test_a_key_is_simplified_while_a_commit_compacts(session: Session) -> None:
    session.run(
        "CREATE TEMPORARY TABLE t (a int) USING doric",
        # This `log` is a built-in function in SQL.
        COUNTED.format("a + log(100.0)::int"),
        "DO $$BEGIN FOR n IN 1..4500 LOOP INSERT INTO t VALUES (n); END LOOP; END$$",
    )
    assert session.value("SELECT count(*) FROM t") == 4500


def test_a_row_on_which_a_key_fails_is_refused(session: Session) -> None:
    session.run(
        "CREATE TABLE t (a int) USING doric", "INSERT INTO t SELECT generate_series(0, 2000)"
    )
    session.assert_fails(COUNTED.format("10 / a"), sqlstate.DIVISION_BY_ZERO)
    session.run("DELETE FROM t WHERE a = 0", COUNTED.format("10 / a"), "ANALYZE t")
    for write in (
        "INSERT INTO t VALUES (0)",
        "INSERT INTO t VALUES (0) RETURNING a",
        "INSERT INTO t SELECT generate_series(0, 2000)",
        "UPDATE t SET a = a - 1500",
    ):
        session.assert_fails(write, sqlstate.DIVISION_BY_ZERO)
    assert session.rows("SELECT 10 / a, count(*) FROM t GROUP BY 1 ORDER BY 1 LIMIT 1") == [
        (0, 1990)
    ]


def test_another_tables_column_is_no_constant_of_a_key(twin: Twin) -> None:
    twin.create(Table("k int, b int"))
    twin.doric.run(COUNTED.format("CASE WHEN k % 2 = 0 THEN b END"))
    twin.run("CREATE TABLE other AS SELECT 7 x", "INSERT INTO t SELECT generate_series(1, 2000)")
    query = "SELECT CASE WHEN k % 2 = 0 THEN b ELSE {} END, count(*) FROM t, other GROUP BY 1"
    assert_picks(twin.doric, query.format("NULL"), "counted")
    twin.assert_same(query.format("x"))


def test_extremes_are_of_the_columns_present_type(twin: Twin) -> None:
    twin.create(Table('k int, v text COLLATE "C"'))
    twin.doric.run(
        "CREATE INDEX most ON t USING doric_rollup (k) INCLUDE (v) WITH (aggregates = 'max(v)')"
    )
    twin.run(
        "INSERT INTO t SELECT 1, (ARRAY['a ', E'a\\t'])[n % 2 + 1] FROM generate_series(1, 2000) n"
    )
    assert_passes_over(twin.doric, "SELECT max(v::bpchar) FROM t", "most")
    twin.run('ALTER TABLE t ALTER v TYPE bpchar COLLATE "C"')
    twin.assert_same("SELECT max(v) FROM t")


def test_a_new_type_must_suit_the_indexes(session: Session) -> None:
    session.run(
        "CREATE TABLE t (v numeric(6, 2)) USING doric", "CREATE INDEX ON t USING doric_bloom (v)"
    )
    session.assert_fails(
        "ALTER TABLE t ALTER v TYPE numeric(20, 2)", sqlstate.FEATURE_NOT_SUPPORTED
    )
    session.run("ALTER TABLE t ALTER v TYPE numeric(9, 2)", "TRUNCATE t")


def test_options_follow_a_typed_tables_columns_and_reach_cached_plans(session: Session) -> None:
    session.run(
        "CREATE TYPE pair AS (a int, v int)",
        "CREATE TABLE t OF pair USING doric",
        "CREATE INDEX kept ON t USING doric_rollup (a) INCLUDE (v) WITH (aggregates = 'sum(v)')",
        "ALTER TYPE pair RENAME ATTRIBUTE v TO w CASCADE",
        "REINDEX INDEX kept",
        "PREPARE most AS SELECT a, max(w) FROM t GROUP BY a",
    )
    assert_passes_over(session, "EXECUTE most", "kept")
    session.run("ALTER INDEX kept SET (aggregates = 'max(w)')")
    assert_picks(session, "EXECUTE most", "kept")
