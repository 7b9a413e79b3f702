"""A small table with one of each kind of doric's indexes, for tests of their upkeep."""

from dataclasses import dataclass

from harness.cases import assert_gains, assert_picks
from harness.inspection import assert_sound
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin

COLUMNS = "k int, ticket int, token text, url text, city int, shop int, pv bigint, peak int"
_REPLACED = dict.fromkeys(["ticket", "token", "url", "city", "shop"], "replace")


@dataclass(frozen=True)
class Index:
    kind: str
    definition: str
    # Each has a place for the table. Only this index serves them.
    query: str
    # For a filter, which may be unable to skip anything when a row matches.
    vain_query: str = ""

    def create(self, table: str = "t", manner: str = "") -> str:
        return f"CREATE INDEX {manner} {table}_{self.kind} ON {table} USING {self.definition}"


INDEXES = {
    index.kind: index
    for index in (
        Index(
            "prefix", "doric_prefix (ticket)", "SELECT * FROM {} WHERE ticket BETWEEN 500 AND 540"
        ),
        Index(
            "bloom",
            "doric_bloom (token) WITH (fpp = 0.001)",
            "SELECT * FROM {} WHERE token IN (md5('5'), md5('1001'), md5('4003'), md5('6000'))",
            "SELECT * FROM {} WHERE token = md5('absent')",
        ),
        Index(
            "ngram",
            "doric_bloom (url) WITH (ngram = 3)",
            "SELECT * FROM {} WHERE url LIKE '%zebra%'",
            "SELECT * FROM {} WHERE url LIKE '%giraffe%'",
        ),
        Index(
            "rollup",
            "doric_rollup (city) INCLUDE (pv, peak) WITH (aggregates = 'sum(pv), max(peak)')",
            "SELECT city, count(*), count(pv), sum(pv), max(peak) FROM {} GROUP BY city",
        ),
        Index(
            "copy",
            "doric_rollup (shop) INCLUDE (token, pv)",
            "SELECT token, pv FROM {} WHERE shop = 7",
        ),
    )
}


def table(model: Model, name: str = "t") -> Table:
    return Table(COLUMNS, model, "k", {**_REPLACED, "pv": "sum", "peak": "max"}, name=name)


def insert(first: int, last: int, name: str = "t") -> str:
    """One row per key. Ranges that overlap give a key different values."""
    return f"""INSERT INTO {name} (k, ticket, token, url, city, shop, pv, peak)
               SELECT k, n * 7919 % 10007, md5(k::text),
                      CASE WHEN k % 999 = 5 THEN '/zoo/zebra/' ELSE '/page/' END || n % 50,
                      nullif(n % 20, 19), n % 101, nullif(n % 13, 0), n
               FROM generate_series({first}, {last}) k, LATERAL (SELECT k + {first} AS n)"""


def changes(name: str = "t") -> list[str]:
    """Moves rows into and out of each query's answer, in small and in bulk statements."""
    return [
        f"UPDATE {name} SET pv = pv + 1, shop = (shop + 1) % 101 WHERE k BETWEEN 900 AND 2100",
        f"DELETE FROM {name} WHERE city = 3 OR token = md5('1001')",
        f"UPDATE {name} SET ticket = 510, token = md5('5'), url = 'a zebra', city = 77, shop = 7"
        " WHERE k IN (8, 1500, 3003)",
        f"UPDATE {name} SET ticket = -ticket, peak = NULL WHERE ticket BETWEEN 500 AND 505",
        f"DELETE FROM {name} WHERE peak = (SELECT max(peak) FROM {name})",
        insert(3, 8, name),
    ]


def create_indexes(session: Session, name: str = "t", manner: str = "") -> None:
    session.run(*(index.create(name, manner) for index in INDEXES.values()))


def create(twin: Twin, definition: Table, *, indexed: bool = True) -> None:
    """Leaves two segments and a small run and, in a keyed table, superseded rows in the first."""
    name = definition.name
    twin.create(definition)
    if indexed:
        create_indexes(twin.doric, name)
    twin.run(insert(1, 2100, name), insert(2000, 4000, name), insert(4001, 4010, name))


def definitions(session: Session, name: str = "t") -> list[str]:
    return session.column(
        f"""SELECT pg_get_indexdef(indexrelid) FROM pg_index
            WHERE indrelid = '{name}'::regclass ORDER BY 1"""
    )


def assert_same_answers(twin: Twin, name: str = "t") -> None:
    for index in INDEXES.values():
        twin.assert_same(index.query.format(name))


def assert_exact(twin: Twin, name: str = "t") -> None:
    """Each index is picked, and its query has heap's answer."""
    for kind, index in INDEXES.items():
        assert_picks(twin.doric, index.query.format(name), f"{name}_{kind}")
    assert_same_answers(twin, name)
    assert_sound(twin.doric, name)


def assert_useful(twin: Twin, name: str = "t") -> None:
    """Each index also saves work. The table needs a segment without deleted rows."""
    assert_exact(twin, name)
    for kind, index in INDEXES.items():
        assert_gains(twin.doric, (index.vain_query or index.query).format(name), f"{name}_{kind}")


def assert_maintained(twin: Twin, name: str = "t") -> None:
    """The indexes are exact now, and follow further writes."""
    assert_exact(twin, name)
    twin.run(*changes(name), insert(5000, 7000, name))
    assert_useful(twin, name)
