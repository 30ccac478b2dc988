"""The last day's counts of what was read, ignored and refused, and of the codes and units that nothing binds."""

from collections.abc import Mapping
from typing import Literal

from sqlalchemy import Connection, delete, func, select
from sqlalchemy.dialects import postgresql, sqlite

from wardcast.records.times import DAY, HOUR, MINUTE
from wardcast.store.tables import intake

c = intake.c
IntakeCountKind = Literal["result", "code", "unit"]


def add(connection: Connection, name: str, now: int, counts: Mapping[tuple[IntakeCountKind, str], int]) -> None:
    """Results are counted by the minute, and the rest by the hour."""
    rows = [
        {
            "name": name,
            "time": now - now % (MINUTE if kind == "result" else HOUR),
            "kind": kind,
            "what": what,
            "count": n,
        }
        for (kind, what), n in sorted(counts.items())
    ]
    query = (postgresql if connection.dialect.name == "postgresql" else sqlite).insert(intake)
    connection.execute(
        query.on_conflict_do_update(intake.primary_key, set_={"count": c["count"] + query.excluded["count"]}), rows
    )
    connection.execute(delete(intake).where(c.name == name, c.time < now - DAY))


def load_result_counts(connection: Connection, name: str, since: int) -> dict[tuple[int, str], int]:
    query = select(c.time, c.what, c["count"]).where(c.name == name, c.time >= since, c.kind == "result")
    return {(time, what): count for time, what, count in connection.execute(query)}


def list_most_common(
    connection: Connection, name: str, kind: IntakeCountKind, since: int, most: int
) -> list[tuple[str, int]]:
    total = func.sum(c["count"])
    query = select(c.what, total).where(c.name == name, c.time >= since, c.kind == kind).group_by(c.what)
    return [(what, int(count)) for what, count in connection.execute(query.order_by(total.desc(), c.what).limit(most))]
