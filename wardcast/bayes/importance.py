"""Rates how much each risk factor matters to a target, by the importance measures of reliability engineering."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import Evidence, drop_evidence, encode_evidence, resolve_target


@dataclass(frozen=True)
class Importance:
    """The target's risk with one factor in its worst and best states. A ratio is None where it would divide by 0."""

    name: str
    worst: str  # the state with the highest risk
    best: str  # and the lowest
    at_worst: float
    at_best: float
    risk_achievement: float | None  # at_worst over the present risk
    risk_reduction: float | None  # the present risk over at_best
    fussell_vesely: float | None  # the share of the present risk that is absent at best


def importance(
    network: Network, target: str, evidence: Evidence | None = None, factors: Sequence[str] | None = None
) -> list[Importance]:
    """Rate each factor by the target's risk among those in its worst and best states, given the other evidence.

    By default the factors are the target's ancestors or, if it has none, all the other nodes.
    """
    structure = network.structure
    evidence = evidence or {}
    node, state = resolve_target(structure, target)
    target_name = structure.names[node]
    if not factors:
        ancestors = sorted(structure.ancestry([node]) - {node})
        factors = [structure.names[ancestor] for ancestor in ancestors] or structure.names
    risks = {}
    for factor in factors:
        if factor == target_name:
            continue
        [case], likelihoods = encode_evidence(structure, [drop_evidence(evidence, factor)])
        factor_states = structure.nodes[structure.index(factor)].states
        joint = network.joint([factor, target_name], case, likelihoods)
        risks[factor] = {
            factor_state: float(row[state] / row.sum())
            for factor_state, row in zip(factor_states, joint, strict=True)
            if row.any()  # an impossible state has no risk
        }
    return rate_factors(network.state_probability(node, state, evidence), risks)


def rate_factors(risk: float, risks: Mapping[str, Mapping[str, float]]) -> list[Importance]:
    """Rate factors, given the present `risk` and `{factor: {state: risk}}`. The one that can lower it most is first."""
    ratings = []
    for name, risk_by_state in risks.items():
        worst = max(risk_by_state, key=risk_by_state.__getitem__)
        best = min(risk_by_state, key=risk_by_state.__getitem__)
        at_worst = risk_by_state[worst]
        at_best = risk_by_state[best]
        ratings.append(
            Importance(
                name=name,
                worst=worst,
                best=best,
                at_worst=at_worst,
                at_best=at_best,
                risk_achievement=at_worst / risk if risk else None,
                risk_reduction=risk / at_best if at_best else None,
                fussell_vesely=1 - at_best / risk if risk else None,
            )
        )
    return sorted(ratings, key=lambda rating: (rating.at_best, -rating.at_worst))
