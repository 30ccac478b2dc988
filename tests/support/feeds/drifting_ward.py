"""The ward of the drift demo, fed to an embedded pipeline whose background work the test steps itself."""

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


def demo_model(*replacements):
    """The fitted demo model, with settings in its file replaced."""
    source = fitted()
    text = source.text
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    spec = parse_spec(text, source.name)
    version = source.fitted.version.with_model(Model(text, source.name, {}, spec))
    return replace(source, text=text, spec=spec, fitted=replace(source.fitted, version=version))


class Hospital:
    def __init__(self, run, scenario=None, change=NEVER):
        self.run, self.now = run, SIMULATION_START
        self._ward = SimulatedWard(run.model.spec, scenario or drift_demo.load_scenario(), drift_start=change)
        self.restart()

    def restart(self):
        self.run.restart()
        self.tracker, self.relearner = (
            CalibrationTracker(self.run.store, self.run.stored),
            Relearner(self.run.store, self.run.stored, 3000),
        )

    def skip_to(self, now):
        """Pass over the events that the store already has."""
        self.now = now
        self._ward.advance_to(now)

    def hours(self, count, edit=lambda event: event, stride=12):
        """Let time pass. `edit` may change each event, or drop it."""
        for _ in range(count // stride):
            self.now += stride * HOUR
            self.send([edited for body in self._ward.advance_to(self.now) if (edited := edit(json.loads(body)))])

    def send(self, events):
        readings = (read_message(self.run.reader, Event("ward", json.dumps(e).encode()), NEVER) for e in events)
        self.run.updater.apply_and_rescore([resource for one in readings for resource in one.resources()], self.now)

    def until(self, condition, days=30):
        """Run the whole loop, half a day at a time."""
        for _ in range(2 * days):
            self.hours(12)
            self.tracker.step()
            drift.queue_relearning_if_alarmed(self.run.store, self.run.stored, "the test")
            self.relearner.step()
            if condition():
                return
        raise AssertionError(self.record())

    def report(self):
        with self.run.store.read() as connection:
            return drift.build_drift_report(connection, self.run.stored)

    def stage(self):
        return (self.report().job or {}).get("stage")

    def figures(self, copy="served", subgroup="all"):
        return next(one for one in self.report().calibration if (one.copy, one.subgroup) == (copy, subgroup))

    def record(self, *kinds):
        with self.run.store.read() as connection:
            return [
                e
                for e in decisions.list_for_models(connection, [self.run.stored.id])
                if e["kind"] in kinds or not kinds
            ]
