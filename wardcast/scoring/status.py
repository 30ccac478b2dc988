"""A risk's status: whether a probability may be shown, and if not, why."""

from collections.abc import Iterable
from enum import StrEnum
from functools import cache
from math import isnan
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.features.extraction import measure_freshness
from wardcast.records.times import NEVER, format_duration
from wardcast.spec.schema import ModelSpec


class RiskStatusCode(StrEnum):
    """The `status` of an answer. A probability is shown only when it is `ok`."""

    OK = "ok"
    STALE = "stale"  # a required input is too old, or its feed is broken
    INSUFFICIENT = "insufficient"  # a required input is absent, or the model has nothing to go on
    NOT_AT_RISK = "not_at_risk"  # no period at risk is open, the patient is ineligible, or the outcome has happened


STATUS_CODES = (RiskStatusCode.OK, RiskStatusCode.STALE, RiskStatusCode.INSUFFICIENT, RiskStatusCode.NOT_AT_RISK)
"""In an array, and so in a stored slice, a status is its place here."""
OK_STATUS, STALE_STATUS, INSUFFICIENT_STATUS, _ = range(len(STATUS_CODES))


class RiskStatus(NamedTuple):
    """A stored status that can be read at any later time: `ok` turns `stale` by itself after `fresh_until`."""

    code: RiskStatusCode
    reason: str | None = None
    fresh_until: int = NEVER  # when the first required input becomes too old; NEVER if none can
    stale_reason: str | None = None  # the reason to give from then on

    def status_at(self, now: int) -> tuple[RiskStatusCode, str | None]:
        """Return the code and the reason as they are at `now`."""
        if self.code == RiskStatusCode.OK and now > self.fresh_until:
            return RiskStatusCode.STALE, self.stale_reason
        return self.code, self.reason


def check_required_inputs(spec: ModelSpec, requirement_times: Iterable[float]) -> RiskStatus:
    """Return one time step's status, given when each of the model's `requires` was last met, or NaN if it never was."""
    absent = []
    expiries = []
    for requirement, time in zip(spec.requires, requirement_times, strict=True):
        if isnan(time):
            absent.append(" or ".join(requirement.any_of))
        elif requirement.within:
            expiries.append((int(time) + requirement.within, requirement.within, requirement.any_of))
    if absent:
        return RiskStatus(RiskStatusCode.INSUFFICIENT, f"Required inputs are absent: {'; '.join(absent)}.")
    if not expiries:
        return RiskStatus(RiskStatusCode.OK)
    fresh_until, max_age, variables = min(expiries)
    return RiskStatus(RiskStatusCode.OK, None, fresh_until, _explain_stale_input(tuple(variables), max_age))


def compute_status_numbers(spec: ModelSpec, requirement_times: Floats, slice_ends: Floats) -> Ints:
    """Return the status that `check_required_inputs` would give each of many slices, as a place in `STATUS_CODES`."""
    times_left = measure_freshness(spec, requirement_times, slice_ends)
    return np.where(times_left >= 0, OK_STATUS, np.where(times_left < 0, STALE_STATUS, INSUFFICIENT_STATUS))


def compute_status_codes(spec: ModelSpec, requirement_times: Floats, slice_ends: Floats) -> list[RiskStatusCode]:
    """Return the code that `check_required_inputs` would give each of many slices (time steps), read at its end."""
    return [STATUS_CODES[status] for status in compute_status_numbers(spec, requirement_times, slice_ends).tolist()]


@cache
def _explain_stale_input(variables: tuple[str, ...], max_age: int) -> str:
    return f"No {' or '.join(variables)} in the last {format_duration(max_age)}."
