-- A duplicate key only sorts: every row is kept.
CREATE TABLE clicks (user_id int, page text) USING doric WITH (duplicate_key = 'user_id');
INSERT INTO clicks VALUES (1, '/home'), (2, '/home');
INSERT INTO clicks VALUES (1, '/cart');
SELECT * FROM clicks ORDER BY user_id, page;
-- A unique key keeps the last row for each key.
CREATE TABLE orders (order_id int, status text) USING doric WITH (unique_key = 'order_id');
INSERT INTO orders VALUES (1, 'placed'), (2, 'placed');
INSERT INTO orders VALUES (1, 'shipped');
SELECT * FROM orders ORDER BY order_id;
-- An aggregate key combines the rows for each key.
CREATE TABLE visits (city text, views bigint, last_seen date) USING doric
    WITH (aggregate_key = 'city', aggregates = 'sum(views), max(last_seen)');
INSERT INTO visits VALUES ('Lagos', 10, '2025-06-01'), ('Osaka', 7, '2025-06-01');
INSERT INTO visits VALUES ('Lagos', 5, '2025-06-02');
SELECT * FROM visits ORDER BY city;
