"""Clients that write a ledger table and its twin while something else happens."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import ledger
from harness.seed import seeded
from harness.twin import Twin
from harness.waiting import wait_until
from harness.workspace import Workspace

CLIENTS = 3
# Each has keys of its own, so the twins need not agree on the order of commits.
KEYS_EACH = 1500


@contextmanager
def writing(workspace: Workspace) -> Iterator[Callable[[], None]]:
    """No client may see an error. Yields a function that waits for more of each one's writes."""
    ending, counts = threading.Event(), [0] * CLIENTS

    def write(client: int, twin: Twin) -> None:
        rng = seeded("traffic", client)
        while not ending.is_set():
            count = rng.choice([1] * 6 + [20] * 3 + [1100])
            first = client * KEYS_EACH + rng.randint(1, KEYS_EACH - count)
            last = first + count - 1
            statements = [
                ledger.insert(first, last),
                ledger.insert(first, last),
                f"UPDATE t SET amount = amount + 1 WHERE k BETWEEN {first} AND {last}",
                f"DELETE FROM t WHERE k BETWEEN {first} AND {last}",
            ]
            twin.run("BEGIN", *rng.sample(statements, 2), rng.choice(["COMMIT"] * 4 + ["ROLLBACK"]))
            twin.assert_same(f"SELECT k, amount::int FROM t WHERE k = {first}")
            counts[client] += 1

    def wait_for_more() -> None:
        goals = [count + 5 for count in counts]
        wait_until(
            lambda: any(t.done() for t in threads) or all(map(int.__ge__, counts, goals)),
            "every client has written",
        )

    def guarded(client: int, twin: Twin) -> None:
        try:
            write(client, twin)
        finally:
            # One that has failed must not keep its locks.
            twin.doric.close()
            twin.heap.close()

    with ThreadPoolExecutor(CLIENTS) as pool:
        threads = [pool.submit(guarded, n, workspace.twin()) for n in range(CLIENTS)]
        try:
            wait_for_more()
            yield wait_for_more
            wait_for_more()
        finally:
            ending.set()
    for thread in threads:
        thread.result()
