"""Runs a validation's audit: chooses each outcome's threshold, and makes the comparisons and the fairness table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wardcast.progress import report_progress
from wardcast.scoring.alert_burden import AlertBurdenReport
from wardcast.studies.audit.comparison import compare_score
from wardcast.studies.audit.fairness import build_fairness_table
from wardcast.studies.audit.figures import find_threshold_for_share
from wardcast.studies.audit.inputs import AuditInputs
from wardcast.studies.audit.moments import JudgedMoments
from wardcast.studies.validation.results import GroupFigures, ScoreComparison
from wardcast.versions.model import Model

_DEFAULT_FLAGGED_SHARE = 0.2


@dataclass(frozen=True)
class Auditor:
    """Judges one model. `stated_threshold` is the user's, which overrules those of the model file's `alerts`."""

    model: Model
    inputs: AuditInputs
    alerts: Sequence[AlertBurdenReport]
    stated_threshold: float | None
    resamples: int
    has_time_series: bool

    def judge(self, moments_by_risk: Sequence[JudgedMoments]) -> tuple[list[ScoreComparison], list[GroupFigures]]:
        """Return the comparisons at each horizon, and the fairness table at the one that each alert would watch."""
        comparisons = []
        fairness = []
        for number, moments in enumerate(moments_by_risk):
            report_progress("Comparing scores and groups", number, len(moments_by_risk))
            if np.isnan(moments.series.risks).all():
                continue
            _, watched_horizon = self.model.horizons[self.model.alert_column(moments.outcome)]
            is_watched = moments.horizon == watched_horizon
            threshold, basis = self._choose_threshold(moments, is_watched=is_watched)
            for score in self.inputs.scores:
                hold = score.find_hold(has_time_series=self.has_time_series)
                comparisons.append(compare_score(score, moments, threshold, hold, self.resamples))
            if is_watched:
                fairness += build_fairness_table(moments, self.inputs.find_groups, threshold, basis, self.resamples)
        return comparisons, fairness

    def _choose_threshold(self, moments: JudgedMoments, *, is_watched: bool) -> tuple[float, str]:
        """Return the risk at which the model raises an alert, and where that comes from."""
        if is_watched and self.stated_threshold:
            return self.stated_threshold, "as asked"
        for report in self.alerts if is_watched else ():
            if report.outcome == moments.outcome and report.threshold:
                alert = self.model.spec.outcomes[report.outcome].alert
                return report.threshold, "to meet the model's budget" if alert and alert.budget else "the model's own"
        threshold = find_threshold_for_share(moments, moments.series.risks, _DEFAULT_FLAGGED_SHARE)
        return threshold, "an example, as the model sets none"


def warn_of_direction(comparisons: Sequence[ScoreComparison]) -> Iterator[str]:
    """Yield a warning for each score that seems to have been read the wrong way up. None is ever turned unasked."""
    for name, worse in {entry.score: entry.worse for entry in comparisons if entry.runs_backwards}.items():
        other = "low" if worse == "high" else "high"
        yield f'{name} ranks patients worse than chance. If {other} is worse, give --compare "{name},worse={other}".'
