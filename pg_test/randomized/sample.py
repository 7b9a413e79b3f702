"""The table that random queries read, and the seeded rows it is loaded from."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.seed import seeded
from harness.session import Session
from harness.table import Model, Table
from randomized.kinds import CODES, URL_STEM, WORDS, Kind

ICU = "en-x-icu"


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    kind: Kind
    # SQL for an ordinary value. It may use id, arrival and keys (the number of distinct ids).
    value: str
    extremes: Sequence[str] = ()
    null_share: float = 0.05
    collation: str = ""
    aggregate: str = "replace"

    @property
    def definition(self) -> str:
        collate = f' COLLATE "{self.collation}"' if self.collation else ""
        return f"{self.name} {self.type}{collate}"

    @property
    def generator(self) -> str:
        # Only low ids get extremes, so that some segments need wide encodings and others do not.
        extreme = f"WHEN id <= keys / 5 AND random() < 0.02 THEN {_one_of(self.extremes)}"
        return f"""CASE WHEN random() < {self.null_share} THEN NULL
                   {f"{extreme}::{self.type}" if self.extremes else ""}
                   ELSE ({self.value})::{self.type} END"""


def _between(low: int, high: int) -> str:
    return f"({low} + floor(random() * {high - low + 1})::int8)"


def _one_of(values: Sequence[str]) -> str:
    array = ", ".join(f"'{value}'" for value in values)
    return f"(ARRAY[{array}]::text[])[{_between(1, len(values))}]"


def _limits(bits: int) -> list[str]:
    return [str(-(2 ** (bits - 1))), str(2 ** (bits - 1) - 1), "0", "-1"]


_QUARTERS = f"{_between(-100, 100)} / 4.0"
_SPECIAL_FLOATS = ["NaN", "Infinity", "-Infinity", "-0", "0"]
_SPECIAL_TIMES = ["infinity", "-infinity", "0044-03-15 BC", "1969-12-31 23:59:59.5", "9999-12-31"]
_MOMENT = f"timestamp '2024-01-01' + {_between(0, 366 * 86400 * 2)} * interval '0.5 s'"

COLUMNS = [
    Column("id", "int8", Kind.INT, "id", null_share=0),
    # Unique in every model, so it breaks ties.
    Column("arrival", "int4", Kind.INT, "arrival", null_share=0),
    Column("tenant", "int2", Kind.SMALL, "nullif(id % 7, 0)", null_share=0),
    Column("tiny", "int2", Kind.SMALL, _between(-5, 5), aggregate="sum"),
    Column("constant", "int4", Kind.SMALL, "42", null_share=0, aggregate="max"),
    Column("sparse", "int4", Kind.SMALL, _between(0, 99), null_share=0.97, aggregate="sum"),
    Column("flag", "bool", Kind.BOOL, "random() < 0.3", aggregate="replace_if_not_null"),
    Column("i2", "int2", Kind.INT, _between(-150, 150), _limits(16), aggregate="min"),
    Column("i4", "int4", Kind.INT, _between(-40_000, 40_000), _limits(32), aggregate="max"),
    Column("i8", "int8", Kind.INT, _between(0, 2**33), _limits(64)),
    Column("f4", "float4", Kind.EXACT_FLOAT, _QUARTERS, _SPECIAL_FLOATS),
    Column("f8", "float8", Kind.EXACT_FLOAT, _QUARTERS, ["-0"], aggregate="sum"),
    Column(
        "noise", "float8", Kind.FLOAT, "tan(random() * 3)", [*_SPECIAL_FLOATS, "1e308", "5e-324"]
    ),
    Column(
        "price", "numeric(12,2)", Kind.NUMERIC, "random() * 500 - 100", ["NaN"], aggregate="sum"
    ),
    Column("wide", "numeric(30,6)", Kind.NUMERIC, "random() * 1e9", ["9" * 24, "-" + "9" * 24]),
    Column(
        "ratio",
        "numeric",
        Kind.NUMERIC,
        f"round({_QUARTERS}, {_between(0, 3)}::int)",
        ["NaN", "Infinity", "-Infinity", "1e40", "1e-25"],
    ),
    Column("day", "date", Kind.DATE, "date '2024-01-01' + (id * 366 / keys)::int", _SPECIAL_TIMES),
    Column("ts", "timestamp", Kind.TIMESTAMP, _MOMENT, _SPECIAL_TIMES, aggregate="min"),
    Column("tstz", "timestamptz", Kind.TIMESTAMPTZ, _MOMENT, _SPECIAL_TIMES, aggregate="max"),
    Column("word", "text", Kind.TEXT, _one_of(WORDS), aggregate="max"),
    Column("url", "varchar(80)", Kind.TEXT, f"'{URL_STEM}' || {_between(0, 99_999)}", WORDS),
    Column("absent", "text", Kind.TEXT, "NULL", aggregate="replace_if_not_null"),
    Column("c_word", "text", Kind.TEXT, f"{_one_of(WORDS)} || {_one_of(WORDS)}", collation="C"),
    Column("icu_word", "text", Kind.TEXT, _one_of(WORDS), collation=ICU, aggregate="min"),
    Column("code", "char(6)", Kind.CHAR, _one_of(CODES)),
    Column("uid", "uuid", Kind.UUID, f"md5({_between(1, 2000)}::text)"),
]

_KEYS = {Model.DUPLICATE: "word, day", Model.UNIQUE: "id", Model.AGGREGATE: "tenant, id"}


def table(model: Model) -> Table:
    key = _KEYS[model]
    aggregates = {c.name: c.aggregate for c in COLUMNS if c.name not in key.split(", ")}
    return Table(", ".join(column.definition for column in COLUMNS), model, key, aggregates)


@dataclass(frozen=True)
class Source:
    """A heap table of rows in order of arrival: one for each key, then revisions of random keys."""

    keys: int

    @property
    def name(self) -> str:
        return f"public.source_{self.keys}"

    @property
    def arrivals(self) -> int:
        return self.keys + self.keys // 4

    def create(self, session: Session) -> None:
        values = ", ".join(f"{column.generator} AS {column.name}" for column in COLUMNS)
        session.run(
            f"SELECT setseed({seeded('source').random()})",
            f"""CREATE UNLOGGED TABLE IF NOT EXISTS {self.name} AS SELECT {values}
                FROM (SELECT arrival, {self.keys} AS keys,
                             CASE WHEN arrival <= {self.keys} THEN arrival
                                  ELSE {_between(1, self.keys)} END AS id
                      FROM generate_series(1, {self.arrivals}) arrival)""",
        )

    def insert(self, after: int, up_to: int) -> str:
        return f"""INSERT INTO t SELECT * FROM {self.name}
                   WHERE arrival > {after} AND arrival <= {up_to} ORDER BY arrival"""

    def small_inserts(self, after: int, up_to: int) -> list[str]:
        step = 400
        return [self.insert(n, min(n + step, up_to)) for n in range(after, up_to, step)]

    def revisions(self) -> list[str]:
        """Supersedes rows both from a bulk statement and from small ones."""
        last_bulk = self.arrivals - 450
        return [self.insert(self.keys, last_bulk), *self.small_inserts(last_bulk, self.arrivals)]
