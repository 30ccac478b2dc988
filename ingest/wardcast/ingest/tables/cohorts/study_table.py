"""Reads one cohort's table to fit or validate a model: by column where it can, and otherwise as events.

A row is read by column if it is plain (see `plain_rows`) and is its patient's only one. Nothing can then replace any of
its resources, so they need no real keys, and are only numbered. Such resources are for a study's spool, never a store.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from wardcast.arrays import Floats, Ints
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.chunks import EventChunk, read_chunk
from wardcast.ingest.tables.cohorts.coded_facts import lay_out_facts
from wardcast.ingest.tables.cohorts.plain_rows import CohortReader
from wardcast.ingest.tables.cohorts.undated_rows import UndatedRowSurvey, find_occurrence_columns, survey_events
from wardcast.ingest.tables.cohorts.wide_table import WideTable
from wardcast.ingest.tables.rows import encode_row
from wardcast.progress import report_progress
from wardcast.records.events import DeadLetter, Event
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.records.resource_batch import DIGEST_BYTES, NO_RESOURCES, ResourceBatch, make_blank_rows
from wardcast.records.resources import ResourceStatus

_CELLS_IN_A_CHUNK = 2**15


class StudyTable:
    """A wide table, as one model reads it."""

    def __init__(self, reader: EventReader, table: WideTable) -> None:
        self._reader = reader
        self._table = table
        self._misaligned = table.refuse_misaligned_rows()
        cohort_reader = CohortReader(reader.layout, reader.site, table, is_scoring=False)
        self._translator = cohort_reader.translator
        self._patient_ids = cohort_reader.list_patients()
        row_counts = Counter(self._patient_ids)
        is_alone = np.array([bool(patient_id) and row_counts[patient_id] == 1 for patient_id in self._patient_ids])
        self._plain = cohort_reader.read_plain_rows(is_alone)

    def iter_chunks(self) -> Iterator[EventChunk]:
        """Yield what reading the table as events would, in the same order."""
        table = self._table
        yield read_chunk(self._reader, table.refuse_rows_above_header())._replace(file_count=1)
        rows_in_a_chunk = max(1, _CELLS_IN_A_CHUNK // len(table.cells.header))
        for first in range(0, len(table), rows_in_a_chunk):
            report_progress("Reading rows", first, len(table))
            yield self._read_rows(range(first, min(first + rows_in_a_chunk, len(table))))

    def survey_undated_rows(self) -> UndatedRowSurvey:
        """Return what `undated_rows.survey_undated_rows` would."""
        table = self._table
        is_plain = self._plain.is_plain
        survey = survey_events(self._reader, [map(self._build_event, np.flatnonzero(~is_plain).tolist())])
        spec = self._reader.layout.spec
        if spec.table.visit or not is_plain.any():
            return survey
        if self._translator.extract_findings(table.build_row(int(is_plain.argmax()))).dated:
            return survey
        variable_by_heading = find_occurrence_columns(spec, self._translator, table.cells.header)
        for index, heading in enumerate(table.cells.header):
            if heading in variable_by_heading:
                for row in np.flatnonzero(table.find_unanswered(index) & is_plain).tolist():
                    unanswered = survey.unanswered_by_patient.setdefault(self._patient_ids[row], set())
                    unanswered.add(variable_by_heading[heading])
        return survey

    def _build_event(self, row: int) -> Event | DeadLetter:
        return self._misaligned.get(row) or Event(self._table.locate(row), encode_row(self._table.build_row(row)))

    def _read_rows(self, rows: range) -> EventChunk:
        is_plain = self._plain.is_plain
        plain_rows = np.flatnonzero(is_plain[rows.start : rows.stop]) + rows.start
        by_column, offsets = self._build_plain_resources(plain_rows)
        batches = []
        dead_letters = []
        ignored_by_reason = Counter[str]()
        plain_count = 0
        for are_plain, run in groupby(rows, is_plain.item):
            if are_plain:
                first = offsets[plain_count]
                plain_count += len(list(run))
                batches.append(by_column[first : offsets[plain_count]])
            else:
                chunk = read_chunk(self._reader, map(self._build_event, run))
                batches.append(chunk.resources)
                dead_letters += chunk.dead_letters
                ignored_by_reason += chunk.ignored_by_reason
        resources = ResourceBatch.concatenate(batches)
        return EventChunk(len(rows), resources, dead_letters, ignored_by_reason, ignored_by_reason)

    def _build_plain_resources(self, rows: Ints) -> tuple[ResourceBatch, Ints]:
        """Return the resources of some plain rows, and the offsets that divide them into rows."""
        if not len(rows):
            return NO_RESOURCES, np.zeros(1, np.int64)
        facts, offsets = lay_out_facts([group.select(rows) for group in self._plain.facts])
        owners = np.arange(len(rows)).repeat(np.diff(offsets))
        patient_ids = [self._patient_ids[row] for row in rows.tolist()]
        keys = np.column_stack([rows[owners], np.arange(len(facts)) - offsets[owners]])
        batch = self._tabulate_facts(facts, keys, owners, patient_ids)

        contexts = [self._plain.contexts[code] for code in self._plain.context_codes[rows].tolist()]
        whole = [
            (owner, replace(resource, key=f"{resource.key}/{rows[owner]}", patient=patient_ids[owner]))
            for owner, context in enumerate(contexts)
            if context
            for resource in context.whole_resources
        ]
        if not whole:
            return batch, offsets
        batch = ResourceBatch.concatenate([batch, ResourceBatch.from_resources(resource for _, resource in whole)])
        owners = np.concatenate([owners, [owner for owner, _ in whole]])
        order = owners.argsort(kind="stable")
        return batch.take(order), owners[order].searchsorted(np.arange(len(rows) + 1))

    def _tabulate_facts(self, facts: Floats, keys: Ints, owners: Ints, patient_ids: Sequence[str]) -> ResourceBatch:
        """Return a plain resource for each fact. `keys` has two small numbers that tell each from all the others."""
        resources = make_blank_rows(len(facts))
        digests = np.zeros((len(facts), DIGEST_BYTES // 4), np.uint32)
        digests[:, :2] = keys
        resources["digest"] = digests.view(resources["digest"].dtype)[:, 0]
        resources["patient"] = owners
        resources["stage"] = ResourceStatus.FINAL
        for name, column in {"variable": VARIABLE, "value": VALUE, "effective": EFFECTIVE, "known": KNOWN}.items():
            resources[name] = facts[:, column]
        return ResourceBatch(resources, patient_ids, list(self._reader.layout.variable_numbers))
