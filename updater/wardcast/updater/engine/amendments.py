"""Rewrites the stored resources that an *amendment* has changed.

An amendment is an HL7 v2 message that alters other messages without repeating them: it cancels an order, or gives a
visit a new number or patient. `wardcast.records.amendments` says what it does to one resource. This module finds the
resources that it concerns, whether they came before or after it. `conflict_resolution` calls it for each batch.

A patient may be known by several ids, through merges and identifiers, and a resource is stored under the id that it
was sent with.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection

from wardcast.records.amendments import Amendments, is_amendment
from wardcast.records.resource_batch import digest_resource_key
from wardcast.records.resources import Resource
from wardcast.store.records import aliases, links, resources
from wardcast.store.records.resource_blocks import StoredResource


def apply_amendments(
    connection: Connection, model_id: int, replaced: list[Resource], written: list[Resource], now: int
) -> tuple[list[Resource], list[Resource]]:
    """Apply the stored amendments to a batch that has just been stored, and the batch's own to all stored before.

    `replaced` and `written` are the versions that the batch took out of the store and put in. Return those two lists
    as they are once the amendments have been applied.
    """
    # `filing` holds the HL7 v2 order and visit numbers by which an amendment picks out a resource.
    relevant = [resource for resource in written if resource.filing or is_amendment(resource)]
    if not relevant:
        return replaced, written
    amendments = _load_amendments(connection, model_id, {resource.patient for resource in relevant if resource.patient})
    outdated = _find_outdated(connection, model_id, amendments, relevant)
    if not outdated:
        return replaced, written

    amended = [amendments.apply(old.resource) for old in outdated]
    resources.remove(connection, model_id, outdated)
    resources.add(connection, model_id, amended, now)

    # A version that this same batch wrote has reached no patient yet, so it is dropped and does not count as replaced.
    written_by_digest = {digest_resource_key(resource.key): resource for resource in written}
    from_earlier_batches = [old.resource for old in outdated if old.digest not in written_by_digest]
    for old in outdated:
        written_by_digest.pop(old.digest, None)
    return replaced + from_earlier_batches, [*written_by_digest.values(), *amended]


def _load_amendments(connection: Connection, model_id: int, sent_ids: set[str]) -> Amendments:
    """Return the amendments that concern some ids, their patients' other ids, and all whom those lead to."""
    patient_by_id: dict[str, str] = {}
    amendment_keys: set[str] = set()
    unvisited = sent_ids
    while unvisited:
        reached = _resolve_with_other_ids(connection, model_id, unvisited)
        patient_by_id |= reached
        linked_ids = set()
        for key, source_id, target_id in links.find_amendments(connection, model_id, list(reached)):
            amendment_keys.add(key)
            linked_ids |= {source_id, target_id}
        unvisited = linked_ids - patient_by_id.keys()
    stored_amendments = resources.find(connection, model_id, amendment_keys).values()
    return Amendments(
        (stored.resource for stored in stored_amendments), lambda sent_id: patient_by_id.get(sent_id, sent_id)
    )


def _resolve_with_other_ids(connection: Connection, model_id: int, sent_ids: Collection[str]) -> dict[str, str]:
    """Return the patient that each id stands for, and likewise for all those patients' other ids."""
    alias_by_id = aliases.find(connection, model_id, list(sent_ids))
    patient_ids = {alias_by_id[sent_id].patient if sent_id in alias_by_id else sent_id for sent_id in sent_ids}
    all_aliases = aliases.load_for_patients(connection, model_id, patient_ids)
    return {sent_id: alias.patient for sent_id, alias in all_aliases.items()}


def _find_outdated(
    connection: Connection, model_id: int, amendments: Amendments, new_resources: Sequence[Resource]
) -> list[StoredResource]:
    """Return the stored resources that the amendments change. Only a new amendment can change an old resource."""
    changed_keys = [resource.key for resource in new_resources if amendments.apply(resource) != resource]
    suspects = list(resources.find(connection, model_id, changed_keys).values())
    # An amendment's first link starts from the patient id that it concerns.
    amended_ids = (resource.links[0].source for resource in new_resources if is_amendment(resource))
    patient_ids = {patient_id for sent_id in amended_ids for patient_id in amendments.related_patients(sent_id)}
    if patient_ids:
        all_ids = list(aliases.load_for_patients(connection, model_id, patient_ids))
        suspects += resources.load_for_patients(connection, model_id, all_ids)
    outdated = {stored.digest: stored for stored in suspects if amendments.apply(stored.resource) != stored.resource}
    return list(outdated.values())
