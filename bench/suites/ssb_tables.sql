-- Derives the Star Schema Benchmark's tables from TPC-H's, in DuckDB's dialect.
-- A city is nine letters of its nation and a digit, for which a phone number's last is random enough.

-- date
SELECT strftime(d, '%Y%m%d'), strftime(d, '%B %-d, %Y'), dayname(d), monthname(d), year(d),
       strftime(d, '%Y%m'), strftime(d, '%b%Y'), dayofweek(d) + 1, day(d), dayofyear(d), month(d),
       dayofyear(d) // 7 + 1,
       CASE WHEN month(d) <= 3 THEN 'Winter' WHEN month(d) = 4 THEN 'Spring'
            WHEN month(d) <= 8 THEN 'Summer' WHEN month(d) <= 10 THEN 'Fall' ELSE 'Christmas' END,
       (dayofweek(d) = 6)::int, (d = last_day(d))::int,
       (strftime(d, '%m-%d') IN ('01-01', '07-04', '12-24', '12-25'))::int, (isodow(d) <= 5)::int
FROM generate_series(date '1992-01-01', date '1998-12-31', interval 1 day) AS days (d)
ORDER BY d;

-- supplier
SELECT s_suppkey, s_name, left(s_address, 25), rpad(n_name, 9, ' ') || right(s_phone, 1), n_name,
       r_name, s_phone
FROM supplier JOIN nation ON n_nationkey = s_nationkey JOIN region ON r_regionkey = n_regionkey
ORDER BY s_suppkey;

-- customer
SELECT c_custkey, c_name, left(c_address, 25), rpad(n_name, 9, ' ') || right(c_phone, 1), n_name,
       r_name, c_phone, c_mktsegment
FROM customer JOIN nation ON n_nationkey = c_nationkey JOIN region ON r_regionkey = n_regionkey
ORDER BY c_custkey;

-- part
SELECT p_partkey, split_part(p_name, ' ', 2) || ' ' || split_part(p_name, ' ', 3),
       'MFGR#' || right(p_mfgr, 1), 'MFGR#' || right(p_brand, 2),
       'MFGR#' || right(p_brand, 2) || (1 + md5_number_lower(p_name) % 40),
       split_part(p_name, ' ', 1), p_type, p_size, p_container
FROM part
ORDER BY p_partkey;

-- lineorder
SELECT l_orderkey, l_linenumber, o_custkey, l_partkey, l_suppkey,
       strftime(o_orderdate, '%Y%m%d')::int, o_orderpriority, o_shippriority, l_quantity::int,
       (l_extendedprice * 100)::int AS cents, (o_totalprice * 100)::int,
       (l_discount * 100)::int AS percent, cents * (100 - percent) // 100,
       (ps_supplycost * 100)::int, (l_tax * 100)::int, strftime(l_commitdate, '%Y%m%d')::int,
       l_shipmode
FROM lineitem
JOIN orders ON o_orderkey = l_orderkey
JOIN partsupp ON ps_partkey = l_partkey AND ps_suppkey = l_suppkey
ORDER BY l_orderkey, l_linenumber;
