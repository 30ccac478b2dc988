"""One patient under several names."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.feeds import fhir, hl7
from tests.support.feeds.fhir import admitted, measured, patient, stay, vitals
from tests.support.pipeline import Pipeline
from tests.support.reading import Read, site

SYSTEM = "urn:oid:1.2.3"
BOTH = site(patients={"identifier": [SYSTEM, "GENERAL"]})


def numbered(who, value, system=SYSTEM, **extra_fields):
    return patient(who) | {"identifier": [{"system": system, "value": value}]} | extra_fields


def replaced(old, new):
    return patient(old, born="1930-01-01") | {
        "link": [{"type": "replaced-by", "other": {"reference": f"Patient/{new}"}}]
    }


@pytest.mark.parametrize(
    "subject",
    [
        {"identifier": {"system": SYSTEM, "value": "7"}},
        {"reference": f"Patient?identifier={SYSTEM}%7C7"},
        {"reference": "#it"},
    ],
)
def test_a_fact_sent_by_identifier_waits_for_its_patient(pipeline, subject):
    events = [measured("lactate", 3, 1, subject=subject, contained=[numbered("it", "7")]), numbered("p", "7")]
    for ordered in permutations(events):
        run = pipeline("triage")
        for event in ordered:
            run.send([event])
        assert run.values("lactate") == Read(*ordered).values("lactate") == [(1, 3)]


@pytest.mark.parametrize("holders", [2, 30])
def test_an_identifier_that_patients_share_names_none_of_them(pipeline, holders):
    run = pipeline("triage")
    people = [numbered(f"p{i}", "family") for i in range(holders)]
    run.send([measured("lactate", 3, 1, subject={"identifier": {"system": SYSTEM, "value": "family"}})])
    for person in people:
        run.send([person])
    assert [run.values("lactate", person["id"]) for person in people] == [[]] * holders
    assert {run.risk(person["id"]).patient for person in people} == {person["id"] for person in people}
    run.send([fhir.deleted(person) for person in people[1:]])
    assert run.values("lactate", "p0") == [(1, 3)]


@pytest.mark.parametrize(
    "merge", [replaced("old", "p"), *(hl7.merge("old", "p", 40, t) for t in ("A34", "A40", "A47"))]
)
def test_merged_patients_are_one_patient_counted_once(pipeline, merge):
    merged = pipeline()
    never_split = pipeline()
    first = vitals(15, "old", fhir.ILL)
    second = vitals(15, "p", start=15)
    merged.send([patient("old", born="1930-01-01"), stay("old"), *first, patient(), stay(), *second], 30)
    assert {who for who, *_ in merged.lessons()} == {"old"}
    merged.send([merge], 30)
    never_split.send([*admitted(15, values=fhir.ILL), *second], 30)
    assert merged.lessons() == never_split.lessons() and merged.findings() == never_split.findings()
    assert merged.risk("old") == merged.risk("p") and merged.risk().status == "ok"
    assert [who for who, *_ in merged.worklist()] == ["p"]


def test_a_link_that_is_taken_back_parts_the_patients_again(pipeline):
    run = pipeline(frozen=True)
    run.send([*admitted(9, "old", fhir.ILL), *admitted(9)])
    before = run.probabilities("old"), run.probabilities()
    run.send([replaced("old", "p")])
    run.send([patient("old")])
    assert (run.probabilities("old"), run.probabilities()) == before


def test_a_patient_who_arrives_by_v2_and_by_fhir_is_one_patient(pipeline):
    events = [
        hl7.adt("A01", 0, who="7"),
        fhir.bundle(vitals(2)),
        numbered("p", "7"),
        fhir.bundle(admitted(2, "7", fhir.ILL)),
    ]
    for ordered in (events, events[::-1]):
        run = pipeline(site=BOTH)
        for event in ordered:
            run.send([event])
        assert run.risk("mrn:7") == run.risk("p") and run.risk().status == "ok"
        assert [who for who, *_ in run.worklist()] == ["7", "p"]  # whose FHIR id only looks the same


@pytest.mark.parametrize("identifier_fields", [{"use": "old"}, {"period": {"end": "2001"}}, {"value": "UNKNOWN"}])
def test_a_retired_or_made_up_record_number_merges_nobody(identifier_fields):
    first = patient("a") | {"identifier": [{"system": SYSTEM, "value": "7"} | identifier_fields]}
    assert list(Read(first, numbered("b", identifier_fields.get("value", "7")), local=BOTH).patients) == ["a", "b"]


def test_two_people_under_one_id_get_no_risk(pipeline):
    run = pipeline()
    run.send([*admitted(2), hl7.adt("A01", 0, person=hl7.pid(born="19900505"))])
    assert (run.risk().status, run.risk().risks[0].probability) == ("insufficient", None)


def test_a_merge_that_is_reversed_leaves_the_later_survivor():
    for events in permutations([hl7.merge("a", "b", 1), hl7.merge("b", "a", 2), measured("lactate", 3, 1, "b")]):
        assert list(Read(*events).patients) == ["a"]


NAMES = st.sampled_from("abcd")
EVENTS = st.one_of(
    st.builds(replaced, NAMES, NAMES),
    st.builds(numbered, NAMES, NAMES, st.sampled_from([SYSTEM, "insurer"])),
    st.builds(hl7.merge, NAMES, NAMES, st.integers(0, 3)),
    st.builds(lambda who, hour: hl7.adt("A01", hour, who=who), NAMES, st.integers(0, 3)),
    st.builds(lambda who, hour: measured("lactate", 1 + hour, hour, who), NAMES, st.integers(0, 5)),
    st.builds(lambda n: measured("lactate", 9, 1, subject={"identifier": {"system": "insurer", "value": n}}), NAMES),
    st.builds(lambda who: fhir.deleted(patient(who)), NAMES),
)


@given(events=st.lists(EVENTS, min_size=4, max_size=14), size=st.integers(1, 4))
def test_the_store_finds_the_same_patients_a_batch_at_a_time_as_all_at_once(tmp_path_factory, events, size):
    folder = tmp_path_factory.mktemp("identities")
    with Pipeline(folder / "a.db", site=BOTH) as stepwise, Pipeline(folder / "b.db", site=BOTH) as whole:
        for start in range(0, len(events), size):
            stepwise.send(events[start : start + size], 30)
        whole.send(events, 30)
        assert (stepwise.findings(), stepwise.lessons()) == (whole.findings(), whole.lessons())
        read = Read(*events, local=BOTH)
        for who in {*read.patients, *"abcd"}:
            assert stepwise.values("lactate", who) == read.values("lactate", who)
