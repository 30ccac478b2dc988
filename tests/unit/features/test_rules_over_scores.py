"""The shipped Sepsis-3 and KDIGO rules on constructed patients, and the settling of a rule's old onsets."""

import numpy as np
import pytest

from tests.support.feeds.fhir import at
from tests.support.patient_facts import admission, hour_of, measurement
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import FactWindow, facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.outcome_rules import find_rule_onsets
from wardcast.records.facts import DATED, NO_FACTS, pack_facts
from wardcast.records.times import NEVER
from wardcast.shipped import load_model_source


@pytest.fixture(scope="module")
def sepsis():
    spec = load_model_source("icu-sepsis", with_parameters=False).spec
    outcome = spec.outcomes["sepsis"]
    by_rule = outcome.model_copy(update={"variable": None, "rule": outcome.preferred_labels["sepsis-3"].rule})
    return Layout(spec.model_copy(update={"outcomes": {"sepsis": by_rule}}))


@pytest.fixture(scope="module")
def kidney():
    return Layout(load_model_source("icu-kidney", with_parameters=False).spec)


def onset_hour(layout, facts, now=300):
    charting = [measurement("glucose", 100, hour) for hour in range(0, 300, 12)]
    [episode] = find_episodes(layout, facts_to_array(layout, [admission(), *charting, *facts]), at(now))
    return None if episode.onsets[0] == NEVER else hour_of(episode.onsets[0])


def suspicion(culture, antibiotic):
    return [measurement("culture", DATED, culture), measurement("antibiotic", DATED, antibiotic)]


@pytest.mark.parametrize(
    ("culture", "antibiotic", "onset"), [(100, 172, 100), (100, 173, None), (124, 100, 100), (125, 100, None)]
)
def test_infection_is_suspected_from_the_earlier_of_a_culture_and_an_antibiotic(sepsis, culture, antibiotic, onset):
    assert onset_hour(sepsis, [*suspicion(culture, antibiotic), measurement("platelets", 90, 99)]) == onset


@pytest.mark.parametrize(("rises_at", "onset"), [(52, None), (52.5, 100), (124, 100), (124.5, None)])
def test_sofa_must_rise_from_two_days_before_the_suspicion_until_one_day_after(sepsis, rises_at, onset):
    low_platelets = [measurement("platelets", 90, rises_at + hours) for hours in range(0, 96, 12)]

    assert onset_hour(sepsis, [*suspicion(100, 101), *low_platelets]) == onset


@pytest.mark.parametrize(("new_findings", "onset"), [({}, None), ({"mean_bp": 60}, None), ({"gcs_total": 12}, 100)])
def test_chronic_organ_failure_is_not_sepsis_until_two_more_points_come(sepsis, new_findings, onset):
    chronic = [measurement("creatinine", 6, hour) for hour in range(0, 200, 12)]
    acute = [measurement(variable, value, 105) for variable, value in new_findings.items()]

    assert onset_hour(sepsis, [*suspicion(100, 101), *chronic, *acute]) == onset


def test_an_onset_appears_with_its_last_fact_and_is_dated_back(sepsis):
    facts = [*suspicion(100, 101), measurement("platelets", 90, 110.2, known=111.3)]

    assert [onset_hour(sepsis, facts, now) for now in (111.2, 111.3)] == [None, 100]


@pytest.mark.parametrize(
    ("volumes_by_hour", "weight", "onset"),
    [
        (dict.fromkeys(range(1, 12), 39), 80, 7),
        (dict.fromkeys(range(1, 12), 40), 80, None),
        (dict.fromkeys(range(1, 7), 0), 80, None),  # only five hours are known to be covered
        ({1: 400, 5: 200, 9: 200, 13: 100, 17: 100}, 80, 13),  # emptied every four hours
        ({1: 400, 20: 100}, 80, None),  # not charted for so long that some may have been lost
        (dict.fromkeys(range(1, 12), 10), None, None),
    ],
)
def test_kdigo_needs_six_charted_hours_under_half_a_millilitre_a_kilogram(kidney, volumes_by_hour, weight, onset):
    facts = [measurement("urine_output", volume, hour) for hour, volume in volumes_by_hour.items()]

    assert onset_hour(kidney, facts + ([measurement("weight", weight, 0)] if weight else [])) == onset


def test_the_start_of_dialysis_is_kidney_injury(kidney):
    assert onset_hour(kidney, [measurement("dialysis", 0, 20), measurement("dialysis", 1, 30)]) == 30


def simulate_long_stay(seed):
    """Return 40 days of a simulated patient whose organs come and go. Some results are days late."""
    random = np.random.default_rng(seed)
    facts = [admission(), measurement("weight", 70, 0)]
    for hour in range(0, 960, 4):
        facts.append(measurement("mean_bp", random.normal(82, 6), hour + 0.1))
        facts.append(measurement("urine_output", random.choice([60, 400]), hour + 0.2))
        for variable, value, chance in [
            ("platelets", random.normal(170, 30), 0.2),
            ("creatinine", random.normal(1, 0.12), 0.2),
            ("norepinephrine.whole_body", 5, 0.004),
            ("culture", DATED, 0.05),
            ("antibiotic", DATED, 0.1),
        ]:
            if random.random() < chance:
                facts.append(measurement(variable, value, hour, known=hour + random.choice([1] * 12 + [130])))
    return sorted(facts, key=lambda fact: fact.known)


@pytest.mark.parametrize("model", ["sepsis", "kidney"])
@pytest.mark.parametrize("seed", range(2))
def test_a_window_that_has_dropped_old_facts_finds_the_same_onsets(request, model, seed):
    layout = request.getfixturevalue(model)
    facts = [fact for fact in simulate_long_stay(seed) if fact.variable in layout.variable_numbers]
    window = FactWindow(facts_to_array(layout, []))
    for first in range(0, len(facts), 5):
        so_far = facts_to_array(layout, facts[: first + 5])
        now = facts[: first + 5][-1].known
        added = pack_facts(facts[first : first + 5], layout.variable_numbers)
        window = window.apply_changes(layout, added, NO_FACTS)[0] or FactWindow(so_far)
        window = window.trim(layout, find_episodes(layout, window.facts, now, window.settled), now)

        [expected] = find_rule_onsets(layout, so_far, now).values()
        [onsets] = find_rule_onsets(layout, window.facts, now, window.settled).values()
        assert onsets.tolist() == expected.tolist()
    assert len(expected) >= 3
    assert len(window.facts) < 0.6 * len(facts)
