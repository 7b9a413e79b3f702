"""Draws the expressions of one query from the grammar."""

import random
import re
from dataclasses import dataclass

from randomized.kinds import CONSTANTS, Kind
from randomized.rules import RULES
from randomized.sample import COLUMNS, ICU, Column

_OPERAND = re.compile(r"\{(\w+)(?: (safe|column|constant))?\}")
_NARROWER = {Kind.INT: Kind.SMALL, Kind.FLOAT: Kind.EXACT_FLOAT}


@dataclass(frozen=True)
class Expression:
    sql: str
    # Set where the expression is nothing but this column.
    column: Column | None = None


@dataclass(frozen=True)
class Parameter:
    kind: Kind
    type: str

    def draw(self, rng: random.Random) -> str:
        if rng.random() < 0.02:
            return f"(NULL::{self.type})"
        return f"('{rng.choice(CONSTANTS[self.kind][self.type])}'::{self.type})"


class Expressions:
    """Writes each constant as a parameter, and notes the errors that its expressions can raise."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.parameters: list[Parameter] = []
        self.errors: set[str] = set()
        # Two collations other than the default cannot meet in one expression.
        collations = ("", rng.choice(["C", ICU]))
        self._columns = [column for column in COLUMNS if column.collation in collations]

    def draw(self, kind: Kind, depth: int, *, may_fail: bool = False) -> Expression:
        families = [family for family in RULES[kind] if may_fail or not family[0].errors]
        if depth == 0 or not families:
            return self._column(kind)
        rule = self._rng.choice(self._rng.choice(families))
        self.errors |= rule.errors

        def operand(placeholder: re.Match[str]) -> str:
            operand_kind, form = Kind(placeholder[1]), placeholder[2]
            if form == "constant":
                return self.constant(operand_kind)
            if form == "column":
                return self._column(operand_kind).sql
            # A condition is rarely a bare column, or the one boolean column would be everywhere.
            shallowest = depth - 1 if operand_kind is Kind.BOOL else 0
            operand_depth = self._rng.randint(shallowest, depth - 1)
            return self.draw(operand_kind, operand_depth, may_fail=may_fail and form is None).sql

        return Expression(f"({_OPERAND.sub(operand, rule.template)})")

    def constant(self, kind: Kind) -> str:
        self.parameters.append(Parameter(kind, self._rng.choice(list(CONSTANTS[kind]))))
        return f"${len(self.parameters)}"

    def _column(self, kind: Kind) -> Expression:
        kinds = (kind, _NARROWER.get(kind))
        column = self._rng.choice([column for column in self._columns if column.kind in kinds])
        return Expression(column.name, column)
