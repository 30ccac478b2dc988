"""Works out which patients a batch's resources change, and how. `Updater.apply` calls it once they are stored.

A *fact* is one timed value that a resource gives, and a *sent id* is a patient's id as the event gave it. Attribution
is more than reading that id, for two reasons:

- One patient may have several ids. *Identity links*, such as a merge, tie them together, and the store keeps the result
  as *aliases*. A new link can move facts that were stored long ago to another patient.
- A resource may hold *deferred references*, which give facts only together with other resources. So a changed
  *definition*, such as a FHIR Location, changes every patient who refers to it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sqlalchemy import Connection

from wardcast.arrays import Floats
from wardcast.features.layout import Layout
from wardcast.records.deferred_references import DeferredReference, LinkType, ResourceLink
from wardcast.records.facts import NO_FACTS, Fact, join_facts, pack_facts
from wardcast.records.identities import PatientAlias, resolve_aliases
from wardcast.records.resources import Resource
from wardcast.store.records import aliases, links, resources
from wardcast.store.sql import locks
from wardcast.updater.engine.conflict_resolution import UpsertResult


@dataclass(slots=True, eq=False)
class PatientChange:
    """What one batch does to one patient's facts."""

    # Arrays of shape (facts, 4), with the variables numbered as in the model's layout.
    added: Floats = field(default_factory=lambda: NO_FACTS)
    removed: Floats = field(default_factory=lambda: NO_FACTS)
    deferred_changed: bool = False  # the facts that follow from their deferred references must be derived again
    needs_full_reload: bool = False  # they have gained or lost an id, so all their facts must be read again


def attribute_to_patients(
    connection: Connection, model_id: int, layout: Layout, upserted: UpsertResult
) -> dict[str, PatientChange]:
    """Store any new aliases, and return each affected patient's change, by the id that they are kept under."""
    replaced = upserted.replaced
    written = upserted.written
    if not written and not upserted.uncontested:
        return {}
    changed_links = {link for _, link in _collect_identity_links(replaced) ^ _collect_identity_links(written)}
    redefined_keys = _find_redefined_keys(replaced, written)
    # A batch that changes who is who waits for the others to commit, and they wait for it. So none adds a fact to a
    # patient who is being merged away. Each takes this lock after its last write to `resources`, so none can deadlock.
    is_exclusive = bool(changed_links or redefined_keys)
    locks.acquire_for_transaction(connection, locks.LockKey.LINKS, model_id, shared=not is_exclusive)

    changes_by_sent_id = _group_by_sent_id(layout, upserted)
    if redefined_keys:
        for sent_id in links.find_dependent_patients(connection, model_id, redefined_keys):
            changes_by_sent_id[sent_id].deferred_changed = True

    moves = _update_aliases(connection, model_id, changed_links) if changed_links else {}
    moved_ids = resources.find_ids_in_use(connection, model_id, list(moves)) | (moves.keys() & changes_by_sent_id)

    # An id that has no alias stands for itself, so its change stays where it is.
    alias_by_id = aliases.find(connection, model_id, list(changes_by_sent_id))
    changes = changes_by_sent_id
    for alias, sent_change in [(alias, changes.pop(sent_id)) for sent_id, alias in alias_by_id.items()]:
        change = changes[alias.patient]
        # A merged-away id's timeless facts, such as birth date and sex, give way to the survivor's.
        change.added = join_facts(change.added, alias.filter_fact_array(sent_change.added))
        change.removed = join_facts(change.removed, alias.filter_fact_array(sent_change.removed))
        change.deferred_changed |= sent_change.deferred_changed
    for sent_id in moved_ids:
        for patient_id in moves[sent_id]:
            changes[patient_id].needs_full_reload = True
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


def _group_by_sent_id(layout: Layout, upserted: UpsertResult) -> defaultdict[str, PatientChange]:
    """Return the facts removed and added under each patient id, as the events gave it."""
    changes: defaultdict[str, PatientChange] = defaultdict(PatientChange)
    if upserted.uncontested:
        order, spans = upserted.uncontested.group_by_patient()
        facts = upserted.uncontested.to_fact_array(layout.variable_numbers).take(order, axis=0)
        changes.update({sent_id: PatientChange(facts[span], NO_FACTS) for sent_id, span in spans.items()})
    for sent_id, facts in _pack_by_sent_id(layout, upserted.replaced):
        changes[sent_id].removed = facts
    for sent_id, facts in _pack_by_sent_id(layout, upserted.written):
        changes[sent_id].added = join_facts(changes[sent_id].added, facts)

    # Every HL7 v2 result repeats the patient's name. A new version that says the same needs nothing derived again.
    old_content = {old.key: (old.patient, old.facts, old.deferred) for old in upserted.replaced if old.deferred}
    new_content = {new.key: (new.patient, new.facts, new.deferred) for new in upserted.written if new.deferred}
    for contents, other_contents in ((old_content, new_content), (new_content, old_content)):
        for key, content in contents.items():
            patient_id, _, _ = content
            if patient_id is not None and other_contents.get(key) != content:
                changes[patient_id].deferred_changed = True
    return changes


def _pack_by_sent_id(layout: Layout, versions: Iterable[Resource]) -> Iterator[tuple[str, Floats]]:
    """Yield each patient id that some resources name, with an array of their facts, which may be empty."""
    facts_by_sent_id = defaultdict[str, list[Fact]](list)
    for resource in versions:
        if resource.patient is not None:
            facts_by_sent_id[resource.patient] += resource.facts
    for sent_id, facts in facts_by_sent_id.items():
        yield sent_id, pack_facts(facts, layout.variable_numbers)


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
