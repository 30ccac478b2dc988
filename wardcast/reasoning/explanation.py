"""Explains why a patient's risk is what it is, and what has changed it.

A *finding* is the state of one node (a model feature), and one clinical variable may have several nodes. The risk is
compared with that of a reference, which `references.py` chooses, and `attribution.py` shares out the difference. So the
contributions add up, from the log odds of the `baseline` to those of the risk. Each is of one `kind`: the patient's own
state, or their pattern of care, such as which tests were ordered. An *interval* is the stretch between two horizons.

In `details/`, `share_groups.py` groups the nodes' shares by variable, `contributions.py` gives each group's figures,
and `summary.py` words them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import log

from wardcast.bayes.explanation import NOTABLE_LOG_ODDS, SURPRISE_LOG_RATIO, format_percent
from wardcast.bayes.graphs.influence_paths import InfluencePath
from wardcast.features.outages import format_outage_caution
from wardcast.predictors.abilities import Explainable
from wardcast.predictors.recent_risks import reuse_risks
from wardcast.reasoning.attribution import list_additive_predictors, predict_mixed_risks
from wardcast.reasoning.details.contributions import (
    VariableContribution,
    build_contribution,
    build_earlier_course,
    predict_risks_without,
)
from wardcast.reasoning.details.hidden_states import HiddenStateEffect, describe_hidden_states, without_history
from wardcast.reasoning.details.recent_changes import changes
from wardcast.reasoning.details.share_groups import ShareGroup, group_shares
from wardcast.reasoning.details.summary import describe_baseline, describe_reasons
from wardcast.reasoning.node_roles import ContributionKind
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.wording import NOT_AN_EFFECT, NOT_REASSURANCE
from wardcast.records.horizons import describe_horizon
from wardcast.spec.display import name_outcome

__all__ = ["RiskExplanation", "changes", "explain", "list_main_reasons"]

_MAIN_CARE_LOG_ODDS = log(1.5)
"""The pattern of care is among the main reasons only if, as a whole, it adds this much."""


@dataclass(frozen=True)
class LogOddsBreakdown:
    """One interval's log odds, which are the reference's, as `intercept`, plus a term for each contribution."""

    interval: str
    log_odds: float
    intercept: float
    terms: dict[str, float]


@dataclass(frozen=True)
class RiskExplanation:
    """Why a risk is what it is."""

    outcome: str
    horizon: str
    probability: float
    baseline: float  # the reference's risk, not this patient's earlier risk
    contributions: list[VariableContribution]  # the patient's own state and then their care, each the largest first
    totals: dict[ContributionKind, float]  # the sum of each kind's log odds
    sums: list[LogOddsBreakdown]  # empty unless the predictor's log odds are a sum
    conflicting: bool  # the findings disagree, or are unlikely together
    summary: str
    hidden_states: list[HiddenStateEffect] = field(default_factory=list)  # one for each hidden parent of the outcome


@reuse_risks()
def explain(subject: Subject) -> RiskExplanation:
    """Return what each of a patient's variables and findings does to their risk, with a summary in words."""
    groups, steps = group_shares(subject)
    reference = steps[-1].reference
    risk, baseline = predict_mixed_risks(subject, reference, [[], subject.finding_nodes]).tolist()
    risks_without = predict_risks_without(subject, groups, steps)
    totals: dict[ContributionKind, float] = {"patient": 0.0, "care": 0.0}
    for group in groups:
        totals[group.kind] += group.log_odds

    paths: Mapping[str, list[InfluencePath]] = {}
    is_surprising = False
    if isinstance(subject.predictor, Explainable):
        observed = [node for node in subject.finding_nodes if node in subject.evidence]
        paths = subject.predictor.trace_paths(subject, observed)
        conflict = subject.predictor.measure_conflict({node: subject.evidence[node] for node in observed})
        is_surprising = conflict > SURPRISE_LOG_RATIO
    course = build_earlier_course(subject, reference)
    if course:
        totals["patient"] += course.log_odds
        [baseline] = predict_mixed_risks(without_history(reference), reference, [[]]).tolist()
    contributions = [build_contribution(group, risks_without, paths, totals["patient"]) for group in groups]

    outcome = name_outcome(subject.model.spec, subject.outcome)
    summary = (
        f"The risk of {outcome} {describe_horizon(subject.horizon)} is {format_percent(risk)}, "
        f"against {describe_baseline(subject, groups, steps, baseline)}."
        + describe_reasons(subject, groups, contributions, course, is_surprising=is_surprising)
    )
    hidden_states = describe_hidden_states(subject)
    summary += "".join(f" {effect.text}" for effect in hidden_states)
    if caution := subject.describe_caution():
        summary += f" {caution}"
    if subject.withheld_variables:
        summary += f" {format_outage_caution(subject.model.spec, subject.withheld_variables)}"
    shown = [
        replace(contribution, text=contribution.text + _choose_caveat(subject, group))
        for group, contribution in zip(groups, contributions, strict=True)
    ]
    shown += [course] if course else []
    return RiskExplanation(
        outcome=subject.outcome,
        horizon=subject.horizon,
        probability=risk,
        baseline=baseline,
        contributions=sorted(shown, key=lambda part: (part.kind == "care", -abs(part.log_odds))),
        totals=totals,
        sums=_break_down_intervals(subject, reference, groups),
        conflicting=is_surprising or any(contribution.conflicts for contribution in contributions),
        summary=summary,
        hidden_states=hidden_states,
    )


@reuse_risks()
def list_main_reasons(subject: Subject, limit: int) -> list[str]:
    """Return up to `limit` phrases for what raises a risk most. The pattern of care is one phrase, and comes last."""
    groups, steps = group_shares(subject)
    raising = [group for group in groups if group.kind == "patient" and group.log_odds >= NOTABLE_LOG_ODDS]
    named: list[ShareGroup | VariableContribution] = [group for group in raising if group.is_worth_naming]
    course = build_earlier_course(subject, steps[-1].reference)
    if course and course.log_odds >= NOTABLE_LOG_ODDS:
        named.append(course)
    reasons = [reason.text for reason in sorted(named, key=lambda reason: -reason.log_odds)]
    care_log_odds = sum(group.log_odds for group in groups if group.kind == "care" and not group.is_treatment)
    if care_log_odds >= _MAIN_CARE_LOG_ODDS:
        reasons.append("Pattern of care")
    return reasons[:limit]


def _break_down_intervals(subject: Subject, reference: Subject, groups: Sequence[ShareGroup]) -> list[LogOddsBreakdown]:
    breakdowns = []
    for number, predictor in enumerate(list_additive_predictors(subject)):
        [total] = predictor.compute_log_odds(subject.findings[None]).tolist()
        [intercept] = predictor.compute_log_odds(reference.findings[None]).tolist()
        terms = {group.name: float(sum(share.interval_log_odds[number] for share in group.shares)) for group in groups}
        breakdowns.append(LogOddsBreakdown(subject.forecasts[number].interval.name, total, intercept, terms))
    return breakdowns


def _choose_caveat(subject: Subject, group: ShareGroup) -> str:
    """Return the words that must follow a contribution's text if it could be misread, and otherwise nothing."""
    if group.is_treatment and not subject.model.spec.causal:
        return NOT_AN_EFFECT
    return NOT_REASSURANCE if group.lowers_though_abnormal else ""
