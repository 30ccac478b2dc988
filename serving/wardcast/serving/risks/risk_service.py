"""Reads risks, and works out their status at the moment of reading."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TypeVar

from litestar.exceptions import NotFoundException
from msgspec import Struct
from prometheus_client import Counter

from wardcast.features.outages import format_outage_caution
from wardcast.records.times import format_duration, format_instant
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.risks.repository import RiskRepository
from wardcast.store.caching.cache import RiskCache
from wardcast.store.database import Store
from wardcast.store.records import aliases
from wardcast.store.registry import versions
from wardcast.store.registry.models import StoredModel
from wardcast.store.registry.versions import VersionStamp
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_Found = TypeVar("_Found")
_answers = Counter("wardcast_risks_served", "Risks served", ["status"])
_served = {status: _answers.labels(status) for status in RiskStatusCode}
_duration = cache(format_duration)


class HorizonRisk(Struct):
    outcome: str
    horizon: str
    probability: float | None
    interval: tuple[float, float] | None  # 90% credible


class PatientRisk(Struct):
    """Any status but `ok` has a reason, and null for every probability.

    An `ok` risk that was worked out without some of its usual inputs names them, and has a `caution` to show with it.
    """

    patient: str
    model: str
    model_version: int
    as_of: str | None
    status: RiskStatusCode
    reason: str | None
    risks: list[HorizonRisk]
    unknown_inputs: Sequence[str]
    caution: str | None


def require_patient(found: _Found | None) -> _Found:
    if found is None:
        raise NotFoundException("No event has named this patient.")
    return found


def build_horizon_risks(
    model: Model, status: RiskStatusCode | None, probabilities: Sequence[float | None], ends: Sequence[float]
) -> list[HorizonRisk]:
    shown = probabilities if status == RiskStatusCode.OK else [None] * len(model.horizons)
    return [
        HorizonRisk(outcome, _duration(horizon), risk, None if risk is None else (ends[2 * i], ends[2 * i + 1]))
        for i, ((outcome, horizon), risk) in enumerate(zip(model.horizons, shown, strict=False))
    ]


class RiskService:
    def __init__(
        self,
        store: Store,
        stored: StoredModel,
        cache: RiskCache,
        now: Callable[[], int],
        is_behind: Callable[[], bool],
        outage: Callable[[], str | None],
    ) -> None:
        self.store, self.stored_model, self.cache, self.now, self.is_behind = store, stored, cache, now, is_behind
        self.describe_outage = outage  # says which feeds are broken, if any is
        self.repository = RiskRepository(store, stored, cache)
        self.load_version = lru_cache(maxsize=4)(self._load_version)

    def _load_version(self, edition: VersionStamp) -> ModelVersion:
        with self.store.read() as connection:
            return versions.load(connection, self.stored_model.id, self.stored_model.model, edition.number)

    def find_risk(self, patient: str) -> CurrentRisk | None:
        return self.repository.find(patient)

    def resolve_patient(self, name: str) -> tuple[str, CurrentRisk] | None:
        """Follow a merged id, or a record number, to its patient."""
        if not ((risk := self.find_risk(name)) and risk.episodes) and name.isprintable():
            with self.store.read() as connection:
                alias = aliases.find(connection, self.stored_model.id, [name]).get(name)
            if alias:
                name, risk = alias.patient, self.find_risk(alias.patient)
        return (name, risk) if risk else None

    def current_status(self, risk: CurrentRisk) -> tuple[RiskStatusCode, str | None]:
        if self.is_behind():  # whatever the status was, for an admission may be among the events that wait
            return RiskStatusCode.STALE, "The pipeline is behind or out of step with the clock."
        return risk.status.status_at(self.now())

    def build_response(self, patient: str, risk: CurrentRisk) -> PatientRisk:
        model, (status, reason) = self.stored_model.model, self.current_status(risk)
        _served[status].inc()
        as_of = None if risk.as_of is None else format_instant(risk.as_of)
        risks = build_horizon_risks(model, status, risk.probabilities, risk.intervals)
        unknown = risk.inputs.withheld_variables if risk.inputs and status == RiskStatusCode.OK else ()
        caution = format_outage_caution(unknown) if unknown else None
        return PatientRisk(patient, model.name, risk.version, as_of, status, reason, risks, unknown, caution)
