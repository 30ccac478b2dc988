"""Works out which patients a batch's resources change, and how. `Updater.apply` calls it once they are stored.

A *fact* is one timed value that a resource gives, and a *sent id* is a patient's id as the event gave it. Attribution
is more than reading that id, for two reasons:

- One patient may have several ids. *Identity links*, such as a merge, tie them together, and the store keeps the result
  as *aliases*. A new link can move facts that were stored long ago to another patient.
- A resource may hold *deferred references*, which give facts only together with other resources. So a changed
  *definition*, such as a FHIR Location, changes every patient who refers to it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from wardcast.records.deferred_references import DeferredReference, LinkType, ResourceLink
from wardcast.records.facts import Fact
from wardcast.records.identities import PatientAlias, resolve_aliases
from wardcast.records.resources import Resource
from wardcast.store.records import aliases, links, resources
from wardcast.store.sql import locks


@dataclass(slots=True)
class PatientChange:
    """What one batch does to one patient's facts."""

    added: list[Fact] = field(default_factory=list)
    removed: list[Fact] = field(default_factory=list)
    deferred_changed: bool = False  # the facts that follow from their deferred references must be derived again
    needs_full_reload: bool = False  # they have gained or lost an id, so all their facts must be read again


def attribute_to_patients(
    connection: Connection, model_id: int, replaced: Sequence[Resource], written: Sequence[Resource]
) -> dict[str, PatientChange]:
    """Store any new aliases, and return each affected patient's change, by the id that they are kept under.

    `replaced` and `written` are the versions that the batch took out of the store and put in.
    """
    if not written:
        return {}
    changed_links = {link for _, link in _collect_identity_links(replaced) ^ _collect_identity_links(written)}
    redefined_keys = _find_redefined_keys(replaced, written)
    # A batch that changes who is who waits for the others to commit, and they wait for it. So none adds a fact to a
    # patient who is being merged away. Each takes this lock after its last write to `resources`, so none can deadlock.
    is_exclusive = bool(changed_links or redefined_keys)
    locks.acquire_for_transaction(connection, locks.LockKey.LINKS, model_id, shared=not is_exclusive)

    changes_by_sent_id = _group_by_sent_id(replaced, written)
    if redefined_keys:
        for sent_id in links.find_dependent_patients(connection, model_id, redefined_keys):
            changes_by_sent_id[sent_id].deferred_changed = True

    changes: dict[str, PatientChange] = defaultdict(PatientChange)
    moves = _update_aliases(connection, model_id, changed_links) if changed_links else {}
    moved_with_resources = resources.find_ids_in_use(connection, model_id, list(moves))
    for sent_id in moved_with_resources | (moves.keys() & changes_by_sent_id.keys()):
        for patient_id in moves[sent_id]:
            changes[patient_id].needs_full_reload = True

    alias_by_id = aliases.find(connection, model_id, list(changes_by_sent_id))
    for sent_id, sent_change in changes_by_sent_id.items():
        alias = alias_by_id.get(sent_id) or PatientAlias(sent_id)
        change = changes[alias.patient]
        # A merged-away id's timeless facts, such as birth date and sex, give way to the survivor's.
        change.added += alias.filter_facts(sent_change.added)
        change.removed += alias.filter_facts(sent_change.removed)
        change.deferred_changed |= sent_change.deferred_changed
    return dict(changes)


def _collect_identity_links(versions: Iterable[Resource]) -> set[tuple[str, ResourceLink]]:
    """Return the links that decide who is who, each with its resource's key."""
    return {
        (resource.key, link)
        for resource in versions
        if resource.links
        for link in resource.links
        if link.link_type < LinkType.NEEDS_DEFINITION  # the types before it are those about identity
    }


def _find_redefined_keys(replaced: Iterable[Resource], written: Iterable[Resource]) -> list[str]:
    """Return the keys of the definitions that are new, changed or deleted. A definition belongs to no patient."""

    def index_definitions(versions: Iterable[Resource]) -> dict[str, tuple[DeferredReference, ...]]:
        return {
            resource.key: resource.deferred for resource in versions if resource.deferred and resource.patient is None
        }

    old = index_definitions(replaced)
    new = index_definitions(written)
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def _group_by_sent_id(replaced: Sequence[Resource], written: Sequence[Resource]) -> defaultdict[str, PatientChange]:
    """Return the facts removed and added under each patient id, as the events gave it."""
    # Every HL7 v2 result repeats the patient's name. A new version that says the same needs nothing derived again.
    old_content = {old.key: (old.patient, old.facts, old.deferred) for old in replaced if old.deferred}
    repeated_keys = {
        new.key
        for new in written
        if new.deferred and old_content.get(new.key) == (new.patient, new.facts, new.deferred)
    }
    changes: defaultdict[str, PatientChange] = defaultdict(PatientChange)
    for versions, are_new in ((replaced, False), (written, True)):
        for resource in versions:
            if resource.patient is None:
                continue
            change = changes[resource.patient]
            facts = change.added if are_new else change.removed
            facts.extend(resource.facts)
            if resource.deferred and resource.key not in repeated_keys:
                change.deferred_changed = True
    return changes


def _update_aliases(
    connection: Connection, model_id: int, changed_links: set[ResourceLink]
) -> dict[str, tuple[str, str]]:
    """Store the aliases that follow from some changed links. Return (old patient, new patient) for each moved id."""
    connected_ids, current_links = links.find_connected(connection, model_id, changed_links)
    old_aliases = aliases.find(connection, model_id, sorted(connected_ids))
    new_aliases = resolve_aliases(current_links)
    changed_aliases = {}
    moves = {}
    for sent_id in connected_ids:
        old = old_aliases.get(sent_id)
        new = new_aliases.get(sent_id)
        if old != new:
            # An id that has no alias stands for itself.
            changed_aliases[sent_id] = new or PatientAlias(sent_id)
            moves[sent_id] = (old.patient if old else sent_id, changed_aliases[sent_id].patient)
    aliases.save(connection, model_id, changed_aliases)
    return moves
