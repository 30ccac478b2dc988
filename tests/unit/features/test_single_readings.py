"""Readings that a monitor sends one at a time are summarised by the minute, whatever their order."""

from random import Random

import numpy as np
import pytest

from tests.support.feeds.fhir import at
from tests.support.reading import layout
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import FactWindow, facts_to_array
from wardcast.records.facts import DATED, KNOWN, NO_FACTS, VALUE, Fact, pack_facts
from wardcast.records.times import HOUR, MINUTE, SECOND

LAYOUT = layout()


def reading(second, value, variable="heart_rate", delay=0):
    return Fact(variable, value, at(0) + second * SECOND, at(0) + (second + delay) * SECOND)


def pack(facts):
    return pack_facts(facts, LAYOUT.variable_numbers)


def as_rows(facts):
    return sorted(facts.tolist())


def test_a_minute_keeps_three_readings_and_the_median_of_the_rest():
    facts = facts_to_array(LAYOUT, [reading(second, 60 + second) for second in range(1, 31)])
    assert facts[:, VALUE].tolist() == [61, 62, 63, 77]
    assert facts[-1, KNOWN] == at(0) + MINUTE


def test_readings_of_one_instant_and_charting_by_hand_are_untouched():
    readings = [reading(5, value) for value in range(70, 80)] + [reading(second, 90) for second in (20, 40, 70)]
    assert sorted(facts_to_array(LAYOUT, readings)[:, VALUE]) == sorted(fact.value for fact in readings)


def test_an_amount_keeps_its_total():
    wearable = layout("wearable")
    facts = facts_to_array(wearable, [reading(second, second % 3, "steps") for second in range(600)])
    assert len(facts) < 45
    assert facts[:, VALUE].sum() == 600


def draw_readings(random):
    return [
        reading(random.randrange(900), random.randrange(60, 99), variable, delay=random.choice([0, 0, 0, 7, 90]))
        for variable in ("heart_rate", "temperature", "icu_stay")
        for _ in range(random.choice([5, 200]))
    ]


@pytest.mark.parametrize("seed", range(5))
def test_what_was_known_at_a_time_does_not_depend_on_later_readings(seed):
    random = Random(seed)
    readings = draw_readings(random)
    everything = facts_to_array(LAYOUT, readings)
    for time in (at(0) + random.randrange(900) * SECOND for _ in range(10)):
        so_far = facts_to_array(LAYOUT, [fact for fact in readings if fact.known <= time])
        assert as_rows(so_far[so_far[:, KNOWN] <= time]) == as_rows(everything[everything[:, KNOWN] <= time])


@pytest.mark.parametrize("seed", range(10))
def test_a_window_equals_a_batch_through_any_additions_and_removals(seed):
    random = Random(seed)
    waiting = sorted(draw_readings(random), key=lambda fact: fact.known + random.choice([0, 0, 0, 0, 600]) * SECOND)
    window = FactWindow.from_facts(LAYOUT, NO_FACTS)
    current = []
    while waiting:
        size = random.randrange(1, 20)
        added, waiting = waiting[:size], waiting[size:]
        removed = [current.pop(random.randrange(len(current)))] if current and random.random() < 0.3 else []
        current += added
        window, _ = window.apply_changes(LAYOUT, pack(added), pack(removed))
        window = window or FactWindow.from_facts(LAYOUT, pack(current))
        assert as_rows(window.facts) == as_rows(facts_to_array(LAYOUT, current))


def test_a_reading_every_second_needs_no_reload_and_bounded_memory():
    window = FactWindow.from_facts(LAYOUT, pack([Fact("icu_stay", DATED, at(0), at(0))]))
    sizes = []
    for first in range(0, 2 * HOUR // SECOND, 45):
        window, _ = window.apply_changes(LAYOUT, pack(reading(first + second, 80) for second in range(45)), NO_FACTS)
        now = at(0) + first * SECOND
        window = window.trim(LAYOUT, find_episodes(LAYOUT, window.facts, now), now)
        sizes.append(len(window.open_readings))
    assert np.max(sizes) <= 7 * 60
    assert len(window.facts) <= 4 * 121
