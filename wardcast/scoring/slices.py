"""Closed slices: their findings, beliefs and recorded risks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from msgspec import Struct, structs

from wardcast.arrays import Floats
from wardcast.features.discretisation import INELIGIBLE
from wardcast.features.outages import Outage
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.scored_runs import ScoredRun
from wardcast.scoring.status import RiskStatusCode
from wardcast.versions.version import ModelVersion


class PredictionLog(Struct, frozen=True, array_like=True, gc=False):
    """A slice as it was served when it closed. It is never rewritten."""

    version: int
    status: RiskStatusCode
    risks: list[float]  # for each of the model's horizons
    findings: bytes
    belief_before: bytes
    intervals: list[float]  # each risk's low end, then its high one


class Slice(Struct, frozen=True, array_like=True, gc=False):
    time: int  # its end
    number: int
    findings: bytes | None  # None once it is known not to be at risk
    eligible: int
    belief: bytes
    hazards: list[float]  # for each interval; as served, if it was
    prediction_log: PredictionLog | None  # None if it was back-filled
    measured: bytes  # a bit for each watched variable that had a new value
    soft_evidence: dict[str, dict[str, float]]
    unmasked_findings: bytes = b""  # the findings as the facts alone give them, if an outage withholds any


@dataclass(frozen=True)
class SliceScope:
    """Which slices are scored and learned."""

    max_elapsed: int = NEVER  # only those that end within this long of the episode's start
    served_from: int = ALWAYS  # a slice that ended before this time was back-filled
    admitted_from: int = NEVER  # unless it is slice 0 and ended from this time on, for that always comes late
    learns_from: int = ALWAYS  # lessons due before this time taught the model that this one replaced
    kept_from: int = ALWAYS  # an episode that ended before this time has no slices or lessons any more
    outages: Sequence[Outage] = ()  # those whose events are still missing


def find_changed_slices(
    version: ModelVersion, runs: Sequence[ScoredRun], stored: Mapping[int, Slice], since: int, scope: SliceScope
) -> list[Slice]:
    """Return the slices from `since` on that differ from the `stored` ones, given all that now stand."""
    standing = {new.time: new for scored in runs for new in _slices(version, scored, stored, scope)}
    gone = [old for old in stored.values() if old.time >= since and old.findings and old.time not in standing]
    changed = [new for new in standing.values() if new is not stored.get(new.time)]
    return changed + [structs.replace(old, findings=None) for old in gone]


def belief_before(version: ModelVersion, stored: Mapping[int, Slice], start: int, number: int) -> Floats:
    if not version.trajectory:
        return np.empty(0)
    if not number:
        return version.trajectory.initial
    return np.frombuffer(stored[start + (number - 1) * version.model.layout.step].belief)


def _slices(
    version: ModelVersion, scored: ScoredRun, stored: Mapping[int, Slice], scope: SliceScope
) -> Iterator[Slice]:
    start, step, eligible = scored.run.start, version.model.layout.step, scored.eligible
    beliefs: Iterator[bytes] | None = None
    for row, number in enumerate(scored.run.closed):
        time, found = start + number * step, scored.findings[row].tobytes()
        old, soft = stored.get(time), scored.soft[row]
        measured = scored.measured[row].tobytes()
        unmasked = scored.unmasked[row].tobytes() if scored.unknowns and scored.unknowns.nodes[row].any() else b""
        if beliefs is None:
            # Slices stay as they are up to the first change, so that a restart moves no belief.
            if old and (old.number, old.findings, old.eligible, old.soft_evidence) == (
                number,
                found,
                eligible[row],
                soft,
            ):
                is_same = (old.measured, old.unmasked_findings) == (measured, unmasked)
                yield old if is_same else structs.replace(old, measured=measured, unmasked_findings=unmasked)
                continue
            first = belief_before(version, stored, start, number)
            belief, beliefs = first.tobytes(), repeat(b"")
            if version.trajectory:
                filtered = version.trajectory.beliefs(scored.tracked[row : len(scored.run.closed)], first)
                beliefs = map(np.ndarray.tobytes, filtered)
        before, belief = belief, next(beliefs)
        record, hazards = (
            (old.prediction_log, old.hazards) if old and old.prediction_log else (None, scored.hazards[row])
        )
        live = time >= scope.served_from or (number == 0 and time >= scope.admitted_from)
        if not old and live and number * step <= scope.max_elapsed and eligible[row] != INELIGIBLE:
            record = PredictionLog(
                version.number, scored.statuses[row], scored.risks[row], found, before, scored.intervals[row]
            )
        yield Slice(time, number, found, eligible[row], belief, hazards, record, measured, soft, unmasked)
