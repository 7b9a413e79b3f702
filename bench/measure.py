"""Loads one engine and times the queries on it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.answers import Answer, normalise
from bench.engines.base import Engine
from bench.files import discard, progress
from bench.queries import Query
from bench.suites.base import Suite


@dataclass(frozen=True)
class QueryResult:
    seconds: float
    answer: Answer
    plan: str


@dataclass(frozen=True)
class EngineResult:
    version: str
    load_steps: dict[str, float]
    load_reused: bool
    size: int
    rows: int
    warm_runs: int
    queries: dict[Query, QueryResult]
    # Why each of the other queries gave no answer.
    failures: dict[Query, str]


def measure(
    engine: Engine, suite: Suite, queries: Sequence[Query], reuse: bool, timeout: int
) -> EngineResult:
    with loaded(engine, suite, reuse) as (load_steps, load_reused):
        result = EngineResult(
            version=engine.version(),
            load_steps=load_steps,
            load_reused=load_reused,
            size=engine.size(),
            rows=engine.rows(),
            warm_runs=engine.warm_runs,
            queries={},
            failures={},
        )
        if queries:
            progress(f"{suite.name}, {engine.directory.name}: querying")
        for query in queries:
            try:
                result.queries[query] = _time_query(engine, query, timeout)
            # The engines' errors have no narrower class in common.
            except Exception as error:
                result.failures[query] = first_line(error)
        return result


@contextmanager
def loaded(engine: Engine, suite: Suite, reuse: bool) -> Iterator[tuple[dict[str, float], bool]]:
    """Run the engine on the suite's data. Yield the load's steps, and whether it was reused."""
    # Written last, so that an interrupted load is never reused.
    load_record = engine.directory / "load.json"
    reused = reuse and load_record.exists()
    if not reused:
        discard(engine.directory)
        files = suite.files()
        engine.directory.parent.mkdir(parents=True, exist_ok=True)
    with engine.running():
        if not reused:
            progress(f"{suite.name}, {engine.directory.name}: loading")
            for file in files.values():
                _read_into_page_cache(file)
            load_record.write_text(json.dumps(engine.load(files)))
        yield json.loads(load_record.read_text()), reused


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__


def _time_query(engine: Engine, query: Query, timeout: int) -> QueryResult:
    sql = query.sql
    if query.prepared:
        engine.fetch(f"PREPARE {query.name} AS {sql}")
        sql = f"EXECUTE {query.name}"
    with engine.time_limit(timeout):
        answer = normalise(engine.fetch(sql), query.ties_in)
    times = []
    for _ in range(engine.warm_runs):
        with engine.time_limit(timeout):
            times.append(engine.seconds_for(sql))
    return QueryResult(min(times), answer, engine.plan(sql))


def _read_into_page_cache(file: Path) -> None:
    with file.open("rb", buffering=0) as stream:
        while stream.read(2**20):
            pass
