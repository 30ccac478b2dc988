"""Explains why a patient's risk is what it is, and what has changed it.

A *finding* is the state of one node (a model feature), and one clinical variable may have several nodes. The risk is
compared with that of a reference, which `references.py` chooses, and `attribution.py` shares out the difference. So the
contributions add up, from the log odds of the `baseline` to those of the risk. Each is of one `kind`: the patient's own
state, or their pattern of care, such as which tests were ordered. An *interval* is the stretch between two horizons.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import exp, isnan, log

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes.explanation import (
    NOTABLE_LOG_ODDS,
    SURPRISE_LOG_RATIO,
    describe_contributions,
    format_percent,
    log_odds,
    opposes_net_effect,
)
from wardcast.bayes.graphs.influence_paths import InfluencePath
from wardcast.features.outages import format_outage_caution
from wardcast.phrases import join_first_few, join_phrases
from wardcast.predictors.abilities import AdditiveLogOdds, Explainable
from wardcast.reasoning.attribution import attribute_difference, list_additive_predictors, predict_mixed_risks
from wardcast.reasoning.details.hidden_states import (
    EARLIER_COURSE,
    HiddenStateEffect,
    describe_hidden_states,
    list_carried_nodes,
    phrase_earlier_course,
    without_history,
)
from wardcast.reasoning.details.recent_changes import changes
from wardcast.reasoning.node_roles import ContributionKind, NodeReading, find_node_roles, read_nodes
from wardcast.reasoning.references import ReferenceStep, list_reference_steps
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.wording import NOT_AN_EFFECT, NOT_REASSURANCE, NodeWording, find_wordings, format_odds_ratio
from wardcast.records.horizons import describe_horizon
from wardcast.spec.clinical import DIFFERENCE_KINDS, LEVEL_KINDS
from wardcast.spec.display import name_outcome, uncapitalise

__all__ = ["RiskExplanation", "changes", "explain", "list_main_reasons"]

_NEGLIGIBLE_LOG_ODDS = 1e-9
_MAX_NAMED_CARE = 2
_MAX_NAMED_ABNORMAL = 3
_LEAST_NORMAL_REASON = log(1.25)
_LEAST_FIXED_TRAIT_REASON = log(1.5)
_MAIN_CARE_LOG_ODDS = log(1.5)
"""The pattern of care is among the main reasons only if, as a whole, it adds this much."""


@dataclass(frozen=True)
class FindingContribution:
    """What one node's finding does to the risk."""

    node: str
    state: str
    log_odds: float  # its share in the log odds at the horizon
    without: float  # the risk if it alone were as in the reference
    text: str
    value: float | None  # None for a category, for the pattern of care, and if only the state is known
    unit: str | None  # as a clinician writes it
    normal: tuple[float, float] | None


@dataclass(frozen=True)
class VariableContribution:
    """What one clinical variable's values do to the risk, or what its part in the pattern of care does."""

    name: str
    kind: ContributionKind
    display: str  # the variable's name, as a clinician says it
    log_odds: float  # the sum of its findings'
    without: float  # the risk if they alone were as in the reference
    conflicts: bool  # it pulls clearly against the net effect of the patient's state
    findings: list[FindingContribution]  # the strongest first
    paths: list[InfluencePath]  # the chains of arcs by which its nodes bear on the outcome
    text: str  # the most telling of its findings, whose value, unit and normal range follow
    value: float | None
    unit: str | None
    normal: tuple[float, float] | None
    quote: str | None = None  # the sentence of a report that it was read from, which `quotes.py` adds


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


@dataclass(frozen=True, eq=False)
class _NodeShare:
    """One node's part in one step from the patient to their reference."""

    wording: NodeWording
    reading: NodeReading
    kind: ContributionKind
    log_odds: float
    interval_log_odds: Floats
    step: ReferenceStep

    @property
    def name(self) -> str:
        """The node's name."""
        return self.wording.role.name

    @property
    def is_as_reference(self) -> bool:
        """Whether the step leaves the node as the patient has it."""
        state = self.reading.state
        reference = self.step.reference
        if self.name in reference.continuous_values:
            return self.reading.value == reference.continuous_values[self.name]
        return state != UNOBSERVED and state == reference.findings[self.wording.role.column]

    @property
    def is_uncredited(self) -> bool:
        """Whether the reference keeps its state, so that it is not credited with lowering the risk."""
        return self.name in self.step.uncredited

    @cached_property
    def abnormality(self) -> float | None:
        """How far the patient's own value is outside its normal range, or None if it is not known to be."""
        return self.wording.role.measure_abnormality(self.reading) if self.kind == "patient" else None

    @cached_property
    def text(self) -> str:
        """The finding in words. Of a measured value, the pattern of care knows only that there is one."""
        if self.kind == "care" and not self.wording.role.is_care:
            return self.wording.phrase_presence(self.reading)
        return self.wording.phrase(self.reading)


@dataclass(frozen=True, eq=False)
class _ShareGroup:
    """The shares that make one contribution."""

    name: str
    kind: ContributionKind
    log_odds: float
    shares: list[_NodeShare]  # those that pull hardest in the group's own direction first

    @cached_property
    def lead(self) -> _NodeShare:
        """The finding that speaks for the group. An abnormal value comes first, above all the latest one."""

        def rank(share: _NodeShare) -> tuple[bool, bool, bool]:
            role = share.wording.role
            agrees = share.log_odds * self.log_odds >= 0 and not share.is_as_reference
            is_abnormal = self.kind == "patient" and role.may_be_abnormal(share.reading)
            return agrees, is_abnormal, role.is_latest and (is_abnormal or not self.log_odds)

        lead = max(self.shares, key=rank)
        if self.latest and lead.wording.role.kind in LEVEL_KINDS and lead.reading.value == self.latest.reading.value:
            return self.latest  # the highest value in 12 hours, say, is the present one
        return lead

    @cached_property
    def latest(self) -> _NodeShare | None:
        """The share of the variable's latest value, if the group is of the patient's own state and has one."""
        latest_shares = (share for share in self.shares if share.wording.role.kind == "last")
        return next(latest_shares, None) if self.kind == "patient" else None

    @property
    def is_treatment(self) -> bool:
        """Whether it is of a `treatment`."""
        return self.shares[0].wording.role.is_treatment

    @cached_property
    def abnormal(self) -> _NodeShare | None:
        """The share of the latest value if that is abnormal, or else of the most abnormal, if there is any."""
        abnormal_shares = (share for share in self.shares if share.abnormality is not None)
        return max(abnormal_shares, key=lambda share: (share.wording.role.is_latest, share.abnormality), default=None)

    @property
    def lowers_though_abnormal(self) -> bool:
        """Whether it has an abnormal value and lowers the risk, as only a variable with no `worse` direction can."""
        return self.abnormal is not None and self.log_odds <= -NOTABLE_LOG_ODDS

    @property
    def is_abnormal_but_uncounted(self) -> bool:
        """Whether it has an abnormal value that hardly moves the risk. An earlier one that has passed is left out."""
        if self.abnormal is None or self.lowers_though_abnormal:
            return False
        if self.latest and not self.abnormal.wording.role.is_latest:
            return False
        return self.abnormal.is_uncredited or self.log_odds < NOTABLE_LOG_ODDS

    @property
    def is_worth_naming(self) -> bool:
        """Whether it may be given as a reason. An age or a sex, or values that are all normal, must count clearly."""
        if self.lowers_though_abnormal:
            return False
        if self.shares[0].wording.role.is_fixed_trait:
            return abs(self.log_odds) >= _LEAST_FIXED_TRAIT_REASON
        ranged = [share for share in self.shares if share.wording.role.normal]
        is_normal = bool(ranged) and not any(share.wording.role.may_be_abnormal(share.reading) for share in ranged)
        return not (is_normal and 0 < self.log_odds < _LEAST_NORMAL_REASON)

    @cached_property
    def text(self) -> str:
        """The leading finding in words. A trend or a change follows the latest value."""
        lead = self.lead
        if self.latest and lead.wording.role.kind in DIFFERENCE_KINDS:
            return lead.wording.phrase(lead.reading, opening=f"{self.latest.text},")
        return lead.text


def explain(subject: Subject) -> RiskExplanation:
    """Return what each of a patient's variables and findings does to their risk, with a summary in words."""
    groups, steps = _share_out(subject)
    reference = steps[-1].reference
    risk, baseline = predict_mixed_risks(subject, reference, [[], subject.finding_nodes]).tolist()
    risks_without = _predict_risks_without(subject, groups, steps)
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
    course = _build_earlier_course(subject, reference)
    if course:
        totals["patient"] += course.log_odds
        [baseline] = predict_mixed_risks(without_history(reference), reference, [[]]).tolist()
    contributions = [_build_contribution(group, risks_without, paths, totals["patient"]) for group in groups]

    outcome = name_outcome(subject.model.spec, subject.outcome)
    summary = (
        f"The risk of {outcome} {describe_horizon(subject.horizon)} is {format_percent(risk)}, "
        f"against {_describe_baseline(subject, groups, steps, baseline)}."
        + _describe_reasons(subject, groups, contributions, course, is_surprising=is_surprising)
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


def list_main_reasons(subject: Subject, limit: int) -> list[str]:
    """Return up to `limit` phrases for what raises a risk most. The pattern of care is one phrase, and comes last."""
    groups, steps = _share_out(subject)
    raising = [group for group in groups if group.kind == "patient" and group.log_odds >= NOTABLE_LOG_ODDS]
    named: list[_ShareGroup | VariableContribution] = [group for group in raising if group.is_worth_naming]
    course = _build_earlier_course(subject, steps[-1].reference)
    if course and course.log_odds >= NOTABLE_LOG_ODDS:
        named.append(course)
    reasons = [reason.text for reason in sorted(named, key=lambda reason: -reason.log_odds)]
    care_log_odds = sum(group.log_odds for group in groups if group.kind == "care" and not group.is_treatment)
    if care_log_odds >= _MAIN_CARE_LOG_ODDS:
        reasons.append("Pattern of care")
    return reasons[:limit]


def _share_out(subject: Subject) -> tuple[list[_ShareGroup], list[ReferenceStep]]:
    """Return the contributions' shares in the order in which they are shown, and the steps to the reference."""
    subject.check_predictable()
    roles = find_node_roles(subject.model)
    wordings = find_wordings(subject.model)
    readings = read_nodes(subject)
    steps = list_reference_steps(subject, readings)

    shares_by_group = defaultdict[tuple[str, ContributionKind], list[_NodeShare]](list)
    start = subject
    for step in steps:
        attribution = attribute_difference(start, step.reference)
        for node in step.nodes:
            column = roles[node].column
            node_log_odds = float(attribution.at_horizon[column])
            shares_by_group[roles[node].group(step.kind), step.kind].append(
                _NodeShare(
                    wordings[node], readings[node], step.kind, node_log_odds, attribution.by_interval[:, column], step
                )
            )
        start = step.reference

    groups = []
    for (name, kind), shares in shares_by_group.items():
        total = sum(share.log_odds for share in shares)
        shares.sort(key=lambda share: share.log_odds, reverse=total >= 0)
        groups.append(_ShareGroup(name, kind, total, shares))
    return sorted(groups, key=lambda group: (group.kind == "care", -abs(group.log_odds))), steps


def _predict_risks_without(
    subject: Subject, groups: Sequence[_ShareGroup], steps: Sequence[ReferenceStep]
) -> dict[tuple[str, ...], float]:
    """Return the risk with a group as in the reference, by (its name,); and with one of its nodes, by (name, node)."""
    risks: dict[tuple[str, ...], float] = {}
    for step in steps:
        node_sets: dict[tuple[str, ...], list[str]] = {}
        for group in groups:
            if group.shares[0].step is step:  # all of a group's shares are of one step
                node_sets[group.name,] = [share.name for share in group.shares]
                for share in group.shares:
                    node_sets[group.name, share.name] = [share.name]
        if node_sets:
            step_risks = predict_mixed_risks(subject, step.reference, list(node_sets.values()))
            risks.update(zip(node_sets, step_risks.tolist(), strict=True))
    return risks


def _build_contribution(
    group: _ShareGroup,
    risks_without: Mapping[tuple[str, ...], float],
    paths: Mapping[str, list[InfluencePath]],
    net_effect: float,
) -> VariableContribution:
    findings = {share.name: _build_finding(share, risks_without[group.name, share.name]) for share in group.shares}
    lead = group.lead
    return VariableContribution(
        name=group.name,
        kind=group.kind,
        display=lead.wording.display,
        log_odds=group.log_odds,
        without=risks_without[group.name,],
        conflicts=group.kind == "patient" and opposes_net_effect(group.log_odds, net_effect),
        findings=list(findings.values()),
        paths=[path for node in findings for path in paths.get(node, ())],
        text=group.text,
        value=findings[lead.name].value,
        unit=findings[lead.name].unit,
        normal=findings[lead.name].normal,
    )


def _build_earlier_course(subject: Subject, reference: Subject) -> VariableContribution | None:
    """Return what earlier time steps' findings add through hidden nodes, if anything, as the step to the baseline."""
    if subject.history is None or not list_carried_nodes(subject):
        return None
    patients = (reference, without_history(reference), without_history(subject))
    risks = np.concatenate([predict_mixed_risks(patient, patient, [[]]) for patient in patients])
    with_course, without_course, _ = log_odds(risks).tolist()
    if abs(with_course - without_course) < _NEGLIGIBLE_LOG_ODDS:
        return None
    text = phrase_earlier_course(subject)
    return VariableContribution(
        name=EARLIER_COURSE,
        kind="patient",
        display=text,
        log_odds=with_course - without_course,
        without=float(risks[-1]),
        conflicts=False,
        findings=[],
        paths=[],
        text=text,
        value=None,
        unit=None,
        normal=None,
    )


def _build_finding(share: _NodeShare, risk_without: float) -> FindingContribution:
    is_quantity = share.kind == "patient" and share.wording.is_number
    return FindingContribution(
        node=share.name,
        state=share.reading.label or "",
        log_odds=share.log_odds,
        without=risk_without,
        text=share.text,
        value=share.reading.value if is_quantity and not isnan(share.reading.value) else None,
        unit=(share.wording.unit or None) if is_quantity else None,
        normal=share.wording.role.normal if is_quantity else None,
    )


def _break_down_intervals(
    subject: Subject, reference: Subject, groups: Sequence[_ShareGroup]
) -> list[LogOddsBreakdown]:
    breakdowns = []
    for number, predictor in enumerate(list_additive_predictors(subject)):
        [total] = predictor.compute_log_odds(subject.findings[None]).tolist()
        [intercept] = predictor.compute_log_odds(reference.findings[None]).tolist()
        terms = {group.name: float(sum(share.interval_log_odds[number] for share in group.shares)) for group in groups}
        breakdowns.append(LogOddsBreakdown(subject.forecasts[number].interval.name, total, intercept, terms))
    return breakdowns


def _choose_caveat(subject: Subject, group: _ShareGroup) -> str:
    """Return the words that must follow a contribution's text if it could be misread, and otherwise nothing."""
    if group.is_treatment and not subject.model.spec.causal:
        return NOT_AN_EFFECT
    return NOT_REASSURANCE if group.lowers_though_abnormal else ""


def _describe_baseline(
    subject: Subject, groups: Sequence[_ShareGroup], steps: Sequence[ReferenceStep], baseline: float
) -> str:
    percent = format_percent(baseline)
    if isinstance(subject.predictor, AdditiveLogOdds):
        if any(share.is_uncredited for group in groups for share in group.shares):
            return f"{percent} with usual care, and normal values wherever they count"
        return f"{percent} with normal values and usual care"
    return f"a baseline of {percent}" if steps[0].nodes else f"{percent} with no findings"


def _describe_reasons(
    subject: Subject,
    groups: Sequence[_ShareGroup],
    contributions: Sequence[VariableContribution],
    course: VariableContribution | None,
    *,
    is_surprising: bool,
) -> str:
    """Return sentences on the patient's own state, then their care, then their treatments. Each starts with a space."""
    reasons = [course] if course else []
    care = []
    treatments = []
    for group, contribution in zip(groups, contributions, strict=True):
        # "Raised by chemotherapy" reads as an effect, which only a causal model may claim.
        if group.is_treatment and not subject.model.spec.causal:
            treatments.append(uncapitalise(contribution.text))
        elif group.kind == "care" and not group.is_treatment:
            care.append(group)
        elif group.is_worth_naming:
            reasons.append(replace(contribution, name=uncapitalise(contribution.display)))
    reasons.sort(key=lambda reason: -abs(reason.log_odds))
    phrases = [(uncapitalise(reason.text), reason) for reason in reasons]
    sentences = describe_contributions(phrases, surprising=is_surprising)
    sentences += _describe_abnormal_values(groups) + _describe_care(care)
    if treatments:
        names = join_phrases(treatments)
        sentences += f" It also counts {names}, as a sign of who gets such treatment and not as its effect."
    return sentences


def _describe_abnormal_values(groups: Sequence[_ShareGroup]) -> str:
    """Return sentences on the abnormal values that do not raise the risk, so that a low risk does not hide them."""
    sentences = ""
    if uncounted := _phrase_abnormal_values([group for group in groups if group.is_abnormal_but_uncounted]):
        sentences += f" Abnormal, but not counted against the patient by this model: {uncounted}."
    if lowering := _phrase_abnormal_values([group for group in groups if group.lowers_though_abnormal]):
        sentences += (
            f" Abnormal, yet linked to a lower risk by this model: {lowering}. "
            "That is a statistical association, and is not reassurance."
        )
    return sentences


def _phrase_abnormal_values(groups: Sequence[_ShareGroup]) -> str:
    """Return the groups' abnormal values in words, the most abnormal first."""
    shares = [group.abnormal for group in groups if group.abnormal]
    shares.sort(key=lambda share: share.abnormality or 0.0, reverse=True)
    return join_first_few([uncapitalise(share.text) for share in shares], _MAX_NAMED_ABNORMAL)


def _describe_care(groups: Sequence[_ShareGroup]) -> str:
    """Return a sentence on the pattern of care as a whole, or nothing if that hardly matters.

    Tests that were not done are named only together, since no one of them is a reason to a clinician.
    """
    total = sum(group.log_odds for group in groups)
    if abs(total) < NOTABLE_LOG_ODDS:
        return ""
    direction = 1 if total > 0 else -1
    pulls = defaultdict[str, float](float)
    for group in groups:
        lead = group.lead
        is_absent = lead.reading.state == lead.wording.role.absent_state
        phrase = "what was not recorded" if is_absent else uncapitalise(group.text)
        pulls[phrase] += direction * group.log_odds
    notable = sorted((phrase for phrase in pulls if pulls[phrase] >= NOTABLE_LOG_ODDS), key=lambda key: -pulls[key])
    cause = f", most of all through {join_phrases(notable[:_MAX_NAMED_CARE])}" if notable else ""
    verb = "raises" if total > 0 else "lowers"
    return (
        f" Apart from the patient's state, the pattern of care {verb} it (odds {format_odds_ratio(exp(total))}){cause}."
    )
