"""The simulated ward of the drift demo, fed to a `Pipeline` whose background work the test runs step by step."""

import json
from dataclasses import replace
from functools import cache

from wardcast.app.demo import drift_demo
from wardcast.ingest.transport.messages import read_message
from wardcast.monitoring import drift
from wardcast.monitoring.calibration_tracker import CalibrationTracker
from wardcast.records.events import Event
from wardcast.records.times import HOUR, NEVER
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard
from wardcast.spec.loading import parse_spec
from wardcast.store.registry import decisions
from wardcast.updater.relearning.runner import Relearner
from wardcast.versions.model import Model

fitted = cache(drift_demo.fit_demo_model)
"""Returns the demo's fitted `ModelSource`. The fit is made only once."""


def demo_model(*replacements):
    """Return the fitted demo model, with each (old, new) pair of texts replaced. Only settings may change."""
    source = fitted()
    text = source.text
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    spec = parse_spec(text, source.name)
    version = source.fitted.version.with_model(Model(text, source.name, {}, spec))
    return replace(source, text=text, spec=spec, fitted=replace(source.fitted, version=version))


class Hospital:
    """A simulated ward that feeds the pipeline `run`, and whose patients begin to drift at the time `change`.

    Attributes:
        run: The pipeline.
        now: How far the simulation has come, in ms since the epoch.
        tracker: The monitor's job, which follows calibration.
        relearner: The updater's job, which fits and judges challengers.

    """

    def __init__(self, run, scenario=None, change=NEVER):
        self.run = run
        self.now = SIMULATION_START
        self._ward = SimulatedWard(run.model.spec, scenario or drift_demo.load_scenario(), drift_start=change)
        self.restart()

    def restart(self):
        """Restart the pipeline and both background jobs, so that they know only what is in the store."""
        self.run.restart()
        self.tracker = CalibrationTracker(self.run.store, self.run.stored)
        self.relearner = Relearner(self.run.store, self.run.stored, 3000)

    def skip_to(self, now):
        """Pass over the events that the store already has."""
        self.now = now
        self._ward.advance_to(now)

    def hours(self, count, edit=lambda event: event, stride=12):
        """Let `count` hours pass, in batches of `stride` hours. `edit` changes each event, or drops it with None."""
        for _ in range(count // stride):
            self.now += stride * HOUR
            events = [edit(json.loads(body)) for body in self._ward.advance_to(self.now)]
            self.send([event for event in events if event])

    def send(self, events):
        """Apply some FHIR events in one batch, at the ward's present time."""
        resources = []
        for event in events:
            reading = read_message(self.run.reader, Event("ward", json.dumps(event).encode()), NEVER)
            resources += reading.resources()
        self.run.updater.apply_and_rescore(resources, self.now)

    def until(self, condition, days=30):
        """Run the ward, the monitor and relearning half a day at a time until `condition()` holds, or else fail."""
        for _ in range(2 * days):
            self.hours(12)
            self.tracker.step()
            drift.queue_relearning_if_alarmed(self.run.store, self.run.stored, "the test")
            self.relearner.step()
            if condition():
                return
        raise AssertionError(self.record())

    def report(self):
        """Return the drift report, as the API serves it."""
        with self.run.store.read() as connection:
            return drift.build_drift_report(connection, self.run.stored)

    def stage(self):
        """Return the stage of the relearning job, or None if there is no job."""
        return (self.report().job or {}).get("stage")

    def figures(self, copy="served", subgroup="all"):
        """Return the report's calibration figures for one copy of the model and one subgroup."""
        return next(row for row in self.report().calibration if row.copy == copy and row.subgroup == subgroup)

    def record(self, *kinds):
        """Return the logged decisions of some kinds, or of every kind if none is given."""
        with self.run.store.read() as connection:
            entries = decisions.list_for_models(connection, [self.run.stored.id])
            return [entry for entry in entries if entry["kind"] in kinds or not kinds]
