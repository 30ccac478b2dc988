"""What the English text of a diagnosis says of whose it is, how sure it is, and when it was."""

import pytest

from wardcast.ingest.fhir.elements import CodeableConcept
from wardcast.ingest.fhir.resource_types.diagnosis_wording import (
    FAMILY_HISTORY_PATTERN,
    PAST_HISTORY_PATTERN,
    has_wording,
    infer_status_from_wording,
    parse_times_ago,
)
from wardcast.records.resources import ResourceStatus
from wardcast.records.times import DAY

JANUARY_11_2024 = 1_704_931_200_000


@pytest.mark.parametrize(
    ("text", "stage"),
    [
        ("Sepsis", ResourceStatus.FINAL),
        ("Rule out sepsis", ResourceStatus.PLANNED),
        ("Sepsis cannot be excluded", ResourceStatus.PLANNED),
        ("?sepsis", ResourceStatus.PLANNED),
        ("Sepsis ruled out", ResourceStatus.WITHDRAWN),
        ("No evidence of sepsis", ResourceStatus.WITHDRAWN),
        ("Sepsis, meningitis ruled out", ResourceStatus.FINAL),
        ("Sepsis due to pneumonia, suspected", ResourceStatus.FINAL),
    ],
)
def test_doubt_and_denial_count_only_where_they_qualify_the_diagnosis(text, stage):
    assert infer_status_from_wording(CodeableConcept(text=text), "sepsis") == stage


def test_a_suspicion_counts_for_a_variable_that_asks_for_one():
    concept = CodeableConcept(text="Suspected infection")
    assert infer_status_from_wording(concept, "suspected_infection") == ResourceStatus.FINAL


@pytest.mark.parametrize(
    ("text", "is_past", "is_family"),
    [
        ("Hx of sepsis", True, False),
        ("Sepsis, history of", True, False),
        ("Sepsis, history of splenectomy", False, False),
        ("Family history of breast cancer", False, True),
    ],
)
def test_past_and_family_history_are_told_apart(text, is_past, is_family):
    concept = CodeableConcept(text=text)
    assert has_wording(concept, PAST_HISTORY_PATTERN) == is_past
    assert has_wording(concept, FAMILY_HISTORY_PATTERN) == is_family


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("three weeks ago", [21]),
        ("last week", [7]),
        ("this morning", [0]),
        ("in 2023", [10]),
        ("at 1930", []),
        ("coronavirus disease 2019", []),
    ],
)
def test_a_time_in_words_is_read_as_the_least_that_it_can_mean(text, days):
    assert [length / DAY for length in parse_times_ago(text, JANUARY_11_2024)] == days
