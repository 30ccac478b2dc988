"""Outages of a variable's feed, and the hourly tallies that show them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection, delete, insert, select, update

from wardcast.model.feeds import HOURS_KEPT, Outage, Tally
from wardcast.model.times import NEVER, format_instant
from wardcast.store import models
from wardcast.store.bulk import put
from wardcast.store.models import StoredModel
from wardcast.store.tables import outages, tallies

c = outages.c


class Entry(NamedTuple):
    id: int
    outage: Outage
    released: bool  # its lessons may be learned

    @property
    def is_open(self) -> bool:
        return self.outage.until == NEVER

    def described(self) -> dict[str, Any]:
        one = self.outage
        return {
            "id": self.id,
            "variable": one.variable,
            "kind": one.kind,
            "since": format_instant(one.since),
            "until": None if one.until == NEVER else format_instant(one.until),
            "lessons": "released" if self.released else "held",
        }


def every(connection: Connection, model: int) -> list[Entry]:
    query = select(c.id, *c[Outage._fields], c.released).where(c.model == model).order_by(c.id)
    return [Entry(row[0], Outage(*row[1:-1]), row[-1]) for row in connection.execute(query)]


def span(stored: StoredModel, outage: Outage) -> tuple[int, int]:
    """Return the slices that an outage spoils: its own, and those whose windows reach back into it."""
    return outage.since, outage.until + stored.model.layout.window


def held_spans(connection: Connection, stored: StoredModel) -> list[tuple[int, int]]:
    return _merged([span(stored, one.outage) for one in every(connection, stored.id) if not one.released])


def broken_spans(connection: Connection, stored: StoredModel) -> list[tuple[int, int]]:
    """Return the stretches in which risks were recorded on a broken feed, even if it was mended afterwards."""
    return _merged([span(stored, one.outage) for one in every(connection, stored.id)])


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for since, until in sorted(spans):
        if merged and since <= merged[-1][1]:
            since, until = merged[-1][0], max(merged.pop()[1], until)
        merged.append((since, until))
    return merged


def save(connection: Connection, model: int, outage: Outage) -> None:
    """Add an outage, or end the variable's open one. Then say on the model's row why risks are stale, if they are."""
    if outage.until == NEVER:
        connection.execute(insert(outages).values(model=model, **outage._asdict(), released=False))
    else:
        query = update(outages).where(c.model == model, c.variable == outage.variable, c.until == NEVER)
        connection.execute(query.values(until=outage.until, accepted=outage.accepted))
    _announce(connection, model)


def _announce(connection: Connection, model: int) -> None:
    standing = [one.outage for one in every(connection, model) if one.is_open]
    told = [
        f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} {what} across the ward"
        for kind, what in (("silent", "gone silent"), ("shifted", "shifted"))
        if (names := [one.variable for one in standing if one.kind == kind])
    ]
    since = format_instant(min(one.since for one in standing)) if standing else ""
    models.set_flags(connection, model, outage=f"A feed is broken since {since}: {'; '.join(told)}." if told else None)


def release(connection: Connection, own_id: int) -> None:
    connection.execute(update(outages).where(c.id == own_id).values(released=True))


def carry_over(connection: Connection, old: int, new: int, now: int) -> None:
    """An open outage ends here, since what was usual no longer compares. If it goes on, it is found again."""
    connection.execute(update(outages).where(c.model == old, c.until == NEVER).values(until=now))
    connection.execute(update(outages).where(c.model == old).values(model=new))


def recent_tallies(connection: Connection, model: int, hours: int = HOURS_KEPT) -> dict[int, Tally]:
    found, query = {}, select(tallies.c.hour, tallies.c.content).where(tallies.c.model == model)
    for hour, content in connection.execute(query.order_by(tallies.c.hour.desc()).limit(hours)):
        slices, states, patients = msgspec.msgpack.decode(content)
        bits = np.frombuffer(patients, "<i8")
        found[hour] = Tally(slices, np.frombuffer(states, "<i4").reshape(len(bits), -1).astype(np.int64), bits)
    return found


def save_tallies(connection: Connection, model: int, new: Mapping[int, Tally]) -> None:
    def encoded(one: Tally) -> bytes:
        cells = one.states.astype("<i4").tobytes(), one.patients.astype("<i8").tobytes()
        return msgspec.msgpack.encode((one.slices, *cells))

    put(connection, tallies, [(model, hour, encoded(one)) for hour, one in list(new.items())[-HOURS_KEPT:]])
    connection.execute(delete(tallies).where(tallies.c.model == model, tallies.c.hour <= max(new) - HOURS_KEPT))
