"""`icu-kidney` expects more injury where KDIGO's urine criterion can be met, and explains that as a pattern of care."""

import numpy as np
import pytest

from tests.support.feeds.fhir import at
from tests.support.patient_facts import admission, measurement
from tests.support.pipeline import source
from wardcast.features.fact_window import facts_to_array
from wardcast.features.slice_runs import SliceRun
from wardcast.log_odds import logit
from wardcast.reasoning.explanation import explain
from wardcast.reasoning.subject import Subject

WEIGHT = measurement("weight", 80, 0)


def urine(hourly_volume, hours):
    return [measurement("urine_output", hourly_volume * hours.step, hour) for hour in hours]


def patient_at_hour_20(facts):
    version = source("icu-kidney").first_version()
    model = version.model
    fact_array = facts_to_array(model.layout, [admission(), measurement("creatinine", 1, 1), *facts])
    [slices] = model.extractor.extract_in_groups([SliceRun(fact_array, at(0), range(20, 21))])
    return Subject(version, 0, slices.features.findings[0], 20.0, {})


@pytest.mark.parametrize(
    ("facts", "odds_ratio"),
    [
        ([WEIGHT], 1),
        (urine(70, range(21)), 1),
        ([WEIGHT, *urine(70, range(8))], 1),
        ([WEIGHT, *urine(70, range(19, 21))], 2.8),
        ([WEIGHT, *urine(200, range(21))], 2.8),
        ([WEIGHT, *urine(70, range(21))], 6.3),
        ([WEIGHT, *urine(70, range(0, 21, 4))], 6.3),
    ],
    ids=["no urine", "no weight", "no longer charted", "no rate yet", "plenty", "ordinary", "charted four-hourly"],
)
def test_the_odds_rise_only_while_the_urine_criterion_can_be_met(facts, odds_ratio):
    risks = np.array([patient_at_hour_20(charted).predict_with_interval()[0] for charted in ([], facts)])

    assert np.exp(np.diff(logit(risks))) == pytest.approx(odds_ratio)


def test_plenty_of_urine_is_not_blamed_for_the_risk_that_charting_it_adds():
    explanation = explain(patient_at_hour_20([WEIGHT, *urine(200, range(21))]))

    [part] = [part for part in explanation.contributions if "urine" in part.name and part.log_odds > 0.01]
    assert (part.kind, part.text) == ("care", "Urine output being charted (yes)")
    assert np.exp(part.log_odds) == pytest.approx(2.8)
