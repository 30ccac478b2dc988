"""Closed slices: their findings, beliefs and recorded risks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct, structs

from wardcast.arrays import Floats
from wardcast.model.episodes import Episode
from wardcast.model.layout import Layout
from wardcast.model.states import Eligible
from wardcast.model.status import Status, judge_inputs
from wardcast.model.times import ALWAYS, NEVER
from wardcast.model.version import ModelVersion


class Record(Struct, frozen=True, array_like=True, gc=False):
    """A slice as it was served when it closed. It is never rewritten."""

    version: int
    status: Status
    risks: list[float]  # for each of the model's horizons
    findings: bytes
    belief_before: bytes


class Slice(Struct, frozen=True, array_like=True, gc=False):
    time: int  # its end
    number: int
    findings: bytes | None  # None once it is known not to be at risk
    eligible: int
    belief: bytes
    hazards: list[float]  # for each interval; as served, if it was
    record: Record | None  # None if it was back-filled


@dataclass(frozen=True)
class Scope:
    """Which slices are scored and learned."""

    first: int = NEVER  # only those that end within this long of the episode's start
    served_from: int = ALWAYS  # a slice that ended before this time was back-filled
    teaches_from: int = ALWAYS  # lessons due before this time taught the model that this one replaced


def closed_numbers(layout: Layout, episode: Episode, since: int, now: int) -> range:
    """Return the numbers of an episode's at-risk slices that end in [since, now)."""
    start, step = episode.start, layout.step
    return range(max(0, -((start - since) // step)), -((start - min(now, episode.at_risk_until)) // step))


def changed_slices(
    version: ModelVersion,
    facts: Floats,
    episodes: Sequence[Episode],
    stored: Mapping[int, Slice],
    since: int,
    now: int,
    scope: Scope,
) -> list[Slice]:
    """Work out the slices that end in [since, now), and return those that differ from the `stored` ones."""
    standing = {
        new.time: new
        for episode in episodes
        if (numbers := closed_numbers(version.model.layout, episode, since, now))
        for new in _slices(version, facts, episode, numbers, stored, scope)
    }
    gone = [old for old in stored.values() if old.time >= since and old.findings and old.time not in standing]
    changed = [new for new in standing.values() if new is not stored.get(new.time)]
    return changed + [structs.replace(old, findings=None) for old in gone]


def belief_before(version: ModelVersion, stored: Mapping[int, Slice], time: int, number: int) -> Floats:
    if version.trajectory and not number:
        return version.trajectory.initial
    return np.frombuffer(stored[time - version.model.layout.step].belief) if version.trajectory else np.empty(0)


def _slices(
    version: ModelVersion,
    facts: Floats,
    episode: Episode,
    numbers: range,
    stored: Mapping[int, Slice],
    scope: Scope,
) -> Iterator[Slice]:
    model, step = version.model, version.model.layout.step
    values = model.features.closed(facts, episode.start, numbers)
    findings = model.state_map.findings(values.nodes)
    eligible = model.state_map.eligible(values.nodes, findings).tolist()

    # Slices stay as they are up to the first change, so that a restart moves no belief.
    same = 0
    for number in numbers:
        old = stored.get(episode.start + number * step)
        if not old or (old.number, old.findings, old.eligible) != (
            number,
            findings[same].tobytes(),
            eligible[same],
        ):
            break
        yield old
        same += 1
    if not (numbers := numbers[same:]):
        return
    findings, eligible, required = findings[same:], eligible[same:], values.required[same:]

    before = belief_before(version, stored, episode.start + numbers[0] * step, numbers[0])
    beliefs = [before.tobytes()] * (len(numbers) + 1)
    if version.trajectory and model.trajectory:
        beliefs[1:] = map(np.ndarray.tobytes, version.trajectory.filter(model.trajectory.cases(findings), before)[0])
    scores = version.score(findings, np.array(numbers, np.float64))
    # A model with no grounds expects nothing, so its guesses cannot make a live outcome feed look silent.
    hazards, risks = (scores[0] * (not version.ungrounded)).tolist(), scores[1].tolist()
    for i, number in enumerate(numbers):
        time, found = episode.start + number * step, findings[i].tobytes()
        old = stored.get(time)
        record, hazard = (old.record, old.hazards) if old and old.record else (None, hazards[i])
        if not old and time >= scope.served_from and number * step <= scope.first and eligible[i] != Eligible.NO:
            status = judge_inputs(model.spec, required[i]).at(time)[0]
            if eligible[i] == Eligible.UNKNOWN or version.ungrounded:
                status = Status.INSUFFICIENT
            record = Record(version.number, status, risks[i], found, beliefs[i])
        yield Slice(time, number, found, eligible[i], beliefs[i + 1], hazard, record)
