"""Answers ad hoc queries from the newest model version."""

from hashlib import blake2b
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from serving.board import Board
from wardcast.model.query import query
from wardcast.store import versions

_MOST_NODES = 1000


class Query(Struct, forbid_unknown_fields=True):
    targets: Annotated[list[str], Meta(min_length=1, max_length=_MOST_NODES)]
    evidence: Annotated[dict[str, str], Meta(max_length=_MOST_NODES)] = {}
    network: str | None = None


class Answer(Struct):
    model: str
    model_version: int
    network: str
    posteriors: dict[str, dict[str, float]]


def answer(board: Board, asked: Query) -> Answer:
    stored = board.stored
    with board.store.read() as connection:
        newest = versions.edition(connection, stored.id)
    digest = blake2b(msgspec.json.encode(asked, order="sorted"), digest_size=16).hexdigest()
    key = f"{stored.token}:query:{newest.number}:{newest.created}:{digest}"
    if kept := board.cache.answer(key):
        return msgspec.json.decode(kept, type=Answer)
    found = Answer(
        stored.model.name, newest.number, *query(board.version(newest), asked.targets, asked.evidence, asked.network)
    )
    board.cache.keep_answer(key, msgspec.json.encode(found))
    return found
