"""Partitions are for speed only: any worker may be given any fact, at the same moment as the others."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.errors import DeadlockDetected
from sqlalchemy.exc import OperationalError

from tests.support.feeds import fhir, worlds
from tests.support.oracles.comparison import assert_matches_oracle
from tests.support.pipeline import Pipeline, source
from wardcast.ingest.transport.messages import read_message
from wardcast.records.events import Event
from wardcast.records.facts import Fact
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion
from wardcast.records.times import ALWAYS, NEVER
from wardcast.store.records import patients, resources
from wardcast.store.records.key_index import MIN_KEYS_PER_RUN
from wardcast.store.sql.bulk import WriteConflictError
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.engine.partition_assignment import PartitionAssignment


@settings(max_examples=settings().max_examples // 3)
@given(data=st.data())
def test_workers_given_any_facts_in_any_order_agree_with_the_oracle(stack, data):
    world = data.draw(worlds.cases("icu-sepsis", source("icu-sepsis").spec))
    random = Random(data.draw(st.integers(0, 2**32)))
    feed = worlds.untidy_feed("icu-sepsis", world, random)
    # Versions that only their arrival tells apart, first for the wrong patient.
    for event in [
        event for event in feed if "valueQuantity" in event and event.get("meta", {}).get("versionId") == "2"
    ]:
        if random.random() < 0.2:
            feed.insert(0, event | {"subject": {"reference": f"Patient/{random.choice(world).who}"}})
    with Pipeline(stack.postgres.create_database(f"t{uuid4().hex}"), frozen=True) as run:
        read = {
            id(event): read_message(run.reader, Event("here", json.dumps(event).encode(), None, (i + 1, 0, 0)), NEVER)
            for i, event in enumerate(feed)
        }
        queues = [[], [], []]
        for batch in worlds.batches(feed, random):
            for queue in random.sample(queues, random.choice([1, 1, 1, 2])):
                queue.append([resource for event in batch for resource in read[id(event)].resources()])

        def work(number):
            worker = Updater(run.store, run.stored, UpdaterMode(frozen=True))
            for batch in queues[number]:
                now = max((resource.known_time_range()[1] for resource in batch), default=ALWAYS)
                while not committed(worker, batch, now, PartitionAssignment(3, frozenset({number}), ALWAYS)):
                    pass
            return worker

        with ThreadPoolExecutor(3) as pool:
            workers = list(pool.map(work, range(3)))
        for number, worker in enumerate(workers):
            worker.apply(
                (),
                fhir.at(200),
                assignment=PartitionAssignment(3, frozenset({number}), NEVER if number == 2 else ALWAYS),
            )
        run.updater.clock = workers[-1].clock
        assert_matches_oracle(run, world)


def test_two_workers_may_each_take_a_resource_out_of_one_block(database):
    with Pipeline(database, frozen=True) as run:
        run.send([fhir.measured("lactate", value, value, id=f"r{value}") for value in (1, 2, 3)])
        with run.store.read() as connection:
            stored_resources = resources.find(connection, run.stored.id, ["Observation/r1", "Observation/r2"]).values()
        assert len({resource.block_id for resource in stored_resources}) == 1
        for resource in stored_resources:
            with run.store.write() as connection:
                resources.remove(connection, run.stored.id, [resource])
        assert run.values("lactate") == [(3, 3)]
        with pytest.raises(WriteConflictError), run.store.write() as connection:
            resources.remove(connection, run.stored.id, [resource])


@pytest.mark.parametrize("key_count", [1, 2 * MIN_KEYS_PER_RUN])
def test_two_workers_that_add_the_same_key_collide(database, key_count):
    version = ResourceVersion(None, None, None, ResourceStatus.FINAL)
    batch = ResourceBatch.from_resources(
        Resource(f"Observation/{number}", version, "p", (Fact("lactate", 2, 0, 0),)) for number in range(key_count)
    )
    with Pipeline(database, frozen=True) as run:
        with pytest.raises(WriteConflictError), run.store.write() as slower:
            assert not resources.find_by_digest(slower, run.stored.id, batch.rows["digest"]).to_objects()
            with run.store.write() as faster:
                resources.add(faster, run.stored.id, [], 0, batch[:1])
            resources.add(slower, run.stored.id, [], 0, batch)
        assert len(run.values("lactate")) == 1


def test_facts_that_come_before_the_clock_starts_do_not_hold_it(database):
    with Pipeline(database) as run:
        for events in ([fhir.patient()], [fhir.stay(start=2)], [fhir.measured("lactate", 2, 3)]):
            arrivals = [
                read_message(run.reader, Event("here", fhir.encoded(event), None, (1, 0, 0)), NEVER) for event in events
            ]
            run.updater.apply([resource for arrival in arrivals for resource in arrival.resources()], ALWAYS)
        with run.store.read() as connection:
            assert patients.earliest_timer(connection, run.stored.id) == fhir.at(2) - 1


def committed(worker, batch, now, share):
    with suppress(WriteConflictError):
        try:
            worker.apply(batch, now, assignment=share)
        except OperationalError as error:
            assert isinstance(error.orig, DeadlockDetected)
        else:
            return True
    return False
