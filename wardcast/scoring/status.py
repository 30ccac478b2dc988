"""Whether a risk has grounds to be shown, and if not, why."""

from enum import StrEnum
from math import inf, isnan
from typing import NamedTuple

from wardcast.arrays import Floats
from wardcast.records.times import NEVER, format_duration
from wardcast.spec.schema import ModelSpec


class RiskStatusCode(StrEnum):
    OK = "ok"
    STALE = "stale"
    INSUFFICIENT = "insufficient"
    NOT_AT_RISK = "not_at_risk"


class RiskStatus(NamedTuple):
    """A status that can be read at any later time: `ok` turns `stale` by itself."""

    code: RiskStatusCode
    reason: str | None = None
    fresh_until: int = NEVER
    stale_reason: str | None = None

    def status_at(self, now: int) -> tuple[RiskStatusCode, str | None]:
        if self.code == RiskStatusCode.OK and now > self.fresh_until:
            return RiskStatusCode.STALE, self.stale_reason
        return self.code, self.reason


def check_required_inputs(spec: ModelSpec, latest: Floats) -> RiskStatus:
    """Judge one slice by the latest time at which each requirement was met."""
    pairs = list(zip(spec.requires, latest.tolist(), strict=True))
    if absent := [" or ".join(requirement.any_of) for requirement, time in pairs if isnan(time)]:
        return RiskStatus(RiskStatusCode.INSUFFICIENT, f"Required inputs are absent: {'; '.join(absent)}.")
    expiries = [(int(time) + r.within, r.within, r.any_of) for r, time in pairs if r.within]
    if not expiries:
        return RiskStatus(RiskStatusCode.OK)
    until, within, variables = min(expiries)
    return RiskStatus(
        RiskStatusCode.OK, None, until, f"No {' or '.join(variables)} in the last {format_duration(within)}."
    )


def compute_status_codes(spec: ModelSpec, latest: Floats, ends: Floats) -> list[RiskStatusCode]:
    """Give many slices, each read at its end, the status that `judge_inputs` would."""
    slack = (latest + [requirement.within or inf for requirement in spec.requires]).min(axis=1, initial=inf) - ends
    ok, stale, insufficient = RiskStatusCode.OK, RiskStatusCode.STALE, RiskStatusCode.INSUFFICIENT
    return [ok if left >= 0 else stale if left < 0 else insufficient for left in slack.tolist()]
