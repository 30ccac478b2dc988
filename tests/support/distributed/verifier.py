"""Compares a cluster's store with an embedded replay of the same events, and its tallies with the topics."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import select

from wardcast.service.kafka.topics import open_topic_admin
from wardcast.store import tables
from wardcast.store.database import open_store
from wardcast.store.feeds import dead_letters
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.records import patients, resource_blocks, slices
from wardcast.store.registry import models, versions


@dataclass
class Verdict:
    compared: Counter = field(default_factory=Counter)
    lost: Counter = field(default_factory=Counter)
    doubled: Counter = field(default_factory=Counter)
    differing: Counter = field(default_factory=Counter)

    @property
    def faults(self):
        return {name: dict(+found) for name in ("lost", "doubled", "differing") if +(found := getattr(self, name))}

    def count(self, kind, wanted, found):
        self.compared[kind] += len(wanted)
        for key in wanted.keys() | found.keys():
            self.lost[kind] += max(0, wanted[key] - found[key])
            self.doubled[kind] += max(0, found[key] - wanted[key])


class Contents:
    def __init__(self, store):
        with store.read() as connection:
            stored = models.load_by_name(connection, None)
            own, self.model, self.version = stored.id, stored.model, versions.load(connection, stored.id, stored.model)
            rows = connection.execute(select(tables.lessons).where(tables.lessons.c.model == own)).all()
            c, keys = tables.parcels.c, tables.resources.c
            held = connection.execute(select(c.id, c.patient, c.content).where(c.model == own)).all()
            standing = [
                (key, one, parcel) for parcel, *rest in held for key, one in resource_blocks.unpack_block(*rest).items()
            ]
            listed = connection.execute(select(keys.key, keys.parcel).where(keys.model == own)).all()
            assert sorted(map(tuple, listed)) == sorted((key, parcel) for key, _, parcel in standing)
            self.counted = {
                "resources": Counter((key, r.patient, r.facts) for key, r, _ in standing),
                "findings": Counter(
                    (p, s.time, s.findings) for p, s in slices.stream_all(connection, own) if s.findings
                ),
                "dead letters": Counter(
                    {r.reason for e in dead_letters.list_newest(connection, own, 10**6) for r in e.letter.refusals}
                ),
                "labels": Counter(),
            }
            self.risks = dict(patients.stream_risks(connection, own))
        for row in rows:
            self.counted["labels"][row.patient, row.time, row.interval, row.findings, row.label] += row.weight
        self.served = Counter((row.patient, row.time, row.interval) for row in rows if row.served)


def verify(cluster, reference, *, tallies=True):
    """Without `tallies`, allow for offsets that were moved on purpose."""
    verdict, ours = Verdict(), Contents(cluster.store)
    with open_store(str(reference)) as store:
        theirs = Contents(store)
    for kind, wanted in theirs.counted.items():
        verdict.count(kind, +wanted, ours.counted[kind])
    verdict.doubled["served lessons"] = ours.served.total() - len(ours.served)
    for interval in ours.model.intervals:
        wanted, found = (one.version.learned[interval.name].local_counts.values for one in (theirs, ours))
        verdict.count("counts", *(Counter(dict(enumerate(values.tolist()))) for values in (wanted, found)))

    # Workers add up a revision's lessons in another order, so learned weights may differ in their last digits.
    tolerance = 0 if theirs.version.time is None else 1e-9
    verdict.compared["risks"] = sum(bool(risk.probabilities) for risk in theirs.risks.values())
    for patient, wanted in theirs.risks.items():
        found = ours.risks.get(patient)
        same = found and (found.status, found.episodes) == (wanted.status, wanted.episodes)
        same = same and np.allclose(found.probabilities, wanted.probabilities, rtol=tolerance, atol=0)
        verdict.differing["risks"] += not same

    if tallies:
        # A repeated fact changes nothing, so only the tally that commits with each batch can show a batch taken twice.
        rows = cluster.progress()[1]
        with open_topic_admin(cluster.settings) as topics:
            ends = topics.fetch_metadata(TopicKind.EVENTS).end_offsets
        for topic, held in (
            (TopicKind.EVENTS, ends),
            (TopicKind.FACTS, [row.position for row in rows[TopicKind.FACTS]]),
        ):
            taken = Counter({row.number: row.messages for row in rows[topic]})
            verdict.count(f"{topic} messages", Counter(dict(enumerate(held))), taken)
            verdict.compared[f"{topic} messages"] = sum(held)
    return verdict
