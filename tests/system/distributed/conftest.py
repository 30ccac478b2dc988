from functools import cache

import pytest

from tests.support.distributed.feeds import real_feed, replayed


@pytest.fixture(scope="session")
def feed(data):
    return real_feed(data / "physionet2019" / "hospital-b.tar.xz", 200)


@pytest.fixture(scope="session")
def reference(feed, tmp_path_factory):
    """Replay the feed in the embedded mode, frozen or learning."""
    return cache(lambda frozen: replayed(feed, tmp_path_factory.mktemp("reference") / "s.db", frozen=frozen))
