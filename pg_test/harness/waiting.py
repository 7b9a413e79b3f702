"""Waiting for a state, so that no test depends on how fast the machine is."""

import time
from collections.abc import Callable

# Only turns a hang into a failure: no correct run comes near it.
HANG_SECONDS = 180


def wait_until(condition: Callable[[], object], description: str) -> None:
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {description}"
        time.sleep(0.01)
