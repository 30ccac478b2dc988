"""When a patient is at risk, and how their slices are labelled, given only their facts."""

import pytest

from wardcast.features.episodes import earliest_difference_time, find_episodes
from wardcast.features.fact_window import FactWindow, facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.outcome_rules import find_rule_onsets
from wardcast.features.stays import StayEnding
from wardcast.records.facts import DATED, NO_FACTS, UNDATED, Fact
from wardcast.records.times import ALWAYS, HOUR, NEVER
from wardcast.spec.loading import parse_spec
from wardcast.spec.outcome_schema import OutcomeRuleSpec

MODEL = """
name: test
step: 1h
variables:
  icu: {resource: Encounter, element: type, codes: ICU, trips: theatre}
  death: {resource: Patient, element: deceased}
  diagnosis: {resource: Condition, codes: sepsis}
  antibiotic: {resource: Procedure, codes: antibiotic}
  pulse: {codes: pulse, unit: /min, range: [10, 350]}
  creatinine: {codes: creatinine, unit: mg/dL, range: [0, 50]}
episode: {starts: icu, ends: death, end: negative, rejoin: 3min, silence: 200h}
nodes:
  pulse: {max: pulse, over: 2h, cuts: [100]}
outcomes:
  sepsis: {variable: diagnosis, horizons: 6h, label_lag: 6h, censored_by: antibiotic, recurs_after: 100h}
arcs: [{from: pulse, to: sepsis}]
"""
LAYOUT = Layout(parse_spec(MODEL, "test.yaml"))


def fact(name, hour, value=DATED, known=None):
    return Fact(name, value, round(hour * HOUR), round((hour if known is None else known) * HOUR))


def period(start, end=None, name="icu"):
    ends = [] if end is None else [fact(f"{name}.end", end, float(round(start * HOUR)))]
    return [fact(name, start), *ends]


def episodes(*facts, now=150):
    return find_episodes(LAYOUT, facts_to_array(LAYOUT, facts), now * HOUR)


def spans(*facts, now=150):
    return [
        (episode.start / HOUR, None if episode.end == NEVER else episode.end / HOUR, episode.ending)
        for episode in episodes(*facts, now=now)
    ]


def test_a_bed_move_is_one_stay_and_a_return_from_the_ward_is_another():
    assert spans(*period(0, 10), *period(10.02, 20), *period(30)) == [
        (0, 20, StayEnding.RECORDED),
        (30, None, StayEnding.OPEN),
    ]


def test_a_trip_to_theatre_does_not_end_a_stay():
    assert spans(*period(0, 10), *period(10, 14, "icu.trip"), *period(14, 20)) == [(0, 20, StayEnding.RECORDED)]


def test_a_patient_who_never_returns_from_a_trip_left_when_it_began():
    facts = [*period(0, 10), *period(10, name="icu.trip")]
    assert spans(*facts, now=12) == [(0, None, StayEnding.OPEN)]
    assert spans(*facts, now=40) == [(0, 10, StayEnding.RECORDED)]


def test_a_death_ends_a_stay():
    assert spans(*period(0), fact("death", 7)) == [(0, 7, StayEnding.RECORDED)]


def test_a_stay_that_falls_silent_is_censored_at_its_last_fact():
    [episode] = episodes(*period(0), fact("pulse", 5, 80), now=300)
    assert (episode.end, episode.ending, episode.censored) == (5 * HOUR, StayEnding.SILENT, True)


def test_a_stay_whose_data_begins_late_goes_on_but_gives_no_labels():
    [episode] = episodes(*period(0), fact("pulse", 250, 80), now=260)
    assert episode.ending == StayEnding.OPEN
    assert episode.label(0, 251 * HOUR, 252 * HOUR) is None


def test_a_readmission_ends_a_stay_whose_discharge_was_never_sent():
    assert spans(*period(0), *period(100)) == [(0, 100, StayEnding.READMITTED), (100, None, StayEnding.OPEN)]


def test_a_diagnosis_counts_only_once_it_is_known():
    facts = [*period(0), fact("diagnosis", 8, known=12)]
    assert episodes(*facts, now=11)[0].onsets == (NEVER,)
    assert episodes(*facts, now=12)[0].onsets == (8 * HOUR,)


@pytest.mark.parametrize(("after", "label"), [(1, (0, 1.0)), (2, (1, 1.0)), (7, (1, 1.0)), (8, None)])
def test_a_slice_is_positive_if_the_onset_falls_within_its_horizon(after, label):
    [episode] = episodes(*period(0, 20), fact("diagnosis", 8))
    assert episode.label(0, after * HOUR, (after + 6) * HOUR) == label


def test_a_treatment_censors_the_outcome():
    [episode] = episodes(*period(0, 20), fact("antibiotic", 5), fact("diagnosis", 7))
    assert episode.label(0, 2 * HOUR, 8 * HOUR) == (0, 0.5)
    assert episode.label(0, 5 * HOUR, 11 * HOUR) is None


def test_an_undated_diagnosis_leaves_a_stay_unlabelled_unless_a_dated_one_explains_it():
    coded = fact("diagnosis", 25, UNDATED)
    assert episodes(*period(0, 20), coded)[0].labelled == (False,)
    assert episodes(*period(0, 20), coded, fact("diagnosis", 8))[0].labelled == (True,)


def test_an_earlier_onset_bars_a_new_stay_until_the_outcome_can_recur():
    assert episodes(fact("diagnosis", 0), *period(50))[0].at_risk_until == 0
    assert episodes(fact("diagnosis", 0), *period(120))[0].at_risk_until == NEVER


def test_a_new_onset_changes_nothing_before_it():
    before = episodes(*period(0))
    assert earliest_difference_time(before, before) == NEVER
    assert earliest_difference_time(before, episodes(*period(0), fact("diagnosis", 8))) == 8 * HOUR
    assert earliest_difference_time(before, episodes(*period(1))) == ALWAYS


def hours_met(rule, *facts):
    outcome = LAYOUT.spec.outcomes["sepsis"]
    outcome = outcome.model_copy(update={"variable": None, "rule": OutcomeRuleSpec.model_validate(rule)})
    layout = Layout(LAYOUT.spec.model_copy(update={"outcomes": {"sepsis": outcome}}))
    [times] = find_rule_onsets(layout, facts_to_array(layout, facts), NEVER).values()
    return (times / HOUR).tolist()


@pytest.mark.parametrize(
    ("test", "hours"),
    [
        ({"at_least": 1.3}, [10, 70]),
        ({"above": 1.3}, [70]),
        ({"at_most": 1.0}, [0, 80]),
        ({"below": 1.0}, [80]),
        ({"rise": 0.3, "within": "48h"}, [10]),
        ({"fall": 1.0, "within": "48h"}, [80]),
        ({"times": 2, "within": "7d"}, [70]),
        ({"times": 0.5, "within": "48h"}, [80]),
    ],
)
def test_a_rule_tests_values_and_their_changes(test, hours):
    readings = [fact("creatinine", hour, value) for hour, value in [(0, 1.0), (10, 1.3), (70, 2.0), (80, 0.9)]]
    assert hours_met({"variable": "creatinine"} | test, *readings) == hours


@pytest.mark.parametrize(
    ("options", "hours"),
    [({}, [5]), ({"at": "first"}, [3]), ({"ordered": True}, []), ({"within": "1h"}, [])],
)
def test_a_rule_of_several_parts_needs_them_all_within_its_window(options, hours):
    rule = {"all": [{"variable": "pulse", "above": 100}, {"variable": "antibiotic"}], "within": "6h"} | options
    assert hours_met(rule, fact("antibiotic", 3), fact("pulse", 5, 120)) == hours


def test_a_trimmed_window_gives_the_same_episodes_and_refuses_a_change_that_is_too_old():
    facts = facts_to_array(LAYOUT, [*period(0), *(fact("pulse", hour, 80) for hour in range(500))])
    now = 500 * HOUR
    expected = find_episodes(LAYOUT, facts, now)
    window = FactWindow(facts).trim(LAYOUT, expected, now)
    assert len(window.facts) < 20
    assert find_episodes(LAYOUT, window.facts, now) == expected
    too_old = facts_to_array(LAYOUT, [fact("pulse", 100, 90)])
    assert window.apply_changes(LAYOUT, too_old, NO_FACTS) == (None, 100 * HOUR)
