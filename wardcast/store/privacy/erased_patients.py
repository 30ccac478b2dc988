"""Remembers which patients have been erased, so that their events are not stored again if a feed resends them.

Only keyed hashes (HMACs) of their ids are kept. There are two kinds: of each id as the store has it ("name"), to check
resources by, and of each way that it may be spelled in an event ("text"), to check dead letters (events that could not
be read) by.
"""

import hmac
import secrets
from collections.abc import Collection, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace
from sqlalchemy import Connection, delete, insert, select

from wardcast.arrays import Mask
from wardcast.records.events import Event, UnmappedEvent
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource
from wardcast.store.privacy.mentions import expand_id_spellings, find_patient_mentions
from wardcast.store.tables import erased, keys

_KEY_NAME = "erasure"
_KEY_BYTES = 32
_DIGEST_BYTES = 16
_SELECT_KEY = select(keys.c.value).where(keys.c.name == _KEY_NAME)


class ErasedPatients(NamedTuple):
    """The hashes of all erased patients' ids, with the key that made them. The default has nobody in it."""

    key: bytes = b""
    digests: Collection[bytes] = ()

    def digest(self, text: str, kind: Literal["name", "text"] = "name") -> bytes:
        """Return the hash of a stored id, or of a spelling of one."""
        return hmac.digest(self.key, f"{kind} {text}".encode(errors="replace"), "sha256")[:_DIGEST_BYTES]

    def leave_out_erased(self, batch: ResourceBatch) -> tuple[ResourceBatch, Mask]:
        """Return a batch without erased patients' resources or the others' links to them, and which of it is kept."""
        is_kept = np.ones(len(batch), np.bool_)
        if not self.digests:
            return batch, is_kept
        batch = batch.drop_unused_names()
        named_ids = set(batch.patient_ids)
        named_ids.update(end for other in batch.others for link in other.links for end in (link.source, link.target))
        erased_ids = {patient_id for patient_id in named_ids if self.digest(patient_id) in self.digests}
        if not erased_ids:
            return batch, is_kept
        erased_numbers = [number for number, patient_id in enumerate(batch.patient_ids) if patient_id in erased_ids]
        is_kept = ~np.isin(batch.rows["patient"], erased_numbers)
        kept = batch.select(is_kept)
        others = [strip_links_to(resource, erased_ids) for resource in kept.others]
        return ResourceBatch(kept.rows, kept.patient_ids, kept.variable_names, others), is_kept

    def is_mentioned_in(self, event: Event) -> bool:
        """Return whether an event that could not be read seems to name an erased patient."""
        if not self.digests:
            return False
        return any(self.digest(text, "text") in self.digests for text in find_patient_mentions(event))

    def leave_out_mentions(self, events: Sequence[UnmappedEvent]) -> Sequence[UnmappedEvent]:
        """Return the events that do not seem to name an erased patient."""
        if not self.digests:
            return events
        is_erased = cache(lambda text, kind: self.digest(text, kind) in self.digests)  # most words recur in a batch
        return [
            unmapped
            for unmapped in events
            if not any(is_erased(patient_id, "name") for patient_id in unmapped.patients)
            and not any(is_erased(text, "text") for text in find_patient_mentions(unmapped.event))
        ]


def strip_links_to(resource: Resource, patient_ids: Collection[str]) -> Resource:
    """Return a resource without its links to or from any of some ids."""
    kept = tuple(link for link in resource.links if link.source not in patient_ids and link.target not in patient_ids)
    return replace(resource, links=kept)


def load(connection: Connection) -> ErasedPatients:
    """Return the erased patients. They are the same for every model in the store."""
    key = connection.scalar(_SELECT_KEY)
    if not key:
        return ErasedPatients()
    return ErasedPatients(key, frozenset(connection.scalars(select(erased.c.digest))))


def add(connection: Connection, patient_ids: Collection[str]) -> None:
    """Remember one patient as erased, under all their ids. The store's first erasure makes the key."""
    already_erased = load(connection)
    if not already_erased.key:
        already_erased = ErasedPatients(secrets.token_bytes(_KEY_BYTES))
        connection.execute(insert(keys).values(name=_KEY_NAME, value=already_erased.key))
    digests = {already_erased.digest(patient_id) for patient_id in patient_ids}
    digests.update(already_erased.digest(spelling, "text") for spelling in expand_id_spellings(patient_ids))
    erasure_id = secrets.token_hex(8)
    connection.execute(insert(erased), [{"digest": digest, "erasure": erasure_id} for digest in sorted(digests)])


def readmit_patient(connection: Connection, patient_id: str) -> bool:
    """Let a patient's events be stored again, under all their ids. Return whether they had been erased."""
    erasure_ids = select(erased.c.erasure).where(erased.c.digest == load(connection).digest(patient_id))
    return bool(connection.execute(delete(erased).where(erased.c.erasure.in_(erasure_ids))).rowcount)
