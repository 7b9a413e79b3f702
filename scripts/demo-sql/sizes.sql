SELECT pg_size_pretty(pg_total_relation_size('page_views')) AS "size in doric",
       pg_size_pretty(pg_total_relation_size('page_views_heap')) AS "size in heap";
