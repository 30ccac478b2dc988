"""Resources that stay in columns are stored as they would be if each went through `resolve_conflict` in turn."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.feeds.fhir import at
from tests.support.pipeline import Pipeline
from wardcast.records.facts import Fact, pack_facts
from wardcast.records.resource_batch import ResourceBatch, digest_resource_key
from wardcast.records.resources import Resource, ResourceVersion, resolve_conflict
from wardcast.store.records import patient_records, resources
from wardcast.store.records.key_filter import KeyFilter
from wardcast.store.records.key_index import MIN_KEYS_PER_RUN
from wardcast.updater.engine.attribution import attribute_to_patients
from wardcast.updater.engine.conflict_resolution import upsert_resources

PATIENTS = ["ann", "bob", "cy"]


def draw_resource(rng, arrival):
    """Return a version of one of a few busy keys or of many quiet ones: usually plain, but of any kind."""
    key = f"Observation/{rng.randrange(rng.choice([15, 3000]))}"
    times = [rng.choice([None, None, 1, 2]) for _ in range(3)]
    version = ResourceVersion(*times, rng.randrange(1, 5), rng.choice([None, (5, 0, arrival, 0)]))
    variables = rng.choices(["lactate", "heart_rate", "temperature"], k=rng.choice([0, 2, *[1] * 20]))
    facts = tuple(Fact(variable, rng.random(), arrival, arrival + 1) for variable in variables)
    series = (rng.randrange(2), rng.randrange(2)) if rng.random() < 0.05 else None
    return Resource(key, version, rng.choice(PATIENTS) if facts else None, facts, series=series)


def draw_repeat(rng, resource):
    """Return a resource again, or with only its patient, variable or arrival changed."""
    if not resource.facts or rng.random() < 0.7:
        return resource
    other_variable = (Fact("wbc", resource.facts[0].value, resource.facts[0].effective, resource.facts[0].known),)
    other_arrival = replace(resource.version, arrival=(rng.choice([4, 6]), 0, 0, 0))
    change = rng.choice([{"patient": rng.choice(PATIENTS)}, {"facts": other_variable}, {"version": other_arrival}])
    return replace(resource, **change)


def count_rows(facts):
    return Counter(map(tuple, facts.tolist()))


@pytest.mark.parametrize("seed", range(3))
def test_batches_of_columns_store_what_the_rule_gives_for_one_resource_at_a_time(tmp_path, seed):
    rng = random.Random(seed)
    current = {}
    known_keys = KeyFilter()
    facts_by_patient = {patient_id: Counter() for patient_id in PATIENTS}
    with Pipeline(tmp_path / "store.db", frozen=True) as run, run.store.write() as connection:
        model_id = run.stored.id
        layout = run.model.layout
        sent = []
        for number, size in enumerate([1, 900, 2, 30, 900, 1, 400]):
            arrivals = [draw_resource(rng, 1000 * number + position) for position in range(size)]
            arrivals += [draw_repeat(rng, resource) for resource in rng.sample(sent, min(size, len(sent)))]
            sent += arrivals
            accepted = []
            for resource in arrivals:
                winners = resolve_conflict(current, resource)
                current.update({winner.key: winner for winner in winners})
                accepted.append(bool(winners))

            batch = ResourceBatch.from_resources(arrivals)
            upserted = upsert_resources(connection, model_id, batch, 10, run.updater.clock_policy, known_keys)
            assert upserted.accepted.tolist() == accepted
            for patient_id, change in attribute_to_patients(connection, model_id, layout, upserted).items():
                facts_by_patient[patient_id].update(count_rows(change.added))
                facts_by_patient[patient_id].subtract(count_rows(change.removed))

        assert {
            key: stored.resource for key, stored in resources.find(connection, model_id, current).items()
        } == current
        arrays = patient_records.load_direct_fact_arrays(connection, model_id, layout, PATIENTS)
        for patient_id in PATIENTS:
            own_resources = {key: resource for key, resource in current.items() if resource.patient == patient_id}
            stored_resources = resources.load_for_patients(connection, model_id, [patient_id])
            assert {stored.digest: replace(stored.resource, key="") for stored in stored_resources} == {
                digest_resource_key(key): replace(resource, key="") for key, resource in own_resources.items()
            }
            facts = [fact for resource in own_resources.values() for fact in resource.facts]
            expected_rows = count_rows(pack_facts(facts, layout.variable_numbers))
            assert count_rows(arrays[patient_id]) == facts_by_patient[patient_id] == expected_rows
            assert Counter(patient_records.load_direct_facts(connection, model_id, patient_id)) == Counter(facts)


def test_keys_are_still_found_after_a_transaction_that_wrote_others_is_rolled_back(tmp_path):
    def make_pulses(prefix):
        version = ResourceVersion(None, None, None, 2)
        facts = [Fact("heart_rate", 80, at(0) + number, at(0) + number) for number in range(2 * MIN_KEYS_PER_RUN)]
        return [Resource(f"Observation/{prefix}{fact.known}", version, "p", (fact,)) for fact in facts]

    with Pipeline(tmp_path / "store.db", frozen=True) as run:
        with pytest.raises(InterruptedError), run.updater.transaction():
            for prefix in "ab":
                run.updater.apply(make_pulses(prefix), at(1))
            raise InterruptedError
        for _ in range(2):  # its run takes the id of one that was undone
            run.updater.apply(make_pulses("c"), at(1))
        assert len(run.values("heart_rate")) == 2 * MIN_KEYS_PER_RUN
