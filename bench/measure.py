"""Loads one engine and times the queries on it."""

import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.answers import Answer, normalise
from bench.engines.base import Engine
from bench.queries import Query
from bench.schema import TABLE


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


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def measure(engine: Engine, csv: Path, queries: Sequence[Query], reuse: bool) -> EngineResult:
    # Written last, so that an interrupted load is never reused.
    load_record = engine.directory / "load.json"
    reused = reuse and load_record.exists()
    if not reused:
        discard(engine.directory)
    with engine.running():
        if not reused:
            progress(f"{engine.directory.name}: loading")
            _read_into_page_cache(csv)
            load_record.write_text(json.dumps(engine.load(csv)))
        if queries:
            progress(f"{engine.directory.name}: querying")
        return EngineResult(
            version=engine.version(),
            load_steps=json.loads(load_record.read_text()),
            load_reused=reused,
            size=engine.size(),
            rows=int(engine.fetch_text(f"SELECT count(*) FROM {TABLE}")),
            warm_runs=engine.warm_runs,
            queries={query: _time_query(engine, query) for query in queries},
        )


def discard(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)


def _time_query(engine: Engine, query: Query) -> QueryResult:
    try:
        answer = normalise(engine.fetch(query.sql))
        seconds = min(engine.seconds_for(query.sql) for _ in range(engine.warm_runs))
        return QueryResult(seconds, answer, engine.plan(query.sql))
    except Exception as error:
        raise RuntimeError(f"query {query.number} ({query.name}) failed: {error}") from error


def _read_into_page_cache(file: Path) -> None:
    with file.open("rb", buffering=0) as stream:
        while stream.read(2**20):
            pass
