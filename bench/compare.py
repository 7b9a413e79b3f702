"""Compare doric with heap, DuckDB and ClickHouse on a generated web log."""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from bench.answers import first_difference
from bench.engines.base import CORES, MACHINE_MEGABYTES
from bench.measure import EngineResult, discard, measure, progress
from bench.options import ENGINES, common_parser
from bench.queries import Query, read_queries
from bench.report import print_loads, print_queries
from bench.weblog import WebLog


def main() -> None:
    options = _parse_options()
    log = WebLog(options.rows, options.seed)
    csv = _cached_csv(log, options.directory / log.name())
    results = {name: _run_engine(name, csv, options) for name in options.engines}

    print(
        f"\nWeb log: {log.rows:,} rows, seed {log.seed}, {csv.stat().st_size / 1e6:,.0f} MB of CSV."
        f" {CORES} cores, {MACHINE_MEGABYTES / 1024:.0f} GiB."
    )
    print_queries(results)
    print_loads(results)
    if faults := [*_wrong_row_counts(log, results), *_differing_answers(results)]:
        sys.exit("\nWRONG ANSWERS\n" + "\n".join(faults))
    if sum(bool(result.queries) for result in results.values()) > 1:
        print("\nThe engines' answers agree.")


def _parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__, default_rows=10_000_000)
    parser.add_argument(
        "--engines",
        type=_engine_names,
        default=list(ENGINES),
        help=f"some of {','.join(ENGINES)}; ratios are to the first (default: all)",
    )
    parser.add_argument(
        "--queries",
        type=_chosen_queries,
        default=read_queries(),
        help="numbers or names, separated by commas, or 'none' (default: all)",
    )
    parser.add_argument(
        "--keep", action="store_true", help="keep the loaded data, and reuse what was kept before"
    )
    parser.add_argument(
        "--reload",
        type=_engine_names,
        default=[],
        metavar="ENGINES",
        help="with --keep, load these again all the same",
    )
    return parser.parse_args()


def _engine_names(text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if name not in ENGINES:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(ENGINES)}")
    return names


def _chosen_queries(text: str) -> list[Query]:
    if text == "none":
        return []
    queries = {label: q for q in read_queries() for label in (str(q.number), q.name)}
    try:
        return [queries[label] for label in text.split(",")]
    except KeyError as label:
        raise argparse.ArgumentTypeError(f"bench/queries.sql has no query {label}") from None


def _cached_csv(log: WebLog, directory: Path) -> Path:
    csv = directory / "weblog.csv"
    if not csv.exists():
        progress(f"generating {log.rows:,} rows in {csv}")
        directory.mkdir(parents=True, exist_ok=True)
        unfinished = csv.with_suffix(".partial")
        with unfinished.open("wb") as file:
            file.writelines(log.csv_chunks())
        unfinished.rename(csv)
    return csv


def _run_engine(name: str, csv: Path, options: argparse.Namespace) -> EngineResult:
    directory = csv.parent / ("kept" if options.keep else "scratch") / name
    directory.parent.mkdir(exist_ok=True)
    engine = ENGINES[name](directory, options.settings)
    queries = [] if engine.merges else options.queries
    reuse = options.keep and name not in options.reload
    # In a process of its own, so that its memory is free again before the next engine starts.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = pool.submit(measure, engine, csv, queries, reuse).result()
    # After a failure the directory stays, for the sake of the server's log.
    if not options.keep:
        discard(directory)
    return result


def _wrong_row_counts(log: WebLog, results: dict[str, EngineResult]) -> Iterator[str]:
    for name, result in results.items():
        expected = log.count_keys() if ENGINES[name].merges else log.rows
        if result.rows != expected:
            yield f"{name} holds {result.rows:,} rows, not {expected:,}"


def _differing_answers(results: dict[str, EngineResult]) -> Iterator[str]:
    names = [name for name, result in results.items() if result.queries]
    for other in names[1:]:
        for query, outcome in results[names[0]].queries.items():
            if difference := first_difference(outcome.answer, results[other].queries[query].answer):
                yield f"query {query.number} ({query.name}), {names[0]} and {other}: {difference}"


if __name__ == "__main__":
    main()
