"""Says in a sentence or two what is happening to a patient, from the same row that the ward list shows."""

import re
from collections.abc import Mapping, Sequence

from wardcast.phrases import join_phrases
from wardcast.serving.patient.lanes import Lane
from wardcast.serving.ward.model_reading import ModelReading, WardRisk
from wardcast.serving.ward.ward_list import WardRow
from wardcast.spec.display import name_outcome, uncapitalise

_MAX_NAMED_ABNORMAL = 3
_HIGH_COURSES: dict[str | None, str] = {"rising": "high and rising", "falling": "high but falling"}
_NORMAL_RANGE = re.compile(r" \(normal [^)]*\)")


def write_headline(row: WardRow, readings: Mapping[str, ModelReading], lanes: Sequence[Lane]) -> str:
    """Return what has happened, which risks are high or rising and why, and which are unknown.

    Where no risk is high, it names the abnormal measurements, so that a low risk does not hide them.
    """

    def name(risks: Sequence[WardRisk]) -> str:
        return join_phrases([name_outcome(readings[risk.model].model.spec, risk.outcome) for risk in risks])

    lead = row.risks[row.lead]
    recorded = [risk for risk in row.risks if risk.status == "recorded"]
    unknown = [risk for risk in row.risks if risk.status in ("stale", "insufficient")]
    scored = [risk for risk in row.risks if risk.status == "ok"]
    high = [risk for risk in scored if (risk.level or 0) >= 1]
    rising = [risk for risk in scored if risk.direction == "rising" and risk not in high]

    sentences = []
    if recorded:
        sentences.append(f"Recorded: {name(recorded)}.")
    if lead in high or lead in rising:
        course = "rising" if lead in rising else _HIGH_COURSES.get(lead.direction, "high")
        reasons = [uncapitalise(_NORMAL_RANGE.sub("", reason)) for reason in row.reasons]
        cause = f", raised most by {join_phrases(reasons)}" if reasons else ""
        sentences.append(f"The risk of {name([lead])} is {course}{cause}.")
    for course, risks in (("high", high), ("rising", rising), ("unknown", unknown)):
        if others := [risk for risk in risks if risk is not lead or risks is unknown]:
            subject = "risks of {} are" if len(others) > 1 else "risk of {} is"
            sentences.append(f"The {subject.format(name(others))} {course}.")
    if scored and not (high or rising):
        sentences.append(f"No {'other ' if recorded or unknown else ''}risk is high or rising.")
    alerted = {(alert.model, alert.outcome) for alert in row.alerts if alert.state == "open"}
    if earlier := [risk for risk in row.risks if (risk.model, risk.outcome) in alerted and risk not in high]:
        sentences.append(f"An earlier alert about {name(earlier)} is still unanswered.")
    if not sentences:
        return "No model is scoring this patient now."
    if scored and not (high or rising):
        sentences += _name_abnormal_values(lanes)
    return " ".join(sentences)


def _name_abnormal_values(lanes: Sequence[Lane]) -> list[str]:
    names = [uncapitalise(lane.display) for lane in lanes if lane.latest and lane.latest.flag]
    if len(names) > _MAX_NAMED_ABNORMAL + 1:
        names[_MAX_NAMED_ABNORMAL:] = [f"{len(names) - _MAX_NAMED_ABNORMAL} more"]
    return [f"Outside the normal range: {join_phrases(names)}."] if names else []
