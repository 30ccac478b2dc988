"""The standing version of every resource, with its facts, and the tombstones."""

from collections.abc import Iterable, Iterator

import msgspec
from sqlalchemy import Connection, delete, select

from wardcast.model.facts import Fact, Resource, ResourceVersion
from wardcast.store.bulk import ConflictError, batched, checksum, matching, put, streamed
from wardcast.store.tables import resources

c = resources.c
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[ResourceVersion, tuple[Fact, ...]]).decode


def _resource(key: str, patient: str | None, content: bytes) -> Resource:
    version, facts = _decode(content)
    return Resource(key, version, patient, facts)


def find(connection: Connection, model: int, keys: Iterable[str]) -> dict[str, tuple[int, Resource]]:
    """Return the standing version of each resource that has one, with its row's id."""
    wanted = set(keys)
    rows = matching(connection, c.checksum, model, sorted(set(map(checksum, wanted))), "id key patient content")
    return {row[1]: (row[0], _resource(*row[1:])) for row in rows if row[1] in wanted}


def every(connection: Connection, model: int) -> Iterator[Resource]:
    query = select(c.key, c.patient, c.content).where(c.model == model)
    return (_resource(*row) for row in streamed(connection, query))


def facts_of(connection: Connection, model: int, patient: str) -> list[Fact]:
    rows = matching(connection, c.patient, model, [patient], "content")
    return [fact for (content,) in rows for fact in _decode(content)[1]]


def remove(connection: Connection, ids: Iterable[int]) -> None:
    for some in batched(sorted(ids)):
        if connection.execute(delete(resources).where(c.id.in_(some))).rowcount != len(some):
            raise ConflictError


def add(connection: Connection, model: int, new: Iterable[Resource]) -> None:
    """Store resources whose keys the model does not have."""
    rows = [(model, checksum(r.key), r.key, r.patient, _encode((r.version, r.facts))) for r in new]
    if put(connection, resources, rows) != len(rows):
        raise ConflictError
