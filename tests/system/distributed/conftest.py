"""A feed of real stays, and what an embedded replay makes of it, for the distributed services to be compared with."""

from functools import cache

import pytest

from tests.support.distributed.feeds import real_feed, replayed


@pytest.fixture(scope="session")
def feed(data):
    """Return the FHIR events of 200 stays from the PhysioNet 2019 challenge, as bytes."""
    return real_feed(data / "physionet2019" / "hospital-b.tar.xz", 200)


@pytest.fixture(scope="session")
def reference(feed, tmp_path_factory):
    """Return a function that gives the path of a store into which the feed was replayed, frozen or learning."""

    @cache
    def replay_feed(frozen):
        return replayed(feed, tmp_path_factory.mktemp("reference") / "s.db", frozen=frozen)

    return replay_feed
