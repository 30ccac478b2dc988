"""Opens the store and model that a command names."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wardcast.store.database import Store
    from wardcast.store.models import StoredModel


@contextmanager
def stored_model(location: str, name: str | None) -> Iterator[tuple["Store", "StoredModel"]]:
    from wardcast.store import models
    from wardcast.store.database import open_store

    with open_store(location) as store:
        with store.read() as connection:
            stored = models.choose(connection, name)
        yield store, stored


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
