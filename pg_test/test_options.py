"""Table options are kept as written, and a wrong one is an error that names its cause."""

import pytest

from harness import ledger, sqlstate
from harness.inspection import options
from harness.outcome import Failure
from harness.session import Session
from harness.table import Model
from harness.twin import Twin

COLUMNS = "id int, city text, visits bigint, spot point"
VALUES = "min(city), replace(spot)"


def create(with_options: str) -> str:
    return f"CREATE TABLE t ({COLUMNS}) USING doric WITH ({with_options})"


def assert_is_a_mistake(session: Session, statement: str, *causes: str) -> Failure:
    failure = session.failure(statement)
    assert failure.sqlstate[:2] in sqlstate.MISTAKE_CLASSES, failure
    failure.assert_mentions(*causes)
    return failure


@pytest.mark.parametrize(
    ("with_options", "causes"),
    [
        ("unique_key = 'id', duplicate_key = 'id'", ["unique_key", "duplicate_key"]),
        ("unique_key = ''", ["unique_key"]),
        ("unique_key = 'id,,city'", ["unique_key"]),
        ("""unique_key = '"id'""", ["unique_key"]),
        ("unique_key = 'city, city'", ["city"]),
        ("""unique_key = '"CITY"'""", ["CITY"]),
        ("unique_key = 'ctid'", ["ctid"]),
        ("duplicate_key = 'spot'", ["point"]),
        ("unique_key = 'id', aggregates = 'sum(visits)'", ["aggregates"]),
        (f"aggregate_key = 'id', aggregates = 'median(visits), {VALUES}'", ["median"]),
        (f"aggregate_key = 'id', aggregates = 'sum visits, {VALUES}'", ["aggregates"]),
        (f"aggregate_key = 'id', aggregates = 'sum(visits), sum(vists), {VALUES}'", ["vists"]),
        (f"aggregate_key = 'id', aggregates = 'sum(visits), max(visits), {VALUES}'", ["visits"]),
        (f"aggregate_key = 'id, city', aggregates = 'sum(visits), {VALUES}'", ["city"]),
        ("aggregate_key = 'id', aggregates = 'sum(visits), sum(city), replace(spot)'", ["city"]),
        ("aggregate_key = 'id', aggregates = 'sum(visits), min(city), max(spot)'", ["point"]),
        ("duplicate_key = 'id', sequence_column = 'visits'", ["sequence_column"]),
        ("unique_key = 'id', sequence_column = 'version'", ["version"]),
        ("unique_key = 'id', sequence_column = 'spot'", ["point"]),
        ("distributed_by = 'town'", ["town"]),
        ("unique_key = 'id', distributed_by = 'city'", ["city"]),
        ("distributed_by = 'id', buckets = 0", ["buckets"]),
        ("distributed_by = 'id', buckets = 'many'", ["buckets"]),
        ("compression = 'gzip'", ["gzip", "zstd"]),
    ],
)
def test_a_wrong_option_names_its_cause(
    session: Session, with_options: str, causes: list[str]
) -> None:
    assert_is_a_mistake(session, create(with_options), *causes)
    assert session.value("SELECT to_regclass('t')") is None


@pytest.mark.parametrize(
    ("with_options", "cause"),
    [
        ("uniq_key = 'id'", "uniq_key"),
        ("unique_key = 'id, town'", "town"),
        (f"aggregate_key = 'id', aggregates = '{VALUES}'", "visits"),
    ],
)
def test_a_common_mistake_says_what_to_write(
    session: Session, with_options: str, cause: str
) -> None:
    assert assert_is_a_mistake(session, create(with_options), cause).advice


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("ALTER TABLE t SET (compression = 'gzip')", "gzip"),
        ("ALTER TABLE t SET (distributed_by = 'town')", "town"),
        ("ALTER TABLE t SET (aggregates = 'sum(amount)')", "note"),
        ("ALTER TABLE t ADD COLUMN clicks int", "clicks"),
        ("ALTER TABLE t ALTER amount TYPE text", "amount"),
        (
            """ALTER TABLE t ADD COLUMN clicks int DEFAULT 5,
               SET (aggregates = 'sum(amount), replace(note), sum(clicks)')""",
            "clicks",
        ),
        ("CREATE TABLE u USING doric WITH (unique_key = 'town') AS TABLE t", "town"),
        ("CREATE TABLE u (k int) USING heap WITH (unique_key = 'k')", "unique_key"),
    ],
)
def test_a_wrong_change_leaves_the_table_alone(twin: Twin, statement: str, cause: str) -> None:
    ledger.create_filled(twin, ledger.table(Model.AGGREGATE))
    before = options(twin.doric)
    assert_is_a_mistake(twin.doric, statement, cause)
    assert options(twin.doric) == before
    ledger.assert_intact_and_writable(twin)


@pytest.mark.parametrize("call", ["CALL doric.compact('h')", "SELECT * FROM doric.check('h')"])
def test_upkeep_refuses_a_heap_table(session: Session, call: str) -> None:
    session.run("CREATE TABLE h (k int)")
    assert_is_a_mistake(session, call, '"h"')


def test_identifiers_follow_sql_quoting_and_case(session: Session) -> None:
    session.run(
        '''CREATE TABLE t ("a, b" int, "Say ""hi""" int, plain int, "sum(x)" int) USING doric
           WITH (aggregate_key = ' "a, b",PLAIN , "Say ""hi"""', aggregates = 'SUM( "sum(x)" )')''',
        "INSERT INTO t VALUES (1, 1, 1, 5), (1, 1, 1, 6), (1, 2, 1, 7)",
    )
    assert session.column('SELECT "sum(x)" FROM t ORDER BY 1') == [7, 11]


def test_options_are_kept_beside_postgresqls_own(session: Session) -> None:
    expected = {"unique_key": "id", "distributed_by": "id", "buckets": "10", "fillfactor": "90"}
    session.run(create(", ".join(f"{name} = '{value}'" for name, value in expected.items())))
    assert options(session) == expected

    session.run(
        "ALTER TABLE t SET (autovacuum_enabled = false, compression = 'zstd')",
        "ALTER TABLE t SET (toast.autovacuum_enabled = true)",
        "ALTER TABLE t RESET (fillfactor, buckets, distributed_by)",
    )
    assert options(session) == {
        "unique_key": "id",
        "autovacuum_enabled": "false",
        "compression": "zstd",
    }


def test_a_table_that_holds_duplicates_cannot_get_a_unique_key(twin: Twin) -> None:
    ledger.create_filled(twin, ledger.table(Model.DUPLICATE))
    failure = twin.doric.failure("ALTER TABLE t RESET (duplicate_key), SET (unique_key = 'k')")
    assert failure.sqlstate in (sqlstate.UNIQUE_VIOLATION, sqlstate.FEATURE_NOT_SUPPORTED)
    ledger.assert_intact_and_writable(twin)


def test_an_empty_table_takes_a_new_key(session: Session) -> None:
    session.run("CREATE TABLE t (k int) USING doric", "ALTER TABLE t SET (unique_key = 'k')")
    assert session.rows("SELECT * FROM t") == []
    session.run("INSERT INTO t VALUES (1), (1)")
    assert session.rows("SELECT * FROM t") == [(1,)]
