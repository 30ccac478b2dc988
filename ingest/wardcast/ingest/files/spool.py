"""A temporary on-disk store for the resources read from files, which may be too many to sort in memory.

A replay (a backtest) takes them back in the order in which they became *known*: when a result was reported, say, and
not when its sample was drawn. Fitting, predicting and `check` take each patient's final *facts*, which are the values
of the model's variables once every correction is applied. Refused events are kept too, as dead letters.

The spool is a SQLite database of batches of columns, in the files' order. Each other order is a copy, which is sorted
when it is first asked for. A resource's *position* is how many resources come before it in the files. Times are ms
since the epoch, and `ALWAYS` is minus infinity.
"""

import sqlite3
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from hashlib import sha256

import msgspec
import numpy as np

from wardcast.arrays import Mask
from wardcast.ingest.files.chunks import EventChunk
from wardcast.ingest.files.skipped import SkippedFile
from wardcast.ingest.spooling.batch_table import BatchTable, RowSample, SortedBatches
from wardcast.ingest.spooling.patients import PatientAssembler, SpooledPatient
from wardcast.ingest.spooling.versions import VersionFlags, checksum_keys, find_repeated
from wardcast.records.amendments import is_amendment
from wardcast.records.events import DeadLetter, Refusal
from wardcast.records.facts import FactTable
from wardcast.records.resource_batch import NO_PATIENT, NOT_PLAIN, ResourceBatch, ResourceRows, copy_rows
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, HOUR
from wardcast.spec.schema import ModelSpec

_SCHEMA = """
    PRAGMA page_size = 32768;
    PRAGMA threads = 2;
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -32768;
    -- A copy of each resource that other patients' facts may depend on: a merge, an amendment or a definition.
    CREATE TABLE shared (position INTEGER PRIMARY KEY, content BLOB);
    CREATE TABLE dead_letters (content BLOB);
"""
_FIRST_PATIENTS = 2500
"""So many patients are sorted before the rest, since a survey of the feed looks no further than the first 2,000."""


@contextmanager
def open_spool(chunks: Iterable[EventChunk]) -> Iterator["Spool"]:
    """Fill a spool from all the chunks, and delete it when the `with` block ends."""
    with open_spools(1, ([chunk] for chunk in chunks)) as [spool]:
        yield spool


@contextmanager
def open_spools(model_count: int, chunks: Iterable[Sequence[EventChunk]]) -> Iterator[list["Spool"]]:
    """Fill a spool for each model, and delete them when the `with` block ends. Each of `chunks` has one for each."""
    with ExitStack() as stack:
        # SQLite unlinks an unnamed database as it opens it, so even a kill leaves no patient data behind.
        spools = [Spool(stack.enter_context(closing(sqlite3.connect("")))) for _ in range(model_count)]
        for chunk_by_model in chunks:
            for spool, chunk in zip(spools, chunk_by_model, strict=True):
                spool.add_chunk(chunk)
        for spool in spools:
            spool.finish()
        yield spools


class _Numbering:
    """Gives each name a number, in the order in which they first come."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers: dict[str, int] = {}

    def renumber(self, rows: ResourceRows, column: str, names: Sequence[str]) -> None:
        """Change a column that points into `names` so that it points into this one's. -1 and -2 stay as they are."""
        for name in names:
            if name not in self._numbers:
                self._numbers[name] = len(self.names)
                self.names.append(name)
        rows[column] = np.array([*map(self._numbers.__getitem__, names), -2, -1])[rows[column]]


class Spool:
    """The resources and dead letters from some files, with counts of what was read. Make one with `open_spool`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.event_count = 0
        self.refused_count = 0
        self.ignored_by_reason: Counter[str] = Counter()
        self.unused_by_reason: Counter[str] = Counter()  # those that every model in the same pass ignored
        self.resource_count = 0  # how many a replay gives
        self.file_count = 0
        self.skipped_files: list[SkippedFile] = []
        self.last_known = ALWAYS  # the latest known time of any fact
        # The latest time that would move a replay's clock. It may be that of a withdrawal, which has no facts.
        self.latest_time = ALWAYS
        self.event_hours: set[int] = set()  # the hours, counted from the epoch, that hold any such time
        database.executescript(_SCHEMA)
        self._database = database
        self._hash = sha256()
        self._patients = _Numbering()
        self._variables = _Numbering()
        self._in_file_order = self._create_table("in_file_order")
        self._by_patient: dict[range, SortedBatches] = {}  # for each range of ranks that has been sorted
        self._key_checksums = array("Q")
        self._sample = RowSample()
        self._versions = VersionFlags(0)

    def add_chunk(self, chunk: EventChunk) -> None:
        """Count and store the next chunk of the files."""
        self._count_chunk(chunk)
        letter_rows = [(msgspec.msgpack.encode(letter),) for letter in chunk.dead_letters]
        self._database.executemany("INSERT INTO dead_letters VALUES (?)", letter_rows)
        if len(chunk.resources):
            # These bytes are the same whichever process read the chunk, which is a matter of timing.
            self._hash.update(chunk.packed or chunk.resources.to_bytes())
            self._store_resources(chunk.resources)

    def finish(self) -> None:
        """Decide which version of each resource is current, after the last chunk. It may lower `resource_count`."""
        repeated = find_repeated(np.frombuffer(self._key_checksums, np.uint64))
        self._key_checksums = array("Q")  # frees their memory
        self._versions = VersionFlags(self.resource_count)
        if len(repeated):
            self._versions.resolve(self._database, self._iter_batches(), repeated)
            self.resource_count -= int(np.count_nonzero(self._versions.is_stale))

    @property
    def digest(self) -> str:
        """A hash of all the resources, so that a replay resumes only on the same input, read in the same way."""
        return self._hash.hexdigest()

    def dead_letters(self) -> Iterator[DeadLetter]:
        """Yield the events that were refused in whole or in part, in the files' order."""
        rows = self._database.execute("SELECT content FROM dead_letters")
        return (msgspec.msgpack.decode(content, type=DeadLetter) for (content,) in rows)

    def refusals(self) -> Iterator[Refusal]:
        """Yield the refusals of all the dead letters."""
        return (refusal for letter in self.dead_letters() for refusal in letter.refusals)

    def excuse_refusals(self, is_excused: Callable[[Refusal], bool], reason: str) -> None:
        """Count some events that were refused for one thing as ignored instead, since another reader wanted them."""
        rows = self._database.execute("SELECT rowid, content FROM dead_letters")
        letters = ((row_id, msgspec.msgpack.decode(content, type=DeadLetter)) for row_id, content in rows)
        excused = [
            (row_id,) for row_id, letter in letters if len(letter.refusals) == 1 and is_excused(letter.refusals[0])
        ]
        self._database.executemany("DELETE FROM dead_letters WHERE rowid = ?", excused)
        self.refused_count -= len(excused)
        self.ignored_by_reason += Counter({reason: len(excused)})

    @cached_property
    def correction_times(self) -> list[int]:
        """When, in order, any later version of a resource became known, or an amendment such as a cancelled order."""
        amendments = filter(is_amendment, self._load_shared_resources(left_out=self._versions.is_stale))
        return sorted(self._versions.correction_times | {resource.known_time_range()[0] for resource in amendments})

    def batches_in_time_order(self, skip: int = 0) -> Iterator[ResourceBatch]:
        """Yield the resources in the order for a replay, which is that of their rows' `known`. No batch is empty.

        A resource's earlier versions are included, so that a replay sees what was known at the time. The first `skip`
        resources are left out, for a replay that resumes.
        """
        for batch in self._by_time.iter_batches(keeps_ties_together=False):
            if skip < len(batch):
                yield batch[skip:].drop_unused_names()
            skip = max(0, skip - len(batch))

    def iter_resources_with_references(self) -> Iterator[Resource]:
        """Yield each resource that a replay would give and that has deferred references, in the files' order."""
        for batch in self._iter_batches(left_out=self._versions.is_stale):
            yield from (resource for resource in batch.others if resource.deferred)

    def resources_after(self, time: int) -> list[Resource]:
        """Return the resources that would move a replay's clock past `time`. This reads the whole spool."""
        resources = []
        for batch in self._iter_batches(left_out=self._versions.is_stale):
            candidates = batch.select((batch.rows["known"] > time) | (batch.rows["variable"] == NOT_PLAIN))
            resources += [resource for resource in candidates.to_resources() if resource.latest_time() > time]
        return resources

    def first_position_by_patient(self) -> dict[str, int]:
        """Return where each patient's id, as it was sent, first comes in the files."""
        first_positions: dict[int, int] = {}
        start = 0
        for rows in self._in_file_order.iter_rows():
            kept = np.flatnonzero(~self._versions.is_stale[start : start + len(rows)])
            patients, firsts = np.unique(rows["patient"][kept], return_index=True)
            for patient, position in zip(patients.tolist(), (start + kept[firsts]).tolist(), strict=True):
                first_positions.setdefault(patient, position)
            start += len(rows)
        first_positions.pop(NO_PATIENT, None)
        return {self._patients.names[patient]: position for patient, position in first_positions.items()}

    def facts_by_patient(self, spec: ModelSpec) -> Iterator[tuple[str, FactTable]]:
        """Yield each patient's main id and final facts, once all corrections, merges and amendments are applied."""
        return ((patient.patient_id, patient.derive_facts(spec)) for patient in self.iter_patients())

    def iter_patients(self) -> Iterator[SpooledPatient]:
        """Yield each patient's current resources, once all corrections, merges and amendments are applied."""
        return self._assembler.assemble(self._iter_batches_by_patient())

    @cached_property
    def _by_time(self) -> SortedBatches:
        batches = self._iter_batches(left_out=self._versions.is_stale)
        sample = self._sample.rows["known"]
        return SortedBatches(self._create_table("by_time"), batches, lambda rows: rows["known"].copy(), sample)

    @cached_property
    def _assembler(self) -> PatientAssembler:
        return PatientAssembler(self._patients.names, self._load_shared_resources(left_out=self._versions.is_replaced))

    def _iter_batches_by_patient(self) -> Iterator[ResourceBatch]:
        for ranks in (range(_FIRST_PATIENTS), range(_FIRST_PATIENTS, self._assembler.patient_count)):
            if ranks:
                if ranks not in self._by_patient:
                    self._by_patient[ranks] = self._sort_by_patient(ranks)
                yield from self._by_patient[ranks].iter_batches(keeps_ties_together=True)

    def _sort_by_patient(self, ranks: range) -> SortedBatches:
        """Sort the current resources of the patients who have these ranks."""
        rank_patients = self._assembler.rank_patients

        def find_wanted(rows: ResourceRows) -> Mask:
            row_ranks = rank_patients(rows)
            return (ranks.start <= row_ranks) & (row_ranks < ranks.stop)

        current = self._iter_batches(left_out=self._versions.is_replaced)
        batches = (batch.select(find_wanted(batch.rows)) for batch in current)
        sampled_rows = self._sample.rows
        sample = rank_patients(sampled_rows)[find_wanted(sampled_rows)]
        return SortedBatches(self._create_table(f"by_patient_from_{ranks.start}"), batches, rank_patients, sample)

    def _create_table(self, name: str) -> BatchTable:
        return BatchTable(self._database, name, self._patients.names, self._variables.names)

    def _iter_batches(self, left_out: Mask | None = None) -> Iterator[ResourceBatch]:
        """Yield the resources in the files' order, but for those whose positions are `left_out`."""
        start = 0
        for _, batch in self._in_file_order.iter_batches():
            yield batch if left_out is None else batch.select(~left_out[start : start + len(batch)])
            start += len(batch)

    def _load_shared_resources(self, left_out: Mask) -> list[Resource]:
        rows = self._database.execute("SELECT position, content FROM shared")
        return [msgspec.msgpack.decode(content, type=Resource) for position, content in rows if not left_out[position]]

    def _count_chunk(self, chunk: EventChunk) -> None:
        self.event_count += chunk.event_count
        self.refused_count += sum(len(letter.refusals) for letter in chunk.dead_letters)
        self.ignored_by_reason += chunk.ignored_by_reason
        self.unused_by_reason += chunk.unused_by_reason
        self.file_count += chunk.file_count
        self.skipped_files += chunk.skipped_files

    def _store_resources(self, given: ResourceBatch) -> None:
        self._note_times(given)
        rows = copy_rows(given.rows)
        self._patients.renumber(rows, "patient", given.patient_ids)
        self._variables.renumber(rows, "variable", given.variable_names)
        batch = ResourceBatch(rows, self._patients.names, self._variables.names, given.others)
        self._in_file_order.append(batch)

        first_position = self.resource_count
        shared = [
            (first_position + position, msgspec.msgpack.encode(resource))
            for position, resource in zip(given.other_positions.tolist(), given.others, strict=True)
            if resource.links or (resource.deferred and not resource.patient)
        ]
        self._database.executemany("INSERT INTO shared VALUES (?, ?)", shared)
        self._key_checksums.frombytes(checksum_keys(rows).tobytes())
        self._sample.add(batch)
        self.resource_count += len(rows)

    def _note_times(self, batch: ResourceBatch) -> None:
        first_times = batch.rows["known"]
        last_times = [
            resource.known_time_range()[1] for resource in batch.others if resource.facts or resource.deferred
        ]
        self.last_known = max(
            [self.last_known, int(first_times.max(initial=ALWAYS, where=batch.is_plain)), *last_times]
        )
        times = np.concatenate([first_times, np.array(last_times, np.int64)])
        self.latest_time = max(self.latest_time, int(times.max()))
        self.event_hours.update((times[times != ALWAYS] // HOUR).tolist())
