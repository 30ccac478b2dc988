"""Measures the model in each group of patients, and says where it does worse than in another.

Each group is compared with the largest of its kind in which the model can be judged. A table has dozens of such
comparisons, and some would differ by chance alone. So a *concern* is raised only for a gap that is large enough to
matter, and too large to be chance after Bonferroni's correction for all of them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import log
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.evaluation.alerts import simulate_alerts
from wardcast.records.horizons import format_horizon
from wardcast.studies.audit.figures import (
    AlertChoice,
    AlertMeter,
    RiskMeter,
    bootstrap_figures,
    divide,
    estimate,
    estimate_share,
)
from wardcast.studies.audit.inputs import UNKNOWN_GROUP, GroupFinder, PatientGroup
from wardcast.studies.audit.moments import JudgedMoments
from wardcast.studies.validation.results import ALL_PATIENTS, MIN_GROUP_PATIENTS, GroupFigures

_POOLED_GROUP = "Smaller groups together"
_MAX_GROUPS = 30
_FALSE_CONCERN_CHANCE = 0.05
"""The most that a table of a model that treats all groups alike is to have any concern."""

# For each figure, what it is a share of, if anything.
_COUNT_BY_FIGURE = {
    "rate": "episodes",
    "coverage": "episodes",
    "flag_rate": "episodes",
    "auc": None,
    "observed_expected": None,
    "sensitivity": "cases",
    "precision": "alerts",
}
_FIGURES_THAT_NEED_CASES = ("auc", "observed_expected", "sensitivity", "precision")


class _Test(NamedTuple):
    """How one figure is tested for a gap."""

    evidence: str  # the count that its variance goes down with
    least_gap: float  # that matters
    is_ratio: bool  # whether that gap is in its logarithm


_FOUR_FIFTHS = -log(0.8)
_TESTS = {
    "observed_expected": _Test("expected", _FOUR_FIFTHS, is_ratio=True),
    "auc": _Test("cases", 0.05, is_ratio=False),
    "coverage": _Test("episodes", 0.05, is_ratio=False),
    "sensitivity": _Test("cases", _FOUR_FIFTHS, is_ratio=True),
    "precision": _Test("alerts", _FOUR_FIFTHS, is_ratio=True),
}


@dataclass(eq=False)
class _MeasuredGroup:
    """A group's figures, as `bootstrap_figures` gives them, without those that it is too small for."""

    attribute: str
    name: str
    patient_count: int
    figures: dict[str, Floats]
    reference: "_MeasuredGroup | None" = None
    concerns: dict[str, str] = field(default_factory=dict)  # by figure
    hides_counts: bool = False

    @property
    def is_judged(self) -> bool:
        return "auc" in self.figures

    @property
    def size(self) -> str:
        """Whether it is large enough for all the figures, for those that need no cases, or for none."""
        if self.is_judged:
            return "enough"
        return "few cases" if self.figures else "suppressed"

    def __getitem__(self, name: str) -> float:
        """Return a figure in the whole sample."""
        return float(self.figures[name][0])


def build_fairness_table(
    moments: JudgedMoments, find_groups: GroupFinder, threshold: float, threshold_basis: str, resamples: int
) -> list[GroupFigures]:
    """Return a row for all patients, and then one for each group. An attribute that no patient has gets no rows."""
    is_alert = simulate_alerts(moments.series, moments.policy, threshold)
    patient_count = int(moments.patients.max()) + 1

    def measure(attribute: str, name: str, rows: Mask) -> _MeasuredGroup:
        of_group = moments.select(rows)
        group_size = len(np.unique(moments.patients[rows]))
        if group_size < MIN_GROUP_PATIENTS and attribute != ALL_PATIENTS:
            return _MeasuredGroup(attribute, name, group_size, {})
        figures = bootstrap_figures(_GroupMeter(of_group, is_alert[rows]).measure, patient_count, resamples)
        if not of_group.has_enough_cases:
            figures = {name: values for name, values in figures.items() if name not in _FIGURES_THAT_NEED_CASES}
        return _MeasuredGroup(attribute, name, group_size, figures)

    groups = [measure(ALL_PATIENTS, "All patients", np.ones(len(is_alert), np.bool_))]
    for attribute, rows_by_group in _divide_into_groups(moments, find_groups):
        of_attribute = [measure(attribute, name, rows) for name, rows in rows_by_group.items()]
        _cover_suppressed_groups(of_attribute)
        largest = max(
            of_attribute,
            key=lambda group: (group.is_judged, group.name not in (UNKNOWN_GROUP, _POOLED_GROUP), group.patient_count),
        )
        for group in of_attribute:
            group.reference = largest
        groups += of_attribute
    _raise_concerns(groups)
    return [_build_row(group, moments, threshold, threshold_basis) for group in groups]


class _GroupMeter:
    """Measures one group's moments."""

    def __init__(self, moments: JudgedMoments, is_alert: Mask) -> None:
        self._moments = moments
        self._risks = RiskMeter(moments, moments.series.risks)
        self._alerts = AlertMeter(moments, [AlertChoice(is_alert)])
        self._has_risk = ~np.isnan(moments.series.risks)

    def measure(self, draws: Ints) -> dict[str, float]:
        moments = self._moments
        weights = moments.weigh(draws)
        counts = draws[moments.patients]
        figures = self._risks.measure(weights) | self._alerts.measure(draws)
        figures["coverage"] = divide(counts[self._has_risk].sum(), counts.sum())
        figures["expected"] = divide(figures["cases"], figures["observed_expected"])
        if moments.every_slice:
            figures["rate"] = divide(figures["cases"], figures["episodes"])
        else:
            figures["rate"] = divide(weights @ moments.labels, weights.sum())
        return figures


def _divide_into_groups(moments: JudgedMoments, find_groups: GroupFinder) -> Iterator[tuple[str, dict[str, Mask]]]:
    """Yield each attribute with the moments of its groups. An episode is in the groups of its first moment."""
    episodes = moments.series.episodes
    rows_by_attribute = defaultdict[str, defaultdict[PatientGroup, list[int]]](lambda: defaultdict(list))
    for member, rows in moments.iter_episodes():
        for attribute, group in find_groups(member, int(moments.series.times[rows.start])).items():
            rows_by_attribute[attribute][group].append(rows.start)

    for attribute, first_rows in rows_by_attribute.items():
        if all(group.name == UNKNOWN_GROUP for group in first_rows):
            continue
        sizes = {group: len(set(moments.patients[rows].tolist())) for group, rows in first_rows.items()}
        shown = defaultdict[str, list[int]](list)
        for rank, group in enumerate(sorted(sizes, key=lambda group: (-sizes[group], group.name))):
            is_named = group.is_standard or (sizes[group] >= MIN_GROUP_PATIENTS and rank < _MAX_GROUPS)
            shown[group.name if is_named else _POOLED_GROUP] += first_rows[group]
        names = sorted(
            shown, key=lambda name: (name == UNKNOWN_GROUP, name == _POOLED_GROUP, not name.startswith("Under "), name)
        )
        yield attribute, {name: np.isin(episodes, episodes[shown[name]]) for name in names}


def _cover_suppressed_groups(groups: Sequence[_MeasuredGroup]) -> None:
    """Hide one more group's counts if the total, less those that are shown, would count a few patients and their cases.

    That is *complementary suppression*. If the model is judged in that group, its figures stay.
    """
    hidden_count = sum(group.patient_count for group in groups if not group.figures)
    shown = [group for group in groups if group.figures]
    if shown and 0 < hidden_count < MIN_GROUP_PATIENTS:
        cover = min(shown, key=lambda group: group.patient_count)
        cover.hides_counts = True
        if not cover.is_judged:
            cover.figures = {}


def _raise_concerns(groups: Sequence[_MeasuredGroup]) -> None:
    """Give each gap that the evidence supports to the worse of its two groups, which may be the largest."""
    pairs = [
        (figure, group, group.reference)
        for figure in _TESTS
        for group in groups
        if group.reference and group.reference is not group
        if figure in group.figures and figure in group.reference.figures
    ]
    critical_z = NormalDist().inv_cdf(1 - _FALSE_CONCERN_CHANCE / 2 / max(len(pairs), 1))
    for figure, group, reference in pairs:
        if not _has_gap(figure, group, reference, critical_z):
            continue
        if _is_worse(figure, group, reference):
            group.concerns[figure] = _describe_gap(figure, group, reference)
            continue
        # It beats the largest group, so others may trail it just as far.
        for other in groups:
            is_rival = other.reference is reference and figure in other.figures
            if is_rival and _has_gap(figure, other, group, critical_z) and _is_worse(figure, other, group):
                other.concerns.setdefault(figure, _describe_gap(figure, other, group))


def _is_worse(figure: str, group: _MeasuredGroup, other: _MeasuredGroup) -> bool:
    if figure == "observed_expected":
        return abs(log(group[figure])) > abs(log(other[figure]))
    return group[figure] < other[figure]


def _has_gap(figure: str, group: _MeasuredGroup, reference: _MeasuredGroup, critical_z: float) -> bool:
    """Return whether two groups differ in a figure by enough to matter, and by more than chance explains."""
    test = _TESTS[figure]
    low, high = sorted((group[figure], reference[figure]))
    if figure == "observed_expected" and not low > 0:
        return False
    gap = high - low
    if test.is_ratio:
        gap = np.inf if low <= 0 < high else log(divide(high, low))
    if not gap >= test.least_gap:  # which is so for NaN too
        return False
    # A small group's resamples vary too little when it happens to be near 0 or 1. So its variance is taken to be at
    # least what the other group's implies for its size, as it would be if they were alike.
    differences = group.figures[figure] - reference.figures[figure]
    variance = np.nanvar(differences[1:])
    for larger, smaller in ((group, reference), (reference, group)):
        if larger[test.evidence] >= smaller[test.evidence]:
            size_ratio = divide(larger[test.evidence], smaller[test.evidence])
            variance = max(variance, np.nanvar(larger.figures[figure][1:]) * (1 + size_ratio))
    return bool(high - low > critical_z * np.sqrt(variance))


def _describe_gap(figure: str, worse: _MeasuredGroup, better: _MeasuredGroup) -> str:
    """Return a sentence on one figure, for the group in which it is worse."""
    value = worse[figure]
    other = better[figure]
    is_rarer = worse["rate"] < 0.8 * better["rate"]
    rarity = " The outcome is rarer here, which may explain it." if is_rarer else ""
    match figure:
        case "observed_expected":
            return (
                f"Risks are too {'low' if value > 1 else 'high'}: {value:.2f} outcomes for each one predicted, "
                f"against {other:.2f} for {better.name}."
            )
        case "auc":
            return f"Patients are ranked less well: AUC {value:.2f}, against {other:.2f} for {better.name}."
        case "coverage":
            return f"A risk is given less often: {value:.0%} of the time, against {other:.0%} for {better.name}."
        case "sensitivity":
            return f"Fewer cases are caught: {value:.0%}, against {other:.0%} for {better.name}.{rarity}"
    return f"Fewer alerts are true: {value:.0%}, against {other:.0%} for {better.name}.{rarity}"


def _build_row(group: _MeasuredGroup, moments: JudgedMoments, threshold: float, threshold_basis: str) -> GroupFigures:
    fields: dict[str, Any] = {}
    if group.figures and not group.hides_counts:
        fields |= {"patients": group.patient_count, "episodes": int(group["episodes"]), "cases": int(group["cases"])}
    reference = group.reference
    for name, count_name in _COUNT_BY_FIGURE.items():
        if name in group.figures:
            fields[name] = estimate_share(group.figures[name], group[count_name] if count_name else 0)
            if reference and reference is not group and name in reference.figures and group[name] > 0:
                with np.errstate(divide="ignore", invalid="ignore"):
                    fields[f"{name}_ratio"] = estimate(group.figures[name] / reference.figures[name])
    return GroupFigures(
        outcome=moments.outcome,
        horizon=format_horizon(moments.horizon),
        window=format_horizon(moments.policy.window),
        every_slice=moments.every_slice,
        threshold=threshold,
        threshold_basis=threshold_basis,
        attribute=group.attribute,
        group=group.name,
        is_largest=reference is group,
        size=group.size,
        concerns=dict(group.concerns),
        **fields,
    )
