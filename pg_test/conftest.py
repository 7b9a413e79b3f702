"""Fixtures. The suite needs PG_CONFIG to name a PostgreSQL in which doric is installed."""

from collections.abc import Iterator

import pytest

from harness.cluster import Cluster
from harness.seed import ROUNDS, SEED
from harness.session import Session
from harness.table import MERGING_MODELS, Model
from harness.twin import Twin
from harness.workspace import Workspace


def pytest_report_header() -> str:
    return f"DORIC_TEST_SEED={SEED} DORIC_TEST_ROUNDS={ROUNDS}"


@pytest.fixture(autouse=True)
def _no_crash() -> Iterator[None]:
    """Ends the test's sessions, and fails it if a server logged a crash or a leak meanwhile."""
    yield
    trouble = []
    for existing in Cluster.existing:
        existing.close_sessions()
        trouble += existing.take_trouble()
    assert not trouble, "\n".join(trouble)


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """The server that tests share. One that stops or kills a server makes its own."""
    with Cluster.running() as shared:
        yield shared


@pytest.fixture
def workspace(cluster: Cluster) -> Iterator[Workspace]:
    with Workspace.temporary(cluster) as created:
        yield created


@pytest.fixture(scope="module")
def module_workspace(cluster: Cluster) -> Iterator[Workspace]:
    """For data that a file's tests only read."""
    with Workspace.temporary(cluster) as created:
        yield created


@pytest.fixture
def session(workspace: Workspace) -> Session:
    return workspace.connect()


@pytest.fixture
def twin(workspace: Workspace) -> Twin:
    return workspace.twin()


@pytest.fixture(params=Model)
def model(request: pytest.FixtureRequest) -> Model:
    return Model(request.param)


@pytest.fixture(params=MERGING_MODELS)
def merging_model(request: pytest.FixtureRequest) -> Model:
    return Model(request.param)


@pytest.fixture
def role(workspace: Workspace) -> str:
    """A role that may use the test's schema and has no other privilege."""
    name = f"{workspace.schema}_user"
    workspace.connect().run(
        f"CREATE ROLE {name}",
        f"GRANT ALL ON SCHEMA {workspace.schema}, {workspace.oracle_schema} TO {name}",
    )
    return name
