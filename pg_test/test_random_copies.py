"""COPY FROM gives heap's rows, notices and errors for random files, options and damage."""

import random

import pytest

from harness.copying import assert_same_copy
from harness.seed import ROUNDS, seeded
from harness.table import Table
from harness.twin import Twin
from randomized.copy_files import DOMAINS, ODD_SPELLINGS, TYPES, Dialect, damaged

_ZONES = ["UTC", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata"]


def create(twin: Twin, r: random.Random) -> tuple[list[str], list[str]]:
    """Returns the names and types of the columns to list."""
    types = r.choices([*TYPES, "text", "text", "text"], k=r.randint(1, 6))
    names = [f"c{number}" for number in range(len(types))]
    columns = [
        f"{name} {kind} DEFAULT ($v${TYPES[kind](r)}$v$::text::{kind})"
        for name, kind in zip(names, types, strict=True)
    ]
    extras = ["n serial", "d text DEFAULT 'same'", "e int", "CHECK (length(c0::text) <> 149)"]
    columns += [extra for extra in extras if r.random() < 0.2]
    twin.run("DROP TABLE IF EXISTS t")
    twin.create(Table(", ".join(columns)))
    zone, style = r.choice(_ZONES), r.choice(["ISO, MDY", "German, DMY"])
    twin.run(f"SET timezone = '{zone}'", f"SET datestyle = '{style}'")
    # The least memory makes the shortest chunks.
    twin.doric.configure({"doric.threads": r.choice("13"), "doric.work_mem": "1MB"})
    order = r.sample(range(len(names)), len(names))
    return [names[at] for at in order], [types[at] for at in order]


@pytest.mark.parametrize("part", range(4))
def test_text_and_csv(twin: Twin, part: int) -> None:
    r, fast_rows, failures = seeded("copy", part), 0, 0
    twin.run(*DOMAINS)
    for _ in range(ROUNDS):
        (names, types), dialect = create(twin, r), Dialect.draw(r)
        options, odd_share = dialect.options(), r.choice([0, 0, 0.001])
        if r.random() < 0.5:
            options += ["ON_ERROR ignore", "LOG_VERBOSITY verbose"]
            options += ["REJECT_LIMIT 20"] * (r.random() < 0.2)
            odd_share = r.choice([0, 0.02, 0.2])
        for force in ("FORCE_NULL", "FORCE_NOT_NULL"):
            options += [f"{force} ({r.choice(names)})"] * (dialect.is_csv and r.random() < 0.2)
        data = dialect.lines(r, types, r.choice([3, 100, 600]), odd_share)
        if r.random() < 0.3:
            options.append(r.choice(["HEADER", "HEADER match"]))
            data = (dialect.delimiter.join(names) + dialect.line_end).encode() + data
        where = " WHERE length(c0::text) % 3 > 0" * (r.random() < 0.15)
        statement = f"COPY t ({', '.join(names)}) FROM STDIN ({', '.join(options)}){where}"
        for file in (data, damaged(r, data), damaged(r, data)):
            copied = assert_same_copy(twin, statement, file)
            fast_rows, failures = fast_rows + copied.fast_rows, failures + bool(copied.failure)
    assert fast_rows > 50 * ROUNDS
    assert failures > ROUNDS / 4


def test_binary(twin: Twin) -> None:
    r, fast_rows = seeded("binary copy"), 0
    twin.run(*DOMAINS)
    for _ in range(ROUNDS):
        (names, types), dialect = create(twin, r), Dialect.draw(r)
        table, options = f"t ({', '.join(names)})", ", ".join(dialect.options())
        twin.run("ALTER TABLE t DROP CONSTRAINT IF EXISTS t_c0_check")
        lines = dialect.lines(r, types, 300, 0.02)
        twin.heap.copy_in(f"COPY {table} FROM STDIN ({options}, ON_ERROR ignore)", lines)
        data = twin.heap.copy_out(f"(SELECT {', '.join(names)} FROM t)", "(FORMAT binary)")
        at = r.randrange(len(data))
        for file in (data, damaged(r, data), data[:at] + r.randbytes(1) + data[at + 1 :]):
            statement = f"COPY {table} FROM STDIN (FORMAT binary)"
            fast_rows += assert_same_copy(twin, statement, file).fast_rows
    assert fast_rows > 100 * ROUNDS


@pytest.mark.parametrize("zone", _ZONES[1:3])
def test_every_type_with_every_spelling(twin: Twin, zone: str) -> None:
    r = seeded("spellings", zone)
    twin.run(*DOMAINS, f"SET timezone = '{zone}'")
    for kind, spell in TYPES.items():
        twin.create(Table(f"v {kind}"))
        values = [*(spell(r) for _ in range(500)), *ODD_SPELLINGS]
        data = "".join('"' + value.replace('"', '""') + '"\n' for value in values).encode()
        statement = "COPY t FROM STDIN (FORMAT csv, ON_ERROR ignore, LOG_VERBOSITY verbose)"
        assert assert_same_copy(twin, statement, data).fast_rows > 100, kind
        twin.run("DROP TABLE t")
