"""Samples a backend's private memory (Linux only)."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from bench.engines.postgres import Connection

SAMPLE_SECONDS = 0.002


def peak_memory(connection: Connection, work: Callable[[], object]) -> int:
    """Return the most bytes that the connection's backend held during the work."""
    status = Path(f"/proc/{connection.info.backend_pid}/status")
    finished = Event()
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(_sample_peak, status, finished)
        try:
            work()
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
