"""Simulated patients who are admitted, measured, sometimes fall ill, and leave."""

import heapq
import random
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import msgspec
from ruamel.yaml import YAML

from wardcast.records.times import DAY, HOUR, MINUTE, NEVER, YEAR, format_instant, to_datetime, to_instant
from wardcast.simulation import fhir_resources
from wardcast.spec.schema import ModelSpec, PositiveDuration, StrictSection

SIMULATION_START = to_instant(datetime(2025, 1, 1, tzinfo=UTC))
SIMULATED_ID_PREFIX = "sim-"
RESIDENT_PATIENT_ID = f"{SIMULATED_ID_PREFIX}1"
"""The one patient who stays well and never leaves, so that examples have someone to name."""

TimedEvents = Iterator[tuple[int, fhir_resources.ResourceJson]]


class ScenarioMeasurement(StrictSection):
    usual: float
    spread: float  # half between patients, half between readings
    when_ill: float  # the shift at onset
    every: PositiveDuration | None = None  # None if ordered only for the unwell
    every_when_ill: PositiveDuration | None = None
    decimals: int = 0


class ScenarioTreatment(StrictSection):
    """A drug that is recorded on admission. It does nothing until the ward changes."""

    variable: str  # with two categories: not given, then given
    share: float
    reverses: str  # from then on, in this measurement, the treated look ill when well, and well when ill


class WardScenario(StrictSection):
    beds: int
    stay: tuple[PositiveDuration, PositiveDuration]
    share_ill: float
    share_unwell: float  # who look half as ill for a while, and recover
    decline: PositiveDuration
    recorded_after: PositiveDuration
    revise_every: PositiveDuration
    measurements: dict[str, ScenarioMeasurement]
    treatment: ScenarioTreatment | None = None

    @classmethod
    def read(cls, path: Path) -> "WardScenario":
        return cls.model_validate(YAML(typ="safe", pure=True).load(path))


class SimulatedWard:
    """An endless, repeatable stream of FHIR events in order of time. Every patient's id starts with `SIMULATED_ID_PREFIX`."""

    def __init__(
        self,
        spec: ModelSpec,
        scenario: WardScenario,
        seed: int = 0,
        start: int = SIMULATION_START,
        drift_start: int = NEVER,
    ) -> None:
        """Patients admitted from the time of `change` on are affected by the scenario's treatment."""
        self._change = drift_start
        # A ward that opens on another day has other patients, so that two can feed one store.
        self._prefix = (
            SIMULATED_ID_PREFIX if start == SIMULATION_START else f"{SIMULATED_ID_PREFIX}{to_datetime(start):%Y%m%d}-"
        )
        self._spec, self._scenario, self._random = spec, scenario, random.Random(seed)
        self._numbers = count(1)
        beds = [
            self._bed(bed + 1, start + bed * DAY // scenario.beds // MINUTE * MINUTE) for bed in range(scenario.beds)
        ]
        self._events = heapq.merge(*beds, key=lambda timed: timed[0])
        self._next = next(self._events)

    def advance_to(self, time: int) -> list[bytes]:
        """Return the events from where the last call stopped, up to `time`."""
        due = []
        while self._next[0] <= time:
            due.append(msgspec.json.encode(self._next[1]))
            self._next = next(self._events)
        return due

    def _bed(self, bed: int, time: int) -> TimedEvents:
        while True:
            for known, event in self._stay(f"{self._prefix}{next(self._numbers)}", bed, time):
                yield (time := known), event
            time += self._random.randint(20, 120) * MINUTE

    def _stay(self, patient: str, bed: int, start: int) -> TimedEvents:
        scenario, draw = self._scenario, self._random
        resident, fate = patient == f"{self._prefix}1", draw.random()
        end = start + (100 * YEAR if resident else draw.randint(*scenario.stay) // MINUTE * MINUTE)
        worst = draw.randint(start + scenario.decline // 2, end) // MINUTE * MINUTE
        ill = not resident and fate < scenario.share_ill
        peak = 1.0 if ill else 0.5 * (not resident and fate < scenario.share_ill + scenario.share_unwell)
        recorded = worst + scenario.recorded_after if ill else None
        end = max(end, (recorded or end) + HOUR)

        born = to_datetime(start - round(draw.uniform(25, 88) * YEAR)).date().isoformat()
        yield (
            start,
            fhir_resources.build_patient(patient, draw.choice(["female", "male"]), born)
            | fhir_resources.build_name_fields(
                f"Simulated {patient.removeprefix(SIMULATED_ID_PREFIX)}", patient.upper()
            ),
        )
        yield start, fhir_resources.build_hospital_stay(patient, start - draw.randint(0, 48) * HOUR)
        yield (
            start,
            fhir_resources.build_icu_stay(patient, start, None, unit := draw.choice(["MICU", "SICU"]))
            | fhir_resources.build_bed_fields(f"Bed {bed}"),
        )
        reversed_name = None
        if treatment := scenario.treatment:
            variable, treated = self._spec.variables[treatment.variable], draw.random() < treatment.share
            yield (
                start,
                fhir_resources.build_text_observation(
                    patient, variable.codes[0].code, list(variable.categories)[treated], start
                ),
            )
            reversed_name = treatment.reverses if treated and start >= self._change else None
        baseline = {name: draw.gauss(m.usual, m.spread * 0.7) for name, m in scenario.measurements.items()}
        taken = dict.fromkeys(baseline, start - YEAR)
        for time in range(start + 10 * MINUTE, end, HOUR):
            if recorded and time >= recorded:
                outcome = self._spec.variables[next(iter(self._spec.outcomes.values())).variables[0]]
                yield (
                    time,
                    fhir_resources.build_condition(patient, outcome.codes[0].code.rpartition("|")[2], worst, time),
                )
                recorded = None
            illness = peak * max(0.0, 1 - (worst - time if ill else abs(worst - time)) / scenario.decline)
            for name, measurement in scenario.measurements.items():
                every = (illness > 0.4 and measurement.every_when_ill) or measurement.every
                if every and time - taken[name] >= every:
                    taken[name] = time
                    shown = 1 - min(illness, 1.0) if name == reversed_name else min(illness, 1.0)
                    mean = baseline[name] + shown * measurement.when_ill
                    yield (
                        time,
                        self._observation(patient, name, draw.gauss(mean, measurement.spread * 0.7), time),
                    )
        yield end, fhir_resources.build_icu_stay(patient, start, end, unit)

    def _observation(self, patient: str, name: str, value: float, time: int) -> fhir_resources.ResourceJson:
        variable, measurement = self._spec.variables[name], self._scenario.measurements[name]
        low, high = variable.range or (value, value)
        code, own = variable.codes[0].code.rpartition("|")[2], f"{patient}-{(time - SIMULATION_START) // MINUTE}"
        value = min(max(round(value, measurement.decimals), low), high)
        vital = (measurement.every or DAY) <= 4 * HOUR
        return fhir_resources.build_observation(
            f"{own}-{code}", patient, code, value, variable.unit or "", format_instant(time), vital_sign=vital
        )
