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
