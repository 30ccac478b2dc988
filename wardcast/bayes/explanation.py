"""Explains a posterior: how much each finding (the evidence on one node) moved it, in numbers and in sentences.

`wardcast.reasoning` uses the same wording to explain a patient's risk.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from math import log
from typing import Protocol

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import (
    Evidence,
    describe_finding,
    drop_evidence,
    encode_evidence,
    resolve_target,
    soft_nodes,
)
from wardcast.bayes.graphs.influence_paths import InfluencePath, InfluencePathFinder
from wardcast.errors import WardcastError
from wardcast.log_odds import logit
from wardcast.phrases import join_phrases

CONFLICT_LOG_ODDS = log(1.5)
"""Log odds. A finding that pulls this hard against the rest conflicts with them."""
SURPRISE_LOG_RATIO = log(2)
"""Findings conflict, too, if they are this much less likely together than apart."""
NOTABLE_LOG_ODDS = log(1.05)
"""A smaller effect is left out of the sentences."""
_MAX_NAMED_FINDINGS = 3

FindingGroups = Mapping[str, Sequence[str]]
"""Findings that are left out together, by the name to show for them."""


class ContributionLike(Protocol):
    """What `describe_contributions` needs to know of a contribution."""

    @property
    def name(self) -> str:
        """The name of the finding, or group of findings."""

    @property
    def log_odds(self) -> float:
        """What it adds to the target's log odds."""

    @property
    def conflicts(self) -> bool:
        """Whether it pulls hard against the findings' net effect."""


@dataclass(frozen=True)
class Contribution:
    """The effect on the target of one finding, or group of findings."""

    name: str
    findings: dict[str, str]
    log_odds: float  # what it adds, given the other findings
    without: float  # the probability if it is left out
    conflicts: bool  # whether it pulls hard against the findings' net effect
    paths: list[InfluencePath] = field(default_factory=list)


@dataclass(frozen=True)
class FindingChange:
    """A finding, or group of findings, that differs between two sets of evidence."""

    name: str
    before: dict[str, str]
    after: dict[str, str]
    log_odds: float  # what the change adds, given the other changes


@dataclass(frozen=True)
class Explanation:
    """A target's posterior, with each finding's part in it and a summary in sentences."""

    target: str
    probability: float
    baseline: float  # the probability with no findings
    contributions: list[Contribution]  # the largest first
    conflict: float | None  # how much less likely the findings are together than apart, as a log (Jensen 1990)
    conflicting: bool
    summary: str


def opposes_net_effect(contribution: float, total: float) -> bool:
    """Say whether a contribution, in log odds, is large and has the opposite sign to the total of them all."""
    return contribution * total < 0 and abs(contribution) >= CONFLICT_LOG_ODDS


def _query_cases(network: Network, target: str, cases: Sequence[Evidence]) -> tuple[Floats, Floats]:
    """Return the target's posterior under each set of evidence, and that evidence's log probability."""
    structure = network.structure
    node, state = resolve_target(structure, target)
    if any(structure.names[node] in case for case in cases):
        raise WardcastError(f"{structure.names[node]} is the target, so leave it out of the evidence.")
    result = network.run([node], *encode_evidence(structure, cases))
    return result.marginals[:, structure.state_offsets[node] + state], result.log_evidence


def _restrict_groups(groups: FindingGroups, kept: Container[str]) -> dict[str, list[str]]:
    """Return the groups with only the `kept` nodes, and without any that this leaves empty."""
    restricted = {name: [node for node in nodes if node in kept] for name, nodes in groups.items()}
    return {name: nodes for name, nodes in restricted.items() if nodes}


def _describe_findings(evidence: Evidence, nodes: Sequence[str]) -> dict[str, str]:
    return {node: describe_finding(evidence[node]) for node in nodes if node in evidence}


def explain(network: Network, target: str, evidence: Evidence, groups: FindingGroups | None = None) -> Explanation:
    """Explain the posterior of `node=state`, by leaving out each finding, or group, in turn (Suermondt 1992).

    >>> from wardcast.bayes import Node, Structure
    >>> structure = Structure([Node("ill", ("no", "yes")), Node("test", ("neg", "pos"), ("ill",))])
    >>> explain(Network(structure, [9, 1, 8, 2, 1, 9]), "ill", {"test": "pos"}).summary
    'The probability of ill=yes is 33%, against 10% with no findings. It is raised by test (pos).'
    """
    structure = network.structure
    node, state = resolve_target(structure, target)
    groups = _restrict_groups(groups or {name: [name] for name in evidence}, evidence)

    # One run answers for all the evidence, for none, for all but each group, and for each finding alone.
    without_group = [drop_evidence(evidence, *members) for members in groups.values()]
    alone = [{name: finding} for name, finding in evidence.items()]
    probabilities, log_evidence = _query_cases(network, target, [evidence, {}, *without_group, *alone])
    first_without_row = 2
    first_alone_row = first_without_row + len(groups)
    probability, baseline = probabilities[:first_without_row].tolist()
    logits = logit(probabilities)
    full_logit, baseline_logit = logits[:first_without_row]
    net_effect = float(full_logit - baseline_logit)
    conflict = float(log_evidence[first_alone_row:].sum() - log_evidence[0])
    is_surprising = conflict > SURPRISE_LOG_RATIO

    path_finder = _make_path_finder(network, node, evidence)
    contributions = []
    for row, (name, members) in enumerate(groups.items(), start=first_without_row):
        effect = float(full_logit - logits[row])
        contributions.append(
            Contribution(
                name=name,
                findings=_describe_findings(evidence, members),
                log_odds=effect,
                without=float(probabilities[row]),
                conflicts=opposes_net_effect(effect, net_effect),
                paths=[path for member in members for path in path_finder.strongest(structure.index(member))],
            )
        )
    contributions.sort(key=lambda contribution: -abs(contribution.log_odds))

    label = structure.label(node, state)
    summary = _summarise(label, probability, baseline, contributions, is_surprising)
    if abs(net_effect) >= NOTABLE_LOG_ODDS and all(abs(part.log_odds) < NOTABLE_LOG_ODDS for part in contributions):
        summary += _describe_redundant_findings(evidence, logits[first_alone_row:] - baseline_logit)
    return Explanation(
        target=label,
        probability=probability,
        baseline=baseline,
        contributions=contributions,
        conflict=conflict,
        conflicting=is_surprising or any(part.conflicts for part in contributions),
        summary=summary,
    )


def _make_path_finder(network: Network, target: int, evidence: Evidence) -> InfluencePathFinder:
    soft = set(map(network.structure.index, soft_nodes(evidence)))
    hard = set(map(network.structure.index, evidence)) - soft
    return InfluencePathFinder(network, target, hard, soft)


def _summarise(
    label: str, probability: float, baseline: float, contributions: list[Contribution], is_surprising: bool
) -> str:
    opening = (
        f"The probability of {label} is {format_percent(probability)}, "
        f"against {format_percent(baseline)} with no findings."
    )
    phrases = [(f"{part.name} ({', '.join(part.findings.values())})", part) for part in contributions]
    return opening + describe_contributions(phrases, surprising=is_surprising)


def _describe_redundant_findings(evidence: Evidence, effects_alone: Floats) -> str:
    """Name the findings that move the target alone, for when they cover for each other and none seems to matter."""
    phrases = [
        f"{name} ({describe_finding(finding)})"
        for (name, finding), effect in zip(evidence.items(), effects_alone, strict=True)
        if abs(effect) >= NOTABLE_LOG_ODDS
    ]
    return f" No one finding is needed: {join_phrases(phrases)} each move it alone." if phrases else ""


def changes(
    network: Network, target: str, before: Evidence, after: Evidence, groups: FindingGroups | None = None
) -> list[FindingChange]:
    """Return each finding that differs, with the log odds that undoing it alone would take away, largest first."""
    names = (*before, *after)
    differing = {name for name in names if before.get(name) != after.get(name)}
    groups = _restrict_groups(groups or {name: [name] for name in names}, differing)
    undone = []
    for members in groups.values():
        restored = {member: before[member] for member in members if member in before}
        undone.append({**drop_evidence(after, *members), **restored})
    probabilities, _ = _query_cases(network, target, [after, *undone])
    after_logit, *undone_logits = logit(probabilities)
    finding_changes = [
        FindingChange(
            name=name,
            before=_describe_findings(before, members),
            after=_describe_findings(after, members),
            log_odds=float(after_logit - undone_logit),
        )
        for (name, members), undone_logit in zip(groups.items(), undone_logits, strict=True)
    ]
    return sorted(finding_changes, key=lambda change: -abs(change.log_odds))


def format_percent(probability: float) -> str:
    """Return a probability as a percentage with two significant digits, never rounded up to certainty.

    >>> [format_percent(p) for p in (0.00004, 0.0051, 0.333, 0.9993, 1)]
    ['0.004%', '0.51%', '33%', 'over 99%', '100%']
    """
    if 0.99 < probability < 1 - 1e-12:
        return "over 99%"
    return f"{np.format_float_positional(100 * probability, 2, fractional=False, trim='-')}%"


def describe_contributions(phrases: Sequence[tuple[str, ContributionLike]], *, surprising: bool) -> str:
    """Return sentences on what raises the probability, what lowers it, and any conflict. Each starts with a space.

    `phrases` pairs each contribution, largest first, with the words for it. `surprising` adds a warning that the
    findings are seldom seen together.
    """
    sentences = []
    for verb, sign in (("raised", 1), ("lowered", -1)):
        notable = [phrase for phrase, contribution in phrases if sign * contribution.log_odds >= NOTABLE_LOG_ODDS]
        if notable:
            by = "most by" if len(notable) > _MAX_NAMED_FINDINGS else "by"
            sentences.append(f" It is {verb} {by} {join_phrases(notable[:_MAX_NAMED_FINDINGS])}.")
    opposing = [contribution.name.replace("_", " ") for _, contribution in phrases if contribution.conflicts]
    if opposing:
        verb = "points" if len(opposing) == 1 else "point"
        sentences.append(
            f" The findings conflict: {join_phrases(opposing[:_MAX_NAMED_FINDINGS])} {verb} the other way."
        )
    if surprising:
        sentences.append(" These findings are seldom seen together: check them.")
    return "".join(sentences)
