"""Deletes patient data from a store: one patient's on request, or all that is older than the retention period."""

from contextlib import ExitStack, closing

from wardcast.app.notes import notify
from wardcast.app.stores import get_user_name
from wardcast.service.settings import Settings
from wardcast.store.caching.cache import NoCache, RiskCache
from wardcast.store.caching.redis_cache import RedisCache
from wardcast.store.database import open_store
from wardcast.store.registry import models
from wardcast.updater.privacy import erasure, retention


def erase_patient(
    location: str, patient_id: str, *, allow_unseen: bool = False, by: str | None = None
) -> erasure.ErasureSummary:
    """Erase a patient from every model and from any Redis cache, unlearn their data, and drop their later events.

    With `allow_unseen`, an id is barred even if the store holds nothing under it.
    """
    with open_store(location) as store, ExitStack() as stack:
        cache: RiskCache = NoCache()
        if redis_url := Settings.from_environment().redis:
            cache = stack.enter_context(closing(RedisCache(redis_url.get_secret_value())))
        return erasure.erase_patient(store, cache, patient_id, by or get_user_name(), allow_unseen=allow_unseen)


def allow_patient_again(location: str, patient_id: str, by: str | None = None) -> None:
    """Take an erased patient's events again. What was erased stays erased."""
    with open_store(location) as store:
        erasure.lift_erasure_block(store, patient_id, by or get_user_name())


def prune_store(location: str, model_name: str | None, keep: int) -> list[str]:
    """Delete what is over `keep` ms old, of one model or of all, and return the models' names.

    That is episodes (periods at risk) that have ended, old model versions, cleared alerts and refused events. A model
    that needs its episodes for longer keeps them, and the user is told so.
    """
    with open_store(location) as store:
        with store.read() as connection:
            names = [model_name] if model_name else models.list_names(connection)
            chosen = [models.load_by_name(connection, name).model for name in names]
        notify(*retention.describe_extended_retention(chosen, keep))
        for model in chosen:
            retention.apply_retention(store, model.name, keep)
    return [model.name for model in chosen]
