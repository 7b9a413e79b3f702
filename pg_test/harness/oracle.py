"""Makes a heap table merge as a keyed doric table must.

A trigger turns each arriving row into INSERT ... ON CONFLICT DO UPDATE, which is the specification.
So the same INSERT or COPY can be sent to both tables.
"""

from harness.session import Session
from harness.table import Model, Table

_MERGES = {
    "sum": "coalesce(stored.{0} + excluded.{0}, stored.{0}, excluded.{0})",
    "min": "least(stored.{0}, excluded.{0})",
    "max": "greatest(stored.{0}, excluded.{0})",
    "replace": "excluded.{0}",
    "replace_if_not_null": "coalesce(excluded.{0}, stored.{0})",
}


def create_oracle(session: Session, table: Table) -> None:
    session.run(table.create_heap)
    install_merge(session, table)


def install_merge(session: Session, table: Table) -> None:
    """Call it again after the table's columns have changed."""
    if table.model is Model.DUPLICATE:
        return
    name = table.name
    columns = session.column(
        f"""SELECT quote_ident(attname) FROM pg_attribute
            WHERE attrelid = '{name}'::regclass AND attnum > 0 AND NOT attisdropped
              AND attgenerated = ''"""
    )
    session.run(
        f"CREATE UNIQUE INDEX IF NOT EXISTS {name}_key ON {name} ({table.key}) NULLS NOT DISTINCT",
        f"""CREATE OR REPLACE FUNCTION {name}_merge() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN
                INSERT INTO {name} AS stored ({", ".join(columns)})
                VALUES ({", ".join(f"NEW.{column}" for column in columns)})
                ON CONFLICT ({table.key}) {_conflict_action(table, columns)};
                RETURN NULL;
            END $$""",
        f"""CREATE OR REPLACE TRIGGER merge BEFORE INSERT ON {name} FOR EACH ROW
            WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION {name}_merge()""",
    )


def _conflict_action(table: Table, columns: list[str]) -> str:
    key = [column.strip() for column in table.key.split(",")]
    merges = table.aggregates
    if table.model is Model.UNIQUE:
        merges = {column: "replace" for column in columns if column not in key}
    if not merges:
        return "DO NOTHING"
    action = "DO UPDATE SET " + ", ".join(
        f"{column} = {_MERGES[merge].format(column)}" for column, merge in merges.items()
    )
    if sequence := table.sequence_column:
        action += f" WHERE stored.{sequence} IS NULL OR excluded.{sequence} >= stored.{sequence}"
    return action
