"""The command-line options that the benchmarks share."""

import argparse
import math
from collections.abc import Callable, Collection
from pathlib import Path

from bench.engines.base import Engine
from bench.engines.clickhouse import ClickHouse
from bench.engines.duck import DuckDB
from bench.engines.postgres import Doric, DoricAggregate, DoricPartitioned, DoricUnique, Heap

DORIC_MODELS: dict[str, type[Doric]] = {
    "doric": Doric,
    "doric-unique": DoricUnique,
    "doric-aggregate": DoricAggregate,
}
ENGINES: dict[str, type[Engine]] = {
    **DORIC_MODELS,
    "doric-partitioned": DoricPartitioned,
    "heap": Heap,
    "duckdb": DuckDB,
    "clickhouse": ClickHouse,
}


def common_parser(description: str | None, default_rows: int | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--directory",
        type=lambda text: Path(text).absolute(),
        required=True,
        help="where the CSV files and the databases go",
    )
    if default_rows:
        parser.add_argument(
            "--rows", type=positive, default=default_rows, help="default: %(default)s"
        )
        parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="NAME=VALUE",
        help="a PostgreSQL setting, such as doric.threads=1; may be repeated",
    )
    return parser


def add_keeping(parser: argparse.ArgumentParser, engines: Collection[str]) -> None:
    parser.add_argument(
        "--keep", action="store_true", help="keep the loaded data, and reuse what was kept before"
    )
    parser.add_argument(
        "--reload",
        type=some_of(engines),
        default=[],
        metavar="ENGINES",
        help="with --keep, load these again all the same",
    )


def add_suites(parser: argparse.ArgumentParser, suites: Collection[str]) -> None:
    parser.add_argument(
        "--suites",
        type=some_of(suites),
        default=list(suites),
        help=f"some of {','.join(suites)} (default: all)",
    )
    parser.add_argument(
        "--scale", type=_scale, default=1.0, help="of tpch and ssb (default: %(default)g)"
    )
    parser.add_argument(
        "--queries",
        type=lambda text: [] if text == "none" else text.split(","),
        help="numbers or names, separated by commas, or 'none' (default: all)",
    )
    parser.add_argument(
        "--timeout",
        type=positive,
        default=60,
        help="the seconds after which a query is given up (default: %(default)s)",
    )
    parser.add_argument(
        "--icu-locale",
        help="PostgreSQL's default collation, or 'none' for the order of bytes, which the web log"
        " always has (default: en-US, if PostgreSQL has ICU)",
    )


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(choices):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(choices)}")
        return list(dict.fromkeys(text.split(",")))

    return parse


def _scale(text: str) -> float:
    # Below that, the generator gives a part the same supplier twice.
    if not 0.01 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a scale factor of at least 0.01")
    return float(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)
