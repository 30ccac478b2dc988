"""Which model answers a request: one in service under a name, or the candidate that runs beside it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from litestar import Request
from litestar.exceptions import NotFoundException

from wardcast.service.periodic import every
from wardcast.store import models
from wardcast.store.database import Store
from wardcast.store.models import StoredModel


class Roster:
    """Follows the store, so that a promotion needs no restart. The first model is the default."""

    def __init__(self, store: Store, enrolled: Sequence[StoredModel], *, only_these: bool = False) -> None:
        self.store, self._loaded, self._is_closed = store, {one.id: one for one in enrolled}, only_these
        self.names = list(dict.fromkeys(one.model.name for one in enrolled))
        self.named: dict[str, StoredModel] = {}
        self.follow()

    def following(self) -> AbstractContextManager[None]:
        return every(1, self.follow, "The models in service could not be looked up.")

    def follow(self) -> None:
        with self.store.read() as connection:
            ids = {name: models.lineage(connection, name)[-1] for name in self.names}
            for name in self.names:
                if (candidate := models.candidate(connection, name)) is not None:
                    ids[name + models.CANDIDATE] = candidate
            if not self._is_closed:
                self._loaded |= {own: models.load(connection, own) for own in ids.values() if own not in self._loaded}
        self.named = {name: self._loaded[own] for name, own in ids.items() if own in self._loaded}

    def in_service(self) -> list[StoredModel]:
        return [stored for name, stored in self.named.items() if name in self.names]

    def find(self, name: str) -> StoredModel:
        if not (stored := self.named.get(name)):
            raise NotFoundException(f"This service runs only: {', '.join(self.named)}.")
        return stored

    def of(self, request: Request[Any, Any, Any]) -> StoredModel:
        return self.find(request.query_params.get("model", self.names[0]))
