"""Sizes, settings and SQL that several topics share."""

SEGMENT_ROWS = 65_536
BLOCK_BYTES = 8192

# Makes loads flush many times and queries spill.
TINY_MEMORY = {"doric.work_mem": "1MB"}
ROW_EXECUTOR = {"doric.vectorize": "off"}
EAGER_PARALLELISM = {
    "debug_parallel_query": "on",
    "parallel_setup_cost": "0",
    "parallel_tuple_cost": "0",
    "min_parallel_table_scan_size": "0",
}

CREATE_CASELESS_COLLATION = (
    "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
)
