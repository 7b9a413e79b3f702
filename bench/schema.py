"""Tables, described once for all engines."""

from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    # How an aggregate table merges it. Key columns have none.
    aggregate: str | None = "replace"
    nullable: bool = False
    few_values: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[Column, ...]
    # Every engine sorts the rows by these columns, except heap, which has a B-tree on them.
    key: str
    # Heap has a B-tree on each of these too.
    foreign_keys: tuple[str, ...] = ()
    # Whether the CSV file is in the key's order.
    arrives_sorted: bool = False
    # For an engine that partitions by day: the column, and its days.
    daily: tuple[str, tuple[date, ...]] | None = None

    def create(self) -> str:
        columns = (f"{c.name} {c.type}{'' if c.nullable else ' NOT NULL'}" for c in self.columns)
        return f"CREATE TABLE {self.name} ({', '.join(columns)})"


def columns(definitions: str, few_values: str = "") -> tuple[Column, ...]:
    """Read names and types, all separated by white space."""
    words = definitions.split()
    return tuple(
        Column(name, type_name, few_values=name in few_values.split())
        for name, type_name in zip(words[::2], words[1::2], strict=True)
    )
