"""Refused events, each kept once with its reason."""

from collections.abc import Iterable
from hashlib import blake2b

from sqlalchemy import Connection, func, select

from wardcast.model.facts import Refusal
from wardcast.model.times import wall_time
from wardcast.store.bulk import batched, put
from wardcast.store.tables import dead_letters


def add(connection: Connection, model: int, refusals: Iterable[Refusal]) -> None:
    for batch in batched(refusals):
        put(
            connection,
            dead_letters,
            [(model, _digest(r), wall_time(), r.where, r.reason, r.body) for r in batch],
        )


def _digest(refusal: Refusal) -> str:
    return blake2b(
        refusal.reason.encode() + (refusal.body.strip() or refusal.where.encode()), digest_size=16
    ).hexdigest()


def count(connection: Connection, model: int) -> int:
    return connection.execute(select(func.count()).where(dead_letters.c.model == model)).scalar_one()


def newest(connection: Connection, model: int, most: int) -> list[tuple[int, Refusal]]:
    """Return the latest dead letters, each with when it was received."""
    c = dead_letters.c
    query = select(c.received, c.source, c.reason, c.body).where(c.model == model).order_by(c.id.desc()).limit(most)
    return [(row[0], Refusal(*row[1:])) for row in connection.execute(query)]
