"""Concurrent random writes, with compaction, cancels and kill -9, against heap twins.

DORIC_KILLS=200 gives the long run. The seed fixes each writer's choices, but not how they
interleave, so a failure prints its transaction.
"""

import os
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import psycopg

from harness import ledger, sqlstate, workers
from harness.cluster import Cluster
from harness.constants import ROW_EXECUTOR, TINY_MEMORY
from harness.inspection import assert_sound
from harness.seed import seeded
from harness.session import Session
from harness.waiting import HANG_SECONDS
from randomized.writers import HOT_KEYS, KEYS, SUBJECTS, History, Subject, Writer, is_cancel

KILLS = int(os.environ.get("DORIC_KILLS", "12"))
WRITERS = 4
SHORT_SECONDS = max(0.5, 18 / max(KILLS, 12))
# Workers may take some seconds to come, so now and then a round outlasts that.
LONG_SECONDS, LONG_EVERY = 6, 25


def connect(cluster: Cluster) -> Session:
    # With this work_mem, the twins' NOT IN is always hashed.
    return cluster.connect(options="-c deadlock_timeout=30ms -c work_mem=64MB")


def maintain(session: Session, rng: random.Random, subjects: list[Subject]) -> None:
    subject = rng.choice(subjects)
    statements = ["CALL doric.compact('{}')"] * 2 + ["VACUUM {}", "VACUUM (FREEZE, ANALYZE) {}"]
    try:
        session.run(rng.choice(statements).format(subject.name), f"VACUUM {subject.twin}")
    except psycopg.Error as error:
        if not is_cancel(error):
            raise
    time.sleep(rng.uniform(0, 0.4))


def play_round(cluster: Cluster, history: History, number: int, *, kill: bool) -> list[Subject]:
    rng, ending = seeded("round", number), threading.Event()
    # Few tables at a time, so that writers meet.
    subjects = [SUBJECTS[number % len(SUBJECTS)], rng.choice(SUBJECTS)]
    observer, *sessions = (connect(cluster) for _ in range(WRITERS + 2))
    sessions[0].configure(TINY_MEMORY)

    def repeat(action: Callable[[], None], log: Callable[[], list[str]] = list) -> None:
        try:
            while not ending.is_set():
                action()
        except Exception as error:
            disconnected = isinstance(error, psycopg.OperationalError) and not error.sqlstate
            if not (kill and ending.is_set() and disconnected):
                error.add_note(";\n".join(" ".join(line.split()) for line in log()))
                raise

    def write(n: int) -> None:
        writer = Writer(sessions[n], seeded("writer", number, n), history)
        repeat(partial(writer.transaction, subjects), lambda: writer.log)

    with ThreadPoolExecutor(WRITERS + 1) as pool:
        upkeep = partial(maintain, sessions[-1], seeded("upkeep", number), subjects)
        threads = [pool.submit(repeat, upkeep), *(pool.submit(write, n) for n in range(WRITERS))]
        seconds = LONG_SECONDS if number % LONG_EVERY == 1 else SHORT_SECONDS
        deadline = time.monotonic() + seconds * rng.uniform(0.6, 1.4)
        try:
            while time.monotonic() < deadline and not any(thread.done() for thread in threads):
                time.sleep(rng.uniform(0, 0.15))
                targets = [s.pid for s in sessions] + workers.pids(observer, workers.COMPACTOR)
                observer.run(f"SELECT pg_cancel_backend({rng.choice(targets)})")
            busy = workers.pids(observer, workers.COMPACTOR)
            for thread in threads:
                if thread.done():
                    thread.result()
        except BaseException:
            # A writer that has failed may hold locks that the others wait for.
            ending.set()
            cluster.stop("immediate")
            raise
        finally:
            ending.set()
        if kill:
            history.events["killed workers"] += bool(busy)
            with cluster.crashing(rng.choice(sessions), rng.choice(busy) if busy else None):
                wait(threads, HANG_SECONDS)
        for thread in threads:
            thread.result()
    return subjects


def verify(session: Session, history: History, subjects: list[Subject], number: int) -> None:
    committed = set(session.column("SELECT number FROM commits"))
    assert not history.acknowledged - committed, "acknowledged commits were lost"
    assert not committed - history.unrefused, "failed transactions have committed"
    keys = [*range(HOT_KEYS), *seeded("keys", number).sample(range(KEYS), 4)]
    for subject in SUBJECTS:
        subject.assert_same(session, columns="count(*), sum(amount), sum(stamp), max(note)")
        assert_sound(session, subject.name)
    for subject in set(subjects):
        subject.assert_same(session)
        for key in keys:
            subject.assert_same(session, f"k = {key}")
        with session.using(ROW_EXECUTOR):
            subject.assert_same(session)
        indexes = {"pkey": ("k", subject.primary_key), "tag": ("tag", subject.tag_index)}
        with session.using(ledger.THROUGH_AN_INDEX):
            for suffix, (column, exists) in indexes.items():
                for columns in ("*", column) if exists else ():
                    plan = session.plan(subject.differences(f"{column} >= 0", columns))
                    plan.assert_has(f"{subject.name}_{suffix}")
                    subject.assert_same(session, f"{column} >= 0", columns)


def test_random_writes_survive_compaction_cancels_and_kills() -> None:
    history = History()
    with Cluster.running(workers=True) as cluster:
        session = cluster.connect()
        session.run("CREATE TABLE commits (number bigint)")
        for subject in SUBJECTS:
            subject.create(session)
        for number in range(KILLS + 1):
            is_last = number == KILLS
            written = play_round(cluster, history, number, kill=not is_last)
            verify(connect(cluster), history, SUBJECTS if is_last else written, number)
    print(f"{len(history.acknowledged)} commits, {dict(history.events)}")
    assert history.acknowledged
    assert history.events[sqlstate.SERIALIZATION_FAILURE], "the writers never met"
