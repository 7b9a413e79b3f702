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
