"""Errors keep all their fields on their way through doric's hooks, on heap tables too."""

import psycopg
import pytest

from harness.session import Session


def diagnosis(session: Session, statement: str) -> psycopg.errors.Diagnostic:
    with pytest.raises(psycopg.Error) as caught:
        session.run(statement)
    return caught.value.diag


def test_a_custom_sqlstate_and_its_context_survive(session: Session) -> None:
    session.run(
        "CREATE FUNCTION fail() RETURNS int LANGUAGE plpgsql"
        " AS $$BEGIN RAISE EXCEPTION 'no' USING errcode = 'AB123'; END$$"
    )
    error = diagnosis(session, "DO $$BEGIN PERFORM fail(); END$$")
    assert error.sqlstate == "AB123"
    assert (error.context or "").count("PL/pgSQL function") == 2


@pytest.mark.parametrize("storage", ["USING heap", "USING doric WITH (unique_key = 'k')"])
def test_a_violation_names_its_table_and_constraint(session: Session, storage: str) -> None:
    session.run(f"CREATE TABLE t (k int CONSTRAINT positive CHECK (k > 0)) {storage}")
    error = diagnosis(session, "INSERT INTO t VALUES (0)")
    assert (error.table_name, error.constraint_name) == ("t", "positive")


def test_a_position_survives(session: Session) -> None:
    assert diagnosis(session, "CREATE TABLE t (k no_such_type)").statement_position == "19"


@pytest.mark.parametrize("storage", ["USING heap", "USING doric WITH (unique_key = 'k')"])
@pytest.mark.parametrize(
    "interlude",
    [
        "RAISE NOTICE 'handling';",
        "BEGIN PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN NULL; END;",
        "BEGIN INSERT INTO t VALUES (10); EXCEPTION WHEN check_violation THEN NULL; END;",
    ],
    ids=["notice", "another error", "another violation"],
)
def test_an_error_raised_again_keeps_its_fields(
    session: Session, storage: str, interlude: str
) -> None:
    session.run(
        "CREATE TABLE t (k int CONSTRAINT positive CHECK (k > 0) CONSTRAINT small CHECK (k < 10))"
        f" {storage}"
    )
    block = "DO $$BEGIN INSERT INTO t VALUES (0); {} END$$"
    original = diagnosis(session, block.format(""))
    error = diagnosis(session, block.format(f"EXCEPTION WHEN OTHERS THEN {interlude} RAISE;"))
    assert (error.table_name, error.constraint_name) == ("t", "positive")
    assert "INSERT INTO t VALUES (0)" in (error.context or "")
    assert error.context == original.context
