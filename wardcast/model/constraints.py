"""Which arcs relearning may add or remove."""

from collections.abc import Iterable, Sequence
from itertools import permutations

from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.arcs import ArcPair, list_arcs
from wardcast.spec import schema as file
from wardcast.spec.schema import ModelSpec


def expanded(arcs: Iterable[file.ArcSpec], names: Sequence[str]) -> set[ArcPair]:
    """Return the arcs that join two of an outcome's network's `names`. "all" leaves out the outcome."""
    return {
        (arc.parent, child)
        for arc in arcs
        for named in arc.children
        for child in (names[1:] if named == "all" else [named])
        if arc.parent in names and child in names and child != arc.parent
    }


def allowed_arcs(spec: ModelSpec, structure: Structure) -> set[ArcPair]:
    """Return the arcs that an outcome's network may have. The outcome is its first node."""
    rules, (outcome, *nodes) = spec.relearning, structure.names
    tiers = {name: i for i, tier in enumerate(rules.tiers) for name in tier}
    last = len(rules.tiers)

    def in_order(parent: str, child: str) -> bool:
        above, below = tiers.get(parent, last), tiers.get(child, last)
        return above < below or (above == below and rules.within_tiers)

    arcs = {arc for arc in permutations(nodes, 2) if in_order(*arc)}
    own = spec.outcomes[outcome]
    if own.readout == "exact" and not _is_wide(spec, outcome):
        arcs |= {(node, outcome) for node in nodes if outcome not in tiers or in_order(node, outcome)}
        if not spec.step or own.horizons[-1] == spec.step:  # a forecast needs the outcome to have parents only
            arcs |= {(outcome, node) for node in nodes if outcome not in tiers or in_order(outcome, node)}
    return arcs - expanded(rules.forbidden, structure.names)


def required_arcs(spec: ModelSpec, structure: Structure) -> set[ArcPair]:
    """A weighted outcome keeps its children, since the weights already decide how much each counts."""
    outcome = structure.names[0]
    kept = {arc for arc in list_arcs(structure) if arc[0] == outcome and spec.outcomes[outcome].readout == "weighted"}
    required = expanded(spec.relearning.required, structure.names)
    return kept | {arc for arc in required if not (outcome in arc and _is_wide(spec, outcome))}


def _is_wide(spec: ModelSpec, outcome: str) -> bool:
    """Such an outcome keeps its parents, since the regression already decides how much each counts."""
    return outcome in spec.priors and spec.priors[outcome].regression is not None
