"""A classifier's probabilities: one fact for each category, which are soft evidence on a node."""

from collections import defaultdict
from collections.abc import Iterable

from wardcast.bayes.evidence import from_classifier
from wardcast.spec.schema import VariableSpec

_LEAST = 1e-4
"""No classifier is trusted to rule a state out."""


def as_value(category: int, probability: float) -> float:
    """A whole number is a category that is known for sure, so a probability lies between two."""
    return category + 0.25 + probability / 2


def probabilities(variable: VariableSpec, values: Iterable[float]) -> dict[str, float]:
    """Average the reports of one moment. A category that is known for sure overrules them."""
    names, given = list(variable.categories), defaultdict[str, list[float]](list)
    for value in sorted(values):
        if value.is_integer():
            return {name: float(name == names[int(value)]) for name in names}
        given[names[int(value)]].append((value % 1 - 0.25) * 2)
    return {name: round(sum(own) / len(own), 10) for name, own in given.items()}


def likelihoods(variable: VariableSpec, reported: dict[str, float]) -> dict[str, float]:
    return from_classifier({name: max(own, _LEAST) for name, own in reported.items()}, variable.prevalence)
