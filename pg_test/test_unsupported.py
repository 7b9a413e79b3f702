"""What doric cannot do is refused with SQLSTATE 0A000, and leaves the table as it was."""

import psycopg
import pytest

from harness import ledger
from harness.session import Session
from harness.sqlstate import FEATURE_NOT_SUPPORTED
from harness.table import Model
from harness.twin import Twin

ON_EVERY_MODEL = [
    "CREATE INDEX ON t USING brin (k)",
    "CREATE INDEX ON t USING gin ((ARRAY[k]))",
    "CLUSTER t USING by_amount",
]


def assert_writes_are_refused(session: Session) -> None:
    for statement in (ledger.insert(1, 10), "UPDATE t SET amount = 0", "DELETE FROM t WHERE k = 1"):
        session.assert_fails(statement, FEATURE_NOT_SUPPORTED)
    with pytest.raises(psycopg.errors.FeatureNotSupported):
        session.copy_in("COPY t (k) FROM STDIN", b"1\n")


def test_other_indexes_and_clustering(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.doric.run("CREATE INDEX by_amount ON t (amount)")
    for statement in ON_EVERY_MODEL:
        twin.doric.assert_fails(statement, FEATURE_NOT_SUPPORTED)
    assert twin.doric.value("SELECT count(*) FROM pg_index WHERE indrelid = 't'::regclass") == 1
    ledger.assert_intact_and_writable(twin)


def test_a_table_with_such_an_index_cannot_be_converted(session: Session) -> None:
    session.run("CREATE TABLE t (k int)", "CREATE INDEX ON t USING brin (k)")
    session.assert_fails("ALTER TABLE t SET ACCESS METHOD doric", FEATURE_NOT_SUPPORTED)


@pytest.mark.parametrize("scope", ["TABLE t", "TABLES IN SCHEMA CURRENT_SCHEMA", "ALL TABLES"])
def test_writes_to_a_published_table(twin: Twin, model: Model, scope: str) -> None:
    ledger.create_filled(twin, ledger.table(model))
    # Without a replica identity PostgreSQL itself would refuse updates and deletes.
    twin.doric.run("ALTER TABLE t REPLICA IDENTITY FULL", f"CREATE PUBLICATION news FOR {scope}")
    try:
        assert_writes_are_refused(twin.doric)
        twin.assert_intact()
    finally:
        twin.doric.run("DROP PUBLICATION news")
    ledger.assert_intact_and_writable(twin)
