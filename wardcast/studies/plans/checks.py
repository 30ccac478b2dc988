"""Tests a model of moving findings against a cohort, before its plans of treatment are believed.

The *natural course* is the model's risk if care goes on as it did. It should match the risk that was observed. A
*still* node is one that the model takes never to change within an *episode*, which is a patient's period at risk.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardcast.bayes.uncertainty import beta_interval
from wardcast.errors import WardcastError
from wardcast.evaluation.survival import CENSORED, COMPETING, FollowUp
from wardcast.features.slice_runs import rows_of_runs
from wardcast.model.moving_nodes import describe_unmodelled_moves
from wardcast.phrases import phrase_count
from wardcast.reasoning.plans.results import PlanCurve
from wardcast.records.facts import EFFECTIVE, VARIABLE
from wardcast.records.times import NEVER
from wardcast.studies.cohort import LandmarkCohort
from wardcast.studies.episodes import StudyEpisode
from wardcast.versions.model import Model

_DISAGREEMENT_LEVEL = 0.99
_NEGLIGIBLE_RISK = 0.01
_NEGLIGIBLE_SHARE = 0.02  # of the episodes


@dataclass(frozen=True)
class NaturalCourseCheck:
    """The natural course's risk of an outcome within the time `after`, beside the observed one."""

    outcome: str
    after: str
    natural: float
    observed: float  # the Aalen-Johansen estimate
    observed_interval: tuple[float, float]  # 90%
    agrees: bool  # whether `natural` is within a point of `observed`, or inside its 99% interval


def check_still_nodes(model: Model, members: Sequence[StudyEpisode], now: int) -> None:
    """Raise if a node that the model holds still changes from one value to another in more than a few episodes."""
    runs = [member.closed_slices(model.layout, now) for member in members]
    findings = np.concatenate([group.features.findings for group in model.extractor.extract_in_groups(runs)])
    if faults := describe_unmodelled_moves(model.intervals, findings, [rows.start for _, rows in rows_of_runs(runs)]):
        raise WardcastError(" ".join(faults))


def describe_unlearned_visits(model: Model, members: Sequence[StudyEpisode]) -> list[str]:
    """Return a warning if many episodes are censored early at the very visit that ends a slice.

    Such a slice is never at risk, so its move is not learned. That is a bias if what the visit showed led to leaving.
    """
    layout = model.layout
    spec = model.spec
    ended = [member for member in members if member.episode.end != NEVER]
    if not (ended and any(interval.previous_nodes for interval in model.intervals)):
        return []
    moving_variables = [
        layout.variable_numbers[name] for node in spec.previous_nodes for name in spec.nodes[node].variables
    ]
    longest = max(member.episode.end - member.episode.start for member in ended)
    count = 0
    for _, _, facts, episode in ended:
        length = episode.end - episode.start
        if episode.censored and min(episode.onsets) == NEVER and 0 < length < longest and length % layout.step == 0:
            count += bool(np.isin(facts[facts[:, EFFECTIVE] == episode.end, VARIABLE], moving_variables).any())
    if count <= _NEGLIGIBLE_SHARE * len(members):
        return []
    return [
        f"In {count:,} of {phrase_count(len(members), 'episode')}, "
        "follow-up ends at the last visit, which is then not learned. "
        "If what it showed led patients to leave, the risks are biased. End their follow-up a day after it."
    ]


def compare_with_observed(model: Model, cohort: LandmarkCohort, natural: PlanCurve) -> list[NaturalCourseCheck]:
    """Return a check for each step of the natural course that has a risk, and that anyone was followed through."""
    follow_up = cohort.follow_ups[natural.outcome]
    # The g-formula lets nobody leave but by an outcome, so any other end is a loss to follow-up here too.
    had_no_outcome = np.array([min(member.episode.onsets) == NEVER for member in cohort.members])
    has_left = (follow_up.endings == COMPETING) & (had_no_outcome | (not model.spec.episode.competing))
    follow_up = FollowUp(follow_up.times, np.where(has_left, CENSORED, follow_up.endings), follow_up.event_weight)
    follow_up = follow_up.select(cohort.usable[natural.outcome])
    checks = []
    for step, point in enumerate(natural.points, start=1):
        if point.probability is None or not follow_up.covers_horizon(step * model.layout.step):
            break
        labels, weights = follow_up.labels_and_weights_at(step * model.layout.step)
        observed = float(labels @ weights / weights.sum())
        variance = float((((labels - observed) * weights) ** 2).sum() / weights.sum() ** 2)
        low, high = beta_interval(observed, variance, _DISAGREEMENT_LEVEL)
        agrees = low <= point.probability <= high or abs(point.probability - observed) < _NEGLIGIBLE_RISK
        interval = beta_interval(observed, variance)
        checks.append(NaturalCourseCheck(natural.outcome, point.after, point.probability, observed, interval, agrees))
    return checks


def describe_disagreements(checks: Sequence[NaturalCourseCheck]) -> list[str]:
    """Return a warning for each outcome whose natural course misses what was observed, at its worst step."""
    misses = sorted((check for check in checks if not check.agrees), key=lambda miss: abs(miss.natural - miss.observed))
    return [
        f"The natural course gives {miss.outcome} a risk of {miss.natural:.1%} by {miss.after}, and "
        f"{miss.observed:.1%} was observed. Either the model does not describe these patients, and no plan's risk can "
        "be trusted, or those who were lost to follow-up differed from the rest."
        for miss in {miss.outcome: miss for miss in misses}.values()
    ]
