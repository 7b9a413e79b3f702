-- The function behind the view shows all work to pg_read_all_stats, and to others that on tables which they may read.
CREATE FUNCTION doric.work_in_progress()
    RETURNS TABLE (pid integer, database oid, table_name oid, phase text, rows_done bigint, started_at timestamptz)
    LANGUAGE c ROWS 2 AS 'MODULE_PATHNAME', 'work_in_progress_wrapper';

CREATE VIEW doric.compactions AS
SELECT w.pid, d.datname AS database,
       CASE WHEN d.datname = current_database() THEN w.table_name::regclass END AS table_name,
       w.phase, w.rows_done, w.started_at
FROM doric.work_in_progress() w JOIN pg_database d ON d.oid = w.database;
COMMENT ON VIEW doric.compactions IS 'the compactions that are running';
GRANT SELECT ON doric.compactions TO PUBLIC;
