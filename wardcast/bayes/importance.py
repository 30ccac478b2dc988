"""How much each risk factor matters to a posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import Evidence, drop_evidence, encode_evidence, resolve_target


@dataclass(frozen=True)
class Importance:
    """A ratio is None where the probability under it is 0."""

    name: str
    worst: str
    best: str
    at_worst: float
    at_best: float
    risk_achievement: float | None  # at_worst over the present risk
    risk_reduction: float | None  # the present risk over at_best
    fussell_vesely: float | None  # the share of the present risk that is absent at best


def importance(
    network: Network, target: str, evidence: Evidence | None = None, factors: Sequence[str] | None = None
) -> list[Importance]:
    """Rate each factor, by default the target's ancestors, by the risk among those in its worst and best states."""
    structure, evidence, (node, state) = network.structure, evidence or {}, resolve_target(network.structure, target)
    name, risks = structure.names[node], {}
    others = sorted(structure.ancestry([node]) - {node}) or range(len(structure.nodes))
    for factor in (own for own in factors or [structure.names[i] for i in others] if own != name):
        [case], likelihoods = encode_evidence(structure, [drop_evidence(evidence, factor)])
        rows = zip(
            structure.nodes[structure.index(factor)].states,
            network.joint([factor, name], case, likelihoods),
            strict=True,
        )
        risks[factor] = {own: float(row[state] / row.sum()) for own, row in rows if row.any()}
    return rate_factors(list(network.query([name], evidence)[name].values())[state], risks)


def rate_factors(risk: float, risks: Mapping[str, Mapping[str, float]]) -> list[Importance]:
    """`risks` gives each factor's risk in each of its states."""
    found = []
    for name, own in risks.items():
        worst, best = max(own, key=own.__getitem__), min(own, key=own.__getitem__)
        ratios = (own[worst] / risk if risk else None, risk / own[best] if own[best] else None)
        found.append(
            Importance(name, worst, best, own[worst], own[best], *ratios, 1 - own[best] / risk if risk else None)
        )
    return sorted(found, key=lambda one: (one.at_best, -one.at_worst))
