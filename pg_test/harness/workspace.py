"""A test's own pair of schemas: one for doric tables and one for their oracles."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness.cluster import Cluster
from harness.session import Session
from harness.twin import Twin

# An index would hide rows from an expression that fails on them; a worker would only cost time.
_ORACLE_OPTIONS = (
    "-c enable_indexscan=off -c enable_bitmapscan=off -c max_parallel_workers_per_gather=0"
)

_numbers = itertools.count(1)


@dataclass(frozen=True)
class Workspace:
    """Holds no connection, so that it outlives a restart. Both sides also see schema public."""

    cluster: Cluster
    schema: str
    database: str = "postgres"

    @classmethod
    def create(cls, cluster: Cluster, database: str = "postgres") -> "Workspace":
        workspace = cls(cluster, f"test_{next(_numbers)}", database)
        workspace.connect().run(
            f"CREATE SCHEMA {workspace.schema}", f"CREATE SCHEMA {workspace.oracle_schema}"
        )
        return workspace

    @classmethod
    @contextmanager
    def temporary(cls, cluster: Cluster) -> Iterator["Workspace"]:
        workspace = cls.create(cluster)
        yield workspace
        cluster.close_sessions()
        cluster.wait_until_ready()
        workspace.connect().run(
            f"DROP SCHEMA {workspace.schema}, {workspace.oracle_schema} CASCADE"
        )

    @property
    def oracle_schema(self) -> str:
        return f"{self.schema}_oracle"

    def connect(self) -> Session:
        return self.cluster.connect(self.database, f"-c search_path={self.schema},public")

    def connect_to_oracle(self) -> Session:
        options = f"-c search_path={self.oracle_schema},public {_ORACLE_OPTIONS}"
        return self.cluster.connect(self.database, options)

    def twin(self) -> Twin:
        return Twin(self.connect(), self.connect_to_oracle())
