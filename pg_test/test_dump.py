"""Rows, options and merging come back from pg_dump, pg_upgrade and a template copy."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import pytest

from harness import ledger, visits, workers
from harness.cluster import Cluster
from harness.inspection import access_method, options
from harness.oracle import create_oracle
from harness.session import Session
from harness.sqlstate import FOREIGN_KEY_VIOLATION, UNIQUE_VIOLATION
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace

EXTRA_OPTIONS = {"distributed_by": "k", "buckets": "4", "compression": "zstd", "fillfactor": "80"}
TABLES = [
    *(replace(ledger.table(m, f"{m}_table"), other_options=EXTRA_OPTIONS) for m in Model),
    Table(ledger.COLUMNS, name="keyless"),
    Table(ledger.COLUMNS, Model.UNIQUE, "k", sequence_column="note", name="sequenced"),
]
PARTITIONED = ledger.table(Model.AGGREGATE, "partitioned")


@pytest.fixture(scope="module")
def original(cluster: Cluster) -> Workspace:
    cluster.connect().run("CREATE DATABASE original")
    cluster.connect("original").run("CREATE EXTENSION doric")
    workspace = Workspace.create(cluster, "original")
    twin = workspace.twin()
    for table in TABLES:
        ledger.create_filled(twin, table)
    twin.doric.run(
        f"{PARTITIONED.create_heap} PARTITION BY RANGE (k) {PARTITIONED.storage_clause}",
        "CREATE TABLE low PARTITION OF partitioned FOR VALUES FROM (MINVALUE) TO (3800)",
        "CREATE TABLE high PARTITION OF partitioned DEFAULT",
        """CREATE MATERIALIZED VIEW recent USING doric WITH (duplicate_key = 'note')
           AS SELECT * FROM unique_table WHERE k > 2000""",
    )
    create_oracle(twin.heap, PARTITIONED)
    twin.heap.run("CREATE MATERIALIZED VIEW recent AS SELECT * FROM unique_table WHERE k > 2000")
    twin.run(*ledger.mixed_inserts(PARTITIONED.name))
    create_constrained(twin)
    visits.create(twin, visits.table(Model.AGGREGATE, "indexed"))
    return workspace


def create_constrained(twin: Twin) -> None:
    ledger.create_changed(twin, ledger.table(Model.UNIQUE, "parent"))
    twin.doric.run(
        "ALTER TABLE parent ADD PRIMARY KEY (k)",
        "CREATE TABLE child (id int PRIMARY KEY, k int REFERENCES parent) USING doric",
        "INSERT INTO child VALUES (1, 1), (2, 2)",
    )


def assert_constrained(twin: Twin) -> None:
    twin.doric.assert_fails("INSERT INTO child VALUES (1, 2)", UNIQUE_VIOLATION)
    twin.doric.assert_fails("INSERT INTO child VALUES (3, 3)", FOREIGN_KEY_VIOLATION)
    twin.doric.assert_fails("DELETE FROM parent WHERE k = 1", FOREIGN_KEY_VIOLATION)
    ledger.assert_intact_and_changeable(twin, "parent")


@pytest.fixture
def copy(original: Workspace) -> Iterator[Workspace]:
    """The original's schemas in a database that the test creates."""
    yield replace(original, database="copy")
    original.cluster.connect().run("DROP DATABASE IF EXISTS copy (FORCE)")


def through_plain_text(cluster: Cluster, *dump_options: str) -> None:
    cluster.connect().run("CREATE DATABASE copy")
    cluster.run_client("pg_dump", "--file=dump.sql", *dump_options, "original")
    cluster.run_client("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file=dump.sql", "copy")


def through_inserts(cluster: Cluster) -> None:
    through_plain_text(cluster, "--rows-per-insert=500")


def through_a_custom_archive(cluster: Cluster) -> None:
    cluster.connect().run("CREATE DATABASE copy")
    cluster.run_client("pg_dump", "--format=custom", "--file=dump.custom", "original")
    cluster.run_client("pg_restore", "--single-transaction", "--dbname=copy", "dump.custom")


def through_parallel_jobs(cluster: Cluster) -> None:
    cluster.connect().run("CREATE DATABASE copy")
    cluster.run_client("pg_dump", "--format=directory", "--jobs=2", "--file=dump", "original")
    cluster.run_client("pg_restore", "--exit-on-error", "--jobs=2", "--dbname=copy", "dump")


def through_a_logged_template(cluster: Cluster, strategy: str = "wal_log") -> None:
    cluster.close_sessions()
    cluster.connect().run(f"CREATE DATABASE copy TEMPLATE original STRATEGY {strategy}")


def through_a_copied_template(cluster: Cluster) -> None:
    through_a_logged_template(cluster, "file_copy")


def assert_same_definition(copy: Session, original: Session, name: str) -> None:
    assert access_method(copy, name) == "doric"
    assert options(copy, name) == options(original, name)


@pytest.mark.parametrize(
    "transfer",
    [
        through_plain_text,
        through_inserts,
        through_a_custom_archive,
        through_parallel_jobs,
        through_a_logged_template,
        through_a_copied_template,
    ],
)
def test_a_whole_database(
    original: Workspace, copy: Workspace, transfer: Callable[[Cluster], None]
) -> None:
    transfer(original.cluster)
    before, after = original.twin(), copy.twin()
    for name in (*(table.name for table in TABLES), "partitioned", "low", "high", "recent"):
        assert_same_definition(after.doric, before.doric, name)
    after.assert_intact("recent")
    assert_constrained(after)
    assert visits.definitions(after.doric, "indexed") == visits.definitions(before.doric, "indexed")
    after.compact("indexed")
    visits.assert_useful(after, "indexed")
    for table in TABLES:
        Twin(after.doric, before.heap).assert_intact(table.name)
        ledger.assert_intact_and_writable(after, table.name)
        # A template's copy has the same file numbers, which must not tie the two together.
        before.assert_intact(table.name)
    after.run(ledger.insert(3500, 5000, "partitioned"))
    after.assert_same("SELECT * FROM partitioned")


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_one_table(original: Workspace, copy: Workspace, table: Table) -> None:
    cluster, before = original.cluster, original.twin()
    selection = f"--table={original.schema}.{table.name}"
    cluster.run_client("pg_dump", "--format=custom", selection, "--file=table.dump", "original")
    cluster.connect().run("CREATE DATABASE copy")
    copy.connect().run("CREATE EXTENSION doric", f"CREATE SCHEMA {copy.schema}")
    cluster.run_client("pg_restore", "--exit-on-error", "--dbname=copy", "table.dump")

    after = Twin(copy.connect(), before.heap)
    assert_same_definition(after.doric, before.doric, table.name)
    # The oracle is the original's, which later tests need unchanged.
    after.heap.run("BEGIN")
    ledger.assert_intact_and_writable(after, table.name)
    after.heap.run("ROLLBACK")


def test_pg_upgrade_with_workers_on() -> None:
    with Cluster.running(workers=True) as old, Cluster.temporary() as new:
        workspace = Workspace.create(old)
        twin = workspace.twin()
        for table in TABLES:
            ledger.create_changed(twin, table)
        create_constrained(twin)
        visits.create(twin, visits.table(Model.UNIQUE, "indexed"))
        before = [options(twin.doric, table.name) for table in TABLES]
        twin.doric.run("SELECT FROM parent FOR SHARE")
        new.become_upgrade_of(old)
        new.start()

        twin = replace(workspace, cluster=new).twin()
        assert [options(twin.doric, table.name) for table in TABLES] == before
        assert_constrained(twin)
        visits.assert_useful(twin, "indexed")
        for table in TABLES:
            workers.wait_until_folded(twin.doric, table.name)
            ledger.assert_intact_and_changeable(twin, table.name)
