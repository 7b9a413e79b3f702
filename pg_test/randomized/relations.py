"""Draws FROM clauses over the related tables, and the expressions that read them.

Nothing drawn here can fail, because the plan decides which rows an expression meets. Each relation
carries an estimate of its rows, by which joins are kept from exploding.
"""

import itertools
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from randomized.expressions import Expression, Expressions
from randomized.kinds import Kind
from randomized.sample import COLUMNS, ICU, Column

_COLUMNS = {column.name: column for column in COLUMNS if column.collation != ICU}
_NARROWER = {Kind.INT: Kind.SMALL, Kind.FLOAT: Kind.EXACT_FLOAT}
_JOIN_KINDS = ["JOIN"] * 4 + ["LEFT JOIN"] * 3 + ["RIGHT JOIN", "FULL JOIN"]

# Equal values of these columns are spelled alike, so any of them may stand for its group.
EXACT_KEYS = ["id", "tenant", "tiny", "i2", "sparse", "flag", "price", "day", "word", "code"]


@dataclass(frozen=True)
class Relation:
    sql: str
    # Named as a query would name them. Every relation but a grouped one has id and arrival.
    columns: Sequence[Column]
    rows: float
    # Expressions that together tell its rows apart.
    identity: Sequence[str] = ()

    def named(self, *names: str) -> list[Column]:
        return [column for column in self.columns if column.name.partition(".")[2] in names]

    def beside(self, other: "Relation") -> "Relation":
        """Their cross join."""
        return Relation(
            f"({self.sql} CROSS JOIN {other.sql})",
            [*self.columns, *other.columns],
            self.rows * other.rows,
            [*self.identity, *other.identity],
        )


@dataclass(frozen=True)
class Key:
    """Two expressions, each of one column in braces, that may be equal."""

    left: str
    right: str
    # One pair of rows in about this many matches. None is for a key that is nearly unique.
    spread: int | None = None


def _alike(name: str, spread: int | None = None) -> Key:
    return Key(f"{{{name}}}", f"{{{name}}}", spread)


_KEYS = [
    *[_alike("id")] * 6,
    *map(_alike, ["arrival", "i4", "i8", "price", "wide", "noise", "ts", "url", "uid"]),
    Key("{id}", "{arrival}"),
    Key("{id}", "{i2}", 1000),
    Key("{i2}", "{i4}", 5000),
    Key("{id} + 60", "{id}"),
    Key("{id} / 2", "{arrival}"),
    Key("{id}::numeric", "{arrival}"),
    Key("{price}", "{price}::numeric(15,4)"),
    Key("{ts}", "{ts}::timestamptz"),
    _alike("sparse", 1000),
    _alike("i2", 250),
    _alike("f8", 200),
    _alike("c_word", 100),
    _alike("ratio", 100),
    _alike("day", 40),
    _alike("word", 12),
    _alike("tiny", 10),
    _alike("code", 7),
    _alike("tenant", 6),
    _alike("flag", 2),
    Key("{f4}", "{f8}", 200),
    Key("{f8}", "{tiny}", 200),
    Key("{ratio}", "{tiny}", 80),
    Key("round({price})", "{i2}", 400),
    Key("round({price}, 1)", "{ratio}", 1000),
    Key("{day}", "{ts}::date", 300),
    Key("{word}", "{code}", 20),
    Key("{word}", "{url}", 1000),
    Key("lower({word})", "{word}", 12),
    Key("{tenant}", "{tiny}", 10),
    Key("{id} % 100", "{i2}", 250),
    Key("coalesce({tiny}, 0)", "coalesce({tenant}, 0)", 8),
]
_KEYS += [Key(key.right, key.left, key.spread) for key in _KEYS]

# Conditions that keep a fair share of the rows, as the grammar's often do not.
_FILTERS = [
    "{id} < 700",
    "{id} BETWEEN 300 AND 1250",
    "{id} >= 1000",
    "{id} IN (60, 120, 300, 1020, 1200, 1500)",
    "{id} % 3 = 0",
    "{tenant} IN (1, 4, 5)",
    "{tenant} <> 2",
    "({tenant} IS NULL OR {tenant} > 3)",
    "{tiny} > 0",
    "coalesce({tiny}, 1) > 0",
    "{flag} IS NOT TRUE",
    "{i2} < 50",
    "{price} > 100",
    "{day} < '2024-02-15'",
    "{word} LIKE 'a%'",
    "{word} IS DISTINCT FROM 'ab'",
]
_COMPARED = ["id", "tiny", "tenant", "i2", "i4", "price", "f8", "day", "word"]
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Scoped(Expressions):
    """The grammar's expressions, over the columns of a given relation."""

    def over(self, relation: Relation, kind: Kind, depth: int) -> Expression:
        self._columns = list(relation.columns)
        return self.draw(kind, depth)

    def _column(self, kind: Kind) -> Expression:
        if any(column.kind in (kind, _NARROWER.get(kind)) for column in self._columns):
            return super()._column(kind)
        return Expression(self.constant(kind))


class Relations:
    def __init__(self, rng: random.Random, sizes: Mapping[str, int]) -> None:
        self._rng = rng
        self._sizes = sizes
        self._aliases = (f"t{n}" for n in itertools.count(1))
        self.expressions = Scoped(rng)

    def table(self, most_rows: float) -> Relation:
        """Any but the empty table is likely, and the largest that fit are the likeliest."""
        names = [name for name, rows in self._sizes.items() if rows <= max(most_rows, 25)]
        weights = [0.15 + self._sizes[name] ** 0.3 for name in names]
        (name,) = self._rng.choices(names, weights)
        return self.named_table(name)

    def named_table(self, name: str) -> Relation:
        return self._aliased(name, _COLUMNS, self._sizes[name])

    def input(self, most_rows: float) -> Relation:
        if self._rng.random() < 0.7:
            return self.table(most_rows)
        derive = self._rng.choice(
            [self._padded, self._grouped, self._appended, self._distinct, self._first, self._listed]
        )
        return derive(self.table(most_rows))

    def joined(self, first: Relation, count: int, most_rows: float) -> Relation:
        """Joins further inputs to the first, until there are `count`."""
        while count > 1:
            width = 2 if count > 2 and self._rng.random() < 0.25 else 1
            other = self.joined(self.input(most_rows), width, most_rows)
            sides = (first, other) if self._rng.random() < 0.8 else (other, first)
            first = self._join(*sides, most_rows)
            count -= width
        return first

    def key(self, left: Relation, right: Relation) -> tuple[str, str, int | None]:
        """An expression of each side, and their spread."""
        for key in self._rng.sample(_KEYS, len(_KEYS)):
            ours, theirs = self._fill(key.left, left), self._fill(key.right, right)
            if ours and theirs:
                return ours, theirs, key.spread
        raise AssertionError(f"no key joins {left.sql} and {right.sql}")

    def comparison(self, left: Relation, right: Relation) -> str:
        """A condition on both sides that no hash table can answer."""
        names = [name for name in _COMPARED if left.named(name) and right.named(name)]
        if not names or self._rng.random() < 0.2:
            return f"({self.condition(left)} OR {self.condition(right)})"
        name = self._rng.choice(names)
        operator = self._rng.choice(["<", "<=", ">", ">=", "<>", "IS DISTINCT FROM"])
        return f"{self.column(left, name).name} {operator} {self.column(right, name).name}"

    def condition(self, relation: Relation) -> str:
        if self._rng.random() < 0.75 and (
            plain := self._fill(self._rng.choice(_FILTERS), relation)
        ):
            return plain
        return self.expressions.over(relation, Kind.BOOL, self._rng.choice([1, 1, 2])).sql

    def where(self, relation: Relation, *conditions: str) -> str:
        drawn = [self.condition(relation) for _ in range(self._rng.choice([0, 0, 0, 1, 1, 2]))]
        return f" WHERE {' AND '.join([*conditions, *drawn])}" if conditions or drawn else ""

    def column(self, relation: Relation, *names: str) -> Column:
        return self._rng.choice(relation.named(*names))

    def _join(self, left: Relation, right: Relation, most_rows: float) -> Relation:
        both = left.beside(right)
        kind = self._rng.choice(_JOIN_KINDS)
        larger = max(left.rows, right.rows)
        if both.rows <= most_rows * 2 and self._rng.random() < 0.3:
            if kind == "FULL JOIN":
                # PostgreSQL has no full join without an equality.
                return both
            conditions, rows = [self.comparison(left, right)], both.rows
        else:
            conditions, rows = self._equalities(left, right, max(most_rows, larger * 1.5))
            if self._rng.random() < 0.2:
                conditions.append(self.comparison(left, right))
            if self._rng.random() < 0.2:
                conditions.append(self.condition(self._rng.choice([left, right])))
        sql = f"({left.sql} {kind} {right.sql} ON {' AND '.join(conditions)})"
        return replace(both, sql=sql, rows=max(rows, larger))

    def _equalities(
        self, left: Relation, right: Relation, most_rows: float
    ) -> tuple[list[str], float]:
        """Each key picks its own tables of a side, which makes chains, stars and cycles."""
        count = self._rng.choice([1, 1, 1, 1, 2, 2, 3])
        while True:
            keys = [self.key(left, right) for _ in range(count)]
            # Keys may follow from one another, so only the best is trusted in full.
            spreads = sorted(spread or max(min(left.rows, right.rows), 1) for *_, spread in keys)
            rows = left.rows * right.rows / spreads[-1] / (2 if count > 1 else 1)
            if rows <= most_rows:
                return [f"{ours} = {theirs}" for ours, theirs, _ in keys], rows

    def _fill(self, template: str, relation: Relation) -> str | None:
        """None if the relation lacks the template's column."""
        name = _PLACEHOLDER.findall(template)[0]
        if not relation.named(name):
            return None
        return _PLACEHOLDER.sub(self.column(relation, name).name, template)

    def _aliased(self, sql: str, names: Iterable[str], rows: float) -> Relation:
        alias = next(self._aliases)
        columns = [replace(_COLUMNS[name], name=f"{alias}.{name}") for name in names]
        return Relation(f"{sql} {alias}", columns, rows, [f"{alias}.arrival"])

    def _select(self, outputs: Mapping[str, str], source: Relation, clauses: str = "") -> Relation:
        listed = ", ".join(f"{sql} AS {name}" for name, sql in outputs.items())
        sql = f"(SELECT {listed} FROM {source.sql}{self.where(source)}{clauses})"
        return self._aliased(sql, outputs, source.rows)

    def _padded(self, source: Relation) -> Relation:
        """Outputs that are never NULL, until an outer join makes them so."""
        outputs = {
            "id": "id",
            "arrival": "arrival",
            "constant": "7",
            "tiny": "coalesce(tiny, 0)",
            "word": "coalesce(word, 'a')",
            "flag": "sparse IS NULL",
            "i2": "CASE WHEN flag THEN i2 ELSE 1 END",
        }
        return self._select(outputs, source)

    def _grouped(self, source: Relation) -> Relation:
        keys = self._rng.sample(EXACT_KEYS, self._rng.choice([1, 1, 2]))
        outputs = {
            "id": "min(id)",
            "arrival": "min(arrival)",
            "i4": "count(*)",
            "i2": "max(i2)",
            "price": "sum(price)",
        }
        outputs |= {key: key for key in keys}
        return self._select(outputs, source, f" GROUP BY {', '.join(keys)}")

    def _appended(self, source: Relation) -> Relation:
        other = self.table(source.rows)
        shared = ["id", "tenant", "i2", "price", "day", "word"]
        sql = (
            f"(SELECT arrival, tiny, {', '.join(shared)} FROM {source.sql}{self.where(source)}"
            f" UNION ALL SELECT -arrival, 1, {', '.join(shared)} FROM {other.sql})"
        )
        return self._aliased(sql, ["arrival", "tiny", *shared], source.rows + other.rows)

    def _distinct(self, source: Relation) -> Relation:
        # A row's tenant follows from its id.
        rows = f"id, id AS arrival, tenant FROM {source.sql}{self.where(source)}"
        other = self.table(source.rows)
        sql = self._rng.choice(
            [
                f"(SELECT DISTINCT {rows})",
                f"(SELECT {rows} UNION SELECT id, id, tenant FROM {other.sql})",
            ]
        )
        return self._aliased(sql, ["id", "arrival", "tenant"], source.rows + other.rows)

    def _first(self, source: Relation) -> Relation:
        """A filter from outside must not be pushed beneath its LIMIT."""
        outputs = {name: name for name in ("arrival", *EXACT_KEYS)}
        order = f" ORDER BY {self._rng.choice(EXACT_KEYS)}, arrival LIMIT 200"
        return replace(self._select(outputs, source, order), rows=min(source.rows, 200))

    def _listed(self, _: Relation) -> Relation:
        if self._rng.random() < 0.5:
            series = "(SELECT id, id AS arrival FROM generate_series(0, 1200, 12) id)"
            return self._aliased(series, ["id", "arrival"], 100)
        rows = "(60, 60, 'a'), (60, 120, 'ab'), (NULL, 300, 'é'), (1020, 1020, NULL), (-1, 1, '')"
        values = f"(SELECT * FROM (VALUES {rows}) v (id, arrival, word))"
        return self._aliased(values, ["id", "arrival", "word"], 5)
