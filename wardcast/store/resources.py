"""The standing version of every resource, with its facts, and the tombstones."""

from collections.abc import Collection, Iterable, Iterator

import msgspec
from sqlalchemy import Connection, select

from wardcast.model.facts import Fact, Resource, ResourceVersion
from wardcast.store.bulk import matching, put
from wardcast.store.tables import resources

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[ResourceVersion, tuple[Fact, ...]]).decode


def _resource(key: str, patient: str | None, content: bytes) -> Resource:
    version, facts = _decode(content)
    return Resource(key, version, patient, facts)


def find(connection: Connection, model: int, keys: Collection[str]) -> dict[str, Resource]:
    return {row[1]: _resource(*row[1:]) for row in matching(connection, resources.c.key, model, keys)}


def every(connection: Connection, model: int) -> Iterator[Resource]:
    query = select(resources.c.key, resources.c.patient, resources.c.content).where(resources.c.model == model)
    return (_resource(key, patient, content) for key, patient, content in connection.execute(query))


def facts_of(connection: Connection, model: int, patient: str) -> list[Fact]:
    return [fact for row in matching(connection, resources.c.patient, model, [patient]) for fact in _decode(row[3])[1]]


def save(connection: Connection, model: int, standing: Iterable[Resource]) -> None:
    put(connection, resources, [(model, r.key, r.patient, _encode((r.version, r.facts))) for r in standing])
