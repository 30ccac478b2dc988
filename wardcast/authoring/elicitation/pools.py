"""Several experts' judgements of one quantity, as a weighted linear pool."""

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


class ElicitedQuantity(NamedTuple):
    """A node's value across patients or, with a `state`, the share of patients in it."""

    node: str
    state: str = ""
    given: str = ""  # the parents' states

    def __str__(self) -> str:
        return f"{self.node}{'=' * bool(self.state)}{self.state}{' given ' * bool(self.given)}{self.given}"


class ExpertAnswer(NamedTuple):
    expert: str
    quantity: ElicitedQuantity
    quantiles: Mapping[float, float | None]  # by probability; None where it was left empty
    lower: float | None
    upper: float | None
    weight: float = 1.0


@dataclass(frozen=True)
class FittedExpert:
    expert: str
    weight: float
    stated: dict[float, float]
    best: FittedDistribution
    fits: list[FittedDistribution]


@dataclass(frozen=True)
class OpinionPool:
    quantity: ElicitedQuantity
    experts: list[FittedExpert]

    def cdf(self, values: ArrayLike) -> Floats:
        found: Floats = np.average(
            [one.best.cdf(values) for one in self.experts], 0, [one.weight for one in self.experts]
        )
        return found

    def quantile(self, chance: float) -> float:
        stated = [value for one in self.experts for value in one.stated.values()]
        low, high = min(stated), max(stated)
        while not self.cdf(low) < chance < self.cdf(high):
            low, high = 2 * low - high, 2 * high - low
        found = float(brentq(lambda x: self.cdf(x) - chance, low, high, xtol=1e-12))
        return min(max(found, 0), 1) if self.quantity.state else found

    def grid(self) -> Floats:
        """Values that span the experts' limits, or all but the pool's tails."""
        low = max(min(one.best.lower for one in self.experts), self.quantile(0.002))
        return np.linspace(low, min(max(one.best.upper for one in self.experts), self.quantile(0.99)), 200)

    def bin_probabilities(self, edges: ArrayLike) -> Floats:
        """Return the mass between each two edges, of all that lies between the first and the last."""
        masses = np.diff(self.cdf(edges))
        if not masses.sum() > 0.5:
            raise WardcastError(f"The experts put most of {self.quantity} outside its range. Check the unit.")
        found: Floats = masses / masses.sum()
        return found

    def mean_and_variance(self) -> tuple[float, float]:
        """Return a share's mean and variance, with the pool cut off at 0 and 1."""
        edges = np.unique(
            [0, 1, *np.linspace(0, 1, 4001), *np.linspace(self.grid()[0], self.grid()[-1], 4001).clip(0, 1)]
        )
        masses, middles = self.bin_probabilities(edges), (edges[1:] + edges[:-1]) / 2
        return float(mean := masses @ middles), float(masses @ (middles - mean) ** 2)

    @cached_property
    def commonest(self) -> tuple[str, int]:
        """The family that fits most experts best, and how many."""
        return Counter(one.best.family for one in self.experts).most_common(1)[0]

    @cached_property
    def overlap(self) -> float:
        """The mass that two experts' distributions share, on average."""
        masses = [np.diff(one.best.cdf(self.grid()), prepend=0, append=1) for one in self.experts]
        return float(np.mean([np.minimum(*pair).sum() for pair in combinations(masses, 2)] or [1]))


def pool_answers(answers: Iterable[ExpertAnswer], family: str = "best") -> tuple[list[OpinionPool], list[str]]:
    """Return a pool for each quantity, and a sentence for each answer that is left out."""
    if family not in ("best", *FAMILIES):
        raise WardcastError(f'There is no family "{family}". {suggest_choice(family, ("best", *FAMILIES))}')
    experts, left_out, seen = defaultdict[ElicitedQuantity, list[FittedExpert]](list), [], set()
    for one in answers:
        if (one.expert, one.quantity) in seen:
            raise WardcastError(f"{one.expert} answers twice on {one.quantity}. Keep one row.")
        seen.add((one.expert, one.quantity))
        if not (fault := _fault(one)):
            stated = {chance: value for chance, value in sorted(one.quantiles.items()) if value is not None}
            fits = fit_all_families(
                stated, -inf if one.lower is None else one.lower, inf if one.upper is None else one.upper
            )
            if best := next((fit for fit in fits if family in ("best", fit.family)), None):
                experts[one.quantity].append(FittedExpert(one.expert, one.weight, stated, best, fits))
                continue
        left_out.append(f"{one.expert}, on {one.quantity}: {fault or f'a {family} needs finite limits'}.")
    return [OpinionPool(quantity, own) for quantity, own in experts.items()], left_out


def _fault(answer: ExpertAnswer) -> str | None:
    named = {
        "lower limit": answer.lower,
        "lower quartile": answer.quantiles.get(0.25),
        "median": answer.quantiles.get(0.5),
    }
    named |= {"upper quartile": answer.quantiles.get(0.75), "upper limit": answer.upper}
    if absent := [name for name, value in named.items() if value is None]:
        return f"no {', '.join(absent)}"
    values = [answer.lower, *(value for _, value in sorted(answer.quantiles.items())), answer.upper]
    if any(a >= b for a, b in pairwise(value for value in values if value is not None)):
        return "the limits and quantiles do not rise"
    if answer.quantity.state and not 0 <= (answer.lower or 0) < (answer.upper or 0) <= 1:
        return "a share lies between 0 and 1, or is written with %"
    return None if answer.weight > 0 else "the weight is 0"
