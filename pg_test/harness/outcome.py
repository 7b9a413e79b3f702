"""What a statement gave, and whether two such outcomes agree."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import psycopg
from psycopg.pq.abc import PGresult

Cell = bytes | None
Row = tuple[Cell, ...]

_FLOAT_TYPES = (700, 701)
_BPCHAR_TYPE = 1042
_NUMERIC_TYPE = 1700


@dataclass(frozen=True)
class Failure:
    sqlstate: str
    message: str
    advice: str

    @classmethod
    def of(cls, error: psycopg.Error) -> Self:
        if error.sqlstate is None:
            # The connection broke, which is never an answer.
            raise error
        advice = filter(None, (error.diag.message_detail, error.diag.message_hint))
        return cls(error.sqlstate, error.diag.message_primary or "", " ".join(advice))

    def assert_mentions(self, *words: str) -> None:
        for word in words:
            assert word in f"{self.message} {self.advice}", f"{word!r} is missing from {self}"


@dataclass(frozen=True, repr=False)
class Answer:
    """Rows as the server printed them: Python's types would hide scale, -0 and infinite dates."""

    types: list[tuple[int, int]]  # Each column's type OID and modifier.
    rows: list[Row]

    @classmethod
    def of(cls, result: PGresult) -> Self:
        fields = range(result.nfields)
        columns = [[result.get_value(r, f) for r in range(result.ntuples)] for f in fields]
        return cls(
            [(result.ftype(f), result.fmod(f)) for f in fields],
            list(zip(*columns, strict=True)),
        )

    def canonical(self, positions: Collection[int]) -> Self:
        """Spells equal values alike in the given columns."""
        if not positions:
            return self
        rows = [
            tuple(
                _canonical(cell, self.types[position][0]) if position in positions else cell
                for position, cell in enumerate(row)
            )
            for row in self.rows
        ]
        return replace(self, rows=rows)

    def __repr__(self) -> str:
        return f"{len(self.rows)} rows {_excerpt(self.rows)}"


Outcome = Answer | Failure


@dataclass(frozen=True)
class Latitude:
    """The ways in which PostgreSQL's own outcome depends on the order it reads rows in."""

    ordered: bool = False
    # Columns in which one of several equal values (0 and -0, 1.0 and 1.00) stands for the rest.
    representatives: frozenset[int] = frozenset()
    # The errors that some row may raise. Whichever row is read first decides.
    errors: frozenset[str] = frozenset()


ANY_ORDER = Latitude()
IN_ORDER = Latitude(ordered=True)


def difference(actual: Outcome, expected: Outcome, latitude: Latitude) -> str | None:
    """Describes how doric's outcome departs from heap's, if it does."""
    if isinstance(actual, Answer) and isinstance(expected, Answer):
        return _answer_difference(actual, expected, latitude)
    if (
        isinstance(actual, Failure)
        and isinstance(expected, Failure)
        and actual.sqlstate in {expected.sqlstate, *latitude.errors}
    ):
        return None
    return f"doric gave {actual}\nheap gave {expected}"


def _answer_difference(actual: Answer, expected: Answer, latitude: Latitude) -> str | None:
    if actual.types != expected.types:
        return f"doric's column types are {actual.types}, heap's {expected.types}"
    if actual.rows == expected.rows:
        return None
    ours = actual.canonical(latitude.representatives).rows
    theirs = expected.canonical(latitude.representatives).rows
    our_counts, their_counts = Counter(ours), Counter(theirs)
    if our_counts.items() != their_counts.items():
        return (
            f"doric gave {len(ours)} rows, heap {len(theirs)}\n"
            f"only doric: {_excerpt(list(our_counts - their_counts))}\n"
            f"only heap: {_excerpt(list(their_counts - our_counts))}"
        )
    if latitude.ordered and ours != theirs:
        return f"the order differs\ndoric: {_excerpt(ours)}\nheap: {_excerpt(theirs)}"
    return None


def _canonical(cell: Cell, type_oid: int) -> Cell:
    if cell == b"-0" and type_oid in _FLOAT_TYPES:
        return b"0"
    if cell and type_oid == _NUMERIC_TYPE and b"." in cell:
        return cell.rstrip(b"0").rstrip(b".")
    if cell and type_oid == _BPCHAR_TYPE:
        return cell.rstrip(b" ")
    return cell


def _excerpt(rows: list[Row]) -> str:
    return repr([tuple(cell and cell[:60] for cell in row) for row in rows[:5]])
