"""The standing version of every resource, with its facts, and the tombstones."""

from collections.abc import Collection, Iterable, Iterator

import msgspec
from sqlalchemy import Connection, bindparam, select

from wardcast.model.facts import Fact, Resource, ResourceVersion
from wardcast.store.bulk import batched, put
from wardcast.store.tables import resources

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[ResourceVersion, tuple[Fact, ...]]).decode

_ALL = select(resources.c.key, resources.c.patient, resources.c.content).where(resources.c.model == bindparam("model"))
_BY_KEY = _ALL.where(resources.c.key.in_(bindparam("keys", expanding=True)))
_BY_PATIENT = _ALL.with_only_columns(resources.c.content).where(resources.c.patient == bindparam("patient"))


def _resource(key: str, patient: str | None, content: bytes) -> Resource:
    version, facts = _decode(content)
    return Resource(key, version, patient, facts)


def find(connection: Connection, model: int, keys: Collection[str]) -> dict[str, Resource]:
    return {
        row[0]: _resource(*row)
        for batch in batched(keys)
        for row in connection.execute(_BY_KEY, {"model": model, "keys": batch})
    }


def every(connection: Connection, model: int) -> Iterator[Resource]:
    return (_resource(*row) for row in connection.execute(_ALL, {"model": model}))


def facts_of(connection: Connection, model: int, patient: str) -> list[Fact]:
    contents = connection.scalars(_BY_PATIENT, {"model": model, "patient": patient}).all()
    return [fact for content in contents for fact in _decode(content)[1]]


def save(connection: Connection, model: int, standing: Iterable[Resource]) -> None:
    put(connection, resources, [(model, r.key, r.patient, _encode((r.version, r.facts))) for r in standing])
