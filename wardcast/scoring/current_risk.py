"""A patient's current risk, part of the way through a slice."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from wardcast.arrays import Floats
from wardcast.features.discretisation import ELIGIBLE, INELIGIBLE
from wardcast.features.episodes import Episode
from wardcast.features.layout import Layout
from wardcast.features.outages import Outage, describe_outages
from wardcast.features.stays import StayEnding, last_activity_time
from wardcast.records.times import NEVER, format_duration, format_instant
from wardcast.scoring.scored_runs import ScoredRun
from wardcast.scoring.slices import Slice, belief_before
from wardcast.scoring.status import RiskStatus, RiskStatusCode, check_required_inputs
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion


class PredictionInputs(Struct, frozen=True, array_like=True, gc=False):
    """What a risk was worked out from, so that an explanation is of that very number."""

    slice_number: int  # of the current slice
    elapsed: float
    findings: bytes
    soft_evidence: dict[str, dict[str, float]]
    withheld_variables: tuple[str, ...] = ()  # the variables of which an outage withholds some findings


_STORED_NAMES = {"status": "grounds", "inputs": "basis", "has_data_after_silence": "is_back"}
"""The keys under which released stores hold these fields."""


class CurrentRisk(Struct, frozen=True, gc=False, rename=_STORED_NAMES):
    """What the updater last worked out for a patient. Read `grounds` before showing any number."""

    version: int
    as_of: int | None
    status: RiskStatus
    episodes: tuple[Episode, ...]
    probabilities: Sequence[float | None] = ()  # for each horizon; None where its outcome has happened
    belief: bytes = b""
    intervals: Sequence[float] = ()  # each probability's low end, then its high one
    inputs: PredictionInputs | None = None
    has_data_after_silence: bool = False  # their episode fell silent, with no discharge, and data has come since

    @property
    def in_care(self) -> bool:
        return self.has_data_after_silence or (bool(self.episodes) and self.episodes[-1].ending == StayEnding.OPEN)


def compute_current_risk(
    version: ModelVersion, episodes: tuple[Episode, ...], runs: Sequence[ScoredRun], slices: Mapping[int, Slice]
) -> CurrentRisk:
    model = version.model
    if not episodes:
        reason = f"No episode has begun: no {model.spec.episode.starts} is recorded."
        return CurrentRisk(version.number, None, RiskStatus(RiskStatusCode.NOT_AT_RISK, reason), episodes)
    episode = episodes[-1]
    if not runs or (as_of := runs[-1].run.as_of) is None:
        return CurrentRisk(version.number, episode.at_risk_until, _over(model, episode), episodes)

    if episode.ended_undated:
        reason = f"The episode has ended: {model.spec.episode.ends} is recorded, with no exact time."
        return CurrentRisk(version.number, as_of, RiskStatus(RiskStatusCode.NOT_AT_RISK, reason), episodes)

    scored, number = runs[-1], runs[-1].run.closed.stop
    risk = CurrentRisk(version.number, as_of, check_required_inputs(model.spec, scored.required[-1]), episodes)
    eligible = scored.eligible[-1] == ELIGIBLE
    obstacle = None if eligible else model.discretiser.find_failed_rule(scored.values[-1:], scored.unmasked[-1:])
    if obstacle and obstacle[0] == INELIGIBLE:
        return structs.replace(risk, status=RiskStatus(RiskStatusCode.NOT_AT_RISK, obstacle[1].reason))
    if not episode.start_known:
        reason = "The start of this stay is unknown. Send the admission or transfer that began it."
        return structs.replace(risk, status=RiskStatus(RiskStatusCode.INSUFFICIENT, reason))
    if scored.unknowns and scored.unknowns.blocking:
        return structs.replace(risk, status=_blocked_by(scored.unknowns.blocking))
    if risk.status.code != RiskStatusCode.OK:
        return risk
    if obstacle:
        reason = f"Eligibility is unknown, because {obstacle[1].node} has no single plausible value."
        return structs.replace(risk, status=RiskStatus(RiskStatusCode.INSUFFICIENT, reason))
    if version.unestimated_outcomes:
        reason = (
            f"The model has no stated prior for {', '.join(version.unestimated_outcomes)} and has seen no onset yet."
        )
        return structs.replace(risk, status=RiskStatus(RiskStatusCode.INSUFFICIENT, reason))

    belief = belief_before(version, slices, episode.start, number)
    if version.trajectory and as_of > episode.start + (number - 1) * model.layout.step:
        belief = version.trajectory.beliefs(scored.tracked[-1:], belief)[0]
    onsets = dict(zip(model.spec.outcomes, episode.onsets, strict=True))
    risks = zip(model.horizons, scored.risks[-1], strict=True)
    shown = [probability if onsets[name] == NEVER else None for (name, _), probability in risks]
    unknown = scored.unknowns.variables if scored.unknowns else ()
    basis = PredictionInputs(number, scored.elapsed[-1], scored.findings[-1].tobytes(), scored.soft[-1], unknown)
    return CurrentRisk(
        version.number, as_of, risk.status, episodes, shown, belief.tobytes(), scored.intervals[-1], basis
    )


def note_data_after_silence(layout: Layout, risk: CurrentRisk, facts: Floats, now: int) -> tuple[CurrentRisk, int]:
    """After a silence, new data gives no risk, but the patient may well be in the bed. Say until when to list them."""
    until = (heard := last_activity_time(layout, facts, now)) + (layout.spec.episode.silence or 0)
    if heard <= risk.episodes[-1].end or now > until:
        return risk, NEVER
    reason = f"{risk.status.reason} Data has come since. Send the missing events, or the discharge."
    return structs.replace(risk, status=risk.status._replace(reason=reason), has_data_after_silence=True), until


def _blocked_by(outages: Sequence[Outage]) -> RiskStatus:
    """Say which outages leave a patient without a required input."""
    if open_outages := [outage for outage in outages if outage.is_open]:
        return RiskStatus(
            RiskStatusCode.STALE, f"{describe_outages(open_outages)} The risk cannot be given without it."
        )
    names = " or ".join(dict.fromkeys(outage.variable for outage in outages))
    return RiskStatus(RiskStatusCode.STALE, f"No sound {names} has come since its feed was mended.")


def _over(model: Model, episode: Episode) -> RiskStatus:
    if NEVER not in episode.onsets:
        told = [
            f"{name} was present when the episode began"
            if onset <= episode.start
            else f"{name} began at {format_instant(onset)}"
            if dated
            else f"{name} is recorded, with no time of onset"
            for name, onset, dated in zip(model.spec.outcomes, episode.onsets, episode.labelled, strict=True)
        ]
        return RiskStatus(RiskStatusCode.NOT_AT_RISK, f"The outcome has happened: {'; '.join(told)}.")
    if episode.ending == StayEnding.SILENT:
        silence, since = format_duration(model.spec.episode.silence or 0), format_instant(episode.end)
        return RiskStatus(
            RiskStatusCode.STALE, f"No data came for {silence} after {since}, so the episode is censored."
        )
    if episode.ending == StayEnding.SILENT_THEN_RECORDED:
        return RiskStatus(RiskStatusCode.NOT_AT_RISK, "The episode has ended.")
    if episode.ending == StayEnding.LONGEST:
        limit = format_duration(model.layout.longest_episode)
        return RiskStatus(RiskStatusCode.NOT_AT_RISK, f"The episode has outlasted the {limit} that the model covers.")
    return RiskStatus(RiskStatusCode.NOT_AT_RISK, f"The episode ended at {format_instant(episode.end)}.")
