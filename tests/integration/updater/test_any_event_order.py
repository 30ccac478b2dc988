"""Any order of an untidy feed gives the findings, lessons and counts of a batch run, for three kinds of model."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.feeds import fhir, worlds
from tests.support.oracles.comparison import assert_matches_oracle
from tests.support.pipeline import Pipeline, source
from wardcast.records.times import HOUR

EVERY_MODEL = pytest.mark.parametrize("name", list(worlds.QUARTERS))
FEW = settings(max_examples=settings().max_examples * 2 // 3)


def draw_world(data, name):
    return data.draw(worlds.cases(name, source(name).spec)), Random(data.draw(st.integers(0, 2**32)))


@EVERY_MODEL
@FEW
@given(data=st.data())
def test_any_order_of_an_untidy_feed_gives_the_batch_findings_labels_and_counts(name, data, tmp_path_factory):
    world, random = draw_world(data, name)
    with Pipeline(tmp_path_factory.mktemp("store") / "s.db", name) as run:
        records = {}
        for batch in worlds.batches(worlds.untidy_feed(name, world, random), random):
            run.send(batch)
            now = run.records()
            assert records.items() <= now.items(), "a recorded risk was rewritten"
            records = now
            if random.random() < 0.05:
                run.restart()
            if random.random() < 0.05 and run.updater.clock > 0:
                run.learn_all()
        assert_matches_oracle(run, world)
        run.tick(max(0, run.updater.clock - fhir.ORIGIN) / HOUR + 2 * run.model.intervals[-1].release_delay / HOUR + 80)
        assert_matches_oracle(run, world)

        taught = run.lessons()
        run.learn_all()
        for i, interval in enumerate(run.model.intervals):
            counted = np.zeros(interval.structure.size)
            for (_, _, interval_index, findings, label), weight in taught.items():
                states = dict(zip(run.model.spec.nodes, findings, strict=True)) | {interval.structure.names[0]: label}
                for node in interval.structure.nodes if interval_index == i else ():
                    if 255 not in (cell := tuple(states[member] for member in (*node.parents, node.name))):
                        interval.structure.table(counted, node.name)[cell] += weight
            assert np.array_equal(run.updater.version.learned[interval.name].local_counts.values, counted)
        served = [(row.patient, row.time, row.interval) for row in run.lesson_rows() if row.served]
        assert len(served) == len(set(served))
        assert {key[:2] for key in served} <= run.records().keys()


@EVERY_MODEL
@FEW
@given(data=st.data())
def test_a_frozen_models_current_risk_depends_only_on_the_current_facts(name, data, tmp_path_factory):
    world, random = draw_world(data, name)
    folder = tmp_path_factory.mktemp("stores")
    with Pipeline(folder / "a.db", name, frozen=True) as untidy, Pipeline(folder / "b.db", name, frozen=True) as clean:
        for batch in worlds.batches(worlds.untidy_feed(name, world, random), random):
            untidy.send(batch)
        clean.send(worlds.clean_feed(name, world), (untidy.updater.clock - fhir.ORIGIN) / HOUR)
        for case in world:
            assert untidy.risk_service.find_risk(case.who) == clean.risk_service.find_risk(case.who)


@EVERY_MODEL
@FEW
@given(data=st.data())
def test_nothing_looks_ahead_even_when_every_later_fact_is_already_stored(name, data, tmp_path_factory):
    world, random = draw_world(data, name)
    unit, span = worlds.QUARTERS[name]
    feed = worlds.clean_feed(name, world)
    folder = tmp_path_factory.mktemp("stores")
    with (
        Pipeline(folder / "a.db", name, frozen=True) as live,
        Pipeline(folder / "b.db", name, frozen=True) as prefilled,
    ):
        prefilled.send(
            [event for event in feed if event["resourceType"] != "Condition" or "diagnosis" in event["id"]], -99
        )
        sent = set()
        for now in sorted(unit * n for n in random.sample(range(2 * span), 12)):
            due = [(i, e) for i, e in enumerate(feed) if i not in sent and worlds.known(e) <= fhir.stamp(now)]
            sent |= {i for i, _ in due}
            live.send([event for _, event in due], now)
            prefilled.send([event for _, event in due], now)
            for row in live.lesson_rows():
                assert row.time + live.model.intervals[row.interval].release_delay < fhir.at(now)
        assert live.records() == prefilled.records()


@FEW
@given(seed=st.integers(0, 2**32))
def test_transfers_readmissions_and_silences_give_the_same_result_one_event_at_a_time(seed, tmp_path_factory):
    random = Random(seed)
    folder = tmp_path_factory.mktemp("stores")
    span = random.choice([30, 150, 400])

    def hour():
        return random.randrange(2 * span) / 2

    feed = [(0, fhir.patient())]
    for i in range(random.randint(1, 4)):
        start = hour()
        length = random.choice([0, 0.5, 3, hour() / 2])
        feed.append((start, fhir.stay(start=start, id=f"s{i}")))
        feed += [(start + length, fhir.stay(start=start, end=start + length, id=f"s{i}"))] * (random.random() < 0.7)
    for i in range(random.randrange(3)):
        time = hour()
        onset = fhir.sepsis(time, time + 6, id=f"c{i}")
        feed.append((time + 6, fhir.without(onset, "onsetDateTime") if random.random() < 0.3 else onset))
    feed += [(time := hour(), fhir.measured("heart_rate", random.randint(50, 150), time)) for _ in range(span // 20)]
    late = random.choice([0, 5, 100])
    with Pipeline(folder / "a.db", frozen=True) as stepwise, Pipeline(folder / "b.db", frozen=True) as at_once:
        for now, i in sorted((time + random.uniform(0, late), i) for i, (time, _) in enumerate(feed)):
            stepwise.send([feed[i][1]], now)
        now = now + random.choice([0, 30, 120])
        stepwise.tick(now)
        at_once.send([event for _, event in feed], now)
        assert stepwise.risk_service.find_risk("p") == at_once.risk_service.find_risk("p")
        assert (stepwise.findings(), stepwise.lessons()) == (at_once.findings(), at_once.lessons())
