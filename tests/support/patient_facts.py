"""Works out one patient's episodes, slices and risk straight from facts, with no reader, store or updater.

Times are hours from the origin of `feeds.fhir`. The facts suit the small `pulse` and `triage` models.
"""

from tests.support.feeds.fhir import at
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.slice_runs import find_slice_runs
from wardcast.records.facts import DATED, UNDATED, Fact, end_fact_name
from wardcast.records.times import ALWAYS, HOUR
from wardcast.scoring.current_risk import compute_current_risk
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.slices import SliceScope, find_changed_slices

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

    def changed_slices(self, stored, scope=EVERY_SLICE):
        """Return the slices that would be written over the `stored` ones, which are keyed by end time."""
        return find_changed_slices(self.version, list(score_runs(self.version, self.runs)), stored, ALWAYS, scope)

    def slices(self, scope=EVERY_SLICE):
        """Return the closed slices by end time, as a store that had none would hold them."""
        return {closed.time: closed for closed in self.changed_slices({}, scope)}

    def current_risk(self):
        """Return the patient's `CurrentRisk`."""
        scored_runs = list(score_runs(self.version, self.runs))
        return compute_current_risk(self.version, self.episodes, scored_runs, self.slices())
