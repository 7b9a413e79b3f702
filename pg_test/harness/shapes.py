"""The same rows in each model and each stored form, for tests that change them."""

from dataclasses import dataclass, replace
from enum import StrEnum

import pytest

from harness import ledger
from harness.table import MERGING_MODELS, Model
from harness.twin import Twin, heap_only

# Enough for a segment, while a third of them make a small run.
KEYS = 1200


class Layout(StrEnum):
    SMALL = "small"
    BULK = "bulk"
    COMPACTED = "compacted"


def rows(first: int, last: int) -> str:
    """A query for one row per key. Notes are unique, or NULL for every 17th key."""
    return f"""SELECT k, (k % 100)::bigint AS amount,
                      CASE WHEN k % 17 <> 0 THEN 'note ' || k END AS note
               FROM generate_series({first}, {last}) k"""


@dataclass(frozen=True)
class Shape:
    model: Model
    layout: Layout = Layout.BULK
    primary_key: bool = False

    def __str__(self) -> str:
        return f"{self.model}-{self.layout}{'-pkey' * self.primary_key}"

    @property
    def has_unique_keys(self) -> bool:
        return self.primary_key or self.model in MERGING_MODELS

    def create(self, twin: Twin, name: str = "t", keys: int = KEYS) -> None:
        """A ledger table that holds keys 1 to `keys`, once each."""
        twin.create_without_merge(ledger.table(self.model, name))
        self._fill(twin, name, keys)

    def create_partitioned(self, twin: Twin) -> None:
        """Keys up to 600 go to partition low. The rest go to high, whose columns are reordered."""
        twin.create_without_merge(ledger.table(self.model), "PARTITION BY RANGE (k)")
        twin.run("CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (601)")
        high = replace(ledger.table(self.model, "high"), columns="note text, k int, amount bigint")
        twin.create_without_merge(high)
        twin.run("ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (601) TO (100000)")
        self._fill(twin, "t", 2 * KEYS)

    def merge(self, name: str = "t") -> str:
        """What heap must add to an INSERT to do as this model does."""
        amount = {
            Model.UNIQUE: "excluded.amount",
            Model.AGGREGATE: (
                f"coalesce({name}.amount + excluded.amount, {name}.amount, excluded.amount)"
            ),
        }.get(self.model)
        if amount is None:
            return ""
        return heap_only(f"ON CONFLICT (k) DO UPDATE SET amount = {amount}, note = excluded.note")

    def insert(self, first: int, last: int, name: str = "t") -> str:
        """An INSERT, on one line, whose values differ from those that `create` stored."""
        return (
            f"INSERT INTO {name} (k, amount, note) SELECT k, k % 7 + {first}, 'from {first}: ' || k"
            f" FROM generate_series({first}, {last}) k {self.merge(name)}"
        )

    def _fill(self, twin: Twin, name: str, keys: int) -> None:
        if self.primary_key:
            twin.run(f"ALTER TABLE {name} ADD PRIMARY KEY (k)")
        # Interleaved runs, so that compaction leaves row ids out of order.
        runs = 1 if self.layout is Layout.BULK else 3
        for run in range(runs):
            twin.run(f"INSERT INTO {name} {rows(1, keys)} WHERE k % {runs} = {run}")
        if self.layout is Layout.COMPACTED:
            twin.compact(name)


EVERY = [Shape(model, layout) for model in Model for layout in Layout]
# Each model and each layout once.
FEW = [
    Shape(Model.DUPLICATE, Layout.COMPACTED),
    Shape(Model.UNIQUE, Layout.SMALL),
    Shape(Model.AGGREGATE, Layout.BULK),
]
WITH_PRIMARY_KEY = [
    Shape(Model.DUPLICATE, Layout.SMALL, primary_key=True),
    Shape(Model.UNIQUE, Layout.BULK, primary_key=True),
    Shape(Model.AGGREGATE, Layout.COMPACTED, primary_key=True),
]


def each(*shapes: Shape) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("shape", shapes, ids=str)


def keyed(*shapes: Shape) -> list[Shape]:
    return [shape for shape in shapes if shape.model in MERGING_MODELS]
