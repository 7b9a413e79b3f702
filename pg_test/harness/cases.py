"""Checks of fixed queries. Answers and plans are checked apart, so that a failure says which."""

from collections.abc import Iterable

import pytest

from harness.executors import assert_same_on_every_executor
from harness.outcome import ANY_ORDER, Answer, Failure, Latitude
from harness.session import Session
from harness.twin import Twin


def each_query(*lists: Iterable[str]) -> pytest.MarkDecorator:
    queries = [" ".join(query.split()) for queries in lists for query in queries]
    return pytest.mark.parametrize("query", queries)


def assert_same_answer(twin: Twin, query: str, latitude: Latitude = ANY_ORDER) -> None:
    outcome = assert_same_on_every_executor(twin, query, latitude)
    assert isinstance(outcome, Answer), f"{query}\nfailed on heap too: {outcome}"


def assert_same_error(twin: Twin, query: str, sqlstate: str) -> None:
    outcome = assert_same_on_every_executor(twin, query)
    assert isinstance(outcome, Failure), f"{query}\nshould have failed"
    assert outcome.sqlstate == sqlstate, f"{query}\nexpected {sqlstate}, got {outcome}"


def assert_vectorised(session: Session, statement: str, *nodes: str) -> None:
    """Runs the statement, because a node may yet fall back to PostgreSQL at run time."""
    shown = session.plan(statement, analyze=True)
    shortfalls = shown.shortfalls(*nodes)
    assert not shortfalls, f"{statement}\n{', '.join(shortfalls)}\n{shown.text}"


def assert_picks(session: Session, query: str, index: str) -> None:
    shown = session.plan(query, verbose=True)
    assert index in shown.picked, f"{query}\ndoes not pick {index}\n{shown.text}"


def assert_gains(session: Session, query: str, index: str) -> None:
    """An index that is picked may yet have nothing for the segments that the scan meets."""
    shown = session.plan(query, analyze=True, verbose=True)
    assert shown.has_gained_from(index), f"{query}\ngains nothing from {index}\n{shown.text}"


def assert_passes_over(session: Session, query: str, rollup: str, reason: str = "") -> None:
    shown = session.plan(query, verbose=True)
    reasons = " ".join(shown.lines("Rollups Passed Over"))
    assert rollup not in shown.picked, f"{query}\npicks {rollup}\n{shown.text}"
    assert f"{rollup} (" in reasons and reason in reasons, f"{query}\n{shown.text}"
