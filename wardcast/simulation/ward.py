"""Simulated patients who are admitted, measured, sometimes fall ill, and leave."""

import heapq
import random
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import msgspec
from ruamel.yaml import YAML

from wardcast.model.spec import ModelSpec, Period, Section
from wardcast.model.times import DAY, HOUR, MINUTE, NEVER, YEAR, format_instant, to_datetime, to_instant
from wardcast.simulation import events

START = to_instant(datetime(2025, 1, 1, tzinfo=UTC))
PREFIX = "sim-"
RESIDENT = f"{PREFIX}1"
"""The one patient who stays well and never leaves, so that examples have someone to name."""

Timed = Iterator[tuple[int, events.Event]]


class Measurement(Section):
    usual: float
    spread: float  # half between patients, half between readings
    when_ill: float  # the shift at onset
    every: Period | None = None  # None if ordered only for the unwell
    every_when_ill: Period | None = None
    decimals: int = 0


class Treatment(Section):
    """A drug that is recorded on admission. It does nothing until the ward changes."""

    variable: str  # with two categories: not given, then given
    share: float
    reverses: str  # from then on, in this measurement, the treated look ill when well, and well when ill


class Scenario(Section):
    beds: int
    stay: tuple[Period, Period]
    share_ill: float
    share_unwell: float  # who look half as ill for a while, and recover
    decline: Period
    recorded_after: Period
    revise_every: Period
    measurements: dict[str, Measurement]
    treatment: Treatment | None = None

    @classmethod
    def read(cls, path: Path) -> "Scenario":
        return cls.model_validate(YAML(typ="safe", pure=True).load(path))


class Ward:
    """An endless, repeatable stream of FHIR events in order of time. Every patient's id starts with `PREFIX`."""

    def __init__(
        self, spec: ModelSpec, scenario: Scenario, seed: int = 0, start: int = START, change: int = NEVER
    ) -> None:
        """Patients admitted from the time of `change` on are affected by the scenario's treatment."""
        self._change = change
        # A ward that opens on another day has other patients, so that two can feed one store.
        self._prefix = PREFIX if start == START else f"{PREFIX}{to_datetime(start):%Y%m%d}-"
        self._spec, self._scenario, self._random = spec, scenario, random.Random(seed)
        self._numbers = count(1)
        beds = [
            self._bed(bed + 1, start + bed * DAY // scenario.beds // MINUTE * MINUTE) for bed in range(scenario.beds)
        ]
        self._events = heapq.merge(*beds, key=lambda timed: timed[0])
        self._next = next(self._events)

    def until(self, time: int) -> list[bytes]:
        """Return the events from where the last call stopped, up to `time`."""
        due = []
        while self._next[0] <= time:
            due.append(msgspec.json.encode(self._next[1]))
            self._next = next(self._events)
        return due

    def _bed(self, bed: int, time: int) -> Timed:
        while True:
            for known, event in self._stay(f"{self._prefix}{next(self._numbers)}", bed, time):
                yield (time := known), event
            time += self._random.randint(20, 120) * MINUTE

    def _stay(self, patient: str, bed: int, start: int) -> Timed:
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
            events.patient(patient, draw.choice(["female", "male"]), born)
            | events.named(f"Simulated {patient.removeprefix(PREFIX)}", patient.upper()),
        )
        yield start, events.hospital_stay(patient, start - draw.randint(0, 48) * HOUR)
        yield (
            start,
            events.icu_stay(patient, start, None, unit := draw.choice(["MICU", "SICU"])) | events.in_bed(f"Bed {bed}"),
        )
        reversed_name = None
        if treatment := scenario.treatment:
            variable, treated = self._spec.variables[treatment.variable], draw.random() < treatment.share
            yield start, events.finding(patient, variable.codes[0].code, list(variable.categories)[treated], start)
            reversed_name = treatment.reverses if treated and start >= self._change else None
        baseline = {name: draw.gauss(m.usual, m.spread * 0.7) for name, m in scenario.measurements.items()}
        taken = dict.fromkeys(baseline, start - YEAR)
        for time in range(start + 10 * MINUTE, end, HOUR):
            if recorded and time >= recorded:
                outcome = self._spec.variables[next(iter(self._spec.outcomes.values())).variables[0]]
                yield time, events.condition(patient, outcome.codes[0].code.rpartition("|")[2], worst, time)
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
        yield end, events.icu_stay(patient, start, end, unit)

    def _observation(self, patient: str, name: str, value: float, time: int) -> events.Event:
        variable, measurement = self._spec.variables[name], self._scenario.measurements[name]
        low, high = variable.range or (value, value)
        code, own = variable.codes[0].code.rpartition("|")[2], f"{patient}-{(time - START) // MINUTE}"
        value = min(max(round(value, measurement.decimals), low), high)
        vital = (measurement.every or DAY) <= 4 * HOUR
        return events.observation(
            f"{own}-{code}", patient, code, value, variable.unit or "", format_instant(time), vital_sign=vital
        )
