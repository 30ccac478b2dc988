"""How few inputs will do."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb, prod
from typing import Literal

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import Evidence, encode_evidence
from wardcast.bayes.information import rank_tests, target_classes
from wardcast.errors import WardcastError

InputMetric = Literal["accuracy", "auroc"]
_MOST_SETS, _MOST_CELLS = 3000, 2**20


@dataclass(frozen=True)
class InputSubset:
    names: list[str]
    score: float
    proven: bool  # whether every smaller set was tried


def smallest_inputs(
    network: Network,
    target: str,
    at_least: float,
    inputs: Sequence[str] | None = None,
    evidence: Evidence | None = None,
    measure: InputMetric = "accuracy",
) -> InputSubset:
    """Find the fewest inputs whose accuracy or AUROC, over the network's own population, is `at_least` this.

    Each size is searched whole while that is affordable. After that, it adds the most informative input, then prunes.
    """
    structure, evidence = network.structure, evidence or {}
    node, classes = target_classes(structure, target, one_state=measure == "auroc")
    name, ([case], soft) = structure.names[node], encode_evidence(structure, [evidence])
    names = [own for own in dict.fromkeys(inputs or structure.names) if own != name and own not in evidence]

    def judged(chosen: Sequence[str]) -> tuple[float, float]:
        """Return the score, and how much they tell about the target."""
        if prod(structure.sizes[structure.index(own)] for own in (name, *chosen)) > _MOST_CELLS:
            return 0.0, -1.0
        joint = classes @ network.joint([name, *chosen], case, soft).reshape(structure.sizes[node], -1)
        [worth] = rank_tests([""], joint, [joint.shape[1]], np.eye(len(joint)), {})
        return float(joint.max(axis=0).sum()) if measure == "accuracy" else _auroc(joint), worth.bits

    enough, tried, chosen = at_least - 1e-12, 0, list[str]()
    for size in range(len(names) + 1):
        if (tried := tried + comb(len(names), size)) > _MOST_SETS:
            break
        (score, _), chosen = max((judged(own), list(own)) for own in combinations(names, size))
        if score >= enough:
            return InputSubset(chosen, score, proven=True)
    proven_from = len(chosen) + 1
    while (score := judged(chosen)[0]) < enough:
        options = [(*judged([*chosen, own])[::-1], own) for own in names if own not in chosen]
        if not options or max(options)[0] < 0:
            raise WardcastError(
                f"No set that was tried reaches that: the best {measure} is {score:.4f}, with {len(chosen)} inputs."
            )
        chosen.append(max(options)[2])
    for own in list(chosen):
        if (fewer := judged([other for other in chosen if other != own])[0]) >= enough:
            chosen.remove(own)
            score = fewer
    return InputSubset(chosen, score, proven=len(chosen) == proven_from)


def _auroc(joint: Floats) -> float:
    positive, total = joint[1], joint.sum(axis=0)
    _, levels = np.unique((positive / np.maximum(total, 1e-300)).round(12), return_inverse=True)
    positives, negatives = np.bincount(levels, positive), np.bincount(levels, total - positive)
    pairs = positives.sum() * negatives.sum()
    return float((positives * (negatives.cumsum() - negatives / 2)).sum() / pairs) if pairs > 0 else 0.5
