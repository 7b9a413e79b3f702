"""The command-line options that all benchmarks take."""

import argparse
from pathlib import Path

from bench.engines.base import Engine
from bench.engines.clickhouse import ClickHouse
from bench.engines.duck import DuckDB
from bench.engines.postgres import Doric, DoricAggregate, DoricUnique, Heap

DORIC_MODELS: dict[str, type[Doric]] = {
    "doric": Doric,
    "doric-unique": DoricUnique,
    "doric-aggregate": DoricAggregate,
}
ENGINES: dict[str, type[Engine]] = {
    **DORIC_MODELS,
    "heap": Heap,
    "duckdb": DuckDB,
    "clickhouse": ClickHouse,
}


def common_parser(description: str | None, default_rows: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--directory",
        type=lambda text: Path(text).absolute(),
        required=True,
        help="where the CSV file and the databases go",
    )
    parser.add_argument("--rows", type=positive, default=default_rows, help="default: %(default)s")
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


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)
