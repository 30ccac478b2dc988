"""Explains why a patient's risk is what it is, and what has changed it.

A *finding* is the state of one node (a model feature), and one clinical variable may have several nodes. A finding's
contribution is how far the log odds move when it is left out. If the predictor's log odds are a sum of terms, those
terms are taken off instead. They add up exactly within each *interval*, the stretch between two horizons.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes.explanation import (
    SURPRISE_LOG_RATIO,
    FindingChange,
    describe_contributions,
    format_percent,
    join_phrases,
    log_odds,
    opposes_net_effect,
)
from wardcast.bayes.graphs.influence_paths import InfluencePath
from wardcast.evaluation.logistic import expit
from wardcast.features.outages import format_outage_caution
from wardcast.predictors.abilities import AdditiveLogOdds, Explainable
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.wording import phrase_finding
from wardcast.versions.model import Model

_NodeSet = tuple[str, ...]


@dataclass(frozen=True)
class FindingContribution:
    """What one node's finding does to the risk."""

    node: str
    state: str
    log_odds: float  # what it adds to the log odds at the horizon, given the other findings
    without: float  # the risk if it is left out


@dataclass(frozen=True)
class VariableContribution:
    """What one clinical variable does to the risk, with all its findings left out together."""

    name: str
    log_odds: float
    without: float
    conflicts: bool  # it pulls clearly against the net effect of all the findings
    findings: list[FindingContribution]  # the strongest first
    paths: list[InfluencePath]  # the chains of arcs by which its nodes bear on the outcome
    text: str = ""  # its name, with its strongest finding


@dataclass(frozen=True)
class LogOddsBreakdown:
    """One interval's log odds, which are its intercept plus a term for each variable."""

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
    baseline: float  # the risk with every finding left out, not this patient's earlier risk
    contributions: list[VariableContribution]  # the largest first
    sums: list[LogOddsBreakdown]  # empty unless the predictor's log odds are a sum
    conflicting: bool  # the findings disagree, or are unlikely together
    summary: str


class _Omission(NamedTuple):
    """The effect of leaving some findings out."""

    risk: float  # without them
    contribution: float  # what they add to the log odds


def explain(subject: Subject) -> RiskExplanation:
    """Return what each of a patient's variables and findings does to their risk, with a summary in words."""
    subject.check_predictable()
    observed = tuple(node for node in subject.finding_nodes if node in subject.evidence)
    nodes_by_variable = _group_by_variable(subject, observed)
    node_sets = [(), observed, *nodes_by_variable.values(), *((node,) for node in observed)]
    omissions, sums = _leave_out(subject, node_sets, nodes_by_variable)

    paths: Mapping[str, list[InfluencePath]] = {}
    is_surprising = False
    if isinstance(subject.predictor, Explainable):
        paths = subject.predictor.trace_paths(subject, observed)
        conflict = subject.predictor.measure_conflict({node: subject.evidence[node] for node in observed})
        is_surprising = conflict > SURPRISE_LOG_RATIO
    net_effect = omissions[observed].contribution
    contributions = [
        _build_contribution(subject, variable, nodes, omissions, paths, net_effect)
        for variable, nodes in nodes_by_variable.items()
    ]
    contributions.sort(key=lambda contribution: -abs(contribution.log_odds))

    # "Raised by chemotherapy" reads as an effect, which only a causal model may claim.
    model = subject.model
    treatments = [] if model.spec.causal else [item for item in contributions if _is_treatment(model, item)]
    reasons = [item for item in contributions if item not in treatments]
    risk = omissions[()].risk
    baseline = omissions[observed].risk
    summary = (
        f"The risk of {subject.outcome} within {subject.horizon} is {format_percent(risk)}, "
        f"against {format_percent(baseline)} with no findings."
        + describe_contributions([(reason.text, reason) for reason in reasons], surprising=is_surprising)
        + _describe_treatments(treatments)
    )
    if subject.withheld_variables:
        summary += f" {format_outage_caution(subject.withheld_variables)}"
    return RiskExplanation(
        outcome=subject.outcome,
        horizon=subject.horizon,
        probability=risk,
        baseline=baseline,
        contributions=[
            replace(item, text=f"{item.text}: who gets it, not its effect") if item in treatments else item
            for item in contributions
        ],
        sums=sums,
        conflicting=is_surprising or any(reason.conflicts for reason in reasons),
        summary=summary,
    )


def changes(subject: Subject, earlier: Subject) -> list[FindingChange]:
    """Return what each variable that has changed adds to the log odds, against its having stayed as it was."""
    changed_nodes = [node for node in subject.finding_nodes if subject.evidence.get(node) != earlier.evidence.get(node)]
    nodes_by_variable = _group_by_variable(subject, changed_nodes)

    # Row 0 is the patient now. Each later row puts one variable back as it was.
    features = subject.build_feature_batch([{}] * (1 + len(nodes_by_variable)))
    earlier_features = earlier.build_feature_batch()
    soft_evidence = [subject.soft_evidence]
    for row, nodes in enumerate(nodes_by_variable.values(), start=1):
        columns = [subject.node_columns[node] for node in nodes]
        features.findings[row, columns] = earlier_features.findings[0, columns]
        features.values[row, columns] = earlier_features.values[0, columns]
        kept = {node: likelihoods for node, likelihoods in subject.soft_evidence.items() if node not in nodes}
        restored = {node: earlier.soft_evidence[node] for node in nodes if node in earlier.soft_evidence}
        soft_evidence.append(kept | restored)
    odds = log_odds(subject.predict_risks(replace(features, soft_evidence=soft_evidence)))

    finding_changes = [
        FindingChange(
            variable, _describe_states(earlier, nodes), _describe_states(subject, nodes), float(odds[0] - odds[row])
        )
        for row, (variable, nodes) in enumerate(nodes_by_variable.items(), start=1)
    ]
    return sorted(finding_changes, key=lambda change: -abs(change.log_odds))


def _group_by_variable(subject: Subject, nodes: Sequence[str]) -> dict[str, _NodeSet]:
    nodes_by_variable = defaultdict[str, _NodeSet](tuple)
    for node in nodes:
        nodes_by_variable[subject.variable_of(node)] += (node,)
    return dict(nodes_by_variable)


def _describe_states(subject: Subject, nodes: Sequence[str]) -> dict[str, str]:
    return {node: state for node in nodes if (state := subject.describe_state(node))}


def _leave_out(
    subject: Subject, node_sets: Sequence[_NodeSet], nodes_by_variable: Mapping[str, _NodeSet]
) -> tuple[dict[_NodeSet, _Omission], list[LogOddsBreakdown]]:
    """Return the effect of leaving out each set of nodes, of which the first is empty, and any breakdowns."""
    if isinstance(subject.predictor, AdditiveLogOdds):
        risks, risks_less_terms, sums = _leave_out_terms(subject, node_sets, nodes_by_variable)
    else:
        variants = [dict.fromkeys(nodes, UNOBSERVED) for nodes in node_sets]
        risks = risks_less_terms = subject.predict_risks(subject.build_feature_batch(variants))
        sums = []
    odds = log_odds(risks_less_terms)
    omissions = map(_Omission, risks.tolist(), (odds[0] - odds).tolist())
    return dict(zip(node_sets, omissions, strict=True)), sums


def _leave_out_terms(
    subject: Subject, node_sets: Sequence[_NodeSet], nodes_by_variable: Mapping[str, _NodeSet]
) -> tuple[Floats, Floats, list[LogOddsBreakdown]]:
    """Return the risk with each set of nodes left out, the risk with only their own terms taken off, and the sums.

    The two risks differ where nodes interact: leaving a node out also removes its partner's half of an interaction.
    """
    structure = subject.predictor.interval.structure
    is_left_out = np.zeros((len(node_sets), len(structure.nodes)))
    for row, nodes in enumerate(node_sets):
        is_left_out[row, [structure.index(node) for node in nodes]] = 1
    row_of_set = {nodes: row for row, nodes in enumerate(node_sets)}

    survival = np.ones(len(node_sets))
    survival_less_terms = np.ones(len(node_sets))
    sums = []
    for forecast in subject.forecasts:
        assert isinstance(forecast.predictor, AdditiveLogOdds)  # as the outcome's first predictor is
        terms = forecast.predictor.split_log_odds(subject.findings)
        node_terms = terms.shapley_values()
        total = node_terms.sum()
        set_terms = is_left_out @ node_terms
        survival *= 1 - expit(terms.log_odds_with(1 - is_left_out))
        survival_less_terms *= 1 - expit(total - set_terms)
        variable_terms = {
            variable: float(set_terms[row_of_set[nodes]]) for variable, nodes in nodes_by_variable.items()
        }
        sums.append(LogOddsBreakdown(forecast.interval.name, float(total), float(node_terms[0]), variable_terms))
    return 1 - survival, 1 - survival_less_terms, sums


def _build_contribution(
    subject: Subject,
    variable: str,
    nodes: _NodeSet,
    omissions: Mapping[_NodeSet, _Omission],
    paths: Mapping[str, list[InfluencePath]],
    net_effect: float,
) -> VariableContribution:
    omission = omissions[nodes]
    findings = [
        FindingContribution(
            node, subject.describe_state(node) or "", omissions[node,].contribution, omissions[node,].risk
        )
        for node in nodes
    ]
    findings.sort(key=lambda finding: -finding.log_odds * np.sign(omission.contribution))
    strongest = phrase_finding(subject.model, findings[0].node, findings[0].state)
    return VariableContribution(
        name=variable,
        log_odds=omission.contribution,
        without=omission.risk,
        conflicts=opposes_net_effect(omission.contribution, net_effect),
        findings=findings,
        paths=[path for node in nodes for path in paths.get(node, ())],
        text=f"{variable.replace('_', ' ')} ({strongest})",
    )


def _is_treatment(model: Model, contribution: VariableContribution) -> bool:
    variables = (name for finding in contribution.findings for name in model.spec.nodes[finding.node].variables)
    return any(model.spec.variables[name].treatment for name in variables)


def _describe_treatments(treatments: Sequence[VariableContribution]) -> str:
    """Return a sentence that names the treatments in a risk, with no direction; or nothing if there are none."""
    if not treatments:
        return ""
    names = join_phrases([treatment.text for treatment in treatments])
    return f" It also counts {names}, as a sign of who gets such treatment and not as its effect."
