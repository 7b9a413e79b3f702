"""A small table in every model, for tests whose subject is not the data."""

from harness.table import Model, Table
from harness.twin import Twin

COLUMNS = "k int, amount bigint, note text"

# Statements of these sizes make a small run and a segment.
SMALL_AND_BULK = [10, 3000]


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
