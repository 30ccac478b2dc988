"""Reads risks, and works out their status at the moment of reading."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from wardcast.model.model import Model
from wardcast.model.risk import Risk
from wardcast.model.status import Status
from wardcast.model.times import format_duration, format_instant
from wardcast.store import patients
from wardcast.store.cache import RiskCache
from wardcast.store.database import Store
from wardcast.store.models import StoredModel


class HorizonRisk(Struct):
    outcome: str
    horizon: str
    probability: float | None


class PatientRisk(Struct):
    """Any status but `ok` has a reason, and null for every probability."""

    patient: str
    model: str
    model_version: int
    as_of: str | None
    status: Status
    reason: str | None
    risks: list[HorizonRisk]


def horizon_risks(model: Model, status: Status | None, probabilities: Sequence[float | None]) -> list[HorizonRisk]:
    return [
        HorizonRisk(outcome, format_duration(horizon), probabilities[i] if status == Status.OK else None)
        for i, (outcome, horizon) in enumerate(model.horizons)
    ]


@dataclass(frozen=True)
class Board:
    store: Store
    stored: StoredModel
    cache: RiskCache
    now: Callable[[], int]
    is_behind: Callable[[], bool]

    def find(self, patient: str) -> Risk | None:
        if risk := self.cache.get(self.stored.id, patient):
            return risk
        with self.store.read() as connection:
            found = patients.find(connection, self.stored.id, patient)
        if found:
            self.cache.put(self.stored.id, patient, *found)
        return found and found[1]

    def answer(self, patient: str, risk: Risk) -> PatientRisk:
        model = self.stored.model
        status, reason = risk.grounds.at(self.now())
        if status == Status.OK and self.is_behind():
            status, reason = Status.STALE, "The pipeline is behind or out of step with the clock."
        as_of = None if risk.as_of is None else format_instant(risk.as_of)
        risks = horizon_risks(model, status, risk.probabilities)
        return PatientRisk(patient, model.name, risk.version, as_of, status, reason, risks)

    def worklist(self, column: int) -> list[PatientRisk]:
        """Return the patients in care: highest risk first, then those whose risk cannot be shown."""
        with self.store.read() as connection:
            answers = [self.answer(*row) for row in patients.risks(connection, self.stored.id, in_care=True)]
        order = list(Status)
        return sorted(answers, key=lambda a: (order.index(a.status), -(a.risks[column].probability or 0), a.patient))
