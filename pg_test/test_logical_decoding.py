"""Writes to a doric table leave logical decoding of the database's other tables working."""

from harness import ledger
from harness.cluster import Cluster
from harness.table import Model


def test_a_slot_decodes_heap_rows_around_every_kind_of_write() -> None:
    with Cluster.running("--set=wal_level=logical") as cluster:
        session = cluster.connect()
        session.run(
            "CREATE TABLE log (n int)",
            "SELECT pg_create_logical_replication_slot('changes', 'test_decoding')",
        )
        for number, model in enumerate(Model):
            session.run(
                ledger.table(model).create_doric,
                "CREATE UNIQUE INDEX ON t (k)",
                "BEGIN",
                ledger.insert(1, 3000),
                f"{ledger.insert(2990, 3010)} ON CONFLICT DO NOTHING",
                f"INSERT INTO log VALUES ({number})",
                "SELECT FROM t WHERE k < 5 FOR SHARE",
                "UPDATE t SET amount = 1 WHERE k % 2 = 0",
                "DELETE FROM t WHERE k % 7 = 0",
                "COMMIT",
                "CALL doric.compact('t')",
                "VACUUM t",
                "DROP TABLE t",
            )
        changes = session.column(
            """SELECT data FROM pg_logical_slot_get_changes('changes', NULL, NULL)
               WHERE data LIKE 'table%'"""
        )
        assert changes == [f"table public.log: INSERT: n[integer]:{n}" for n in range(len(Model))]
