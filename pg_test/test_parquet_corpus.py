"""Apache's parquet-testing files load as pyarrow reads them, or are refused for a stated reason.

DORIC_PARQUET_TESTING names a copy of https://github.com/apache/parquet-testing.
"""

import math
import os
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import types

from harness.parquet import load, refusal
from harness.session import Session

CORPUS = os.environ.get("DORIC_PARQUET_TESTING")
FILES = sorted(Path(CORPUS).glob("*data/**/*.parquet*")) if CORPUS else []

# What the message says.
REFUSED = {
    "datapage_v1-corrupt-checksum": "checksum",
    "rle-dict-uncompressed-corrupt-checksum": "checksum",
    "large_string_map": "memory",
    "int96_from_spark": 'row 6, column "a"',
}
# What pyarrow cannot read, or Python cannot hold: a column, an expression, and its first value.
OTHERWISE = {
    "incorrect_map_schema": ("my_map", "my_map ->> 'name'", "report"),
    "nested_structs": (
        "ul_observation_date",
        "ul_observation_date ->> 'min'",
        "52951-07-27 10:00:00+00",
    ),
}

pytestmark = pytest.mark.skipif(not CORPUS, reason="DORIC_PARQUET_TESTING is not set")


def column_type(own: Any) -> str:
    choices = [
        (types.is_nested, "json"),
        (types.is_boolean, "bool"),
        (types.is_uint64, "numeric"),
        (types.is_integer, "int8"),
        (types.is_floating, "float8"),
        (types.is_decimal, "numeric"),
        (types.is_date, "date"),
        (types.is_time, "time"),
        (types.is_timestamp, "timestamptz" if getattr(own, "tz", None) else "timestamp"),
        (types.is_string, "text"),
    ]
    return next((name for test, name in choices if test(own)), "bytea")


def as_json(value: Any, own: Any) -> Any:
    if value is None:
        return None
    if types.is_map(own):
        return {str(key): as_json(item, own.item_type) for key, item in value}
    if types.is_struct(own):
        return {field.name: as_json(value[field.name], field.type) for field in own}
    if types.is_nested(own):
        return [as_json(member, own.value_type) for member in value]
    return f"\\x{value.hex()}" if isinstance(value, bytes) else value


def comparable(value: Any) -> Any:
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else (value, math.copysign(1, value))
    return int(value) if isinstance(value, Decimal) and value % 1 == 0 else value


def values_of(column: Any) -> list[Any]:
    if types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz))
    values = column.to_pylist()
    return [as_json(own, column.type) for own in values] if types.is_nested(column.type) else values


def create(session: Session, schema: Any) -> None:
    columns = ", ".join(f'"{field.name}" {column_type(field.type)}' for field in schema)
    session.run(f"CREATE TABLE t ({columns}) USING doric")


@pytest.mark.parametrize(
    "path", [own for own in FILES if own.suffix != ".json"], ids=lambda p: p.name
)
def test_file(session: Session, path: Path) -> None:
    name, file = path.name.split(".")[0], path.read_bytes()
    if name in OTHERWISE:
        column, expression, value = OTHERWISE[name]
        session.run(f"CREATE TABLE t ({column} json) USING doric")
        load(session, file, f"t ({column})")
        assert session.value(f"SELECT {expression} FROM t") == value
        return
    try:
        schema = pq.read_schema(path)
    except (OSError, pa.ArrowException):
        schema = pa.schema([])
    create(session, schema)
    if name in REFUSED or path.suffix == ".encrypted":
        refusal(session, file).assert_mentions(REFUSED.get(name, "encryption is not supported"))
    elif path.parent.name == "bad_data" and name != "ARROW-GH-43605":
        refusal(session, file).assert_mentions("invalid Parquet file")
    else:
        expected = pq.ParquetFile(path).read()
        assert load(session, file) == expected.num_rows
        for field, column in zip(schema, expected.columns, strict=True):
            found = session.column(f'SELECT "{field.name}" FROM t')
            assert list(map(comparable, found)) == list(map(comparable, values_of(column))), field
