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
