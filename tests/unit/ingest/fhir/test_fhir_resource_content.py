"""The facts that single Observations and Conditions give to the sepsis model."""

import pytest

from tests.support.feeds import fhir
from tests.support.feeds.fhir import at, stamp
from wardcast import shipped
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.fhir.elements import decode_resource
from wardcast.ingest.fhir.resource_types.conditions import read_condition
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.site_file import DEFAULT_SITE
from wardcast.records.deferred_references import UndatedDiagnosis
from wardcast.records.facts import DATED, UNDATED, Fact

MAPPING = FeedMapping(Layout(shipped.load_model_source("icu-sepsis").spec), DEFAULT_SITE, None)
OBSERVATIONS = ObservationReader(MAPPING)
SEPSIS = fhir.coded("91302008", system="http://snomed.info/sct")


def read_observation(resource):
    return OBSERVATIONS.read(decode_resource(fhir.encoded(resource)))


def read_sepsis(encounter_key=None, **elements):
    condition = decode_resource(fhir.encoded({"resourceType": "Condition", "code": SEPSIS} | elements))
    return read_condition(MAPPING, OBSERVATIONS, condition, encounter_key)


def test_a_result_is_effective_when_taken_and_known_when_issued():
    assert read_observation(fhir.measured("lactate", 4.0, 1, issued=2)).facts == (Fact("lactate", 4.0, at(1), at(2)),)


def test_fahrenheit_is_converted():
    [fact] = read_observation(fhir.measured("temperature", 104, 1, unit="[degF]")).facts
    assert fact.value == pytest.approx(40, abs=0.01)


def test_a_zero_beside_an_absent_reason_is_no_value_and_another_number_is_refused():
    absent = {"dataAbsentReason": {"text": "error"}}
    assert read_observation(fhir.measured("heart_rate", 0, 1, **absent)).ignored_reason == "no value"
    with pytest.raises(WardcastError, match="both a value and a dataAbsentReason"):
        read_observation(fhir.measured("heart_rate", 80, 1, **absent))


def test_a_bad_component_is_refused_and_the_rest_is_kept():
    component = {"code": fhir.coded("9279-1"), "valueString": "laboured"}
    content = read_observation(fhir.measured("heart_rate", 80, 1, component=[component]))
    assert [fact.variable for fact in content.facts] == ["heart_rate"]
    assert content.refusal_reasons == [
        'gives respiratory_rate as "laboured", which is not one number. Send a quantity.'
    ]


def test_an_exact_onset_is_dated_and_known_from_when_it_was_recorded():
    assert read_sepsis(onsetDateTime=stamp(3), recordedDate=stamp(8)).facts == (
        Fact("sepsis_diagnosis", DATED, at(3), at(8)),
    )


def test_a_recorded_date_alone_is_not_an_onset():
    assert read_sepsis(recordedDate=stamp(8)).facts == (Fact("sepsis_diagnosis", UNDATED, at(8), at(8)),)


def test_a_billing_code_is_left_for_its_visit_to_date():
    content = read_sepsis("Encounter/e", category=[{"text": "encounter-diagnosis"}])
    assert content.facts == ()
    assert content.deferred == (UndatedDiagnosis("sepsis_diagnosis", "Encounter/e"),)


@pytest.mark.parametrize(
    ("elements", "reason"),
    [
        ({"clinicalStatus": {"text": "resolved"}}, "past history, and no new onset"),
        ({"onsetString": "two years ago"}, "past history, and no new onset"),
        ({"code": SEPSIS | {"text": "History of sepsis"}, "onsetDateTime": stamp(8)}, "past history, and no new onset"),
        ({"code": SEPSIS | {"text": "Family history of sepsis"}}, "a relative's diagnosis"),
        ({"verificationStatus": {"text": "provisional"}}, "planned or unconfirmed"),
    ],
)
def test_history_and_suspicion_are_not_new_sepsis(elements, reason):
    content = read_sepsis(recordedDate=stamp(8), **elements)
    assert (content.facts, content.ignored_reason) == ((), reason)


def test_a_diagnosis_with_nothing_to_date_it_is_refused():
    with pytest.raises(WardcastError, match="no onset, recorded date or encounter"):
        read_sepsis()
