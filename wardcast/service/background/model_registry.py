"""Which model answers a request: one in service under a name, or the candidate that runs beside it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from litestar import Request
from litestar.exceptions import NotFoundException

from wardcast.service.background.periodic import run_periodically
from wardcast.store.database import Store
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel


class ModelRegistry:
    """Follows the store, so that a promotion needs no restart. The first model is the default."""

    def __init__(self, store: Store, enrolled: Sequence[StoredModel], *, registered_only: bool = False) -> None:
        self.store, self._loaded, self._is_closed = store, {one.id: one for one in enrolled}, registered_only
        self.model_names = list(dict.fromkeys(one.model.name for one in enrolled))
        self.models_by_name: dict[str, StoredModel] = {}
        self.refresh()

    def refresh_in_background(self) -> AbstractContextManager[None]:
        return run_periodically(1, self.refresh, "The models in service could not be looked up.")

    def refresh(self) -> None:
        with self.store.read() as connection:
            ids = {name: models.load_lineage(connection, name)[-1] for name in self.model_names}
            for name in self.model_names:
                if (candidate := models.find_candidate_id(connection, name)) is not None:
                    ids[name + models.CANDIDATE_SUFFIX] = candidate
            if not self._is_closed:
                self._loaded |= {own: models.load(connection, own) for own in ids.values() if own not in self._loaded}
        self.models_by_name = {name: self._loaded[own] for name, own in ids.items() if own in self._loaded}

    def models_in_service(self) -> list[StoredModel]:
        return [stored for name, stored in self.models_by_name.items() if name in self.model_names]

    def get_model(self, name: str) -> StoredModel:
        if not (stored := self.models_by_name.get(name)):
            raise NotFoundException(f"This service runs only: {', '.join(self.models_by_name)}.")
        return stored

    def model_for_request(self, request: Request[Any, Any, Any]) -> StoredModel:
        return self.get_model(request.query_params.get("model", self.model_names[0]))
