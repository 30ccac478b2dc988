"""Fits a family of distributions to stated quantiles, by least squares on its distribution function."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import exp, isfinite, log

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares
from scipy.special import betainc, gammainc, ndtr, ndtri, stdtr

from wardcast.arrays import Floats

FAMILIES = ("normal", "t", "gamma", "lognormal", "logt", "beta", "mirrorgamma", "mirrorlognormal", "mirrorlogt")
T_DEGREES_OF_FREEDOM = 3
"""Of freedom, for each t."""


@dataclass(frozen=True)
class FittedDistribution:
    """The parameters are location and scale, of the log for a log family; shape and rate; or a Beta's two shapes.

    Gamma and log families describe x - lower, their mirrors upper - x, and the Beta x's place between the two.
    """

    family: str
    parameters: tuple[float, float]
    lower: float
    upper: float
    squares: float = 0.0

    def cdf(self, values: ArrayLike) -> Floats:
        x = _own_scale(self.family, values, self.lower, self.upper)
        first, second = self.parameters
        kind = _kind(self.family)
        if kind == "gamma":
            found = gammainc(first, second * x)
        elif kind == "beta":
            found = betainc(first, second, x)
        else:
            found = (
                ndtr((x - first) / second)
                if kind.endswith("normal")
                else stdtr(T_DEGREES_OF_FREEDOM, (x - first) / second)
            )
        return np.asarray(1 - found if self.family.startswith("mirror") else found, np.float64)


def _kind(family: str) -> str:
    return family.removeprefix("mirror")


def _own_scale(family: str, values: ArrayLike, lower: float, upper: float) -> Floats:
    x = np.asarray(values, np.float64)
    if family in ("normal", "t"):
        return x
    if family == "beta":
        return ((x - lower) / (upper - lower)).clip(0, 1)
    x = (upper - x if family.startswith("mirror") else x - lower).clip(0)
    with np.errstate(divide="ignore"):
        return np.log(x) if "log" in family else x


def fit_all_families(stated: Mapping[float, float], lower: float, upper: float) -> list[FittedDistribution]:
    """Fit every family that the limits allow to `{probability: value}`, best first. The limits are not judgements.

    >>> best = fit_all_families({0.25: 20, 0.5: 30, 0.75: 50}, 0, 100)[0]
    >>> best.family, round(best.parameters[0], 3)
    ('logt', 3.427)
    """
    bounded = {"normal": True, "t": True, "beta": isfinite(lower) and isfinite(upper)}
    families = (own for own in FAMILIES if bounded.get(own, isfinite(upper if own.startswith("mirror") else lower)))
    return sorted(
        (_fitted(family, stated, lower, upper) for family in families), key=lambda one: round(one.squares, 12)
    )


def _fitted(family: str, stated: Mapping[float, float], lower: float, upper: float) -> FittedDistribution:
    chances, values = np.array(sorted(stated.items())).T
    x, kind = _own_scale(family, values, lower, upper), _kind(family)
    z = ndtri(chances) * (-1 if family.startswith("mirror") else 1)
    spread = float((x[-1] - x[0]) / (z[-1] - z[0]))  # of a normal through the outermost judgements
    centre = float(x[0] - spread * z[0])

    def made(free: Floats) -> FittedDistribution:
        first, second = free.clip(-50, 50).tolist()
        if kind == "gamma":
            return FittedDistribution(family, (exp(first), exp(first - second) / x.mean()), lower, upper)
        if kind == "beta":
            return FittedDistribution(family, (exp(first), exp(second)), lower, upper)
        return FittedDistribution(family, (centre + spread * first, spread * exp(second)), lower, upper)

    size = max(x.mean() * (1 - x.mean()) / spread**2 - 1, 0.5) if kind == "beta" else 0
    start = (
        [log(size * x.mean()), log(size * (1 - x.mean()))]
        if size
        else [2 * log(x.mean() / spread), 0]
        if kind == "gamma"
        else [0, 0]
    )
    found = least_squares(lambda free: made(free).cdf(values) - chances, start, xtol=1e-14, ftol=1e-14, gtol=1e-14)
    first, second = made(found.x).parameters
    return FittedDistribution(family, (float(first), float(second)), lower, upper, float(2 * found.cost))
