"""Loaded rows that delete their key, and the tombstones that keep late rows out."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import sqlstate
from harness.cluster import Cluster
from harness.exporting import listening
from harness.inspection import assert_sound, summary
from harness.interleaving import start_blocked
from harness.session import Session
from harness.workspace import Workspace

each_size = pytest.mark.parametrize("keys", [6, 3000])
REMEMBERING = "unique_key = 'k', sequence_column = 'v', delete_column = 'gone'"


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
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0); ALTER TABLE t ADD more positive",
        """ALTER TABLE t ADD size int GENERATED ALWAYS AS (length(note)) STORED;
           ALTER TABLE t ALTER size SET EXPRESSION AS (2 * length(note))""",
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
    for options, state in [
        ("duplicate_key = 'k', delete_column = 'gone'", sqlstate.INVALID_TABLE_DEFINITION),
        ("unique_key = 'k', delete_column = 'v'", sqlstate.DATATYPE_MISMATCH),
        ("unique_key = 'k', tombstone_retention = '1 day'", sqlstate.INVALID_TABLE_DEFINITION),
        (f"{REMEMBERING}, tombstone_retention = '-1 day'", sqlstate.INVALID_PARAMETER_VALUE),
        (f"{REMEMBERING}, tombstone_retention = 'soon'", "22007"),
    ]:
        session.assert_fails(f"{table} ({options})", state)
    session.run(f"{table} (unique_key = 'k')", "INSERT INTO t VALUES (1, 1, true)")
    for rewrite in ("", ", ALTER v TYPE bigint"):
        session.assert_fails(
            f"ALTER TABLE t SET ({REMEMBERING}){rewrite}", sqlstate.CHECK_VIOLATION
        )
    session.run(
        "DELETE FROM t", f"ALTER TABLE t SET ({REMEMBERING})", "ALTER TABLE t RENAME gone TO off"
    )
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


@pytest.mark.parametrize("returning", ["", "RETURNING k"])
def test_a_late_row_locks_the_tombstone(workspace: Workspace, returning: str) -> None:
    first, second, observer = (workspace.connect() for _ in range(3))
    create(first, 2)
    first.run("BEGIN", f"INSERT INTO t VALUES (2, 19, 'late') {returning}")
    waiting = start_blocked(second, "INSERT INTO t VALUES (2, 21, 'back')", observer)
    first.run("COMMIT")
    assert waiting.sqlstate() is None


def test_a_rewrite_does_not_revive_expired_tombstones(session: Session) -> None:
    create(session, 2, "tombstone_retention = '0'")
    session.run("ALTER TABLE t SET UNLOGGED, RESET (tombstone_retention)", load(2, 1))
    assert session.value("SELECT count(*) FROM t") == 2


@pytest.mark.parametrize(
    ("before", "after", "is_kept"),
    [
        ("char(3)", "char(6)", False),
        ("numeric(30, 2)", "numeric(31, 1)", False),
        ("numeric(30, 2)", "numeric(31, 2)", True),
        ("varchar(4)", "varchar(6)", True),
    ],
)
def test_a_wider_key_keeps_its_tombstones_or_says_that_it_does_not(
    session: Session, before: str, after: str, is_kept: bool
) -> None:
    session.run(
        f"CREATE TABLE t (k {before}, v int, gone bool) USING doric WITH ({REMEMBERING})",
        "INSERT INTO t VALUES ('1.5', 10, true)",
    )
    with listening(session) as heard:
        session.run(f"ALTER TABLE t ALTER k TYPE {after}, SET UNLOGGED")
    session.run("INSERT INTO t VALUES ('1.5', 5, false)")
    assert any("forgotten" in message for message in heard) != is_kept
    assert session.value("SELECT count(*) = 0 FROM t") == is_kept


@pytest.fixture
def source() -> Iterator[Cluster]:
    """A server whose database is dumped whole."""
    with Cluster.running() as cluster:
        yield cluster


def dump_and_restore(cluster: Cluster, *options: str) -> Session:
    file = str(Path(cluster.directory, "dump.sql"))
    cluster.connect().run("CREATE DATABASE restored")
    cluster.run_client("pg_dump", *options, "--file", file, "postgres")
    cluster.run_client("psql", "-1", "--set=ON_ERROR_STOP=1", "--file", file, "restored")
    return cluster.connect("restored")


@pytest.mark.parametrize("style", ["--no-comments", "--inserts"])
def test_dumps_keep_tombstones(source: Cluster, style: str) -> None:
    create(source.connect(), 2400)
    source.connect().run("ALTER TABLE t ADD PRIMARY KEY (k)")
    restored = dump_and_restore(source, style)
    restored.run(load(2400, 19))
    assert_even_keys_are_gone(restored, 2400)


def test_dumps_keep_what_columns_are_generated_from(source: Cluster) -> None:
    source.connect().run(
        "CREATE DOMAIN required AS text NOT NULL",
        f"""CREATE TABLE t (email text, doc jsonb, gone bool,
                            k text GENERATED ALWAYS AS (lower(email)) STORED,
                            v int GENERATED ALWAYS AS (doc['v']::int) STORED,
                            shown required GENERATED ALWAYS AS (doc::text) STORED)
            USING doric WITH ({REMEMBERING})""",
        """INSERT INTO t VALUES (NULL, '{"v": 1}', false), ('A', '{"v": 5}', true)""",
    )
    restored = dump_and_restore(source)
    restored.run("""INSERT INTO t VALUES ('a', '{"v": 4}', false)""")
    assert restored.rows("SELECT k, v FROM t") == [(None, 1)]


def test_dumps_leave_out_expired_tombstones_and_those_that_a_domain_refuses(
    source: Cluster,
) -> None:
    session = source.connect()
    create(session, 2, "tombstone_retention = '0'")
    session.run(
        "CREATE DOMAIN word AS text",
        f"CREATE TABLE d (k int, v int, a word, gone bool) USING doric WITH ({REMEMBERING})",
        "INSERT INTO d VALUES (1, 5, 'x', false), (2, 5, NULL, true), (3, 5, 'y', true)",
        "ALTER DOMAIN word SET NOT NULL",
    )
    restored = dump_and_restore(source)
    assert summary(restored).deleted_rows == 0
    restored.run("INSERT INTO d VALUES (2, 4, 'late'), (3, 4, 'late')")
    assert restored.column("SELECT k FROM d ORDER BY 1") == [1, 2]


def test_tombstones_outside_new_partition_bounds_are_forgotten(source: Cluster) -> None:
    session, columns = source.connect(), "(k int, v int, gone bool)"
    session.run(
        f"CREATE TABLE p {columns} PARTITION BY RANGE (k) USING doric WITH ({REMEMBERING})",
        "CREATE TABLE others PARTITION OF p DEFAULT PARTITION BY RANGE (k)",
        "CREATE TABLE rest PARTITION OF others DEFAULT",
        f"CREATE TABLE third {columns} USING doric WITH ({REMEMBERING})",
        "INSERT INTO p VALUES (1, 5, false), (2, 5, true), (15, 5, true), (26, 5, true)",
        "INSERT INTO third VALUES (1, 9, true), (25, 5, true)",
    )
    with listening(session) as heard:
        session.run(
            "CREATE TABLE second PARTITION OF p FOR VALUES FROM (10) TO (20)",
            "ALTER TABLE p ATTACH PARTITION third FOR VALUES FROM (20) TO (30)",
        )
    forgetful = [message.split('"')[1] for message in heard if "forgotten" in message]
    assert forgetful == ["rest", "third", "rest"]
    restored = dump_and_restore(source)
    restored.run("INSERT INTO p VALUES (2, 4), (25, 4)")
    assert restored.column("SELECT k FROM p") == [1]
