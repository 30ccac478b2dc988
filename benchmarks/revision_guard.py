"""Prints how often the guard on revisions stops a healthy run, and how often it stops one with a fault in its feed.

    python -m benchmarks.revision_guard --data DATA --work WORK

Every run goes through the real updater. At intervals a healthy run's store is copied, and the copy is given the same
events with a fault in them. A version's *harm* is how much its log loss exceeds the healthy run's version's, on the
true labels of the days that follow. After a stop the lessons are released, to show the harm that the stop prevented.
"""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from random import Random
from statistics import median
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.harness.markdown import format_table
from benchmarks.harness.workspace import Workspace, delete_store
from tests.support.spools import spool_files
from wardcast import shipped
from wardcast.app.demo import drift_demo
from wardcast.evaluation.gate import compute_log_likelihoods
from wardcast.features.batches import LessonBatch
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.chunks import read_chunk
from wardcast.ingest.files.spool import Spool, open_spool
from wardcast.records.events import Event
from wardcast.records.facts import DATED, Fact
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion
from wardcast.records.times import ALWAYS, DAY, HOUR, NEVER
from wardcast.shipped import ModelSource
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard, WardScenario
from wardcast.store.database import open_store
from wardcast.store.learning import holds, lesson_arrays
from wardcast.store.learning.holds import HoldKind
from wardcast.store.registry import models, versions
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model
from wardcast.updater.runners.replay import replay_resources
from wardcast.versions.version import ModelVersion

SEPSIS = shipped.load_model_source("icu-sepsis")
DIAGNOSIS = "sepsis_diagnosis"
WARD_SEEDS = range(100, 104)
DRIFT_SEEDS = range(100, 104)
"""The guard's settings were fixed on seeds below 10, and on hospital A."""
DAYS_TO_SHOW = 2
"""How long a faulty run goes on after its fault has ended, so that all its labels are released."""
JUDGED_DAYS = 10
_VERSION = ResourceVersion(None, None, None, ResourceStatus.FINAL)

Corruption = Callable[[Resource, Random], list[Resource]]
"""Returns the resources that are sent in place of one."""


def add_false_onsets(per_patient_day: float) -> Corruption:
    """Return a fault that records sepsis in patients at random. A heart rate comes about once an hour."""

    def corrupt(resource: Resource, random: Random) -> list[Resource]:
        times = [fact.known for fact in resource.facts if fact.variable == "heart_rate"]
        if not times or random.random() >= per_patient_day * HOUR / DAY:
            return [resource]
        onset = Fact(DIAGNOSIS, DATED, times[0], times[0])
        return [resource, Resource(f"Condition/false-{resource.patient}", _VERSION, resource.patient, (onset,))]

    return corrupt


def misplace_onsets(per_patient_day: float) -> Corruption:
    """Return a fault that loses the true onsets, and records others at random."""
    add_false = add_false_onsets(per_patient_day)
    return lambda resource, random: (
        [] if any(fact.variable == DIAGNOSIS for fact in resource.facts) else add_false(resource, random)
    )


def scale_values(factors: dict[str, float]) -> Corruption:
    """Return a fault that multiplies some variables' values."""

    def corrupt(resource: Resource, _: Random) -> list[Resource]:
        facts = [
            replace(fact, value=fact.value * factors[fact.variable]) if fact.variable in factors else fact
            for fact in resource.facts
        ]
        return [replace(resource, facts=tuple(facts))]

    return corrupt


class Fault(NamedTuple):
    """Something that goes wrong with a feed for some days."""

    days: int
    corrupt: Corruption


FAULTS = {
    "false onsets in half the patients, 1 day": Fault(1, add_false_onsets(0.7)),
    "false onsets in 15% of patients a day, 7 days": Fault(7, add_false_onsets(0.15)),
    "onsets given to the wrong patients, 7 days": Fault(7, misplace_onsets(0.05)),
    "creatinine and lactate in the wrong unit, 2 days": Fault(2, scale_values({"creatinine": 10, "lactate": 9})),
    "pulse and breathing 1.5 times too high, 2 days": Fault(
        2, scale_values({"heart_rate": 1.5, "respiratory_rate": 1.5})
    ),
}


class FaultyRun(NamedTuple):
    """What became of one fault."""

    until: int  # when the run ended
    stopped_on_day: int | None  # counted from the fault's start
    guarded: ModelVersion  # the version in service at the end, if nobody had released the lessons
    unguarded: ModelVersion


class FaultResult(NamedTuple):
    """One fault's run, judged."""

    stopped_on_day: int | None
    guarded_harm: float
    unguarded_harm: float


@dataclass
class FeedResults:
    """The counts for one kind of feed."""

    revisions: int = 0
    false_stops: int = 0

    def __str__(self) -> str:
        return f"{self.false_stops} false stops in {self.revisions} revisions"


@contextmanager
def open_updater(path: Path, source: ModelSource) -> Iterator[Updater]:
    """Yield an updater that replays into the store at `path`."""
    with open_store(str(path), updating=True) as store:
        yield Updater(store, register_model(store, source), UpdaterMode(live=False))


class Day(NamedTuple):
    """One day's events."""

    start: int
    resources: ResourceBatch
    correction_times: Sequence[int]


def replay_day(updater: Updater, day: Day) -> bool:
    """Replay the events that are known before the end of a day. Release any hold, and return whether it was a stop."""
    replay_resources(updater, [day.resources], day.correction_times, "benchmark", 1, day.start + DAY - 1)
    with updater.transaction() as connection:
        kinds = [hold.kind for hold in holds.list_active(connection, updater.stored_model.id)]
        if kinds:
            holds.release_or_discard(connection, updater.stored_model, "release", "the benchmark", None)
    return HoldKind.REVISION in kinds


def split_into_days(spool: Spool, skip: int = 0) -> Iterator[Day]:
    """Yield each day that has events, after the first `skip` events. Those with no time go with the first day."""
    parts: list[ResourceBatch] = []
    start = ALWAYS
    for batch in spool.batches_in_time_order(skip):
        known_times = batch.rows["known"]
        for first, stop in pairwise([0, *(np.diff(known_times // DAY).nonzero()[0] + 1).tolist(), len(batch)]):
            known = int(known_times[first])
            if start != ALWAYS and known >= start + DAY:
                yield Day(start, ResourceBatch.concatenate(parts), spool.correction_times)
                parts = []
            if known != ALWAYS:
                start = known // DAY * DAY
            parts.append(batch[first:stop])
    yield Day(start, ResourceBatch.concatenate(parts), spool.correction_times)


def run_fault(healthy_store: Path, days: Sequence[Day], fault: Fault) -> FaultyRun:
    """Carry on a copy of a store for the first few of some days, with a fault in their events."""
    path = healthy_store.with_name("faulty.db")
    delete_store(path)
    with closing(sqlite3.connect(healthy_store)) as original, closing(sqlite3.connect(path)) as copy:
        original.backup(copy)
    random = Random(days[0].start)
    stopped_on_day = None
    with open_updater(path, SEPSIS) as updater:
        guarded = updater.version
        for number, day in enumerate(days[: fault.days + DAYS_TO_SHOW]):
            sent = day
            if number < fault.days:
                corrupted = [new for old in day.resources.to_resources() for new in fault.corrupt(old, random)]
                sent = day._replace(resources=ResourceBatch.from_resources(corrupted))
            if replay_day(updater, sent) and stopped_on_day is None:
                stopped_on_day = number + 1
            if stopped_on_day is None:
                guarded = updater.version
        return FaultyRun(updater.clock, stopped_on_day, guarded, updater.version)


def measure_loss(version: ModelVersion, lessons: LessonBatch) -> float:
    """Return a version's log loss on lessons of the model's first interval."""
    hazards = version.predictors[0].predict_hazards(lessons.features)
    return float(-lessons.weights @ compute_log_likelihoods(hazards, lessons.labels.astype(float)))


def judge_run(updater: Updater, run: FaultyRun) -> FaultResult:
    """Compare a faulty run's versions with the one that the healthy `updater` had when that run ended."""
    stored = updater.stored_model
    with updater.store.read() as connection:
        summaries = versions.list_summaries(connection, stored.id)
        number = max(summary.number for summary in summaries if (summary.time or ALWAYS) <= run.until)
        healthy = versions.load(connection, stored.id, stored.model, number)
        lessons, _ = lesson_arrays.load_served_lessons(
            connection, stored, 0, run.until, run.until + JUDGED_DAYS * DAY, []
        )
    harms = [
        measure_loss(version, lessons) / measure_loss(healthy, lessons) - 1 for version in (run.guarded, run.unguarded)
    ]
    return FaultResult(run.stopped_on_day, *harms)


def run_feed(
    workspace: Workspace, source: ModelSource, spool: Spool, counts: FeedResults, fault_days: Sequence[int] = ()
) -> dict[str, list[FaultResult]]:
    """Replay a feed and add to its `counts`. Start each fault on each of `fault_days`, and return the results."""
    path = workspace.work / "healthy.db"
    delete_store(path)
    longest_run = (max(fault.days for fault in FAULTS.values()) + DAYS_TO_SHOW) * DAY
    runs: dict[str, list[FaultyRun]] = {name: [] for name in FAULTS}
    applied_count = 0
    with open_updater(path, source) as updater:
        for number, day in enumerate(split_into_days(spool)):
            if number in fault_days:
                later_days = split_into_days(spool, applied_count)
                end = day.start + longest_run
                days = list(takewhile(lambda later, end=end: later.start < end, later_days))  # type: ignore[misc]
                for name, fault in FAULTS.items():
                    runs[name].append(run_fault(path, days, fault))
            counts.false_stops += replay_day(updater, day)
            applied_count += len(day.resources)
        with updater.store.read() as connection:
            counts.revisions += models.load_progress(connection, updater.stored_model.id).version - 1
        return {name: [judge_run(updater, run) for run in fault_runs] for name, fault_runs in runs.items()}


@contextmanager
def simulate(source: ModelSource, scenario: WardScenario, seed: int, days: int, change: int = NEVER) -> Iterator[Spool]:
    """Yield the events of a simulated ward, which drifts from the time `change` on."""
    ward = SimulatedWard(source.spec, scenario, seed, drift_start=change)
    events = (Event("the simulated ward", body) for body in ward.advance_to(SIMULATION_START + days * DAY))
    with open_spool([read_chunk(EventReader(Layout(source.spec)), events)]) as spool:
        yield spool


def format_faults(feed: str, results: Sequence[dict[str, list[FaultResult]]]) -> str:
    """Return a table with a row for each fault."""
    rows = []
    for name in FAULTS:
        trials = [trial for result in results for trial in result[name]]
        stop_days = [trial.stopped_on_day for trial in trials if trial.stopped_on_day]
        harms = [[trial.unguarded_harm for trial in trials], [trial.guarded_harm for trial in trials]]
        rows.append(
            [
                name,
                f"{len(stop_days)} of {len(trials)}",
                f"{median(stop_days):g}" if stop_days else "",
                *(f"{median(values):+.0%}, {max(values):+.0%}" for values in harms),
            ]
        )
    return format_table([feed, "stopped", "median day", "harm unguarded: median, worst", "guarded"], rows)


def measure_drift_demo(workspace: Workspace, seeds: Iterable[int]) -> None:
    """Print the false stops in the ward of `wardcast demo --drift`, which only revisions follow here."""
    source = drift_demo.fit_demo_model()
    counts = FeedResults()
    for seed in seeds:
        change_time = SIMULATION_START + (3 + 3 * (seed % 2)) * DAY
        with simulate(source, drift_demo.load_scenario(), seed, 20, change_time) as spool:
            run_feed(workspace, source, spool, counts)
    print(f"The drift demo: {counts}\n", flush=True)


def measure_ward(workspace: Workspace, seeds: Iterable[int]) -> None:
    """Print the figures for a simulated ICU of 40 beds, which the shipped model has yet to learn."""
    scenario = WardScenario.read(Path(shipped.__file__).with_name("icu-sepsis") / "ward.yaml")
    counts = FeedResults()
    results = []
    for seed in seeds:
        with simulate(SEPSIS, scenario, seed, 45) as spool:
            results.append(run_feed(workspace, SEPSIS, spool, counts, fault_days=[25]))
    print(f"The simulated ICU: {counts}\n\n{format_faults('simulated ICU', results)}\n", flush=True)


def measure_hospital(workspace: Workspace, hospital: str, fault_days: Sequence[int]) -> None:
    """Print the figures for the PhysioNet 2019 stays of one hospital's fold 1."""
    events_file = workspace.events_file(hospital, "1")
    counts = FeedResults()
    with spool_files(EventReader(Layout(SEPSIS.spec)), events_file) as spool:
        results = run_feed(workspace, SEPSIS, spool, counts, fault_days)
    print(f"Hospital {hospital}: {counts}\n\n{format_faults(f'hospital {hospital}', [results])}\n", flush=True)


def main(workspace: Workspace) -> None:
    """Print the figures for each feed."""
    logging.getLogger("wardcast").setLevel(logging.ERROR)
    measure_hospital(workspace, "B", fault_days=[20, 40, 60])
    measure_ward(workspace, WARD_SEEDS)
    measure_drift_demo(workspace, DRIFT_SEEDS)


if __name__ == "__main__":
    main(Workspace.from_command_line())
