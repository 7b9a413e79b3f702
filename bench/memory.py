"""Measure a backend's peak memory, beyond shared buffers, during one large COPY (Linux only)."""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from bench.engines.postgres import Doric
from bench.measure import discard, progress
from bench.options import DORIC_MODELS, common_parser
from bench.schema import TABLE
from bench.weblog import WebLog

LIMIT_BYTES = 10**9
SAMPLE_SECONDS = 0.01


def main() -> None:
    parser = common_parser(__doc__, default_rows=30_000_000)
    parser.add_argument("--engine", choices=DORIC_MODELS, default="doric")
    options = parser.parse_args()
    log = WebLog(options.rows, options.seed)
    engine = DORIC_MODELS[options.engine](options.directory / "memory", options.settings)

    discard(engine.directory)
    with engine.running():
        engine.create_table()
        progress(f"streaming {log.rows:,} rows into one COPY")
        started = time.perf_counter()
        peak = _peak_during_copy(engine, log)
        seconds = time.perf_counter() - started
        rows, size = int(engine.fetch_text(f"SELECT count(*) FROM {TABLE}")), engine.size()
    discard(engine.directory)

    print(f"Stored {rows:,} rows in {size / 1e6:,.0f} MB; {seconds:.0f} s, generation included.")
    print(f"The backend's peak RssAnon was {peak / 1e6:,.0f} MB.")
    if peak >= LIMIT_BYTES:
        sys.exit(f"That is over the limit of {LIMIT_BYTES / 1e6:,.0f} MB.")


def _peak_during_copy(engine: Doric, log: WebLog) -> int:
    status = Path(f"/proc/{engine.connection.info.backend_pid}/status")
    finished = Event()
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(_sample_peak, status, finished)
        try:
            with engine.connection.cursor().copy(f"COPY {TABLE} FROM STDIN (FORMAT csv)") as copy:
                for chunk in log.csv_chunks():
                    copy.write(chunk)
        finally:
            finished.set()
        return peak.result()


def _sample_peak(status: Path, finished: Event) -> int:
    peak = _anonymous_bytes(status)
    while not finished.wait(SAMPLE_SECONDS):
        peak = max(peak, _anonymous_bytes(status))
    return peak


def _anonymous_bytes(status: Path) -> int:
    """Return the process's private memory. Shared buffers count as RssShmem instead."""
    (kibibytes,) = re.findall(r"^RssAnon:\s+(\d+) kB", status.read_text(), re.MULTILINE)
    return int(kibibytes) * 1024


if __name__ == "__main__":
    main()
