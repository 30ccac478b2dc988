"""A patient's current risk, part of the way through a slice."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct, structs

from wardcast.arrays import Floats
from wardcast.model.episodes import Ending, Episode, last_heard
from wardcast.model.model import Model
from wardcast.model.slices import Slice, belief_before
from wardcast.model.states import Eligible
from wardcast.model.status import Grounds, Status, judge_inputs
from wardcast.model.times import NEVER, format_duration, format_instant
from wardcast.model.version import ModelVersion


class Risk(Struct, frozen=True, gc=False):
    """What the updater last worked out for a patient. Read `grounds` before showing any number."""

    version: int
    as_of: int | None
    grounds: Grounds
    episodes: tuple[Episode, ...]
    probabilities: Sequence[float | None] = ()  # for each horizon; None where its outcome has happened
    belief: bytes = b""

    @property
    def in_care(self) -> bool:
        return bool(self.episodes) and self.episodes[-1].ending == Ending.OPEN


def current_risk(
    version: ModelVersion, facts: Floats, episodes: tuple[Episode, ...], slices: Mapping[int, Slice], now: int
) -> Risk:
    model, step = version.model, version.model.layout.step
    if not episodes:
        reason = f"No episode has begun: no {model.spec.episode.starts} is recorded."
        return Risk(version.number, None, Grounds(Status.NOT_AT_RISK, reason), episodes)
    episode = episodes[-1]
    if episode.at_risk_until != NEVER:
        return Risk(version.number, episode.at_risk_until, _over(model, episode), episodes)

    number = -((episode.start - now) // step)
    end = episode.start + number * step
    as_of = now if now == end else min(end, max(end - step, last_heard(model.layout, facts)))
    if as_of == end:
        values = model.features.closed(facts, episode.start, range(number, number + 1))
    else:
        values = model.features.unfinished(facts, episode.start, number, as_of)
    findings = model.state_map.findings(values.nodes)
    risk = Risk(version.number, as_of, judge_inputs(model.spec, values.required[0]), episodes)

    obstacle = model.state_map.obstacle(values.nodes, findings)
    if obstacle and obstacle[0] == Eligible.NO:
        return structs.replace(risk, grounds=Grounds(Status.NOT_AT_RISK, obstacle[1].reason))
    if risk.grounds.status != Status.OK:
        return risk
    if obstacle:
        reason = f"Eligibility is unknown, because {obstacle[1].node} has no value."
        return structs.replace(risk, grounds=Grounds(Status.INSUFFICIENT, reason))
    if version.ungrounded:
        reason = f"The model has no stated prior for {', '.join(version.ungrounded)} and has seen no onset yet."
        return structs.replace(risk, grounds=Grounds(Status.INSUFFICIENT, reason))

    belief = belief_before(version, slices, end, number)
    if version.trajectory and model.trajectory and as_of > end - step:
        belief = version.trajectory.filter(model.trajectory.cases(findings), belief)[0][0]
    risks = version.score(findings, np.floor([(as_of - episode.start) / step + 0.5]))[1][0].tolist()
    onsets = dict(zip(model.spec.outcomes, episode.onsets, strict=True))
    shown = [p if onsets[name] == NEVER else None for (name, _), p in zip(model.horizons, risks, strict=True)]
    return structs.replace(risk, probabilities=shown, belief=belief.tobytes())


def _over(model: Model, episode: Episode) -> Grounds:
    if NEVER not in episode.onsets:
        told = [
            f"{name} was present when the episode began"
            if onset <= episode.start
            else f"{name} began at {format_instant(onset)}"
            if dated
            else f"{name} is recorded, with no time of onset"
            for name, onset, dated in zip(model.spec.outcomes, episode.onsets, episode.labelled, strict=True)
        ]
        return Grounds(Status.NOT_AT_RISK, f"The outcome has happened: {'; '.join(told)}.")
    if episode.ending == Ending.SILENT:
        return Grounds(Status.STALE, f"No data since {format_instant(episode.end)}, so the episode is censored.")
    if episode.ending == Ending.LONGEST:
        limit = format_duration(model.layout.longest)
        return Grounds(Status.NOT_AT_RISK, f"The episode has outlasted the {limit} that the model covers.")
    return Grounds(Status.NOT_AT_RISK, f"The episode ended at {format_instant(episode.end)}.")
