"""Which model answers a request: the one in service under a name, or the candidate that runs beside it."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from litestar.exceptions import NotFoundException

from serving.board import Board
from wardcast.service.http import AnyRequest
from wardcast.service.periodic import every
from wardcast.store import models
from wardcast.store.database import Store
from wardcast.store.models import StoredModel


class Boards:
    """Follows the store, so that a promotion needs no restart. `board_of` gives None for a model that does not run."""

    def __init__(self, store: Store, name: str, board_of: Callable[[StoredModel], Board | None]) -> None:
        self._store, self._name, self._board_of = store, name, board_of
        self._made: dict[int, Board | None] = {}
        self._named: dict[str, Board] = {}
        self._follow()

    def following(self) -> AbstractContextManager[None]:
        return every(1, self._follow, "The model in service could not be looked up.")

    def _follow(self) -> None:
        with self._store.read() as connection:
            ids = {self._name: models.lineage(connection, self._name)[-1]}
            if (candidate := models.candidate(connection, self._name)) is not None:
                ids[self._name + models.CANDIDATE] = candidate
            new = [models.load(connection, own) for own in ids.values() if own not in self._made]
        self._made |= {stored.id: self._board_of(stored) for stored in new}
        self._named = {name: board for name, own in ids.items() if (board := self._made[own])}

    def of(self, request: AnyRequest) -> Board:
        if not (board := self._named.get(request.query_params.get("model", self._name))):
            raise NotFoundException(f"This service runs only: {', '.join(self._named)}.")
        return board
