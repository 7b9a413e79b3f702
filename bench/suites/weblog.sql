-- count_all
SELECT count(*) FROM events;

-- count_failures
SELECT count(*) FROM events WHERE status >= 400;

-- totals
SELECT sum(revenue), count(duration_ms), avg(duration_ms), avg(load_seconds) FROM events;

-- time_span
SELECT min(event_time), max(event_time), max(screen_width) FROM events;

-- arithmetic
SELECT sum(screen_width * is_mobile + region_id), max(load_seconds * 1000 - duration_ms),
       sum(CASE WHEN status = 200 THEN revenue ELSE 0 END)
FROM events;

-- distinct_users
SELECT count(DISTINCT user_id) FROM events;

-- distinct_referrers
SELECT count(DISTINCT referrer) FROM events;

-- by_browser
SELECT browser, count(*), sum(revenue), avg(load_seconds)
FROM events GROUP BY browser ORDER BY browser;

-- by_campaign
SELECT campaign_id, is_mobile, count(*), sum(revenue)
FROM events WHERE campaign_id > 0 GROUP BY campaign_id, is_mobile ORDER BY campaign_id, is_mobile;

-- by_hour
SELECT extract(hour FROM event_time) AS hour_of_day, count(*), avg(duration_ms)
FROM events GROUP BY hour_of_day ORDER BY hour_of_day;

-- users_by_region
SELECT region_id, count(DISTINCT user_id) AS visitors, sum(revenue), max(duration_ms)
FROM events GROUP BY region_id ORDER BY visitors DESC, region_id LIMIT 20;

-- users_by_device
SELECT country, device, count(DISTINCT user_id) AS visitors
FROM events WHERE device IS NOT NULL
GROUP BY country, device ORDER BY visitors DESC, country, device LIMIT 20;

-- url_length_by_site
SELECT site_id, count(*) AS hits, avg(char_length(url))
FROM events GROUP BY site_id HAVING count(*) >= 100 ORDER BY hits DESC, site_id LIMIT 20;

-- top_phrases
SELECT search_phrase, count(*) AS hits, count(DISTINCT site_id)
FROM events WHERE search_phrase <> ''
GROUP BY search_phrase ORDER BY hits DESC, search_phrase LIMIT 20;

-- top_users
SELECT user_id, count(*) AS hits, max(event_date)
FROM events GROUP BY user_id ORDER BY hits DESC, user_id LIMIT 20;

-- top_urls
SELECT url, count(*) AS hits FROM events GROUP BY url ORDER BY hits DESC, url LIMIT 20;

-- top_user_titles
SELECT user_id, title, count(*) AS hits
FROM events GROUP BY user_id, title ORDER BY hits DESC, user_id, title LIMIT 20;

-- group_per_row
SELECT event_id, client_ip, count(*) AS copies, max(screen_width)
FROM events GROUP BY event_id, client_ip ORDER BY copies DESC, event_id LIMIT 20;

-- like_url
SELECT count(*) FROM events WHERE url LIKE '%telescope%';

-- like_title_by_country
SELECT country, count(*) AS hits, min(title), count(DISTINCT user_id)
FROM events WHERE title LIKE '%coffee%' AND referrer NOT LIKE '%utm%'
GROUP BY country ORDER BY hits DESC, country LIMIT 20;

-- like_whole_rows
SELECT * FROM events WHERE url LIKE '%/checkout/%ticket%'
ORDER BY event_time DESC, event_id LIMIT 20;

-- slowest_loads
SELECT event_id, load_seconds, url, title FROM events ORDER BY load_seconds DESC, event_id LIMIT 20;

-- first_phrases
SELECT search_phrase, event_id FROM events WHERE search_phrase <> ''
ORDER BY search_phrase, event_id LIMIT 20;

-- one_user
SELECT event_time, event_id, site_id FROM events WHERE user_id = {frequent_user}
ORDER BY event_time, event_id;

-- site_week_pages
SELECT url, count(*) AS hits
FROM events
WHERE site_id = 3 AND event_date BETWEEN '2025-06-09' AND '2025-06-15' AND is_reload = 0
GROUP BY url ORDER BY hits DESC, url LIMIT 20;

-- site_referrers
SELECT coalesce(referrer, 'direct') AS origin, is_mobile, count(*) AS hits
FROM events WHERE site_id = 12 AND status IN (200, 304)
GROUP BY origin, is_mobile ORDER BY hits DESC, origin, is_mobile LIMIT 20 OFFSET 100;

-- site_day_minutes
SELECT date_trunc('minute', event_time) AS minute_start, count(*), count(DISTINCT user_id)
FROM events WHERE site_id = 1 AND event_date = '2025-06-20'
GROUP BY minute_start ORDER BY minute_start LIMIT 60;

-- site_range_days
SELECT event_date, count(*), sum(revenue), avg(duration_ms)
FROM events WHERE site_id BETWEEN 100 AND 120 GROUP BY event_date ORDER BY event_date;
