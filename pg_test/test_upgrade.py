"""Tables and SQL objects of release 0.1.0, in storage format 1, work under this build.

The archive was made by running this file as a script, with PG_CONFIG naming a PostgreSQL in which
that release was installed. TABLES and history() must stay as they were then.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from harness import ledger, workers
from harness.cluster import Cluster
from harness.inspection import file_path, summary
from harness.interleaving import vacuum_everything_dead
from harness.oracle import create_oracle
from harness.session import Session
from harness.sqlstate import OBJECT_NOT_IN_PREREQUISITE_STATE
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace

ARCHIVE = Path(__file__).parent / "fixtures" / "format-1.zip"
EXTENSION_FILES = ("doric.control", "doric--0.1.0.sql")
COLUMNS = "k int, amount bigint, note text"
TABLES = {
    "keyless": Table(COLUMNS),
    **{m.value: Table(COLUMNS, m, "k", {"amount": "sum", "note": "replace"}) for m in Model},
}
each_table = pytest.mark.parametrize("kind", TABLES)


def history() -> list[str]:
    """With a compaction after the second, leaves every kind of directory entry."""
    ranges = [(1, 2000), (1500, 3000), (2500, 4000), (3990, 4010), (4005, 4020), (5, 5)]
    return [
        f"""INSERT INTO t SELECT k, k % 100 + {first}, 'note ' || nullif((k + {first}) % 17, 0)
            FROM generate_series({first}, {last}) k"""
        for first, last in ranges
    ]


def files(session: Session) -> dict[str, Path]:
    toast = session.value("SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 't'::regclass")
    return {"main": file_path(session), "toast": file_path(session, toast)}


def save_archive() -> None:
    with Cluster.running() as cluster, ZipFile(ARCHIVE, "w", ZIP_DEFLATED) as archive:
        session = cluster.connect()
        share = session.value("SELECT setting FROM pg_config WHERE name = 'SHAREDIR'")
        for name in EXTENSION_FILES:
            archive.writestr(name, Path(share, "extension", name).read_bytes())
        for kind, table in TABLES.items():
            # Unlogged pages have no LSN, and frozen tuples need no commit log: both fit any server.
            session.run(replace(table, persistence="UNLOGGED").create_doric, *history()[:2])
            session.run("CALL doric.compact('t')", *history()[2:])
            session.run("VACUUM FREEZE t")
            print(kind, summary(session))
            paths = files(session)
            # Only a shutdown writes unlogged pages.
            cluster.stop()
            for part, path in paths.items():
                archive.writestr(f"{kind}.{part}", path.read_bytes())
            cluster.start()
            session = cluster.connect()
            session.run("DROP TABLE t")


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Cluster.running() as own:
        # Entries name their writers, whose transaction ids must lie in the past.
        own.connect().run(*["SELECT pg_current_xact_id()"] * 500)
        yield own


def adopt(workspace: Workspace, kind: str) -> Twin:
    twin = workspace.twin()
    twin.doric.run(TABLES[kind].create_doric)
    with ZipFile(ARCHIVE) as archive:
        for part, path in files(twin.doric).items():
            assert path.stat().st_size == 0
            path.write_bytes(archive.read(f"{kind}.{part}"))
    create_oracle(twin.heap, TABLES[kind])
    twin.heap.run(*history())
    workspace.connect().run("REINDEX TABLE t")
    return workspace.twin()


@each_table
def test_old_rows_are_read_merged_and_compacted(workspace: Workspace, kind: str) -> None:
    twin = adopt(workspace, kind)
    for key in (5, 6, 1700, 2700, 3995, 4007, 4020, 9999):
        twin.assert_same(f"SELECT * FROM t WHERE k = {key}")
    ledger.assert_intact_and_writable(twin)
    twin.compact()
    twin.assert_intact()


@each_table
def test_old_rows_are_indexed_updated_and_deleted(workspace: Workspace, kind: str) -> None:
    twin = adopt(workspace, kind)
    ledger.create_index(twin)
    twin.run(*ledger.mixed_changes())
    ledger.assert_intact_with_index(twin)
    twin.compact()
    vacuum_everything_dead(twin.doric)
    stored = summary(twin.doric)
    assert (stored.runs, stored.small_runs, stored.deleted_rows) == (1, 0, 0)
    ledger.assert_intact_and_changeable(twin)


def test_workers_fold_old_rows(workspace: Workspace) -> None:
    twin = adopt(workspace, "aggregate")
    twin.run(ledger.insert(4000, 4006))
    with workers.autocompact(workspace.cluster):
        workers.wait_until_folded(twin.doric)
    ledger.assert_intact_and_writable(twin)


def test_an_updated_extension_equals_a_new_one(cluster: Cluster) -> None:
    share = cluster.directory / "share"
    with ZipFile(ARCHIVE) as archive:
        archive.extractall(share / "extension", EXTENSION_FILES)
    cluster.connect().run("CREATE DATABASE updated")
    old, new = cluster.connect("updated"), cluster.connect()
    with old.using({"extension_control_path": str(share)}):
        old.run("CREATE EXTENSION doric")
    old.run(ledger.table(Model.UNIQUE).create_doric, ledger.insert(1, 10))
    old.run("BEGIN", "SET LOCAL doric.load_label = 'early'")
    old.assert_fails("COMMIT", OBJECT_NOT_IN_PREREQUISITE_STATE, "ALTER EXTENSION doric UPDATE")
    old.run("ALTER EXTENSION doric UPDATE")
    members = """SELECT extversion, pg_describe_object(classid, objid, 0), obj_description(objid),
                        extconfig::regclass[]::text,
                        pg_get_functiondef(objid), pg_get_viewdef(objid),
                        (SELECT relacl::text FROM pg_class WHERE oid = objid),
                        (SELECT proacl::text FROM pg_proc WHERE oid = objid)
                 FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                 WHERE extname = 'doric' AND deptype = 'e' ORDER BY 2"""
    assert old.rows(members) == new.rows(members)
    assert summary(old).rows == 10


if __name__ == "__main__":
    save_archive()
