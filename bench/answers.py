"""Compares answers that different engines return in different types."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import groupby, zip_longest

Value = int | float | str | None
Answer = list[tuple[Value, ...]]

# Allows for the order in which floats are added, and still sees a cent in a billion.
RELATIVE_TOLERANCE = 1e-11


def normalise(rows: Sequence[Sequence[object]], ties_in: int | None = None) -> Answer:
    """Give values common types, and sort the neighbours that are equal in the column `ties_in`."""
    answer = [tuple(map(_normalise_value, row)) for row in rows]
    if ties_in is None:
        return answer
    runs = groupby(answer, lambda row: row[ties_in])
    return [row for _, run in runs for row in sorted(run, key=str)]


def first_difference(
    left: Answer, right: Answer, equal: Callable[[Value, Value], bool] | None = None
) -> str | None:
    for number, (ours, theirs) in enumerate(zip_longest(left, right, fillvalue=()), start=1):
        if len(ours) != len(theirs) or not all(map(equal or _equal, ours, theirs)):
            return f"row {number} is {ours or 'missing'} against {theirs or 'missing'}"
    return None


def _normalise_value(value: object) -> Value:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    # Only PostgreSQL pads char(n).
    return str(value).rstrip(" ")


def _equal(left: Value, right: Value) -> bool:
    if isinstance(left, int | float) and isinstance(right, int | float):
        inexact = isinstance(left, float) or isinstance(right, float)
        return math.isclose(left, right, rel_tol=RELATIVE_TOLERANCE) if inexact else left == right
    return left == right
