"""DG1, PR1 and PRB: which diagnoses are current, and which of them date an onset."""

from itertools import permutations

import pytest

from tests.support.any_order import read_in_any_order
from tests.support.feeds.hl7 import adt, message, pid, segment, time
from tests.support.reading import Read, hours
from wardcast.records.facts import DATED, UNDATED

SEPSIS = "A41.9^^I10"
SHOCK = "R65.21^^I10"
PANCREATITIS = "K85.9^^I10"
ADMISSION = adt("A01", 0)


def dg1(code, kind, when=None, **fields):
    return segment("DG1", **{"f3": code, "f5": time(when), "f6": kind} | fields)


def update(sent, *diagnoses, **fields):
    return adt("A08", sent, more=diagnoses, **fields)


def bill(sent, *diagnoses, kind="BAR^P05"):
    return message(kind, time(sent), pid(), segment("PV1", f19="v1"), *diagnoses)


def sepsis_facts(read):
    """Each (value, effective hour, known hour)."""
    assert not read.refused
    facts = (fact for fact in read.patients["p"] if fact.variable == "sepsis_diagnosis")
    return sorted((fact.value, hours(fact.effective), hours(fact.known)) for fact in facts)


SUSPECTED = update(6, dg1(SEPSIS, "W", 5))


@pytest.mark.parametrize(
    ("events", "wanted"),
    [
        ([SUSPECTED], []),
        ([SUSPECTED, update(9, dg1(PANCREATITIS, "W", 5))], []),
        ([SUSPECTED, update(30, dg1(SHOCK, "F", 30))], [(DATED, 5, 30)]),
        ([SUSPECTED, update(9), bill(30, dg1(SEPSIS, "F")), bill(40, dg1(SEPSIS, "F"))], [(DATED, 5, 30)]),
        ([update(30, dg1(SEPSIS, "W", 5), dg1(SEPSIS, "F", f19=time(20)))], [(DATED, 5, 20)]),
        ([SUSPECTED, update(9, dg1(PANCREATITIS, "W")), update(30, dg1(SEPSIS, "F", 30))], [(UNDATED, 0, 0)]),
        ([SUSPECTED, update(30, dg1(SEPSIS, "F")), update(40, dg1(PANCREATITIS, "F"))], []),
        ([update(6, dg1(SEPSIS, "A", 5)), update(9, dg1(PANCREATITIS, "A"))], []),
        ([update(6, dg1(SEPSIS, "A", 5)), update(9, 'DG1|""')], []),
        ([update(6, dg1(SEPSIS, "A", 5)), update(9, "DG1|1"), bill(30, dg1(SEPSIS, "F"))], [(DATED, 5, 5)]),
        ([SUSPECTED, bill(30, dg1(SEPSIS, "F")), update(40, dg1(PANCREATITIS, "A"))], [(DATED, 5, 30)]),
        (
            [update(6, dg1(SEPSIS, "A", 5)), update(9, dg1(PANCREATITIS, "A"), visit="v2", f2="O", f3="")],
            [(DATED, 5, 5)],
        ),
        ([update(6, dg1(SEPSIS, "A", 5)), update(9, dg1(PANCREATITIS, "A", f21="A"))], [(DATED, 5, 5)]),
        ([update(6, dg1(SEPSIS, "A", 5)), update(9, dg1(SEPSIS, "A", f21="D"))], []),
        ([update(6, dg1(SEPSIS, "A", 5, f20="d1")), update(9, dg1(PANCREATITIS, "A", f20="d1", f21="U"))], []),
        ([SUSPECTED, bill(30, dg1(SEPSIS, "F", f21="U"), kind="BAR^P12")], [(DATED, 5, 30)]),
        ([bill(9, dg1(SEPSIS, "F")), bill(30, dg1(PANCREATITIS, "F"), kind="DFT^P03")], [(UNDATED, 0, 0)]),
        ([update(9, dg1(SEPSIS, "F", f26="Y"))], [(DATED, 0, 9)]),
    ],
    ids=[
        "working",
        "ruled out",
        "confirmed",
        "confirmed by billing, twice",
        "confirmed in one list",
        "ruled out, then coded",
        "confirmed, then recoded",
        "replaced",
        "all deleted",
        "an empty segment",
        "the ward's list leaves billing's",
        "another visit's list",
        "added to",
        "deleted",
        "updated to another code",
        "updated to final",
        "a charge replaces nothing",
        "present on admission",
    ],
)
def test_the_current_diagnoses_are_the_same_in_any_order(events, wanted):
    for ordered in permutations(events):
        assert sepsis_facts(Read(*ordered, ADMISSION, ordered[0])) == wanted


def test_the_updater_agrees_with_a_file(pipeline):
    read = read_in_any_order(pipeline, ADMISSION, SUSPECTED, update(30, dg1(SEPSIS, "F")))
    assert [(hours(episode.onsets[0]), episode.labelled) for episode in read.episodes()] == [(5, (True,))]


@pytest.mark.parametrize("kind", ["F", "A", ""])
@pytest.mark.parametrize("when", ["20190504", "201905041000", "2019"])
def test_a_diagnosis_carried_over_from_years_ago_is_no_new_onset(kind, when):
    [episode] = Read(adt("A01", 0, more=[dg1(SEPSIS, kind, f5=when)])).episodes()
    assert (hours(episode.onsets[0]), episode.labelled) == (None, (True,))


@pytest.mark.parametrize("wording", ["History of sepsis", "Family history of sepsis", "R/O sepsis", "? sepsis"])
def test_an_admitting_diagnosis_that_is_worded_as_past_or_suspected_is_no_onset(wording):
    for diagnosis in (dg1(f"A41.9^{wording}^I10", "A", 0), dg1(SEPSIS, "A", f4=wording)):
        assert sepsis_facts(Read(adt("A01", 0, more=[diagnosis]))) == []


def test_with_no_visit_numbers_a_readmissions_list_leaves_the_earlier_stays():
    first = [adt("A01", 0, visit=""), adt("A03", 9, visit="", more=[dg1(SEPSIS, "A", 5)])]
    assert sepsis_facts(Read(*first, adt("A01", 30, visit="", more=[dg1(PANCREATITIS, "A")]))) == [(DATED, 5, 5)]


@pytest.mark.parametrize(("fields", "reason"), [({"f6": "Z"}, "DG1-6"), ({"f21": "Z"}, "DG1-21")])
def test_an_unknown_type_or_action_is_refused_and_takes_nothing_back(fields, reason):
    read = Read(ADMISSION, update(6, dg1(SEPSIS, "A", 5)), update(9, dg1(SEPSIS, "A", **fields)))
    assert reason in read.refused[0] and "sepsis_diagnosis" in {fact.variable for fact in read.patients["p"]}


def surgery(when, **fields):
    return segment("PR1", f3="392021009^^SCT", f5=time(when), **fields)


@pytest.mark.parametrize(
    ("later", "wanted"),
    [
        ([surgery(2)], [2]),
        ([surgery(2, f20="A")], [1, 2]),
        ([surgery(1, f20="D")], []),
        ([dg1(PANCREATITIS, "F")], [1]),
    ],
    ids=["replaced", "added to", "deleted", "not listed"],
)
def test_procedures_are_listed_as_diagnoses_are(later, wanted):
    for events in permutations([update(6, surgery(1)), bill(9, *later)]):
        assert [when for when, _ in Read(*events, model="oncology").values("surgery")] == wanted


def problem(sent, trigger="PC1", **fields):
    prb = segment("PRB", **{"f1": "AD", "f2": time(sent), "f3": SEPSIS, "f4": "n1", "f16": time(5)} | fields)
    return message(f"PPR^{trigger}", time(sent), pid(), prb)


@pytest.mark.parametrize(
    ("events", "onset"),
    [
        ([problem(6)], 5),
        ([problem(6, f13="P^Provisional")], None),
        ([problem(6), problem(9, "PC2", f1="UP", f13="^Ruled out")], None),
        ([problem(6), problem(9, "PC3", f1="DE")], None),
        ([problem(6, f16="", f14="Resolved", f9="20190601")], None),
    ],
    ids=["added", "provisional", "ruled out", "deleted", "history"],
)
def test_a_problem_list_gives_an_onset_only_for_what_is_confirmed_and_new(events, onset):
    for ordered in permutations(events):
        [episode] = Read(ADMISSION, *ordered).episodes()
        assert (hours(episode.onsets[0]), episode.labelled) == (onset, (True,))
