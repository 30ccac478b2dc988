"""Keyed hashes of erased patients' names, which keep their events from being stored again."""

import hmac
import secrets
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection, delete, insert, select

from wardcast.records.events import Event
from wardcast.records.resources import Resource
from wardcast.store.privacy.mentions import expand_id_spellings, find_patient_mentions
from wardcast.store.tables import erased, keys

c = erased.c


class ErasedPatients(NamedTuple):
    key: bytes = b""
    digests: Collection[bytes] = ()

    def digest(self, text: str, kind: str = "name") -> bytes:
        return hmac.digest(self.key, f"{kind} {text}".encode(errors="replace"), "sha256")[:16]

    def filter_resources(self, arrivals: Sequence[Resource]) -> Sequence[Resource | None]:
        """Put None for an erased patient's resource, and drop others' links to their names."""
        if not self.digests:
            return arrivals
        names = {one.patient for one in arrivals if one.patient}
        names.update(name for one in arrivals for link in one.links for name in (link.source, link.target))
        if not (gone := {name for name in names if self.digest(name) in self.digests}):
            return arrivals
        return [None if one.patient in gone else strip_links_to(one, gone) for one in arrivals]

    def is_mentioned_in(self, event: Event) -> bool:
        return bool(self.digests) and any(
            self.digest(text, "text") in self.digests for text in find_patient_mentions(event)
        )


def strip_links_to(resource: Resource, names: Collection[str]) -> Resource:
    return replace(
        resource, links=tuple(one for one in resource.links if one.source not in names and one.target not in names)
    )


def load(connection: Connection) -> ErasedPatients:
    key = connection.scalar(select(keys.c.value).where(keys.c.name == "erasure"))
    return ErasedPatients(key, frozenset(connection.scalars(select(c.digest)))) if key else ErasedPatients()


def add(connection: Connection, names: Collection[str]) -> None:
    if not (known := load(connection)).key:
        known = ErasedPatients(secrets.token_bytes(32))
        connection.execute(insert(keys).values(name="erasure", value=known.key))
    digests, own = (
        {*map(known.digest, names), *(known.digest(text, "text") for text in expand_id_spellings(names))},
        secrets.token_hex(8),
    )
    connection.execute(insert(erased), [{"digest": digest, "erasure": own} for digest in sorted(digests)])


def readmit_patient(connection: Connection, name: str) -> bool:
    """Let a patient be delivered again, under all their names. Return whether they were erased."""
    theirs = select(c.erasure).where(c.digest == load(connection).digest(name))
    return bool(connection.execute(delete(erased).where(c.erasure.in_(theirs))).rowcount)
