"""Feature selection: finds the fewest nodes that must be observed to predict a target well enough."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb, prod
from typing import Literal, NamedTuple

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import Evidence, encode_evidence
from wardcast.bayes.information import rank_tests, target_classes
from wardcast.errors import WardcastError
from wardcast.phrases import phrase_count

InputMetric = Literal["accuracy", "auroc"]
_MAX_EXHAUSTIVE_SUBSETS = 3000
_MAX_JOINT_CELLS = 2**20


@dataclass(frozen=True)
class InputSubset:
    """A set of inputs, with the accuracy or AUROC that it reaches."""

    names: list[str]
    score: float
    proven: bool  # whether every smaller set was tried


class _Quality(NamedTuple):
    """How well a set of inputs predicts the target. They compare by score, and then by information."""

    score: float
    bits: float


_TOO_LARGE = _Quality(score=0.0, bits=-1.0)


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
    structure = network.structure
    evidence = evidence or {}
    node, classes = target_classes(structure, target, one_state=measure == "auroc")
    target_name = structure.names[node]
    [case], likelihoods = encode_evidence(structure, [evidence])
    names = dict.fromkeys(inputs or structure.names)
    candidates = [name for name in names if name != target_name and name not in evidence]

    def evaluate(subset: Sequence[str]) -> _Quality:
        if prod(structure.sizes[structure.index(name)] for name in (target_name, *subset)) > _MAX_JOINT_CELLS:
            return _TOO_LARGE
        # A row for each class of the target, and a column for each combination of the inputs' states.
        joint = classes @ network.joint([target_name, *subset], case, likelihoods).reshape(structure.sizes[node], -1)
        [information] = rank_tests([""], joint, sizes=[joint.shape[1]], utilities=np.eye(len(joint)), costs={})
        score = float(joint.max(axis=0).sum()) if measure == "accuracy" else _auroc(joint)
        return _Quality(score, information.bits)

    required_score = at_least - 1e-12
    subsets_tried = 0
    chosen = list[str]()
    for size in range(len(candidates) + 1):
        subsets_tried += comb(len(candidates), size)
        if subsets_tried > _MAX_EXHAUSTIVE_SUBSETS:
            break
        quality, chosen = max((evaluate(subset), list(subset)) for subset in combinations(candidates, size))
        if quality.score >= required_score:
            return InputSubset(chosen, quality.score, proven=True)

    smallest_untried_size = len(chosen) + 1
    chosen, score = _grow_and_prune(chosen, candidates, evaluate, required_score, measure)
    return InputSubset(chosen, score, proven=len(chosen) == smallest_untried_size)


def _grow_and_prune(
    start: list[str],
    candidates: list[str],
    evaluate: Callable[[Sequence[str]], _Quality],
    required_score: float,
    measure: InputMetric,
) -> tuple[list[str], float]:
    """Add the most informative input until the score is reached, then prune. Return the inputs and their score."""
    chosen = list(start)
    score = evaluate(chosen).score
    while score < required_score:
        additions = {name: evaluate([*chosen, name]) for name in candidates if name not in chosen}
        ranked = [(quality.bits, quality.score, name) for name, quality in additions.items() if quality != _TOO_LARGE]
        if not ranked:
            raise WardcastError(
                f"No set that was tried reaches that: the best {measure} is {score:.4f}, "
                f"with {phrase_count(len(chosen), 'input')}."
            )
        _, score, best_name = max(ranked)
        chosen.append(best_name)
    for name in list(chosen):
        score_without = evaluate([other for other in chosen if other != name]).score
        if score_without >= required_score:
            chosen.remove(name)
            score = score_without
    return chosen, score


def _auroc(joint: Floats) -> float:
    """Return the AUROC of the posterior, given a row of joint probabilities for the negatives and for the positives."""
    positive = joint[1]
    total = joint.sum(axis=0)
    posteriors = (positive / np.maximum(total, 1e-300)).round(12)  # so that rounding errors do not break ties
    _, ranks = np.unique(posteriors, return_inverse=True)
    positives = np.bincount(ranks, positive)
    negatives = np.bincount(ranks, total - positive)
    pairs = positives.sum() * negatives.sum()
    return float((positives * (negatives.cumsum() - negatives / 2)).sum() / pairs) if pairs > 0 else 0.5
