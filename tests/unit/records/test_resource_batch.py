"""A batch of columns holds the same resources as a list does, however it is cut, joined or encoded."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from wardcast.records.deferred_references import FilingNumbers
from wardcast.records.facts import Fact
from wardcast.records.resource_batch import ResourceBatch, digest_resource_key, digest_resource_keys
from wardcast.records.resources import Resource, ResourceVersion
from wardcast.records.times import ALWAYS


def make_resources(rng, count, *, is_live):
    resources = []
    for number in range(count):
        arrival = (rng.choice([ALWAYS, 5]), 0, number, 1) if is_live and rng.random() < 0.8 else None
        times = [rng.choice([None, 0, -7, 10**18 - 1]) for _ in range(3)]
        version = ResourceVersion(*times, rng.randrange(6), arrival)
        fact_count = rng.choice([0, 1, 1, 1, 1, 2])
        facts = tuple(Fact(rng.choice("abcdef"), rng.random(), ALWAYS, number) for _ in range(fact_count))
        patient = f"p{rng.randrange(9)}" if facts else None
        filing = FilingNumbers("visit") if rng.random() < 0.1 else None
        resources.append(Resource(f"Observation/é{number}", version, patient, facts, filing=filing))
    return resources


def describe(resources):
    return [(digest_resource_key(resource.key), replace(resource, key="")) for resource in resources]


@pytest.mark.parametrize("seed", range(10))
def test_a_batch_cut_joined_and_encoded_equals_the_list(seed):
    rng = random.Random(seed)
    lists = [make_resources(rng, rng.choice([0, 1, 30]), is_live=seed % 2) for _ in range(4)]
    batches = [ResourceBatch.from_resources(resources) for resources in lists]
    joined = ResourceBatch.concatenate([*batches, batches[0][2:9], batches[1][-3:]])
    expected = [resource for part in [*lists, lists[0][2:9], lists[1][-3:]] for resource in part]
    assert describe(joined.to_resources()) == describe(expected)

    positions = rng.sample(range(len(expected)), len(expected) // 4)
    decoded = ResourceBatch.from_bytes(joined.take(positions).to_bytes())
    assert describe(decoded.to_resources()) == describe([expected[position] for position in positions])
    assert set(decoded.patient_ids) == {expected[position].patient for position in positions} - {None}


def test_a_column_of_digests_equals_those_of_single_keys():
    resources = make_resources(random.Random(0), 20, is_live=False)
    digests = digest_resource_keys(resource.key.encode() for resource in resources)
    assert np.array_equal(digests, ResourceBatch.from_resources(resources).rows["digest"])
