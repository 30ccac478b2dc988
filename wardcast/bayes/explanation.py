"""Why a posterior is what it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import log
from typing import Protocol

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import Evidence, describe_finding, drop_evidence, encode_evidence, resolve_target
from wardcast.bayes.graphs.influence_paths import InfluencePath, InfluencePathFinder
from wardcast.errors import WardcastError

CONFLICT_LOG_ODDS = log(1.5)
"""Log odds. A finding that pulls this hard against the rest conflicts with them."""
SURPRISE_LOG_RATIO = log(2)
"""Findings conflict, too, if they are this much less likely together than apart."""
_SLIGHT, _NAMED = log(1.05), 3

FindingGroups = Mapping[str, Sequence[str]]
"""Findings that are left out together, by the name to show for them."""


class ContributionLike(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def log_odds(self) -> float: ...
    @property
    def conflicts(self) -> bool: ...


@dataclass(frozen=True)
class Contribution:
    name: str
    findings: dict[str, str]
    log_odds: float  # what it adds, given the other findings
    without: float  # the probability if it is left out
    conflicts: bool
    paths: list[InfluencePath] = field(default_factory=list)


@dataclass(frozen=True)
class FindingChange:
    name: str
    before: dict[str, str]
    after: dict[str, str]
    log_odds: float


@dataclass(frozen=True)
class Explanation:
    target: str
    probability: float
    baseline: float  # the probability with no findings
    contributions: list[Contribution]  # the largest first
    conflict: float | None  # how much less likely the findings are together than apart, as a log (Jensen 1990)
    conflicting: bool
    summary: str


def log_odds(probabilities: Floats) -> Floats:
    """Certainty is cut off at odds of 10¹², so that differences stay finite."""
    clipped = np.clip(probabilities, 1e-12, 1 - 1e-12)
    return np.log(clipped / (1 - clipped))


def opposes_net_effect(own: float, total: float) -> bool:
    return own * total < 0 and abs(own) >= CONFLICT_LOG_ODDS


def _probabilities(network: Network, target: str, cases: Sequence[Evidence]) -> tuple[Floats, Floats]:
    structure, (node, state) = network.structure, resolve_target(network.structure, target)
    if any(structure.names[node] in case for case in cases):
        raise WardcastError(f"{structure.names[node]} is the target, so leave it out of the evidence.")
    result = network.run([node], *encode_evidence(structure, cases))
    return result.marginals[:, structure.state_offsets[node] + state], result.log_evidence


def explain(network: Network, target: str, evidence: Evidence, groups: FindingGroups | None = None) -> Explanation:
    """Explain the posterior of `node=state`, by leaving out each finding in turn (Suermondt 1992).

    >>> from wardcast.bayes import Node, Structure
    >>> structure = Structure([Node("ill", ("no", "yes")), Node("test", ("neg", "pos"), ("ill",))])
    >>> explain(Network(structure, [9, 1, 8, 2, 1, 9]), "ill", {"test": "pos"}).summary
    'The probability of ill=yes is 33%, against 10% with no findings. It is raised by test (pos).'
    """
    structure, (node, state) = network.structure, resolve_target(network.structure, target)
    named = {
        name: own
        for name, nodes in (groups or {n: [n] for n in evidence}).items()
        if (own := [n for n in nodes if n in evidence])
    }
    cases = [
        evidence,
        {},
        *(drop_evidence(evidence, *own) for own in named.values()),
        *({n: s} for n, s in evidence.items()),
    ]
    probabilities, logs = _probabilities(network, target, cases)
    odds, conflict = log_odds(probabilities), float(logs[2 + len(named) :].sum() - logs[0])
    hard = {structure.index(name) for name, own in evidence.items() if isinstance(own, str)}
    routes = InfluencePathFinder(network, node, hard, set(map(structure.index, evidence)) - hard)
    found = [
        Contribution(
            name,
            {own: describe_finding(evidence[own]) for own in nodes},
            float(odds[0] - odds[row]),
            float(probabilities[row]),
            opposes_net_effect(float(odds[0] - odds[row]), float(odds[0] - odds[1])),
            [path for own in nodes for path in routes.strongest(structure.index(own))],
        )
        for row, (name, nodes) in enumerate(named.items(), start=2)
    ]
    found.sort(key=lambda one: -abs(one.log_odds))
    shown, (probability, baseline) = structure.label(node, state), probabilities[:2].tolist()
    phrases = [(f"{one.name} ({', '.join(one.findings.values())})", one) for one in found]
    summary = f"The probability of {shown} is {format_percent(probability)}, against {format_percent(baseline)} with no findings."
    summary += describe_contributions(phrases, surprising=conflict > SURPRISE_LOG_RATIO)
    if abs(odds[0] - odds[1]) >= _SLIGHT and all(abs(one.log_odds) < _SLIGHT for one in found):
        alone = zip(evidence, np.abs(odds[2 + len(named) :] - odds[1]), strict=True)
        enough = [f"{name} ({describe_finding(evidence[name])})" for name, shift in alone if shift >= _SLIGHT]
        summary += f" No one finding is needed: {join_phrases(enough)} each move it alone." * bool(enough)
    conflicting = conflict > SURPRISE_LOG_RATIO or any(one.conflicts for one in found)
    return Explanation(shown, probability, baseline, found, conflict, conflicting, summary)


def changes(
    network: Network, target: str, before: Evidence, after: Evidence, groups: FindingGroups | None = None
) -> list[FindingChange]:
    """Return each finding that differs, with the log odds that undoing it alone would take away."""
    groups = groups or {name: [name] for name in (*before, *after)}
    differing = {
        name: own for name, nodes in groups.items() if (own := [n for n in nodes if before.get(n) != after.get(n)])
    }
    undone = [
        {**drop_evidence(after, *own), **{n: before[n] for n in own if n in before}} for own in differing.values()
    ]
    odds = log_odds(_probabilities(network, target, [after, *undone])[0])
    found = []
    for row, (name, own) in enumerate(differing.items(), start=1):
        old, new = ({node: describe_finding(side[node]) for node in own if node in side} for side in (before, after))
        found.append(FindingChange(name, old, new, float(odds[0] - odds[row])))
    return sorted(found, key=lambda one: -abs(one.log_odds))


def format_percent(probability: float) -> str:
    """Never round to certainty.

    >>> [format_percent(p) for p in (0.00004, 0.0051, 0.333, 0.9993, 1)]
    ['0.004%', '0.51%', '33%', 'over 99%', '100%']
    """
    if 0.99 < probability < 1 - 1e-12:
        return "over 99%"
    return f"{np.format_float_positional(100 * probability, 2, fractional=False, trim='-')}%"


def join_phrases(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def describe_contributions(phrases: Sequence[tuple[str, ContributionLike]], *, surprising: bool) -> str:
    """Put the largest contributions into sentences."""
    sentences = []
    for verb, sign in (("raised", 1), ("lowered", -1)):
        if own := [phrase for phrase, one in phrases if sign * one.log_odds >= _SLIGHT]:
            sentences.append(f" It is {verb} {'most ' * (len(own) > _NAMED)}by {join_phrases(own[:_NAMED])}.")
    if against := [one.name.replace("_", " ") for _, one in phrases if one.conflicts]:
        sentences.append(
            f" The findings conflict: {join_phrases(against[:_NAMED])} point{'s' * (len(against) == 1)} the other way."
        )
    return "".join(sentences) + " These findings are seldom seen together: check them." * surprising
