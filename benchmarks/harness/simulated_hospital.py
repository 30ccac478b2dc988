"""A simulated hospital whose true risk differs from NEWS2, and its replay through the real updater.

Every patient is made up. Their vital signs follow a hidden severity, and are charted every six hours. Their hazard
rests more on breathing and pressure than NEWS2 does, not at all on temperature, and also on age and urea, which NEWS2
leaves out. The world was written to show that the model can learn, and says nothing of real wards.
"""

from collections.abc import Iterator
from math import exp
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from benchmarks.harness.early_warning import WARD_MODEL, compute_news2
from wardcast.arrays import Floats, Ints, Mask
from wardcast.records.facts import DATED, Fact, end_fact_name
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion
from wardcast.records.times import ALWAYS, DAY, HOUR, YEAR
from wardcast.scoring.slices import list_slices
from wardcast.store.database import open_store
from wardcast.store.learning import holds
from wardcast.store.records import slices
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model
from wardcast.updater.runners.replay import replay_resources

OPENING_TIME = 50 * YEAR // DAY * DAY
_ROUND_INTERVAL = 6 * HOUR
_SEVERITY_PERSISTENCE = 0.93  # from one round to the next
_SHARE_OF_DEATHS = 0.25
_VERSION = ResourceVersion(None, None, None, ResourceStatus.FINAL)


class SimulatedStay(NamedTuple):
    """One patient's time on the ward."""

    patient_id: str
    facts: list[Fact]
    rounds: list[int]  # when the vital signs were charted
    onset: float  # infinite if they went home


class ServedRounds(NamedTuple):
    """The risks that were recorded in a replay. Each array has a row for each round of observations."""

    days: Ints  # since the hospital opened
    patient_numbers: Ints
    risks: Floats
    news2: Floats
    labels: Mask
    hold_count: int  # how often learning was held for a person to decide


def draw_observations(random: Random, severity: float) -> dict[str, float]:
    """Return one round's values, for a severity that is standard normal across the ward."""
    illness = max(severity - 0.3, 0)
    return {
        "respiratory_rate": round(random.gauss(16.5 + 3.5 * illness, 1.9)),
        "spo2": min(100, round(random.gauss(97.2 - 2 * illness, 1.4))),
        "oxygen_flow": 2 * (random.gauss(severity, 0.7) > 1.5),
        "systolic_bp": round(random.gauss(130 - 13 * illness, 16)),
        "heart_rate": round(random.gauss(76 + 14 * illness, 11)),
        "temperature": round(random.gauss(36.7 + 0.4 * illness, 0.5), 1),
        "gcs_total": 15 - (random.gauss(severity, 1) > 3),
    }


def simulate_stays(days: int, daily_admissions: int, daily_hazard: float, seed: int) -> list[SimulatedStay]:
    """Return the stays that begin in some days. `daily_hazard` is that of a well 65-year-old with a normal urea."""
    random = Random(seed)
    starts = sorted(OPENING_TIME + random.randrange(24 * days) * HOUR for _ in range(days * daily_admissions))
    return [_simulate_stay(random, f"simulated-{number}", start, daily_hazard) for number, start in enumerate(starts)]


def _simulate_stay(random: Random, patient_id: str, start: int, daily_hazard: float) -> SimulatedStay:
    age = random.triangular(18.1, 100, 78)
    urea_level = random.gauss(0, 1)
    severity = random.gauss(0, 1)
    facts = [
        Fact("birth_date", start - round(age * YEAR), ALWAYS, ALWAYS),
        Fact("hospital_stay", DATED, start, start),
        Fact("urea_nitrogen", round(18 * exp(0.5 * urea_level)), start, start),
    ]
    end = start + random.randint(4, 16) * _ROUND_INTERVAL
    rounds = []
    onset = np.inf
    for time in range(start, end, _ROUND_INTERVAL):
        values = draw_observations(random, severity)
        facts += [Fact(name, value, time, time) for name, value in values.items()]
        rounds.append(time)
        log_hazard_ratio = (
            0.3 * min(max(values["respiratory_rate"] - 18, 0), 8)
            + 0.04 * max(110 - values["systolic_bp"], 0)
            + 0.7 * max(severity, 0)
            + 0.025 * (age - 65)
            + 0.7 * max(urea_level, 0)
        )
        wait = round(random.expovariate(daily_hazard * exp(log_hazard_ratio)) * DAY) + 1
        if wait < _ROUND_INTERVAL:
            onset = end = time + wait
            facts.append(Fact("death" if random.random() < _SHARE_OF_DEATHS else "icu_stay", DATED, end, end))
            break
        severity = random.gauss(_SEVERITY_PERSISTENCE * severity, (1 - _SEVERITY_PERSISTENCE**2) ** 0.5)
    facts.append(Fact(end_fact_name("hospital_stay"), start, end, end))
    return SimulatedStay(patient_id, facts, rounds, onset)


def replay_stays(stays: list[SimulatedStay], store_path: Path) -> ServedRounds:
    """Replay some stays into a new store under the shipped model, which learns as it goes."""
    resources = sorted(_list_resources(stays), key=lambda resource: resource.facts[0].known)
    stream = [ResourceBatch.from_resources(resources)]
    with open_store(str(store_path), updating=True) as store:
        stored = register_model(store, WARD_MODEL)
        replay_resources(
            Updater(store, stored, UpdaterMode()), stream, [], "simulation", 0, resources[-1].facts[0].known
        )
        with store.read() as connection:
            hold_count = len(holds.list_active(connection, stored.id))
            logs = {
                (patient_id, closed.time): closed.prediction_log
                for batch in slices.stream_batches(connection, stored)
                for patient_id, closed in list_slices(batch)
            }

    rows = []
    for number, stay in enumerate(stays):
        for time, news2 in zip(stay.rounds, compute_news2(stay.facts, stay.rounds), strict=True):
            if log := logs.get((stay.patient_id, time)):  # one who reached the ICU within an hour has none
                rows.append(((time - OPENING_TIME) // DAY, number, log.risks[0], news2, stay.onset <= time + DAY))
    days, patient_numbers, risks, news2_scores, labels = map(np.array, zip(*rows, strict=True))
    return ServedRounds(days, patient_numbers, risks, news2_scores, labels, hold_count)


def _list_resources(stays: list[SimulatedStay]) -> Iterator[Resource]:
    """Yield a resource for each patient and time at which something became known."""
    for stay in stays:
        for time in {fact.known for fact in stay.facts}:
            facts = tuple(fact for fact in stay.facts if fact.known == time)
            yield Resource(f"Observation/{stay.patient_id}-{time}", _VERSION, stay.patient_id, facts)
