"""Who may read, write, compact and inspect a doric table."""

import psycopg
import pytest

from harness import ledger
from harness.session import Session
from harness.sqlstate import CHECK_VIOLATION, INSUFFICIENT_PRIVILEGE
from harness.table import Model, Table
from harness.twin import Twin

VIEWS = ["doric.tables", "doric.segments", "doric.columns"]


def create_and_grant(twin: Twin, model: Model, privileges: str, role: str) -> None:
    ledger.create_filled(twin, ledger.table(model))
    if privileges:
        twin.run(f"GRANT {privileges} ON t TO {role}")
    twin.run(f"SET ROLE {role}")


def assert_copy_is_denied(session: Session, key: int) -> None:
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        session.copy_in("COPY t (k) FROM STDIN", f"{key}\n".encode())


def test_writing_needs_insert(twin: Twin, model: Model, role: str) -> None:
    create_and_grant(twin, model, "SELECT, UPDATE", role)
    twin.doric.assert_fails(ledger.insert(9000, 9001), INSUFFICIENT_PRIVILEGE)
    assert_copy_is_denied(twin.doric, 9000)


def test_update_is_needed_only_to_meet_a_key(twin: Twin, merging_model: Model, role: str) -> None:
    create_and_grant(twin, merging_model, "SELECT, INSERT", role)
    session = twin.doric
    session.run(ledger.insert(5001, 5010), ledger.insert(6001, 9000))
    for first, last in [(1, 1), (5010, 5020), (9000, 12000)]:
        session.assert_fails(ledger.insert(first, last), INSUFFICIENT_PRIVILEGE)
    assert_copy_is_denied(session, 1)

    twin.run("RESET ROLE")
    twin.heap.run(ledger.insert(5001, 5010), ledger.insert(6001, 9000))
    twin.assert_intact()


def test_insert_and_update_allow_merging(twin: Twin, merging_model: Model, role: str) -> None:
    create_and_grant(twin, merging_model, "SELECT, INSERT, UPDATE", role)
    twin.run(ledger.insert(1, 10), "RESET ROLE")
    twin.assert_intact()


def test_a_merge_cannot_borrow_the_rights_of_another_write(
    twin: Twin, merging_model: Model, role: str
) -> None:
    create_and_grant(twin, merging_model, "INSERT", role)
    twin.run(
        "RESET ROLE",
        "CREATE VIEW v AS SELECT * FROM t WHERE k = 42",
        f"GRANT INSERT, DELETE ON v TO {role}",
        f"SET ROLE {role}",
    )
    merge = "INSERT INTO t VALUES (1, 7)"
    for other in ("DELETE FROM v", "INSERT INTO v VALUES (42, 7)"):
        for first, second in [(other, merge), (merge, other)]:
            twin.doric.assert_fails(f"WITH w AS ({first}) {second}", INSUFFICIENT_PRIVILEGE)
    twin.run("RESET ROLE")
    twin.assert_intact()


@pytest.mark.parametrize("returning", ["", "RETURNING k"])
def test_a_refused_merge_shows_no_unreadable_column(
    session: Session, role: str, returning: str
) -> None:
    table = Table("k int, v int CHECK (v < 1000000)", Model.AGGREGATE, "k", {"v": "sum"})
    session.run(
        table.create_doric,
        "INSERT INTO t VALUES (1, 4242)",
        f"GRANT INSERT, UPDATE, SELECT (k) ON t TO {role}",
        f"SET ROLE {role}",
    )
    with pytest.raises(psycopg.Error) as caught:
        session.run(f"INSERT INTO t VALUES (1, 999999) {returning}")
    assert caught.value.sqlstate == CHECK_VIOLATION
    for secret in (4242, 4242 + 999999):
        assert str(secret) not in str(caught.value)


def test_a_failed_check_option_hides_the_merged_value(session: Session, role: str) -> None:
    session.run(
        Table("k int, v int", Model.AGGREGATE, "k", {"v": "sum"}).create_doric,
        "CREATE VIEW small AS SELECT * FROM t WHERE v < 5000 WITH CHECK OPTION",
        "INSERT INTO t VALUES (1, 4242)",
        f"GRANT INSERT ON small TO {role}",
        f"SET ROLE {role}",
    )
    with pytest.raises(psycopg.errors.WithCheckOptionViolation) as caught:
        session.run("INSERT INTO small VALUES (1, 1000)")
    assert "242" not in str(caught.value)


def test_reading_needs_select_on_each_column(twin: Twin, role: str) -> None:
    create_and_grant(twin, Model.UNIQUE, "SELECT (k)", role)
    twin.assert_same("SELECT count(*), max(k) FROM t")
    for query in (
        "SELECT max(amount) FROM t",
        "SELECT count(*) FROM t WHERE note > 'a'",
        "SELECT k FROM t ORDER BY amount LIMIT 1",
    ):
        twin.assert_both_fail(query, INSUFFICIENT_PRIVILEGE)


def test_a_cached_plan_checks_privileges_again(twin: Twin, role: str) -> None:
    ledger.create_filled(twin, ledger.table(Model.UNIQUE))
    twin.run("PREPARE totals AS SELECT count(*) FROM t", "EXECUTE totals", f"SET ROLE {role}")
    twin.assert_both_fail("EXECUTE totals", INSUFFICIENT_PRIVILEGE)


def test_row_security_hides_rows_from_reads(twin: Twin, model: Model, role: str) -> None:
    create_and_grant(twin, model, "SELECT", role)
    twin.run(
        "RESET ROLE",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY visible ON t USING (md5(k::text) < '8' AND k <> 100)",
        f"SET ROLE {role}",
    )
    twin.assert_same("SELECT count(*), min(k), max(k), sum(amount) FROM t")
    twin.assert_same("SELECT k FROM t ORDER BY k LIMIT 5")
    # The hidden row must not leak through an error.
    twin.assert_same("SELECT count(*) FROM t WHERE 1 / (k - 100) = 0")


def test_a_stranger_may_not_compact_or_check(twin: Twin, role: str) -> None:
    create_and_grant(twin, Model.UNIQUE, "", role)
    twin.doric.assert_fails("CALL doric.compact('t')", INSUFFICIENT_PRIVILEGE)
    twin.doric.assert_fails("SELECT * FROM doric.check('t')", INSUFFICIENT_PRIVILEGE)


def test_a_reader_and_writer_may_not_compact(twin: Twin, role: str) -> None:
    create_and_grant(twin, Model.UNIQUE, "SELECT, INSERT, UPDATE", role)
    twin.doric.assert_fails("CALL doric.compact('t')", INSUFFICIENT_PRIVILEGE)


def test_an_ordinary_owner_may_do_everything(twin: Twin, role: str) -> None:
    twin.run(f"SET ROLE {role}")
    ledger.create_filled(twin, ledger.table(Model.AGGREGATE))
    twin.compact()
    ledger.assert_intact_and_writable(twin)


@pytest.mark.parametrize("view", VIEWS)
def test_views_show_only_what_the_caller_may_read(twin: Twin, role: str, view: str) -> None:
    create_and_grant(twin, Model.UNIQUE, "", role)
    shown = f"SELECT count(*) FROM {view} WHERE table_name = 't'::regclass"
    assert twin.doric.value(shown) == 0
    twin.doric.run("RESET ROLE", f"GRANT SELECT ON t TO {role}", f"SET ROLE {role}")
    assert twin.doric.value(shown) > 0
