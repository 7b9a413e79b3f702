"""Loaded rows that delete their key, and the tombstones that keep late rows out."""

from pathlib import Path

import pytest

from harness import sqlstate
from harness.cluster import Cluster
from harness.inspection import assert_sound, summary
from harness.interleaving import start_blocked
from harness.session import Session
from harness.workspace import Workspace

each_size = pytest.mark.parametrize("keys", [6, 3000])


def create(session: Session, keys: int, *options: str, sequence: bool = True) -> None:
    """Each key is at version 10, and then the even ones are deleted at version 20."""
    listed = ["unique_key = 'k'", "delete_column = 'gone'", *options]
    listed += ["sequence_column = 'version'"] * sequence
    session.run(
        f"""CREATE TABLE t (k int, version int, note text NOT NULL, gone bool DEFAULT false)
            USING doric WITH ({", ".join(listed)})""",
        load(keys, 10),
        f"INSERT INTO t (k, version, gone) SELECT generate_series(2, {keys}, 2), 20, true",
    )


def load(keys: int, version: int) -> str:
    return f"INSERT INTO t SELECT generate_series(1, {keys}), {version}, 'v{version}'"


def assert_even_keys_are_gone(session: Session, keys: int) -> None:
    for vectorize in ("off", "on"):
        session.run(f"SET doric.vectorize = {vectorize}")
        assert session.rows("SELECT count(*), max(k), bool_or(gone) FROM t") == [
            (keys // 2, keys - 1, False)
        ]
        assert session.column("SELECT k FROM t ORDER BY 1") == list(range(1, keys, 2))
        assert session.rows("SELECT * FROM t WHERE k = 2") == []
    assert session.copy_out("t").count(b"\n") == summary(session).rows == keys // 2
    assert_sound(session)


@each_size
def test_without_a_sequence_column_nothing_is_remembered(session: Session, keys: int) -> None:
    create(session, keys, sequence=False)
    assert_even_keys_are_gone(session, keys)
    session.run(
        """INSERT INTO t VALUES (2, 1, 'a', NULL), (1, 1, 'a', true), (1, 1, 'b', false),
                                (0, 1, '', true)"""
    )
    assert session.rows("SELECT k, note FROM t WHERE k <= 2 ORDER BY 1") == [(1, "b"), (2, "a")]


@each_size
@pytest.mark.parametrize(
    "upkeep",
    [
        "ANALYZE t",
        "CALL doric.compact('t')",
        "VACUUM FULL t",
        "CREATE UNIQUE INDEX ON t (k, note)",
        "ALTER TABLE t ADD PRIMARY KEY (k)",
        "ALTER TABLE t ALTER k TYPE bigint, ALTER note TYPE varchar(9)",
        "ALTER TABLE t ADD noise float DEFAULT random()",
        "ALTER TABLE t SET UNLOGGED",
        "ALTER TABLE t SET (store_row_column = true, distributed_by = 'k')",
    ],
)
def test_a_late_row_cannot_bring_a_key_back(session: Session, keys: int, upkeep: str) -> None:
    create(session, keys)
    session.run(upkeep)
    assert_even_keys_are_gone(session, keys)
    session.run(load(keys, 19), f"{load(4, 19)} RETURNING k")
    assert_even_keys_are_gone(session, keys)
    assert session.rows(f"{load(2, 20)} RETURNING k") == [(1,), (2,)]
    session.run(load(keys, 20), "SET enable_seqscan = off")
    assert session.rows("SELECT note, count(k) FROM t WHERE k > 0 GROUP BY 1") == [("v20", keys)]
    assert_sound(session)


def test_a_deletion_may_come_before_its_row(session: Session) -> None:
    create(session, 2)
    session.run(
        "INSERT INTO t VALUES (5, 7, NULL, true), (6, 7, NULL, true), (1, 9, NULL, true)",
        "INSERT INTO t VALUES (5, 6, 'late'), (6, 8, 'in time')",
    )
    assert session.rows("SELECT k, note FROM t ORDER BY 1") == [(1, "v10"), (6, "in time")]
    hidden = "SELECT count(*) FROM t WHERE ctid = ANY (ARRAY(SELECT format('(0,%s)', n)::tid"
    assert session.value(f"{hidden} FROM generate_series(1, 2000) n))") == 2


@each_size
def test_tombstones_expire(session: Session, keys: int) -> None:
    create(session, keys, "tombstone_retention = '1 hour'")
    session.run("CALL doric.compact('t')")
    assert summary(session).deleted_rows == keys // 2
    session.run("ALTER TABLE t SET (tombstone_retention = '0')", "BEGIN", load(keys, 1))
    assert session.value("SELECT count(*) FROM t") == keys
    session.run("ROLLBACK", "CALL doric.compact('t')")
    assert summary(session).deleted_rows == 0


@each_size
@pytest.mark.parametrize(
    "change",
    [
        "RESET (delete_column)",
        "RESET (sequence_column)",
        "SET (unique_key = 'k, note')",
        "ALTER version TYPE int USING version - 5",
        "SET ACCESS METHOD heap",
    ],
)
def test_tombstones_that_lose_their_meaning_are_forgotten(
    session: Session, keys: int, change: str
) -> None:
    create(session, keys)
    session.run(f"ALTER TABLE t {change}", "VACUUM FULL t")
    assert session.value("SELECT count(*) FROM t") == keys // 2
    session.run("INSERT INTO t VALUES (2, 1, 'back')")
    assert session.column("SELECT note FROM t WHERE k = 2") == ["back"]


def test_plain_statements_apply_and_never_store_true(session: Session) -> None:
    create(session, 8)
    session.run(
        "DELETE FROM t WHERE k = 1",
        "INSERT INTO t VALUES (1, 1, 'forgotten')",
        "INSERT INTO t VALUES (2, 1, 'explicit') ON CONFLICT DO NOTHING",
        "UPDATE t SET k = 4 WHERE k = 3",
        """MERGE INTO t USING (VALUES (6)) v(k) ON t.k = v.k
           WHEN NOT MATCHED THEN INSERT VALUES (v.k, 1, 'merged')""",
    )
    for statement in (
        "UPDATE t SET gone = true",
        "INSERT INTO t VALUES (9, 1, '', true) ON CONFLICT DO NOTHING",
        "INSERT INTO t VALUES (1, 1, '') ON CONFLICT (k) DO UPDATE SET gone = true",
    ):
        session.assert_fails(statement, sqlstate.CHECK_VIOLATION, '"gone"')
    assert session.column("SELECT k FROM t ORDER BY 1") == [1, 2, 4, 5, 6, 7]
    assert_sound(session)


def test_options_are_checked(session: Session) -> None:
    table = "CREATE TABLE t (k int, v int, gone bool) USING doric WITH"
    keyed = "unique_key = 'k', sequence_column = 'v', delete_column = 'gone'"
    for options, state in [
        ("duplicate_key = 'k', delete_column = 'gone'", sqlstate.INVALID_TABLE_DEFINITION),
        ("unique_key = 'k', delete_column = 'v'", sqlstate.DATATYPE_MISMATCH),
        ("unique_key = 'k', tombstone_retention = '1 day'", sqlstate.INVALID_TABLE_DEFINITION),
        (f"{keyed}, tombstone_retention = '-1 day'", sqlstate.INVALID_PARAMETER_VALUE),
        (f"{keyed}, tombstone_retention = 'soon'", "22007"),
    ]:
        session.assert_fails(f"{table} ({options})", state)
    session.run(f"{table} (unique_key = 'k')", "INSERT INTO t VALUES (1, 1, true)")
    for rewrite in ("", ", ALTER v TYPE bigint"):
        session.assert_fails(f"ALTER TABLE t SET ({keyed}){rewrite}", sqlstate.CHECK_VIOLATION)
    session.run("DELETE FROM t", f"ALTER TABLE t SET ({keyed})", "ALTER TABLE t RENAME gone TO off")
    session.assert_fails("ALTER TABLE t DROP off", sqlstate.INVALID_TABLE_DEFINITION)


def test_a_deletion_meets_triggers_foreign_keys_policies_and_privileges(
    session: Session, role: str
) -> None:
    create(session, 8)
    session.run(
        "ALTER TABLE t ADD PRIMARY KEY (k)",
        "CREATE TABLE child (a int REFERENCES t ON DELETE CASCADE, b int REFERENCES t)",
        "INSERT INTO child VALUES (1, NULL), (NULL, 3)",
        "CREATE TABLE log (keys text)",
        """CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
           INSERT INTO log SELECT string_agg(k::text, ' ') FROM ended; RETURN NULL; END $$""",
        """CREATE TRIGGER note AFTER DELETE ON t REFERENCING OLD TABLE ended
           EXECUTE FUNCTION note()""",
        "INSERT INTO t VALUES (1, 11, NULL, true), (5, 9, NULL, true), (9, 11, NULL, true)",
    )
    assert session.rows("TABLE child") == [(None, 3)]
    assert session.column("TABLE log") == ["1"]
    session.assert_fails("INSERT INTO t VALUES (3, 11, NULL, true)", sqlstate.FOREIGN_KEY_VIOLATION)
    session.run(
        "INSERT INTO t VALUES (1, 10, 'late'), (9, 10, 'late')",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY everything ON t USING (true)",
        "CREATE POLICY only_five ON t AS RESTRICTIVE FOR DELETE USING (k = 5)",
        f"GRANT INSERT, SELECT ON t TO {role}",
        f"SET ROLE {role}",
    )
    session.assert_fails(
        "INSERT INTO t VALUES (5, 11, NULL, true)", sqlstate.INSUFFICIENT_PRIVILEGE
    )
    session.run("RESET ROLE", f"GRANT DELETE ON t TO {role}", f"SET ROLE {role}")
    session.assert_fails(
        "INSERT INTO t VALUES (7, 11, NULL, true)", sqlstate.INSUFFICIENT_PRIVILEGE
    )
    session.run("INSERT INTO t VALUES (5, 11, NULL, true)", "RESET ROLE")
    assert session.column("SELECT k FROM t ORDER BY 1") == [3, 7]


@each_size
def test_a_late_row_waits_for_the_deletion_of_an_absent_key(
    workspace: Workspace, keys: int
) -> None:
    first, second, observer = (workspace.connect() for _ in range(3))
    create(first, 0)
    first.run("BEGIN", f"INSERT INTO t SELECT generate_series(1, {keys}), 20, NULL, true")
    waiting = start_blocked(second, load(keys, 19), observer)
    first.run("COMMIT")
    assert waiting.sqlstate() is None
    assert first.rows("TABLE t") == []


@pytest.mark.parametrize("style", ["--no-comments", "--inserts"])
def test_dumps_keep_tombstones(style: str) -> None:
    with Cluster.running() as cluster:
        session, file = cluster.connect(), str(Path(cluster.directory, "dump.sql"))
        create(session, 2400)
        session.run("ALTER TABLE t ADD PRIMARY KEY (k)", "CREATE DATABASE restored")
        cluster.run_client("pg_dump", style, "--file", file, "postgres")
        cluster.run_client("psql", "-1", "--set=ON_ERROR_STOP=1", "--file", file, "restored")
        restored = cluster.connect("restored")
        restored.run(load(2400, 19))
        assert_even_keys_are_gone(restored, 2400)
