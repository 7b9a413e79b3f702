"""TPC-H. Its data, queries and answers come from the tpchgen crate, through bench/tpch."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from bench.answers import Answer, Value, first_difference, normalise
from bench.files import cached
from bench.queries import Query
from bench.schema import Table, columns
from bench.suites.scaled import ScaledSuite

TABLES = (
    Table(
        "region",
        columns("r_regionkey int  r_name char(25)  r_comment varchar(152)"),
        key="r_regionkey",
    ),
    Table(
        "nation",
        columns("n_nationkey int  n_name char(25)  n_regionkey int  n_comment varchar(152)"),
        key="n_nationkey",
    ),
    Table(
        "supplier",
        columns(
            """s_suppkey int  s_name char(25)  s_address varchar(40)  s_nationkey int
            s_phone char(15)  s_acctbal numeric(15,2)  s_comment varchar(101)"""
        ),
        key="s_suppkey",
    ),
    Table(
        "customer",
        columns(
            """c_custkey int  c_name varchar(25)  c_address varchar(40)  c_nationkey int
            c_phone char(15)  c_acctbal numeric(15,2)  c_mktsegment char(10)
            c_comment varchar(117)""",
            few_values="c_mktsegment",
        ),
        key="c_custkey",
    ),
    Table(
        "part",
        columns(
            """p_partkey int  p_name varchar(55)  p_mfgr char(25)  p_brand char(10)
            p_type varchar(25)  p_size int  p_container char(10)  p_retailprice numeric(15,2)
            p_comment varchar(23)""",
            few_values="p_mfgr p_brand p_type p_container",
        ),
        key="p_partkey",
    ),
    Table(
        "partsupp",
        columns(
            """ps_partkey int  ps_suppkey int  ps_availqty int  ps_supplycost numeric(15,2)
            ps_comment varchar(199)"""
        ),
        key="ps_partkey, ps_suppkey",
        foreign_keys=("ps_suppkey",),
    ),
    Table(
        "orders",
        columns(
            """o_orderkey bigint  o_custkey int  o_orderstatus char(1)  o_totalprice numeric(15,2)
            o_orderdate date  o_orderpriority char(15)  o_clerk char(15)  o_shippriority int
            o_comment varchar(79)""",
            few_values="o_orderstatus o_orderpriority",
        ),
        key="o_orderkey",
        foreign_keys=("o_custkey",),
        arrives_sorted=True,
    ),
    Table(
        "lineitem",
        columns(
            """l_orderkey bigint  l_partkey int  l_suppkey int  l_linenumber int
            l_quantity numeric(15,2)  l_extendedprice numeric(15,2)  l_discount numeric(15,2)
            l_tax numeric(15,2)  l_returnflag char(1)  l_linestatus char(1)  l_shipdate date
            l_commitdate date  l_receiptdate date  l_shipinstruct char(25)  l_shipmode char(10)
            l_comment varchar(44)""",
            few_values="l_returnflag l_linestatus l_shipinstruct l_shipmode",
        ),
        key="l_orderkey, l_linenumber",
        foreign_keys=("l_partkey, l_suppkey",),
        arrives_sorted=True,
    ),
)


class Tpch(ScaledSuite):
    name = "tpch"
    long_name = "TPC-H"
    tables = TABLES

    def queries(self) -> list[Query]:
        return [
            Query(n, f"q{n}", self._text(n, "sql").rstrip(";\n"), ties_in=1 if n == 11 else None)
            for n in range(1, 23)
        ]

    def write_tables(self, directory: Path) -> None:
        self._generate("tables", directory)

    def has_reference(self) -> bool:
        return self.scale == 1

    def difference_from_reference(self, query: Query, answer: Answer) -> str | None:
        _, *lines = self._text(query.number, "answer").strip().splitlines()
        cells = [[cell.strip() for cell in line.split("|")] for line in lines]
        reference = normalise(cells, query.ties_in)
        if query.number == 11:
            # The crate's copy has lost the last two digits of each part's key.
            answer = normalise([(str(key)[:-2], value) for key, value in answer], query.ties_in)
        # The reference is rounded to cents. Its q17 is 3 cents off the exact quotient, which the
        # specification allows: it asks for ratios within 1% and sums within 100 dollars.
        tolerance = 0.05 if query.number == 17 else 0.0051
        return first_difference(answer, reference, partial(_matches, tolerance))

    def _text(self, number: int, suffix: str) -> str:
        directory = cached(self.directory / "queries", partial(self._generate, "queries"))
        return (directory / f"q{number:02}.{suffix}").read_text(encoding="utf-8")

    def _generate(self, what: str, directory: Path) -> None:
        cargo = ["cargo", "run", "--quiet", "--release", "--package", "doric-tpch", "--"]
        command = [*cargo, what, str(self.scale), str(directory)]
        if subprocess.run(command, cwd=Path(__file__).parent).returncode:
            sys.exit(f"This failed: {' '.join(command)}")


def _matches(tolerance: float, value: Value, printed: Value) -> bool:
    if isinstance(value, int | float) and "." in str(printed):
        return abs(value - float(str(printed))) <= tolerance
    return str(value).strip() == printed
