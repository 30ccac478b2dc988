"""Finds how far the replays that the first release made had come.

A replay stores its position under a hash of its input. The first release hashed that in another way, so its replays
can no longer be matched to their files.
"""

import re

from sqlalchemy import Connection, select

from wardcast.store import tables

_ANY_REPLAYS_NAME = re.compile(r"replay [0-9a-f]+")
_FIRST_RELEASES_NAME = re.compile(r"replay [0-9a-f]{32}")


def list_applied_counts(connection: Connection, model_id: int) -> list[int]:
    """Return how many resources each such replay had applied to a model, unless a later release has made one."""
    columns = tables.positions.c
    query = select(columns.source, columns.position).where(columns.model == model_id, columns.position > 0)
    counts = {source: count for source, count in connection.execute(query) if _ANY_REPLAYS_NAME.fullmatch(source)}
    return list(counts.values()) if all(map(_FIRST_RELEASES_NAME.fullmatch, counts)) else []
