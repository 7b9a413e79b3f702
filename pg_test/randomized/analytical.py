"""Draws queries with joins, subqueries, grouping sets and windows over the related tables.

Their answers do not depend on the plan. ORDER BY lists every output, and a window function that
tells peers apart gets a total order.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from harness import plan
from harness.outcome import Latitude
from harness.sqlstate import CARDINALITY_VIOLATION
from randomized import related
from randomized.expressions import Expression
from randomized.kinds import Kind
from randomized.queries import Query
from randomized.relations import EXACT_KEYS, Relation, Relations
from randomized.rules import VALUE_KINDS
from randomized.sample import Column

_DIRECTIONS = ["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"]
_SORTABLE_KINDS: list[Kind] = [kind for kind in VALUE_KINDS if kind not in (Kind.BOOL, Kind.UUID)]
_SPELLED_VARIOUSLY = (Kind.FLOAT, Kind.EXACT_FLOAT, Kind.NUMERIC, Kind.CHAR)
# The most rows that a query returns, and the most pairs of rows that a subplan on heap compares.
_MOST_OUTPUT = 8_000
_MOST_PAIRS = 120_000

_RANKS = ["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]
_GROWING_FRAMES = ["", "", "RANGE BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"]
_SHRINKING_FRAMES = [
    "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "RANGE CURRENT ROW",
    "GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
]
_ROW_FRAMES = [
    "ROWS UNBOUNDED PRECEDING",
    "ROWS 3 PRECEDING",
    "ROWS CURRENT ROW",
    "ROWS BETWEEN 2 PRECEDING AND 2 FOLLOWING",
    "ROWS BETWEEN 5 PRECEDING AND 2 PRECEDING",
    "ROWS BETWEEN 1 FOLLOWING AND 4 FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
]
_RANGE_OFFSETS = {"id": "25", "i2": "3", "i8": "100000000", "price": "7.5", "day": "'2 days'"}


@dataclass(frozen=True)
class Drawn:
    query: Query
    # What its plan should have, unless PostgreSQL's planner finds the work needless.
    nodes: frozenset[str]
    # PostgreSQL runs a correlated subquery that reads heap rows.
    is_left_to_postgres: bool


def _is_spelled_variously(expression: Expression, kind: Kind) -> bool:
    fixed_scale = expression.column is not None and expression.column.type.startswith("numeric(")
    return kind in _SPELLED_VARIOUSLY and not fixed_scale


class Builder:
    """Makes one query. With `big`, that query reads the big table."""

    def __init__(self, rng: random.Random, *, big: bool = False) -> None:
        self._rng = rng
        self._big = big
        self._relations = Relations(rng, {**related.SIZES, "big": related.BIG_SIZE})
        self._most_rows = related.BIG_SIZE if big else 4_000
        self._outputs: list[str] = []
        # Outputs in which equal values may be spelled differently, and those in which that shows.
        self._various: set[int] = set()
        self._representatives: set[int] = set()
        self._errors: set[str] = set()
        self._nodes: set[str] = set()
        self._is_left_to_postgres = False

    def joins(self) -> Drawn:
        source = self._source(
            self._rng.choice([2, 2, 3] if self._big else [2, 2, 2, 3, 3, 4, 5, 6])
        )
        conditions = [self._semijoin(source)] if self._rng.random() < 0.2 else []
        body = source.sql + self._relations.where(source, *conditions)
        shape = self._rng.choice([self._list, self._list, self._total, self._group])
        return shape(source, body)

    def groupings(self) -> Drawn:
        source = self._source(self._rng.choice([1, 1, 2]))
        shape = self._rng.choice([self._group_by_sets] * 3 + [self._distinct, self._union])
        return shape(source, source.sql + self._relations.where(source))

    def subqueries(self) -> Drawn:
        self._most_rows = self._rng.choice([200, 700, 2500])
        source = self._source(self._rng.choice([1, 1, 1, 2]))
        place = self._rng.choice([self._in_where] * 3 + [self._in_outputs] * 2 + [self._in_having])
        return place(source)

    def windows(self) -> Drawn:
        source = self._source(self._rng.choice([1, 1, 2]))
        body = source.sql + self._relations.where(source)
        if self._rng.random() < 0.2:
            source = self._grouped(source)
            body += f" GROUP BY {', '.join(source.identity)}"
        self._nodes.add(plan.WINDOW)
        self._outputs += source.identity
        for _ in range(self._rng.choice([1, 1, 2, 3])):
            adders = [self._add_over_peers, self._add_over_rows, self._add_over_range]
            self._rng.choice(adders)(source)
        if source.rows <= _MOST_OUTPUT and self._rng.random() < 0.75:
            return self._finish(self._select(body), source.rows)
        self._outputs.append(f"row_number() OVER ({self._window(source, total=True)})")
        kept = "% 199 = 1" if self._big else self._rng.choice(["= 1", "<= 3", "< 40", "> 5"])
        sql = f"SELECT * FROM ({self._select(body)}) WHERE o{len(self._outputs)} {kept}"
        return self._finish(sql, min(source.rows, _MOST_OUTPUT))

    def _source(self, count: int) -> Relation:
        relations, most_rows = self._relations, self._most_rows
        first = relations.named_table("big") if self._big else relations.table(most_rows)
        if count > 1:
            self._nodes.add(plan.JOIN)
        return relations.joined(first, count, most_rows)

    def _select(self, body: str, select: str = "SELECT") -> str:
        outputs = ", ".join(f"{sql} AS o{n}" for n, sql in enumerate(self._outputs, 1))
        return f"{select} {outputs} FROM {body}"

    def _finish(self, sql: str, rows: float) -> Drawn:
        # Under LIMIT, PostgreSQL does not say which rows' expressions it evaluates.
        limited = not self._errors and (rows > _MOST_OUTPUT or self._rng.random() < 0.2)
        ordered = limited or self._rng.random() < 0.2
        if ordered:
            self._representatives |= self._various
            order = self._rng.sample(range(1, len(self._outputs) + 1), len(self._outputs))
            sql += " ORDER BY " + ", ".join(f"{n}{self._rng.choice(_DIRECTIONS)}" for n in order)
        if limited:
            sql += f" LIMIT {self._rng.choice([1, 10, 100, 3000])}"
            sql += self._rng.choice(["", "", "", " OFFSET 3"])
        latitude = Latitude(ordered, frozenset(self._representatives), frozenset(self._errors))
        parameters = self._relations.expressions.parameters
        query = Query(sql, parameters, latitude, plan.AGGREGATE in self._nodes)
        return Drawn(query, frozenset(self._nodes), self._is_left_to_postgres)

    def _value(self, source: Relation, kind: Kind) -> Expression:
        return self._relations.expressions.over(source, kind, self._rng.choice([0, 0, 0, 0, 1]))

    def _add(self, sql: str, *, various: bool = False, chosen: bool = False) -> None:
        """`chosen` is for an output that is one of several equal values."""
        if various:
            (self._representatives if chosen else self._various).add(len(self._outputs))
        self._outputs.append(sql)

    def _add_values(self, source: Relation, *, chosen: bool = False) -> None:
        for _ in range(self._rng.randint(1, 3)):
            kind = self._rng.choice([*VALUE_KINDS, Kind.INT, Kind.SMALL, Kind.TEXT])
            value = self._value(source, kind)
            self._add(value.sql, various=_is_spelled_variously(value, kind), chosen=chosen)

    def _keys(self, source: Relation, count: int) -> list[Column]:
        columns = source.named(*EXACT_KEYS)
        return self._rng.sample(columns, min(count, len(columns)))

    # The top of a query. `body` is all that follows FROM.

    def _list(self, source: Relation, body: str) -> Drawn:
        self._outputs += source.identity
        self._add_values(source)
        return self._finish(self._select(body), source.rows)

    def _total(self, source: Relation, body: str) -> Drawn:
        self._add_aggregates(source)
        return self._finish(self._select(body), 1)

    def _group(self, source: Relation, body: str) -> Drawn:
        self._add_values(source, chosen=True)
        body += f" GROUP BY {', '.join(str(n + 1) for n in range(len(self._outputs)))}"
        self._add_aggregates(source)
        if self._rng.random() < 0.2:
            body += " HAVING count(*) > 1"
        return self._finish(self._select(body), source.rows)

    def _group_by_sets(self, source: Relation, body: str) -> Drawn:
        keys = [key.name for key in self._keys(source, self._rng.randint(1, 2 if self._big else 3))]
        listed = ", ".join(keys)
        sets = [", ".join(self._rng.sample(keys, self._rng.randint(0, len(keys)))) for _ in "ab"]
        clause = self._rng.choice(
            [
                f"ROLLUP ({listed})",
                f"CUBE ({listed})",
                f"{keys[-1]}, ROLLUP ({listed})",
                f"GROUPING SETS (({listed}), ({sets[0]}), ({sets[1]}))",
            ]
        )
        self._outputs += [*keys, f"GROUPING({listed})"]
        self._add_aggregates(source)
        having = self._rng.choice(
            ["count(*) > 1", f"GROUPING({keys[0]}) = 0", f"{keys[-1]} IS NULL", *[""] * 5]
        )
        body += f" GROUP BY {clause}" + (f" HAVING {having}" if having else "")
        return self._finish(self._select(body), source.rows * 2)

    def _distinct(self, source: Relation, body: str) -> Drawn:
        self._nodes.add(plan.AGGREGATE)
        self._add_values(source, chosen=True)
        return self._finish(self._select(body, "SELECT DISTINCT"), source.rows)

    def _union(self, source: Relation, body: str) -> Drawn:
        other = self._relations.table(self._most_rows)
        keys = self._keys(source, self._rng.randint(1, 3))
        self._outputs += [key.name for key in keys]
        theirs = ", ".join(key.name.partition(".")[2] for key in keys)
        operator = self._rng.choice(["UNION", "UNION", "UNION ALL"])
        if operator == "UNION":
            self._nodes.add(plan.AGGREGATE)
        second = f"SELECT {theirs} FROM {other.sql}{self._relations.where(other)}"
        return self._finish(f"{self._select(body)} {operator} {second}", source.rows + other.rows)

    # Aggregates.

    def _add_aggregates(self, source: Relation) -> None:
        self._nodes.add(plan.AGGREGATE)
        self._add("count(*)")
        for _ in range(self._rng.randint(1, 3)):
            if self._rng.random() < 0.25:
                self._add(self._holistic(source))
                continue
            call, various = self._aggregate(source)
            if self._rng.random() < 0.15:
                call += f" FILTER (WHERE {self._relations.condition(source)})"
            self._add(call, various=various, chosen=call.startswith(("min", "max")))

    def _aggregate(self, source: Relation, *, invertible: bool = False) -> tuple[str, bool]:
        """A call, and whether its equal results may be spelled differently.

        PostgreSQL slides an invertible one along a window in linear time.
        """
        function = self._rng.choice(
            ["count", "sum", "sum", "avg"] + ["min", "max"] * (not invertible)
        )
        kinds = [Kind.INT, Kind.SMALL, Kind.NUMERIC]
        if function in ("count", "min", "max"):
            kinds = _SORTABLE_KINDS
        elif not invertible:
            kinds.append(Kind.EXACT_FLOAT)
        kind = self._rng.choice(kinds)
        sql = self._value(source, kind).sql
        if kind is Kind.EXACT_FLOAT:
            # A sum of many float4 values is no longer exact.
            sql += "::float8"
        elif kind is Kind.NUMERIC and self._rng.random() < 0.3:
            sql += f" * (1 - {self._value(source, kind).sql})"
        return f"{function}({sql})", function == "avg" or kind in _SPELLED_VARIOUSLY

    def _holistic(self, source: Relation) -> str:
        number = self._value(source, Kind.INT).sql
        small = self._value(source, Kind.SMALL).sql
        self._various.add(len(self._outputs))
        return self._rng.choice(
            [
                f"count(DISTINCT {self._value(source, self._rng.choice(VALUE_KINDS)).sql})",
                f"sum(DISTINCT {number})",
                f"stddev({number})",
                f"var_pop({small})",
                f"percentile_disc(0.9) WITHIN GROUP (ORDER BY {number})",
                f"percentile_cont(0.5) WITHIN GROUP (ORDER BY {small})",
                f"mode() WITHIN GROUP (ORDER BY {small})",
            ]
        )

    # Subqueries.

    def _in_where(self, source: Relation) -> Drawn:
        conditions = [self._test(source, source.rows) for _ in range(self._rng.choice([1, 1, 2]))]
        body = source.sql + self._relations.where(source, *conditions)
        return self._rng.choice([self._list, self._list, self._total, self._group])(source, body)

    def _in_outputs(self, source: Relation) -> Drawn:
        self._outputs += source.identity
        for _ in range(self._rng.choice([1, 1, 2])):
            self._rng.choice([self._add_test, self._add_total, self._add_lookup])(source)
        body = source.sql + self._relations.where(source)
        return self._finish(self._select(body), source.rows)

    def _in_having(self, source: Relation) -> Drawn:
        key = self._relations.column(source, "id", "tenant", "tiny", "i2", "word", "day")
        self._add(key.name)
        self._add_aggregates(source)
        test = self._test(replace(source, columns=[key]), source.rows)
        body = f"{source.sql}{self._relations.where(source)} GROUP BY 1 HAVING {test}"
        return self._finish(self._select(body), source.rows)

    def _add_test(self, source: Relation) -> None:
        self._add(self._test(source, source.rows))

    def _add_total(self, source: Relation) -> None:
        inner, body = self._correlated(source, source.rows)
        call, various = self._aggregate(inner)
        call = self._rng.choice([call, call, "count(*)", "count(*) + 1"])
        having = self._rng.choice(["", "", "", " HAVING count(*) <> 1"])
        self._add(f"(SELECT {call} FROM {body}{having})", various=various, chosen=True)

    def _inner_table(self, runs: float) -> Relation:
        self._nodes.add(plan.JOIN)
        inner = self._relations.table(_MOST_PAIRS / max(runs, 1))
        self._is_left_to_postgres |= inner.sql.split()[0] in related.WITH_HEAP_ROWS
        return inner

    def _add_lookup(self, source: Relation) -> None:
        inner = self._inner_table(source.rows)
        key = self._rng.choice(["arrival", "arrival", "id"])
        if key == "id":
            self._errors.add(CARDINALITY_VIOLATION)
        ours, theirs = (self._relations.column(side, key).name for side in (source, inner))
        value = self._value(inner, self._rng.choice(VALUE_KINDS)).sql
        where = self._relations.where(inner, f"{theirs} = {ours}")
        self._add(f"(SELECT {value} FROM {inner.sql}{where})", various=True)

    def _correlated(self, outer: Relation, runs: float) -> tuple[Relation, str]:
        """A relation, and its FROM and WHERE clauses, for a subquery that is run `runs` times."""
        relations, inner = self._relations, self._inner_table(runs)
        keys = [relations.key(outer, inner) for _ in range(self._rng.choice([1, 1, 1, 1, 2]))]
        conditions = [f"{theirs} = {ours}" for ours, theirs, _ in keys]
        if self._rng.random() < 0.15:
            conditions.append(relations.comparison(outer, inner))
        matches = runs * inner.rows / (keys[0][2] or 500)
        if 0 < matches * 25 < _MOST_PAIRS and self._rng.random() < 0.2:
            conditions.append(self._test(inner, max(matches, inner.rows, runs * inner.rows / 20)))
        return inner, inner.sql + relations.where(inner, *conditions)

    def _test(self, outer: Relation, runs: float) -> str:
        """A condition with a subquery."""
        test = self._rng.choice([self._exists, self._membership, self._threshold])(outer, runs)
        other = self._relations.condition(outer)
        return self._rng.choice(
            [
                *[test] * 5,
                f"({other} OR {test})",
                f"({test}) IS NOT TRUE",
                f"CASE WHEN {other} THEN {test} ELSE true END",
            ]
        )

    def _exists(self, outer: Relation, runs: float) -> str:
        _, body = self._correlated(outer, runs)
        return f"{self._rng.choice(['', 'NOT '])}EXISTS (SELECT FROM {body})"

    def _membership(self, outer: Relation, runs: float) -> str:
        self._nodes.add(plan.JOIN)
        if self._rng.random() < 0.25:
            inner, body = self._correlated(outer, runs)
        else:
            # A group's one key may be a column that only a whole table has.
            draw = self._relations.input if outer.named("id") else self._relations.table
            inner = draw(2500)
            body = inner.sql + self._relations.where(inner)
        ours, theirs, _ = self._relations.key(outer, inner)
        return f"{ours} {self._rng.choice(['IN', 'NOT IN'])} (SELECT {theirs} FROM {body})"

    def _threshold(self, outer: Relation, runs: float) -> str:
        inner, body = self._correlated(outer, runs)
        measure = self._relations.column(inner, "tiny", "i2", "id", "price").name
        if self._rng.random() < 0.4:
            count = f"count({self._rng.choice(['*', measure])})"
            return f"(SELECT {count} FROM {body}) {self._rng.choice(['= 0', '< 2', '> 0'])}"
        function = self._rng.choice(["min", "max", "sum", "avg"])
        value = self._value(outer, Kind.INT).sql
        operator = self._rng.choice(["<", ">=", "<>"])
        return f"{value} {operator} (SELECT {function}({measure}) FROM {body})"

    def _semijoin(self, outer: Relation) -> str:
        """A subquery that PostgreSQL too makes a join of, so that it may be of any size."""
        inner = self._relations.input(self._most_rows)
        ours, theirs, spread = self._relations.key(outer, inner)
        while self._big and spread:
            ours, theirs, spread = self._relations.key(outer, inner)
        if self._rng.random() < 0.3:
            return f"{ours} IN (SELECT {theirs} FROM {inner.sql}{self._relations.where(inner)})"
        where = self._relations.where(inner, f"{theirs} = {ours}")
        return f"{self._rng.choice(['', 'NOT '])}EXISTS (SELECT FROM {inner.sql}{where})"

    # Windows.

    def _grouped(self, source: Relation) -> Relation:
        """What a window function can read in a query that groups the source."""
        self._nodes.add(plan.AGGREGATE)
        keys = self._keys(source, 2)
        total = f"sum({self._relations.column(source, 'id').name})"
        aggregates = [
            Column("count(*)", "int8", Kind.INT, ""),
            Column(total, "numeric", Kind.NUMERIC, ""),
        ]
        return replace(source, columns=[*keys, *aggregates], identity=[key.name for key in keys])

    def _partitioning(self, source: Relation) -> str:
        columns = source.named(*EXACT_KEYS, "f8", "ratio")
        keys = self._rng.sample(columns, min(len(columns), self._rng.choice([0, 1, 1, 2])))
        return f"PARTITION BY {', '.join(key.name for key in keys)} " if keys else ""

    def _window(self, source: Relation, *, total: bool) -> str:
        order = [
            column.name for column in self._rng.sample(source.columns, self._rng.randint(1, 2))
        ]
        if total:
            order += source.identity
        keys = ", ".join(key + self._rng.choice(_DIRECTIONS) for key in order)
        return f"{self._partitioning(source)}ORDER BY {keys}"

    def _add_framed(self, source: Relation, window: str, *, invertible: bool = False) -> None:
        call, various = self._aggregate(source, invertible=invertible)
        self._add(
            f"{call} OVER ({window})", various=various, chosen=call.startswith(("min", "max"))
        )

    def _add_over_peers(self, source: Relation) -> None:
        """Functions that give all peers the same result."""
        window = self._window(source, total=False)
        self._add(f"{self._rng.choice(_RANKS)} OVER ({window})")
        if self._rng.random() < 0.3:
            self._add_framed(source, self._partitioning(source))
        elif self._rng.random() < 0.6:
            self._add_framed(source, f"{window} {self._rng.choice(_GROWING_FRAMES)}")
        else:
            frame = self._rng.choice(_SHRINKING_FRAMES)
            self._add_framed(source, f"{window} {frame}", invertible=source.rows > 700)

    def _add_over_rows(self, source: Relation) -> None:
        window = self._window(source, total=True)
        framed = f"{window} {self._rng.choice(_ROW_FRAMES)}"
        kind = self._rng.choice(VALUE_KINDS)
        value, default = self._value(source, kind).sql, self._value(source, kind).sql
        offset = self._rng.choice([0, 1, 2, 7, -1, 1500])
        calls = [
            f"row_number() OVER ({window})",
            f"ntile({self._rng.choice([1, 4, 7, 5000])}) OVER ({window})",
            f"lag({value}) OVER ({window})",
            f"lead({value}, {offset}) OVER ({window})",
            f"lag({value}, {offset}, {default}) OVER ({window})",
            f"first_value({value}) OVER ({framed})",
            f"last_value({value}) OVER ({framed})",
            f"nth_value({value}, {self._rng.choice([1, 2, 5])}) OVER ({framed})",
        ]
        for call in self._rng.sample(calls, 2):
            self._add(call, various=kind in _SPELLED_VARIOUSLY)
        self._add_framed(source, framed)

    def _add_over_range(self, source: Relation) -> None:
        if not source.named(*_RANGE_OFFSETS):
            self._add_over_peers(source)
            return
        key = self._relations.column(source, *_RANGE_OFFSETS).name
        offset = _RANGE_OFFSETS[key.partition(".")[2]]
        start = self._rng.choice([f"{offset} PRECEDING", f"{offset} PRECEDING", "CURRENT ROW"])
        end = self._rng.choice([f"{offset} FOLLOWING", "CURRENT ROW"])
        order = f"ORDER BY {key}{self._rng.choice(_DIRECTIONS)}"
        window = f"{self._partitioning(source)}{order} RANGE BETWEEN {start} AND {end}"
        self._add_framed(source, window, invertible=source.rows > 2500)


Family = Callable[[Builder], Drawn]
