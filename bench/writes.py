"""Compare doric with heap on TPC-B, upserts, reads by key, and large updates and deletes."""

import argparse
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean, median

from bench import orders
from bench.engines.base import CORES, MACHINE_MEGABYTES
from bench.engines.postgres import SERVER_SCRIPT, connect
from bench.files import discard, progress
from bench.options import add_keeping, common_parser, positive, some_of
from bench.pgbench import Server, serving

PARTS = ("tpcb", "reads", "upserts", "bulk", "endurance", "snapshot")
ENGINES = ("heap", "doric")
PROTOCOLS = ("prepared", "simple")
SIZE = "SELECT pg_total_relation_size('orders')"
SCAN_RUNS = 7


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.directory: Path = options.directory / "writes"
        self.loaded: set[Path] = set()
        # Each measure's figures, one for each round, by engine.
        self.figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.endurance_rows: list[list[str]] = []
        self.remarks: list[str] = []

    def tpcb(self) -> None:
        with self._fresh("tpcb", self.options.engines) as servers:
            committed = self._alternate(servers, "tpcb", "TPC-B")
            for server in servers:
                (sums,) = server.fetch(
                    "SELECT (SELECT sum(abalance) FROM pgbench_accounts),"
                    " (SELECT sum(tbalance) FROM pgbench_tellers),"
                    " (SELECT sum(bbalance) FROM pgbench_branches),"
                    " (SELECT sum(delta) FROM pgbench_history)"
                )
                _require(len(set(sums)) == 1, f"{server.engine}'s balances differ: {sums}")
                _require_rows(server, "pgbench_history", committed[server.engine])
                _require_rows(server, "pgbench_accounts", self.options.scale * 100_000)
        self.remarks.append(f"TPC-B ran at scale {self.options.scale}, and its balances add up.")

    def by_key(self, reads: bool, upserts: bool) -> None:
        with self._fresh("orders", self.options.engines) as servers:
            if reads:
                self._alternate(servers, "read", "reads by key, fresh")
            if upserts:
                self._alternate(servers, "upsert", "upserts")
            if reads and upserts:
                self._alternate(servers, "read", "reads by key, after upserts")
            for server in servers:
                _require_rows(server, "orders", self.options.rows)
                # pgbench does not mind a read that finds nothing.
                for key in range(1, self.options.rows, self.options.rows // 200 + 1):
                    _require_rows(server, f"orders WHERE id = {key}", 1)

    def bulk(self) -> None:
        rows = self.options.rows // 5
        update = "UPDATE orders SET amount = amount + 1, status = 'repriced' WHERE"
        shapes = {
            "adjacent": (f"id <= {rows}", f"id > {self.options.rows - rows}"),
            "scattered": (f"id % 5 = 1 AND id <= {rows * 5}", "id % 5 = 0"),
        }
        for shape, (updated, deleted) in [*shapes.items()] * self.options.bulk_rounds:
            for engine in self.options.engines:
                with self._fresh("orders", [engine]) as (server,), server.upkeep():
                    for sql in (f"{update} {updated}", f"DELETE FROM orders WHERE {deleted}"):
                        seconds, count = server.timed(sql)
                        _require(count == rows, f"{engine} changed {count:,} rows in: {sql}")
                        measure = f"{sql.split()[0]} of {rows:,} {shape} rows, rows/s"
                        self._record(measure, engine, rows / seconds)
                    _require_rows(server, "orders WHERE status = 'repriced'", rows)
                    _require_rows(server, "orders", self.options.rows - rows)

    def endurance(self, hold_snapshot: bool) -> None:
        options = self.options
        engine = "doric" if "doric" in options.engines else "heap"
        label = f"{engine}, old snapshot" if hold_snapshot else engine
        with self._fresh("orders", [engine]) as (server,):
            with connect(server.directory) as connection, ThreadPoolExecutor(1) as pool:
                reader = Server(engine, server.directory, connection)
                if hold_snapshot:
                    reader.fetch("BEGIN ISOLATION LEVEL REPEATABLE READ")
                old_answers = _answers(reader)
                sizes = [server.number(SIZE)]
                with server.upkeep():
                    seconds, protocol = options.endurance_seconds, options.protocols[0]
                    load = pool.submit(server.run, "upsert", protocol, options.clients, seconds)
                    while wait([load], seconds / 120).not_done:
                        sizes.append(server.number(SIZE))
                        if len(sizes) % 12 == 0:
                            progress(f"{label}: {sizes[-1] / 1e6:,.0f} MB")
                    rate = load.result().rate
                workers = server.number(
                    "SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ '^doric'"
                    " AND backend_type !~ 'launcher'"
                )
                sizes.append(server.number(SIZE))
                before = _scan_milliseconds(server)
                answers = _answers(server)
                if hold_snapshot:
                    _require(_answers(reader) == old_answers, "the old snapshot's answers changed")
            if engine == "doric":
                server.fetch("CALL doric.compact('orders')")
            server.fetch("VACUUM FULL orders")
            after, compacted = _scan_milliseconds(server), server.number(SIZE)
            _require(_answers(server) == answers, "compaction changed the answers")
            _require_rows(server, "orders", options.rows)
        for measure, left, tidy in (
            ("size, MB", sizes[-1] / 1e6, compacted / 1e6),
            ("peak size, MB", max(sizes) / 1e6, compacted / 1e6),
            *((f"scan for {name}, ms", before[name], after[name]) for name in orders.SCANS),
        ):
            cells = [f"{label}: {measure}", f"{left:,.1f}", f"{tidy:,.1f}", f"{left / tidy:.2f}"]
            self.endurance_rows.append(cells)
        course = ", ".join(f"{sizes[(len(sizes) - 1) * n // 10] / 1e6:,.0f}" for n in range(11))
        self.remarks.append(
            f"{label}: {rate:,.0f} {protocol} upserts/s for {seconds} s; MB at each tenth:"
            f" {course}; doric workers still running when the load stopped: {workers}."
        )

    def print_report(self) -> None:
        options = self.options
        print(
            f"\n{options.rows:,} rows, {options.clients} clients. {CORES} cores,"
            f" {MACHINE_MEGABYTES / 1024:.0f} GiB."
        )
        rows = []
        for measure, engines in self.figures.items():
            cells = [f"{mean(f):,.0f} ({min(f):,.0f} to {max(f):,.0f})" for f in engines.values()]
            both = len(engines) == len(ENGINES)
            ratio = f"{mean(engines['doric']) / mean(engines['heap']):.2f}" if both else ""
            rows.append([measure, *cells, *[""] * (len(options.engines) - len(cells)), ratio])
        _print_table(["mean of rounds (range)", *options.engines, "doric/heap"], rows)
        _print_table(["endurance", "as left", "compacted", "ratio"], self.endurance_rows)
        print("", *self.remarks, sep="\n")

    def _alternate(self, servers: Sequence[Server], script: str, label: str) -> Counter[str]:
        """Run rounds on each engine in turn. Return how many transactions each committed."""
        options = self.options
        committed = Counter[str]()
        for _ in range(options.rounds):
            for protocol in options.protocols:
                for server in servers:
                    with server.upkeep():
                        done = server.run(script, protocol, options.clients, options.seconds)
                    committed[server.engine] += done.transactions
                    self._record(f"{label}, {protocol}, tps", server.engine, done.rate)
        return committed

    def _record(self, measure: str, engine: str, figure: float) -> None:
        progress(f"{engine}: {measure}: {figure:,.0f}")
        self.figures[measure][engine].append(figure)

    @contextmanager
    def _fresh(self, data: str, engines: Sequence[str]) -> Iterator[list[Server]]:
        """Start each engine on a copy of its data as loaded."""
        with ExitStack() as stack:
            servers = []
            for engine in engines:
                directory = self.directory / engine
                loaded = self._load(data, engine)
                _discard_cluster(directory)
                subprocess.run(["cp", "-Rp", loaded, directory], check=True)
                rows = self.options.rows
                (directory / "read.sql").write_text(orders.read_script(rows))
                (directory / "upsert.sql").write_text(orders.upsert_script(engine, rows))
                server = stack.enter_context(serving(engine, directory, self.options.settings))
                server.prewarm()
                servers.append(server)
            # Else the copies' writeback would slow the first commits.
            subprocess.run(["sync"], check=True)
            yield servers

    def _load(self, data: str, engine: str) -> Path:
        options = self.options
        size = options.scale if data == "tpcb" else f"{options.rows}-{options.seed}"
        directory = self.directory / f"loaded-{engine}-{data}-{size}"
        # Written last, so that an interrupted load is never reused.
        complete = directory / "complete"
        reusable = options.keep and engine not in options.reload and complete.exists()
        if directory in self.loaded or reusable:
            return directory
        progress(f"{engine}: loading {data}")
        _discard_cluster(directory)
        # A small WAL makes the directory quick to copy.
        with serving(engine, directory, [*options.settings, "max_wal_size=64MB"]) as server:
            if engine == "doric":
                server.fetch("CREATE EXTENSION doric")
            server.set_upkeep(False)
            if data == "tpcb":
                server.pgbench("--initialize", "--quiet", f"--scale={options.scale}")
            else:
                for statement in orders.load(engine, options.rows, options.seed):
                    server.fetch(statement)
        complete.touch()
        self.loaded.add(directory)
        return directory


def main() -> None:
    options = _parse_options()
    benchmark = Benchmark(options)
    parts = options.parts
    try:
        if "tpcb" in parts:
            benchmark.tpcb()
        if "reads" in parts or "upserts" in parts:
            benchmark.by_key("reads" in parts, "upserts" in parts)
        if "bulk" in parts:
            benchmark.bulk()
        if "endurance" in parts:
            benchmark.endurance(hold_snapshot=False)
        if "snapshot" in parts:
            benchmark.endurance(hold_snapshot=True)
    finally:
        benchmark.print_report()
    # After a failure the directories stay, for the sake of the servers' logs.
    if options.keep:
        print(f"The clusters, with pgbench's scripts, are in {benchmark.directory}.")
    else:
        for directory in (*benchmark.loaded, *(benchmark.directory / e for e in options.engines)):
            discard(directory)


def _parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__, default_rows=5_000_000)
    for name, choices in (("parts", PARTS), ("engines", ENGINES), ("protocols", PROTOCOLS)):
        text = f"some of {','.join(choices)} (default: all)"
        parser.add_argument(f"--{name}", type=some_of(choices), default=choices, help=text)
    for name, default, text in (
        ("clients", 8, "pgbench's clients"),
        ("scale", 20, "TPC-B's scale"),
        ("rounds", 4, "rounds for each engine and protocol"),
        ("seconds", 5, "the length of a round"),
        ("bulk-rounds", 2, "rounds of updating and deleting a fifth of the rows"),
        ("endurance-seconds", 600, "the length of the endurance and snapshot parts"),
    ):
        text += " (default: %(default)s)"
        parser.add_argument(f"--{name}", type=positive, default=default, help=text)
    add_keeping(parser, ENGINES)
    return parser.parse_args()


def _discard_cluster(directory: Path) -> None:
    subprocess.run([SERVER_SCRIPT, "stop", directory, "immediate"], check=True)
    discard(directory)


def _answers(server: Server) -> list[object]:
    return [server.fetch(sql) for sql in orders.SCANS.values()]


def _scan_milliseconds(server: Server) -> dict[str, float]:
    runs = [{n: server.timed(sql)[0] for n, sql in orders.SCANS.items()} for _ in range(SCAN_RUNS)]
    return {name: 1000 * median(run[name] for run in runs) for name in orders.SCANS}


def _require(holds: bool, fault: str) -> None:
    if not holds:
        sys.exit(f"WRONG ANSWER: {fault}")


def _require_rows(server: Server, source: str, expected: int) -> None:
    rows = server.number(f"SELECT count(*) FROM {source}")
    _require(rows == expected, f"{server.engine} has {rows:,} rows, not {expected:,}, in {source}")


def _print_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print()
        for cells in (heading, ["---", *["---:"] * (len(heading) - 1)], *rows):
            print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
