"""The standing version of every resource, with its facts, and the tombstones."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from zlib import crc32

import msgspec
from sqlalchemy import Connection, delete, select

from wardcast.model.facts import Fact, Resource, ResourceVersion
from wardcast.store.bulk import batched, matching, put
from wardcast.store.tables import resources

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[ResourceVersion, tuple[Fact, ...]]).decode


def _resource(key: str, patient: str | None, content: bytes) -> Resource:
    version, facts = _decode(content)
    return Resource(key, version, patient, facts)


def _checksum(key: str) -> int:
    return crc32(key.encode()) >> 1


def _rows(connection: Connection, model: int, keys: Iterable[str]) -> Iterator[Sequence[Any]]:
    wanted = set(keys)
    rows = matching(connection, resources.c.checksum, model, sorted(set(map(_checksum, wanted))))
    return (row for row in rows if row[3] in wanted)


def find(connection: Connection, model: int, keys: Iterable[str]) -> dict[str, Resource]:
    return {row[3]: _resource(*row[3:]) for row in _rows(connection, model, keys)}


def every(connection: Connection, model: int) -> Iterator[Resource]:
    query = select(resources.c.key, resources.c.patient, resources.c.content).where(resources.c.model == model)
    return (_resource(key, patient, content) for key, patient, content in connection.execute(query))


def facts_of(connection: Connection, model: int, patient: str) -> list[Fact]:
    return [fact for row in matching(connection, resources.c.patient, model, [patient]) for fact in _decode(row[5])[1]]


def remove(connection: Connection, model: int, keys: Iterable[str]) -> None:
    for ids in batched([row[0] for row in _rows(connection, model, keys)]):
        connection.execute(delete(resources).where(resources.c.id.in_(ids)))


def add(connection: Connection, model: int, new: Iterable[Resource]) -> None:
    """Store resources whose keys the model does not have."""
    rows = [(model, _checksum(r.key), r.key, r.patient, _encode((r.version, r.facts))) for r in new]
    put(connection, resources, rows)
