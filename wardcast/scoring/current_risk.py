"""A patient's current risk, part of the way through a slice. The updater stores it, and the API serves it.

An *episode* is a period in which the patient is at risk, a *slice* is one time step of it, and a *run* is consecutive
slices. A slice is *closed* once it has ended. A *fact* is one timed value, and a *finding* is one node's state. A
*silence* is a gap in a patient's data long enough to end their episode. `NEVER` is a time that does not come.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct, structs

from wardcast.arrays import Floats, Ints
from wardcast.features.batches import SoftFindings
from wardcast.features.discretisation import ELIGIBLE, INELIGIBLE
from wardcast.features.episodes import Episode
from wardcast.features.layout import Layout
from wardcast.features.outages import Outage, describe_outages, format_outage_caution
from wardcast.features.stays import StayEnding, last_activity_time
from wardcast.records.facts import KNOWN, VARIABLE
from wardcast.records.times import NEVER, format_duration, format_instant
from wardcast.scoring.scored_runs import ScoredSlices
from wardcast.scoring.slice_batch import split_into_bytes
from wardcast.scoring.status import RiskStatus, RiskStatusCode, check_required_inputs
from wardcast.spec.display import name_outcome
from wardcast.spec.schema import ModelSpec
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_STORED_NAMES = {
    "status": "grounds",
    "inputs": "basis",
    "credible_bounds": "intervals",
    "has_data_after_silence": "is_back",
}
"""The keys under which stores hold these fields of `CurrentRisk`."""


class PredictionInputs(Struct, frozen=True, array_like=True, gc=False):
    """What a risk was worked out from, so that an explanation is of that very number. Stored by position."""

    slice_number: int  # of the current slice
    elapsed: float  # steps since the episode began
    findings: bytes  # a byte for each node's state
    soft_evidence: SoftFindings
    withheld_variables: tuple[str, ...] = ()  # those of which an outage withholds some findings
    values: bytes = b""  # each node's value as float64; empty in a risk that an earlier release stored
    history: bytes = b""  # what earlier slices say of the outcomes' hidden parents, as float64
    caution: str = ""  # what the predictors say must be shown with the risk

    def describe_cautions(self, spec: ModelSpec) -> str | None:
        """Return all that must be shown with the risk, from its predictors and of any outage, or None."""
        if not self.withheld_variables:
            return self.caution or None
        return f"{self.caution} {format_outage_caution(spec, self.withheld_variables)}".lstrip()


class CurrentRisk(Struct, frozen=True, gc=False, rename=_STORED_NAMES):
    """What the updater last worked out for a patient. Check `status` before showing any number."""

    version: int  # the number of the model version that gave it
    as_of: int | None  # the time of the latest fact or closed slice; once they are not at risk, when that ended
    status: RiskStatus
    episodes: tuple[Episode, ...]
    probabilities: Sequence[float | None] = ()  # for each horizon; None where its outcome has happened
    belief: bytes = b""  # the hidden nodes' distribution, as float64
    credible_bounds: Sequence[float] = ()  # credible intervals: each probability's low bound, then its high one
    inputs: PredictionInputs | None = None
    has_data_after_silence: bool = False  # their episode fell silent, with no discharge, and data has come since
    has_died: bool = False  # their death is recorded, though it has not ended their episode

    @property
    def in_care(self) -> bool:
        """Whether the patient is thought to be in a bed, and so belongs on the worklist."""
        is_open = bool(self.episodes) and self.episodes[-1].ending == StayEnding.OPEN
        return (is_open or self.has_data_after_silence) and not self.has_died


def compute_current_risks(
    version: ModelVersion, episodes_by_patient: Sequence[tuple[Episode, ...]], scored: ScoredSlices, beliefs: Floats
) -> list[CurrentRisk]:
    """Return each patient's risk from their current slice, or else the reason that they have none.

    Patients are in the order of their numbers in `scored`. `beliefs` has the hidden nodes' distribution at the end of
    each of its slices.
    """
    model = version.model
    current_rows = np.flatnonzero(~scored.rows.is_closed)
    current_slices = zip(
        current_rows.tolist(),
        scored.rows.patients[current_rows].tolist(),
        scored.rows.runs[current_rows].tolist(),
        scored.extracted.requirement_times[current_rows].tolist(),
        scored.prediction.risks[current_rows].tolist(),
        scored.prediction.bounds[current_rows].reshape(len(current_rows), 2 * len(model.horizons)).tolist(),
        split_into_bytes(beliefs[current_rows]),
        _list_prediction_inputs(scored, current_rows),
        strict=True,
    )
    risks_by_patient = {}
    for row, patient, run, requirement_times, probabilities, bounds, belief, inputs in current_slices:
        episodes = episodes_by_patient[patient]
        as_of = scored.extracted.runs[run].as_of
        status = _judge_current_slice(version, episodes[-1], scored, row, run, requirement_times)
        if status.code != RiskStatusCode.OK:
            risks_by_patient[patient] = CurrentRisk(version.number, as_of, status, episodes)
            continue
        shown = _hide_past_outcomes(model, episodes[-1], probabilities)
        risks_by_patient[patient] = CurrentRisk(version.number, as_of, status, episodes, shown, belief, bounds, inputs)
    return [
        risks_by_patient.get(patient) or explain_absent_risk(version, episodes)
        for patient, episodes in enumerate(episodes_by_patient)
    ]


def explain_absent_risk(version: ModelVersion, episodes: tuple[Episode, ...]) -> CurrentRisk:
    """Return the state of a patient who has no current slice, since no episode has begun or their last is over."""
    model = version.model
    if episodes:
        episode = episodes[-1]
        return CurrentRisk(version.number, episode.at_risk_until, _explain_ended_episode(model, episode), episodes)
    outside = f" outside {', '.join(model.spec.episode.outside)}" if model.spec.episode.outside else ""
    reason = f"No episode has begun: no {model.spec.episode.starts} is recorded{outside}."
    return CurrentRisk(version.number, None, RiskStatus(RiskStatusCode.NOT_AT_RISK, reason), episodes)


def note_data_after_silence(layout: Layout, risk: CurrentRisk, facts: Floats, now: int) -> tuple[CurrentRisk, int]:
    """Mark a patient whose episode was ended by a silence, if data has come since. Also return when the mark lapses.

    That data gives no risk, but the patient may well be in the bed, so they are listed again.
    """
    last_activity = last_activity_time(layout, facts, now)
    listed_until = last_activity + (layout.spec.episode.silence or 0)
    if last_activity <= risk.episodes[-1].end or now > listed_until:
        return risk, NEVER
    reason = f"{risk.status.reason} Data has come since. Send the missing events, or the discharge."
    return structs.replace(risk, status=risk.status._replace(reason=reason), has_data_after_silence=True), listed_until


def note_death(layout: Layout, risk: CurrentRisk, facts: Floats, now: int) -> CurrentRisk:
    """Take a patient out of care if their death is known, as when it is a survival model's outcome or has no time."""
    is_at_risk_of_all = bool(risk.probabilities) and None not in risk.probabilities
    if is_at_risk_of_all or not risk.in_care:
        return risk
    known_variables = facts[facts[:, KNOWN] <= now, VARIABLE].tolist()
    return risk if layout.death_variables.isdisjoint(known_variables) else structs.replace(risk, has_died=True)


def _list_prediction_inputs(scored: ScoredSlices, rows: Ints) -> Iterator[PredictionInputs]:
    """Return what the risks of some rows, each the last of its run, were worked out from."""
    features = scored.extracted.features
    row_numbers = rows.tolist()
    withheld_by_row = [scored.extracted.withheld[run] for run in scored.rows.runs[rows].tolist()]
    return map(
        PredictionInputs,
        scored.rows.numbers[rows].tolist(),
        features.elapsed[rows].tolist(),
        split_into_bytes(features.findings[rows]),
        [features.soft_evidence[row] for row in row_numbers],
        [withheld.variables if withheld else () for withheld in withheld_by_row],
        split_into_bytes(features.values[rows]),
        split_into_bytes(scored.hidden.histories[rows]) if scored.hidden else [b""] * len(rows),
        [scored.cautions[row] for row in row_numbers],
    )


def _hide_past_outcomes(model: Model, episode: Episode, probabilities: list[float]) -> Sequence[float | None]:
    """Return the probability for each horizon, with None where its outcome has happened."""
    if min(episode.risk_ends) == NEVER:
        return probabilities
    risk_ends = dict(zip(model.spec.outcomes, episode.risk_ends, strict=True))
    return [
        probability if risk_ends[outcome] == NEVER else None
        for (outcome, _), probability in zip(model.horizons, probabilities, strict=True)
    ]


def _judge_current_slice(
    version: ModelVersion, episode: Episode, scored: ScoredSlices, row: int, run: int, requirement_times: list[float]
) -> RiskStatus:
    """Return the status of a row that is the last of its run. Where several reasons hold, the first below is given."""
    model = version.model
    if episode.ended_undated:
        reason = f"The episode has ended: {model.spec.episode.ends} is recorded, with no exact time."
        return RiskStatus(RiskStatusCode.NOT_AT_RISK, reason)
    failed_rule = None
    if scored.eligibility[row] != ELIGIBLE:
        unmasked = scored.extracted.unmasked_features
        failed_rule = model.discretiser.find_failed_rule(unmasked.values[[row]], unmasked.findings[[row]])
    if failed_rule and failed_rule.verdict == INELIGIBLE:
        return RiskStatus(RiskStatusCode.NOT_AT_RISK, failed_rule.rule.reason)
    if not episode.start_known:
        reason = "The start of this stay is unknown. Send the admission or transfer that began it."
        return RiskStatus(RiskStatusCode.INSUFFICIENT, reason)
    withheld = scored.extracted.withheld[run]
    if withheld and withheld.blocking:
        return _explain_blocking_outages(withheld.blocking)
    status = check_required_inputs(model.spec, requirement_times)
    if status.code != RiskStatusCode.OK:
        return status
    if failed_rule:
        reason = f"Eligibility is unknown, because {failed_rule.rule.node} has no single plausible value."
        return RiskStatus(RiskStatusCode.INSUFFICIENT, reason)
    if version.unestimated_outcomes:
        outcomes = ", ".join(version.unestimated_outcomes)
        reason = f"The model has no stated prior for {outcomes} and has seen no onset yet."
        return RiskStatus(RiskStatusCode.INSUFFICIENT, reason)
    return status


def _explain_blocking_outages(outages: Sequence[Outage]) -> RiskStatus:
    """Say which outages leave a patient without a required input."""
    if open_outages := [outage for outage in outages if outage.is_open]:
        reason = f"{describe_outages(open_outages)} The risk cannot be given without it."
        return RiskStatus(RiskStatusCode.STALE, reason)
    variables = " or ".join(dict.fromkeys(outage.variable for outage in outages))
    return RiskStatus(RiskStatusCode.STALE, f"No sound {variables} has come since its feed was mended.")


def _explain_ended_episode(model: Model, episode: Episode) -> RiskStatus:
    """Say why a patient whose last episode is over has no risk."""
    if NEVER not in episode.risk_ends:
        names = [name_outcome(model.spec, name) for name in model.spec.outcomes]
        onsets = "; ".join(_describe_onset(episode, number, name) for number, name in enumerate(names))
        return RiskStatus(RiskStatusCode.NOT_AT_RISK, f"The outcome has happened: {onsets}.")
    if episode.ending == StayEnding.SILENT:
        silence = format_duration(model.spec.episode.silence or 0)
        reason = f"No data came for {silence} after {format_instant(episode.end)}, so the episode is censored."
        return RiskStatus(RiskStatusCode.STALE, reason)
    if episode.ending == StayEnding.SILENT_THEN_RECORDED:
        return RiskStatus(RiskStatusCode.NOT_AT_RISK, "The episode has ended.")
    if episode.ending == StayEnding.LONGEST:
        limit = format_duration(model.layout.longest_episode)
        return RiskStatus(RiskStatusCode.NOT_AT_RISK, f"The episode has outlasted the {limit} that the model covers.")
    return RiskStatus(RiskStatusCode.NOT_AT_RISK, f"The episode ended at {format_instant(episode.end)}.")


def _describe_onset(episode: Episode, outcome: int, name: str) -> str:
    if episode.onsets[outcome] == NEVER:
        return f"a diagnosis of {name} was recorded at {format_instant(episode.risk_ends[outcome])}"
    if episode.onsets[outcome] <= episode.start:
        return f"{name} was present when the episode began"
    if episode.labelled[outcome]:
        return f"{name} began at {format_instant(episode.onsets[outcome])}"
    return f"{name} is recorded, with no time of onset"
