"""Runs random queries on a twin: with constants, as generic plans and as rescanned subqueries."""

import random
import re
from dataclasses import replace

from harness import plan
from harness.executors import assert_same_on_every_executor
from harness.outcome import Answer, Failure, Latitude
from harness.twin import Twin
from randomized.queries import Query, draw_query

_TIME_ZONES = ["UTC", "America/New_York", "Asia/Kolkata"]


def check_queries(twin: Twin, rng: random.Random, rounds: int) -> None:
    for _ in range(rounds):
        twin.run(f"SET timezone = '{rng.choice(_TIME_ZONES)}'")
        query = draw_query(rng)
        _check(twin, query, query.bound_to(query.draw_arguments(rng)), query.latitude)


def check_generic_plans(twin: Twin, rng: random.Random, rounds: int) -> None:
    twin.run("SET plan_cache_mode = force_generic_plan")
    for _ in range(rounds):
        query = _draw_query_with_parameters(rng)
        types = ", ".join(parameter.type for parameter in query.parameters)
        twin.run(f"PREPARE query ({types}) AS {query.sql}")
        for _ in range(2):
            twin.run(f"SET timezone = '{rng.choice(_TIME_ZONES)}'")
            _check(twin, query, f"EXECUTE query ({', '.join(query.draw_arguments(rng))})")
        twin.run("DEALLOCATE query")


def check_rescans(twin: Twin, rng: random.Random, rounds: int) -> None:
    for _ in range(rounds):
        query = _draw_query_with_parameters(rng)
        names = [f"p{n}" for n, _ in enumerate(query.parameters)]
        values = ", ".join(f"({', '.join(query.draw_arguments(rng))}, {n})" for n in range(3))
        # The second OFFSET keeps the subquery from being flattened into a join.
        statement = f"""SELECT result.*, pass FROM (VALUES {values}) o ({", ".join(names)}, pass),
                        LATERAL (SELECT * FROM ({query.bound_to(names)}) OFFSET 0) result"""
        _check(twin, query, statement, replace(query.latitude, ordered=False))


def _draw_query_with_parameters(rng: random.Random) -> Query:
    while not (query := draw_query(rng)).parameters:
        pass
    return query


def _check(twin: Twin, query: Query, statement: str, latitude: Latitude | None = None) -> None:
    try:
        # The plan comes first, so that a prepared statement caches a vectorised one.
        _assert_vectorised(twin, query, statement)
        outcome = assert_same_on_every_executor(twin, statement, latitude or query.latitude)
    except AssertionError as error:
        error.add_note(f"from {query.sql}\nin time zone {twin.heap.value('SHOW timezone')}")
        raise
    if isinstance(outcome, Failure):
        assert outcome.sqlstate in query.latitude.errors, f"bad grammar: {statement}\n{outcome}"


def _assert_vectorised(twin: Twin, query: Query, statement: str) -> None:
    """Constant folding can remove the scan or the grouping; heap's plan tells what is left."""
    if not isinstance(twin.heap.outcome(f"EXPLAIN {statement}"), Answer):
        return
    heap_plan = twin.heap.plan(statement)
    if "Seq Scan" not in heap_plan:
        return
    groups = query.aggregated_by_doric and re.search("Aggregate|Group|Unique", heap_plan.text)
    doric_plan = twin.doric.plan(statement)
    expected = plan.AGGREGATE if groups else plan.ANY_DORIC_NODE
    assert expected in doric_plan, f"{statement}\nhas no {expected} in its plan\n{doric_plan.text}"
