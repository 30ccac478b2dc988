"""Turns evidence and targets, which callers give by name, into the numbers and arrays that inference takes.

A *finding* is the evidence on one node. A hard finding names the node's state. A soft one gives a likelihood for
each state, as for an uncertain test result.
"""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.bayes.core.structure import Structure
from wardcast.errors import WardcastError

Evidence = Mapping[str, str | Mapping[str, float]]
"""Each node's state or, for soft evidence, how likely what was seen is under each of its states (Pearl 1988)."""

_POSITIVE_STATES = ("yes", "true", "present", "positive", "1")


def soft_nodes(evidence: Evidence) -> tuple[str, ...]:
    """Return the names of the nodes whose evidence is soft."""
    for finding in evidence.values():  # most evidence has none, and is spared the generator
        if not isinstance(finding, str):
            return tuple(name for name, finding in evidence.items() if not isinstance(finding, str))
    return ()


def encode_evidence(structure: Structure, cases: Sequence[Evidence]) -> tuple[States, Floats | None]:
    """Return the hard findings as state numbers, of shape (cases, nodes), and the soft ones as likelihoods.

    Those have the shape (cases, state_count), with 1 for the nodes that have none. With no soft finding, they are None.
    """
    if not any(map(soft_nodes, cases)):
        return structure.encode(cast("Sequence[Mapping[str, str]]", cases)), None
    hard = [{name: state for name, state in case.items() if isinstance(state, str)} for case in cases]
    likelihoods = np.ones((len(cases), structure.state_count))
    for row, case in enumerate(cases):
        for name, finding in case.items():
            if not isinstance(finding, str):
                node = structure.index(name)
                likelihoods[row, structure.state_slice(node)] = _encode_soft_finding(structure, node, finding)
    return structure.encode(hard), likelihoods


def _encode_soft_finding(structure: Structure, node: int, finding: Mapping[str, float]) -> Floats:
    """Check a soft finding, and return its likelihoods in the order of the node's states, with the largest as 1."""
    name = structure.names[node]
    if not isinstance(finding, Mapping):
        raise WardcastError(f"Give {name} a state's name as text, or a likelihood for each state.")
    likelihoods = np.full(structure.sizes[node], np.nan)
    for state, likelihood in finding.items():
        likelihoods[structure.state(node, state)] = likelihood
    if not (np.isfinite(likelihoods).all() and likelihoods.min() >= 0 and likelihoods.max() > 0):
        states = ", ".join(structure.nodes[node].states)
        raise WardcastError(
            f"Soft evidence on {name} needs a likelihood of 0 or more, not all 0, for each of: {states}."
        )
    scaled: Floats = likelihoods / likelihoods.max()
    return scaled


def from_classifier(probabilities: Mapping[str, float], prevalence: Mapping[str, float]) -> dict[str, float]:
    """Turn a classifier's probabilities into a soft finding, by dividing out the prevalence in its training data.

    The network has a prior of its own, so otherwise prevalence would count twice.

    >>> from_classifier({"yes": 0.5, "no": 0.5}, {"yes": 0.2, "no": 0.8})
    {'yes': 2.5, 'no': 0.625}
    """
    if probabilities.keys() != prevalence.keys() or min(prevalence.values()) <= 0:
        raise WardcastError("Give a prevalence above 0 for each state that the classifier reports.")
    return {state: probability / prevalence[state] for state, probability in probabilities.items()}


def resolve_target(structure: Structure, target: str) -> tuple[int, int]:
    """Return the numbers of the node and state that `node=state` names.

    A node alone means its state called yes, true, present, positive or 1.
    """
    if target in structure.names:  # a node's own name may hold an equals sign
        name = target
        equals = state_name = ""
    else:
        name, equals, state_name = target.partition("=")
    node = structure.index(name.strip())
    if equals:
        return node, structure.state(node, state_name.strip())
    states = structure.nodes[node].states
    for state, state_name in enumerate(states):
        if state_name.casefold() in _POSITIVE_STATES:
            return node, state
    raise WardcastError(f"Say which state of {name} you mean, such as {name}={states[0]}.")


def drop_evidence(evidence: Evidence, *names: str) -> Evidence:
    """Return the evidence without the findings on these nodes."""
    return {name: finding for name, finding in evidence.items() if name not in names}


def describe_finding(state: str | Mapping[str, float]) -> str:
    """Return a finding in words: its state or, if it is soft, the state that it favours most."""
    if isinstance(state, str):
        return state
    return f"soft evidence for {max(state, key=state.__getitem__)}"
