import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does, before numpy loads

import warnings
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings

from deploy.native.servers import absent_programs
from deploy.native.stack import Stack
from tests.support.distributed.cluster import Cluster
from tests.support.pipeline import Pipeline
from tests.support.processes import Server, require

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1000, derandomize=False)
settings.load_profile("seeded")

pytest.register_assert_rewrite(
    "tests.support.browser", "tests.support.oracles.comparison", "tests.support.released.checks"
)

DATA = Path(os.environ.get("WARDCAST_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a file's tests, and all that need servers, in one process, so that what they share starts once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("stack" if "stack" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session")
def data():
    require(DATA.is_dir(), "No public data sets: set WARDCAST_TEST_DATA.")
    return DATA


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """Start Kafka, PostgreSQL and Redis as `make stack` does."""
    require(not absent_programs(), f"No servers: apt-get install {' '.join(absent_programs())}")
    started = Stack(tmp_path_factory.mktemp("stack"))
    try:
        started.up()
        yield started
    finally:
        started.clean()


@pytest.fixture
def database(stack):
    return stack.postgres.create_database(f"t{uuid4().hex}")


@pytest.fixture
def cluster(stack, tmp_path):
    """Give services a database and topics of their own."""
    with ExitStack() as exits:
        exits.callback(stack.up)  # whatever the test did to the servers
        yield lambda **settings: exits.enter_context(Cluster(stack, tmp_path, **settings))


@pytest.fixture
def pipeline(tmp_path):
    """Start the embedded core on a real SQLite file."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Pipeline(tmp_path / f"{next(numbers)}.db", *args, **options))


@pytest.fixture
def server():
    """Start a serving command in a process of its own."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Server(*args, **options))


@pytest.fixture(scope="session")
def pyagrum():
    with warnings.catch_warnings():  # its bindings warn as they load, and crash if that is an error
        warnings.simplefilter("ignore")
        import pyagrum

    return pyagrum
