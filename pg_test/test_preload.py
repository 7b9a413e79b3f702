"""A server that has not preloaded the library says so, and harms no table."""

from harness import ledger
from harness.cluster import Cluster
from harness.sqlstate import OBJECT_NOT_IN_PREREQUISITE_STATE
from harness.table import Model
from harness.workspace import Workspace


def test_doric_tables_need_the_library_preloaded() -> None:
    with Cluster.running() as cluster:
        workspace = Workspace.create(cluster)
        ledger.create_filled(workspace.twin(), ledger.table(Model.UNIQUE))
        cluster.stop()

        cluster.start({"shared_preload_libraries": ""})
        session = workspace.connect()
        for statement in (
            "SELECT count(*) FROM t",
            ledger.insert(1, 10),
            "CALL doric.compact('t')",
            "CREATE TABLE other (k int) USING doric",
        ):
            session.assert_fails(
                statement, OBJECT_NOT_IN_PREREQUISITE_STATE, "shared_preload_libraries"
            )
        cluster.stop()

        cluster.start()
        ledger.assert_intact_and_writable(workspace.twin())
