"""Works out which patients a batch's resources change, through merges, identifiers and definitions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from wardcast.records.deferred_references import LinkType, ResourceLink
from wardcast.records.facts import Fact
from wardcast.records.identities import PatientAlias, resolve_aliases
from wardcast.records.resources import Resource
from wardcast.store.records import aliases, links, resources
from wardcast.store.sql import locks


@dataclass(slots=True)
class PatientChange:
    added: list[Fact] = field(default_factory=list)
    removed: list[Fact] = field(default_factory=list)
    deferred_changed: bool = False  # the facts that follow from notes may have changed too
    needs_full_reload: bool = False  # the patient has gained or lost a name, so all their facts must be read again


def attribute_to_patients(
    connection: Connection, model: int, replaced: Sequence[Resource], written: Sequence[Resource]
) -> dict[str, PatientChange]:
    """Return each patient's change, once the resources are stored.

    A batch that changes who is who waits for the others to commit, and they wait for it. So none adds a fact to a
    patient who is being merged away. Each takes this lock after its last write to `resources`, so none can deadlock.
    """
    if not written:
        return {}
    relinked = {link for _, link in _identity_links(replaced) ^ _identity_links(written)}
    old, new = ({r.key: r.deferred for r in some if r.deferred and r.patient is None} for some in (replaced, written))
    redefined = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    locks.acquire_for_transaction(connection, locks.LockKey.LINKS, model, shared=not (relinked or redefined))

    # Every HL7 v2 result repeats the patient's name.
    said = {one.key: (one.patient, one.facts, one.deferred) for one in replaced if one.deferred}
    repeated = {
        one.key for one in written if one.deferred and said.get(one.key) == (one.patient, one.facts, one.deferred)
    }
    by_name: dict[str, PatientChange] = defaultdict(PatientChange)
    for some, adding in ((replaced, False), (written, True)):
        for resource in some:
            if resource.patient is not None:
                change = by_name[resource.patient]
                (change.added if adding else change.removed).extend(resource.facts)
                if resource.deferred and resource.key not in repeated:
                    change.deferred_changed = True
    for name in links.find_dependent_patients(connection, model, redefined) if redefined else ():
        by_name[name].deferred_changed = True

    changes: dict[str, PatientChange] = defaultdict(PatientChange)
    moved = _relink(connection, model, relinked) if relinked else {}
    for name in resources.find_ids_in_use(connection, model, list(moved)) | (moved.keys() & by_name.keys()):
        for patient in moved[name]:
            changes[patient].needs_full_reload = True
    known = aliases.find(connection, model, list(by_name))
    for name, own in by_name.items():
        alias = known.get(name) or PatientAlias(name)
        change = changes[alias.patient]
        change.added += alias.filter_facts(own.added)
        change.removed += alias.filter_facts(own.removed)
        change.deferred_changed |= own.deferred_changed
    return dict(changes)


def _identity_links(some: Iterable[Resource]) -> set[tuple[str, ResourceLink]]:
    return {(r.key, link) for r in some if r.links for link in r.links if link.link_type < LinkType.NEEDS_DEFINITION}


def _relink(connection: Connection, model: int, changed: set[ResourceLink]) -> dict[str, tuple[str, str]]:
    """Store the aliases that now hold. Return the old and new patient of each name that has moved."""
    names, standing = links.find_connected(connection, model, changed)
    old, new = aliases.find(connection, model, sorted(names)), resolve_aliases(standing)
    moved = {name: new.get(name) or PatientAlias(name) for name in names if old.get(name) != new.get(name)}
    aliases.save(connection, model, moved)
    return {name: (old[name].patient if name in old else name, alias.patient) for name, alias in moved.items()}
