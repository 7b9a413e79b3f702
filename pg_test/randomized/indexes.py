"""Draws prefix indexes, bloom indexes and rollups of the sample table, and queries for them."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass

from harness.outcome import ANY_ORDER, Latitude
from harness.session import Session
from randomized.expressions import Expressions, Parameter
from randomized.kinds import CONSTANTS, Kind
from randomized.sample import COLUMNS, Source

KINDS = ["prefix", "bloom", "ngram", "rollup", "copy"]

_KIND_OF = {column.name: column.kind for column in COLUMNS}
_FEW_VALUES = ["tenant", "tiny", "sparse", "flag", "f8", "word", "icu_word", "code", "absent"]
_MANY_VALUES = ["i2", "i4", "i8", "f4", "noise", "price", "ts", "tstz", "url", "c_word", "uid"]
_SUMMED = ["tiny", "sparse", "i2", "i4", "i8", "f4", "f8", "price", "wide", "ratio"]
_ORDERED = [*_SUMMED, "noise", "day", "ts", "tstz", "word", "url", "icu_word", "code"]
# Equal values of these can differ in their text.
_LOOSE = ["f4", "f8", "noise", "ratio"]
_COARSER_THAN_DAYS = ["ts::date", "date_trunc('month', ts)", "extract(year FROM ts)"]
# Each key that is an expression, and what a query can group by.
_EXPRESSIONS = {
    "date_trunc('day', ts)": ["date_trunc('day', ts)", *_COARSER_THAN_DAYS],
    "(ts::date)": _COARSER_THAN_DAYS,
    "(i4 % 10)": ["i4 % 10"],
}

Question = tuple[str, Latitude]


@dataclass(frozen=True)
class Index:
    name: str
    kind: str
    definition: str
    # Draws a query that it is likely to serve.
    ask: Callable[[], Question]

    @property
    def create(self) -> str:
        return f"CREATE INDEX {self.name} ON t USING {self.definition}"


class Indexes:
    def __init__(self, rng: random.Random, session: Session, source: Source) -> None:
        self._rng = rng
        self._numbers = itertools.count(1)
        # Each column's literals, in order.
        self._values = {
            name: session.column(
                f"""SELECT quote_literal({name}) FROM {source.name}
                    WHERE {name} IS NOT NULL GROUP BY {name} ORDER BY {name}"""
            )
            or ["'none'"]
            for name in (*_FEW_VALUES, *_MANY_VALUES)
        }

    def draw(self, kind: str) -> Index:
        makers = [self._prefix, self._bloom, self._ngram, self._rollup, self._copy]
        definition, ask = makers[KINDS.index(kind)]()
        return Index(f"{kind}_{next(self._numbers)}", kind, definition, ask)

    def _prefix(self) -> tuple[str, Callable[[], Question]]:
        key = self._sort_key()
        return f"doric_prefix ({', '.join(key)})", lambda: self._reading(self._on_key(key))

    def _bloom(self) -> tuple[str, Callable[[], Question]]:
        name = self._rng.choice(_MANY_VALUES * 3 + _FEW_VALUES)
        options = self._rng.choice(["", "", "WITH (fpp = 0.3)", "WITH (fpp = 0.0001)"])

        def ask() -> Question:
            if self._rng.random() < 0.2:
                keys = f"SELECT {name} FROM t WHERE id % 1000 = {self._rng.randrange(1000)}"
                return self._reading(f"{name} IN ({keys})")
            return self._reading(self._equality(name))

        return f"doric_bloom ({name}) {options}", ask

    def _ngram(self) -> tuple[str, Callable[[], Question]]:
        rng = self._rng
        name = rng.choice(["url", "url", "c_word", "icu_word"])
        size = rng.choice([2, 3, 4, 8]) if name == "url" else 2

        def ask() -> Question:
            text = rng.choice(self._values[name])[1:-1]
            length = rng.randint(size, size + 4)
            piece = rng.choice(
                [text[-length:], text[-length:], text[:length], f"{text[-length:]}q"]
            )
            if rng.random() < 0.2:
                at = rng.randrange(len(piece) + 1)
                piece = f"{piece[:at]}{rng.choice('%_')}{piece[at + 1 :]}"
            test = rng.choice([f"LIKE '%{piece}%'", f"ILIKE '%{piece.swapcase()}%'"])
            return self._reading(f"{name} {test}")

        return f"doric_bloom ({name}) WITH (ngram = {size})", ask

    def _copy(self) -> tuple[str, Callable[[], Question]]:
        key = self._sort_key()
        included = self._some([name for name in _KIND_OF if name not in key], 3)

        def ask() -> Question:
            outputs = ", ".join(self._some(key + included, 3))
            return f"SELECT {outputs} FROM t WHERE {self._on_key(key)}", ANY_ORDER

        return f"doric_rollup ({', '.join(key)}) INCLUDE ({', '.join(included)})", ask

    def _rollup(self) -> tuple[str, Callable[[], Question]]:
        rng = self._rng
        key = self._some(_FEW_VALUES, 2)
        if rng.random() < 0.35:
            key[0] = rng.choice(list(_EXPRESSIONS))
        choices = {"sum": _SUMMED, "min": _ORDERED, "max": _ORDERED, "count": list(_KIND_OF)}
        functions = rng.choices(list(choices), [4, 1, 1, 1], k=rng.choice([0, 1, 2, 3, 4]))
        drawn = ((function, rng.choice(choices[function])) for function in functions)
        stored = sorted({(function, name) for function, name in drawn if name not in key})
        included = ", ".join(dict.fromkeys(name for _, name in stored))
        calls = ", ".join(f"{function}({name})" for function, name in stored) or "count(*)"
        definition = f"doric_rollup ({', '.join(key)}) {f'INCLUDE ({included})' if stored else ''}"
        return f"{definition} WITH (aggregates = '{calls}')", lambda: self._grouping(key, stored)

    def _grouping(self, key: list[str], stored: list[tuple[str, str]]) -> Question:
        rng = self._rng
        columns = [name for name in key if name not in _EXPRESSIONS]
        groups = [rng.choice(_EXPRESSIONS.get(part, [part])) for part in key if rng.random() < 0.7]
        calls = ["count(*)"]
        for function, name in stored:
            calls += [f"{function}({name})"] * 3 + [f"count({name})"]
            calls += [f"avg({name})"] * (function == "sum")
        for name in columns:
            calls += [f"count({name})", f"count(DISTINCT {name})"]
            calls += [f"{f}({name})" for f in ("sum", "avg", "max") if _KIND_OF[name] is Kind.SMALL]
        calls = self._some(calls, 4)

        conditions = [self._condition(name) for name in columns if rng.random() < 0.3]
        if any("ts" in part for part in key) and rng.random() < 0.4:
            time = rng.choice(["00:00", "00:00", "12:00"])
            conditions.append(f"ts {rng.choice(['>=', '<'])} '2024-0{rng.randint(1, 9)}-10 {time}'")
        if rng.random() < 0.1:
            conditions.append(self._any_condition())
        if columns and rng.random() < 0.2:
            calls[-1] += f" FILTER (WHERE {self._condition(rng.choice(columns))})"
        source = "t"
        if columns and rng.random() < 0.25:
            name = rng.choice(columns)
            few = f"SELECT {name} AS joined, id AS weight FROM t WHERE id % 1000 = 7 OFFSET 0"
            source += f" {rng.choice(['', 'LEFT', 'RIGHT'])} JOIN ({few}) d ON joined = {name}"
            calls.append("sum(weight)")

        outputs = [*groups, *calls]
        sql = (
            f"SELECT {', '.join(outputs)} FROM {source} WHERE {' AND '.join(conditions) or 'true'}"
        )
        if groups:
            sql += f" GROUP BY {rng.choice(['', '', '', 'ROLLUP'])} ({', '.join(groups)})"
        loose = tuple(form.format(n) for n in _LOOSE for form in ("{}", "min({})", "max({})"))
        representatives = (n for n, output in enumerate(outputs) if output.startswith(loose))
        return sql, Latitude(representatives=frozenset(representatives))

    def _sort_key(self) -> list[str]:
        leading = self._rng.sample(_FEW_VALUES, self._rng.choice([0, 0, 1, 2]))
        return leading + self._some(_MANY_VALUES, 2)

    def _on_key(self, key: list[str]) -> str:
        *equal, last = key[: self._rng.randint(1, len(key))]
        return " AND ".join([*map(self._equality, equal), self._condition(last)])

    def _reading(self, condition: str) -> Question:
        if self._rng.random() < 0.25:
            condition += f" {self._rng.choice(['AND', 'AND', 'OR'])} {self._any_condition()}"
        outputs = self._rng.choice(
            ["count(*), sum(arrival)", ", ".join(["arrival", *self._some(list(_KIND_OF), 3)])]
        )
        return f"SELECT {outputs} FROM t WHERE {condition}", ANY_ORDER

    def _condition(self, name: str) -> str:
        rng, values = self._rng, self._values[name]
        at = rng.randrange(len(values))
        near = values[min(at + rng.randint(0, len(values) // 50 + 1), len(values) - 1)]
        tests = [
            f"BETWEEN {values[at]} AND {near}",
            f"> {values[at]} AND {name} < {near}",
            f"{rng.choice(['<', '<=', '>', '>=', '<>'])} {self._constant(name)}",
            rng.choice(["IS NULL", "IS NULL", "IS NOT NULL"]),
        ]
        if _KIND_OF[name] in (Kind.TEXT, Kind.CHAR):
            text = values[at][1:-1]
            tests += [f"LIKE '{text[: max(1, len(text) - rng.randrange(3))]}%'"] * 2
        return self._equality(name) if rng.random() < 0.35 else f"{name} {rng.choice(tests)}"

    def _equality(self, name: str) -> str:
        if self._rng.random() < 0.7:
            return f"{name} = {self._constant(name)}"
        return f"{name} IN ({', '.join(self._constant(name) for _ in range(3))})"

    def _constant(self, name: str) -> str:
        """One of the column's values, or a constant that may be of another type."""
        if self._rng.random() < 0.8:
            return str(self._rng.choice(self._values[name]))
        kind = _KIND_OF[name]
        return Parameter(kind, self._rng.choice(list(CONSTANTS[kind]))).draw(self._rng)

    def _any_condition(self) -> str:
        expressions = Expressions(self._rng)
        sql = expressions.draw(Kind.BOOL, depth=1).sql
        for number, parameter in reversed(list(enumerate(expressions.parameters, start=1))):
            sql = sql.replace(f"${number}", parameter.draw(self._rng))
        return sql

    def _some(self, choices: list[str], most: int) -> list[str]:
        return self._rng.sample(choices, self._rng.randint(1, min(most, len(choices))))
