"""Gathers the *moments* that an audit judges: each time at which a risk was due, with that risk and what followed.

Where the data follows patients over time they are every slice (time step) of each *episode*, or period at risk, as in
service. Otherwise, or if the user names a time, each episode has one: its *landmark*. Times are in ms.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.evaluation.alerts import AlertPolicy, RiskSeries, find_waits
from wardcast.evaluation.survival import FollowUp
from wardcast.records.times import NEVER
from wardcast.scoring.alert_burden import AlertBurdenAccumulator, alert_rule_for
from wardcast.scoring.episode_rows import EpisodeRows
from wardcast.studies.cohort import LandmarkCohort
from wardcast.studies.episodes import StudyEpisode
from wardcast.studies.validation.results import MIN_GROUP_CASES
from wardcast.versions.model import Model


@dataclass(frozen=True, eq=False)
class JudgedMoments:
    """The moments for one outcome and horizon. Each array has an entry for each moment.

    Attributes:
        outcome: Its name.
        horizon: That of the risks.
        policy: How alerts are raised, and how soon an onset must follow for one to be true.
        members: The episodes, which `series.episodes` numbers.
        series: The times and the model's risks, which are NaN where it would have shown none.
        patients: The patients' numbers, from 0.
        labels: 1 if the outcome came within the horizon, and otherwise 0.
        weights: The share of the horizon that was observed. At a landmark, see `weigh`.
        waits: The time to an onset within the policy's window, or infinity.
        observed_shares: The share of that window that was observed.
        follow_up: At a landmark, what became of each episode.

    """

    outcome: str
    horizon: int
    policy: AlertPolicy
    members: Sequence[StudyEpisode]
    series: RiskSeries
    patients: Ints
    labels: Floats
    weights: Floats
    waits: Floats
    observed_shares: Floats
    follow_up: FollowUp | None = None

    @property
    def every_slice(self) -> bool:
        """Whether an episode has a moment for each of its slices, and not just one."""
        return self.follow_up is None

    @property
    def precedes_onset(self) -> Mask:
        """Whether an alert at each moment would be true."""
        return (self.waits <= self.policy.window) & (self.observed_shares > 0)

    @property
    def has_enough_cases(self) -> bool:
        """Whether enough episodes had the outcome, and enough were seen not to, for the model to be judged."""
        episodes = self.series.episodes
        cases = np.unique(episodes[self.precedes_onset])
        others = np.setdiff1d(episodes[(self.weights > 0) & (self.labels == 0)], cases)
        return min(len(cases), len(others)) >= MIN_GROUP_CASES

    def select(self, rows: Mask) -> Self:
        """Return some of the moments. Episodes and patients keep their numbers."""
        episodes, times, risks, step = self.series
        return replace(
            self,
            series=RiskSeries(episodes[rows], times[rows], risks[rows], step),
            patients=self.patients[rows],
            labels=self.labels[rows],
            weights=self.weights[rows],
            waits=self.waits[rows],
            observed_shares=self.observed_shares[rows],
            follow_up=self.follow_up and self.follow_up.select(rows),
        )

    def find_first_rows(self, is_wanted: Mask | None = None) -> Ints:
        """Return the row of each episode's first moment, or of its first that `is_wanted`."""
        rows = np.arange(len(self.patients)) if is_wanted is None else np.flatnonzero(is_wanted)
        first_rows: Ints = rows[np.unique(self.series.episodes[rows], return_index=True)[1]]
        return first_rows

    def iter_episodes(self) -> Iterator[tuple[StudyEpisode, slice]]:
        """Yield each episode with its rows."""
        starts = self.find_first_rows().tolist()
        for start, stop in zip(starts, [*starts[1:], len(self.patients)], strict=False):
            yield self.members[self.series.episodes[start]], slice(start, stop)

    def weigh(self, draws: Ints) -> Floats:
        """Return each moment's sample weight, in a resample that has drawn each patient so many times.

        At a landmark, that is the inverse of the chance of staying uncensored, among these moments in this resample.
        All weights are 0 if censoring has left nobody by the horizon.
        """
        counts = draws[self.patients]
        if self.follow_up is None:
            return self.weights * counts
        rows = np.repeat(np.arange(len(counts)), counts)
        drawn = self.follow_up.select(rows)
        if not (len(rows) and drawn.covers_horizon(self.horizon)):
            return np.zeros(len(counts))
        return np.bincount(rows, drawn.labels_and_weights_at(self.horizon)[1], len(counts)).astype(np.float64)


def gather_landmark_moments(
    model: Model, cohort: LandmarkCohort, risks: Floats, landmark: int
) -> Iterator[JudgedMoments]:
    """Yield the moments of each outcome and horizon. `risks` is episode x horizon, with NaN for no risk."""
    starts = np.array([member.episode.start for member in cohort.members])
    for column, (outcome, horizon) in enumerate(model.horizons):
        rows = np.flatnonzero(cohort.usable[outcome])
        follow_up = cohort.follow_ups[outcome].select(rows)
        labels, weights = follow_up.labels_and_weights_at(horizon)
        waits, observed_shares = find_waits(follow_up, horizon)
        yield JudgedMoments(
            outcome=outcome,
            horizon=horizon,
            policy=alert_rule_for(model.spec.outcomes[outcome])._replace(window=horizon),
            members=cohort.members,
            series=RiskSeries(rows, starts[rows] + landmark, risks[rows, column], model.layout.step),
            patients=np.unique(cohort.patient_indices[rows], return_inverse=True)[1],
            labels=labels,
            weights=weights,
            waits=waits,
            observed_shares=observed_shares,
            follow_up=follow_up,
        )


class SliceCollector:
    """Collects each slice's risk of one outcome, at the horizon that its alert watches, with the labels known at `now`.

    Attributes:
        alerts: The same slices, for the report on the model file's alert.

    """

    def __init__(self, model: Model, outcome: str, now: int) -> None:
        self.alerts = AlertBurdenAccumulator(model, outcome, now)
        self._outcome = outcome
        self._policy = alert_rule_for(model.spec.outcomes[outcome])
        _, self._horizon = model.horizons[self.alerts.risk_column]
        self._at_horizon = self.alerts
        if self._policy.window != self._horizon:
            self._at_horizon = AlertBurdenAccumulator(model, outcome, now, self._horizon)
        self._members: list[StudyEpisode] = []

    def add(self, members: Sequence[StudyEpisode], rows: EpisodeRows, risks: Floats) -> None:
        """Add the slices of some more `members`, whose episodes the rows are of. A risk that was not shown is NaN."""
        self._members += [members[number] for number in np.unique(rows.owners).tolist()]
        self.alerts.add(rows, risks)
        if self._at_horizon is not self.alerts:
            self._at_horizon.add(rows, risks)

    def gather(self, onset_weight: float) -> JudgedMoments:
        """Return the moments. An episode with an onset has `onset_weight`, so that it stands for the undated too."""
        series, waits, observed_shares = self.alerts.build_arrays()
        _, waits_in_horizon, weights = self._at_horizon.build_arrays()
        number = self.alerts.outcome_number
        has_onset = np.array([member.episode.onsets[number] != NEVER for member in self._members], np.bool_)
        _, patients = np.unique([member.patient_id for member in self._members], return_inverse=True)
        return JudgedMoments(
            outcome=self._outcome,
            horizon=self._horizon,
            policy=self._policy,
            members=self._members,
            series=series,
            patients=patients[series.episodes],
            labels=np.isfinite(waits_in_horizon).astype(np.float64),
            weights=weights * np.where(has_onset, onset_weight, 1)[series.episodes],
            waits=waits,
            observed_shares=observed_shares,
        )
