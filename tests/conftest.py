import os
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.pipeline import Pipeline
from tests.processes import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1000, derandomize=False)
settings.load_profile("seeded")

DATA = Path(os.environ.get("WARDCAST_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("No public data sets: set WARDCAST_TEST_DATA.")
    return DATA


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
