"""What a diagnosis's words and times say of whether it is new, past or only suspected, in each format."""

from itertools import permutations

import pytest

from tests.support.feeds.fhir import admitted, coded, sepsis, stamp, stay, without
from tests.support.feeds.hl7 import adt, message, pid, segment, time
from tests.support.reading import Read, hours

RESOLVED = {"clinicalStatus": coded("resolved"), "encounter": {"reference": "Encounter/p-icu"}}
LISTED = RESOLVED | {"category": [coded("problem-list-item")]}
BILLED = RESOLVED | {"category": [coded("encounter-diagnosis")]}
AT_ENTRY = {"onsetDateTime": stamp(2)}
NEGATIVE = (None, True)
ONSET = (2, True)
UNLABELLED = (None, False)


def label_of(*events):
    """The stay's hour of onset, and whether it teaches."""
    [episode] = Read(*events).episodes()
    [is_labelled] = episode.labelled
    return hours(episode.onsets[0]) if is_labelled else None, is_labelled


def fhir_label(*versions):
    conditions = [without(sepsis(2), "onsetDateTime", "verificationStatus") | version for version in versions]
    return label_of(*admitted(9), stay(end=9), *conditions)


def updated(hour):
    return {"meta": {"lastUpdated": stamp(hour)}}


def worded(text):
    return {"code": sepsis(2)["code"] | {"text": text}}


def dg1(text, kind="A"):
    return adt("A08", 3, more=[segment("DG1", f3="A41.9^Sepsis^I10", f4=text, f5=time(2), f6=kind)])


def prb(text="Sepsis", sent=3, trigger="PC1", **fields):
    problem = segment("PRB", **{"f1": "AD", "f2": time(2), "f3": f"A41.9^{text}^I10", "f4": 1, "f16": time(2)} | fields)
    return message(f"PPR^{trigger}", time(sent), pid(), problem)


@pytest.mark.parametrize(
    ("condition", "wanted"),
    [
        (LISTED | {"onsetString": "90 days ago"}, NEGATIVE),
        (LISTED | {"onsetString": "ten days ago"}, NEGATIVE),
        (LISTED | {"onsetString": "2019, now resolved"}, NEGATIVE),
        (LISTED | {"onsetString": "on admission in 2019"}, NEGATIVE),
        (LISTED | {"onsetString": "yesterday at 2015"}, UNLABELLED),
        ({"onsetString": "90 days ago"}, NEGATIVE),
        ({"onsetString": "ten days ago"}, UNLABELLED),
        ({"onsetString": "in 2019, and again since yesterday"}, UNLABELLED),
        (BILLED | {"onsetAge": {"value": 52, "unit": "a"}}, NEGATIVE),
        (BILLED | {"onsetString": "in 2019"}, NEGATIVE),
        (BILLED | {"onsetString": "in March 2024"}, UNLABELLED),
        (BILLED | {"onsetString": "ten days ago"}, UNLABELLED),
        (BILLED | {"abatementString": "years ago"}, NEGATIVE),
        (BILLED | worded("Sepsis, resolved"), UNLABELLED),
        (BILLED | worded("Sepsis due to coronavirus disease 2019, resolved"), UNLABELLED),
        (LISTED | AT_ENTRY, NEGATIVE),
        (LISTED | AT_ENTRY | updated(2), NEGATIVE),
        (LISTED | AT_ENTRY | {"abatementDateTime": stamp(2)}, NEGATIVE),
        (LISTED | AT_ENTRY | updated(60) | {"abatementString": "years ago"}, NEGATIVE),
        (LISTED | AT_ENTRY | updated(60), ONSET),
        (LISTED | AT_ENTRY | {"meta": {"versionId": "2"}}, ONSET),
        (LISTED | AT_ENTRY | updated(2) | {"abatementDateTime": stamp(5)}, ONSET),
        (LISTED | AT_ENTRY | {"recordedDate": stamp(8)}, ONSET),
        (BILLED | AT_ENTRY, ONSET),
    ],
)
def test_a_diagnosis_is_history_only_if_it_was_over_before_this_stay(condition, wanted):
    assert fhir_label(condition) == wanted


def test_an_onset_is_kept_when_a_version_with_no_time_resolves_it():
    for versions in permutations([AT_ENTRY, LISTED | AT_ENTRY]):
        assert fhir_label(*versions) == ONSET


def test_a_problem_is_history_if_it_is_added_as_resolved_and_an_onset_if_it_is_resolved_later():
    assert label_of(adt("A01", 0), prb(f14="resolved")) == NEGATIVE
    assert label_of(adt("A01", 0), prb(sent=60, trigger="PC2", f1="UP", f14="resolved")) == ONSET


NO_ONSET = [
    "Sepsis, history of",
    "Sepsis (hx)",
    "Sepsis, family history of",
    "Sepsis (resolved 2019)",
    "Sepsis - resolved years ago",
    "Rule out sepsis",
    "Suspected sepsis",
    "Sepsis, suspected",
    "Sepsis?",
    "Sepsis not ruled out",
    "Sepsis ruled out",
    "Sepsis, unspecified organism (ruled out)",
    "No evidence of sepsis",
]
CURRENT = [
    "Sepsis in a patient with history of splenectomy",
    "Sepsis, history of splenectomy",
    "Sepsis, suspected urinary source",
    "Sepsis, meningitis ruled out",
    "Sepsis with meningitis ruled out",
    "Sepsis due to pneumonia, suspected",
    "Sepsis - UTI?",
    "Sepsis, lymphoma resolved 2019",
    "Sepsis, unresolved",
]


@pytest.mark.parametrize("text", NO_ONSET + CURRENT)
def test_wording_means_the_same_in_every_format(text):
    wanted = ONSET if text in CURRENT else NEGATIVE
    assert fhir_label(AT_ENTRY | worded(text)) == wanted
    assert label_of(adt("A01", 0), dg1(text)) == wanted
    assert label_of(adt("A01", 0), prb(text)) == wanted


def test_a_stated_confirmation_overrules_the_wording():
    assert fhir_label(AT_ENTRY | worded("Suspected sepsis") | {"verificationStatus": coded("confirmed")}) == ONSET
    assert label_of(adt("A01", 0), prb("Suspected sepsis", f13="confirmed")) == ONSET


@pytest.mark.parametrize(
    ("text", "wanted"),
    [("Sepsis ruled out", NEGATIVE), ("Probable sepsis", UNLABELLED), ("Sepsis, resolved", UNLABELLED)],
)
def test_a_final_diagnosis_counts_unless_it_is_ruled_out(text, wanted):
    assert label_of(adt("A01", 0), dg1(text, "F")) == wanted
