"""Measure what store_row_column gives a table of 100 columns, beside heap."""

import sys
from collections import defaultdict
from statistics import median

from bench.files import discard, progress
from bench.options import common_parser, positive
from bench.pgbench import serving
from bench.report import print_table, print_title

# The columns take turns at these types and values.
KINDS = (
    ("integer", "random(1, 1000000)"),
    ("text", "'tag ' || random(1, 50)"),
    ("numeric(12, 2)", "random(1, 1000000) * 0.01"),
    ("timestamp", "timestamp '2026-01-01' + random(1, 30000000) * interval '1 second'"),
    ("text", "'user' || random(1, 1000000) || '@example.com'"),
)
COLUMNS = {f"c{n}": KINDS[n % len(KINDS)] for n in range(99)}
TABLES = {
    "whole_rows": "USING doric WITH (unique_key = 'id', store_row_column = true)",
    "columns": "USING doric WITH (unique_key = 'id')",
    "heap": "",
}


def _scripts(table: str, rows: int) -> dict[str, str]:
    draw = f"\\set id random(1, {rows})\n"
    merge = " ON CONFLICT (id) DO UPDATE SET c0 = excluded.c0" * (table == "heap")

    def update(count: int) -> str:
        keys = f"1 + (:id + n * {rows // count}) % {rows} FROM generate_series(1, {count}) n"
        return f"{draw}INSERT INTO {table} (c0, id) SELECT :id::int, {keys}{merge};\n"

    return {
        "reads by key": f"{draw}SELECT * FROM {table} WHERE id = :id;\n",
        "partial updates of 1 row": (
            f"{draw}INSERT INTO {table} (id, c0) VALUES (:id, :id){merge};\n"
        ),
        "partial updates of 100 rows": update(100),
    }


def main() -> None:
    parser = common_parser(__doc__, default_rows=2_000_000)
    for name, default in (("rounds", 3), ("seconds", 2)):
        parser.add_argument(
            f"--{name}", type=positive, default=default, help="default: %(default)s"
        )
    options = parser.parse_args()
    directory = options.directory / "wide"
    discard(directory)
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    # Waiting for the disk would hide the difference.
    with serving("doric", directory, ["synchronous_commit=off", *options.settings]) as server:
        server.fetch("CREATE EXTENSION doric")
        server.fetch("ALTER ROLE postgres SET enable_unique_key_partial_update = on")
        server.fetch(f"SELECT setseed(sin({options.seed}))")
        values = ", ".join(f"({value})::{kind} {name}" for name, (kind, value) in COLUMNS.items())
        source = f"SELECT id::bigint, {values} FROM generate_series(1, {options.rows}) id"
        for table, storage in TABLES.items():
            progress(f"loading {table}")
            server.fetch(f"CREATE TABLE {table} {storage} AS {source}")
            source = f"TABLE {table}"
        server.fetch("ALTER TABLE heap ADD PRIMARY KEY (id)")
        # After doric.compact, the sizes would count the free space that it leaves.
        server.fetch("VACUUM FULL whole_rows, columns")
        server.fetch("VACUUM ANALYZE")
        server.fetch("CHECKPOINT")
        sizes = [server.number(f"SELECT pg_total_relation_size('{t}')") / 1e6 for t in TABLES]
        for measure in _scripts("heap", options.rows):
            for table in [*TABLES] * options.rounds:
                (directory / "script.sql").write_text(_scripts(table, options.rows)[measure])
                rates[measure][table].append(
                    server.run("script", "prepared", 1, options.seconds).rate
                )
        totals = "count(*), count(c0), sum(c2), sum(length(c4)), max(c98)"
        if len({tuple(server.fetch(f"SELECT {totals} FROM {table}")) for table in TABLES}) != 1:
            sys.exit("WRONG ANSWER: the tables differ in columns that were not updated")
    discard(directory)
    print_title(f"{options.rows:,} rows of 100 columns, one client")
    report = [["median per second", *TABLES, "whole_rows/columns", ""]]
    lines = {name: [median(own[table]) for table in TABLES] for name, own in rates.items()}
    for name, figures in (lines | {"size, MB": sizes}).items():
        report.append([name, *(f"{f:,.0f}" for f in figures), f"{figures[0] / figures[1]:.2f}", ""])
    print_table(report)


if __name__ == "__main__":
    main()
