"""Checks that a cluster applied each event exactly once.

Its store is compared with an embedded replay of the same events, and its tallies of messages with the Kafka topics.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import select

from tests.support.stored_lessons import load_lesson_rows
from tests.support.stored_slices import load_slices
from wardcast.records.resource_batch import join_digests
from wardcast.service.kafka.topics import open_topic_admin
from wardcast.store import tables
from wardcast.store.database import open_store
from wardcast.store.feeds import dead_letters
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.records import key_runs, patients, resource_blocks
from wardcast.store.registry import models, versions


@dataclass
class Verdict:
    """How many items were compared, and how many were wrong in each way. Each counter is keyed by the kind of item."""

    compared: Counter = field(default_factory=Counter)
    lost: Counter = field(default_factory=Counter)
    doubled: Counter = field(default_factory=Counter)
    differing: Counter = field(default_factory=Counter)

    @property
    def faults(self):
        """The counts of wrong items that are above zero. It is empty if the cluster was right."""
        counters = {"lost": self.lost, "doubled": self.doubled, "differing": self.differing}
        return {name: dict(+counter) for name, counter in counters.items() if +counter}

    def count(self, kind, expected, actual):
        """Compare two counters of one kind of item, and add up what the `actual` one has too few or too many of."""
        self.compared[kind] += len(expected)
        for key in expected.keys() | actual.keys():
            self.lost[kind] += max(0, expected[key] - actual[key])
            self.doubled[kind] += max(0, actual[key] - expected[key])


class StoreSnapshot:
    """What a store holds for its only model, in forms that do not depend on the order in which it was written.

    Attributes:
        model: The model.
        version: Its newest version.
        counted: A counter each for "resources", "findings", "dead letters" and "labels". The last holds the net weight
            of each (patient, time, interval, findings, label).
        risks: Each patient's current risk.
        served: How many lessons of each (patient, time, interval) are flagged as served. It should be one at most.

    """

    def __init__(self, store):
        with store.read() as connection:
            stored = models.load_by_name(connection, None)
            self.model = stored.model
            self.version = versions.load(connection, stored.id, stored.model)
            lessons = load_lesson_rows(connection, stored)
            self.counted = {
                "resources": _count_resources(connection, stored.id),
                "findings": _count_findings(connection, stored.id),
                "dead letters": _count_refusal_reasons(connection, stored.id),
                "labels": _sum_lesson_weights(lessons),
            }
            self.risks = dict(patients.stream_risks(connection, stored.id))
        self.served = Counter((lesson.patient, lesson.time, lesson.interval) for lesson in lessons if lesson.served)


def verify(cluster, reference, *, tallies=True):
    """Return the `Verdict` on a cluster, given the path of the `reference` store that an embedded replay wrote.

    Turn `tallies` off if the test has moved offsets on purpose.
    """
    verdict = Verdict()
    actual = StoreSnapshot(cluster.store)
    with open_store(str(reference)) as store:
        expected = StoreSnapshot(store)
    for kind, expected_items in expected.counted.items():
        verdict.count(kind, +expected_items, actual.counted[kind])  # the plus drops lessons that were taken back
    verdict.doubled["served lessons"] = actual.served.total() - len(actual.served)
    for interval in actual.model.intervals:
        verdict.count("counts", _learned_counts(expected, interval), _learned_counts(actual, interval))
    _compare_risks(verdict, expected, actual)
    if tallies:
        _compare_tallies(verdict, cluster)
    return verdict


def _count_resources(connection, model_id):
    """Count each (key, patient, facts), after checking that the index of keys agrees with the resource blocks."""
    blocks = tables.parcels.c
    block_rows = connection.execute(select(blocks.id, blocks.patient, blocks.content).where(blocks.model == model_id))
    resources = Counter()
    keys_in_blocks = []
    for block_id, key, resource in resource_blocks.unpack_blocks(block_rows.all()).to_objects():
        resources[key, resource.patient, resource.facts] += 1
        keys_in_blocks.append((key, block_id))
    index = tables.resources.c
    index_rows = connection.execute(select(index.key, index.parcel).where(index.model == model_id)).all()
    if connection.dialect.name == "postgresql":
        assert sorted(map(tuple, index_rows)) == sorted(keys_in_blocks)
    else:  # SQLite keeps most keys in runs
        keys_in_runs = set(keys_in_blocks) - set(map(tuple, index_rows))
        assert len(keys_in_runs) + len(index_rows) == len(keys_in_blocks)
        digests = join_digests(key for key, _ in keys_in_runs)
        found_ids = key_runs.find_block_ids(connection, model_id, key_runs.hash_digests(digests))
        assert found_ids >= {block_id for _, block_id in keys_in_runs}
    return resources


def _count_findings(connection, model_id):
    all_slices = load_slices(connection, model_id)
    return Counter((patient, closed.time, closed.findings) for patient, closed in all_slices if closed.findings)


def _count_refusal_reasons(connection, model_id):
    """Count each distinct reason once, since a publisher that retries may send a bad event twice."""
    entries = dead_letters.list_newest(connection, model_id, 10**6)
    return Counter({refusal.reason for entry in entries for refusal in entry.letter.refusals})


def _sum_lesson_weights(lessons):
    weights = Counter()
    for lesson in lessons:
        weights[lesson.patient, lesson.time, lesson.interval, lesson.findings, lesson.label] += lesson.weight
    return weights


def _learned_counts(snapshot, interval):
    """Return the counts that one interval's network has learned in a store, by the number of their table cell."""
    counts = snapshot.version.learned[interval.name].local_counts.values
    return Counter(dict(enumerate(counts.tolist())))


def _compare_risks(verdict, expected, actual):
    # Workers add up a revision's lessons in another order, so learned weights may differ in their last digits.
    tolerance = 0 if expected.version.time is None else 1e-9
    verdict.compared["risks"] = sum(bool(risk.probabilities) for risk in expected.risks.values())
    for patient, expected_risk in expected.risks.items():
        risk = actual.risks.get(patient)
        is_same = (
            risk is not None
            and risk.status == expected_risk.status
            and risk.episodes == expected_risk.episodes
            and np.allclose(risk.probabilities, expected_risk.probabilities, rtol=tolerance, atol=0)
        )
        verdict.differing["risks"] += not is_same


def _compare_tallies(verdict, cluster):
    """Compare the number of messages that the store has taken from each partition with the number that it held.

    A repeated fact changes nothing, so only the tally that commits with each batch can show a batch taken twice.
    """
    _, rows_by_topic = cluster.progress()
    with open_topic_admin(cluster.settings) as topics:
        event_counts = topics.fetch_metadata(TopicKind.EVENTS).end_offsets
    fact_counts = [row.next_offset for row in rows_by_topic[TopicKind.FACTS]]
    for topic, message_counts in ((TopicKind.EVENTS, event_counts), (TopicKind.FACTS, fact_counts)):
        taken = Counter({row.number: row.message_count for row in rows_by_topic[topic]})
        verdict.count(f"{topic} messages", Counter(dict(enumerate(message_counts))), taken)
        verdict.compared[f"{topic} messages"] = sum(message_counts)
