"""Constraints bind the row that is stored, not the one proposed."""

import psycopg
import pytest

from harness import ledger, sqlstate
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin

ACCOUNT = Table(
    "k int, balance int CHECK (balance >= 0), owner text NOT NULL",
    Model.AGGREGATE,
    "k",
    {"balance": "sum", "owner": "replace_if_not_null"},
)


@pytest.fixture(params=ledger.SMALL_AND_BULK)
def keys(request: pytest.FixtureRequest, session: Session) -> str:
    """Fills the table with balances of 10, and returns a FROM item of their keys."""
    series = f"generate_series(1, {request.param}) k"
    session.run(ACCOUNT.create_doric, f"INSERT INTO t SELECT k, 10, 'ann' FROM {series}")
    return series


def test_a_bad_proposal_that_merges_into_a_good_row_is_taken(session: Session, keys: str) -> None:
    session.run(f"INSERT INTO t SELECT k, -4, NULL FROM {keys}")
    session.copy_in("COPY t FROM STDIN", b"1\t-6\t\\N\n")
    assert session.rows("SELECT DISTINCT balance, owner FROM t ORDER BY 1") == [
        (0, "ann"),
        (6, "ann"),
    ]


def test_a_bad_merged_row_is_refused(session: Session, keys: str) -> None:
    session.assert_fails(
        f"INSERT INTO t SELECT k, -k - 1, 'bob' FROM {keys}",
        sqlstate.CHECK_VIOLATION,
        "t_balance_check",
    )
    assert session.rows("SELECT DISTINCT balance, owner FROM t") == [(10, "ann")]


def test_a_new_key_is_checked_as_it_stands(session: Session, keys: str) -> None:
    session.assert_fails(
        f"INSERT INTO t SELECT k + 1, 1, NULL FROM {keys}", sqlstate.NOT_NULL_VIOLATION, "owner"
    )
    with pytest.raises(psycopg.errors.CheckViolation):
        session.copy_in("COPY t FROM STDIN", b"0\t-1\tbob\n")
    assert session.rows("SELECT DISTINCT balance, owner FROM t") == [(10, "ann")]


def test_good_proposals_can_merge_into_a_bad_row(twin: Twin) -> None:
    twin.create(Table("k int, v int CHECK (v < 10)", Model.AGGREGATE, "k", {"v": "sum"}))
    twin.assert_both_fail("INSERT INTO t VALUES (1, 6), (1, 6)", sqlstate.CHECK_VIOLATION)
    twin.assert_intact()


def test_a_row_that_loses_on_sequence_is_not_checked(session: Session) -> None:
    table = Table(
        "k int, version int, v int NOT NULL", Model.UNIQUE, "k", sequence_column="version"
    )
    session.run(table.create_doric, "INSERT INTO t VALUES (1, 5, 1)")
    session.run("INSERT INTO t VALUES (1, 4, NULL)")
    session.assert_fails("INSERT INTO t VALUES (1, 6, NULL)", sqlstate.NOT_NULL_VIOLATION)
    assert session.rows("SELECT * FROM t") == [(1, 5, 1)]


def test_a_new_constraint_is_validated_against_live_rows(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.run("INSERT INTO t VALUES (1, -5000, NULL)", "INSERT INTO t VALUES (1, 9000, 'mended')")
    for change in ("ADD CHECK (amount >= 0)", "ADD CHECK (k < 4000)", "ALTER note SET NOT NULL"):
        twin.assert_same_outcome(f"ALTER TABLE t {change}")


def test_a_duplicate_table_may_reference_a_heap_table(twin: Twin) -> None:
    twin.run("CREATE TABLE parent (k int PRIMARY KEY)")
    twin.run("INSERT INTO parent SELECT generate_series(1, 3001)")
    twin.create(Table("k int REFERENCES parent, amount bigint, note text", key="note"))
    twin.run(ledger.insert(1, 3000), "DELETE FROM parent WHERE k = 3001")
    for statement in (ledger.insert(3001, 3001), ledger.insert(1, 3001)):
        twin.assert_both_fail(statement, sqlstate.FOREIGN_KEY_VIOLATION)
    twin.assert_both_fail("DELETE FROM parent WHERE k = 7", sqlstate.FOREIGN_KEY_VIOLATION)
    twin.assert_intact()


def test_a_deferred_foreign_key_is_checked_at_commit(twin: Twin) -> None:
    twin.run("CREATE TABLE parent (k int PRIMARY KEY)")
    twin.create(Table("k int REFERENCES parent INITIALLY DEFERRED"))
    twin.run("BEGIN", "INSERT INTO t VALUES (1)", "INSERT INTO parent VALUES (1)", "COMMIT")
    twin.run("BEGIN", "INSERT INTO t VALUES (2)")
    twin.assert_both_fail("COMMIT", sqlstate.FOREIGN_KEY_VIOLATION)
    twin.assert_intact()
