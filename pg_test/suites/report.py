"""Classifies saved results and prints what needs attention, then the counts."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from suites.classify import (
    KINDS,
    REFUSAL,
    RULE,
    Review,
    automatic_kind,
    read_reviews,
    refusal,
    unpadded,
    without_change_reports,
)
from suites.run import TIMED_OUT
from suites.split import Difference, Lines, isolation_differences, regress_differences

IDENTICAL, UNEXPLAINED, CRASHED, HUNG = "identical", "unexplained", "crashed", "timed out"
FAILURES = {UNEXPLAINED, CRASHED, HUNG}
CRASH = re.compile(
    r"^TRAP: |\] \w{5} PANIC:  |\[postmaster\] .*(terminated by signal|terminating any other"
    r"|Failed process was running)"
)
REFUSED = re.compile(r"\] 0A000 ERROR:  (.*doric.*?)(?: at character \d+)?$")
# No test's output shows these.
WORKER_ERROR = re.compile(r"\[(?:doric|autovacuum)[^]]*\] (?!57)\w{5} (?:ERROR|FATAL):  .*")


@dataclass
class Outcome:
    test: str
    differences: list[tuple[str, Difference]] = field(default_factory=list)
    # What the server's log shows: each line with its kind.
    faults: list[tuple[str, str]] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)

    @property
    def kinds(self) -> set[str]:
        return {kind for kind, _ in (*self.differences, *self.faults)} or {IDENTICAL}


def report(suites: Sequence[Path], tests: Collection[str], shown: str, limit: int) -> bool:
    """Return whether every difference is explained."""
    reviews = read_reviews(Path(__file__).with_name("reviewed.txt"))
    results = {
        suite.name: [
            _judge(suite, log.stem, reviews)
            for log in sorted(suite.glob("logs/*.log"), key=lambda log: log.stat().st_mtime_ns)
            if not tests or log.stem in tests
        ]
        for suite in suites
    }
    outcomes = [outcome for each in results.values() for outcome in each]
    if not outcomes:
        print("There are no saved results for those tests.")
        return False
    for outcome in outcomes:
        _print_differences(outcome, shown, limit)
    print()
    for remark, count in sum((each.remarks for each in outcomes), Counter[str]()).most_common():
        print(f"{count:5} x {remark}")
    judged = {outcome.test for outcome in outcomes}
    for review in reviews:
        if review.test in judged and not review.used:
            print(f"unused in reviewed.txt: {review.test} {review.statement}")
    for outcome in outcomes:
        for kind, line in outcome.faults:
            print(f"{kind.upper()} {outcome.test}: {line[:300]}")
    counts = {o.test: sum(kind == UNEXPLAINED for kind, _ in o.differences) for o in outcomes}
    if listed := [f"{test} ({count})" for test, count in counts.items() if count]:
        print("\nUnexplained:", ", ".join(listed))
    _print_counts(results)
    return not any(outcome.kinds & FAILURES for outcome in outcomes)


def _judge(suite: Path, test: str, reviews: Sequence[Review]) -> Outcome:
    outcome = Outcome(f"{suite.name}/{test}")
    log = _lines(suite / "logs" / f"{test}.log")
    outcome.faults += [(CRASHED, line) for line in log if CRASH.search(line)]
    outcome.faults += [(HUNG, line) for line in log if line == TIMED_OUT]
    outcome.remarks.update(found[0] for line in log if (found := WORKER_ERROR.search(line)))
    refusals = {found[1] for line in log if (found := REFUSED.search(line))}
    reviews = [review for review in reviews if review.test == outcome.test]
    kind = None
    for difference in _differences(suite, test):
        kind = automatic_kind(difference, refusals, kind)
        if kind == REFUSAL:
            outcome.remarks[f"refused: {refusal(difference, refusals)}"] += 1
        if not kind and (review := next((r for r in reviews if r.covers(difference)), None)):
            kind, review.used = review.kind, True
        outcome.differences.append((kind or UNEXPLAINED, difference))
    return outcome


def _differences(suite: Path, test: str) -> list[Difference]:
    actual = without_change_reports(_lines(suite / "cluster/results" / f"{test}.out"))

    def distance(variant: Lines) -> int:
        wanted, got = Counter(variant), Counter(actual)
        return (wanted - got).total() + (got - wanted).total()

    files = (suite / "expected").glob
    variants = [*map(_lines, [*files(f"{test}.out"), *sorted(files(f"{test}_[0-9].out"))])]
    if actual in variants:
        return []
    expected = min(variants, key=distance)
    if suite.name == "regress":
        found = regress_differences(_lines(suite / "sql" / f"{test}.sql"), expected, actual)
    else:
        found = isolation_differences(expected, actual)
    # Splitting drops some lines, and a difference in those must not pass as identical.
    return list(found) or [Difference("", "(the whole output)", expected, actual)]


def _lines(path: Path) -> Lines:
    text = path.read_bytes().decode(errors="backslashreplace") if path.exists() else ""
    return text.removesuffix("\n").split("\n")


def _print_differences(outcome: Outcome, shown: str, limit: int) -> None:
    # A step of an isolation test often differs in the same way in many permutations.
    distinct: dict[tuple[str, ...], Difference] = {}
    for kind, difference in outcome.differences:
        if kind == shown:
            distinct.setdefault((difference.hash, *difference.actual), difference)
    for each in list(distinct.values())[: limit or None]:
        moved = " (same lines)" if sorted(each.expected) == sorted(each.actual) else ""
        print(f"\n{outcome.test} {each.hash} {each.place}{moved}\n  {each.statement[:400]}")
        for line in _compact_diff(each, 12 if limit else None):
            print(f"    {line[:160].rstrip()}")
    if 0 < limit < len(distinct):
        print(f"\n{outcome.test}: {len(distinct) - limit} more")


def _compact_diff(difference: Difference, most: int | None) -> Iterator[str]:
    """Yield expected lines after "-" and actual ones after "+", at most so many of each."""
    outputs = difference.expected, difference.actual
    old, new = ([unpadded(x) for x in lines if x and not RULE.fullmatch(x)] for lines in outputs)
    if old == new:
        old, new = outputs
    seen = Counter[str]()
    for line in list(difflib.unified_diff(old, new, n=2))[3:]:
        seen[line[0]] += 1
        if most is None or seen[line[0]] <= most:
            yield "..." if line.startswith("@@") else line
        elif seen[line[0]] == most + 1:
            yield f"{line[0]}..."


def _print_counts(results: dict[str, list[Outcome]]) -> None:
    print("\n| tests (statements) |", " | ".join(results), "|\n| --- |" + " ---: |" * len(results))
    print("| all |", " | ".join(str(len(outcomes)) for outcomes in results.values()), "|")
    for kind in (IDENTICAL, *KINDS, UNEXPLAINED, CRASHED, HUNG):
        cells = []
        for outcomes in results.values():
            tests = sum(kind in outcome.kinds for outcome in outcomes)
            statements = sum(kind == each for o in outcomes for each, _ in o.differences)
            cells.append(f"{tests} ({statements})" if statements else str(tests))
        print(f"| {kind} |", " | ".join(cells), "|")
    print("\nA test counts under each kind of difference that it has.")
