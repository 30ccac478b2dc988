"""Combines several experts' judgements of one quantity into a linear opinion pool: a weighted mixture of their fits.

Each expert's quantiles are first fitted with a distribution (see `distributions`). A *share* is a proportion of
patients, from 0 to 1.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from wardcast.arrays import Floats
from wardcast.authoring.elicitation.distributions import FAMILIES, FittedDistribution, fit_all_families
from wardcast.errors import WardcastError, suggest_choice

_INTEGRATION_POINTS = 4001


class ElicitedQuantity(NamedTuple):
    """What experts are asked about: a node's value across patients or, with a `state`, the share of patients in it."""

    node: str
    state: str = ""
    given: str = ""  # the parents' states

    def __str__(self) -> str:
        subject = f"{self.node}={self.state}" if self.state else self.node
        return f"{subject} given {self.given}" if self.given else subject


class ExpertAnswer(NamedTuple):
    """One expert's judgement of one quantity, as they gave it: some quantiles, and its plausible limits."""

    expert: str
    quantity: ElicitedQuantity
    quantiles: Mapping[float, float | None]  # by probability; None where it was left empty
    lower: float | None
    upper: float | None
    weight: float = 1.0  # in the pool


@dataclass(frozen=True)
class FittedExpert:
    """One expert's answer, with the distributions that were fitted to it."""

    expert: str
    weight: float
    stated: dict[float, float]  # the quantiles, by probability
    best: FittedDistribution  # the one that goes into the pool
    fits: list[FittedDistribution]  # every family's, best first


@dataclass(frozen=True)
class OpinionPool:
    """The weighted mixture of the experts' distributions for one quantity."""

    quantity: ElicitedQuantity
    experts: list[FittedExpert]

    def cdf(self, values: ArrayLike) -> Floats:
        """Return the probability of each value or less."""
        by_expert = [expert.best.cdf(values) for expert in self.experts]
        probabilities: Floats = np.average(by_expert, axis=0, weights=[expert.weight for expert in self.experts])
        return probabilities

    def quantile(self, probability: float) -> float:
        """Return the value at which `cdf` reaches a probability. A share is kept between 0 and 1."""
        stated = [value for expert in self.experts for value in expert.stated.values()]
        low = min(stated)
        high = max(stated)
        while not self.cdf(low) < probability < self.cdf(high):  # triple the bracket until it holds the root
            previous_low = low
            low = 2 * low - high
            high = 2 * high - previous_low
        value = float(brentq(lambda x: self.cdf(x) - probability, low, high, xtol=1e-12))
        return min(max(value, 0), 1) if self.quantity.state else value

    def grid(self) -> Floats:
        """Return 200 evenly spaced values from the pool's 0.2th percentile to its 99th, within the experts' limits."""
        low = max(min(expert.best.lower for expert in self.experts), self.quantile(0.002))
        high = min(max(expert.best.upper for expert in self.experts), self.quantile(0.99))
        return np.linspace(low, high, 200)

    def bin_probabilities(self, edges: ArrayLike) -> Floats:
        """Return the probability between each two edges, given that the value lies between the first and the last."""
        masses = np.diff(self.cdf(edges))
        if not masses.sum() > 0.5:
            raise WardcastError(f"The experts put most of {self.quantity} outside its range. Check the unit.")
        probabilities: Floats = masses / masses.sum()
        return probabilities

    def mean_and_variance(self) -> tuple[float, float]:
        """Return a share's mean and variance, with the pool cut off at 0 and 1."""
        grid = self.grid()
        coarse_edges = np.linspace(0, 1, _INTEGRATION_POINTS)
        fine_edges = np.linspace(grid[0], grid[-1], _INTEGRATION_POINTS).clip(0, 1)  # where most of the mass is
        edges = np.unique([*coarse_edges, *fine_edges])
        masses = self.bin_probabilities(edges)
        midpoints = (edges[1:] + edges[:-1]) / 2
        mean = masses @ midpoints
        return float(mean), float(masses @ (midpoints - mean) ** 2)

    @cached_property
    def commonest(self) -> tuple[str, int]:
        """The family that fits the most experts best, and how many that is."""
        return Counter(expert.best.family for expert in self.experts).most_common(1)[0]

    @cached_property
    def overlap(self) -> float:
        """How far the experts agree: the mass that two of their distributions share, on average. One alone gives 1."""
        grid = self.grid()
        masses = [np.diff(expert.best.cdf(grid), prepend=0, append=1) for expert in self.experts]
        overlaps = [np.minimum(first, second).sum() for first, second in combinations(masses, 2)]
        return float(np.mean(overlaps)) if overlaps else 1.0


def pool_answers(answers: Iterable[ExpertAnswer], family: str = "best") -> tuple[list[OpinionPool], list[str]]:
    """Return a pool for each quantity, and a sentence for each answer that is left out.

    Every expert is fitted with the `family` that is named, or each with the one that suits them "best".
    """
    if family not in ("best", *FAMILIES):
        raise WardcastError(f'There is no family "{family}". {suggest_choice(family, ("best", *FAMILIES))}')
    experts_by_quantity = defaultdict[ElicitedQuantity, list[FittedExpert]](list)
    left_out = []
    answered = set()
    for answer in answers:
        if (answer.expert, answer.quantity) in answered:
            raise WardcastError(f"{answer.expert} answers twice on {answer.quantity}. Keep one row.")
        answered.add((answer.expert, answer.quantity))
        if fault := _find_fault(answer):
            left_out.append(f"{answer.expert}, on {answer.quantity}: {fault}.")
        elif expert := _fit_expert(answer, family):
            experts_by_quantity[answer.quantity].append(expert)
        else:
            left_out.append(f"{answer.expert}, on {answer.quantity}: a {family} needs finite limits.")
    return [OpinionPool(quantity, experts) for quantity, experts in experts_by_quantity.items()], left_out


def _fit_expert(answer: ExpertAnswer, family: str) -> FittedExpert | None:
    """Return an answer with its fits, or None if its limits do not allow the family."""
    stated = {probability: value for probability, value in sorted(answer.quantiles.items()) if value is not None}
    lower = -inf if answer.lower is None else answer.lower
    upper = inf if answer.upper is None else answer.upper
    fits = fit_all_families(stated, lower, upper)
    chosen = next((fit for fit in fits if family in ("best", fit.family)), None)
    return FittedExpert(answer.expert, answer.weight, stated, chosen, fits) if chosen else None


def _find_fault(answer: ExpertAnswer) -> str | None:
    """Return why an answer cannot be used, or None if it can."""
    required = {
        "lower limit": answer.lower,
        "lower quartile": answer.quantiles.get(0.25),
        "median": answer.quantiles.get(0.5),
        "upper quartile": answer.quantiles.get(0.75),
        "upper limit": answer.upper,
    }
    if absent := [name for name, value in required.items() if value is None]:
        return f"no {', '.join(absent)}"
    values = [answer.lower, *(value for _, value in sorted(answer.quantiles.items())), answer.upper]
    if any(earlier >= later for earlier, later in pairwise(value for value in values if value is not None)):
        return "the limits and quantiles do not rise"
    if answer.quantity.state and not 0 <= (answer.lower or 0) < (answer.upper or 0) <= 1:
        return "a share lies between 0 and 1, or is written with %"
    return None if answer.weight > 0 else "the weight is 0"
