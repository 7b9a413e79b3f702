CREATE FUNCTION doric.upsert(table_name regclass, rows jsonb) RETURNS bigint
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'upsert_wrapper';
COMMENT ON FUNCTION doric.upsert IS 'merge JSON objects into a unique table, keeping the columns that each leaves out';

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

-- Jobs are not dumped. Only doric's functions read and write their records.
CREATE SEQUENCE doric.job_ids;
CREATE TABLE doric.job_records (
    id bigint PRIMARY KEY,
    table_name regclass NOT NULL,
    owner regrole NOT NULL,
    statement text NOT NULL,
    repartitions boolean NOT NULL,
    settings text[] NOT NULL,
    cutover_window text,
    max_rows_per_second bigint,
    shadow oid NOT NULL,
    fingerprint text NOT NULL,
    is_rehearsed boolean NOT NULL,
    -- The table's files that the shadow is a copy of and, for a heap table, the first block that it lacks.
    files text,
    next_block bigint,
    state text NOT NULL DEFAULT 'queued',
    rows_done bigint NOT NULL DEFAULT 0,
    rows_total bigint,
    backlog_rows bigint NOT NULL DEFAULT 0,
    time_left interval,
    changed_in xid8 NOT NULL DEFAULT pg_current_xact_id(),
    created_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    error text,
    error_code integer,
    -- Whether the shadow and the log are gone.
    is_clean boolean NOT NULL DEFAULT false
) USING heap;

CREATE VIEW doric.jobs WITH (security_barrier) AS
SELECT id, table_name, statement, state, rows_done, rows_total, backlog_rows, time_left, cutover_window,
       max_rows_per_second, created_at, finished_at, error
FROM doric.job_records
WHERE EXISTS (SELECT FROM pg_roles WHERE CASE WHEN oid = owner THEN pg_has_role(oid, 'USAGE') ELSE rolname = current_user AND rolsuper END);
COMMENT ON VIEW doric.jobs IS 'the online changes of the tables whose owner''s privileges the user has';
GRANT SELECT ON doric.jobs TO PUBLIC;

CREATE FUNCTION doric.explain_alter(statement text) RETURNS TABLE (kind text, rewrites_data boolean, reason text)
    STRICT LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'explain_alter_wrapper';
COMMENT ON FUNCTION doric.explain_alter IS 'what an ALTER TABLE would mean for the stored rows';

CREATE FUNCTION doric.alter_online(statement text, cutover_window text DEFAULT NULL, max_rows_per_second bigint DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'alter_online_wrapper';
COMMENT ON FUNCTION doric.alter_online IS 'start a job that carries out an ALTER TABLE while the table is in use';

CREATE FUNCTION doric.redistribute(table_name regclass, like_table regclass, cutover_window text DEFAULT NULL,
                                   max_rows_per_second bigint DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'redistribute_wrapper';
COMMENT ON FUNCTION doric.redistribute IS 'start a job that gives a table the partitions and options of an empty one';

CREATE PROCEDURE doric.wait(id bigint) LANGUAGE c AS 'MODULE_PATHNAME', 'wait_wrapper';
COMMENT ON PROCEDURE doric.wait IS 'return when a job is done, or raise its error';
CREATE FUNCTION doric.pause(id bigint) RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'pause_wrapper';
CREATE FUNCTION doric.resume(id bigint) RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'resume_wrapper';
CREATE FUNCTION doric.cancel(id bigint) RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'cancel_wrapper';

-- These two serve a job's own statements and triggers.
CREATE FUNCTION doric.row_id(tid, oid) RETURNS bigint STRICT STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'row_id_wrapper';
CREATE FUNCTION doric.log_change() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'log_change_wrapper';
REVOKE EXECUTE ON FUNCTION doric.log_change FROM PUBLIC;
