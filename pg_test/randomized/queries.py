"""Draws whole queries whose outcome is fixed, but for a stated latitude."""

import random
import re
from dataclasses import dataclass

from harness.outcome import Latitude
from randomized.expressions import Expression, Expressions, Parameter
from randomized.kinds import Kind
from randomized.rules import VALUE_KINDS

# Numbers and strings are what analytical queries mostly read.
_WEIGHTED_KINDS = [*VALUE_KINDS, Kind.SMALL, Kind.INT, Kind.INT, Kind.NUMERIC, Kind.TEXT, Kind.TEXT]
_MIN_MAX_KINDS = [kind for kind in _WEIGHTED_KINDS if kind not in (Kind.BOOL, Kind.UUID)]
_SUM_KINDS = [Kind.INT, Kind.SMALL, Kind.EXACT_FLOAT, Kind.NUMERIC]
_DIRECTIONS = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]


@dataclass(frozen=True)
class Query:
    sql: str  # With $n in place of each constant.
    parameters: list[Parameter]
    latitude: Latitude
    # Whether doric must do the query's grouping and aggregation itself.
    aggregated_by_doric: bool

    def draw_arguments(self, rng: random.Random) -> list[str]:
        return [parameter.draw(rng) for parameter in self.parameters]

    def bound_to(self, arguments: list[str]) -> str:
        return re.sub(r"\$(\d+)", lambda number: arguments[int(number[1]) - 1], self.sql)


def draw_query(rng: random.Random) -> Query:
    builder = _Builder(rng)
    shape = rng.choice(
        [builder.scan, builder.totals, builder.groups, builder.groups, builder.distinct]
    )
    return shape()


def _has_fixed_scale(expression: Expression) -> bool:
    """Whether it is a numeric column of at most 18 digits, which doric holds as integers."""
    found = expression.column and re.match(r"numeric\((\d+)", expression.column.type)
    return bool(found and int(found[1]) <= 18)


class _Builder:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._expressions = Expressions(rng)
        self._limited = rng.random() < 0.35
        # Under LIMIT, PostgreSQL does not say which rows' expressions it evaluates.
        self._may_fail = not self._limited and rng.random() < 0.6
        self._outputs: list[str] = []
        self._representatives: set[int] = set()
        self._aggregated_by_doric = True

    def scan(self) -> Query:
        for _ in range(self._rng.randint(1, 4)):
            self._outputs.append(self._value(self._rng.choice(_WEIGHTED_KINDS)).sql)
        self._outputs.append("arrival")
        self._aggregated_by_doric = False
        sort_keys = self._rng.randint(0, min(2, len(self._outputs) - 1))
        return self._finish("SELECT", order=[*range(1, sort_keys + 1), len(self._outputs)])

    def totals(self) -> Query:
        self._add_aggregates()
        return self._finish("SELECT", order=[1])

    def groups(self) -> Query:
        keys = self._add_keys()
        self._add_aggregates()
        clauses = f"GROUP BY {', '.join(map(str, keys))}"
        if self._rng.random() < 0.3:
            clauses += f" HAVING {self._having()}"
        order = [len(self._outputs), *keys] if self._rng.random() < 0.7 else keys
        return self._finish("SELECT", order, clauses)

    def distinct(self) -> Query:
        return self._finish("SELECT DISTINCT", order=self._add_keys())

    def _finish(self, select: str, order: list[int], clauses: str = "") -> Query:
        """`order` lists the outputs that put the rows in a total order."""
        sql = f"{select} {', '.join(self._outputs)} FROM t {self._where()} {clauses}"
        ordered = self._limited or self._rng.random() < 0.1
        if ordered:
            sql += " ORDER BY " + ", ".join(f"{n} {self._rng.choice(_DIRECTIONS)}" for n in order)
        if self._limited:
            sql += f" LIMIT {self._rng.choice([1, 10, 10, 100, 3000])}"
            sql += self._rng.choice(["", "", "", " OFFSET 3", " OFFSET 1100"])
        latitude = Latitude(
            ordered, frozenset(self._representatives), frozenset(self._expressions.errors)
        )
        return Query(sql, self._expressions.parameters, latitude, self._aggregated_by_doric)

    def _value(self, kind: Kind) -> Expression:
        depth = self._rng.choice([0, 0, 0, 1, 1, 2])
        return self._expressions.draw(kind, depth, may_fail=self._may_fail)

    def _condition(self, *, may_fail: bool = False) -> str:
        depth = self._rng.choice([1, 1, 2, 2, 3])
        return self._expressions.draw(Kind.BOOL, depth, may_fail=may_fail).sql

    def _where(self) -> str:
        if self._may_fail and self._rng.random() < 0.25:
            # Alone, because conjuncts may be evaluated in any order.
            return f"WHERE {self._condition(may_fail=True)}"
        conjuncts = [self._condition() for _ in range(self._rng.choice([0, 1, 1, 1, 2]))]
        return f"WHERE {' AND '.join(conjuncts)}" if conjuncts else ""

    def _add_representative(self, sql: str, source: Expression) -> None:
        if not _has_fixed_scale(source):
            self._representatives.add(len(self._outputs))
        self._outputs.append(sql)

    def _add_keys(self) -> list[int]:
        for _ in range(self._rng.choice([1, 1, 2, 3])):
            key = self._value(self._rng.choice(_WEIGHTED_KINDS))
            self._add_representative(key.sql, key)
        return list(range(1, len(self._outputs) + 1))

    def _add_aggregates(self) -> None:
        adders = [self._add_count, self._add_sum, self._add_extreme] * 4
        adders += [self._add_distinct, self._add_distinct, self._add_logical, self._add_foreign]
        for _ in range(self._rng.randint(1, 4)):
            self._rng.choice(adders)()

    def _call(self, function: str, argument: str) -> str:
        condition = f" FILTER (WHERE {self._condition()})" if self._rng.random() < 0.2 else ""
        return f"{function}({argument}){condition}"

    def _add_count(self) -> None:
        counts_rows = self._rng.random() < 0.6
        argument = "*" if counts_rows else self._value(self._rng.choice(VALUE_KINDS)).sql
        self._outputs.append(self._call("count", argument))

    def _add_sum(self) -> None:
        argument = self._value(self._rng.choice(_SUM_KINDS))
        self._outputs.append(self._call(self._rng.choice(["sum", "avg"]), argument.sql))

    def _add_extreme(self) -> None:
        argument = self._value(self._rng.choice(_MIN_MAX_KINDS))
        call = self._call(self._rng.choice(["min", "max"]), argument.sql)
        self._add_representative(call, argument)

    def _add_distinct(self) -> None:
        function = self._rng.choice(["count", "count", "count", "sum", "avg"])
        kind = self._rng.choice(_WEIGHTED_KINDS) if function == "count" else Kind.INT
        self._outputs.append(self._call(function, f"DISTINCT {self._value(kind).sql}"))

    def _add_logical(self) -> None:
        function = self._rng.choice(["bool_and", "bool_or"])
        self._outputs.append(self._call(function, self._value(Kind.BOOL).sql))

    def _add_foreign(self) -> None:
        """An aggregate that PostgreSQL computes above doric's scan."""
        self._aggregated_by_doric = False
        function = self._rng.choice(["bit_or", "bit_xor"])
        self._outputs.append(self._call(function, self._value(Kind.INT).sql))

    def _having(self) -> str:
        column = self._expressions.draw(Kind.INT, depth=0).sql
        aggregate = self._rng.choice(["count(*)", f"sum({column})", f"max({column})"])
        operator = self._rng.choice([">", "<>", "<="])
        return f"{aggregate} {operator} {self._expressions.constant(Kind.SMALL)}"
