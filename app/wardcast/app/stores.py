"""What the workflows that use a store share: opening one of its models, and naming who is acting."""

import getpass
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from wardcast.service.logs import log
from wardcast.store.database import Store, open_store
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel


@contextmanager
def open_stored_model(location: str, model_name: str | None) -> Iterator[tuple[Store, StoredModel]]:
    """Open a store, and yield it with the model of that name. The name may be None if the store holds one model."""
    with open_store(location) as store:
        with store.read() as connection:
            stored = models.load_by_name(connection, model_name)
        yield store, stored


def warn_of_models_left_out(store: Store, running_names: Sequence[str]) -> None:
    """Log a warning for each model that the store holds and this process does not run."""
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
    """Return the operating system's name for this user. It is recorded with a decision that names nobody else."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
