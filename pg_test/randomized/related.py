"""Tables to join. Each has the sample table's columns, and is stored in its own way.

They hold overlapping slices of one source, so that even sparse keys find matches. In each of
them, arrival is unique and never NULL.

    a  no key; a segment, small runs, and deleted and updated rows
    b  unique key, in buckets; small runs with superseded rows
    c  duplicate key; changed, then compacted
    d  a few rows, never analyzed
    e  empty
    g  aggregate key
    h  heap
    r  partitioned by ranges of id
    l  partitioned by lists of tenant, in buckets
    big  several segments, with deleted and updated rows; only where it is asked for
"""

from dataclasses import replace

from harness.table import Model, Table
from harness.twin import Twin
from randomized import sample
from randomized.sample import COLUMNS, Source

_SOURCE = Source(keys=6_000)
_BIG_SOURCE = Source(keys=150_000)
_BUCKETS = {"distributed_by": "id", "buckets": "4"}

WITH_HEAP_ROWS = ("h", "r", "l")
# About how many rows each table has.
SIZES = {"a": 2300, "b": 400, "c": 700, "d": 25, "e": 0, "g": 150, "h": 180, "r": 1900, "l": 500}
BIG_SIZE = 140_000


def create(twin: Twin, *, big: bool = False) -> str:
    """Returns the statements that doric's side ran, to show beside a failure."""
    loader = _Loader(twin)
    loader.load_plain()
    loader.load_partitioned()
    if big:
        loader.load_big()
    return "\n".join(f"{statement};" for statement in loader.script)


def _insert(name: str, condition: str, source: Source = _SOURCE) -> str:
    return f"INSERT INTO {name} SELECT * FROM {source.name} WHERE {condition} ORDER BY arrival"


def _changes(name: str) -> list[str]:
    return [
        f"DELETE FROM {name} WHERE arrival % 13 = 5",
        f"UPDATE {name} SET tiny = -tiny, word = 'ab', price = price + 1 WHERE arrival % 17 = 3",
    ]


class _Loader:
    def __init__(self, twin: Twin) -> None:
        self._twin = twin
        self.script = ["-- The sources are made by randomized.sample.Source, from the seed."]
        _SOURCE.create(twin.heap)
        self._on_both(
            f"CREATE TABLE shape ({', '.join(column.definition for column in COLUMNS)})",
            f"CREATE TABLE reversed ({', '.join(column.definition for column in COLUMNS[::-1])})",
        )

    def load_plain(self) -> None:
        for name in "ade":
            self._create(Table("", name=name))
        self._create(replace(sample.table(Model.UNIQUE), name="b", other_options=_BUCKETS))
        self._create(replace(sample.table(Model.DUPLICATE), name="c"))
        self._create(replace(sample.table(Model.AGGREGATE), name="g"))
        self._on_both(
            "CREATE TABLE h (LIKE shape)",
            _insert("a", "arrival <= 2000"),
            _insert("a", "arrival > 6000 AND id <= 1000"),
            _insert("a", "arrival > 6000 AND id BETWEEN 1001 AND 2000"),
            *_changes("a"),
            _insert("b", "id <= 1200 AND id % 3 = 0 AND arrival <= 6000"),
            _insert("b", "id <= 1200 AND id % 3 = 0 AND arrival > 6000"),
            _insert("c", "id % 10 = 0"),
            *_changes("c"),
            _insert("d", "id <= 1200 AND id % 60 = 0"),
            _insert("g", "id <= 750 AND id % 5 = 0"),
            _insert("h", "id <= 1200 AND id % 8 = 4"),
        )
        self._on_doric("CALL doric.compact('c')")
        self._on_both("ANALYZE a, b, c, g, h")

    def load_partitioned(self) -> None:
        """The oracles are plain tables, so that they owe nothing to pruning."""
        self._twin.heap.run("CREATE TABLE r (LIKE shape)", "CREATE TABLE l (LIKE shape)")
        buckets = Table("", key="id", other_options=_BUCKETS).storage_clause
        self._on_doric(
            "CREATE TABLE r (LIKE shape) PARTITION BY RANGE (id) USING doric",
            "CREATE TABLE r_low PARTITION OF r FOR VALUES FROM (MINVALUE) TO (1000)",
            f"CREATE TABLE r_reversed (LIKE reversed) {buckets}",
            "ALTER TABLE r ATTACH PARTITION r_reversed FOR VALUES FROM (1000) TO (1200)",
            "CREATE TABLE r_heap PARTITION OF r FOR VALUES FROM (1200) TO (1300) USING heap",
            "CREATE TABLE r_nested PARTITION OF r FOR VALUES FROM (1300) TO (1500) "
            "PARTITION BY LIST (flag) USING doric",
            "CREATE TABLE r_flagged PARTITION OF r_nested FOR VALUES IN (true)",
            "CREATE TABLE r_unflagged PARTITION OF r_nested DEFAULT",
            "CREATE TABLE r_empty PARTITION OF r FOR VALUES FROM (9000) TO (MAXVALUE)",
            "CREATE TABLE r_default PARTITION OF r DEFAULT",
            f"CREATE TABLE l (LIKE shape) PARTITION BY LIST (tenant) {buckets}",
            "CREATE TABLE l_first PARTITION OF l FOR VALUES IN (1, 2)",
            "CREATE TABLE l_null PARTITION OF l FOR VALUES IN (3, NULL)",
            "CREATE TABLE l_heap (LIKE reversed) USING heap",
            "ALTER TABLE l ATTACH PARTITION l_heap FOR VALUES IN (4)",
            "CREATE TABLE l_reversed (LIKE reversed) USING doric",
            "ALTER TABLE l ATTACH PARTITION l_reversed FOR VALUES IN (5)",
            "CREATE TABLE l_default PARTITION OF l DEFAULT",
        )
        self._on_both(
            _insert("r", "id <= 1600"),
            *_changes("r"),
            _insert("l", "id <= 1700 AND id % 4 = 0"),
            *_changes("l"),
        )
        self._on_doric("CALL doric.compact('l_first')")
        self._on_both("ANALYZE r, l")

    def load_big(self) -> None:
        _BIG_SOURCE.create(self._twin.heap)
        self._create(Table("", key="id", name="big"))
        self._on_both(
            _insert("big", "arrival <= 140000", _BIG_SOURCE),
            _insert("big", "arrival BETWEEN 160001 AND 160300", _BIG_SOURCE),
            "DELETE FROM big WHERE id < 70000 AND id % 101 = 5",
            "UPDATE big SET tiny = -tiny, word = 'ab' WHERE id % 997 = 3",
            "ANALYZE big (id, arrival, tenant, tiny, i2, i4, i8, price, day, word, url)",
        )

    def _create(self, table: Table) -> None:
        table = replace(table, columns="LIKE shape")
        self._twin.create(table)
        self.script.append(table.create_doric)

    def _on_both(self, *statements: str) -> None:
        self._twin.run(*statements)
        self.script += statements

    def _on_doric(self, *statements: str) -> None:
        self._twin.doric.run(*statements)
        self.script += statements
