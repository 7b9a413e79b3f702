"""A load under a label commits once."""

from collections.abc import Iterator

import psycopg
import pytest

from harness.cluster import Cluster
from harness.constants import EAGER_PARALLELISM
from harness.interleaving import start_blocked
from harness.session import Session
from harness.sqlstate import (
    DIVISION_BY_ZERO,
    INSUFFICIENT_PRIVILEGE,
    INVALID_PARAMETER_VALUE,
    OBJECT_NOT_IN_PREREQUISITE_STATE,
    READ_ONLY_SQL_TRANSACTION,
    UNIQUE_VIOLATION,
)
from harness.workspace import Workspace

CREATE = """CREATE TABLE t (k int, total int)
            USING doric WITH (aggregate_key = 'k', aggregates = 'sum(total)')"""
ADD = "INSERT INTO t VALUES (1, 5)"


@pytest.fixture(autouse=True)
def _table(workspace: Workspace) -> Iterator[None]:
    workspace.connect().run(CREATE, "CREATE TABLE plain (k int)")
    yield
    workspace.cluster.close_sessions()
    workspace.connect().run("DELETE FROM doric.loads")


def label(name: str) -> str:
    return f"SET LOCAL doric.load_label = '{name}'"


def load(session: Session, name: str) -> None:
    session.run("BEGIN", label(name), ADD, "COMMIT")


def labels(session: Session) -> list[str]:
    return session.column("SELECT label FROM doric.loads ORDER BY label")


def total(session: Session) -> int:
    return int(session.value("SELECT coalesce(sum(total), 0) FROM t"))


@pytest.mark.parametrize(
    "write",
    [
        ADD,
        "INSERT INTO t SELECT k, 1 FROM generate_series(1, 5000) k",
        "INSERT INTO t VALUES (1, 5) RETURNING *",
        "UPDATE t SET total = total + 1",
        "DELETE FROM t",
        "COPY t FROM PROGRAM 'echo 1,5' (FORMAT csv)",
        "CREATE TABLE u USING doric AS SELECT k FROM generate_series(1, 3) k",
    ],
)
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "SERIALIZABLE"])
def test_a_repeat_fails_at_its_first_write(session: Session, write: str, isolation: str) -> None:
    load(session, "a")
    session.run(f"BEGIN ISOLATION LEVEL {isolation}", label("a"))
    session.assert_fails(write, UNIQUE_VIOLATION, 'load label "a" has already been used')
    session.run("ROLLBACK")
    assert total(session) == 5


@pytest.mark.parametrize("write", ["INSERT INTO plain VALUES (1)", "SELECT"])
def test_any_other_load_fails_at_its_commit(session: Session, write: str) -> None:
    session.run("BEGIN", label("a"), write, "COMMIT", "BEGIN", label("a"), write)
    session.assert_fails("COMMIT", UNIQUE_VIOLATION, '"a"')
    assert session.value("SELECT count(*) FROM plain") == (write != "SELECT")


def test_a_failed_load_frees_its_label(session: Session) -> None:
    session.run("BEGIN", label("a"), ADD)
    session.assert_fails("SELECT 1 / 0", DIVISION_BY_ZERO)
    session.run("COMMIT")
    load(session, "a")
    assert (labels(session), total(session)) == (["a"], 5)


def test_each_label_of_a_transaction_is_taken_once(session: Session) -> None:
    session.run("BEGIN", label("a"), ADD, ADD, label("b"), ADD, label("a"), ADD, label("it''s"))
    recorded = "SELECT loaded_by, loaded_at = now(), transaction_id = pg_current_xact_id()"
    assert session.rows(f"{recorded} FROM doric.loads") == [("postgres", True, True)] * 2
    session.run("COMMIT")
    assert (labels(session), total(session)) == (["a", "b", "it's"], 20)


def test_savepoints(session: Session) -> None:
    session.run("BEGIN", "SAVEPOINT s", label("undone"), ADD, "ROLLBACK TO s", "COMMIT")
    session.run("BEGIN", label("again"), "SAVEPOINT s", ADD, "ROLLBACK TO s", ADD, "COMMIT")
    session.run("BEGIN", "SAVEPOINT s", label("kept"), ADD, "RELEASE s", ADD, "COMMIT")
    assert (labels(session), total(session)) == (["again", "kept"], 15)

    session.run("BEGIN", label("kept"), "SAVEPOINT s")
    session.assert_fails(ADD, UNIQUE_VIOLATION)
    session.run("ROLLBACK TO s", "INSERT INTO plain VALUES (1)")
    session.assert_fails("COMMIT", UNIQUE_VIOLATION)


@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize(("end", "sqlstate"), [("COMMIT", UNIQUE_VIOLATION), ("ROLLBACK", None)])
def test_a_rival_waits(
    workspace: Workspace, is_prepared: bool, end: str, sqlstate: str | None
) -> None:
    first, second, observer = (workspace.connect() for _ in range(3))
    first.run("BEGIN", label("a"), "INSERT INTO t VALUES (2, 5)")
    if is_prepared:
        first.run("PREPARE TRANSACTION 'load'")
    second.run("BEGIN ISOLATION LEVEL REPEATABLE READ", label("a"))
    pending = start_blocked(second, ADD, observer)
    first.run(f"{end} PREPARED 'load'" if is_prepared else end)
    assert pending.sqlstate() == sqlstate
    second.run("COMMIT")
    assert (labels(observer), total(observer)) == (["a"], 5)


def test_an_empty_load_is_refused_as_it_prepares(session: Session) -> None:
    load(session, "a")
    session.run("BEGIN", label("a"))
    session.assert_fails("PREPARE TRANSACTION 'load'", UNIQUE_VIOLATION)


def test_a_parallel_query_can_load(session: Session) -> None:
    session.run("INSERT INTO plain SELECT generate_series(1, 2000)")
    session.configure(EAGER_PARALLELISM)
    session.run("BEGIN", label("a"), "CREATE TABLE u USING doric AS SELECT * FROM plain", "COMMIT")
    assert (labels(session), session.value("SELECT count(*) FROM u")) == (["a"], 2000)


def test_what_is_no_load_takes_no_label(session: Session) -> None:
    session.run(label("outside"), "SELECT set_config('doric.load_label', 'alone', true)")
    session.run("BEGIN READ ONLY", label("reading"), "SELECT * FROM t", "COMMIT")
    session.run("BEGIN", label("late"), "INSERT INTO plain VALUES (1)", "SET TRANSACTION READ ONLY")
    session.assert_fails("COMMIT", READ_ONLY_SQL_TRANSACTION)
    assert labels(session) == []


def test_a_sessions_label_waits_for_a_doric_table(session: Session) -> None:
    session.run("SET doric.load_label = 'a'", "CREATE TEMP TABLE staged USING doric AS SELECT 1")
    session.run("BEGIN", "SELECT * FROM t", "COMMIT", "CALL doric.compact('t')", "VACUUM FULL t")
    assert labels(session) == []
    session.run(ADD)
    session.assert_fails(ADD, UNIQUE_VIOLATION)
    session.run("RESET doric.load_label", ADD)
    assert (labels(session), total(session)) == (["a"], 10)


def test_a_label_has_a_limit(session: Session) -> None:
    load(session, "é" * 64)
    session.run("BEGIN", label("é" * 64 + "x"))
    session.assert_fails(ADD, INVALID_PARAMETER_VALUE, "128 bytes")


def test_a_role_frees_only_its_own_labels(session: Session, role: str) -> None:
    load(session, "theirs")
    session.run(f"GRANT ALL ON t TO {role}", f"SET ROLE {role}")
    load(session, "own-1")
    load(session, "own-2")
    for change in ("DELETE FROM doric.loads", "UPDATE doric.loads SET label = 'x'"):
        session.assert_fails(change, INSUFFICIENT_PRIVILEGE)
    session.assert_fails("TRUNCATE doric.loads", INSUFFICIENT_PRIVILEGE)
    assert session.value("SELECT doric.forget_loads('1 day')") == 0
    assert session.value("SELECT doric.forget_loads('0', '%-1')") == 1
    assert session.value("SELECT doric.forget_loads('0')") == 1
    assert session.value("SELECT current_user") == role
    load(session, "own-1")
    assert labels(session) == ["own-1", "theirs"]
    session.run("RESET ROLE", "UPDATE doric.loads SET loaded_by = 'gone' WHERE label = 'own-1'")
    assert session.value("SELECT doric.forget_loads('0')") == 2


def test_an_ordinary_role_dumps_and_restores_labels(cluster: Cluster) -> None:
    admin = cluster.connect()
    admin.run("CREATE ROLE loader")
    for database in ("labelled", "restored"):
        admin.run(f"CREATE DATABASE {database} OWNER loader")
        cluster.connect(database).run("CREATE EXTENSION doric")
    before, after = (cluster.connect(name, "-c role=loader") for name in ("labelled", "restored"))
    before.run(CREATE)
    load(before, "a")
    dump = ("--role=loader", "--no-comments", "--format=custom")
    cluster.run_client("pg_dump", *dump, "--file=labels.dump", "labelled")
    cluster.run_client("pg_restore", *dump, "--exit-on-error", "--dbname=restored", "labels.dump")
    assert after.rows("TABLE doric.loads") == before.rows("TABLE doric.loads")
    with pytest.raises(psycopg.errors.UniqueViolation):
        load(after, "a")
    cluster.close_sessions()
    cluster.connect().run("DROP DATABASE labelled", "DROP DATABASE restored", "DROP ROLE loader")


def test_labels_need_the_extensions_table(session: Session) -> None:
    # A table of the right name and columns is not enough: anybody could have made it.
    session.run("BEGIN", "ALTER EXTENSION doric DROP TABLE doric.loads", label("a"))
    session.assert_fails(ADD, OBJECT_NOT_IN_PREREQUISITE_STATE, "ALTER EXTENSION doric UPDATE")
