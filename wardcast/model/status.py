"""Whether a risk has grounds to be shown, and if not, why."""

from enum import StrEnum
from math import inf, isnan
from typing import NamedTuple

from wardcast.arrays import Floats
from wardcast.model.spec import ModelSpec
from wardcast.model.times import NEVER, format_duration


class Status(StrEnum):
    OK = "ok"
    STALE = "stale"
    INSUFFICIENT = "insufficient"
    NOT_AT_RISK = "not_at_risk"


class Grounds(NamedTuple):
    """A status that can be read at any later time: `ok` turns `stale` by itself."""

    status: Status
    reason: str | None = None
    fresh_until: int = NEVER
    stale_reason: str | None = None

    def at(self, now: int) -> tuple[Status, str | None]:
        if self.status == Status.OK and now > self.fresh_until:
            return Status.STALE, self.stale_reason
        return self.status, self.reason


def judge_inputs(spec: ModelSpec, latest: Floats) -> Grounds:
    """Judge one slice by the latest time at which each requirement was met."""
    pairs = list(zip(spec.requires, latest.tolist(), strict=True))
    if absent := [" or ".join(requirement.any_of) for requirement, time in pairs if isnan(time)]:
        return Grounds(Status.INSUFFICIENT, f"Required inputs are absent: {'; '.join(absent)}.")
    expiries = [(int(time) + r.within, r.within, r.any_of) for r, time in pairs if r.within]
    if not expiries:
        return Grounds(Status.OK)
    until, within, variables = min(expiries)
    return Grounds(Status.OK, None, until, f"No {' or '.join(variables)} in the last {format_duration(within)}.")


def statuses(spec: ModelSpec, latest: Floats, ends: Floats) -> list[Status]:
    """Give many slices, each read at its end, the status that `judge_inputs` would."""
    slack = (latest + [requirement.within or inf for requirement in spec.requires]).min(axis=1, initial=inf) - ends
    ok, stale, insufficient = Status.OK, Status.STALE, Status.INSUFFICIENT
    return [ok if left >= 0 else stale if left < 0 else insufficient for left in slack.tolist()]
