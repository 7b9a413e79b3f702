"""Random write transactions that keep a heap twin equal to a doric table under any concurrency.

Each statement goes to the doric table first, so every wait, re-check and conflict happens there.
The transaction then holds the rows that it changed, and repeats the statement on the twin, which
computes its own values. So the two tables are equal in every snapshot, and the twin never waits.

Under READ COMMITTED the repeat could meet rows that were committed in between. It is therefore
confined to the rows in which the tables differ, and must count as many as the first statement did.
"""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg
from psycopg.pq import TransactionStatus

from harness import sqlstate
from harness.session import Session
from harness.table import Model, Table

KEYS = 6000
HOT_KEYS = 16
# Keys below this are never deleted or moved, so no statement may miss them, however it has waited.
LASTING_KEYS = 6
TAGS = 200

# Every write gives its rows a new stamp, so (k, note, stamp) names one version of one row.
_COLUMNS = "k int, tag int, amount bigint, peak int, note text, stamp bigint"
_AGGREGATES = {"tag": "replace", "amount": "sum", "peak": "max", "note": "min", "stamp": "replace"}
_REPLACE = "tag = s.tag, amount = s.amount, peak = s.peak, note = s.note, stamp = s.stamp"
_ACCUMULATE = """tag = s.tag, amount = t.amount + s.amount, peak = greatest(t.peak, s.peak),
                 note = least(t.note, s.note), stamp = s.stamp"""
_LOCK_NOT_AVAILABLE = "55P03"
_CONFLICTS = (sqlstate.SERIALIZATION_FAILURE, sqlstate.DEADLOCK_DETECTED, _LOCK_NOT_AVAILABLE)
_LEVELS = ("READ COMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")


@dataclass(frozen=True)
class Subject:
    name: str
    model: Model
    key: str = "k"
    primary_key: bool = False
    tag_index: bool = False

    @property
    def twin(self) -> str:
        return f"{self.name}_twin"

    @property
    def merges(self) -> bool:
        return self.model is not Model.DUPLICATE

    @property
    def has_unique_keys(self) -> bool:
        return self.merges or self.primary_key

    @property
    def merge(self) -> str:
        """The SET list that merges row s into row t."""
        return _REPLACE if self.model is Model.UNIQUE else _ACCUMULATE

    def create(self, session: Session) -> None:
        columns = _COLUMNS + (", PRIMARY KEY (k)" if self.primary_key else "")
        session.run(
            Table(columns, self.model, self.key, _AGGREGATES, name=self.name).create_doric,
            f"CREATE TABLE {self.twin} ({_COLUMNS})",
            f"CREATE {'UNIQUE' if self.has_unique_keys else ''} INDEX ON {self.twin} (k)",
        )
        if self.tag_index:
            session.run(f"CREATE INDEX {self.name}_tag ON {self.name} (tag)")
        for name in (self.name, self.twin):
            session.run(f"INSERT INTO {name} {_series(0, KEYS, 0)}", f"ANALYZE {name}")

    def differences(self, condition: str, columns: str = "*") -> str:
        """A query for the rows that only one of the two tables has."""
        ours, theirs = (
            f"SELECT {columns} FROM {n} WHERE {condition}" for n in (self.name, self.twin)
        )
        return f"""WITH ours AS MATERIALIZED ({ours}), theirs AS MATERIALIZED ({theirs})
                   SELECT 'doric' AS side, * FROM (TABLE ours EXCEPT ALL TABLE theirs) UNION ALL
                   SELECT 'heap', * FROM (TABLE theirs EXCEPT ALL TABLE ours)"""

    def assert_same(self, session: Session, condition: str = "true", columns: str = "*") -> None:
        found = session.rows(f"{self.differences(condition, columns)} ORDER BY 2 LIMIT 10")
        assert not found, f"{self.name} differs in {columns} where {condition}: {found}"


SUBJECTS = [
    Subject("keyless", Model.DUPLICATE, key="", tag_index=True),
    Subject("sorted", Model.DUPLICATE),
    Subject("sorted_primary", Model.DUPLICATE, primary_key=True),
    Subject("latest", Model.UNIQUE),
    Subject("latest_indexed", Model.UNIQUE, primary_key=True, tag_index=True),
    Subject("summed", Model.AGGREGATE),
    Subject("summed_indexed", Model.AGGREGATE, tag_index=True),
]


def _series(first: int, last: int, stamp: int) -> str:
    return f"""SELECT k, (k + {stamp}) % {TAGS} AS tag, k % 7 + {stamp % 90}::bigint AS amount,
                      nullif((k + {stamp}) % 5, 0) AS peak, '{stamp}/' || k AS note,
                      {stamp}::bigint AS stamp
               FROM generate_series({first}, {last}) k"""


@dataclass
class History:
    """What all the writers of a run have been told."""

    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    acknowledged: set[int] = field(default_factory=set)
    # COMMIT was sent and did not fail, though the server may have died before it answered.
    unrefused: set[int] = field(default_factory=set)
    events: Counter[str] = field(default_factory=Counter)


class Writer:
    def __init__(self, session: Session, rng: random.Random, history: History) -> None:
        self.session, self.rng, self.history = session, rng, history
        # These describe the current transaction and step.
        self.level, self.subject, self.stamp = _LEVELS[0], SUBJECTS[0], 0
        self.may_violate = False
        self.log: list[str] = []

    def transaction(self, subjects: list[Subject]) -> None:
        self.level, self.log = self.rng.choice(_LEVELS), []
        try:
            self._attempt(subjects)
        except psycopg.Error as error:
            self._excuse(error)
        while self.session.connection.info.transaction_status != TransactionStatus.IDLE:
            try:
                self._run("ROLLBACK")
            except psycopg.Error as error:
                self._excuse(error)

    def _attempt(self, subjects: list[Subject]) -> None:
        rng, savepoints = self.rng, 0
        self._run(f"BEGIN ISOLATION LEVEL {self.level}")
        self._run(f"SET LOCAL doric.vectorize = {rng.random() < 0.8}")
        self._run(f"SET LOCAL enable_seqscan = {rng.random() < 0.7}")
        self.subject = rng.choice(subjects)
        for _ in range(rng.randint(1, 4)):
            if rng.random() < 0.25:
                savepoints += 1
                self._run(f"SAVEPOINT s{savepoints}")
            try:
                self._step()
            except psycopg.Error as error:
                if not savepoints:
                    raise
                self._excuse(error)
                self._run(f"ROLLBACK TO s{savepoints}")
            if savepoints and rng.random() < 0.4:
                savepoints = rng.randint(1, savepoints)
                self._run(f"{rng.choice(['ROLLBACK TO', 'RELEASE'])} s{savepoints}")
                savepoints -= 1
            if rng.random() < 0.2:
                self.subject = rng.choice(subjects)
        if rng.random() < 0.9:
            self._commit()

    def _commit(self) -> None:
        number = next(self.history.numbers)
        self._run(f"INSERT INTO commits VALUES ({number})")
        self.history.unrefused.add(number)
        try:
            self._run("COMMIT")
        except psycopg.Error as error:
            if error.sqlstate in (sqlstate.SERIALIZATION_FAILURE, sqlstate.QUERY_CANCELED):
                self.history.unrefused.remove(number)
            raise
        self.history.acknowledged.add(number)

    def _excuse(self, error: psycopg.Error) -> None:
        """Raises the error again unless concurrency explains it."""
        state = error.sqlstate or ""
        if not (
            state in _CONFLICTS
            or (state == sqlstate.UNIQUE_VIOLATION and self.may_violate)
            or is_cancel(error)
        ):
            raise error
        self.history.events[state] += 1

    def _step(self) -> None:
        weights: dict[Callable[[], None], int] = {
            self._insert: 12,
            self._load: 2,
            self._update: 14,
            self._delete: 6,
            self._move: 2,
            self._lock: 5,
            self._read: 4,
        }
        if self.subject.has_unique_keys:
            weights |= {self._on_conflict: 6, self._merge: 4}
        (step,) = self.rng.choices(list(weights), list(weights.values()))
        self.stamp, self.may_violate = next(self.history.numbers), False
        step()
        self.history.events[step.__name__.lstrip("_")] += 1

    def _insert(self) -> None:
        rng, subject = self.rng, self.subject
        least = 0 if subject.merges else LASTING_KEYS
        rows = [
            f"""({self._key(least)}, {rng.randrange(TAGS)}, {rng.randrange(100)},
                 {rng.choice(["NULL", "1", "9"])}, '{self.stamp}/{n}', {self.stamp})"""
            for n in range(rng.choice([1, 1, 1, 3, 12]))
        ]
        self.may_violate = subject.primary_key and not subject.merges
        self._run(f"INSERT INTO {subject.name} VALUES {', '.join(rows)}")
        with self._on_twin():
            self._run(";".join(self._twin_insert(f"VALUES {row}") for row in rows))

    def _load(self) -> None:
        subject = self.subject
        first, last = self._range(0 if subject.merges else LASTING_KEYS, bulk=True)
        if not subject.merges:
            # Makes room under a primary key, and keeps the other tables from growing.
            self._change("DELETE FROM {}", f"k BETWEEN {first} AND {last}")
            self.may_violate = subject.primary_key
        source = _series(first, last, self.stamp)
        if self.rng.random() < 0.5:
            self._run(f"INSERT INTO {subject.name} {source}")
        else:
            self.log.append(f"COPY {subject.name} from {source}")
            data = self.session.copy_out(f"({source})")
            self.session.copy_in(f"COPY {subject.name} FROM STDIN", data)
        with self._on_twin():
            self._run(self._twin_insert(source))

    def _update(self) -> None:
        changes = f"amount = amount + {self.rng.randint(1, 99)}, stamp = {self.stamp}"
        changes += self.rng.choice(["", "", f", tag = (tag + 1) % {TAGS}", ", peak = NULL"])
        self._change(f"UPDATE {{}} SET {changes}", self._condition())

    def _delete(self) -> None:
        self._change("DELETE FROM {}", self._condition(LASTING_KEYS))

    def _move(self) -> None:
        self.may_violate = self.subject.has_unique_keys
        changes = f"k = {self._key(LASTING_KEYS)}, stamp = {self.stamp}"
        self._change(f"UPDATE {{}} SET {changes}", f"k = {self._key(LASTING_KEYS)}")

    def _change(self, template: str, condition: str) -> None:
        """An UPDATE or DELETE, whose template has a place for the table."""
        name, twin = self.subject.name, self.subject.twin
        versions = f"SELECT k, note, stamp FROM {{}} WHERE {condition}"
        before = set(self.session.rows(versions.format(twin)))
        returning = self.rng.choice(["", "", "RETURNING *"])
        count = self._run(f"{template.format(name)} WHERE {condition} {returning}")
        with self._on_twin():
            repeated = self._run(
                f"""{template.format(twin)} WHERE {condition}
                    AND (k, note, stamp) NOT IN ({versions.format(name)})"""
            )
        assert count == repeated, f"doric counted {count} rows and changed {repeated}"
        missed = [
            row
            for row in self.session.rows(f"{versions.format(twin)} AND stamp <> {self.stamp}")
            if row in before or (row[0] < LASTING_KEYS and "tag" not in condition)
        ]
        assert not missed, f"rows that matched throughout were missed: {missed[:10]}"

    def _on_conflict(self) -> None:
        first, last = self._range(0, bulk=self.rng.random() < 0.08)
        action = self.rng.choice(
            ["NOTHING", "UPDATE SET amount = t.amount + excluded.amount, stamp = excluded.stamp"]
        )
        template = f"INSERT INTO {{}} AS t {{}} ON CONFLICT (k) DO {action}"
        count = self._write_from(template, first, last)
        assert action == "NOTHING" or count == last - first + 1, f"{count} rows were written"

    def _merge(self) -> None:
        first, last = self._range(0, bulk=self.rng.random() < 0.08)
        doomed = [k for k in range(max(first, LASTING_KEYS), last + 1) if (k + self.stamp) % 4 == 0]
        is_doomed = f"(s.k >= {LASTING_KEYS} AND (s.k + s.stamp) % 4 = 0)"
        # An INSERT that meets a new key fails or merges. If it merges, it does what UPDATE does.
        self.may_violate = True
        template = f"""MERGE INTO {{}} t USING ({{}}) s ON t.k = s.k
                       WHEN MATCHED AND {is_doomed} THEN DELETE
                       WHEN MATCHED THEN UPDATE SET {self.subject.merge}
                       WHEN NOT MATCHED AND NOT {is_doomed} THEN INSERT VALUES (s.*)"""
        count = self._write_from(template, first, last)
        assert count >= last - first + 1 - len(doomed), f"only {count} rows were written"

    def _write_from(self, template: str, first: int, last: int) -> int:
        """A statement whose template has places for the table and for a query of new rows."""
        source = _series(first, last, self.stamp)
        count = self._run(template.format(self.subject.name, source))
        differences = self.subject.differences(f"k BETWEEN {first} AND {last}")
        changed = f"{source} WHERE k = ANY (ARRAY(SELECT k FROM ({differences})))"
        with self._on_twin():
            repeated = self._run(template.format(self.subject.twin, changed))
        assert count == repeated, f"doric counted {count} rows and changed {repeated}"
        return count

    def _lock(self) -> None:
        mode = self.rng.choice(["UPDATE", "NO KEY UPDATE", "SHARE", "KEY SHARE"])
        policy = self.rng.choice(["", "", "NOWAIT", "SKIP LOCKED"])
        query = f"SELECT * FROM {{}} WHERE {self._condition()}"
        self.log.append(f"{query.format(self.subject.name)} FOR {mode} {policy}")
        locked = set(self.session.rows(self.log[-1]))
        if mode != "KEY SHARE":
            stale = locked - set(self.session.rows(query.format(self.subject.twin)))
            assert not stale, f"locked rows are not the latest: {list(stale)[:10]}"

    def _read(self) -> None:
        self.subject.assert_same(self.session, self._condition())
        self.subject.assert_same(self.session, columns="count(*), sum(amount), max(stamp)")

    def _twin_insert(self, source: str) -> str:
        statement = f"INSERT INTO {self.subject.twin} AS t {source}"
        merge = self.subject.merge.replace("s.", "excluded.")
        return statement + (f" ON CONFLICT (k) DO UPDATE SET {merge}" * self.subject.merges)

    @contextmanager
    def _on_twin(self) -> Iterator[None]:
        """A conflict here is one that the doric table should have raised or waited out."""
        try:
            yield
        except psycopg.Error as error:
            failed = error.sqlstate == sqlstate.SERIALIZATION_FAILURE
            if error.sqlstate in (sqlstate.DEADLOCK_DETECTED, sqlstate.UNIQUE_VIOLATION) or (
                failed and self.level != "SERIALIZABLE"
            ):
                raise AssertionError("only the twin met a conflict") from error
            raise

    def _key(self, least: int = 0) -> int:
        return self.rng.randrange(least, HOT_KEYS if self.rng.random() < 0.7 else KEYS)

    def _range(self, least: int, *, bulk: bool) -> tuple[int, int]:
        if bulk:
            first = least if self.rng.random() < 0.25 else self.rng.randrange(least, KEYS // 2)
            return first, first + self.rng.randrange(1100, KEYS // 2)
        first = self._key(least)
        return first, first + self.rng.choice([0, 0, 2, 20])

    def _condition(self, least: int = 0) -> str:
        draw = self.rng.random()
        if draw < 0.55:
            return f"k = {self._key(least)}"
        if draw < 0.65:
            return f"k IN ({self._key(least)}, {self._key(least)}, {self._key(least)})"
        if draw < 0.8:
            return f"tag = {self.rng.randrange(TAGS)} AND k >= {least}"
        return "k BETWEEN {} AND {}".format(*self._range(least, bulk=draw > 0.95))

    def _run(self, statement: str) -> int:
        self.log.append(statement)
        return self.session.connection.execute(statement).rowcount


def is_cancel(error: psycopg.Error) -> bool:
    """A statement timeout has the same SQLSTATE, and means a hang."""
    return error.sqlstate == sqlstate.QUERY_CANCELED and "timeout" not in str(error)
