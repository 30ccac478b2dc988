"""Teaching cases: a learner estimates and chooses a test, then sees the network's reasoning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import resolve_target
from wardcast.bayes.explanation import Explanation, explain, format_percent
from wardcast.bayes.information import InformationValue, value_of_information
from wardcast.bayes.sampling import sample
from wardcast.errors import WardcastError, suggest_choice

_CLOSE = 0.1


@dataclass(frozen=True)
class TeachingCase:
    target: str
    findings: dict[str, str]
    tests: list[str]  # that the learner may choose
    truth: dict[str, str]  # every node's state, which is not for the learner to see


@dataclass(frozen=True)
class TeachingReview:
    estimate: float
    explanation: Explanation
    tests: list[InformationValue]
    result: str  # of the learner's test
    after: float  # the probability once it is known
    truth: str
    feedback: str


def draw_case(
    network: Network, target: str, shown: int = 3, tests: Sequence[str] | None = None, seed: int = 0
) -> TeachingCase:
    """Draw a simulated case from the network's own population.

    `tests` are what can be observed: by default the target's children, and the nodes with no parents or no children.
    """
    structure, random = network.structure, np.random.default_rng(seed)
    node, state = resolve_target(structure, target)
    ends = [
        own.name
        for i, own in enumerate(structure.nodes)
        if i in structure.children[node] or not (own.parents and structure.children[i])
    ]
    names = [name for name in dict.fromkeys(tests or ends) if structure.index(name) != node]
    if not names:
        raise WardcastError("A teaching case needs a node to test besides its target.")
    [case] = sample(network, 1, random)
    truth = {own.name: own.states[i] for own, i in zip(structure.nodes, case, strict=True)}
    given = {names[i] for i in random.permutation(len(names))[: max(0, min(shown, len(names) - 1))]}
    findings = {name: truth[name] for name in names if name in given}
    return TeachingCase(structure.label(node, state), findings, [name for name in names if name not in given], truth)


def review(network: Network, case: TeachingCase, estimate: float, test: str) -> TeachingReview:
    if not 0 <= estimate <= 1:
        raise WardcastError("An estimate is a probability from 0 to 1, or a percentage such as 30%.")
    if test not in case.tests:
        raise WardcastError(f'"{test}" is not a test on offer. {suggest_choice(test, case.tests)}')
    name = network.structure.names[resolve_target(network.structure, case.target)[0]]
    explanation, worths = (
        explain(network, case.target, case.findings),
        value_of_information(network, case.target, case.findings, case.tests),
    )
    after = explain(network, case.target, {**case.findings, test: case.truth[test]}).probability
    error, chosen = estimate - explanation.probability, next(one for one in worths if one.name == test)
    verdict = "close" if abs(error) <= _CLOSE else "too high" if error > 0 else "too low"
    best = (
        "No test tells more."
        if chosen.bits >= worths[0].bits - 1e-12
        else f"{worths[0].name} tells the most: {worths[0].bits:.3f}."
    )
    feedback = (
        f"Your {format_percent(estimate)} is {verdict}. {explanation.summary} {test} tells {chosen.bits:.3f} bits. "
        f"{best} Its result is {case.truth[test]}, which makes the probability {format_percent(after)}. "
        f"In this simulated case, {name} is {case.truth[name]}."
    )
    return TeachingReview(estimate, explanation, worths, case.truth[test], after, case.truth[name], feedback)
