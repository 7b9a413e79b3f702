"""The Star Schema Benchmark, on tables that are derived from TPC-H's and have as many rows."""

from pathlib import Path

from bench.engines.duck import select_csv
from bench.queries import Query, parse_queries
from bench.schema import Table, columns
from bench.suites.base import export
from bench.suites.scaled import ScaledSuite
from bench.suites.tpch import Tpch

# As in the benchmark's own generator, money is in cents, and discounts and taxes are percentages.
TABLES = (
    Table(
        "date",
        columns(
            """d_datekey int  d_date char(18)  d_dayofweek char(9)  d_month char(9)  d_year int
            d_yearmonthnum int  d_yearmonth char(7)  d_daynuminweek int  d_daynuminmonth int
            d_daynuminyear int  d_monthnuminyear int  d_weeknuminyear int
            d_sellingseason varchar(12)  d_lastdayinweekfl int  d_lastdayinmonthfl int
            d_holidayfl int  d_weekdayfl int"""
        ),
        key="d_datekey",
    ),
    Table(
        "supplier",
        columns(
            """s_suppkey int  s_name char(25)  s_address varchar(25)  s_city char(10)
            s_nation char(15)  s_region char(12)  s_phone char(15)""",
            few_values="s_city s_nation s_region",
        ),
        key="s_suppkey",
    ),
    Table(
        "customer",
        columns(
            """c_custkey int  c_name varchar(25)  c_address varchar(25)  c_city char(10)
            c_nation char(15)  c_region char(12)  c_phone char(15)  c_mktsegment char(10)""",
            few_values="c_city c_nation c_region c_mktsegment",
        ),
        key="c_custkey",
    ),
    Table(
        "part",
        columns(
            """p_partkey int  p_name varchar(22)  p_mfgr char(6)  p_category char(7)
            p_brand1 char(9)  p_color varchar(11)  p_type varchar(25)  p_size int
            p_container char(10)""",
            few_values="p_mfgr p_category p_brand1 p_color p_type p_container",
        ),
        key="p_partkey",
    ),
    Table(
        "lineorder",
        columns(
            """lo_orderkey bigint  lo_linenumber int  lo_custkey int  lo_partkey int  lo_suppkey int
            lo_orderdate int  lo_orderpriority char(15)  lo_shippriority char(1)  lo_quantity int
            lo_extendedprice int  lo_ordtotalprice int  lo_discount int  lo_revenue int
            lo_supplycost int  lo_tax int  lo_commitdate int  lo_shipmode char(10)""",
            few_values="lo_orderpriority lo_shippriority lo_shipmode",
        ),
        key="lo_orderkey, lo_linenumber",
        arrives_sorted=True,
    ),
)


class StarSchema(ScaledSuite):
    name = "ssb"
    long_name = "Star Schema Benchmark"
    tables = TABLES

    def queries(self) -> list[Query]:
        return _read("ssb.sql")

    def write_tables(self, directory: Path) -> None:
        tpch = Tpch(self.options)
        files = tpch.files()
        views = (f"CREATE VIEW {table.name} AS {select_csv(table, files)}" for table in tpch.tables)
        # DuckDB cannot tell the sizes of the files, and would build its hash tables on the largest.
        in_order = "SET disabled_optimizers = 'join_order,build_side_probe_side'"
        selects = {select.name: select.sql for select in _read("ssb_tables.sql")}
        export(directory, selects, [*views, in_order])


def _read(name: str) -> list[Query]:
    return parse_queries(Path(__file__).with_name(name).read_text(encoding="utf-8"))
