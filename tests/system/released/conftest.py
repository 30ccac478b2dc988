"""Fixtures for the tests in which today's code takes over what the released Wardcast wrote."""

from pathlib import Path

import pytest

from tests.support.processes import run
from tests.support.released.contents import Contents, read_current
from tests.support.released.release import Release, unpack
from tests.support.released.ward import Ward


@pytest.fixture(scope="session")
def release(pytestconfig: pytest.Config) -> Release:
    """Return the released Wardcast, unpacked from git history."""
    return unpack(pytestconfig.rootpath, pytestconfig.cache.mkdir("released"))


@pytest.fixture(scope="session")
def ward() -> Ward:
    """Return the simulated ward whose feed spans the upgrade."""
    return Ward()


@pytest.fixture(scope="session")
def ward_files(ward: Ward, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Return a folder that holds the ward's whole feed."""
    return ward.write(tmp_path_factory.mktemp("ward") / "events")


@pytest.fixture(scope="session")
def fresh_contents(release: Release, ward_files: Path, tmp_path_factory: pytest.TempPathFactory) -> Contents:
    """Return what today's code makes of the whole feed in a new store, with the release's fit and so its cuts."""
    store = tmp_path_factory.mktemp("fresh") / "ward.db"
    run("replay", ward_files, "--model", release.shipped_folder / "icu-sepsis", "--store", store, "--frozen")
    return read_current(str(store), "icu-sepsis")
