"""A plain list of lessons, to which random changes are made alongside a store's blocks."""

from dataclasses import dataclass, replace
from random import Random

import numpy as np

from tests.support.stored_lessons import Lesson, load_lesson_rows, to_log
from wardcast.records.times import ALWAYS, HOUR, NEVER
from wardcast.store.learning import lesson_arrays, lesson_blocks, lessons
from wardcast.store.privacy import removal
from wardcast.store.registry import versions
from wardcast.store.registry.versions import Revision, VersionProvenance

PATIENT_IDS = ["b", "a", "é", "Z"]
CHUNK = 37


@dataclass
class Entry:
    """A lesson, and whether it is pending, released, discarded or learned."""

    lesson: Lesson
    state: str = "pending"

    @property
    def key(self):
        """Its patient, time and interval."""
        return self.lesson[:3]


class PlainLog:
    """Does at random to a store, and to a list, all that can be done to lessons."""

    def __init__(self, run, connection, seed):
        self.stored = run.stored
        self.version = run.updater.version
        self.connection = connection
        self.random = Random(seed)
        self.entries = []
        self.next_hours = {(patient_id, 0): 0 for patient_id in PATIENT_IDS}
        self.revisions = []

    def draw_spans(self):
        """Return no span of time, a short one, or one that is still open."""
        first = self.random.randrange(120) * HOUR
        return self.random.choice([[], [(first, first + self.random.randrange(30) * HOUR)], [(first, NEVER)]])

    def outside(self, spans, *states):
        """Return the entries in some states whose slices end in none of the spans."""
        return [
            entry
            for entry in self.entries
            if entry.state in states and not any(first <= entry.lesson.time <= last for first, last in spans)
        ]

    def append(self, rows):
        """Add lessons to both logs."""
        lessons.add(self.connection, self.stored.id, to_log(rows))
        self.entries += [Entry(row, "discarded" if row.discarded else "pending") for row in rows]

    def add_new(self):
        """Add two patients' next lessons."""
        random = self.random
        rows = []
        for patient_id, interval in random.sample(list(self.next_hours), 2):
            first_hour = self.next_hours[patient_id, interval]
            self.next_hours[patient_id, interval] += random.choice([1, 5, 40])
            for hour in range(first_hour, self.next_hours[patient_id, interval]):
                findings = bytes([random.randrange(3)])
                label = int(random.random() < 0.2)
                row = Lesson(patient_id, hour * HOUR, interval, findings, b"", label, random.choice([1, 0.25]), 0.125)
                row = row._replace(served_findings=findings, served_belief=bytes(8))
                if random.random() < 0.9:
                    served_findings = b"\2" if random.random() < 0.1 else findings
                    row = row._replace(served=True, served_version=1 + hour // 9, served_number=hour)
                    row = row._replace(served_findings=served_findings, served_belief=np.float64(hour).tobytes())
                rows.append(row)
        self.append(rows)

    def correct(self):
        """Take some lessons back, and replace most of them."""
        latest = [
            entry for entry in {entry.key: entry for entry in self.entries}.values() if entry.key[0] in PATIENT_IDS
        ]
        first = self.random.randrange(len(latest) + 1)
        rows = []
        for entry in latest[first : first + 12]:
            old = entry.lesson._replace(served=False, served_version=0, late=False, revision=None)
            old = old._replace(discarded=entry.state == "discarded")
            if old.weight > 0:
                rows.append(old._replace(weight=-old.weight))
            if self.random.random() < 0.8:
                rows.append(old._replace(label=1 - old.label, weight=0.5, late=not old.label))
        self.append(rows)

    def release(self):
        """Release the pending lessons outside some spans."""
        spans = self.draw_spans()
        released = self.outside(spans, "pending")
        assert lessons.release(self.connection, self.stored.id, [0], spans) == len(released)
        for entry in released:
            entry.state = "released"

    def discard(self):
        """Discard them, but for corrections to accepted ones."""
        spans = self.draw_spans()
        accepted_keys = {entry.key for entry in self.entries if entry.state in ("learned", "released")}
        discarded = [entry for entry in self.outside(spans, "pending") if entry.key not in accepted_keys]
        assert lessons.discard(self.connection, self.stored.id, [0], spans) == len(discarded)
        for entry in discarded:
            entry.state = "discarded"

    def anonymise(self):
        """Delete a patient's early history, as retention does."""
        patient_id = self.random.choice(PATIENT_IDS)
        before = self.random.randrange(30) * HOUR
        removal.remove_history(self.connection, self.stored.id, [patient_id], before)
        for entry, row in zip(self.entries, load_lesson_rows(self.connection, self.stored), strict=True):
            if entry.lesson.patient == patient_id and entry.lesson.time < before:
                assert row.patient not in PATIENT_IDS
                entry.lesson = entry.lesson._replace(patient=row.patient, served_version=0)

    def claim_and_stop(self):
        """Claim some blocks for a revision that is never published."""
        ready = lessons.list_ready(self.connection, self.stored.id, [0], [])
        lessons.claim_for_revision(self.connection, len(self.revisions) + 1, ready.ids[::2])

    def revise(self):
        """Check the pending totals and what a revision would read, and publish it."""
        connection = self.connection
        model_id = self.stored.id
        spans = self.draw_spans()
        lessons.drop_unpublished_claims(connection, model_id)
        lessons.split_waiting(connection, model_id, 1, spans)
        pending = [entry.lesson for entry in self.outside(spans, "pending")]
        totals = lessons.sum_pending(connection, model_id, spans).get(0, (0, 0, 0))
        positives = sum(row.weight * row.label for row in pending)
        assert totals == (len(pending), positives, sum(row.weight * row.hazard for row in pending))

        is_trusted = self.random.random() < 0.8
        ready = lessons.list_ready(connection, model_id, [0] * is_trusted, spans)
        taken = self.outside(spans, "released", *["pending"] * is_trusted)
        assert sum(ready.sizes) == len(taken)
        number = len(self.revisions) + 1
        revision = Revision(number, number + 1, len(taken), 0, 0, 0)
        for entry in taken:
            entry.state = "learned"
            entry.lesson = entry.lesson._replace(revision=number)
        self.check_revision(revision, ready)
        lessons.claim_for_revision(connection, number, ready.ids)
        version = replace(self.version, number=number + 1)
        versions.publish(connection, model_id, version, VersionProvenance(1, number, frozenset()), revision, b"unread")
        self.revisions.append(revision)

    def check_revision(self, revision, blocks=None):
        """Assert that a revision's chunks have its lessons in order, each with its origin."""
        rows = []
        previous_revisions = {}
        for entry in self.entries:
            row = entry.lesson
            if row.revision == revision.number:
                rows.append((row, (previous_revisions[entry.key] or 0) if row.weight < 0 else row.revision))
            previous_revisions[entry.key] = row.revision
        last = {row[:3]: row for row, _ in rows}
        chunks = list(lesson_arrays.stream_revision_lessons(self.connection, self.stored, revision, blocks))
        assert len(chunks) == -(-len(rows) // CHUNK)
        for number, (batch, served) in enumerate(chunks):
            chunk_rows = rows[number * CHUNK :][:CHUNK]
            assert summarise(batch) == [(row.patient, row.time, row.findings, *row[5:7]) for row, _ in chunk_rows]
            assert batch.origin_revisions.tolist() == [origin for _, origin in chunk_rows]
            assert_served(served, [row for row, _ in chunk_rows], last)

    def check(self):
        """Assert that the store's lessons, counts, late onsets and served lessons are the list's."""
        connection = self.connection
        model_id = self.stored.id
        stored_rows = load_lesson_rows(connection, self.stored)
        assert [(*row[:10], row.revision) for row in stored_rows] == [
            (*entry.lesson[:10], entry.lesson.revision) for entry in self.entries
        ]
        states = [entry.state for entry in self.entries]
        counts = lessons.count_by_state(connection, model_id)
        assert counts == {state: states.count(state) for state in ("pending", "released", "discarded", "learned")}

        late_by_patient = {}
        for row in reversed(stored_rows):
            if row.label and row.weight > 0 and row.time >= 7 * HOUR:
                if row.patient not in late_by_patient and len(late_by_patient) == 2:
                    break
                late_by_patient[row.patient] = late_by_patient.get(row.patient, False) or row.late
        assert lessons.load_late_onset_flags(connection, model_id, 0, 0, 2, 7 * HOUR) == list(late_by_patient.values())

        stride = self.random.choice([1, 3])
        broken = self.draw_spans()
        cursor = self.random.choice([ALWAYS, 11 * HOUR])
        kept = [entry.lesson for entry in self.outside(broken, "pending", "released", "learned")]
        last = {row[:3]: row for row in kept}
        while cursor < 90 * HOUR:
            served, until = lesson_arrays.load_served_lessons(
                connection, self.stored, 0, cursor, 90 * HOUR, broken, stride
            )
            rows = [row for row in kept if cursor <= row.time < until and row.time // HOUR % stride == 0]
            assert_served(served, sorted(rows, key=lambda row: (row.time, row.patient)), last)
            cursor = until


def summarise(batch):
    """Return the patient, time, findings, label and weight of each lesson in a batch."""
    findings = [row.tobytes() for row in batch.findings]
    return list(zip(batch.patient_ids, batch.times, findings, batch.labels, batch.weights, strict=True))


def assert_served(batch, rows, last):
    """Assert that a batch has the served `rows`, with their recorded inputs and the label of the `last` for each."""
    rows = [row for row in rows if row.served_version and last[row[:3]].weight > 0]
    assert summarise(batch) == [(row.patient, row.time, row.served_findings, *last[row[:3]][5:7]) for row in rows]
    assert batch.served_versions.tolist() == [row.served_version for row in rows]
    assert batch.slice_numbers.tolist() == [row.served_number for row in rows]
    assert [belief.tobytes() for belief in batch.served_beliefs] == [row.served_belief for row in rows]


def check_random_changes(run, monkeypatch, seed):
    """Assert after each of some changes that a pipeline's store answers as the list does. Chunks are made small."""
    monkeypatch.setattr(lesson_arrays, "_LESSONS_IN_A_CHUNK", CHUNK)
    monkeypatch.setattr(lesson_arrays, "_BLOCKS_AT_ONCE", 5)
    monkeypatch.setattr(lesson_blocks, "MAX_BLOCK_LESSONS", 16 if seed % 2 else 256)
    with run.store.write() as connection:
        log = PlainLog(run, connection, seed)
        rare_steps = [log.release, log.discard, log.anonymise, log.claim_and_stop]
        for step in log.random.choices([*rare_steps, *[log.add_new, log.correct, log.revise] * 2], k=30):
            step()
            log.check()
        for revision in log.revisions:
            log.check_revision(revision)
