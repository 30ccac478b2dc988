"""Lists, resends and discards dead letters: the events that were refused, which the store keeps as they came."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from wardcast.app.stores import open_stored_model
from wardcast.store.database import Store
from wardcast.store.feeds import dead_letters
from wardcast.store.feeds.dead_letters import StoredDeadLetter

_PATIENCE_SECONDS = 10.0
"""How long a resend waits for a service that is making no progress."""
_POLL_SECONDS = 0.25


class ResendCounts(NamedTuple):
    """What became of resent events. The fields are the keys of `wardcast dead-letters resend --json`."""

    read: int  # accepted this time, and so no longer dead letters
    refused: int  # again
    waiting: int  # no service has taken these yet; the next one to run will


def list_dead_letters(location: str, model_name: str | None, limit: int) -> tuple[int, list[StoredDeadLetter]]:
    """Return how many dead letters a model has, and the newest `limit` of them."""
    with open_stored_model(location, model_name) as (store, stored), store.read() as connection:
        return dead_letters.count(connection, stored.id), dead_letters.list_newest(connection, stored.id, limit)


def find_dead_letter(location: str, model_name: str | None, letter_id: str) -> StoredDeadLetter:
    """Return one dead letter. Raise if the model has none with that id."""
    with open_stored_model(location, model_name) as (store, stored), store.read() as connection:
        return dead_letters.find(connection, stored.id, letter_id)


def resend_dead_letters(location: str, model_name: str | None, letter_ids: Sequence[str] | None) -> ResendCounts:
    """Ask the running `serve` or `run ingest` to read some dead letters again, or all for None, and wait for it."""
    with open_stored_model(location, model_name) as (store, stored):
        chosen = _resolve_ids(store, stored.id, letter_ids)
        with store.write() as connection:
            dead_letters.request_resend(connection, stored.id, chosen)
        return _wait_for_resend(store, stored.id, chosen)


def discard_dead_letters(location: str, model_name: str | None, letter_ids: Sequence[str] | None) -> int:
    """Delete some dead letters for good, or all for None, and return how many."""
    with open_stored_model(location, model_name) as (store, stored):
        chosen = _resolve_ids(store, stored.id, letter_ids)
        with store.write() as connection:
            dead_letters.discard(connection, stored.id, chosen)
    return len(chosen)


def _resolve_ids(store: Store, model_id: int, letter_ids: Sequence[str] | None) -> set[str]:
    """Return the stored ids of these dead letters, or of all for None. Raise if one is unknown."""
    with store.read() as connection:
        if letter_ids is None:
            return set(dead_letters.load_resend_flags(connection, model_id))
        return {dead_letters.find(connection, model_id, letter_id).id for letter_id in letter_ids}


def _wait_for_resend(store: Store, model_id: int, letter_ids: Collection[str]) -> ResendCounts:
    """Watch the store until a service has taken every letter, or has stopped taking them.

    The service deletes a letter that it can read, and clears the resend flag of one that it refuses again.
    """
    waiting = len(letter_ids)
    refused = 0
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        with store.read() as connection:
            flag_by_id = dead_letters.load_resend_flags(connection, model_id)
        flags = [flag_by_id[letter_id] for letter_id in letter_ids if letter_id in flag_by_id]
        if sum(flags) < waiting:
            deadline = time.monotonic() + _PATIENCE_SECONDS
        waiting = sum(flags)
        refused = len(flags) - waiting
    return ResendCounts(read=len(letter_ids) - waiting - refused, refused=refused, waiting=waiting)
