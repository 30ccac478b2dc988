"""The standing version of every resource, with its facts, and the tombstones."""

from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import Any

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
    key: str = ""  # kept only where notes or links need it


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Content).decode


def _digest(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=16).digest()


def _resource(patient: str | None, content: bytes, key: str = "") -> Resource:
    own = _decode(content)
    return Resource(key or own.key, own.version, patient, own.facts, own.notes, own.links, own.series)


def _content(one: Resource) -> bytes:
    key = one.key if one.notes or one.links else ""
    return _encode(_Content(one.version, one.facts, one.notes, one.links, one.series, key))


def find(connection: Connection, model: int, keys: Iterable[str]) -> dict[str, tuple[int, Resource]]:
    """Return the standing version of each resource that has one, with its row's id."""
    wanted = set(keys)
    rows = list(matching(connection, c.checksum, model, sorted(set(map(checksum, wanted))), "id key patient content"))
    named = {_digest(key): key for key in wanted} if rows else {}
    return {key: (row[0], _resource(row[2], row[3], key)) for row in rows if (key := named.get(row[1]))}


def facts_under(connection: Connection, model: int, name: str) -> list[Fact]:
    return [
        fact
        for (content,) in matching(connection, c.patient, model, [name], "content")
        for fact in _decode(content).facts
    ]


def under(connection: Connection, model: int, names: Collection[str]) -> list[tuple[int, Resource]]:
    """Return the names' resources with their rows' ids. Only one with notes or links has its key."""
    return [
        (row[0], _resource(*row[1:])) for row in matching(connection, c.patient, model, names, "id patient content")
    ]


def noted_under(connection: Connection, model: int, names: Sequence[str]) -> list[Resource]:
    rows = matching(connection, c.patient, model, names, "patient content", only_if="t.noted = true")
    return [_resource(*row) for row in rows]


def in_use(connection: Connection, model: int, names: Sequence[str]) -> set[str]:
    """Return the names under which anything stands."""
    return {name for (name,) in matching(connection, c.patient, model, names, "patient")}


def remove(connection: Connection, model: int, old: Sequence[tuple[int, Resource]]) -> None:
    for some in batched(sorted(row for row, _ in old)):
        if connection.execute(delete(resources).where(c.id.in_(some))).rowcount != len(some):
            raise ConflictError
    links.remove(connection, model, [resource.key for _, resource in old if resource.links])


def remove_tombstones(connection: Connection, model: int, before: int, most: int) -> int:
    old = select(c.id).where(c.model == model, c.buried < before).limit(most)
    return connection.execute(delete(resources).where(c.id.in_(old))).rowcount


def add(connection: Connection, model: int, new: Sequence[Resource], now: int) -> None:
    """Store resources whose keys the model does not have."""
    rows = [
        (
            model,
            checksum(r.key),
            _digest(r.key),
            r.patient,
            None if r.patient or r.notes or r.links else now,
            bool(r.notes),
            _content(r),
        )
        for r in new
    ]
    _put(connection, model, rows, new)


def carry_over(connection: Connection, old: int, new: int, variables: Collection[str]) -> None:
    """Copy a model's resources to its successor, with the facts of some variables."""
    query = select(c.checksum, c.key, c.patient, c.buried, c.content).where(c.model == old)
    for some in batched(streamed(connection, query), 10_000):
        kept = [_resource(row[2], row[4]).narrowed(variables) for row in some]
        rows = [(new, *row[:4], bool(one.notes), _content(one)) for row, one in zip(some, kept, strict=True)]
        _put(connection, new, rows, kept)


def _put(connection: Connection, model: int, rows: list[tuple[Any, ...]], new: Sequence[Resource]) -> None:
    if put(connection, resources, rows) != len(rows):
        raise ConflictError
    links.add(connection, model, [(r.key, link) for r in new if r.links for link in r.links])
