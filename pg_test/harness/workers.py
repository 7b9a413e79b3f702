"""Turns the background workers on, and watches them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness import ledger
from harness.cluster import Cluster
from harness.inspection import summary
from harness.session import Session
from harness.table import Model
from harness.twin import Twin
from harness.waiting import wait_until

LAUNCHER = "doric launcher"
COMPACTOR = "doric compactor"


def pids(session: Session, backend_type: str) -> list[int]:
    return session.column(f"SELECT pid FROM pg_stat_activity WHERE backend_type = '{backend_type}'")


@contextmanager
def autocompact(cluster: Cluster, value: str = "on") -> Iterator[None]:
    def reload(change: str) -> None:
        cluster.connect().run(f"ALTER SYSTEM {change}", "SELECT pg_reload_conf()")

    def wait_for(wanted: str) -> None:
        session = cluster.connect()
        wait_until(lambda: session.value("SHOW doric.autocompact") == wanted, "it is reloaded")
        if wanted == "off":
            wait_until(lambda: not pids(session, COMPACTOR), "the workers have left")

    before = cluster.connect().value("SHOW doric.autocompact")
    reload(f"SET doric.autocompact = {value}")
    try:
        wait_for(value)
        yield
    finally:
        reload("RESET doric.autocompact")
        wait_for(before)


def wait_until_folded(session: Session, table: str = "t") -> None:
    wait_until(lambda: summary(session, table).small_runs == 0, f"{table} has no small runs")


def is_mostly_live(session: Session) -> bool:
    stored = summary(session)
    return stored.deleted_rows <= 0.32 * (stored.rows + stored.deleted_rows)


def create_large(twin: Twin) -> None:
    """A table that takes long enough to compact for catch_compactor."""
    twin.create(ledger.table(Model.DUPLICATE))
    twin.run(ledger.insert(1, 150_000))
    ledger.create_index(twin)


def catch_compactor(session: Session) -> dict[str, Any]:
    """Makes work, changing no value, until doric.compactions shows some. Returns that row."""
    seen: list[dict[str, Any]] = []

    def is_seen() -> bool:
        seen.extend(session.column("SELECT to_jsonb(c) FROM doric.compactions c"))
        if not seen and is_mostly_live(session):
            session.run("UPDATE t SET amount = amount WHERE random() < 0.6")
        return bool(seen)

    wait_until(is_seen, "a worker is seen at work")
    return seen[0]
