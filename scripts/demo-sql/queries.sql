-- count and sum
SELECT count(*), sum(duration_ms), sum(revenue) FROM page_views;

-- revenue by country and browser
SELECT country, browser, sum(revenue) FROM page_views GROUP BY 1, 2 ORDER BY 1, 2;

-- distinct users
SELECT count(DISTINCT user_id) FROM page_views;

-- ten most viewed pages
SELECT url, count(*) FROM page_views GROUP BY url ORDER BY 2 DESC, url LIMIT 10;

-- URLs that contain a word
SELECT count(*) FROM page_views WHERE url LIKE '%checkout%';

-- ten longest views
SELECT * FROM page_views ORDER BY duration_ms DESC, viewed_at, user_id, url LIMIT 10;

-- one site's days
SELECT day, count(*), max(duration_ms) FROM page_views WHERE site_id = 42 GROUP BY 1 ORDER BY 1;
