CREATE SCHEMA doric;
GRANT USAGE ON SCHEMA doric TO PUBLIC;

CREATE FUNCTION doric.handler(internal) RETURNS table_am_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'handler_wrapper';

CREATE ACCESS METHOD doric TYPE TABLE HANDLER doric.handler;
COMMENT ON ACCESS METHOD doric IS 'columnar tables with duplicate, unique and aggregate keys';

CREATE PROCEDURE doric.compact(table_name regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'compact_wrapper';
COMMENT ON PROCEDURE doric.compact IS 'merge a table into one sorted run without deleted rows';

CREATE FUNCTION doric.check(table_name regclass) RETURNS TABLE (block bigint, fault text)
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'check_wrapper';
COMMENT ON FUNCTION doric.check IS 'one row per fault in the stored structure of a table';

CREATE FUNCTION doric.upsert(table_name regclass, rows jsonb) RETURNS bigint
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'upsert_wrapper';
COMMENT ON FUNCTION doric.upsert IS 'merge JSON objects into a unique table, keeping the columns that each leaves out';

-- The two functions behind the views return nothing for a table that the caller may not read.
CREATE FUNCTION doric.parts(table_name regclass)
    RETURNS TABLE (run bigint, segment integer, small_runs bigint, rows bigint, deleted_rows bigint,
                   first_block bigint, blocks bigint, bytes bigint)
    STRICT LANGUAGE c ROWS 20 AS 'MODULE_PATHNAME', 'parts_wrapper';

CREATE FUNCTION doric.column_storage(table_name regclass)
    RETURNS TABLE (number smallint, encodings text[], nulls bigint, bytes bigint)
    STRICT LANGUAGE c ROWS 20 AS 'MODULE_PATHNAME', 'column_storage_wrapper';

CREATE VIEW doric.readable_tables AS
SELECT c.oid::regclass AS table_name, c.reloptions
FROM pg_class c JOIN pg_am a ON a.oid = c.relam
WHERE a.amname = 'doric' AND c.relkind IN ('r', 'm')
  AND NOT pg_is_other_temp_schema(c.relnamespace) AND has_table_privilege(c.oid, 'SELECT')
  AND NOT row_security_active(c.oid);

CREATE VIEW doric.tables AS
SELECT t.table_name, coalesce(k.model, 'duplicate') AS model, k.key, p.*, pg_table_size(t.table_name) AS bytes
FROM doric.readable_tables t
LEFT JOIN LATERAL (
    SELECT split_part(option_name, '_', 1) AS model, option_value AS key
    FROM pg_options_to_table(t.reloptions)
    WHERE option_name IN ('duplicate_key', 'unique_key', 'aggregate_key')
) k ON true
CROSS JOIN LATERAL (
    SELECT coalesce(sum(rows), 0)::bigint AS rows, coalesce(sum(deleted_rows), 0)::bigint AS deleted_rows,
           count(DISTINCT run) AS runs, count(segment) AS segments, coalesce(sum(small_runs), 0)::bigint AS small_runs
    FROM doric.parts(t.table_name)
) p;
COMMENT ON VIEW doric.tables IS 'the model, rows, runs and size of each doric table';

CREATE VIEW doric.segments AS
SELECT t.table_name, p.run, p.segment, p.rows, p.deleted_rows, p.bytes, p.first_block, p.blocks
FROM doric.readable_tables t CROSS JOIN LATERAL doric.parts(t.table_name) p
WHERE p.segment IS NOT NULL;
COMMENT ON VIEW doric.segments IS 'the segments of each doric table';

CREATE VIEW doric.columns AS
SELECT t.table_name, a.attname AS column_name, s.encodings, s.nulls, s.bytes
FROM doric.readable_tables t CROSS JOIN LATERAL doric.column_storage(t.table_name) s
JOIN pg_attribute a ON a.attrelid = t.table_name AND a.attnum = s.number;
COMMENT ON VIEW doric.columns IS 'the encodings and size of each column of each doric table';

GRANT SELECT ON doric.tables, doric.segments, doric.columns TO PUBLIC;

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

-- Everybody may read and add labels, as pg_dump and a restore do. Row security would stop both, so only
-- doric.forget_loads removes them.
CREATE TABLE doric.loads (
    label varchar(128) COLLATE "C" PRIMARY KEY,
    loaded_by name NOT NULL DEFAULT current_user,
    loaded_at timestamptz NOT NULL DEFAULT now(),
    transaction_id xid8 NOT NULL DEFAULT pg_current_xact_id()
) USING heap;
COMMENT ON TABLE doric.loads IS 'the load labels that have been used';
GRANT SELECT, INSERT ON doric.loads TO PUBLIC;
SELECT pg_extension_config_dump('doric.loads', '');

CREATE FUNCTION doric.forget_loads(older_than interval, label_like text DEFAULT '%') RETURNS bigint
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'forget_loads_wrapper';
COMMENT ON FUNCTION doric.forget_loads IS 'free the old load labels of the roles whose privileges the caller has';

CREATE FUNCTION doric.prefix_handler(internal) RETURNS index_am_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'prefix_handler_wrapper';
CREATE ACCESS METHOD doric_prefix TYPE INDEX HANDLER doric.prefix_handler;
COMMENT ON ACCESS METHOD doric_prefix IS 'another order of some columns of a doric table';
CREATE OPERATOR CLASS doric.prefix_ops DEFAULT FOR TYPE anyelement USING doric_prefix AS STORAGE anyelement;

CREATE FUNCTION doric.bloom_handler(internal) RETURNS index_am_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'bloom_handler_wrapper';
CREATE ACCESS METHOD doric_bloom TYPE INDEX HANDLER doric.bloom_handler;
COMMENT ON ACCESS METHOD doric_bloom IS 'bloom filters for the values or substrings of a doric table';
CREATE OPERATOR CLASS doric.bloom_ops DEFAULT FOR TYPE anyelement USING doric_bloom AS STORAGE anyelement;

CREATE FUNCTION doric.rollup_handler(internal) RETURNS index_am_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'rollup_handler_wrapper';
CREATE ACCESS METHOD doric_rollup TYPE INDEX HANDLER doric.rollup_handler;
COMMENT ON ACCESS METHOD doric_rollup IS 'a grouped or reordered copy of some columns of a doric table';
CREATE OPERATOR CLASS doric.rollup_ops DEFAULT FOR TYPE anyelement USING doric_rollup AS STORAGE anyelement;
