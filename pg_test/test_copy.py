"""COPY FROM keeps PostgreSQL's rules, whichever parser takes a line."""

from pathlib import Path

import psycopg
import pytest

from harness import sqlstate
from harness.cluster import Cluster
from harness.copying import assert_same_copy, copy
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin
from harness.waiting import wait_until
from harness.workspace import Workspace

COLUMNS = "k int NOT NULL, v text DEFAULT 'none', d date"


def good_lines(count: int, delimiter: bytes = b",", end: bytes = b"\n") -> bytes:
    return b"".join(delimiter.join([b"%d" % k, b"v", b"2030-01-02"]) + end for k in range(count))


def server_file(cluster: Cluster, data: bytes) -> Path:
    path = cluster.directory / "copy.in"
    path.write_bytes(data)
    path.chmod(0o644)
    return path


ODD_CSV = [
    b'1,"a\nb\r\nc",',
    b'1,"a""b"c"d,e",',
    b'1,"",',
    b"1,\\.,",
    b"\\.",
    b"",
    b"1,a",
    b"1,a,,",
    b",a,",
    b"x,a,y",
    b"1,a,2030-02-30",
    b" 1 ,a,Jan 5 2030",
    b'1,"open,',
    b"1,a\rb,",
    b"1,a\nb,",
    b"1,a\0b,",
    b"1,a,\xe8",
    b"," + "é".encode() * 200 + b",",
    b"1," + b"long" * 200_000 + b",",
]
ODD_TEXT = [
    b"1\t\\b\\f\\n\\r\\t\\v\\\\\\q\\\t\t\\N",
    b"1\ta\\\nb\t\\N",
    b"1\t\\101\\x42\\xg\t\\N",
    b"1\t\\377\t\\N",
    b"1\t\\\\N\t\\N",
    b"\\.",
    b"1\ta\\.\t\\N",
    b"\\.x",
    b"1\ta\t\\",
]


@pytest.mark.parametrize("end", [b"\n", b"\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("form", ["csv", "text"])
def test_an_odd_line_among_good_ones(twin: Twin, cluster: Cluster, form: str, end: bytes) -> None:
    twin.create(Table(COLUMNS))
    twin.doric.configure({"doric.threads": "2", "doric.work_mem": "2MB"})
    good = good_lines(2000, b"," if form == "csv" else b"\t", end)
    for odd in ODD_CSV if form == "csv" else ODD_TEXT:
        for rest in (end + good, end + good + b"last" + end, b""):
            statement = f"COPY t FROM '{server_file(cluster, good + odd + rest)}' (FORMAT {form})"
            copied = assert_same_copy(twin, statement)
            assert copied.failure or copied.fast_rows >= 1999


def test_files_programs_and_clients_are_parsed_ahead(twin: Twin, cluster: Cluster) -> None:
    twin.create(Table(COLUMNS))
    data = b"k,v,d\n" + good_lines(60_000)
    path, options = server_file(cluster, data), "(FORMAT csv, HEADER match)"
    assert assert_same_copy(twin, f"COPY t FROM '{path}' {options}").fast_rows == 59_999
    assert assert_same_copy(twin, f"COPY t FROM PROGRAM 'cat {path}' {options}").fast_rows > 50_000
    assert assert_same_copy(twin, f"COPY t FROM STDIN {options}", data).fast_rows > 50_000
    assert assert_same_copy(twin, f"COPY t FROM PROGRAM 'cat {path}; exit 3' {options}").failure
    assert assert_same_copy(twin, f"COPY t (k, d, v) FROM '{path}' {options}").failure


def test_data_after_the_end_marker_is_ignored(twin: Twin, cluster: Cluster) -> None:
    twin.create(Table(COLUMNS))
    data = good_lines(100, b"\t") + b"\\.\n" + b"\xff\n" * 3_000_000
    assert assert_same_copy(twin, "COPY t FROM STDIN", data).rows == 100
    program = f"exec cat {server_file(cluster, data)}"
    assert assert_same_copy(twin, f"COPY t FROM PROGRAM '{program}'").rows == 100


@pytest.mark.parametrize("encoding", ["LATIN1", "SJIS", "SQL_ASCII"])
def test_other_encodings(twin: Twin, encoding: str) -> None:
    twin.create(Table(COLUMNS))
    data = good_lines(50, b"\t") + b"1\t\xc3\xa9\xe4\xb8\xad\\N\t\\N\n"
    assert_same_copy(twin, f"COPY t FROM STDIN (ENCODING '{encoding}')", data)


def test_the_first_error_wins_whatever_its_kind(twin: Twin) -> None:
    twin.run("CREATE DOMAIN divisor AS int CHECK (100 / VALUE > 0)")
    twin.create(Table("k int NOT NULL CHECK (k <> 13), j jsonb, d divisor, g int"))
    faults = [b",1,1,1", b"13,1,1,1", b"1,{,1,1", b"1,1,0,1", b"1,1,-1,x", b"1,1,1,x", b"1,1,1,0"]
    for options in ("", ", ON_ERROR ignore, LOG_VERBOSITY verbose"):
        for first in faults:
            for second in faults:
                data = b"1,1,1,1\n" * 5 + first + b"\n" + second + b"\n"
                statement = f"COPY t FROM STDIN (FORMAT csv{options}) WHERE 1 / g > 0"
                copied = assert_same_copy(twin, statement, data)
                assert options or ", line 6" in (copied.context or "")


def test_defaults_and_generated_columns(twin: Twin) -> None:
    columns = """gone int, k int, n serial, today date DEFAULT current_date, e text,
                 twice int GENERATED ALWAYS AS (2 * k) STORED"""
    twin.create(Table(columns))
    twin.run("ALTER TABLE t DROP gone")
    data = b"1\n2\nx\n3\n4\n" * 400
    for change in ("DROP twice", "DROP n", "ALTER e SET DEFAULT repeat('e', 9999)", "DROP today"):
        assert assert_same_copy(twin, "COPY t (k) FROM STDIN (ON_ERROR ignore)", data).fast_rows
        twin.run(f"ALTER TABLE t {change}")
    twin.run(
        "ALTER TABLE t ADD missing int", "TRUNCATE t", "ALTER TABLE t ALTER missing SET NOT NULL"
    )
    assert assert_same_copy(twin, "COPY t (k) FROM STDIN", b"1\n2\n").failure


def test_a_copy_inside_a_copy(twin: Twin, cluster: Cluster) -> None:
    path = server_file(cluster, b"1\n2\n 3\nx\n")
    twin.create(Table("k int", name="inner_table"))
    twin.run(
        f"""CREATE FUNCTION nested() RETURNS int LANGUAGE plpgsql AS $$
            BEGIN COPY inner_table FROM '{path}'; EXCEPTION WHEN others THEN RETURN 7; END $$"""
    )
    twin.create(Table("k int, v int DEFAULT nested()"))
    assert assert_same_copy(twin, "COPY t (k) FROM STDIN", b"1\n2\n 3\n4\n 5").rows == 5


def test_refused_statements(twin: Twin, role: str) -> None:
    twin.create(Table("k int, g int GENERATED ALWAYS AS (k) STORED"))
    for clause in ("WHERE g > 0", "WHERE t IS NULL", "WHERE k", "WHERE (SELECT true)", "(FREEZE)"):
        assert assert_same_copy(twin, f"COPY t FROM STDIN {clause}", b"1\n").failure
    twin.run(f"GRANT INSERT, TRUNCATE, SELECT (g) ON t TO {role}", f"SET ROLE {role}")
    for clause in ("", "WHERE k > 0"):
        statement = f"COPY t FROM STDIN {clause}"
        assert copy(twin.doric, statement, b"1\n") == copy(twin.heap, statement, b"1\n")


def test_skipped_and_excluded_rows_are_not_merged(twin: Twin, merging_model: Model) -> None:
    twin.create(Table("k int, v int", merging_model, "k", {"v": "sum"}))
    data = b"1\t1\n2\tx\n1\t-5\n2\t2\n1\t3\n" * 1000
    statement = "COPY t FROM STDIN (ON_ERROR ignore) WHERE v > 0"
    copied = copy(twin.doric, statement, data)
    assert (copied.rows, copied.fast_rows > 0) == (3000, True)
    twin.heap.copy_in(statement, data)
    twin.assert_intact()


def test_progress_keeps_up_with_a_client_that_pauses(workspace: Workspace) -> None:
    session, watcher = workspace.connect(), workspace.connect()
    session.run(Table(COLUMNS).create_doric)
    data = good_lines(30_000) + b"x,v,\n" * 3
    progress = f"""SELECT type, bytes_processed, tuples_processed, tuples_excluded, tuples_skipped
                   FROM pg_stat_progress_copy WHERE pid = {session.pid}"""
    statement = "COPY t FROM STDIN (FORMAT csv, ON_ERROR ignore) WHERE k >= 10"
    with session.connection.cursor().copy(statement) as stream:
        stream.write(data)

        def has_caught_up() -> bool:
            session.connection.pgconn.flush()
            return watcher.rows(progress) == [("PIPE", len(data), 29_990, 10, 3)]

        wait_until(has_caught_up, "all that was sent is counted")
    assert session.value("SELECT count(*) FROM t") == 29_990


def test_a_client_that_gives_up(twin: Twin) -> None:
    def give_up(session: Session, data: bytes) -> tuple[str | None, str | None]:
        session.connection.pgconn.exec_(b"COPY t FROM STDIN (FORMAT csv)")
        session.connection.pgconn.nonblocking = False
        session.connection.pgconn.put_copy_data(data)
        session.connection.pgconn.put_copy_end(b"no more")
        result = session.connection.pgconn.get_result()
        assert result is not None
        assert session.connection.pgconn.get_result() is None
        error = psycopg.errors.error_from_result(result)
        return error.diag.message_primary, error.diag.context

    twin.create(Table(COLUMNS))
    for data in (good_lines(9000), good_lines(9000) + b"x,,\n"):
        assert give_up(twin.doric, data) == give_up(twin.heap, data)
    twin.assert_intact()


def test_an_endless_copy_is_cancelled(workspace: Workspace) -> None:
    session, watcher = workspace.connect(), workspace.connect()
    session.run(Table("k int", Model.UNIQUE, "k").create_doric, "SET doric.work_mem = '16MB'")
    running = session.start("COPY t FROM PROGRAM 'yes 1'")
    progress = (
        f"SELECT 1 FROM pg_stat_progress_copy WHERE pid = {session.pid} AND tuples_processed > 9"
    )
    wait_until(lambda: watcher.rows(progress), "rows arrive")
    watcher.run(f"SELECT pg_cancel_backend({session.pid})")
    assert running.sqlstate() == sqlstate.QUERY_CANCELED
    assert session.value("SELECT count(*) FROM t") == 0
