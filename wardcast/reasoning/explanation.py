"""Why a patient's risk is what it is, and what has changed it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import floor
from typing import cast

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes import Network
from wardcast.bayes.evidence import encode_evidence
from wardcast.bayes.explanation import (
    SURPRISE_LOG_RATIO,
    FindingChange,
    describe_contributions,
    format_percent,
    join_phrases,
    log_odds,
    opposes_net_effect,
)
from wardcast.bayes.graphs.influence_paths import InfluencePath, InfluencePathFinder, arc_strength
from wardcast.evaluation.logistic import expit
from wardcast.features.discretisation import MISSING
from wardcast.features.outages import format_outage_caution
from wardcast.predictors.forecast import FeatureBatch, WeightedNaiveBayes
from wardcast.reasoning.subject import Subject
from wardcast.records.times import format_duration
from wardcast.versions.model import Model


@dataclass(frozen=True)
class FindingContribution:
    node: str
    state: str
    log_odds: float  # what it adds to the horizon's, given the other findings
    without: float  # the risk if it is left out


@dataclass(frozen=True)
class VariableContribution:
    """One clinical variable, with all its findings left out together."""

    name: str
    log_odds: float
    without: float
    conflicts: bool
    findings: list[FindingContribution]
    paths: list[InfluencePath]
    text: str = ""  # its name, with its strongest finding


@dataclass(frozen=True)
class LogOddsBreakdown:
    """A weighted interval's log odds are its intercept plus its terms."""

    interval: str
    log_odds: float
    intercept: float
    terms: dict[str, float]


@dataclass(frozen=True)
class RiskExplanation:
    outcome: str
    horizon: str
    probability: float
    baseline: float  # the risk with no findings
    contributions: list[VariableContribution]  # the largest first
    sums: list[LogOddsBreakdown]  # empty for an exact read-out
    conflicting: bool
    summary: str


def explain(subject: Subject) -> RiskExplanation:
    subject.check_predictable()
    groups = defaultdict[str, list[str]](list)
    for node in (seen := [node for node in subject.finding_nodes if node in subject.evidence]):
        groups[subject.variable_of(node)].append(node)
    left_out: list[Sequence[str]] = [[], seen, *groups.values(), *([node] for node in seen)]
    if subject.is_weighted:
        risks, less_parts, sums = _weighted(subject, groups, left_out)
    else:
        risks, sums = (less_parts := _exact(subject, left_out)), []
    odds = log_odds(less_parts)
    shifts, without, routes = (odds[0] - odds).tolist(), risks.tolist(), _routes(subject, seen)
    rows = enumerate(seen, start=2 + len(groups))
    findings = {
        node: FindingContribution(node, subject.describe_state(node) or "", shifts[i], without[i]) for i, node in rows
    }
    found = [
        VariableContribution(
            name,
            shifts[i],
            without[i],
            opposes_net_effect(shifts[i], shifts[1]),
            sorted((findings[node] for node in nodes), key=lambda one: -one.log_odds * np.sign(shifts[i])),
            [path for node in nodes for path in routes[node]],
        )
        for i, (name, nodes) in enumerate(groups.items(), start=2)
    ]
    found = [replace(one, text=_phrase(subject, one)) for one in sorted(found, key=lambda one: -abs(one.log_odds))]
    surprising = not subject.is_weighted and _conflict(subject, seen) > SURPRISE_LOG_RATIO
    # "Raised by chemotherapy" reads as an effect, which only a causal model may claim.
    treatments = [] if subject.model.spec.causal else [one for one in found if _is_treatment(subject.model, one)]
    summary = (
        f"The risk of {subject.outcome} within {subject.horizon} is {format_percent(without[0])}, "
        f"against {format_percent(without[1])} with no findings."
        + describe_contributions([(one.text, one) for one in found if one not in treatments], surprising=surprising)
        + _treatments_counted(treatments)
    )
    if subject.withheld_variables:
        summary += f" {format_outage_caution(subject.withheld_variables)}"
    conflicting = surprising or any(one.conflicts for one in found if one not in treatments)
    found = [
        replace(one, text=f"{one.text}: who gets it, not its effect") if one in treatments else one for one in found
    ]
    return RiskExplanation(subject.outcome, subject.horizon, without[0], without[1], found, sums, conflicting, summary)


def _is_treatment(model: Model, reason: VariableContribution) -> bool:
    variables = (name for finding in reason.findings for name in model.spec.nodes[finding.node].variables)
    return any(model.spec.variables[name].treatment for name in variables)


def _treatments_counted(treatments: Sequence[VariableContribution]) -> str:
    """Return a sentence that names the treatments in a risk, with no direction; or nothing if there are none."""
    if not treatments:
        return ""
    named = join_phrases([treatment.text for treatment in treatments])
    return f" It also counts {named}, as a sign of who gets such treatment and not as its effect."


def _exact(subject: Subject, left_out: Sequence[Sequence[str]]) -> Floats:
    return subject.predict_risks(subject.build_feature_batch([dict.fromkeys(nodes, UNOBSERVED) for nodes in left_out]))


def _weighted(
    subject: Subject, groups: dict[str, list[str]], left_out: Sequence[Sequence[str]]
) -> tuple[Floats, Floats, list[LogOddsBreakdown]]:
    """Return the risks with findings left out, and with only their parts dropped. Contexts make the two differ."""
    structure = subject.readouts[0].interval.structure
    dropped, survival, sums = np.zeros((len(left_out), len(structure.nodes))), np.ones((2, len(left_out))), []
    dropped[
        [i for i, nodes in enumerate(left_out) for _ in nodes], [structure.index(n) for own in left_out for n in own]
    ] = 1
    for readout in cast(list[WeightedNaiveBayes], subject.readouts):
        pieces = readout.terms.pieces(subject.findings, readout.weights.mean)
        terms, kept = pieces.parts(), pieces.keeping(1 - dropped)
        total, parts = terms.sum(), dropped @ terms
        survival *= 1 - expit(np.array([kept, total - parts]))
        named = dict(zip(groups, parts[2:].tolist(), strict=False))
        sums.append(LogOddsBreakdown(readout.interval.name, float(total), float(terms[0]), named))
    return 1 - survival[0], 1 - survival[1], sums


def _routes(subject: Subject, seen: Sequence[str]) -> dict[str, list[InfluencePath]]:
    network = subject.readouts[0].network
    if subject.is_weighted:
        return _arcs(network)
    index = network.structure.index
    hard = {index(name) for name in network.structure.names if isinstance(subject.evidence.get(name), str)}
    soft, names = set(map(index, seen)) - hard, network.structure.names
    if not (parents := subject.readouts[0].interval.sparse_parents):
        routes = InfluencePathFinder(network, 0, hard, soft)
        return {node: routes.strongest(index(node)) for node in seen}
    # A wide table is never written out, so an arc's strength is how far its parent can move this patient's risk.
    found: dict[str, list[InfluencePath]] = {node: [] for node in seen}
    for parent in (parent for parent in parents if names[parent] in subject.finding_nodes):
        edits = [{names[parent]: state} for state in range(network.structure.sizes[parent])]
        last = InfluencePath(
            [names[parent], names[0]],
            (names[parent], names[0]),
            float(np.ptp(subject.predict_risks(subject.build_feature_batch(edits)))),
        )
        found.get(names[parent], []).append(last)
        for node in seen if parent not in hard else ():
            for path in InfluencePathFinder(network, parent, hard, soft).strongest(index(node), 1):
                weakest = min(path, last, key=lambda one: one.strength)
                found[node].append(replace(weakest, nodes=[*path.nodes, names[0]]))
    return {node: sorted(own, key=lambda path: -path.strength)[:3] for node, own in found.items()}


@lru_cache(maxsize=16)
def _arcs(network: Network) -> dict[str, list[InfluencePath]]:
    """A weighted read-out uses only the arcs from its outcome."""
    outcome, *names = network.structure.names
    children = network.structure.children[0]
    return {
        name: [InfluencePath([name, outcome], (outcome, name), arc_strength(network, 0, i))] if i in children else []
        for i, name in enumerate(names, start=1)
    }


def _conflict(subject: Subject, seen: Sequence[str]) -> float:
    network, evidence = subject.readouts[0].network, {node: subject.evidence[node] for node in seen}
    logs = network.run(
        [], *encode_evidence(network.structure, [evidence, *({n: s} for n, s in evidence.items())])
    ).log_evidence
    return float(logs[1:].sum() - logs[0])


def _phrase(subject: Subject, reason: VariableContribution) -> str:
    """Name a variable by its strongest finding."""
    return f"{reason.name.replace('_', ' ')} ({_said(subject.model, reason.findings[0])})"


def _said(model: Model, finding: FindingContribution) -> str:
    node, state = model.spec.nodes[finding.node], finding.state
    window = format_duration(node.over or 0)
    if state == MISSING:
        return "no earlier value" if node.change else f"none in {window}" if node.over else "not recorded"
    if node.kind in ("count", "since", "elapsed") and not node.states:
        cuts, number = model.discretiser.cuts[finding.node], model.discretiser.states[finding.node].index(state)
        ends = [floor(cuts[number - 1]) + 1 if number else 0, *map(floor, cuts[number : number + 1])]
        if node.since and ends == [0, 0]:
            return "just measured"
        told = [str(end) if node.count else format_duration(end * model.layout.step) if end else "0" for end in ends]
        state = " to ".join(dict.fromkeys(told)) + " or more" * (len(ends) == 1)
    elif node.cuts and not node.states:
        state = re.sub(r"\d+\.\d{3,}", lambda found: f"{float(found[0]):.4g}", state.replace("..", " to "))
    return {
        "count": f"measurements in {window}: {state}",
        "since": f"measured {state} ago",
        "change": f"change {state}",
        "trend": f"{state} from its {window} mean",
    }.get(node.kind, f"{window} {node.kind} {state}" if node.over else state)


def changes(subject: Subject, earlier: Subject) -> list[FindingChange]:
    """Say what each variable that differs adds now, against its having stayed as it was."""
    differing = defaultdict[str, list[str]](list)
    for node in subject.finding_nodes:
        if subject.evidence.get(node) != earlier.evidence.get(node):
            differing[subject.variable_of(node)].append(node)
    edits = [{node: earlier.findings[subject.node_columns[node]] for node in nodes} for nodes in differing.values()]
    findings, elapsed, soft = subject.build_feature_batch([{}, *edits])
    was = [
        {},
        *({node: earlier.soft_evidence[node] for node in edit if node in earlier.soft_evidence} for edit in edits),
    ]
    odds = log_odds(
        subject.predict_risks(FeatureBatch(findings, elapsed, [{**a, **b} for a, b in zip(soft, was, strict=True)]))
    )
    found = []
    for row, (name, nodes) in enumerate(differing.items(), start=1):
        before, after = (
            {node: state for node in nodes if (state := side.describe_state(node))} for side in (earlier, subject)
        )
        found.append(FindingChange(name, before, after, float(odds[0] - odds[row])))
    return sorted(found, key=lambda one: -abs(one.log_odds))
