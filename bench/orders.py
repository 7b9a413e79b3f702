"""The twelve-column table of the write benchmark, and the statements that run on it."""

COLUMNS = {
    "id": "bigint",
    "customer_id": "integer",
    "product_id": "integer",
    "quantity": "smallint",
    "region": "smallint",
    "amount": "numeric(12, 2)",
    "created_at": "timestamp",
    "updated_at": "timestamp",
    "status": "text",
    "city": "text",
    "email": "text",
    "note": "text",
}
# The greatest value of each random variable. Loads and upserts draw alike, so that upserted rows
# compress as well as loaded ones.
DRAWS = {"customer": 10**6, "product": 50_000, "quantity": 20, "cents": 10**6, "age": 10**6}
ROW = """:id, :customer, :product, :quantity, :customer::int % 50, :cents::int * 0.01,
    timestamp '2026-01-01' + :id::bigint * interval '1 second',
    timestamp '2026-01-01' + (:id::bigint + :age::int) * interval '1 second',
    ('{new,paid,packed,shipped,delivered,returned}'::text[])[1 + :age::int % 6],
    'City ' || :customer::int % 2000, 'customer' || :customer::int || '@example.com',
    'Leave at door ' || :product::int % 300 || ', reference ' || to_hex(:cents::bigint * :age::int)
"""
# Neither row counts nor minimums and maximums can answer these.
SCANS = {
    "sums": "SELECT sum(amount), sum(quantity) FROM orders WHERE product_id % 3 = 0",
    "groups": "SELECT status, count(*), sum(amount) FROM orders GROUP BY 1 ORDER BY 1",
    "LIKE": "SELECT count(*), sum(length(email)) FROM orders WHERE note LIKE '%door 12%'",
}


def load(engine: str, rows: int, seed: int) -> list[str]:
    columns = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    storage = "doric WITH (unique_key = 'id')" if engine == "doric" else "heap"
    draws = ", ".join(f"random(1, {most}) AS {name}" for name, most in DRAWS.items())
    row = ROW
    for name in ("id", *DRAWS):
        row = row.replace(f":{name}", name)
    return [
        f"CREATE TABLE orders ({columns}) USING {storage}",
        f"SELECT setseed(sin({seed}))",
        f"INSERT INTO orders SELECT {row}"
        f" FROM (SELECT id, {draws} FROM generate_series(1, {rows}) id) drawn",
        *(["ALTER TABLE orders ADD PRIMARY KEY (id)"] if engine == "heap" else []),
        "VACUUM ANALYZE orders",
    ]


def values_for_duckdb(salt: str) -> dict[str, str]:
    """Each value of order number n, as ROW would draw it."""
    drawn = {n: f"(1 + hash(n, '{n}', {salt}) % {most})::bigint" for n, most in DRAWS.items()}
    customer, product, quantity, cents, age = drawn.values()
    return {
        "customer_id": customer,
        "product_id": product,
        "quantity": quantity,
        "region": f"{customer} % 50",
        "amount": f"{cents} * 0.01",
        "created_at": "timestamp '2026-01-01' + to_seconds(n)",
        "updated_at": f"timestamp '2026-01-01' + to_seconds(n + {age})",
        "status": f"['new', 'paid', 'packed', 'shipped', 'delivered', 'returned'][1 + {age} % 6]",
        "city": f"'City ' || {customer} % 2000",
        "email": f"'customer' || {customer} || '@example.com'",
        "note": f"'Leave at door ' || {product} % 300 || ', reference ' || hex({cents} * {age})",
    }


def read_script(rows: int) -> str:
    return f"\\set id random(1, {rows})\nSELECT * FROM orders WHERE id = :id;\n"


def upsert_script(engine: str, rows: int) -> str:
    draws = "".join(f"\\set {n} random(1, {most})\n" for n, most in {"id": rows, **DRAWS}.items())
    # Prepared, each use of a variable is a parameter of its own, so its type can differ.
    insert = f"{draws}INSERT INTO orders VALUES ({ROW})"
    if engine == "doric":
        return f"{insert};\n"
    changes = ", ".join(f"{name} = excluded.{name}" for name in COLUMNS if name != "id")
    return f"{insert} ON CONFLICT (id) DO UPDATE SET {changes};\n"
