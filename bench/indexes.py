"""Measure what prefix indexes, bloom indexes and rollups gain, and what they cost."""

import argparse
import hashlib
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.answers import Answer, first_difference, normalise
from bench.engines import duck
from bench.engines.base import Rows, quoted
from bench.engines.postgres import connect
from bench.files import cached, discard, progress
from bench.options import common_parser, positive, some_of
from bench.pgbench import Server, serving
from bench.report import print_table, print_title

WARM_RUNS = 5
YEAR = "timestamp '2026-01-01' + to_seconds(@ % (365 * 86400))"
# Each column's type, and DuckDB's SQL for its value in row n, where @ is a random number. No value
# follows the key, so that the bounds of segments rule out nothing. One URL in a million is odd.
COLUMNS = {
    "id": ("bigint", "n"),
    "token": ("text", "md5(n::text)"),
    "url": (
        "text",
        "'/catalog/' || ['books', 'garden', 'music', 'shoes', 'toys'][1 + @ % 5] || '/item-'"
        " || @ % 999983 || CASE WHEN n % 1000000 = 1000 THEN '?error=payment' ELSE '' END",
    ),
    "email": ("text", "left(md5(@::text), 10) || '.' || @ % 97 || chr(64) || 'example.com'"),
    "ordered_at": ("timestamp", YEAR),
    "shipped_at": ("timestamp", YEAR),
    "province": ("text", "'Province ' || @ % 30"),
    "browser": ("text", "'Browser ' || @ % 20"),
    "shop": ("integer", "@ % 1000"),
    "amount": ("bigint", "@ % 10000"),
}
TOTALS = "SELECT count(*), sum(amount) FROM {} WHERE "
TABLES = ("plain", "indexed")


@dataclass(frozen=True)
class Case:
    label: str
    index: str
    # With a place for the table.
    query: str


CASES = {
    "bloom": Case(
        "bloom, one text value",
        "doric_bloom (token)",
        f"SELECT id, amount FROM {{}} WHERE token = '{hashlib.md5(b'1234').hexdigest()}'",
    ),
    "ngram": Case(
        "ngram, a rare substring",
        "doric_bloom (url) WITH (ngram = 3)",
        TOTALS + "url LIKE '%error=pay%'",
    ),
    "range": Case(
        "prefix, 10 minutes of a year",
        "doric_prefix (ordered_at)",
        TOTALS + "ordered_at >= '2026-06-01 12:00:00' AND ordered_at < '2026-06-01 12:10:00'",
    ),
    "like": Case("prefix, LIKE 'abcd%'", "doric_prefix (email)", TOTALS + "email LIKE 'abcd%'"),
    "pair": Case(
        "prefix, text and 6 hours",
        "doric_prefix (province, shipped_at)",
        TOTALS + "province = 'Province 7'"
        " AND shipped_at >= '2026-06-01 12:00:00' AND shipped_at < '2026-06-01 18:00:00'",
    ),
    "rollup": Case(
        "rollup, 1,000 groups",
        "doric_rollup (shop) INCLUDE (amount) WITH (aggregates = 'sum(amount)')",
        "SELECT shop, count(*), sum(amount) FROM {} GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10",
    ),
    "copy": Case(
        "copy rollup, 1 row in 600",
        "doric_rollup (browser, province) INCLUDE (url, amount)",
        "SELECT count(*), sum(amount), max(url) FROM {}"
        " WHERE browser = 'Browser 3' AND province = 'Province 7'",
    ),
}


@dataclass(frozen=True)
class Timing:
    seconds: float
    answer: Answer


def _write_files(options: argparse.Namespace, directory: Path) -> None:
    """The table in the order of its key, and batches that replace random rows of it."""
    with duck.connect(directory / "scratch.duckdb") as connection:

        def export(numbers: str, file: str) -> None:
            values = ", ".join(
                value.replace("@", f"(hash(n, '{name}', '{file}', {options.seed}) >> 1)::bigint")
                for name, (_, value) in COLUMNS.items()
            )
            target = quoted(directory / f"{file}.csv")
            connection.execute(f"COPY (SELECT {values} FROM {numbers}) TO {target} (HEADER 0)")

        export(f"range({options.rows}) numbers(n)", "table")
        for batch in range(options.batches):
            key = f"(hash(i, {batch}, {options.seed}) % {options.rows})::bigint"
            export(f"(SELECT {key} AS n FROM range({options.batch_rows}) draws(i))", str(batch))
    (directory / "scratch.duckdb").unlink()


def _create(table: str) -> str:
    return f"CREATE TABLE {table} ({', '.join(f'{n} {kind}' for n, (kind, _) in COLUMNS.items())})"


def _copy(table: str, file: Path) -> str:
    return f"COPY {table} FROM {quoted(file)} (FORMAT csv)"


def _create_index(table: str, name: str) -> str:
    return f"CREATE INDEX by_{name} ON {table} USING {CASES[name].index}"


def _load(server: Server, table: str, file: Path, indexes: Sequence[str] = ()) -> float:
    """Replace the table. Return the seconds that its COPY took."""
    server.fetch(f"DROP TABLE IF EXISTS {table}")
    server.fetch(f"{_create(table)} USING doric WITH (unique_key = 'id')")
    for name in indexes:
        server.fetch(_create_index(table, name))
    server.fetch("CHECKPOINT")
    return server.timed(_copy(table, file))[0]


def _settle(server: Server, table: str) -> None:
    for statement in (f"CALL doric.compact('{table}')", f"VACUUM ANALYZE {table}", "CHECKPOINT"):
        server.fetch(statement)


def _once(fetch: Callable[[str], Rows], query: str) -> Timing:
    started = time.perf_counter()
    rows = fetch(query)
    return Timing(time.perf_counter() - started, normalise(rows))


def _best(fetch: Callable[[str], Rows], query: str) -> Timing:
    return min((_once(fetch, query) for _ in range(1 + WARM_RUNS)), key=lambda t: t.seconds)


def _check(name: str, ours: Timing, theirs: Timing, other: str = "without the index") -> None:
    if difference := first_difference(ours.answer, theirs.answer):
        sys.exit(f"WRONG ANSWER for {name}: {difference} {other}")


def _remark(server: Server, table: str, name: str) -> str:
    plan = server.fetch(f"EXPLAIN {CASES[name].query.format(table)}")
    return "" if re.search(rf"(Indexes|Rollup): [\w, ]*by_{name}\b", str(plan)) else "NOT PICKED"


def _gain(without: float, with_index: float) -> list[str]:
    return [f"{without * 1000:.2f}", f"{with_index * 1000:.2f}", f"{without / with_index:.1f}"]


def _time_duckdb(directory: Path, file: Path, names: Sequence[str]) -> dict[str, Timing]:
    progress("duckdb: loading and querying")
    directory.mkdir(parents=True)
    with duck.connect(directory / "visits.duckdb") as connection:

        def fetch(sql: str) -> Rows:
            return connection.execute(sql).fetchall()

        for statement in (_create("plain"), _copy("plain", file), "CHECKPOINT"):
            fetch(statement)
        return {name: _best(fetch, CASES[name].query.format("plain")) for name in names}


def _report_at_rest(server: Server, file: Path, duckdb: dict[str, Timing]) -> None:
    """One index at a time. Leaves the table "plain" loaded, and without any."""
    # The first load also pays for warming the server's memory.
    plain_load = min(_load(server, "plain", file) for _ in range(2))
    _settle(server, "plain")
    # Not the size of the file, which keeps the room that compaction needed.
    size = server.number("SELECT sum(blocks) * 8192 FROM doric.segments")
    gains = [["query, ms", "without", "with", "gain", "duckdb", ""]]
    costs = [["cost", "size, MB", "build, s", "COPY, s", "COPY/plain", ""]]
    costs.append(["the table alone", f"{size / 1e6:.1f}", "", f"{plain_load:.1f}", "", ""])
    for name, theirs in duckdb.items():
        progress(f"doric: {name}")
        label, query = CASES[name].label, CASES[name].query.format("plain")
        without = _best(server.fetch, query)
        build, _ = server.timed(_create_index("plain", name))
        with_index = _best(server.fetch, query)
        _check(name, with_index, without)
        _check(name, with_index, theirs, "in DuckDB")
        times = [*_gain(without.seconds, with_index.seconds), f"{theirs.seconds * 1000:.2f}"]
        gains.append([label, *times, _remark(server, "plain", name)])
        size = server.number(f"SELECT pg_relation_size('by_{name}')")
        server.fetch(f"DROP INDEX by_{name}")
        load = _load(server, "indexed", file, [name])
        server.fetch("DROP TABLE indexed")
        figures = [f"{figure:.1f}" for figure in (size / 1e6, build, load)]
        costs.append([label, *figures, f"{load / plain_load:.2f}", ""])
    print_table(gains)
    print(f"Each time is the best of {1 + WARM_RUNS} runs, planning included. DuckDB has no index.")
    print_table(costs)


def _upsert(directory: Path, files: Sequence[Path]) -> dict[str, float]:
    """Give both tables a batch each second, in one transaction. Return a batch's median seconds."""
    seconds = defaultdict(list)
    with connect(directory) as connection:
        writer = Server("doric", directory, connection)
        for file in files:
            due = time.monotonic() + 1
            with connection.transaction():
                for table in TABLES:
                    seconds[table].append(writer.timed(_copy(table, file))[0])
            time.sleep(max(0, due - time.monotonic()))
    return {table: median(times) for table, times in seconds.items()}


def _report_under_upserts(server: Server, files: Path, options: argparse.Namespace) -> None:
    """Two tables that are equal in every snapshot, of which one has all the indexes."""
    progress("doric: upserts")
    _load(server, "indexed", files / "table.csv", options.cases)
    _settle(server, "indexed")

    def compare(name: str, measure: Callable[[Callable[[str], Rows], str], Timing]) -> list[float]:
        server.fetch("BEGIN ISOLATION LEVEL REPEATABLE READ")
        without, with_index = (measure(server.fetch, CASES[name].query.format(t)) for t in TABLES)
        server.fetch("COMMIT")
        _check(name, with_index, without)
        return [without.seconds, with_index.seconds]

    during: dict[str, list[list[float]]] = defaultdict(list)
    batches = [files / f"{batch}.csv" for batch in range(options.batches)]
    with server.upkeep(), ThreadPoolExecutor(max_workers=1) as background:
        writing = background.submit(_upsert, server.directory, batches)
        while not (during and writing.done()):
            for name in options.cases:
                during[name].append(compare(name, _once))
        batch_seconds = writing.result()
        rows = [["query, ms", "during: without", "with", "gain", "after: without", "with", "gain"]]
        rows[0].append("")
        for name in options.cases:
            medians = (median(times) for times in zip(*during[name], strict=True))
            gains = [*_gain(*medians), *_gain(*compare(name, _best))]
            rows.append([CASES[name].label, *gains, _remark(server, "indexed", name)])
    print_title(
        f"{options.batches} batches of {options.batch_rows:,} random upserts, at most one a second,"
        " with the workers on"
    )
    print_table(rows)
    print("During them each time is a median. Straight after them it is the best of its runs.")
    print(
        f"A batch takes {batch_seconds['plain'] * 1000:.0f} ms without indexes,"
        f" and {batch_seconds['indexed'] * 1000:.0f} ms with all of these."
    )


def main() -> None:
    parser = common_parser(__doc__, default_rows=5_000_000)
    text = f"some of {','.join(CASES)} (default: all)"
    parser.add_argument("--cases", type=some_of(CASES), default=list(CASES), help=text)
    for name, count in (("batch-rows", 10_000), ("batches", 25)):
        parser.add_argument(f"--{name}", type=positive, default=count, help="default: %(default)s")
    options = parser.parse_args()
    directory = options.directory / "indexes"
    sizes = f"{options.rows}-{options.batch_rows}-{options.batches}-{options.seed}"
    files = cached(directory / sizes, lambda target: _write_files(options, target))
    for engine in ("duckdb", "doric"):
        discard(directory / engine)
    duckdb = _time_duckdb(directory / "duckdb", files / "table.csv", options.cases)
    discard(directory / "duckdb")
    with serving("doric", directory / "doric", options.settings) as server:
        server.fetch("CREATE EXTENSION doric")
        server.set_upkeep(False)
        print_title(f"Indexes and rollups on a unique table of {options.rows:,} rows")
        _report_at_rest(server, files / "table.csv", duckdb)
        _report_under_upserts(server, files, options)
    discard(directory / "doric")
    print("Every answer is the same with and without its index.")


if __name__ == "__main__":
    main()
