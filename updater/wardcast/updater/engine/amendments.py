"""Rewrites the stored resources that an order's cancellation or a visit's move has changed."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from wardcast.records.amendments import Amendments, is_amendment
from wardcast.records.resources import Resource
from wardcast.store.records import aliases, links, resources
from wardcast.store.records.resources import StoredResource


def apply_amendments(
    connection: Connection, model: int, replaced: list[Resource], written: list[Resource], now: int
) -> tuple[list[Resource], list[Resource]]:
    """Apply the standing amendments to a batch that has just been stored, and the batch's own to all stored before.

    Return the batch's `replaced` and `written` resources, with those that the amendments replace and write.
    """
    filed = [resource for resource in written if resource.filing or is_amendment(resource)]
    if not filed:
        return replaced, written
    amendments = _load(connection, model, {resource.patient for resource in filed if resource.patient})
    if not (changed := _find_changed(connection, model, amendments, filed)):
        return replaced, written

    # Most stored resources keep only their key's digest, so that serves as the key here.
    amended = [replace(amendments.apply(old.resource), key=old.resource.key or old.digest.hex()) for old in changed]
    digests = {resource.key: old.digest for resource, old in zip(amended, changed, strict=True)}
    resources.remove(connection, model, changed)
    resources.add(connection, model, amended, now, digests.__getitem__)

    batch = {resources.digest_resource_key(resource.key): resource for resource in written}
    stored_before = [old.resource for old in changed if old.digest not in batch]
    for old in changed:
        batch.pop(old.digest, None)
    return replaced + stored_before, [*batch.values(), *amended]


def _load(connection: Connection, model: int, names: set[str]) -> Amendments:
    """Return the amendments that concern some names, their patients' other names, and all whom those lead to."""
    patient_by_name: dict[str, str] = {}
    keys: set[str] = set()
    while names:
        reached = _with_other_names(connection, model, names)
        patient_by_name |= reached
        amending = links.find_amendments(connection, model, list(reached))
        keys.update(key for key, *_ in amending)
        names = {name for _, *ends in amending for name in ends} - patient_by_name.keys()
    standing = resources.find(connection, model, keys).values()
    return Amendments((stored.resource for stored in standing), lambda name: patient_by_name.get(name, name))


def _with_other_names(connection: Connection, model: int, names: Collection[str]) -> dict[str, str]:
    """Return the patient of each of the names, and of those patients' other names."""
    merged = aliases.find(connection, model, list(names))
    patients = {merged[name].patient if name in merged else name for name in names}
    return {name: alias.patient for name, alias in aliases.load_for_patients(connection, model, patients).items()}


def _find_changed(
    connection: Connection, model: int, amendments: Amendments, filed: Sequence[Resource]
) -> list[StoredResource]:
    """Return the stored resources that the amendments change. Only a new amendment can change an old resource."""
    keys = [resource.key for resource in filed if amendments.apply(resource) != resource]
    candidates = list(resources.find(connection, model, keys).values())
    amended_names = (resource.links[0].source for resource in filed if is_amendment(resource))
    if patients := {patient for name in amended_names for patient in amendments.related_patients(name)}:
        candidates += resources.load_for_patients(
            connection, model, list(aliases.load_for_patients(connection, model, patients))
        )
    changed = {stored.digest: stored for stored in candidates if amendments.apply(stored.resource) != stored.resource}
    return list(changed.values())
