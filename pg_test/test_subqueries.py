"""Subqueries, CTEs, views, set operations, grouping sets and sorts over several tables.

randomized/related.py describes the tables.
"""

import pytest

from harness import plan, sqlstate
from harness.cases import assert_same_answer, assert_same_error, assert_vectorised, each_query
from harness.outcome import IN_ORDER
from harness.table import Table
from harness.twin import Twin
from harness.workspace import Workspace
from randomized import related

JOINED = [
    # An empty group counts 0, and its other aggregates are NULL.
    "SELECT id, (SELECT count(*) FROM c WHERE c.id = g.id) FROM g",
    "SELECT id FROM g WHERE (SELECT count(*) FROM c WHERE c.id = g.id) = 0",
    "SELECT id FROM g WHERE tiny >= (SELECT count(c.flag) FROM c WHERE c.i2 = g.i2)",
    "SELECT id, (SELECT count(*) + 1 FROM e WHERE e.id = g.id) FROM g",
    "SELECT id, (SELECT coalesce(sum(price), -1) FROM c WHERE c.i2 = g.i2) FROM g",
    "SELECT id FROM g WHERE (SELECT max(i4) FROM c WHERE c.i2 = g.i2) IS NULL",
    "SELECT id, (SELECT count(DISTINCT word) FROM c WHERE c.tenant = g.tenant) FROM g",
    "SELECT id FROM g WHERE price < (SELECT 0.2 * avg(price) FROM c WHERE c.tiny = g.tiny)",
    """SELECT id FROM g WHERE price = (SELECT min(x.price) FROM b x JOIN c USING (id)
       WHERE x.tenant = g.tenant AND x.day = g.day)""",
    # At most one row.
    "SELECT id, (SELECT 7 FROM c WHERE c.arrival = g.arrival) FROM g",
    "SELECT id FROM g WHERE tiny = (SELECT tiny FROM c WHERE c.arrival = g.id)",
    # Keys that no outer row asks for may have several rows.
    "SELECT id, (SELECT i4 FROM a WHERE a.i2 = g.id + 150) FROM g",
    "SELECT id, (SELECT count(*) FROM c WHERE lower(c.word) = lower(g.word)) FROM g",
    "SELECT id, (SELECT max(id) FROM c WHERE coalesce(c.tiny, 0) = coalesce(h.tiny, 0)) FROM h",
    # EXISTS and IN, wherever they stand.
    "SELECT id FROM g WHERE EXISTS (SELECT FROM c WHERE c.i2 = g.i2 AND c.id <> g.id)",
    "SELECT id FROM g WHERE flag OR EXISTS (SELECT FROM c WHERE c.id = g.id)",
    "SELECT id FROM g WHERE i2 IN (SELECT i2 FROM b) OR id NOT IN (SELECT id FROM c)",
    "SELECT id FROM g WHERE CASE WHEN flag THEN i2 IN (SELECT i2 FROM b) ELSE tiny > 0 END",
    "SELECT id, i2 IN (SELECT i2 FROM b), i2 NOT IN (SELECT i2 FROM b WHERE i2 > 0) FROM g",
    "SELECT id, i2 IN (SELECT i2 FROM e), NOT EXISTS (SELECT FROM e WHERE e.i2 = g.i2) FROM g",
    "SELECT id FROM g WHERE (i2 IN (SELECT i2 FROM b)) IS UNKNOWN",
    "SELECT id FROM g WHERE (tiny, word) IN (SELECT tiny, word FROM b)",
    "SELECT id FROM g WHERE id IN (SELECT id FROM a GROUP BY 1 HAVING count(*) > 1)",
    "SELECT i2, count(*) FROM g GROUP BY 1 HAVING i2 IN (SELECT i2 FROM c)",
    "SELECT day FROM g GROUP BY 1 HAVING count(*) > (SELECT count(*) FROM c WHERE c.day = g.day)",
    """SELECT x.arrival FROM b x JOIN g USING (id)
       WHERE EXISTS (SELECT FROM a WHERE a.i2 = x.i2 AND a.tenant <> x.tenant)
       AND NOT EXISTS (SELECT FROM c WHERE c.i2 = x.i2 AND c.tenant <> x.tenant AND c.flag)""",
    "SELECT arrival FROM l WHERE id NOT IN (SELECT id FROM r WHERE flag) OR tenant = 4",
    # CTEs and views.
    """WITH totals AS (SELECT i2, sum(price) total FROM a GROUP BY 1)
       SELECT id, total FROM b JOIN totals USING (i2)
       WHERE total > (SELECT max(total) / 2 FROM totals)""",
    "WITH s AS MATERIALIZED (SELECT id, i2 FROM c) SELECT b.id FROM s JOIN b USING (i2)",
    """WITH s AS NOT MATERIALIZED (SELECT id, b.i2 FROM b JOIN c USING (id))
       SELECT x.id, y.id FROM s x FULL JOIN s y ON x.id = y.i2""",
    "SELECT word, sum(total) FROM paired JOIN d USING (tenant) GROUP BY 1",
]

# These need only be right: PostgreSQL may run any part of them.
UNUSUAL = [
    # A lookup by key, a subquery inside an aggregate, or a partition that is a heap table.
    "SELECT id, (SELECT word FROM b WHERE b.id = g.id) FROM g",
    "SELECT count(*) FILTER (WHERE id IN (SELECT id FROM c)), count(*) FROM g",
    """SELECT id FROM g WHERE id IN (SELECT id FROM b WHERE i2 IN (SELECT i2 FROM c)
       AND price > (SELECT avg(price) FROM d WHERE d.tenant = b.tenant))""",
    "SELECT id, (SELECT sum(price) FROM r WHERE r.id = d.id) FROM d",
    # Other shapes.
    "SELECT id, (SELECT count(*) FROM c WHERE c.id = g.id HAVING count(*) = 0) FROM g",
    "SELECT id, (SELECT count(*) FROM c WHERE c.id = g.id HAVING count(*) > 0) FROM g",
    "SELECT id, (SELECT count(*) FROM c WHERE c.id = g.id GROUP BY c.id) FROM g",
    "SELECT id, (SELECT count(*) FROM c WHERE c.id = g.id AND g.flag) FROM g",
    "SELECT id, (SELECT count(*) FROM c WHERE c.id = g.id LIMIT 0) FROM g",
    "SELECT id, (SELECT sum(c.tiny * g.tiny) + g.id FROM c WHERE c.i2 = g.i2) FROM g",
    "SELECT id, (SELECT count(*) FROM c WHERE c.price < g.price) FROM g",
    "SELECT id, (SELECT count(*) FROM c WHERE c.tiny IS NOT DISTINCT FROM g.tiny) FROM g",
    "SELECT id, (SELECT array_agg(c.id ORDER BY c.id) FROM c WHERE c.i2 = g.i2) FROM g",
    "SELECT id, (SELECT regr_count(c.id, c.i4) FROM c WHERE c.i2 = g.i2) FROM g",
    "SELECT id, (SELECT id FROM c WHERE c.tiny = g.tiny ORDER BY price, id LIMIT 1) FROM g",
    "SELECT id, (SELECT DISTINCT tenant FROM a WHERE a.id = d.id) FROM d",
    "SELECT id, EXISTS (SELECT count(*) FROM c WHERE c.id = g.id) FROM g",
    "SELECT id, EXISTS (SELECT FROM c WHERE c.id = g.id OFFSET 1) FROM g",
    "SELECT id, tiny NOT IN (SELECT tiny FROM c WHERE c.i2 = g.i2) FROM g",
    "SELECT id, (tiny, tenant) IN (SELECT tiny, tenant FROM d) FROM g",
    "SELECT id, i2 > ALL (SELECT i2 FROM d), i2 < ANY (SELECT i2 FROM d WHERE d.id < g.id) FROM g",
    "SELECT tenant, (SELECT max(g.i2) FROM d LIMIT 1) FROM g GROUP BY 1",
    "SELECT tenant, (SELECT count(*) FROM d WHERE d.tenant = g.tenant) FROM g GROUP BY ROLLUP (1)",
    """SELECT id FROM d WHERE EXISTS (SELECT FROM g WHERE g.tenant = d.tenant
       AND NOT EXISTS (SELECT FROM b WHERE b.id = g.id AND b.tiny <> d.tiny))""",
    "SELECT d.id, g.id FROM d LEFT JOIN g ON d.id = g.id AND g.i2 IN (SELECT i2 FROM c)",
    "SELECT id, n FROM d LEFT JOIN (SELECT id, (SELECT count(*) FROM c WHERE c.i2 = g.i2) n FROM g)"
    " USING (id)",
    "SELECT i2 FROM a INTERSECT ALL SELECT i2 FROM b JOIN c USING (i2)",
    "SELECT DISTINCT ON (b.tenant) b.tenant, a.arrival FROM a JOIN b USING (id) ORDER BY 1, 2 DESC",
    # Each of these subqueries would fail, but is not needed for the row in question.
    "SELECT id FROM e WHERE tiny = (SELECT tiny FROM a)",
    "SELECT e.id, (SELECT sum(1 / tiny) FROM a) FROM e JOIN b USING (id)",
    "SELECT CASE WHEN a.id < 0 THEN (SELECT tiny FROM c) END FROM a JOIN b USING (id)",
    "SELECT sum(coalesce(a.id, (SELECT max(1 / tiny) FROM c))) FROM a JOIN b USING (id)",
    "SELECT id FROM g WHERE CASE WHEN id > 0 THEN true ELSE id IN (SELECT 1 / tiny FROM a) END",
    "SELECT CASE WHEN id < 0 THEN (SELECT id FROM c WHERE c.tiny = g.tiny) END FROM g",
    "SELECT (SELECT id FROM c WHERE c.tiny = g.tiny) FROM g WHERE i2 = 20000",
    "SELECT (SELECT id FROM c WHERE c.tiny = g.tiny) FROM g JOIN e USING (id)",
    "SELECT id, (SELECT sum(10 / c.tiny) FROM c WHERE c.tiny = g.tenant) FROM g",
    "SELECT id, (SELECT 10 / max(c.tiny) FROM c WHERE c.tiny = g.tenant) FROM g",
    "SELECT id, (SELECT 10 / count(*) FROM a WHERE a.tenant = d.tenant) FROM d WHERE tenant > 0",
    "SELECT id FROM g WHERE EXISTS (SELECT 1 / c.tiny FROM c WHERE c.i2 = g.i2)",
    "WITH unused AS (SELECT 1 / tiny FROM a) SELECT count(*) FROM a JOIN b USING (id)",
]

GROUPED = [
    "SELECT tenant, word, count(*), sum(price) FROM r GROUP BY 1, 2",
    "SELECT flag, count(DISTINCT i2), avg(price), min(url) FROM l GROUP BY 1",
    "SELECT count(*), max(day) FROM r WHERE id >= 9000",
    "SELECT tenant, count(*) FROM r WHERE id > (SELECT max(id) FROM d) GROUP BY 1",
    "SELECT DISTINCT a.word, b.tenant FROM a JOIN b USING (id)",
    "SELECT tiny, word FROM a UNION SELECT id % 9, url FROM c UNION SELECT tenant, NULL FROM h",
    "SELECT n, count(*) FROM (SELECT tiny n FROM a UNION ALL SELECT id % 3 FROM l) GROUP BY 1",
    "SELECT n, count(*) FROM (SELECT count(*) n FROM a GROUP BY i2) GROUP BY 1",
    "SELECT tenant, flag, GROUPING(tenant, flag), sum(price) FROM a GROUP BY ROLLUP (1, 2)",
    "SELECT word, flag, tiny, GROUPING(tiny, word), count(word) FROM r GROUP BY CUBE (1, 2, 3)",
    "SELECT tenant, count(DISTINCT i2) FROM a GROUP BY GROUPING SETS ((1), (1), (), ())",
    "SELECT tenant, flag, count(*) FROM a GROUP BY DISTINCT ROLLUP (1, 2), ROLLUP (1)",
    "SELECT tenant, count(*), sum(i4) FROM e GROUP BY GROUPING SETS ((1), (), ())",
    "SELECT id % 3, coalesce(id % 3, -1), sum(id % 3) FROM a GROUP BY ROLLUP (id % 3)",
    "SELECT tenant, flag, count(*) FROM a GROUP BY CUBE (1, 2) HAVING tenant IS NULL OR flag",
    "SELECT * FROM (SELECT tenant, count(*) FROM a GROUP BY ROLLUP (1)) WHERE tenant IS NULL",
    "SELECT tenant, flag, count(*) FROM a WHERE tenant = 2 GROUP BY ROLLUP (1, 2)",
    "SELECT b.word, c.tiny, avg(c.price) FROM b LEFT JOIN c USING (id) GROUP BY CUBE (1, 2)",
]

SORTED = [
    "SELECT arrival, url FROM a ORDER BY url DESC, arrival",
    "SELECT arrival, f4, noise FROM a ORDER BY f4 NULLS FIRST, noise DESC NULLS LAST, arrival",
    "SELECT arrival, ratio FROM r ORDER BY ratio, arrival DESC",
    "SELECT arrival FROM l ORDER BY flag, code DESC, day, price, uid, arrival",
    "SELECT a.arrival, b.i8 FROM a LEFT JOIN b USING (id) ORDER BY b.i8 DESC, a.word, a.arrival",
    "SELECT i2, sum(price) FROM r GROUP BY 1 ORDER BY 2 DESC, 1",
]
LIMITED = [
    "SELECT a.arrival, c.arrival FROM a JOIN c USING (i2) ORDER BY a.price DESC, 1, 2 LIMIT 10",
    "SELECT a.arrival FROM a LEFT JOIN b USING (id) ORDER BY b.url NULLS FIRST, 1 LIMIT 9 OFFSET 4",
    "SELECT a.tenant FROM a JOIN c USING (i2) ORDER BY 1 FETCH FIRST 3 ROWS WITH TIES",
    "SELECT i2, sum(a.price) FROM a JOIN c USING (i2) GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
    "SELECT arrival FROM r ORDER BY price, arrival LIMIT 20",
]

# Each passes every row's secret to a function that is cheap, and not leakproof.
PRYING = [
    "SELECT count(*) FROM {0} s JOIN d USING (id) WHERE leak(s.secret)",
    "SELECT count(*) FROM d LEFT JOIN {0} s ON s.id = d.id AND leak(s.secret)",
    "SELECT count(*) FROM {0} s JOIN d ON leak(s.secret)::int + s.id - 1 = d.id",
    "SELECT count(*) FROM d WHERE EXISTS (SELECT FROM {0} s WHERE s.id = d.id AND leak(s.secret))",
    "SELECT id, (SELECT count(*) FROM {0} s WHERE s.id = d.id AND leak(s.secret)) FROM d",
    "SELECT count(*) FROM (SELECT secret FROM {0} GROUP BY 1) s, d WHERE leak(s.secret)",
    "SELECT count(*) FROM {0} s JOIN d ON s.id + 0 / (s.id % 120) = d.id",
    "SELECT count(*) FROM {0} s JOIN d USING (id) WHERE s.secret::int > 0",
]


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    related.create(twin)
    twin.run(
        """CREATE VIEW paired AS SELECT b.tenant, b.price + c.price AS total
           FROM b LEFT JOIN c USING (id)"""
    )
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


@pytest.fixture
def outsider(twin: Twin, role: str) -> Twin:
    """May not see every 120th row, whether through table `guarded` or through view `barrier`."""
    twin.create(Table("id int, secret text", name="guarded"))
    twin.create(Table("id int", name="d"))
    twin.run(
        """INSERT INTO guarded SELECT n, CASE WHEN n % 120 = 0 THEN 'hidden' ELSE n::text END
           FROM generate_series(1, 3000) n""",
        "INSERT INTO d SELECT generate_series(60, 1200, 60)",
        "ALTER TABLE guarded ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY visible ON guarded USING (md5(secret) <> md5('hidden'))",
        """CREATE VIEW barrier WITH (security_barrier) AS
           SELECT * FROM guarded WHERE md5(secret) <> md5('hidden')""",
        """CREATE FUNCTION leak(secret text) RETURNS bool IMMUTABLE COST 0.0001 LANGUAGE plpgsql
           AS $$ BEGIN ASSERT secret IS DISTINCT FROM 'hidden'; RETURN true; END $$""",
        f"GRANT SELECT ON guarded, barrier, d TO {role}",
        f"SET ROLE {role}",
    )
    return twin


@each_query(JOINED, UNUSUAL, GROUPED)
def test_answers(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


@each_query(SORTED, LIMITED)
def test_order(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query, IN_ORDER)


@each_query(JOINED)
def test_subqueries_are_vectorised(reader: Twin, query: str) -> None:
    assert_vectorised(reader.doric, query, plan.JOIN)


@each_query(GROUPED)
def test_grouping_is_vectorised(reader: Twin, query: str) -> None:
    assert_vectorised(reader.doric, query, plan.AGGREGATE)


@each_query(SORTED)
def test_sorts_are_vectorised(reader: Twin, query: str) -> None:
    assert_vectorised(reader.doric, query, plan.SORT)


@each_query(LIMITED)
def test_limits_are_vectorised(reader: Twin, query: str) -> None:
    assert_vectorised(reader.doric, query, plan.TOP_N)


def test_a_limit_over_a_join_is_vectorised_by_its_own_node(reader: Twin) -> None:
    assert_vectorised(reader.doric, LIMITED[0], plan.TOP_N_NODE, plan.JOIN)


@each_query(
    [
        "SELECT (SELECT id FROM c WHERE c.tiny = g.tiny) FROM g",
        "SELECT (SELECT tenant FROM c WHERE c.tenant = g.tenant) FROM g",
        "SELECT (SELECT absent FROM r WHERE r.id = g.id) FROM g",
        "SELECT count(*) FROM g WHERE i4 = (SELECT i4 FROM c WHERE c.tiny = g.tiny)",
        "SELECT (SELECT count(*) FROM c WHERE c.tiny = g.tiny GROUP BY flag) FROM g",
        "SELECT count(*) FROM a JOIN b USING (id) WHERE a.tiny = (SELECT tiny FROM d)",
    ]
)
def test_a_second_row_is_an_error(reader: Twin, query: str) -> None:
    assert_same_error(reader, query, sqlstate.CARDINALITY_VIOLATION)


def test_an_empty_group_can_raise_an_error(reader: Twin) -> None:
    query = "SELECT (SELECT 1 / count(*) FROM c WHERE c.id = g.id) FROM g"
    assert_same_error(reader, query, sqlstate.DIVISION_BY_ZERO)


def test_a_volatile_cte_runs_once(reader: Twin) -> None:
    reader.run("CREATE TEMPORARY SEQUENCE calls")
    reader.assert_same(
        """WITH s AS (SELECT id, nextval('calls') n FROM b)
           SELECT count(*) FROM s x JOIN s y USING (n) JOIN a ON a.id = x.id AND a.id = y.id"""
    )
    reader.assert_same("SELECT last_value FROM calls")


@pytest.mark.parametrize("source", ["guarded", "barrier"])
def test_hidden_rows_reach_no_leaky_function(outsider: Twin, source: str) -> None:
    for query in PRYING:
        assert_same_answer(outsider, query.format(source))


@pytest.mark.parametrize("source", ["guarded", "barrier"])
def test_joins_over_hidden_rows_are_vectorised(outsider: Twin, source: str) -> None:
    assert_vectorised(outsider.doric, f"SELECT secret FROM {source} JOIN d USING (id)", plan.JOIN)
