"""Opens the store and model that a command names."""

import getpass
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wardcast.store.database import Store
    from wardcast.store.registry.models import StoredModel


@contextmanager
def open_stored_model(location: str, name: str | None) -> Iterator[tuple["Store", "StoredModel"]]:
    from wardcast.store.database import open_store
    from wardcast.store.registry import models

    with open_store(location) as store:
        with store.read() as connection:
            stored = models.load_by_name(connection, name)
        yield store, stored


def warn_of_models_left_out(store: "Store", running_names: Sequence[str]) -> None:
    """Log a warning for each model that the store holds and this process does not run."""
    from wardcast.service.logs import log
    from wardcast.store.registry import models

    with store.read() as connection:
        stored_names = models.list_names(connection)
    for name in stored_names:
        if name not in running_names:
            log.warning(
                "The store also holds %s, which is left out: it gives no risks or alerts, and will not see these "
                "events. To run it too, repeat --model.",
                name,
            )


def get_user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
