"""The standing version of every resource, with its facts, and the tombstones."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from sqlalchemy import Connection, delete, select

from wardcast.model.facts import Fact
from wardcast.model.notes import Link, Note
from wardcast.model.resource import Resource, ResourceVersion
from wardcast.store import links
from wardcast.store.bulk import ConflictError, batched, checksum, matching, put, streamed
from wardcast.store.tables import resources

c = resources.c


class _Content(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    version: ResourceVersion
    facts: tuple[Fact, ...] = ()
    notes: tuple[Note, ...] = ()
    links: tuple[Link, ...] = ()
    series: tuple[int, int] | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Content).decode


def _resource(key: str, patient: str | None, content: bytes) -> Resource:
    own = _decode(content)
    return Resource(key, own.version, patient, own.facts, own.notes, own.links, own.series)


def find(connection: Connection, model: int, keys: Iterable[str]) -> dict[str, tuple[int, Resource]]:
    """Return the standing version of each resource that has one, with its row's id."""
    wanted = set(keys)
    rows = matching(connection, c.checksum, model, sorted(set(map(checksum, wanted))), "id key patient content")
    return {row[1]: (row[0], _resource(*row[1:])) for row in rows if row[1] in wanted}


def every(connection: Connection, model: int) -> Iterator[Resource]:
    query = select(c.key, c.patient, c.content).where(c.model == model)
    return (_resource(*row) for row in streamed(connection, query))


def facts_under(connection: Connection, model: int, name: str) -> list[Fact]:
    return [
        fact
        for (content,) in matching(connection, c.patient, model, [name], "content")
        for fact in _decode(content).facts
    ]


def noted_under(connection: Connection, model: int, names: Sequence[str]) -> list[Resource]:
    rows = matching(connection, c.patient, model, names, "key patient content", only_if="t.noted = true")
    return [_resource(*row) for row in rows]


def in_use(connection: Connection, model: int, names: Sequence[str]) -> set[str]:
    """Return the names under which anything stands."""
    return {name for (name,) in matching(connection, c.patient, model, names, "patient")}


def remove(connection: Connection, model: int, old: Sequence[tuple[int, Resource]]) -> None:
    for some in batched(sorted(row for row, _ in old)):
        if connection.execute(delete(resources).where(c.id.in_(some))).rowcount != len(some):
            raise ConflictError
    links.remove(connection, model, [resource.key for _, resource in old if resource.links])


def add(connection: Connection, model: int, new: Sequence[Resource]) -> None:
    """Store resources whose keys the model does not have."""
    rows = [
        (
            model,
            checksum(r.key),
            r.key,
            r.patient,
            bool(r.notes),
            _encode(_Content(r.version, r.facts, r.notes, r.links, r.series)),
        )
        for r in new
    ]
    if put(connection, resources, rows) != len(rows):
        raise ConflictError
    links.add(connection, model, [(r.key, link) for r in new if r.links for link in r.links])
