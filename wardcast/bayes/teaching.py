"""Exercises in diagnosis for a student, as `wardcast teach` runs them.

`draw_case` simulates a patient and shows a few findings (test results). The student estimates the probability of the
target, such as `ill=yes`, and chooses the next test. `review` then compares both with the network's own reasoning.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.evidence import resolve_target
from wardcast.bayes.explanation import Explanation, explain, format_percent
from wardcast.bayes.information import InformationValue, value_of_information
from wardcast.bayes.sampling import sample
from wardcast.errors import WardcastError, suggest_choice

_CLOSE_ENOUGH = 0.1  # an estimate's largest error, in probability, that is still called close


@dataclass(frozen=True)
class TeachingCase:
    """A simulated patient, as an exercise."""

    target: str
    findings: dict[str, str]  # that the student is shown
    tests: list[str]  # that the student may choose
    truth: dict[str, str]  # every node's state, which is not for the student to see


@dataclass(frozen=True)
class TeachingReview:
    """The answer to an exercise, with feedback in sentences."""

    estimate: float  # the student's
    explanation: Explanation
    tests: list[InformationValue]  # the most informative first
    result: str  # of the student's test
    after: float  # the probability once that is known
    truth: str  # the state of the target's node in this patient
    feedback: str


def draw_case(
    network: Network, target: str, shown: int = 3, tests: Sequence[str] | None = None, seed: int = 0
) -> TeachingCase:
    """Draw a simulated case from the network's own population, and show up to `shown` of its test results.

    `tests` are what can be observed: by default the target's children, and the nodes with no parents or no children.
    """
    structure = network.structure
    random = np.random.default_rng(seed)
    node, state = resolve_target(structure, target)
    observable = [
        name for name in dict.fromkeys(tests or _default_tests(structure, node)) if structure.index(name) != node
    ]
    if not observable:
        raise WardcastError("A teaching case needs a node to test besides its target.")
    [case] = sample(network, 1, random)
    truth = {member.name: member.states[drawn] for member, drawn in zip(structure.nodes, case, strict=True)}
    shown_count = max(0, min(shown, len(observable) - 1))  # at least one test is left to choose
    revealed = {observable[index] for index in random.permutation(len(observable))[:shown_count]}
    return TeachingCase(
        target=structure.label(node, state),
        findings={name: truth[name] for name in observable if name in revealed},
        tests=[name for name in observable if name not in revealed],
        truth=truth,
    )


def _default_tests(structure: Structure, target: int) -> list[str]:
    return [
        node.name
        for index, node in enumerate(structure.nodes)
        if index in structure.children[target] or not node.parents or not structure.children[index]
    ]


def review(network: Network, case: TeachingCase, estimate: float, test: str) -> TeachingReview:
    """Judge a student's estimate of the target's probability and choice of test, and reveal that test's result."""
    if not 0 <= estimate <= 1:
        raise WardcastError("An estimate is a probability from 0 to 1, or a percentage such as 30%.")
    if test not in case.tests:
        raise WardcastError(f'"{test}" is not a test on offer. {suggest_choice(test, case.tests)}')
    target_node, _ = resolve_target(network.structure, case.target)
    target_name = network.structure.names[target_node]
    explanation = explain(network, case.target, case.findings)
    ranked_tests = value_of_information(network, case.target, case.findings, case.tests)
    result = case.truth[test]
    after = explain(network, case.target, {**case.findings, test: result}).probability
    feedback = [
        f"Your {format_percent(estimate)} is {_judge_estimate(estimate, explanation.probability)}.",
        explanation.summary,
        _judge_test(test, ranked_tests),
        f"Its result is {result}, which makes the probability {format_percent(after)}.",
        f"In this simulated case, {target_name} is {case.truth[target_name]}.",
    ]
    return TeachingReview(
        estimate=estimate,
        explanation=explanation,
        tests=ranked_tests,
        result=result,
        after=after,
        truth=case.truth[target_name],
        feedback=" ".join(feedback),
    )


def _judge_estimate(estimate: float, probability: float) -> str:
    if abs(estimate - probability) <= _CLOSE_ENOUGH:
        return "close"
    return "too high" if estimate > probability else "too low"


def _judge_test(test: str, ranked_tests: list[InformationValue]) -> str:
    chosen = next(value for value in ranked_tests if value.name == test)
    best = ranked_tests[0]
    is_best = chosen.bits >= best.bits - 1e-12
    comparison = "No test tells more." if is_best else f"{best.name} tells the most: {best.bits:.3f}."
    return f"{test} tells {chosen.bits:.3f} bits. {comparison}"
