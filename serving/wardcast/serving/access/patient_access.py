"""The way from a request to a model's board, and to a patient whom the caller may read."""

from collections.abc import Callable, Iterable
from threading import Lock

from litestar.exceptions import PermissionDeniedException

from wardcast.errors import WardcastError
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.web.app_factory import AnyRequest
from wardcast.serving.access.audit_writer import AuditWriter
from wardcast.serving.access.patient_references import PatientNamingRules
from wardcast.serving.risks.risk_service import RiskService, require_patient
from wardcast.store.registry.models import StoredModel

SINGLE_PATIENT_ROUTE = require_any_scope(AccessScope.READ, AccessScope.ONE_PATIENT)
"""For a route that finds its patient through `PatientAccess`, and shows no other."""


class PatientAccess:
    def __init__(
        self,
        roster: ModelRegistry,
        board_of: Callable[[StoredModel], RiskService],
        trail: AuditWriter,
        names: PatientNamingRules,
    ) -> None:
        self.registry, self.audit_writer, self._board_of, self.naming_rules = roster, trail, board_of, names
        self._made: dict[int, RiskService] = {}
        self._lock = Lock()

    def service_for_model(self, stored: StoredModel) -> RiskService:
        with self._lock:
            if stored.id not in self._made:
                self._made[stored.id] = self._board_of(stored)
            return self._made[stored.id]

    def service_for_request(self, request: AnyRequest) -> RiskService:
        return self.service_for_model(self.registry.model_for_request(request))

    def cached_service(self, name: str | None) -> RiskService | None:
        """Return a model's board if that takes no waiting. With no name, it is the default model's."""
        stored = self.registry.models_by_name.get(name or self.registry.model_names[0])
        return self._made.get(stored.id) if stored else None

    def patient_id_for_identifier(self, identifier: str) -> str:
        system, bar, value = identifier.rpartition("|")
        if not bar:
            raise WardcastError("Write an identifier as system|value.")
        try:
            return self.naming_rules.from_identifier(system or None, value)
        except WardcastError as error:
            raise WardcastError(f"This request {error}") from None

    def find_patient(self, request: AnyRequest, name: str) -> tuple[RiskService, str, CurrentRisk] | None:
        board, caller = self.service_for_request(request), request.auth
        found = board.resolve_patient(name)
        if AccessScope.READ not in caller.scopes:
            allowed = caller.patient if AccessScope.ONE_PATIENT in caller.scopes else None
            own = board.resolve_patient(allowed) if allowed else None
            if name != allowed and not (own and found and own[0] == found[0]):
                raise PermissionDeniedException("This token may not read this patient.")
        if not found:
            return None
        self.audit_read(request, board, found[:1])
        return board, *found

    def get_patient(self, request: AnyRequest, name: str) -> tuple[RiskService, str, CurrentRisk]:
        return require_patient(self.find_patient(request, name))

    def renew_cached_risks(self) -> None:
        for board in list(self._made.values()):
            board.repository.renew_cached_risks()

    def audit_read(self, request: AnyRequest, board: RiskService, patients: Iterable[str | None]) -> None:
        """Record that the caller has been shown these patients."""
        what = f"{request.method} {request.scope['path_template']}"
        self.audit_writer.record_read(request.auth.name, what, board.stored_model.model.name, filter(None, patients))
