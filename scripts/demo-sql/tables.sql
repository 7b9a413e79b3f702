CREATE TABLE page_views (
    site_id int, day date, user_id bigint, viewed_at timestamp, country text, browser text,
    url text, duration_ms int, revenue numeric(10, 2)
) USING doric WITH (duplicate_key = 'site_id, day');

CREATE TABLE page_views_heap (LIKE page_views) USING heap;

-- A month in time order. Powers of random() make a few sites, users and pages popular.
CREATE FUNCTION generate_page_views(total bigint) RETURNS SETOF page_views_heap
LANGUAGE sql AS $$
    SELECT site_id, viewed_at::date, user_id, viewed_at,
           (ARRAY['US', 'IN', 'DE', 'BR', 'JP', 'GB', 'FR', 'NG'])[1 + user_id % 8],
           (ARRAY['Chrome', 'Safari', 'Firefox', 'Edge'])[1 + floor(4 * random() ^ 2)],
           'https://site' || site_id || '.example/'
               || (ARRAY['news', 'shop', 'video', 'help', 'checkout'])[1 + page % 5] || '/' || page,
           (60000 * random() ^ 3)::int,
           CASE WHEN random() < 0.05 THEN random(0.01, 200.00) END
    FROM (
        SELECT 1 + floor(500 * random() ^ 4)::int AS site_id,
               floor(500000 * random() ^ 2)::bigint AS user_id,
               floor(200 * random() ^ 3)::int AS page,
               timestamp '2025-06-01'
                   + (generate_series(0, total - 1) * 30 * 86400 / total) * interval '1 second'
                   AS viewed_at
    ) AS draws
$$;
