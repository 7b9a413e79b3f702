"""Values of every PostgreSQL type, at the edges of each."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.cluster import Cluster

SAMPLES = {
    "bool": ["t", "f"],
    '"char"': ["a", r"\377"],
    "name": ["", "n" * 63],
    "int2": ["-32768", "32767"],
    "int4": ["-2147483648", "2147483647"],
    "int8": [str(-(2**63)), str(2**63 - 1)],
    "oid": ["0", "4294967295"],
    "float4": ["-0", "NaN", "1e-45", "3.4028235e38", "0.1"],
    "float8": ["-0", "-Infinity", "5e-324", "1.7976931348623157e308", "0.1"],
    "numeric": ["1.10", "-Infinity", "NaN", "1e-300", "1e300", "0.000"],
    "numeric(18,4)": ["-99999999999999.9999", "NaN", "0"],
    "numeric(19,0)": ["9999999999999999999", "-1"],
    "numeric(38,10)": ["9" * 28 + ".0000000001", "-0.5"],
    "numeric(60,5)": ["9" * 55, "NaN"],
    "numeric(3,-2)": ["99900", "-149"],
    "numeric(2,5)": ["0.00099", "0"],
    "money": ["-92233720368547758.08", "0.01"],
    "text": ["", " ", "日本語", "x" * 126, "y" * 127, "z" * 3000],
    "varchar(5)": ["", "ééééé", "a "],
    "char(5)": ["", "é", "abcde"],
    "bpchar": ["a", "a  "],
    "bytea": [r"\x", r"\x00ff00", r"\xc328"],
    "bit(3)": ["101", "000"],
    "varbit": ["", "101010101"],
    "date": ["4713-01-01 BC", "5874897-12-31", "infinity", "-infinity"],
    "time": ["00:00", "24:00", "12:34:56.789012"],
    "timetz": ["00:00+15:59", "23:59:59-15:59"],
    "timestamp": ["4713-01-01 BC", "294276-12-31 23:59:59.999999", "infinity", "-infinity"],
    "timestamptz(3)": ["2024-03-10 02:30:00.1235-05", "-infinity"],
    "interval": ["1 mon -1 day 00:00:00.000001", "infinity", "24 hours", "1 day"],
    "uuid": ["0" * 32, "f" * 32],
    "json": ['{"b": 1,  "a": 2, "a": 3}', "null"],
    "jsonb": ['{"a": [1.0, null]}', '""'],
    "jsonpath": ["$.a[*] ? (@ > 1)"],
    "inet": ["10.0.0.1/8", "::1"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(1,-0)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(1,1),(0,0)"],
    "path": ["[(0,0),(1,1),(2,0)]"],
    "polygon": ["((0,0),(1,1),(2,0))"],
    "circle": ["<(0,0),2>"],
    "tsvector": ["a:1 fat:2B", ""],
    "tsquery": ["fat & !rat"],
    "pg_lsn": ["FFFFFFFF/FFFFFFFF"],
    "pg_snapshot": ["10:20:10,14"],
    "txid_snapshot": ["10:20:10,14"],
    "tid": ["(4294967295,65535)"],
    "xid": ["4294967295"],
    "xid8": ["18446744073709551615"],
    "cid": ["7"],
    "aclitem": ["postgres=r/postgres"],
    "refcursor": ["portal"],
    "regclass": ["pg_class"],
    "regtype": ["int4"],
    "int2vector": ["1 2 3"],
    "oidvector": ["1 2"],
    "int4range": ["empty", "[1,5)"],
    "int8range": ["(,5)"],
    "numrange": ["[1.0,2.00]"],
    "daterange": ["[2024-01-01,infinity)"],
    "tsrange": ["[2024-01-01,)"],
    "tstzrange": ["(,)"],
    "int4multirange": ["{}", "{[1,2),[5,9)}"],
    "int4[]": ["{}", "{{1,NULL},{3,4}}", "[5:6]={1,2}"],
    "float8[]": ["{1.5,NaN}"],
    "text[]": ['{"",NULL,"a b"}'],
    "public.mood": ["sad", "glad"],
    "public.pair": ["(1,a)", "(,)"],
    "public.pair[]": ['{"(1,a)",NULL}'],
    "public.positive": ["1", "2147483647"],
    "public.cents": ["1.50", "NaN"],
}


@contextmanager
def user_defined_types(cluster: Cluster) -> Iterator[None]:
    """Those that the samples name."""
    cluster.connect().run(
        "CREATE TYPE mood AS ENUM ('sad', 'glad')",
        "CREATE TYPE pair AS (n int, s text)",
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
        "CREATE DOMAIN cents AS numeric(10,2)",
    )
    yield
    cluster.connect().run("DROP TYPE mood, pair, positive, cents CASCADE")


def sample_of(type_name: str) -> str:
    """SQL that cycles through a type's samples and NULL as k rises."""
    values = SAMPLES[type_name]
    array = ", ".join(f"'{value}'" for value in values)
    return f"(ARRAY[{array}])[k % {len(values) + 1}]::{type_name}"
