"""Names the kind of a difference, by rule where that is sound and else from reviewed.txt."""

import re
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from suites.split import CUT_SHORT, Difference, Lines

PLAN, ORDER, LAYOUT, CATALOG = "plan shape", "row order", "physical layout", "access method"
REFUSAL, AFTERMATH = "refusal", "follows from a refusal"
KINDS = (PLAN, ORDER, LAYOUT, CATALOG, REFUSAL, AFTERMATH)

MESSAGE = re.compile(r"(\w+: )?(ERROR|FATAL|WARNING|NOTICE|INFO|DETAIL|HINT|CONTEXT):  ")
RULE = re.compile(r"-+(\+-+)*")
FOOTER = re.compile(r"\(\d+ rows?\)")
ABORTED = "ERROR:  current transaction is aborted, commands ignored until end of transaction block"
CHANGE_REPORT = re.compile(r'(\w+: )?NOTICE:  change to table ".*" is (linked|direct|sorted)')


@dataclass
class Review:
    test: str
    statement: str
    kind: str
    used: bool = False

    def covers(self, difference: Difference) -> bool:
        if self.statement.startswith("/"):
            return bool(re.search(self.statement[1:-1], difference.statement))
        return self.statement == difference.hash


def read_reviews(path: Path) -> list[Review]:
    reviews = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            entry = re.fullmatch(rf"(\S+)\s+(/.*/|[\da-f,]+)\s+({'|'.join(KINDS)})\s*(#.*)?", line)
            if not entry:
                sys.exit(f"{path}:{number}: expected a test, a statement and a known kind")
            statements = [entry[2]] if entry[2].startswith("/") else entry[2].split(",")
            reviews += [Review(entry[1], statement, entry[3]) for statement in statements]
    return reviews


def without_change_reports(lines: Lines) -> Lines:
    """Drop the NOTICE that each ALTER TABLE on a doric table sends, and its DETAIL."""
    return [
        line
        for previous, line in pairwise(["", *lines])
        if not CHANGE_REPORT.fullmatch(previous if line.startswith("DETAIL:  ") else line)
    ]


def refusal(difference: Difference, refusals: Collection[str]) -> str | None:
    """Return the new error, if it is one of the refusals in the server's log."""
    errors = (
        line.partition("ERROR:  ")[2]
        for line in difference.actual
        if line not in difference.expected
    )
    return next((error for error in errors if error in refusals), None)


def automatic_kind(
    difference: Difference, refusals: Collection[str], previous: str | None
) -> str | None:
    """`previous` is the kind of the test's preceding difference."""
    if previous in (REFUSAL, AFTERMATH) and difference.actual == [ABORTED]:
        return AFTERMATH
    if difference.statement == CUT_SHORT:
        # isolationtester gives up when a setup fails.
        failed = any(re.match(r"setup (of session \S+ )?failed", x) for x in difference.actual)
        return AFTERMATH if failed and previous == REFUSAL else None
    if refusal(difference, refusals):
        return REFUSAL
    wanted, got = _parse(difference.expected), _parse(difference.actual)
    if len(wanted.tables) != len(got.tables):
        return None
    kinds = {
        _table_kind(difference, old, new)
        for old, new in zip(wanted.tables, got.tables, strict=True)
        if old != new
    }
    if wanted.messages != got.messages:
        kinds.add(_message_kind(wanted.messages, got.messages))
    return None if None in kinds else next((kind for kind in KINDS if kind in kinds), None)


@dataclass
class _Output:
    messages: Lines = field(default_factory=list)
    # Each starts with its heading. The first, with an empty one, takes the lines outside tables.
    tables: list[Lines] = field(default_factory=lambda: [[""]])


def _parse(lines: Lines) -> _Output:
    """Drop the padding, rules and row counts, which follow from the rows."""
    output = _Output()
    table = loose = output.tables[0]
    for line in lines:
        if table is loose and MESSAGE.match(line):
            output.messages.append(line)
        elif table is loose and len(loose) > 1 and RULE.fullmatch(line):
            table = [loose.pop()]
            output.tables.append(table)
        elif FOOTER.fullmatch(line):
            table = loose
        elif line:
            table.append(unpadded(line))
    return output


def unpadded(line: str) -> str:
    return "|".join(cell.strip() for cell in line.split("|"))


def _table_kind(difference: Difference, wanted: Lines, got: Lines) -> str | None:
    if wanted[0] != got[0]:
        return None
    # The suites wrap EXPLAIN in functions that hide unstable figures.
    explains = re.match(r"(?i)explain\b|select (\* from )?\w*explain\w*\(", difference.statement)
    if wanted[0] == "QUERY PLAN" or (explains and len(wanted) > 1 and len(got) > 1):
        # The top node's row count is the query's result, whatever the plan.
        old, new = (re.findall(r"actual.* rows=([\d.]+)", "".join(t[1:2])) for t in (wanted, got))
        return PLAN if old == new else None
    if sorted(wanted) == sorted(got):
        # Only a reader can tell whether the rows that moved tie under an ORDER BY.
        return None if _ordered(f"{difference.definition} {difference.statement}") else ORDER
    renamed = [re.sub(r"\bdoric\b", "heap", row) for row in got]
    if wanted in (renamed, [row for row in got if "doric" not in row]):
        return CATALOG
    return None


def _message_kind(wanted: Lines, got: Lines) -> str | None:
    if wanted == [re.sub(r"\bdoric\b", "heap", line) for line in got]:
        return CATALOG
    # Notices about rows may change places, but not triggers of different names or timings.
    old, new = ([re.sub(r"(?<![\w])\d+", "", line) for line in lines] for lines in (wanted, got))
    return ORDER if old == new and sorted(wanted) == sorted(got) else None


def _ordered(statement: str) -> bool:
    """Whether a query or subquery has ORDER BY. That of a window or an aggregate does not count."""
    in_query = [True]
    for token in re.findall(r"\((?: ?(?:select|with|values)\b)?|\)|order by", statement.lower()):
        if token.startswith("("):
            in_query.append(token != "(")
        elif token == ")":
            in_query = in_query[:-1] or [True]
        elif in_query[-1]:
            return True
    return False
