"""Keyed hashes of erased patients' names, which keep their events from being stored again."""

import hmac
import secrets
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection, delete, insert, select

from wardcast.model.events import Event
from wardcast.model.resource import Resource
from wardcast.store.mentions import mentions, spellings
from wardcast.store.tables import erased, keys

c = erased.c


class Erased(NamedTuple):
    key: bytes = b""
    digests: Collection[bytes] = ()

    def digest(self, text: str, kind: str = "name") -> bytes:
        return hmac.digest(self.key, f"{kind} {text}".encode(errors="replace"), "sha256")[:16]

    def admitted(self, arrivals: Sequence[Resource]) -> Sequence[Resource | None]:
        """Put None for an erased patient's resource, and drop others' links to their names."""
        if not self.digests:
            return arrivals
        names = {one.patient for one in arrivals if one.patient}
        names.update(name for one in arrivals for link in one.links for name in (link.name, link.other))
        if not (gone := {name for name in names if self.digest(name) in self.digests}):
            return arrivals
        return [None if one.patient in gone else unlinked(one, gone) for one in arrivals]

    def is_named_in(self, event: Event) -> bool:
        return bool(self.digests) and any(self.digest(text, "text") in self.digests for text in mentions(event))


def unlinked(resource: Resource, names: Collection[str]) -> Resource:
    return replace(
        resource, links=tuple(one for one in resource.links if one.name not in names and one.other not in names)
    )


def load(connection: Connection) -> Erased:
    key = connection.scalar(select(keys.c.value).where(keys.c.name == "erasure"))
    return Erased(key, frozenset(connection.scalars(select(c.digest)))) if key else Erased()


def add(connection: Connection, names: Collection[str]) -> None:
    if not (known := load(connection)).key:
        known = Erased(secrets.token_bytes(32))
        connection.execute(insert(keys).values(name="erasure", value=known.key))
    digests, own = (
        {*map(known.digest, names), *(known.digest(text, "text") for text in spellings(names))},
        secrets.token_hex(8),
    )
    connection.execute(insert(erased), [{"digest": digest, "erasure": own} for digest in sorted(digests)])


def lift(connection: Connection, name: str) -> bool:
    """Let a patient be delivered again, under all their names. Return whether they were erased."""
    theirs = select(c.erasure).where(c.digest == load(connection).digest(name))
    return bool(connection.execute(delete(erased).where(c.erasure.in_(theirs))).rowcount)
