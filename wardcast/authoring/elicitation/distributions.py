"""Fits distributions to an expert's stated quantiles, by least squares on the distribution function, as SHELF does."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import exp, isfinite, log

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares
from scipy.special import betainc, gammainc, ndtr, ndtri, stdtr

from wardcast.arrays import Floats

FAMILIES = ("normal", "t", "gamma", "lognormal", "logt", "beta", "mirrorgamma", "mirrorlognormal", "mirrorlogt")
"""A mirror family is skewed the other way: it describes the distance below the upper limit."""
T_DEGREES_OF_FREEDOM = 3
_UNBOUNDED_FAMILIES = ("normal", "t")


@dataclass(frozen=True)
class FittedDistribution:
    """One family's best fit to an expert's quantiles, given the `lower` and `upper` limits that they stated.

    The parameters are location and scale, of the log for a log family; a gamma's shape and rate; or a Beta's two
    shapes. Gamma and log families describe x - lower, their mirrors upper - x, and the Beta x's place between the two.
    """

    family: str
    parameters: tuple[float, float]
    lower: float
    upper: float
    squares: float = 0.0  # the sum of squared errors in the stated probabilities

    def cdf(self, values: ArrayLike) -> Floats:
        """Return the probability of each value or less."""
        x = _to_family_scale(self.family, values, self.lower, self.upper)
        base_family = self.family.removeprefix("mirror")
        if base_family == "gamma":
            shape, rate = self.parameters
            probabilities = gammainc(shape, rate * x)
        elif base_family == "beta":
            probabilities = betainc(*self.parameters, x)
        else:
            location, scale = self.parameters
            z = (x - location) / scale
            probabilities = ndtr(z) if base_family.endswith("normal") else stdtr(T_DEGREES_OF_FREEDOM, z)
        return np.asarray(1 - probabilities if _is_mirrored(self.family) else probabilities, np.float64)


def fit_all_families(stated: Mapping[float, float], lower: float, upper: float) -> list[FittedDistribution]:
    """Fit every family that the limits allow to `{probability: value}`, and return the fits, best first.

    The limits may be infinite. They bound a family's support, and are not themselves fitted as quantiles.

    >>> best = fit_all_families({0.25: 20, 0.5: 30, 0.75: 50}, 0, 100)[0]
    >>> best.family, round(best.parameters[0], 3)
    ('logt', 3.427)
    """
    fits = [
        _fit_family(family, stated, lower, upper) for family in FAMILIES if _has_needed_limits(family, lower, upper)
    ]
    return sorted(fits, key=lambda fit: round(fit.squares, 12))


def _is_mirrored(family: str) -> bool:
    return family.startswith("mirror")


def _has_needed_limits(family: str, lower: float, upper: float) -> bool:
    """Return whether the limits that a family is measured from are finite."""
    if family in _UNBOUNDED_FAMILIES:
        return True
    if family == "beta":
        return isfinite(lower) and isfinite(upper)
    return isfinite(upper if _is_mirrored(family) else lower)


def _to_family_scale(family: str, values: ArrayLike, lower: float, upper: float) -> Floats:
    """Return values on the scale that a family's parameters describe."""
    x = np.asarray(values, np.float64)
    if family in _UNBOUNDED_FAMILIES:
        return x
    if family == "beta":
        return ((x - lower) / (upper - lower)).clip(0, 1)
    x = (upper - x if _is_mirrored(family) else x - lower).clip(0)
    with np.errstate(divide="ignore"):
        return np.log(x) if "log" in family else x


def _fit_family(family: str, stated: Mapping[float, float], lower: float, upper: float) -> FittedDistribution:
    """Return one family's best fit. The search is over two unconstrained numbers, which map to its parameters."""
    probabilities, values = np.array(sorted(stated.items())).T
    base_family = family.removeprefix("mirror")
    x = _to_family_scale(family, values, lower, upper)

    # Start from the normal distribution that passes through the outermost quantiles.
    z = ndtri(probabilities) * (-1 if _is_mirrored(family) else 1)
    spread = float((x[-1] - x[0]) / (z[-1] - z[0]))
    centre = float(x[0] - spread * z[0])
    if base_family == "beta":
        concentration = max(x.mean() * (1 - x.mean()) / spread**2 - 1, 0.5)
        start = [log(concentration * x.mean()), log(concentration * (1 - x.mean()))]
    elif base_family == "gamma":
        start = [2 * log(x.mean() / spread), 0]
    else:
        start = [0, 0]

    def to_parameters(unconstrained: Floats) -> tuple[float, float]:
        first, second = unconstrained.clip(-50, 50).tolist()
        if base_family == "gamma":
            return exp(first), float(exp(first - second) / x.mean())
        if base_family == "beta":
            return exp(first), exp(second)
        return centre + spread * first, spread * exp(second)

    def compute_errors(unconstrained: Floats) -> Floats:
        errors: Floats = (
            FittedDistribution(family, to_parameters(unconstrained), lower, upper).cdf(values) - probabilities
        )
        return errors

    solution = least_squares(compute_errors, start, xtol=1e-14, ftol=1e-14, gtol=1e-14)
    return FittedDistribution(family, to_parameters(solution.x), lower, upper, squares=float(2 * solution.cost))
