"""Evidence by name, hard or soft, to arrays."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.bayes.core.structure import Structure
from wardcast.errors import WardcastError

Evidence = Mapping[str, str | Mapping[str, float]]
"""Each node's state or, for soft evidence, how likely what was seen is under each of its states (Pearl 1988)."""

_PRESENT = ("yes", "true", "present", "positive", "1")


def soft_nodes(evidence: Evidence) -> tuple[str, ...]:
    for given in evidence.values():  # most evidence has none, and is spared the generator
        if not isinstance(given, str):
            return tuple(name for name, given in evidence.items() if not isinstance(given, str))
    return ()


def encode_evidence(structure: Structure, cases: Sequence[Evidence]) -> tuple[States, Floats | None]:
    """Return each case's state numbers and, if any evidence is soft, its likelihood for every state."""
    if not any(map(soft_nodes, cases)):
        return structure.encode(cast("Sequence[Mapping[str, str]]", cases)), None
    hard = [{name: state for name, state in case.items() if isinstance(state, str)} for case in cases]
    likelihoods = np.ones((len(cases), structure.state_count))
    for row, case in enumerate(cases):
        for name, given in case.items():
            if not isinstance(given, str):
                node = structure.index(name)
                likelihoods[row, structure.state_slice(node)] = _likelihoods(structure, node, given)
    return structure.encode(hard), likelihoods


def _likelihoods(structure: Structure, node: int, given: Mapping[str, float]) -> Floats:
    own, name = np.full(structure.sizes[node], np.nan), structure.names[node]
    if not isinstance(given, Mapping):
        raise WardcastError(f"Give {name} a state's name as text, or a likelihood for each state.")
    for state, likelihood in given.items():
        own[structure.state(node, state)] = likelihood
    if not (np.isfinite(own).all() and own.min() >= 0 and own.max() > 0):
        states = ", ".join(structure.nodes[node].states)
        raise WardcastError(
            f"Soft evidence on {name} needs a likelihood of 0 or more, not all 0, for each of: {states}."
        )
    scaled: Floats = own / own.max()
    return scaled


def from_classifier(probabilities: Mapping[str, float], prevalence: Mapping[str, float]) -> dict[str, float]:
    """Turn a classifier's output into likelihoods, or the prevalence in its training data would count twice.

    >>> from_classifier({"yes": 0.5, "no": 0.5}, {"yes": 0.2, "no": 0.8})
    {'yes': 2.5, 'no': 0.625}
    """
    if probabilities.keys() != prevalence.keys() or min(prevalence.values()) <= 0:
        raise WardcastError("Give a prevalence above 0 for each state that the classifier reports.")
    return {state: probability / prevalence[state] for state, probability in probabilities.items()}


def resolve_target(structure: Structure, target: str) -> tuple[int, int]:
    """Return the node and state that `node=state` names. A node alone means yes, true, present or positive."""
    name, equals, state = (target, "", "") if target in structure.names else target.partition("=")
    node = structure.index(name.strip())
    if equals:
        return node, structure.state(node, state.strip())
    states = structure.nodes[node].states
    for i, own in enumerate(states):
        if own.casefold() in _PRESENT:
            return node, i
    raise WardcastError(f"Say which state of {name} you mean, such as {name}={states[0]}.")


def drop_evidence(evidence: Evidence, *names: str) -> Evidence:
    return {name: state for name, state in evidence.items() if name not in names}


def describe_finding(state: str | Mapping[str, float]) -> str:
    return state if isinstance(state, str) else f"soft evidence for {max(state, key=lambda own: state[own])}"
