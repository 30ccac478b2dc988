"""Compares the model with a score that is already in use, at the moments at which both have a value.

Each is judged by how it ranks those moments, which needs no common scale, and by what it catches at equal alert burden.
The score's threshold is a real value of it. The model is then allowed exactly as many alerts: if tied risks leave no
such threshold, its figures are the average over breaking the tie at random.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.errors import WardcastError
from wardcast.evaluation.alerts import find_threshold_for_budget, simulate_alerts
from wardcast.records.horizons import format_horizon
from wardcast.records.times import NEVER, format_duration
from wardcast.studies.audit.figures import (
    AlertChoice,
    AlertMeter,
    RiskMeter,
    bootstrap_figures,
    estimate,
    estimate_share,
    find_threshold_for_share,
)
from wardcast.studies.audit.inputs import FULL_SCALE, ScoreInUse
from wardcast.studies.audit.moments import JudgedMoments
from wardcast.studies.validation.results import ScoreComparison

_CURVE_SHARES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75)
"""The shares of episodes that are flagged at the points of a curve."""


class _Alerter:
    """Raises alerts from values that are higher for the worse.

    One may be raised again once the value has been below the threshold, and the quiet period is over. The model file's
    `clear_below` is not used, since a share of a threshold means something else on every scale.
    """

    def __init__(self, moments: JudgedMoments, values: Floats) -> None:
        self.levels, ranks = np.unique(values, return_inverse=True)
        self._series = moments.series._replace(risks=(ranks + 1).astype(np.float64))
        self._policy = moments.policy._replace(clear_below=1)

    def find_level(self, threshold: float) -> int:
        """Return the index in `levels` of the first at or above a threshold. It may be one past the last."""
        return int(self.levels.searchsorted(threshold))

    def raise_alerts(self, level: int) -> Mask:
        return simulate_alerts(self._series, self._policy, level + 1)

    def count_alerts(self, level: int) -> int:
        return int(self.raise_alerts(level).sum())

    def bracket(self, alert_count: int) -> tuple[int, int]:
        """Return the lowest level that stays within a number of alerts, and the level below it if there is one."""
        level = int(np.ceil(find_threshold_for_budget(self._series, self._policy, alert_count))) - 1
        return level, max(level - 1, 0)


class _EqualBurden(NamedTuple):
    score_threshold: float  # higher for the worse
    model_threshold: float
    score_alerts: list[AlertChoice]
    model_alerts: list[AlertChoice]


def compare_score(
    score: ScoreInUse, all_moments: JudgedMoments, model_threshold: float, hold: int, resamples: int
) -> ScoreComparison:
    """Return the model and a score side by side. `model_threshold` sets the burden, unless the score has its own.

    `hold` is how long a recorded value stands.
    """
    all_values = _read_all_values(score, all_moments, hold)
    has_risk = ~np.isnan(all_moments.series.risks)
    has_value = ~np.isnan(all_values)
    is_shared = has_risk & has_value
    if not is_shared.any():
        raise WardcastError(_explain_no_overlap(score, hold))
    moments = all_moments.select(is_shared)
    risks = moments.series.risks
    values = all_values[is_shared] * score.sign
    burden = _match_burden(score, moments, values, model_threshold)

    bootstrap = partial(bootstrap_figures, patient_count=int(all_moments.patients.max()) + 1, resamples=resamples)
    full_scale = FULL_SCALE[score.request.scale]
    model_figures = bootstrap(_Side(moments, risks, burden.model_alerts).measure)
    score_side = _Side(moments, _to_risks(score, values, full_scale) if full_scale else values, burden.score_alerts)
    score_figures = bootstrap(score_side.measure)
    paired_names = ["auc", "sensitivity", "precision"]
    paired_names += ["lead_hours"] if moments.every_slice else []
    paired_names += ["brier", "observed_expected"] if full_scale else []
    return ScoreComparison(
        score=score.request.name,
        outcome=moments.outcome,
        horizon=format_horizon(moments.horizon),
        window=format_horizon(moments.policy.window),
        origin=score.origin,
        holds=format_duration(hold) if score.is_recorded and hold != NEVER else None,
        worse="high" if score.sign > 0 else "low",
        every_slice=moments.every_slice,
        coverage_model=float(has_risk.mean()),
        coverage_score=float(has_value.mean()),
        coverage_both=float(is_shared.mean()),
        moments=len(risks),
        patients=len(np.unique(moments.patients)),
        episodes=int(model_figures["episodes"][0]),
        cases=int(model_figures["cases"][0]),
        has_enough_cases=moments.has_enough_cases,
        threshold_score=_format_value(score, burden.score_threshold * score.sign),
        threshold_model=burden.model_threshold,
        is_threshold_stated=score.threshold is not None,
        alerts_model=round(float(model_figures["alerts"][0]), 6),
        alerts_score=float(score_figures["alerts"][0]),
        curve_model=list(_trace_curve(moments, risks)),
        curve_score=list(_trace_curve(moments, values)),
        **_pair_figures(paired_names, model_figures, score_figures),
    )


class _Side:
    """Measures the model, or the score."""

    def __init__(self, moments: JudgedMoments, values: Floats, alerts: list[AlertChoice]) -> None:
        self._moments = moments
        self._risks = RiskMeter(moments, values)
        self._alerts = AlertMeter(moments, alerts)

    def measure(self, draws: Ints) -> dict[str, float]:
        return self._risks.measure(self._moments.weigh(draws)) | self._alerts.measure(draws)


def _pair_figures(names: list[str], model: dict[str, Floats], score: dict[str, Floats]) -> dict[str, Any]:
    """Return the fields of a `ScoreComparison` for some figures: the model's, the score's, and their difference."""
    fields = {}
    for name in names:
        count_name = {"sensitivity": "cases", "precision": "alerts"}.get(name)
        for side, figures in (("model", model), ("score", score)):
            fields[f"{name}_{side}"] = estimate_share(figures[name], figures[count_name][0] if count_name else 0)
        fields[f"{name}_difference"] = estimate(model[name] - score[name])
    return fields


def _read_all_values(score: ScoreInUse, moments: JudgedMoments, hold: int) -> Floats:
    values = np.empty(len(moments.patients))
    for member, rows in moments.iter_episodes():
        values[rows] = score.read_values(member, moments.series.times[rows].astype(np.float64), hold)
    return values


def _explain_no_overlap(score: ScoreInUse, hold: int) -> str:
    name = score.request.name
    problem = f"{name} has no value at any moment at which the model gives a risk."
    if not score.is_recorded:
        return f"{problem} It is {score.origin}."
    longer = "" if hold == NEVER else f' If a value holds for over {format_duration(hold)}, say so: "{name},holds=7d".'
    return (
        f"{problem} A value counts only once it is known. If it comes later in the episode, name that time with --at. "
        f'If it has no time, say how long after the start it is known: "{name},known=24h".{longer}'
    )


def _to_risks(score: ScoreInUse, signed_values: Floats, full_scale: float) -> Floats:
    """Return a score's probabilities. One for which lower is worse is a chance of not having the outcome."""
    chances = signed_values * score.sign / full_scale
    if chances.min() < 0 or chances.max() > 1:
        raise WardcastError(
            f"{score.request.name} has values outside 0 to {full_scale:g}, so its scale is not {score.request.scale}."
        )
    return chances if score.sign > 0 else 1 - chances


def _match_burden(score: ScoreInUse, moments: JudgedMoments, values: Floats, model_threshold: float) -> _EqualBurden:
    """Choose the score's threshold, and give the model as many alerts as that raises, or as near as it can come."""
    by_score = _Alerter(moments, values)
    by_model = _Alerter(moments, moments.series.risks)
    if score.threshold is None:
        wanted = by_model.count_alerts(by_model.find_level(model_threshold))
        levels = (level for level in by_score.bracket(wanted) if level < len(by_score.levels))
        score_threshold = by_score.levels[min(levels, key=lambda level: abs(by_score.count_alerts(level) - wanted))]
    else:
        score_threshold = score.threshold * score.sign
    score_alerts = by_score.raise_alerts(by_score.find_level(score_threshold))
    allowed = int(score_alerts.sum())
    if not allowed:
        raise WardcastError(f"{score.request.name} never reaches its threshold of {score.request.threshold}.")

    upper, lower = by_model.bracket(allowed)
    fewer = by_model.raise_alerts(upper)
    more = by_model.raise_alerts(lower)
    chance = float((allowed - fewer.sum()) / (more.sum() - fewer.sum())) if more.sum() > allowed else 0.0
    return _EqualBurden(
        score_threshold=float(score_threshold),
        model_threshold=float(by_model.levels[lower if chance else upper]),
        score_alerts=[AlertChoice(score_alerts)],
        model_alerts=[AlertChoice(fewer, 1 - chance), AlertChoice(more, chance)],
    )


def _format_value(score: ScoreInUse, value: float) -> str:
    return score.categories[int(value)] if score.categories else f"{value + 0:.4g}"  # adding 0 drops the sign of -0


def _trace_curve(moments: JudgedMoments, values: Floats) -> Iterator[tuple[float, float]]:
    """Yield the alerts for each 100 episodes, and the share of cases caught, at ever lower thresholds."""
    alerter = _Alerter(moments, values)
    everyone = np.ones(moments.patients.max() + 1, np.int64)
    for threshold in dict.fromkeys(find_threshold_for_share(moments, values, share) for share in _CURVE_SHARES):
        is_alert = alerter.raise_alerts(alerter.find_level(threshold))
        figures = AlertMeter(moments, [AlertChoice(is_alert)]).measure(everyone)
        if figures["cases"]:
            yield float(100 * figures["alerts"] / figures["episodes"]), figures["sensitivity"]
