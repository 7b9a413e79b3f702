"""Measure a backend's peak memory, beyond shared buffers, during one large COPY (Linux only)."""

import sys
import time

from bench.engines.base import Database
from bench.engines.postgres import Doric
from bench.files import discard, progress
from bench.options import DORIC_MODELS, common_parser
from bench.peak import peak_memory
from bench.weblog import EVENTS, WebLog

LIMIT_BYTES = 10**9


def main() -> None:
    parser = common_parser(__doc__, default_rows=30_000_000)
    parser.add_argument("--engine", choices=DORIC_MODELS, default="doric")
    options = parser.parse_args()
    log = WebLog(options.rows, options.seed)
    database = Database("weblog", (EVENTS,), options.settings)
    engine = DORIC_MODELS[options.engine](options.directory / "memory", database)

    discard(engine.directory)
    with engine.running():
        engine.create_tables()
        progress(f"streaming {log.rows:,} rows into one COPY")
        started = time.perf_counter()
        peak = peak_memory(engine.connection, lambda: _stream(engine, log))
        seconds = time.perf_counter() - started
        rows, size = engine.rows(), engine.size()
    discard(engine.directory)

    print(f"Stored {rows:,} rows in {size / 1e6:,.0f} MB; {seconds:.0f} s, generation included.")
    print(f"The backend's peak RssAnon was {peak / 1e6:,.0f} MB.")
    if peak >= LIMIT_BYTES:
        sys.exit(f"That is over the limit of {LIMIT_BYTES / 1e6:,.0f} MB.")


def _stream(engine: Doric, log: WebLog) -> None:
    with engine.connection.cursor().copy(f"COPY {EVENTS.name} FROM STDIN (FORMAT csv)") as copy:
        for chunk in log.csv_chunks():
            copy.write(chunk)


if __name__ == "__main__":
    main()
