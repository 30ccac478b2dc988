"""A fact window that is kept from event to event gives what all of a patient's facts give, however untidy the feed."""

from functools import cache
from random import Random

import numpy as np
import pytest

from tests.support.feeds.fhir import at
from wardcast.features.episodes import find_episodes
from wardcast.features.extraction import FeatureExtractor
from wardcast.features.fact_window import FactWindow, facts_to_array, summarise_patients
from wardcast.features.layout import Layout
from wardcast.features.outages import Outage
from wardcast.features.run_batch import RunBatch
from wardcast.features.slice_runs import find_slice_runs
from wardcast.records.facts import DATED, KNOWN, NO_FACTS, UNDATED, VARIABLE, Fact, end_fact_name, pack_facts
from wardcast.records.times import DAY, HOUR, MINUTE, NEVER, SECOND
from wardcast.shipped import load_model_source

MODELS = ["icu-sepsis", "icu-kidney", "icu-mortality", "ward-deterioration"]


@cache
def load(name):
    """Return a model's layout and extractor, with its outcomes labelled by any rule that it prefers."""
    model = load_model_source(name).first_version().model
    sources = {name: next(iter(outcome.preferred_labels), None) for name, outcome in model.spec.outcomes.items()}
    layout = Layout(model.spec.with_labels(sources))
    return layout, FeatureExtractor(layout, model.cuts)


def draw_measurement(random, layout, time):
    names = [name for name, variable in layout.spec.variables.items() if variable.is_measurement]
    ruled = [name for name in names if layout.rule_lookbacks[layout.variable_numbers[name]] >= 0]
    name = random.choice(random.choice([names, ruled or names]))
    categories = layout.spec.variables[name].categories
    value = random.randrange(len(categories)) if categories else random.choice([0.5, 1, 2.5, 14, 60, 120])
    return Fact(name, value, time - random.choice([0, 0, MINUTE, 3 * HOUR]), time)


def draw_markers(random, layout, time):
    """Return an admission, a move, a trip or an occurrence, perhaps with its end."""
    variables = layout.spec.variables
    names = [name for name, variable in variables.items() if variable.is_stay or variable.is_occurrence]
    trips = [name for name in layout.variable_numbers if name.endswith(".trip")]
    name = random.choice([*names, *trips, layout.spec.episode.starts])
    markers = [Fact(name, random.choice([DATED, DATED, DATED, UNDATED]), time, time)]
    if random.random() < 0.5:
        end = time + random.choice([MINUTE, 2 * HOUR, 2 * DAY])
        markers.append(Fact(end_fact_name(name), time, end, end))
    if name in trips:  # the patient leaves their bed for it
        markers.append(Fact(end_fact_name(layout.spec.episode.starts), at(0), time, time))
    return markers


def draw_batches(random, layout, count):
    """Yield the clock and some facts, which may be late or dated ahead. Gaps end on and around each time limit."""
    now = at(0)
    yield now, [Fact(layout.spec.episode.starts, DATED, now, now)]
    limits = [layout.spec.episode.silence or DAY, layout.spec.episode.first_data or DAY, DAY]
    gaps = [0, 1, 1, *[HOUR] * 12, *limits]
    for _ in range(count):
        now += layout.longest_episode if random.random() < 0.005 else random.choice(gaps)
        facts = []
        for _ in range(random.choice([0, 0, 1, 3])):
            facts.append(draw_measurement(random, layout, now + random.choice([0, 0, 0, -HOUR, -2 * DAY, HOUR])))
        if random.random() < 0.06:
            facts += draw_markers(random, layout, now + random.choice([0, 0, -HOUR, HOUR]))
        yield now, facts


@pytest.mark.parametrize("name", MODELS)
def test_remembered_episodes_are_those_that_would_be_found_afresh(name):
    layout, _ = load(name)
    was_remembered = []
    for seed in range(30):
        window = FactWindow(NO_FACTS)
        previous = None
        for now, facts in draw_batches(Random(seed), layout, 60):
            window, _ = window.apply_changes(layout, pack_facts(facts, layout.variable_numbers), NO_FACTS)
            window, episodes = window.with_episodes(layout, now)
            assert episodes == find_episodes(layout, window.facts, now), (seed, now)
            was_remembered.append(bool(episodes) and episodes is previous)
            previous = episodes
    assert np.mean(was_remembered) > 0.3


@pytest.mark.parametrize("name", MODELS)
def test_remembered_episodes_follow_a_monitors_readings_up_to_a_silence(name):
    layout, _ = load(name)
    silence = layout.spec.episode.silence or DAY
    was_remembered = []
    for seed in range(30):
        random = Random(seed)
        admission = Fact(layout.spec.episode.starts, DATED, at(0), at(0))
        window = FactWindow.from_facts(layout, pack_facts([admission], layout.variable_numbers))
        first = draw_measurement(random, layout, at(1))
        seconds = [random.randrange(1, 70) for _ in range(12)]
        if seed % 2:
            seconds.sort()
        previous = None
        for second in seconds:
            time = at(1) + second * 1000
            reading = Fact(first.variable, first.value * (second % 2), time, time)
            window, _ = window.apply_changes(layout, pack_facts([reading], layout.variable_numbers), NO_FACTS)
            window, episodes = window.with_episodes(layout, at(1) + 50_000)
            was_remembered.append(episodes is previous)
            previous = episodes
            for now in range(at(1) + silence, at(1) + silence + 130_000, 13_000):
                assert window.with_episodes(layout, now)[1] == find_episodes(layout, window.facts, now), (seed, now)
    assert np.mean(was_remembered) > 0.5


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        pytest.param(
            "icu-mortality",
            [Fact("icu_stay", DATED, at(0), at(0)), Fact("heart_rate", 80, at(90), at(90))],
            id="data that begins after a silence",
        ),
        pytest.param(
            "ward-deterioration",
            [Fact("hospital_stay", DATED, at(0), at(0)), Fact("icu_stay.trip", DATED, at(0), at(0))],
            id="a trip that never ends",
        ),
    ],
)
def test_the_clock_alone_can_change_remembered_episodes(name, facts):
    layout, _ = load(name)
    window = FactWindow(facts_to_array(layout, facts))
    for hour in range(100):
        window, episodes = window.with_episodes(layout, at(hour))
        assert episodes == find_episodes(layout, window.facts, at(hour))
    assert episodes[-1].end == NEVER


def assert_same_slices(actual, expected):
    np.testing.assert_array_equal(actual.features.values, expected.features.values)
    np.testing.assert_array_equal(actual.features.findings, expected.features.findings)
    for field in ("requirement_times", "is_measured", "eligibility", "is_spoiled"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))


def draw_monitor_readings(random, layout, since, until):
    """Return some measurements about every minute, some of which come late."""
    names = [name for name in ("heart_rate", "respiratory_rate", "potassium") if name in layout.spec.variables]
    readings = []
    for minute in range(since, until, MINUTE):
        for name in names:
            known = minute + random.randrange(60) * SECOND
            effective = known - random.choice([0] * 20 + [4 * MINUTE, 70 * MINUTE, 9 * HOUR])
            readings.append(Fact(name, random.randrange(15, 130), effective, known))
    return readings


@pytest.mark.parametrize("name", MODELS)
def test_a_window_drops_only_those_of_a_monitors_readings_that_no_slice_reads(name):
    layout, extractor = load(name)
    random = Random(name)
    start = at(0) + 17 * MINUTE
    all_facts = pack_facts([Fact(layout.spec.episode.starts, DATED, start, start)], layout.variable_numbers)
    window = FactWindow.from_facts(layout, all_facts)
    now = start
    while now < start + 36 * HOUR:
        since, now = now, now + random.choice([20, 60, 130]) * MINUTE
        added = pack_facts(draw_monitor_readings(random, layout, since, now), layout.variable_numbers)
        all_facts = np.concatenate([all_facts, added])
        window = window.apply_changes(layout, added, NO_FACTS)[0] or FactWindow.from_facts(layout, all_facts)
        window, episodes = window.with_episodes(layout, now)
        window = window.trim(layout, episodes, now)

        summarised = layout.reading_summariser.summarise(all_facts)
        assert episodes == find_episodes(layout, summarised, now)
        actual, expected = (
            extractor.extract(find_slice_runs(layout, facts, episodes, window.complete_after + 1, now))
            for facts in (window.facts, summarised)
        )
        assert_same_slices(actual, expected)
    is_old = window.facts[:, KNOWN] < now - 9 * HOUR
    old_counts = np.bincount(window.facts[is_old, VARIABLE].astype(int))
    assert old_counts[old_counts > 20].min() < 10 * 27  # a few an hour, of a variable that no score reads in full


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_of_patients_gives_what_each_does_alone(name):
    layout, extractor = load(name)
    runs = []
    for seed in range(12):
        batches = list(draw_batches(Random(seed), layout, 8 * seed))
        facts = facts_to_array(layout, [fact for _, facts in batches for fact in facts])
        now = min(batches[-1][0], at(100))
        runs += find_slice_runs(layout, facts, find_episodes(layout, facts, now), at(seed % 3 * 20), now)
    required = layout.spec.requires[0].any_of[0]
    outages = [Outage(required, "silent", at(5), at(6), [1.0], at(9)), Outage(required, "shifted", at(70), at(71), [1])]

    batch = RunBatch.from_runs(runs)
    together = extractor.extract(batch, outages)
    for number, run in enumerate(runs):
        alone = extractor.extract([run], outages)
        assert_same_slices(extractor.extract([batch[number]], outages), alone)
        rows = slice(*batch.row_offsets[number : number + 2])
        np.testing.assert_array_equal(together.features.values[rows], alone.features.values)
        np.testing.assert_array_equal(together.requirement_times[rows], alone.requirement_times)
        np.testing.assert_array_equal(together.is_spoiled[rows], alone.is_spoiled)
        withheld, withheld_alone = together.withheld[number], alone.withheld[0]
        assert (withheld and withheld.blocking) == (withheld_alone and withheld_alone.blocking)
    assert any(together.withheld)


def test_many_patients_are_summarised_as_each_is_alone():
    layout, _ = load("icu-sepsis")
    patients = [
        [Fact("heart_rate", 60 + number, at(0) + number * gap, at(0) + number * gap) for number in range(count)]
        for gap, count in [(HOUR, 3), (SECOND, 90), (HOUR, 0), (MINUTE, 9), (5 * SECOND, 30), (HOUR, 1)]
    ]
    packed = pack_facts([fact for facts in patients for fact in facts], layout.variable_numbers)
    facts, offsets = summarise_patients(layout, packed, np.cumsum([0, *map(len, patients)]))
    for number, patient_facts in enumerate(patients):
        assert facts[offsets[number] : offsets[number + 1]].tolist() == facts_to_array(layout, patient_facts).tolist()
    assert len(facts) < len(packed) / 2
