"""The web log's table."""

from dataclasses import dataclass

TABLE = "events"
KEY = "site_id, event_date, user_id"


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    # How an aggregate table merges it. Key columns have none.
    aggregate: str | None = "replace"
    nullable: bool = False
    few_values: bool = False


COLUMNS = (
    Column("site_id", "int", aggregate=None),
    Column("event_date", "date", aggregate=None),
    Column("user_id", "bigint", aggregate=None),
    Column("event_time", "timestamp", aggregate="max"),
    Column("event_id", "bigint"),
    Column("client_ip", "int"),
    Column("region_id", "int"),
    Column("campaign_id", "smallint", aggregate="max"),
    Column("screen_width", "smallint"),
    Column("is_mobile", "smallint"),
    Column("is_reload", "smallint", aggregate="min"),
    Column("status", "smallint"),
    Column("duration_ms", "int", aggregate="sum", nullable=True),
    Column("revenue", "numeric(10,2)", aggregate="sum", nullable=True),
    Column("load_seconds", "float8", aggregate="max"),
    Column("browser", "text", few_values=True),
    Column("country", "text", few_values=True),
    Column("device", "text", aggregate="replace_if_not_null", nullable=True, few_values=True),
    Column("url", "text"),
    Column("referrer", "text", aggregate="replace_if_not_null", nullable=True),
    Column("title", "text"),
    Column("search_phrase", "text"),
)

CREATE_TABLE = "CREATE TABLE {} ({})".format(
    TABLE, ", ".join(f"{c.name} {c.type}{'' if c.nullable else ' NOT NULL'}" for c in COLUMNS)
)
