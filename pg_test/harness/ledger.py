"""A small table in every model, for tests whose subject is not the data."""

from harness.constants import ROW_EXECUTOR
from harness.table import Model, Table
from harness.twin import Twin

COLUMNS = "k int, amount bigint, note text"

# Statements of these sizes make a small run and a segment.
SMALL_AND_BULK = [10, 3000]

THROUGH_AN_INDEX = {**ROW_EXECUTOR, "enable_seqscan": "off", "enable_bitmapscan": "off"}


def table(model: Model, name: str = "t") -> Table:
    return Table(COLUMNS, model, "k", {"amount": "sum", "note": "replace"}, name=name)


def rows(first: int, last: int) -> str:
    """A query for one row per key. Ranges that overlap give a key different values."""
    return f"""SELECT k, (k % 100 + {first})::bigint AS amount,
                      CASE WHEN (k + {first}) % 17 <> 0 THEN md5((k + {first})::text) END AS note
               FROM generate_series({first}, {last}) k"""


def insert(first: int, last: int, name: str = "t") -> str:
    return f"INSERT INTO {name} (k, amount, note) {rows(first, last)}"


def failing_insert(first: int, last: int) -> str:
    """Divides by zero on its last row."""
    return (
        f"INSERT INTO t SELECT k, amount / sign({last} - k)::int, note FROM ({rows(first, last)})"
    )


def mixed_inserts(name: str = "t") -> list[str]:
    """Leaves segments and small runs and, in a keyed table, superseded rows in both."""
    ranges = [(1, 3000), (2000, 4000), (3990, 4010), (4005, 4020), (5, 5)]
    return [insert(first, last, name) for first, last in ranges]


def create_filled(twin: Twin, definition: Table) -> None:
    twin.create(definition)
    twin.run(*mixed_inserts(definition.name))


def assert_intact_and_writable(twin: Twin, name: str = "t") -> None:
    """Also proves that the model survived: new rows meet old keys."""
    twin.assert_intact(name)
    twin.run(insert(3500, 5000, name), insert(3, 8, name))
    twin.assert_intact(name)


def mixed_changes(name: str = "t") -> list[str]:
    """Small and bulk updates and deletes of the rows of mixed_inserts."""
    return [
        f"UPDATE {name} SET amount = amount + 1 WHERE k BETWEEN 1000 AND 3500",
        f"DELETE FROM {name} WHERE k % 3 = 0",
        f"UPDATE {name} SET amount = -amount, note = 'changed' WHERE k IN (5, 1001, 4010)",
        f"DELETE FROM {name} WHERE k = (SELECT max(k) FROM {name})",
    ]


def create_index(twin: Twin, name: str = "t") -> None:
    twin.doric.run(f"CREATE INDEX {name}_amount ON {name} (amount)")


def create_changed(twin: Twin, definition: Table) -> None:
    """A filled table with a B-tree, in which rows were then updated and deleted."""
    create_filled(twin, definition)
    create_index(twin, definition.name)
    twin.run(*mixed_changes(definition.name))


def assert_intact_with_index(twin: Twin, name: str = "t") -> None:
    twin.assert_intact(name)
    twin.assert_same(f"SELECT * FROM {name} WHERE k = 1001")
    with twin.doric.using(THROUGH_AN_INDEX):
        for columns in ("*", "amount"):
            query = f"SELECT {columns} FROM {name} WHERE amount > -1000000"
            twin.doric.plan(query).assert_has(f"{name}_amount")
            twin.assert_same(query)


def assert_intact_and_changeable(twin: Twin, name: str = "t") -> None:
    """For a table with create_index's B-tree."""
    assert_intact_with_index(twin, name)
    twin.run(insert(3500, 5000, name), insert(3, 8, name), *mixed_changes(name))
    assert_intact_with_index(twin, name)
