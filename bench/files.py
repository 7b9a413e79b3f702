"""Makes and removes the benchmarks' files, and says what is under way."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def discard(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)


def cached(directory: Path, fill: Callable[[Path], None]) -> Path:
    """Create and fill the directory unless it exists. An interrupted attempt is never reused."""
    if not directory.exists():
        progress(f"generating {directory}")
        unfinished = directory.with_suffix(".partial")
        discard(unfinished)
        unfinished.mkdir(parents=True)
        fill(unfinished)
        unfinished.rename(directory)
    return directory
