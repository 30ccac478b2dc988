"""What a case of the sweep is, and what is measured of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.sweep.inputs import SCALE, Inputs

SAME_JOB = 1
"""The growth of a job that the larger input should leave as it is, such as reading one patient of a larger ward."""
SQUARED = SCALE**2
"""The growth of a job that does something for each of ten times as many things, on an input ten times as large."""
LONG_SECONDS = 2.0
"""Anything that takes longer must show its progress."""
_NOISE = 1.5
_NOISE_SECONDS = 0.003


@dataclass(frozen=True)
class Case:
    """One thing that users call, and which size of its input is multiplied by ten."""

    name: str  # as `coverage` lists it, such as "model init" or "GET /ward"
    size: str  # such as "rows"
    job_growth: int  # how many times as much there is to do, however it is done


@dataclass(frozen=True)
class LocalCase(Case):
    """A command or a function. `prepare` is not timed, and returns the call that is."""

    prepare: Callable[[Inputs], Callable[[], object]]


@dataclass(frozen=True)
class RouteCase(Case):
    """A request to the server whose store has the case's size."""

    path: str
    body: object
    is_repeatable: bool  # if not, only the first request does the work


class Measurement(NamedTuple):
    """A case's CPU seconds on each input. They are None if it was stopped or failed, and then `fault` says why."""

    case: Case
    small_seconds: float | None = None
    large_seconds: float | None = None
    was_silent: bool = False  # it was long, and showed no progress
    fault: str = ""

    @property
    def outgrows_its_job(self) -> bool:
        """Whether the time grew more than the job did, by more than noise would explain."""
        if self.small_seconds is None or self.large_seconds is None:
            return False
        return self.large_seconds > _NOISE * self.case.job_growth * self.small_seconds + _NOISE_SECONDS

    def rank_badness(self) -> tuple[bool, float, float]:
        """Return a key that is greatest for a fault, then for growth beyond the job's, and then for time."""
        excess = self.large_seconds / self.small_seconds / self.case.job_growth if self.outgrows_its_job else 0
        return bool(self.fault), excess, self.large_seconds or 0
