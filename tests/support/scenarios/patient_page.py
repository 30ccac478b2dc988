"""Reads a patient's page as the server builds it, and checks that no two of its parts contradict each other."""

import re

import pytest

from wardcast.bayes.explanation import format_percent
from wardcast.log_odds import logit
from wardcast.serving.patient.overview import OverviewQuery, build_overview
from wardcast.serving.ward.model_reading import ModelReading
from wardcast.serving.ward.ward_list import WardQuery, build_ward_list
from wardcast.spec.display import name_outcome

RAW_WORDING = re.compile(r"[a-z]_[a-z]|\bCel\b|10\*3|\[Hg\]|\[pH\]|hours in hospital|\(not recorded\)|[↑↓]")
"""What a clinician should never be shown."""


def read_page(run, who="p", **query):
    """Return a patient's overview, having checked it against itself and against their row on the ward."""
    name = run.model.name
    with run.store.read() as connection:
        page, _ = build_overview(connection, {name: run.risk_service}, who, OverviewQuery(**query))
        ward, _ = build_ward_list(connection, [ModelReading(connection, name, run.risk_service, None)], WardQuery())
    for ward_row in ward.patients:
        if ward_row.patient == who and "horizon" not in query:
            assert ward_row == page.row
    _check_risk(page)
    _check_headline(page, run.model.spec)
    _check_lanes(page)
    _check_alerts(page)
    if page.reasons:
        _check_reasons(page, run.model.spec)
    assert not RAW_WORDING.search(" ".join(_list_words(page)))
    return page


def find_lane(page, variable):
    """Return a variable's lane, or None if it has none."""
    return next((lane for lane in page.timeline.lanes if lane.variable == variable), None)


def _check_risk(page):
    """Check that the tile, the last point of the chart, the reasons and the organs are of one risk."""
    tile = page.row.risks[page.selected]
    horizon = page.outcomes[page.selected].horizon
    [answer] = [risk for risk in page.risk.risks if (risk.outcome, risk.horizon) == (tile.outcome, horizon)]
    assert (tile.probability, tile.interval) == (answer.probability, answer.interval)
    assert (page.reasons is None) == (tile.probability is None)
    for organ in page.timeline.hidden:
        assert (organ.latest is None) == (tile.probability is None)
        assert organ.latest is None or organ.latest == organ.points[-1]
    if tile.probability is None:
        return
    last_point = page.timeline.risk[-1]
    assert (last_point.time, last_point.probability) == (page.risk.as_of, tile.probability)
    assert f"is {format_percent(tile.probability)}," in page.reasons.summary
    drawn = [point.probability for point in page.timeline.risk[-5:-1] if point.probability is not None]
    if len(drawn) == 4 and tile.direction in ("rising", "falling"):
        assert (tile.probability > drawn[0]) == (tile.direction == "rising")


def _check_headline(page, spec):
    for risk, outcome in zip(page.row.risks, page.outcomes, strict=True):
        name = name_outcome(spec, risk.outcome)
        is_high = risk.probability is not None and risk.level >= 1
        if risk.probability is not None and outcome.horizon == outcome.high_horizon:
            assert is_high == (risk.probability >= outcome.high_from)
        assert (f"{name} is high" in page.headline) == is_high
        assert bool(re.search(f"{name} is (high and )?rising", page.headline)) == (risk.direction == "rising")
        assert (f"Recorded: {name}" in page.headline) == (risk.status == "recorded")
        assert (f"{name} is unknown" in page.headline) == (risk.status in ("stale", "insufficient"))


def _check_lanes(page):
    timeline = page.timeline
    for lane in timeline.lanes:
        if lane.kind != "number" or not lane.points:
            continue
        time, value = lane.points[-1]
        assert (time, value) == (lane.latest.time, _read_number(lane.latest.text))
        assert timeline.start <= lane.points[0][0] <= time <= timeline.end
        low, high = lane.normal or (value, value)
        assert lane.latest.flag == ("high" if value > high else "low" if value < low else None)


def _check_alerts(page):
    active = [record.alert for record in page.alerts if record.alert.state != "cleared"]
    assert active == page.row.alerts
    assert ("alert" in page.row.concerns) == any(alert.state == "open" for alert in active)
    for record in page.alerts:
        assert record.changes[-1].alert.state == record.alert.state
    if "alert" in page.row.concerns:
        assert re.search(r"\w is high(?! or)|still unanswered", page.headline)


def _check_reasons(page, spec):
    reasons = page.reasons
    probability = page.row.risks[page.selected].probability
    total = sum(reason.log_odds for reason in reasons.patient + reasons.care)
    assert logit(reasons.baseline) + total == pytest.approx(logit(probability), abs=0.1)
    raising = {reason.text.casefold() for reason in reasons.patient if reason.log_odds > 0}
    assert {reason.casefold() for reason in page.row.reasons} - {"pattern of care"} <= raising
    for reason in reasons.patient + reasons.changes:
        if len(reason.variables) != 1:
            continue
        lane = find_lane(page, reason.variables[0])
        if quoted := re.match(rf"{re.escape(lane.display)} (-?[\d.]+)(?![\d.]| to| or)", reason.text):
            assert float(quoted[1]) == _read_number(lane.latest.counted_as or lane.latest.text), reason.text
        is_ordered = spec.variables[lane.variable].worse in ("both", lane.latest.flag)
        if lane.latest.flag and is_ordered and not lane.latest.counted_as and reason in reasons.patient:
            assert reason.log_odds > 0, reason.text


def _read_number(text):
    return float(re.match(r"-?[\d.]+", text)[0])


def _list_words(page):
    yield page.headline
    yield from (risk.reason or risk.caution or "" for risk in page.row.risks)
    for lane in page.timeline.lanes:
        yield from (lane.display, lane.unit, lane.latest.text if lane.latest else "")
    if page.reasons:
        yield page.reasons.summary
        yield from (reason.text for reason in page.reasons.patient + page.reasons.care + page.reasons.changes)
