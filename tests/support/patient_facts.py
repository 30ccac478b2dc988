"""Works out one patient's episodes, slices and risk straight from facts, with no reader, store or updater.

Times are hours from the origin of `feeds.fhir`. The facts suit the small `pulse` and `triage` models.
"""

import numpy as np

from tests.support.feeds.fhir import at
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.slice_runs import find_slice_runs
from wardcast.learning.lesson_log import NO_LESSONS
from wardcast.records.facts import DATED, UNDATED, Fact, end_fact_name
from wardcast.records.times import ALWAYS, HOUR, NEVER
from wardcast.scoring.slice_batch import SliceBatch, SliceWidths
from wardcast.scoring.slices import SliceScope, list_slices
from wardcast.updater.engine.patient_update import update_patients
from wardcast.updater.engine.update_plan import BatchContext, PatientSnapshot, UpdatePlan

EVERY_SLICE = SliceScope()
"""The scope in which every slice gets a recorded risk and may give lessons."""


def hour_of(time):
    """Return an instant, in ms since the epoch, as hours from the origin."""
    return (time - at(0)) / HOUR


def admission(hour=0):
    """Return the fact that an ICU stay began."""
    return Fact("icu_stay", DATED, at(hour), at(hour))


def discharge(hour, admitted=0):
    """Return the fact that the ICU stay which began at the hour `admitted` ended."""
    return Fact(end_fact_name("icu_stay"), at(admitted), at(hour), at(hour))


def measurement(variable, value, hour, known=None):
    """Return a value that was measured at `hour`, and that became known then or at the hour `known`."""
    return Fact(variable, value, at(hour), at(hour if known is None else known))


def heart_rates(*rates):
    """Return one heart rate in the middle of each of the first hours."""
    return [measurement("heart_rate", rate, hour + 0.5) for hour, rate in enumerate(rates)]


def diagnosis(hour, *, dated=True):
    """Return a diagnosis of sepsis. If it is not dated, `hour` is only when it was recorded."""
    return Fact("sepsis_diagnosis", DATED if dated else UNDATED, at(hour), at(hour))


class PatientAt:
    """What a model's first version makes of one patient's facts when the clock is at `hour`."""

    def __init__(self, model_source, facts, hour):
        self.version = model_source.first_version()
        self.model = self.version.model
        self.now = at(hour)
        layout = self.model.layout
        fact_array = facts_to_array(layout, facts)
        self.episodes = find_episodes(layout, fact_array, self.now)
        self.runs = find_slice_runs(layout, fact_array, self.episodes, ALWAYS, self.now)
        self._snapshot = PatientSnapshot(fact_array, self.episodes)

    def changed_slices(self, earlier, scope=EVERY_SLICE):
        """Return the slices that would be written over those of the same patient at an `earlier` time."""
        return list_written_slices(self._update(earlier._update(no_slices(self.model), scope).appended_slices, scope))

    def slices(self, scope=EVERY_SLICE):
        """Return the closed slices by end time, as a store that had none would hold them."""
        return {closed.time: closed for closed in list_written_slices(self._update(no_slices(self.model), scope))}

    def slice_batch(self, scope=EVERY_SLICE):
        """Return the same slices as columns."""
        return self._update(no_slices(self.model), scope).appended_slices

    def current_risk(self):
        """Return the patient's `CurrentRisk`."""
        return self._update(no_slices(self.model), EVERY_SLICE).patients[0].risk

    def _update(self, stored, scope):
        batch = BatchContext(self.version, self.now, scope)
        plan = UpdatePlan(self.runs, slice_spans=[], lessons_from=None, next_release=NEVER, overtaken_runs=[])
        return update_patients(batch, [self._snapshot], [plan], stored, NO_LESSONS)


def no_slices(model):
    """Return the stored slices of one patient who has none."""
    return SliceBatch.allocate(["p"], np.empty(0, np.int64), SliceWidths.for_model(model))


def list_written_slices(update):
    """Return the slices that a `GroupUpdate` writes, as objects."""
    return [closed for _, closed in list_slices(update.appended_slices) + list_slices(update.rewritten_slices)]
