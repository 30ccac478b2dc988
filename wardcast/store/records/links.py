"""The standing resources' links, by either end."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import Connection, bindparam, delete, select

from wardcast.features.derivation.derived_facts import MAX_DEFINITION_DEPTH
from wardcast.records.deferred_references import LinkType, ResourceLink
from wardcast.records.identities import MAX_RECORDS_PER_IDENTIFIER
from wardcast.store.sql.bulk import batched, select_matching, upsert_rows
from wardcast.store.tables import links

c = links.c
_COLUMNS = "tie name other time"
_HOLDERS = (
    select(c.name)
    .where(c.model == bindparam("own"), c.other == bindparam("other"), c.tie == int(LinkType.HAS_IDENTIFIER))
    .limit(MAX_RECORDS_PER_IDENTIFIER + 1)
)


def add(connection: Connection, model: int, new: Iterable[tuple[str, ResourceLink]]) -> None:
    upsert_rows(
        connection, links, [(model, key, int(one.link_type), one.source, one.target, one.time) for key, one in new]
    )


def remove(connection: Connection, model: int, keys: Iterable[str]) -> None:
    for some in batched(keys):
        connection.execute(delete(links).where(c.model == model, c.key.in_(some)))


def find_connected(
    connection: Connection, model: int, changed: Collection[ResourceLink]
) -> tuple[set[str], set[ResourceLink]]:
    """Return the names whose patient may depend on some links, and every link between those names."""
    names, found, placeholders = set[str](), set[ResourceLink](), set[str]()
    reached: Collection[ResourceLink] = changed
    while level := sorted({name for link in reached for name in (link.source, link.target)} - names):
        names.update(level)
        # A placeholder may be shared by half the hospital. It names nobody, so its holders are not followed.
        shared = {link.target for link in reached if link.link_type == LinkType.HAS_IDENTIFIER}.intersection(level)
        crowded = {
            name
            for name in shared
            if len(connection.execute(_HOLDERS, {"own": model, "other": name}).all()) > MAX_RECORDS_PER_IDENTIFIER
        }
        reached = {
            ResourceLink(LinkType(tie), *rest)
            for column, own in ((c.name, level), (c.other, [name for name in level if name not in crowded]))
            for tie, *rest in select_matching(
                connection, column, model, own, _COLUMNS, only_if=f"t.tie < {LinkType.NEEDS_DEFINITION:d}"
            )
        }
        found |= reached
        placeholders |= crowded
    return names, {link for link in found if link.target not in placeholders}


def find_dependent_patients(connection: Connection, model: int, definitions: Sequence[str]) -> set[str]:
    """Return the names of the patients whose facts depend on some definitions."""
    reached, level = set(definitions), set(definitions)
    for _ in range(MAX_DEFINITION_DEPTH):
        rows = select_matching(
            connection, c.other, model, sorted(level), "name", only_if=f"t.tie = {LinkType.NEEDS_DEFINITION:d}"
        )
        level = {name for (name,) in rows} - reached
        reached |= level
    return {name for name in reached if not name.startswith(("Location/", "Medication/"))}


def find_amendments(connection: Connection, model: int, names: Collection[str]) -> set[tuple[str, str, str]]:
    """Return the key of each amendment that concerns any of some names, and the names at its two ends."""
    return {
        (key, name, other)
        for column in (c.name, c.other)
        for key, name, other in select_matching(
            connection, column, model, names, "key name other", only_if=f"t.tie = {LinkType.AMENDS:d}"
        )
    }


def find_linking_resource_keys(connection: Connection, model: int, names: Collection[str]) -> set[str]:
    """Return the keys of the resources that link any of some names."""
    return {key for column in (c.name, c.other) for (key,) in select_matching(connection, column, model, names, "key")}
