"""Works out what each variable and finding does to a risk, in the figures that an explanation gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isnan

import numpy as np

from wardcast.bayes.explanation import opposes_net_effect
from wardcast.bayes.graphs.influence_paths import InfluencePath
from wardcast.log_odds import logit
from wardcast.reasoning.attribution import predict_mixed_risks
from wardcast.reasoning.details.hidden_states import (
    EARLIER_COURSE,
    list_carried_nodes,
    phrase_earlier_course,
    without_history,
)
from wardcast.reasoning.details.share_groups import NodeShare, ShareGroup
from wardcast.reasoning.node_roles import ContributionKind
from wardcast.reasoning.references import ReferenceStep
from wardcast.reasoning.subject import Subject

_NEGLIGIBLE_LOG_ODDS = 1e-9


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


def predict_risks_without(
    subject: Subject, groups: Sequence[ShareGroup], steps: Sequence[ReferenceStep]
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


def build_contribution(
    group: ShareGroup,
    risks_without: Mapping[tuple[str, ...], float],
    paths: Mapping[str, list[InfluencePath]],
    net_effect: float,
) -> VariableContribution:
    """Return a group's figures. `net_effect` is the sum of the log odds of the patient's own state."""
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


def build_earlier_course(subject: Subject, reference: Subject) -> VariableContribution | None:
    """Return what earlier time steps' findings add through hidden nodes, if anything, as the step to the baseline."""
    if subject.history is None or not list_carried_nodes(subject):
        return None
    patients = (reference, without_history(reference), without_history(subject))
    risks = np.concatenate([predict_mixed_risks(patient, patient, [[]]) for patient in patients])
    with_course, without_course, _ = logit(risks).tolist()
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


def _build_finding(share: NodeShare, risk_without: float) -> FindingContribution:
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
