"""Puts a running model into states that would take weeks to come about, by writing to its store.

The model is the drift demo's, with no fit. Its findings are sex, drug, heart rate, temperature and white cell count.
"""

from dataclasses import replace

import msgspec
import numpy as np
from sqlalchemy import select

from tests.support.feeds import fhir
from wardcast.app.demo.drift_demo import DRIFT_MODEL_FOLDER
from wardcast.evaluation import gate
from wardcast.features.batches import LessonBatch
from wardcast.features.outages import Outage
from wardcast.learning.challengers import NEW_ARCS, fit_challengers
from wardcast.monitoring.calibration_tracker import describe_alarm, load_monitor
from wardcast.records.times import DAY, HOUR
from wardcast.store import tables
from wardcast.store.feeds import outages
from wardcast.store.learning import calibration, holds, jobs
from wardcast.store.registry import decisions, models, versions
from wardcast.updater.relearning.runner import describe_challenger
from wardcast.versions import serialisation

MODEL_FILE = (DRIFT_MODEL_FOLDER / "model.yaml").read_text().replace("approval: automatic", "approval: person")


def send_until_revised(send):
    """Pass `send` a patient's events in batches, after which the model has been revised, as a challenger needs."""
    values = {"heart_rate": 80, "temperature": 37, "wbc": 9}
    send(fhir.admitted(13, values=values))
    send([*fhir.vitals(24, values=values, start=13), fhir.sepsis(20)])


class SeededModel:
    """The model in service in an open `store`."""

    def __init__(self, store):
        self._store = store
        with store.read() as connection:
            self.stored = models.load_by_name(connection, None)

    def add_outcomes(self, count, *, days_ago=(10, 0), ratio=1.0, treated_ratio=1.0, ranks=True, alarms=True):
        """Have `count` risks judged, of 2% and 18%, to which `ratio` times the expected cases came.

        Among treated patients, a fifth of all, that is also multiplied by `treated_ratio`. Unless the risks `rank`,
        cases come alike at both. Any `alarms` are recorded.
        """
        generator = np.random.default_rng(count)
        risks = generator.choice([0.02, 0.18], count)
        findings = np.zeros((count, 5), np.int8)
        findings[:, 1] = generator.random(count) < 0.2
        rates = (risks if ranks else 0.1) * ratio * np.where(findings[:, 1], treated_ratio, 1.0)
        labels = (generator.random(count) < rates).astype(np.int8)
        with self._store.write() as connection:
            connection.execute(select(tables.calibration).with_for_update())  # or the live monitor may save meanwhile
            progress = models.load_progress(connection, self.stored.id)
            first, last = (progress.clock - days * DAY for days in days_ago)
            lessons = replace(
                LessonBatch.from_labels(findings, labels, np.ones(count)),
                times=np.linspace(first, last, count).astype(np.int64),
                slice_numbers=np.ones(count, np.int64),
                patient_checksums=np.arange(count),
                served_versions=np.full(count, progress.version),
                served_hazards=risks,
            )
            save_count, monitor = load_monitor(connection, self.stored, 0, progress)
            frozen = versions.load(connection, self.stored.id, self.stored.model, progress.baseline_version)
            for alarm in monitor.observe(lessons, frozen):
                if alarms and alarm.copy == "served":
                    decisions.add(
                        connection, self.stored.id, decisions.DecisionKind.ALARM, "Wardcast", **describe_alarm(alarm)
                    )
            metrics = msgspec.msgpack.encode(monitor.measure_calibration())
            calibration.save(connection, self.stored.id, "sepsis", save_count, metrics, monitor.save())

    def pass_challenger(self):
        """Fit a challenger on patients in whom the drug reverses the heart rate, have it pass, and return its job."""
        generator = np.random.default_rng(0)
        count = 2000
        labels = (generator.random(count) < 0.2).astype(np.int8)
        findings = generator.integers(0, 2, (count, 5)).astype(np.int8)
        findings[:, 2] += 4 * (labels ^ findings[:, 1])
        with self._store.read() as connection:
            champion = versions.load(connection, self.stored.id, self.stored.model)
            provenance = versions.load_provenance(connection, self.stored.id)
        lessons = replace(
            LessonBatch.from_labels(findings, labels, np.ones(count)),
            times=np.full(count, champion.time),
            slice_numbers=np.ones(count, np.int64),
        )
        challengers = fit_challengers(champion, lessons, lessons)
        challenger = challengers.get(NEW_ARCS) or challengers["refit"]
        risks = challenger.predictors[0].predict_hazards(lessons.features)
        served = np.where(findings[:, 2] >= 4, 0.5, 0.1)
        trial = jobs.ChallengerTrial(
            revision=provenance.latest_revision,
            changes={NEW_ARCS: describe_challenger(champion, challenger)},
            scores={NEW_ARCS: gate.score_challenger(gate.compute_contributions(labels, 1.0, served, risks))},
            benefits={NEW_ARCS: {"sepsis": gate.compare_alerts(np.arange(count), labels, served, risks, 0.4)}},
            winner=NEW_ARCS,
        )
        with self._store.write() as connection:
            jobs.enqueue(connection, self.stored.id, "the test", forced=True)
            job = jobs.find_active(connection, self.stored.id)._replace(stage=jobs.RelearningStage.PASSED, trial=trial)
            return jobs.save(connection, job, {NEW_ARCS: serialisation.dump_version(challenger)})

    def break_feed(self, variable):
        """Record that a variable has been silent for nine hours."""
        with self._store.write() as connection:
            clock = models.load_progress(connection, self.stored.id).clock
            outage = Outage(variable, "silent", clock - 9 * HOUR, clock, usual=[0.1] * 3, in_force_from=clock)
            outages.add(connection, self.stored.id, outage)

    def hold_lessons(self, kind=holds.HoldKind.FEED):
        """Hold the lessons of sepsis."""
        with self._store.write() as connection:
            clock = models.load_progress(connection, self.stored.id).clock
            holds.add(connection, self.stored.id, holds.LessonHold("sepsis", "Too few onsets came.", clock, kind))
