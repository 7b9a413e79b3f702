"""Compare doric with heap, DuckDB and ClickHouse, and with itself in partitions."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from bench.answers import first_difference
from bench.engines.postgres import Doric
from bench.files import discard
from bench.measure import EngineResult, measure
from bench.options import ENGINES, add_keeping, add_suites, common_parser, some_of
from bench.queries import Query
from bench.report import print_loads, print_queries, print_title
from bench.suites.base import Suite
from bench.suites.choice import SUITES, choose

Results = dict[str, EngineResult]


def main() -> None:
    options = _parse_options()
    chosen = choose(options)
    for name in options.engines or ():
        if not any(name in suite.engines for suite in chosen):
            sys.exit(f"{name} runs none of the chosen suites.")
    faults = [
        f"{suite.name}: {fault}"
        for suite, queries in chosen.items()
        for fault in _compare(suite, queries, options)
    ]
    if faults:
        sys.exit("\nWRONG OR MISSING ANSWERS\n" + "\n".join(faults))


def _parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__, default_rows=10_000_000)
    add_suites(parser, SUITES)
    parser.add_argument(
        "--engines",
        type=some_of(ENGINES),
        help=f"some of {','.join(ENGINES)}; ratios are of the first (default: each suite's own;"
        " tpch and ssb leave out heap, and above scale 1 ClickHouse)",
    )
    add_keeping(parser, ENGINES)
    return parser.parse_args()


def _compare(suite: Suite, queries: Sequence[Query], options: argparse.Namespace) -> list[str]:
    """Run a suite and print its report. Return the faults."""
    names = [name for name in options.engines or suite.default_engines() if name in suite.engines]
    if not names:
        return []
    results = {name: _run_engine(name, suite, queries, options) for name in names}
    print_title(suite.title)
    print_queries(queries, results)
    print_loads(results)
    print()

    faults = list(_wrong_row_counts(suite, results))
    for name, result in results.items():
        for query, reason in result.failures.items():
            message = f"{name} could not run {query.name}: {reason}"
            (faults.append if issubclass(ENGINES[name], Doric) else print)(message)
        if not result.queries:
            continue
        standard = _standard(suite, results)
        differences = list(_differences(suite, results, name, standard))
        for difference in differences:
            (print if name in suite.excused else faults.append)(difference)
        checks = ["the reference"] * suite.has_reference() + [standard] * (name != standard)
        if checks and not differences:
            print(f"{name}'s {len(result.queries)} answers agree with {' and '.join(checks)}.")
    sys.stdout.flush()
    return faults


def _run_engine(
    name: str, suite: Suite, queries: Sequence[Query], options: argparse.Namespace
) -> EngineResult:
    engine = suite.engine(name)
    queries = [] if engine.merges else queries
    # In a process of its own, so that its memory is free again before the next engine starts.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        reuse = suite.reuses(name)
        result = pool.submit(measure, engine, suite, queries, reuse, options.timeout).result()
    # After a failure the directory stays, for the sake of the server's log.
    if not options.keep and not result.failures:
        discard(engine.directory)
    return result


def _wrong_row_counts(suite: Suite, results: Results) -> Iterator[str]:
    for name, result in results.items():
        expected = suite.expected_rows(ENGINES[name].merges) or next(iter(results.values())).rows
        if result.rows != expected:
            yield f"{name} holds {result.rows:,} rows, not {expected:,}"


def _standard(suite: Suite, results: Results) -> str:
    """Return the engine whose answers the others must give."""
    answered = [name for name, result in results.items() if result.queries]
    return min(answered, key=lambda name: (name != "duckdb", name in suite.excused))


def _differences(suite: Suite, results: Results, name: str, standard: str) -> Iterator[str]:
    for query, outcome in results[name].queries.items():
        if suite.has_reference() and (
            difference := suite.difference_from_reference(query, outcome.answer)
        ):
            yield f"{query.name}, {name} and the reference: {difference}"
        elif (theirs := results[standard].queries.get(query)) and (
            difference := first_difference(outcome.answer, theirs.answer)
        ):
            yield f"{query.name}, {name} and {standard}: {difference}"


if __name__ == "__main__":
    main()
