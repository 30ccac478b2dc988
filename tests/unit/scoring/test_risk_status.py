"""A probability may be shown only while every required input is present and recent."""

from math import nan

import numpy as np
import pytest

from tests.support.pipeline import edited, source
from wardcast.records.times import HOUR, NEVER
from wardcast.scoring.status import RiskStatus, RiskStatusCode, check_required_inputs, compute_status_codes

REQUIRES = "requires: [{any_of: heart_rate, within: 4h}, {any_of: [lactate, sex], within: 8h}, {any_of: birth_date}]"
NO_PULSE = "No heart_rate in the last 4h."


@pytest.fixture(scope="module")
def spec():
    return edited("triage", ("nodes:", f"{REQUIRES}\nnodes:")).spec


def times(*hours):
    return np.array(hours, float) * HOUR


def test_a_status_turns_stale_just_after_its_input_expires(spec):
    status = check_required_inputs(spec, times(1, 1, 0))
    assert status.status_at(5 * HOUR) == ("ok", None)
    assert status.status_at(5 * HOUR + 1) == ("stale", NO_PULSE)


def test_the_input_that_expires_first_is_the_one_named(spec):
    status = check_required_inputs(spec, times(7, 1, 0))
    assert (status.fresh_until, status.stale_reason) == (9 * HOUR, "No lactate or sex in the last 8h.")


def test_every_absent_input_is_named(spec):
    status = check_required_inputs(spec, times(1, nan, nan))
    assert status.status_at(0) == ("insufficient", "Required inputs are absent: lactate or sex; birth_date.")


def test_a_model_that_requires_nothing_never_goes_stale():
    assert check_required_inputs(source("triage").spec, times()).status_at(NEVER) == ("ok", None)


def test_only_an_ok_status_turns_stale():
    status = RiskStatus(RiskStatusCode.NOT_AT_RISK, "Discharged.", fresh_until=0, stale_reason=NO_PULSE)
    assert status.status_at(HOUR) == ("not_at_risk", "Discharged.")


def test_many_slices_are_judged_each_at_its_own_end(spec):
    requirement_times = np.array([times(1, 1, 0), times(1, 1, 0), times(9, 1, 0), times(1, 1, nan)])
    codes = compute_status_codes(spec, requirement_times, slice_ends=times(5, 6, 10, 6))
    assert codes == ["ok", "stale", "stale", "insufficient"]
