"""Queries on the links that the current resources state, which can be followed from either end.

A link relates two ids: a patient to the one they were merged into, to an identifier, or to a Location or Medication
that their facts depend on. An *amendment*, an HL7 v2 message that cancels an order or moves a visit, also links the
patients whom it concerns. The updater follows them to find which patients a change affects. `resources` keeps this
table in step with the resources. In SQL, a link's type is `tie`, its source is `name` and its target is `other`.
"""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import Connection, bindparam, delete, select

from wardcast.features.derivation.derived_facts import MAX_DEFINITION_DEPTH
from wardcast.records.deferred_references import LinkType, ResourceLink
from wardcast.records.identities import MAX_RECORDS_PER_IDENTIFIER
from wardcast.store.sql.bulk import batched, select_matching, upsert_rows
from wardcast.store.tables import links

_link = links.c
_SOURCE = _link.name
_TARGET = _link.other

# Conditions for `select_matching`. The types that decide identities are those with the lowest numbers.
_DECIDES_IDENTITY = f"t.tie < {LinkType.NEEDS_DEFINITION:d}"
_NEEDS_DEFINITION = f"t.tie = {LinkType.NEEDS_DEFINITION:d}"
_AMENDS = f"t.tie = {LinkType.AMENDS:d}"

_SELECT_IDENTIFIER_HOLDERS = (
    select(_link.name)
    .where(_link.model == bindparam("model_id"), _link.other == bindparam("identifier"))
    .where(_link.tie == int(LinkType.HAS_IDENTIFIER))
    .limit(MAX_RECORDS_PER_IDENTIFIER + 1)
)


def add(connection: Connection, model_id: int, keyed_links: Iterable[tuple[str, ResourceLink]]) -> None:
    """Store links, each given with the key of the resource that states it."""
    rows = [(model_id, key, int(link.link_type), link.source, link.target, link.time) for key, link in keyed_links]
    upsert_rows(connection, links, rows)


def remove(connection: Connection, model_id: int, resource_keys: Iterable[str]) -> None:
    """Delete the links that some resources state."""
    for batch in batched(resource_keys):
        connection.execute(delete(links).where(_link.model == model_id, _link.key.in_(batch)))


def find_connected(
    connection: Connection, model_id: int, changed: Collection[ResourceLink]
) -> tuple[set[str], set[ResourceLink]]:
    """Return the ids whose patient may depend on some changed links, and every identity link between those ids.

    This is a breadth-first search from both ends of the changed links. It does not go on from a placeholder: an
    identifier that may be shared by half the hospital, and so identifies nobody.
    """
    visited_ids = set[str]()
    connected_links = set[ResourceLink]()
    placeholders = set[str]()
    latest_links: Collection[ResourceLink] = changed
    while True:
        end_ids = {end_id for link in latest_links for end_id in (link.source, link.target)}
        frontier = sorted(end_ids - visited_ids)
        if not frontier:
            return visited_ids, {link for link in connected_links if link.target not in placeholders}
        visited_ids.update(frontier)

        identifiers = {link.target for link in latest_links if link.link_type == LinkType.HAS_IDENTIFIER}
        for identifier in identifiers.intersection(frontier):
            if _is_placeholder(connection, model_id, identifier):
                placeholders.add(identifier)
        targets = [end_id for end_id in frontier if end_id not in placeholders]
        latest_links = _load_identity_links(connection, model_id, frontier, targets)
        connected_links |= latest_links


def find_dependent_patients(connection: Connection, model_id: int, definition_keys: Sequence[str]) -> set[str]:
    """Return the ids of the patients whose facts depend on some Locations or Medications, even through others."""
    dependents = set(definition_keys)
    frontier = set(definition_keys)
    for _ in range(MAX_DEFINITION_DEPTH):
        rows = select_matching(connection, _TARGET, model_id, sorted(frontier), "name", only_if=_NEEDS_DEFINITION)
        frontier = {source for (source,) in rows} - dependents
        dependents |= frontier
    return {source for source in dependents if not source.startswith(("Location/", "Medication/"))}


def find_amendments(connection: Connection, model_id: int, patient_ids: Collection[str]) -> set[tuple[str, str, str]]:
    """Return (resource key, source patient, target patient) for each amendment that concerns any of some patients."""
    amendments = set[tuple[str, str, str]]()
    for end in (_SOURCE, _TARGET):
        rows = select_matching(connection, end, model_id, patient_ids, "key name other", only_if=_AMENDS)
        amendments.update((key, source, target) for key, source, target in rows)
    return amendments


def find_linking_resource_keys(connection: Connection, model_id: int, ids: Collection[str]) -> set[str]:
    """Return the keys of the resources that state a link to or from any of some ids."""
    return {key for end in (_SOURCE, _TARGET) for (key,) in select_matching(connection, end, model_id, ids, "key")}


def _is_placeholder(connection: Connection, model_id: int, identifier: str) -> bool:
    holders = connection.execute(_SELECT_IDENTIFIER_HOLDERS, {"model_id": model_id, "identifier": identifier}).all()
    return len(holders) > MAX_RECORDS_PER_IDENTIFIER


def _load_identity_links(
    connection: Connection, model_id: int, sources: Collection[str], targets: Collection[str]
) -> set[ResourceLink]:
    """Return the merges and identifiers that lead from any of the sources, or to any of the targets."""
    identity_links = set[ResourceLink]()
    for end, ids in ((_SOURCE, sources), (_TARGET, targets)):
        rows = select_matching(connection, end, model_id, ids, "tie name other time", only_if=_DECIDES_IDENTITY)
        for link_type, source, target, time in rows:
            identity_links.add(ResourceLink(LinkType(link_type), source, target, time))
    return identity_links
