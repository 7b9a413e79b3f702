"""What doric cannot do is refused with SQLSTATE 0A000, and leaves the table as it was."""

import psycopg
import pytest

from harness import ledger
from harness.session import Session
from harness.sqlstate import FEATURE_NOT_SUPPORTED
from harness.table import Model
from harness.twin import Twin

ON_EVERY_MODEL = [
    "UPDATE t SET amount = 0 WHERE k = 1",
    "DELETE FROM t WHERE k = 1",
    "WITH gone AS (DELETE FROM t RETURNING k) SELECT count(*) FROM gone",
    "MERGE INTO t USING (SELECT 1 AS k) s ON t.k = s.k WHEN MATCHED THEN DELETE",
    "INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING",
    "INSERT INTO t VALUES (1) ON CONFLICT (k) DO UPDATE SET amount = 0",
    "SELECT * FROM t FOR UPDATE",
    "SELECT * FROM t WHERE k = 1 FOR KEY SHARE",
    "SELECT * FROM t TABLESAMPLE SYSTEM (50)",
    "SELECT count(*) FROM t TABLESAMPLE BERNOULLI (50)",
    "CREATE INDEX ON t (k)",
    "CREATE INDEX CONCURRENTLY ON t (k)",
    "CREATE INDEX ON t USING brin (k)",
    "ALTER TABLE t ADD PRIMARY KEY (k)",
    "ALTER TABLE t ADD UNIQUE (note)",
]


def assert_writes_are_refused(session: Session) -> None:
    session.assert_fails(ledger.insert(1, 10), FEATURE_NOT_SUPPORTED)
    with pytest.raises(psycopg.errors.FeatureNotSupported):
        session.copy_in("COPY t (k) FROM STDIN", b"1\n")


def test_changes_locks_indexes_and_samples(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    for statement in ON_EVERY_MODEL:
        twin.doric.assert_fails(statement, FEATURE_NOT_SUPPORTED)
    assert twin.doric.rows("SELECT * FROM pg_index WHERE indrelid = 't'::regclass") == []
    ledger.assert_intact_and_writable(twin)


@pytest.mark.parametrize("constraint", ["PRIMARY KEY", "UNIQUE"])
def test_constraints_that_need_an_index(session: Session, constraint: str) -> None:
    session.assert_fails(f"CREATE TABLE t (k int {constraint}) USING doric", FEATURE_NOT_SUPPORTED)
    session.run(f"CREATE TABLE t (k int {constraint})")
    session.assert_fails("ALTER TABLE t SET ACCESS METHOD doric", FEATURE_NOT_SUPPORTED)


@pytest.mark.parametrize(
    ("option", "value"),
    [("delete_column", "gone"), ("tombstone_retention", "1 day"), ("store_row_column", "true")],
)
def test_options(session: Session, option: str, value: str) -> None:
    session.assert_fails(
        f"""CREATE TABLE t (k int, gone bool) USING doric
            WITH (unique_key = 'k', {option} = '{value}')""",
        FEATURE_NOT_SUPPORTED,
        option,
    )


def test_returning_from_a_merging_table(twin: Twin, merging_model: Model) -> None:
    ledger.create_filled(twin, ledger.table(merging_model))
    twin.doric.assert_fails(f"{ledger.insert(1, 10)} RETURNING k", FEATURE_NOT_SUPPORTED)
    twin.assert_intact()


@pytest.mark.parametrize("event", ["BEFORE INSERT ON t FOR EACH ROW", "AFTER INSERT ON t"])
def test_triggers_on_a_merging_table(session: Session, merging_model: Model, event: str) -> None:
    session.run(
        ledger.table(merging_model).create_doric,
        "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'",
    )
    # Either statement may be the one refused: no write may skip its trigger.
    session.assert_fails(
        f"CREATE TRIGGER pass {event} EXECUTE FUNCTION pass(); {ledger.insert(1, 10)}",
        FEATURE_NOT_SUPPORTED,
    )


def test_writes_under_row_security(twin: Twin, merging_model: Model, role: str) -> None:
    ledger.create_filled(twin, ledger.table(merging_model))
    twin.doric.run(
        f"GRANT ALL ON t TO {role}",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY everything ON t USING (true)",
        f"SET ROLE {role}",
    )
    assert_writes_are_refused(twin.doric)
    twin.doric.run("RESET ROLE")
    ledger.assert_intact_and_writable(twin)


@pytest.mark.parametrize("scope", ["TABLE t", "TABLES IN SCHEMA CURRENT_SCHEMA", "ALL TABLES"])
def test_writes_to_a_published_table(twin: Twin, model: Model, scope: str) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.doric.run(f"CREATE PUBLICATION news FOR {scope}")
    try:
        assert_writes_are_refused(twin.doric)
        twin.assert_intact()
    finally:
        twin.doric.run("DROP PUBLICATION news")
    ledger.assert_intact_and_writable(twin)
