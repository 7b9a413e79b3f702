"""doric.alter_online gives what the plain ALTER gives, while the table is in use."""

from collections.abc import Iterator
from dataclasses import replace

import pytest

from harness import ledger, sqlstate, traffic, visits, workers
from harness.cluster import Cluster
from harness.constants import CREATE_CASELESS_COLLATION
from harness.inspection import access_method, assert_sound, options
from harness.jobs import (
    WORKER,
    Gate,
    Job,
    alter_online,
    alter_oracle,
    assert_no_leftovers,
    assert_refused,
    catching_up,
    dependents,
    submit,
    window,
)
from harness.oracle import create_oracle
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin
from harness.waiting import wait_until
from harness.workspace import Workspace

UNIQUE = ledger.table(Model.UNIQUE)
RETYPE = "ALTER amount TYPE numeric(20,2)"
GATED = f"{RETYPE} USING amount + gate(k)"
TO_DORIC = "SET ACCESS METHOD doric, SET (duplicate_key = 'k')"


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Cluster.running() as own:
        yield own


def online(change: str, *arguments: str) -> str:
    return alter_online(f"ALTER TABLE t {change}", *arguments)


def create_heap(twin: Twin) -> None:
    twin.run(UNIQUE.create_heap, *ledger.mixed_inserts())
    ledger.create_index(twin)


def create(twin: Twin, source: str) -> tuple[Table, str]:
    """Makes a table of a model, or a heap one. Returns its result and what makes it doric."""
    if source == "heap":
        create_heap(twin)
        return ledger.table(Model.DUPLICATE), f", {TO_DORIC}"
    ledger.create_changed(twin, ledger.table(Model(source)))
    return ledger.table(Model(source)), ""


each_source = pytest.mark.parametrize("source", [*map(str, Model), "heap"])
doric_and_heap = pytest.mark.parametrize("source", ["unique", "heap"])


@each_source
def test_writers_and_a_long_reader(workspace: Workspace, twin: Twin, source: str) -> None:
    result, conversion = create(twin, source)
    oid = twin.doric.value("SELECT 't'::regclass::oid")
    with traffic.writing(workspace) as wait_for_more:
        with catching_up(workspace, online(RETYPE + conversion)) as job:
            wait_for_more()
            twin.doric.run("ANALYZE t" if source == "heap" else "CALL doric.compact('t')")
            wait_for_more()
            assert job["state"] == "catching_up"
        job.finish()
    alter_oracle(twin.heap, RETYPE, result)
    assert twin.doric.value("SELECT 't'::regclass::oid") == oid
    assert access_method(twin.doric) == "doric"
    ledger.assert_intact_and_changeable(twin)


@each_source
def test_writes_during_the_copy_apply_once(workspace: Workspace, twin: Twin, source: str) -> None:
    result, conversion = create(twin, source)
    straddler, gate = workspace.twin(), Gate(workspace, 2000)
    job = submit(twin.doric, online(GATED + conversion))
    gate.wait_for(job)
    assert job["state"] == "copying"
    twin.run(ledger.insert(1, 4500), *ledger.mixed_changes(), "UPDATE t SET k = -k WHERE k < 50")
    twin.run("BEGIN", "SAVEPOINT s", "DELETE FROM t", "ROLLBACK TO s", ledger.insert(7, 9), "END")
    straddler.run("BEGIN", ledger.insert(4400, 6000), "DELETE FROM t WHERE k = 1001")
    gate.open()
    job.reach("catching_up")
    straddler.run("COMMIT")
    job.finish()
    alter_oracle(twin.heap, RETYPE, result)
    ledger.assert_intact_and_changeable(twin)


@pytest.mark.parametrize(
    "change",
    [
        "ADD a int DEFAULT 7, ADD b int DEFAULT 7 + 0 * random(), ADD c text, DROP note",
        "ADD g int GENERATED ALWAYS AS (amount * 2) STORED, ADD v int GENERATED ALWAYS AS (-k)",
        "ALTER k TYPE text USING 'key' || k, ALTER note TYPE int USING length(note)",
        "ALTER amount SET NOT NULL, ALTER note SET DEFAULT 'x', ADD CHECK (k > 0), ADD UNIQUE (k)",
        "ALTER k DROP NOT NULL, ALTER k DROP DEFAULT, DROP CONSTRAINT sane",
    ],
    ids=["columns", "generated", "using", "stricter", "looser"],
)
def test_a_change_is_the_plain_one(workspace: Workspace, twin: Twin, change: str) -> None:
    ledger.create_filled(twin, UNIQUE)
    twin.run(
        """ALTER TABLE t ALTER k SET NOT NULL, ALTER k SET DEFAULT 1,
           ADD CONSTRAINT sane CHECK (amount < 1e12)"""
    )
    with catching_up(workspace, online(change)) as job:
        twin.run(*ledger.mixed_changes(), ledger.insert(3500, 5000))
    job.finish()
    alter_oracle(twin.heap, change, UNIQUE)
    twin.assert_intact()
    twin.assert_same(
        """SELECT attname, atttypid, atttypmod, attnotnull, attgenerated,
                  pg_get_expr(adbin, adrelid)
           FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
           WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped"""
    )
    twin.assert_same(
        """SELECT conname, convalidated, pg_get_constraintdef(oid) FROM pg_constraint
           WHERE conrelid = 't'::regclass"""
    )
    twin.run("INSERT INTO t (k, amount) VALUES ('5', 1), ('9000', 2)")
    twin.compact()
    twin.assert_intact()


def test_added_sequences_number_every_row_and_go_on(workspace: Workspace, twin: Twin) -> None:
    ledger.create_filled(twin, UNIQUE)
    change = "ADD n int GENERATED ALWAYS AS IDENTITY, ADD s bigserial"
    with catching_up(workspace, online(change)) as job:
        twin.run(*ledger.mixed_changes(), ledger.insert(3500, 5000))
    job.finish()
    twin.run(ledger.insert(6000, 6010))
    twin.assert_same("SELECT k, amount, note FROM t")
    (counts,) = twin.doric.rows("SELECT count(*), count(DISTINCT n), count(DISTINCT s) FROM t")
    assert len(set(counts)) == 1
    for column in "ns":
        sequence = twin.doric.value(f"SELECT pg_get_serial_sequence('t', '{column}')")
        assert sequence == f"{workspace.schema}.t_{column}_seq"


def test_dropping_an_aggregate_key_column_merges_again(workspace: Workspace, twin: Twin) -> None:
    aggregates = {"pv": "sum", "low": "min", "high": "max"}
    table = Table("k int, city int, pv bigint, low int, high int", Model.AGGREGATE, "k, city")
    table = replace(table, aggregates=aggregates)
    insert = "INSERT INTO t SELECT n % 700, n % 9, nullif(n % 5, 0), n, n FROM generate_series{} n"
    twin.create(table)
    twin.run(insert.format((1, 5000)))
    with catching_up(workspace, online("DROP city")) as job:
        twin.run(
            insert.format((4000, 7000)),
            "DELETE FROM t WHERE city = 3 OR k = 10 OR high > 6900 OR low < 100",
            "UPDATE t SET pv = NULL, high = -high WHERE k < 50",
            "UPDATE t SET k = k + 1000 WHERE city = 4",
            insert.format((10, 12)),
        )
    job.finish()
    alter_oracle(twin.heap, "DROP city", replace(table, key="k"))
    twin.run("INSERT INTO t VALUES (1, 1, 1, 1)")
    twin.assert_intact()


def test_indexes_rollups_and_options_follow(workspace: Workspace, twin: Twin, model: Model) -> None:
    visits.create(twin, visits.table(model))
    before, change = visits.definitions(twin.doric), "ALTER peak TYPE bigint USING peak * 2"
    call = online(f"{change}, SET (distributed_by = 'k', buckets = 2)")
    with catching_up(workspace, call) as job:
        twin.run(*visits.changes())
    job.finish()
    alter_oracle(twin.heap, change, visits.table(model))
    assert visits.definitions(twin.doric) == before
    assert options(twin.doric)["buckets"] == "2"
    visits.assert_maintained(twin)


def test_tombstones_carry_over(workspace: Workspace, session: Session) -> None:
    load = "INSERT INTO t SELECT generate_series({}, {}), {}, 0, {}"
    session.run(
        """CREATE TABLE t (k int, v int, amount int, gone bool) USING doric
           WITH (unique_key = 'k', sequence_column = 'v', delete_column = 'gone')""",
        load.format(1, 2000, 10, False),
        load.format(1, 1500, 20, True),
    )
    with catching_up(workspace, online(RETYPE)) as job:
        session.run(load.format(1990, 2010, 20, True), load.format(1, 2, 30, False))
    job.finish()
    session.run(load.format(1, 2010, 15, False))
    assert session.column("SELECT k FROM t ORDER BY 1") == [1, 2, *range(1501, 1990)]
    assert_sound(session)


@pytest.mark.parametrize("target", ["t", "low"])
def test_partitions(workspace: Workspace, twin: Twin, target: str) -> None:
    twin.doric.run(
        f"{UNIQUE.create_heap} PARTITION BY RANGE (k) {UNIQUE.storage_clause}",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (2500)",
        "CREATE TABLE high PARTITION OF t DEFAULT",
        "CREATE INDEX ON t (amount)",
    )
    create_oracle(twin.heap, UNIQUE)
    twin.run(*ledger.mixed_inserts())
    change = RETYPE if target == "t" else "SET (distributed_by = 'k', buckets = 3)"
    with catching_up(workspace, alter_online(f"ALTER TABLE {target} {change}")) as job:
        twin.run(*ledger.mixed_changes(), "UPDATE t SET k = k + 9000 WHERE k < 50")
    job.finish()
    if target == "t":
        alter_oracle(twin.heap, change, UNIQUE)
    else:
        assert options(twin.doric, "low")["buckets"] == "3"
    twin.run(ledger.insert(2000, 5000))
    twin.assert_same("SELECT * FROM t")
    with twin.doric.using(ledger.THROUGH_AN_INDEX):
        twin.assert_same("SELECT * FROM t WHERE amount > 0")
    for partition in ("low", "high"):
        assert_sound(twin.doric, partition)


@pytest.mark.parametrize("storage", ["USING doric WITH (unique_key = 'k')", ""])
def test_what_depends_on_the_table_stays(session: Session, role: str, storage: str) -> None:
    session.run(
        "CREATE TABLE above (id int PRIMARY KEY)",
        "INSERT INTO above VALUES (1)",
        f"CREATE TABLE t (k serial PRIMARY KEY, amount int, up int REFERENCES above) {storage}",
        "INSERT INTO t (amount, up) SELECT generate_series(1, 9), 1",
        "CREATE TABLE below (k int REFERENCES t)",
        "INSERT INTO below VALUES (1)",
        *dependents(role),
    )
    conversion = "" if storage else ", SET ACCESS METHOD doric, SET (unique_key = 'k')"
    submit(session, online(RETYPE + conversion)).finish()
    assert session.value("INSERT INTO t (amount, up) VALUES (0.5, 1) RETURNING k") == 10
    assert session.value("SELECT count(*) FROM fired") == 1
    assert session.value("SELECT count(*) FROM keys") == 10
    assert session.value("SELECT obj_description('t'::regclass)") == "kept"
    for statement in (
        "INSERT INTO t (up) VALUES (2)",
        "DELETE FROM above",
        "INSERT INTO below VALUES (99)",
        "DELETE FROM t WHERE k = 1",
    ):
        session.assert_fails(statement, sqlstate.FOREIGN_KEY_VIOLATION)
    session.run("INSERT INTO below VALUES (2)", f"SET ROLE {role}")
    assert session.column("SELECT k FROM t ORDER BY 1") == [1, 2]
    session.assert_fails("SELECT amount FROM t", sqlstate.INSUFFICIENT_PRIVILEGE)


@doric_and_heap
def test_an_old_snapshot_fails_to_serialize(workspace: Workspace, twin: Twin, source: str) -> None:
    _, conversion = create(twin, source)
    old = workspace.connect()
    with catching_up(workspace, online(RETYPE + conversion)) as job:
        old.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
        twin.run(*ledger.mixed_changes())
    job.finish()
    old.assert_fails("SELECT count(*) FROM t", sqlstate.SERIALIZATION_FAILURE)
    old.run("ROLLBACK", "SELECT count(*) FROM t")


@pytest.mark.parametrize("phase", ["copy", "catch-up"])
@pytest.mark.parametrize(
    ("change", "row", "code", "named"),
    [
        ("ALTER amount TYPE smallint", "7777, 99999, ''", "22003", "7777"),
        ("ADD CHECK (amount <> 99999)", "7777, 99999, ''", "23514", "7777"),
        ("ALTER amount SET NOT NULL", "7777, NULL, ''", "23502", "7777"),
        ("ALTER k TYPE int USING abs(k)", "-1234, 1, ''", "23505", "1234"),
        ("ADD UNIQUE (note)", "7777, 1, 'taken'), (7778, 1, 'taken'", "23505", "taken"),
    ],
    ids=["type", "check", "null", "key", "index"],
)
def test_a_bad_row_fails_the_job(
    workspace: Workspace, twin: Twin, phase: str, change: str, row: str, code: str, named: str
) -> None:
    twin.create(UNIQUE)
    twin.run(ledger.insert(1, 2000))
    insert, before = f"INSERT INTO t VALUES ({row})", options(twin.doric)
    if phase == "copy":
        twin.run(insert)
        job = submit(twin.doric, online(change))
    else:
        with catching_up(workspace, online(change)) as job:
            twin.run(insert)
    job.assert_fails(code, named)
    assert options(twin.doric) == before
    ledger.assert_intact_and_writable(twin)


def test_a_heap_table_with_duplicates_gets_no_unique_key(workspace: Workspace, twin: Twin) -> None:
    twin.run(UNIQUE.create_heap, ledger.insert(1, 2000))
    with catching_up(workspace, online("SET ACCESS METHOD doric, SET (unique_key = 'k')")) as job:
        twin.run(ledger.insert(1234, 1234))
    job.assert_fails(sqlstate.UNIQUE_VIOLATION, "1234")
    assert access_method(twin.doric) == "heap"
    twin.assert_same_change(ledger.insert(1, 5))


def test_a_new_collation_makes_two_keys_equal(workspace: Workspace, twin: Twin) -> None:
    twin.create(Table("word text", Model.UNIQUE, "word"))
    twin.run(CREATE_CASELESS_COLLATION, "INSERT INTO t VALUES ('word1'), ('other')")
    with catching_up(workspace, online("ALTER word TYPE text COLLATE caseless")) as job:
        twin.run("INSERT INTO t VALUES ('Word1')")
    job.assert_fails(sqlstate.UNIQUE_VIOLATION, "ord1")
    twin.assert_intact()


@pytest.mark.parametrize("storage", ["USING doric WITH (unique_key = 'k')", ""])
def test_a_backlog_reuses_unique_values(workspace: Workspace, twin: Twin, storage: str) -> None:
    definition = "CREATE TABLE t (k int PRIMARY KEY, amount int, seat int UNIQUE)"
    twin.doric.run(f"{definition} {storage}")
    twin.heap.run(definition)
    twin.run("INSERT INTO t SELECT n, n, n FROM generate_series(1, 3000) n")
    conversion = "" if storage else ", SET ACCESS METHOD doric, SET (unique_key = 'k')"
    with catching_up(workspace, online(RETYPE + conversion)) as job:
        job.control("pause")
        job.reach("paused")
        twin.run(
            "UPDATE t SET seat = -seat",
            "UPDATE t SET seat = 3001 + seat",
            "DELETE FROM t WHERE k IN (1, 2)",
            "INSERT INTO t VALUES (9000, 0, 3000), (1, 0, 2999)",
            "UPDATE t SET k = 2 WHERE k = 3",
            "UPDATE t SET k = 3 WHERE k = 4",
        )
        job.control("resume")
    job.finish()
    twin.heap.run(f"ALTER TABLE t {RETYPE}")
    twin.assert_intact()
    twin.assert_both_fail("INSERT INTO t VALUES (9001, 0, 5)", sqlstate.UNIQUE_VIOLATION)


def test_refusals(session: Session) -> None:
    session.run(
        "CREATE TABLE above (id int PRIMARY KEY)",
        """CREATE TABLE t (k int, amount bigint, note text, up int REFERENCES above, spot point)
           USING doric WITH (unique_key = 'k')""",
        "CREATE VIEW notes AS SELECT note FROM t",
        "CREATE TEMP TABLE passing (k int) USING doric",
        "CREATE TYPE shape AS (k int)",
        "CREATE TABLE typed OF shape",
        "CREATE TABLE elder (k int) USING doric",
        "CREATE TABLE heir () INHERITS (elder) USING doric",
        "CREATE TABLE published (k int)",
        "CREATE PUBLICATION news FOR TABLE published",
    )
    for change in (
        "ALTER note TYPE varchar(9)",
        "DROP note",
        "DROP k",
        "DROP absent",
        "ADD amount int",
        "ALTER spot TYPE int",
        "ALTER amount TYPE nonsense",
        "SET (buckets = 0)",
        "SET (unique_key = 'absent')",
        "ADD",
    ):
        assert_refused(session, online(change), session.failure(f"ALTER TABLE t {change}").sqlstate)
    for statement in (
        "DROP TABLE t",
        "ALTER TABLE t DROP spot; ALTER TABLE t DROP amount",
        "ALTER TABLE t RENAME TO u",
        "ALTER TABLE t SET UNLOGGED",
        "ALTER TABLE t SET ACCESS METHOD heap",
        "ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES above",
        "ALTER TABLE t ALTER up TYPE bigint USING up + 1",
        "ALTER TABLE above ADD more int",
        "ALTER TABLE above SET ACCESS METHOD doric, ALTER id TYPE numeric",
        "ALTER TABLE passing ADD more int",
        "ALTER TABLE typed SET ACCESS METHOD doric",
        "ALTER TABLE elder ADD more int",
        "ALTER TABLE heir ADD more int",
        "ALTER TABLE published SET ACCESS METHOD doric",
    ):
        assert_refused(session, alter_online(statement), sqlstate.FEATURE_NOT_SUPPORTED)
    session.run("DROP PUBLICATION news")
    for text in ("", "night", "02:00", "02:00-25:00"):
        assert_refused(session, online(RETYPE, f"cutover_window => '{text}'"), "22")
    for rate in (0, -1):
        assert_refused(session, online(RETYPE, f"max_rows_per_second => {rate}"), "22")


@doric_and_heap
def test_a_closed_window_holds_the_job(twin: Twin, source: str) -> None:
    _, conversion = create(twin, source)
    session, rows = twin.doric, twin.heap.value("SELECT count(*) FROM t")
    job = submit(session, online(RETYPE + conversion, window(session, 2, -2)))
    job.reach("waiting_for_window")
    assert job["rows_done"] == rows
    assert job["table_name::text"] == "t" and RETYPE in job["statement"]
    assert job["cutover_window"] and job["finished_at"] is None
    twin.run(*ledger.mixed_changes())
    assert_refused(session, online(RETYPE + conversion), sqlstate.OBJECT_IN_USE)
    for statement in (
        "ALTER TABLE t ADD more int",
        "ALTER TABLE t RENAME note TO remark",
        "ALTER TABLE t RENAME TO u",
        "CREATE INDEX ON t (k)",
        "DROP INDEX t_amount",
    ):
        session.assert_fails(statement, sqlstate.OBJECT_IN_USE)
    job.cancel()
    twin.run("ALTER TABLE t ADD more int")
    twin.assert_same_change("DELETE FROM t WHERE k = 1")


@pytest.mark.parametrize("zone", ["Etc/GMT+6", "Etc/GMT-6"])
def test_the_window_is_in_the_callers_time_zone(twin: Twin, zone: str) -> None:
    """Of two windows of 22 hours that lie 12 hours apart, at least one crosses midnight."""
    create(twin, "unique")
    session = twin.doric
    session.run(f"SET timezone = '{zone}'")
    closed = submit(session, online(RETYPE, window(session, 1, -1)))
    closed.reach("waiting_for_window")
    closed.cancel()
    submit(session, online(RETYPE, window(session, -1, 1))).finish()
    submit(session, online("DROP note", window(session, -1, -3))).finish()


@doric_and_heap
def test_pause_and_resume(workspace: Workspace, twin: Twin, source: str) -> None:
    result, conversion = create(twin, source)
    twin.doric.run("BEGIN")
    job = submit(twin.doric, online(RETYPE + conversion))
    assert job["state"] == "queued"
    job.control("pause")
    twin.doric.run("COMMIT")
    waiting = workspace.connect().start(job.wait)
    twin.run(*ledger.mixed_changes())
    assert job["state"] == "paused" and not waiting.done()
    job.control("resume")
    assert waiting.sqlstate() is None
    job.finish()
    alter_oracle(twin.heap, RETYPE, result)
    ledger.assert_intact_and_changeable(twin)


def test_a_slow_job_shows_progress_and_is_cancelled(twin: Twin) -> None:
    twin.create(UNIQUE)
    twin.run(ledger.insert(1, 20_000))
    job = submit(twin.doric, online(RETYPE, "max_rows_per_second => 100"))
    wait_until(lambda: job["rows_done > 0 AND time_left > '0'"], "there is progress")
    assert job["state"] == "copying"
    assert job["rows_done"] < job["rows_total"] == 20_000
    assert job["max_rows_per_second"] == 100
    job.cancel()
    twin.assert_intact()


def test_a_job_belongs_to_its_transaction(session: Session) -> None:
    session.run(UNIQUE.create_doric, "BEGIN")
    job = submit(session, online(RETYPE))
    session.failure(job.wait)
    session.run("ROLLBACK")
    assert not session.rows(f"SELECT FROM doric.jobs WHERE id = {job.id}")
    assert_no_leftovers(session, job.id)
    for statement in (job.wait, f"SELECT doric.pause({job.id})"):
        session.failure(statement)
    submit(session, online(RETYPE)).finish()


@doric_and_heap
@pytest.mark.parametrize("statement", ["TRUNCATE t", "VACUUM FULL t"])
def test_new_storage_restarts_the_copy(
    workspace: Workspace, twin: Twin, source: str, statement: str
) -> None:
    result, conversion = create(twin, source)
    with catching_up(workspace, online(RETYPE + conversion)) as job:
        job.control("pause")
        job.reach("paused")
    twin.run(*ledger.mixed_changes(), statement, ledger.insert(3000, 4500))
    job.control("resume")
    job.finish()
    alter_oracle(twin.heap, RETYPE, result)
    ledger.assert_intact_and_changeable(twin)


@doric_and_heap
def test_dropping_the_table_fails_the_job(twin: Twin, source: str) -> None:
    _, conversion = create(twin, source)
    job = submit(twin.doric, online(RETYPE + conversion, window(twin.doric, 2, 3)))
    job.reach("waiting_for_window")
    twin.doric.run("DROP TABLE t")
    job.assert_fails(twin.doric.failure(job.wait).sqlstate)


def test_only_the_owner_submits_and_controls(workspace: Workspace, role: str) -> None:
    admin, user = workspace.connect(), workspace.connect()
    admin.run(UNIQUE.create_doric, ledger.insert(1, 9), f"GRANT ALL ON t TO {role}")
    user.run(f"SET ROLE {role}")
    assert_refused(user, online(RETYPE), sqlstate.INSUFFICIENT_PRIVILEGE)
    job = submit(admin, online(RETYPE, window(admin, 2, 3)))
    job.reach("waiting_for_window")
    assert user.rows("SELECT FROM doric.jobs") == []
    for action in ("pause", "resume", "cancel"):
        user.assert_fails(f"SELECT doric.{action}({job.id})", sqlstate.INSUFFICIENT_PRIVILEGE)
    job.cancel()


@pytest.mark.parametrize("storage", ["USING doric", ""])
def test_a_job_runs_as_the_owner(workspace: Workspace, role: str, storage: str) -> None:
    """It copies rows that row security hides from the owner, and others can write meanwhile."""
    owner, writer = workspace.connect(), workspace.connect()
    writer.run(f"CREATE ROLE {role}_2", f"GRANT USAGE ON SCHEMA {workspace.schema} TO {role}_2")
    owner.run(
        f"SET ROLE {role}",
        f"CREATE TABLE t ({ledger.COLUMNS}) {storage}",
        ledger.insert(1, 9),
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        "CREATE POLICY few ON t USING (k > 5)",
        f"GRANT INSERT ON t TO {role}_2",
    )
    change = f"ALTER note TYPE text USING current_user, {TO_DORIC}"
    with catching_up(workspace, online(change)) as job:
        writer.run(f"SET ROLE {role}_2", ledger.insert(10, 12), "RESET ROLE")
    job.finish()
    assert writer.rows("SELECT note, count(*) FROM t GROUP BY 1") == [(role, 12)]
    submit(owner, online("ADD n serial")).finish()
    assert writer.value("SELECT count(n) FROM t") == 12


def test_quoted_names(workspace: Workspace, session: Session) -> None:
    table, key, value = '"My ""T"".x"', '"The Key"', '"select"'
    session.run(
        f"CREATE TABLE {table} ({key} int PRIMARY KEY, {value} int)",
        f'CREATE INDEX "An Index" ON {table} ({value})',
        f"INSERT INTO {table} VALUES (1, 1), (2, 2)",
    )
    for change in (
        f"SET ACCESS METHOD doric, SET (unique_key = '{key}')",
        f"ALTER {value} TYPE text USING {value} || '%s'",
    ):
        with catching_up(workspace, alter_online(f"ALTER TABLE {table} {change};"), table) as job:
            session.run(f"UPDATE {table} SET {value} = {value} + 1")
        job.finish()
    assert session.rows(f"SELECT * FROM {table} ORDER BY 1") == [(1, "3%s"), (2, "4%s")]
    session.run('DROP INDEX "An Index"')


@doric_and_heap
@pytest.mark.parametrize("phase", ["copying", "catching_up", "cutting_over"])
def test_a_killed_job_resumes(workspace: Workspace, source: str, phase: str) -> None:
    twin, reader = workspace.twin(), workspace.connect()
    result, conversion = create(twin, source)
    gate = Gate(workspace, 2000 if phase == "copying" else -1)
    reader.run("CHECKPOINT", "BEGIN", "LOCK t IN ACCESS SHARE MODE")
    job = submit(twin.doric, online(GATED + conversion))
    if phase == "copying":
        gate.wait_for(job)
    else:
        job.reach("catching_up")
    twin.run(*ledger.mixed_changes(), ledger.insert(3500, 5000))
    if phase == "catching_up":
        twin.run(ledger.insert(-3, 3))
        gate.wait_for(job)
    elif phase == "cutting_over":
        wait_until(lambda: job["backlog_rows"] == 0, "only the reader is in the way")
    worker = next(iter(workers.pids(twin.doric, WORKER)), None)
    with workspace.cluster.crashing(twin.doric, worker):
        pass
    twin = workspace.twin()
    twin.run(*ledger.mixed_changes())
    Job(twin.doric, job.id).finish()
    alter_oracle(twin.heap, RETYPE, result)
    ledger.assert_intact_and_changeable(twin)


def test_waiting_and_paused_jobs_survive_a_crash_and_a_restart(workspace: Workspace) -> None:
    twin, cluster = workspace.twin(), workspace.cluster
    create(twin, "unique")
    twin.doric.run(ledger.table(Model.UNIQUE, "u").create_doric, ledger.insert(1, 9, "u"))
    call = alter_online(f"ALTER TABLE u {RETYPE}", window(twin.doric, 2, 3))
    waiting = submit(twin.doric, call)
    waiting.reach("waiting_for_window")
    with catching_up(workspace, online(RETYPE)) as paused:
        paused.control("pause")
        paused.reach("paused")
    with cluster.crashing(twin.doric, next(iter(workers.pids(twin.doric, WORKER)), None)):
        pass
    workspace.twin().run(*ledger.mixed_changes())
    cluster.stop()
    cluster.start()
    twin = workspace.twin()
    waiting, paused = Job(twin.doric, waiting.id), Job(twin.doric, paused.id)
    waiting.reach("waiting_for_window")
    waiting.cancel()
    assert paused["state"] == "paused"
    paused.control("resume")
    paused.finish()
    alter_oracle(twin.heap, RETYPE, UNIQUE)
    ledger.assert_intact_and_changeable(twin)


@doric_and_heap
def test_a_dump_has_the_unchanged_table(cluster: Cluster, source: str) -> None:
    original, copy = f"original_{source}", f"copy_{source}"
    cluster.connect().run(f"CREATE DATABASE {original}", f"CREATE DATABASE {copy}")
    cluster.connect(original).run("CREATE EXTENSION doric")
    workspace = Workspace.create(cluster, original)
    twin = workspace.twin()
    _, conversion = create(twin, source)
    with catching_up(workspace, online(RETYPE + conversion)) as job:
        twin.run(*ledger.mixed_changes())
        cluster.run_client("pg_dump", "--format=custom", "--file=job.dump", original)
    job.finish()
    cluster.run_client("pg_restore", "--exit-on-error", f"--dbname={copy}", "job.dump")
    twin = replace(workspace, database=copy).twin()
    assert twin.doric.rows("SELECT FROM doric.jobs") == []
    assert_no_leftovers(twin.doric, job.id)
    twin.run("ALTER TABLE t ALTER note SET DEFAULT ''", *ledger.mixed_changes())
    twin.assert_same("SELECT * FROM t")
