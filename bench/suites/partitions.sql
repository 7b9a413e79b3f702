-- sums
SELECT count(*), sum(quantity), sum(amount) FROM sales;

-- sums_in_range
SELECT count(*), sum(quantity), sum(amount) FROM sales
WHERE sold_on >= date '2025-01-01' AND sold_on < date '2026-01-01';

-- filtered_sums
SELECT count(*), sum(amount * quantity) FROM sales WHERE product_id < 10000;

-- by_channel
SELECT channel, count(*), sum(amount) FROM sales GROUP BY channel ORDER BY channel;

-- by_day
SELECT sold_on, count(*), sum(amount) FROM sales GROUP BY sold_on ORDER BY sold_on;
