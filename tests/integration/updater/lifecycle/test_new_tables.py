"""The challenger "new tables" keeps all the champion's counts, so corrections and erasure must reach all of them."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from tests.support.feeds import fhir
from tests.support.pipeline import edited
from tests.support.toy_readout import ValueRegression
from wardcast.errors import WardcastError
from wardcast.evaluation import gate
from wardcast.monitoring.decision_text import describe_decision
from wardcast.predictors import registry
from wardcast.records.times import ALWAYS, NEVER
from wardcast.store.caching.cache import LocalCache
from wardcast.store.learning import jobs
from wardcast.store.registry import decisions, versions
from wardcast.updater.lifecycle import promotion
from wardcast.updater.privacy.erasure import erase_patient
from wardcast.updater.relearning.runner import Relearner

PATIENTS_A_DAY = 100


@dataclass(frozen=True, eq=False)
class ExtensibleRegression(ValueRegression):
    """Finds two more tables whenever it is asked. They change no risk."""

    table_count: int = 0

    def extend(self, lessons, served):
        return replace(self, table_count=self.table_count + 2)

    def save(self):
        return {**super().save(), "tables": np.array([self.table_count])}

    @classmethod
    def load(cls, definition, arrays):
        return replace(super().load(definition, arrays), table_count=int(arrays["tables"][0]))

    def describe(self):
        return {**super().describe(), "interaction_tables": [{"parents": []}] * self.table_count}


def teach_one_day(run, day):
    """Admit patients who give one lesson each, with a low pulse, and learn them. One in four has an onset."""
    start = 24 * day
    events = []
    for number in range(PATIENTS_A_DAY):
        patient = f"p{day}-{number}"
        events += [fhir.patient(patient), fhir.stay(patient, start=start, end=start + 0.9)]
        events.append(fhir.measured("heart_rate", 80, start, patient))
        if number % 4 == 3:
            events.append(fhir.sepsis(start + 0.5, who=patient))
    run.send(events, start + 1)
    run.tick(start + 4)
    run.learn_all()


def count_by_pulse(run):
    """Return how many lessons the version in service holds with a low, a near and a high pulse."""
    run.restart()
    return run.updater.version.predictors[0].local_counts.table("pulse").tolist()


@pytest.fixture
def promoted(pipeline, monkeypatch):
    """Learn two days, fit challengers on the second alone, learn two more, and promote "new tables"."""
    monkeypatch.setattr(registry, "PREDICTOR_TYPES", [*registry.PREDICTOR_TYPES, ExtensibleRegression])
    run = pipeline(
        edited(
            "pulse",
            ("    label_lag: 1h\n", "    label_lag: 1h\n    readout: values\n"),
            ("learning:", "relearning: {episodes: 100, looks: [100]}\nlearning:"),
        )
    )
    relearner = Relearner(run.store, run.stored, patience=0, is_replay=True)
    teach_one_day(run, 0)
    teach_one_day(run, 1)
    with run.store.write() as connection:
        jobs.enqueue(connection, run.stored.id, "the test", forced=True)
    relearner.step()
    teach_one_day(run, 2)
    teach_one_day(run, 3)
    monkeypatch.setattr(gate, "pick_winner", lambda scores: len(scores) - 1)
    relearner.step()
    relearner.step()
    return run


def test_it_is_recorded_with_its_tables_and_holds_every_revision(promoted):
    with promoted.store.read() as connection:
        record = {entry["kind"]: entry for entry in decisions.list_for_models(connection, [promoted.stored.id])}
        provenance = versions.load_provenance(connection, promoted.stored.id)
    assert record["fitted"]["details"]["window"]["revisions"] == [[2, 2]]
    assert describe_decision(record["fitted"]).endswith('"new tables": adds 2 interaction tables.')
    assert (record["promoted"]["details"]["challenger"], record["promoted"]["details"]["tables_added"]) == (
        "new tables",
        2,
    )
    assert provenance.revisions == {1, 2, 3, 4}
    assert count_by_pulse(promoted) == [400, 0, 0]
    with pytest.raises(WardcastError, match="--lose-arcs"):
        promotion.exclude_revisions(promoted.store, promoted.stored, "the test", ALWAYS, NEVER)


def test_a_correction_and_an_erasure_reach_lessons_from_before_its_window(promoted):
    promoted.send([fhir.measured("heart_rate", 130, 0, "p0-0") | {"status": "corrected"}])
    promoted.learn_all()
    assert count_by_pulse(promoted) == [399, 0, 1]
    erase_patient(promoted.store, LocalCache(), "p0-1", "the test")
    assert count_by_pulse(promoted) == [398, 0, 1]
