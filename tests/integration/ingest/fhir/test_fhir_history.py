"""A diagnosis from the patient's past is no new onset."""

import pytest

from tests.support.feeds.fhir import ILL, admitted, coded, sepsis, stamp, stay, without
from tests.support.reading import Read
from wardcast.records.facts import UNDATED

VISIT = {"encounter": {"reference": "Encounter/p-icu"}}
RESOLVED = {"clinicalStatus": coded("resolved")}
LISTED = {"category": [coded("problem-list-item")]}
BILLED = {"category": [coded("encounter-diagnosis")]}
ENTERED_TODAY = without(sepsis(2), "onsetDateTime")


def worded(text):
    return {"code": ENTERED_TODAY["code"] | {"text": text}}


HISTORY = {
    "abated last week": RESOLVED | {"abatementDateTime": stamp(-24 * 5)},
    "resolved": RESOLVED,
    "inactive": {"clinicalStatus": coded("inactive")},
    "in remission": {"clinicalStatus": coded("remission")},
    "resolved, in SNOMED CT": {"clinicalStatus": coded("413322009")},
    "abated in 2019": RESOLVED | {"abatementDateTime": "2019-05-02"},
    "abated in 2019, as this visit's code": RESOLVED | BILLED | {"abatementDateTime": "2019"},
    "abated over a period": {"abatementPeriod": {"start": "2019-05-02", "end": "2019-06-01"}},
    "abated at an age": {"abatementAge": {"value": 65, "unit": "a"}},
    "abated in a range of ages": {"abatementRange": {"low": {"value": 60}}},
    "abated, in words": {"abatementString": "years ago"},
    "onset in words": {"onsetString": "after her hip operation"},
    "onset as a year in text": {"onsetString": "2019"},
    "onset at an age": {"onsetAge": {"value": 65, "unit": "a"}},
    "onset in a range of ages": {"onsetRange": {"low": {"value": 60}, "high": {"value": 65}}},
    "onset in 2019": {"onsetDateTime": "2019"},
    "onset before a date": {"onsetPeriod": {"end": "2019-05-02"}},
    "onset filled in with the time of entry": RESOLVED | {"onsetDateTime": stamp(2), "abatementDateTime": "2019"},
    "called history": worded("History of sepsis"),
    "called history, with the time of entry": worded("h/o sepsis") | {"onsetDateTime": stamp(2)},
    "a relative's": worded("Family history of sepsis") | {"onsetDateTime": stamp(2)},
    "in the medical history": {"category": [coded("medical-history")]},
    "listed, and not said to be active": LISTED | {"clinicalStatus": None},
    "listed since 2019": LISTED | {"recordedDate": "2019-05-02T10:00:00Z"},
}


def entry(changes):
    return {key: value for key, value in (ENTERED_TODAY | changes).items() if value is not None}


@pytest.mark.parametrize("visit", [{}, VISIT], ids=["alone", "with its visit"])
@pytest.mark.parametrize("changes", HISTORY.values(), ids=HISTORY)
def test_history_leaves_the_stay_at_risk_and_a_negative(changes, visit):
    [episode] = Read(*admitted(9), stay(end=9), entry(changes | visit)).episodes()
    [without_history] = Read(*admitted(9), stay(end=9)).episodes()
    assert episode == without_history
    assert episode.label(0, episode.start, episode.end) == (0, 1.0)


def test_a_patient_in_shock_keeps_their_risk_and_teaches_as_any_other(pipeline):
    with_history = pipeline()
    plain = pipeline()
    names = ["abated in 2019", "onset in words", "onset at an age"]
    entries = [entry(HISTORY[name] | LISTED | VISIT | {"id": f"c{i}"}) for i, name in enumerate(names)]
    with_history.send([*admitted(9, values=ILL), *entries], 9)
    plain.send(admitted(9, values=ILL), 9)
    assert with_history.risk().status == "ok"
    assert with_history.probabilities() == plain.probabilities()
    for run in (with_history, plain):
        run.send([stay(end=9)], 90)
    assert with_history.lessons() == plain.lessons() != {}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        LISTED,
        BILLED | RESOLVED | VISIT,
        BILLED | {"onsetString": "not sure"},
        {"onsetString": "This morning"},
        {"onsetDateTime": "2024-03-01"} | RESOLVED,
        {"recordedDate": stamp(8), "abatementDateTime": stamp(7)} | RESOLVED,
        {"onsetDateTime": "2019-05-02T10:00:00Z", "clinicalStatus": coded("recurrence")},
    ],
)
def test_a_diagnosis_that_may_belong_to_this_stay_is_undated(changes):
    values = Read(*admitted(9), stay(end=9), entry(changes)).values("sepsis_diagnosis")
    assert {value for _, value in values} == {UNDATED}
    assert all(-24 < hour < 9 for hour, _ in values)


def test_an_onset_in_this_stay_is_kept_once_it_is_resolved():
    [episode] = Read(*admitted(9), sepsis(2), sepsis(2) | RESOLVED | LISTED).episodes()
    assert episode.label(0, episode.start, episode.start + 6 * 3_600_000) == (1, 1.0)


def test_a_resolved_outcome_with_no_abatement_does_not_rule_out_every_later_stay(pipeline):
    active = pipeline(model="pulse")
    resolved = pipeline(model="pulse")
    active.send([*admitted(3), sepsis(-24 * 900, 2)], 3)
    resolved.send([*admitted(3), sepsis(-24 * 900, 2) | RESOLVED], 3)
    assert active.risk().status == "not_at_risk"
    assert resolved.risk().status == "ok"


def test_an_old_cancer_entered_today_starts_no_episode_today():
    cancer = entry({"code": coded("254837009", system="snomed"), "onsetAge": {"value": 50, "unit": "a"}})
    read = Read(cancer, model="breast-survival")
    assert (read.patients, read.ignored) == ({}, {"past history, and no new onset": 1})
