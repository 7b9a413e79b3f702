"""Shuffled and repeated upserts, partial updates and deletes, from several sessions at once."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psycopg
import pytest

from harness.inspection import assert_sound, summary
from harness.seed import ROUNDS, seeded
from harness.session import Session
from harness.workspace import Workspace

KEYS, SESSIONS = 1500, 3
COLUMNS = "version int, a int DEFAULT -1, b text, gone bool DEFAULT false"
OPTIONS = "unique_key = 'k', sequence_column = 'version', delete_column = 'gone'"
Row = dict[str, int | str | bool | None]
LISTS = [("version", "a", "b", "gone"), ("version", "a"), ("b",), ("version", "gone")]


@dataclass(frozen=True)
class Variant:
    key_type: str = "int"
    options: str = ""
    # Another unique index makes rows go one by one.
    index: str = ""


VARIANTS = {
    "plain": Variant(),
    "hashed": Variant("numeric", ", store_row_column = true"),
    "buckets": Variant("text", ", distributed_by = 'k'", "CREATE UNIQUE INDEX ON t (k)"),
    "watched": Variant(index="CREATE UNIQUE INDEX ON t (k, version)"),
}
each_variant = pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)


def create(session: Session, variant: Variant) -> None:
    session.run(
        f"""CREATE TABLE t (k {variant.key_type}, {COLUMNS})
            USING doric WITH ({OPTIONS}{variant.options})""",
        variant.index,
        f"CREATE TABLE oracle (k {variant.key_type} PRIMARY KEY, {COLUMNS}) USING heap",
        "CREATE SEQUENCE commits",
    )


def draw_row(rng: random.Random, key: int, version: int, names: tuple[str, ...]) -> Row:
    values: Row = {
        "version": version,
        "a": rng.choice([None, rng.randrange(1000)]),
        "b": f"b{rng.randrange(1000)}",
        "gone": rng.random() < (0.2 if "a" in names else 0.8),
    }
    return {"k": str(key)} | {name: values[name] for name in names}


def send(session: Session, rng: random.Random, rows: list[Row]) -> None:
    names, text = ", ".join(rows[0]), json.dumps(rows)
    interface = rng.randrange(3) if len({tuple(row) for row in rows}) == 1 else 0
    if interface == 0:
        session.run(f"SELECT doric.upsert('t', '{text}')")
    elif interface == 1:
        source = f"jsonb_populate_recordset(NULL::t, '{text}')"
        session.run(f"INSERT INTO t ({names}) SELECT {names} FROM {source}")
    else:
        lines = (",".join("" if v is None else str(v) for v in row.values()) for row in rows)
        session.copy_in(f"COPY t ({names}) FROM STDIN (FORMAT csv)", "\n".join(lines).encode())


def write(
    session: Session, rng: random.Random, work: list[list[Row]]
) -> list[tuple[int, list[Row]]]:
    """Returns the statements' rows, each with its transaction's place in the order of commits."""
    session.configure(
        {
            "enable_unique_key_partial_update": "on",
            "enable_insert_strict": "off",
            "deadlock_timeout": "20ms",
        }
    )
    done, is_retry = [], False
    while work:
        statements = work[: rng.choice([1, 1, 2])]
        try:
            # A retry runs alone, or long statements could deadlock with each other for ever.
            session.run("BEGIN", f"SELECT pg_advisory_xact_lock{'' if is_retry else '_shared'}(2)")
            for rows in statements:
                send(session, rng, rows)
            session.run("SELECT pg_advisory_xact_lock(1)")
            place = session.value("SELECT nextval('commits')")
            session.run("COMMIT")
        except psycopg.errors.DeadlockDetected:
            session.run("ROLLBACK")
            is_retry = True
            continue
        is_retry = False
        done += [(place, rows) for rows in statements]
        work = work[len(statements) :]
        if rng.random() < 0.1:
            session.run("CALL doric.compact('t')")
    return done


def deliver(workspace: Workspace, rng: random.Random, statements: list[list[Row]]) -> list[Row]:
    """Sends each statement at least once, in any order. Returns the rows in commit order."""
    statements = statements + rng.sample(statements, len(statements) // 3)
    rng.shuffle(statements)
    with ThreadPoolExecutor(SESSIONS) as pool:
        writers = [
            pool.submit(
                write, workspace.connect(), random.Random(rng.random()), statements[n::SESSIONS]
            )
            for n in range(SESSIONS)
        ]
        done = [each for writer in writers for each in writer.result()]
    return [row for _, rows in sorted(done, key=lambda each: each[0]) for row in rows]


def replay(session: Session, rows: list[Row]) -> None:
    """The specification, one row at a time. A deleted key stays, as a row that is gone."""
    changes = ", ".join(
        f"{name} = CASE WHEN given ? '{name}' OR o.gone THEN excluded.{name} ELSE o.{name} END"
        for name in ("version", "a", "b", "gone")
    )
    session.run(
        f"""DO $$ DECLARE given jsonb; BEGIN
            FOR given IN SELECT jsonb_array_elements('{json.dumps(rows)}') LOOP
                INSERT INTO oracle AS o
                SELECT * FROM jsonb_populate_record((NULL, NULL, -1, NULL, false)::oracle, given)
                ON CONFLICT (k) DO UPDATE SET {changes}
                WHERE o.version IS NULL OR excluded.version >= o.version
                   OR NOT (given ? 'version' OR o.gone);
            END LOOP; END $$"""
    )


def assert_like_oracle(session: Session) -> None:
    expected = session.rows("SELECT * FROM oracle WHERE NOT gone ORDER BY k")
    assert len(expected) > KEYS / 4
    assert session.rows("SELECT * FROM t ORDER BY k") == expected
    assert_sound(session)


@each_variant
def test_the_table_follows_the_order_of_commits(workspace: Workspace, variant: Variant) -> None:
    session, rng = workspace.connect(), seeded("stream", str(variant))
    create(session, variant)

    def statement(time: int) -> list[Row]:
        size = 2200 if time % 15 == 0 else rng.choice([1, 2, 10, 60])
        lists = rng.choice([LISTS, *([names] for names in LISTS)])
        keys = rng.choices(range(KEYS if size > 10 else 20), k=size)
        return [draw_row(rng, key, time + rng.randrange(9), rng.choice(lists)) for key in keys]

    whole = [draw_row(rng, key, 0, LISTS[0]) for key in range(KEYS)]
    replay(session, deliver(workspace, rng, [whole, *map(statement, range(ROUNDS))]))
    assert_like_oracle(session)
    assert summary(session).segments > 0


@each_variant
def test_whole_rows_and_deletes_converge_in_any_order(
    workspace: Workspace, variant: Variant
) -> None:
    session, rng = workspace.connect(), seeded("converge", str(variant))
    create(session, variant)
    changes = [draw_row(rng, rng.randrange(KEYS), version, LISTS[0]) for version in range(4 * KEYS)]
    replay(session, changes)
    rng.shuffle(changes)
    statements = []
    while changes:
        size = rng.choice([1, 5, 5, 40, 40, 200, 2000])
        statements.append(changes[:size])
        changes = changes[size:]
    deliver(workspace, rng, statements)
    assert_like_oracle(session)
