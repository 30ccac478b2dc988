"""Reads files of recorded events into a `Spool`, and refuses any event that is dated far after all the others.

A spool is a temporary store on disk. In a replay (a backtest on past events) the model's clock follows the events, so a
single mistyped year would carry it past everything else. The rule for what counts as too far is in
`checks.date_outliers`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.ingest.checks.date_outliers import find_outlier_cutoff
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.chunks import EventChunk, read_files_for_models
from wardcast.ingest.files.input_files import ReportProgress
from wardcast.ingest.files.listing import ListedFile
from wardcast.ingest.files.spool import Spool, open_spools
from wardcast.records.resources import Resource
from wardcast.records.times import NEVER, wall_clock_time
from wardcast.spec.audit import AuditSpec


@contextmanager
def spool_histories(
    readers: Sequence[EventReader],
    files: Sequence[ListedFile],
    progress: ReportProgress,
    encoding: str | None = None,
    chunks: Iterable[Sequence[EventChunk]] | None = None,
) -> Iterator[list[Spool]]:
    """Read the files in one pass, into a temporary spool for each reader. They last as long as the `with` block.

    An outlying date shows only once everything has been read. If any model has one, the files are read a second time
    with a cutoff. The event is then refused as any other is, with its source and its bytes, and without displacing an
    earlier version of itself. Any `chunks` stand for the first reading.
    """
    chunks = chunks or read_files_for_models(readers, files, progress, encoding, [NEVER] * len(readers))
    with open_spools(len(readers), chunks) as spools:
        cutoffs = [_find_cutoff(reader.layout, spool) for reader, spool in zip(readers, spools, strict=True)]
        if set(cutoffs) == {NEVER}:
            yield spools
            return
    # The first pass has counted the unmapped codes.
    readers_without_surveys = [EventReader(reader.layout, reader.site) for reader in readers]
    chunks = read_files_for_models(readers_without_surveys, files, progress, encoding, cutoffs)
    with open_spools(len(readers), chunks) as spools:
        yield spools


def _find_cutoff(layout: Layout, spool: Spool) -> int:
    """Return the time after which a spool's events are outliers, or NEVER if it has none."""
    if isinstance(layout.spec, AuditSpec):  # it moves no clock, and reads too little to show what is an outlier
        return NEVER
    cutoff = find_outlier_cutoff(layout, spool.event_hours, _SpooledHistory(layout, spool), wall_clock_time())
    return NEVER if spool.latest_time <= cutoff else cutoff


@dataclass(frozen=True)
class _SpooledHistory:
    """Answers the questions that `find_outlier_cutoff` asks of a `RecordedHistory`, from a spool."""

    layout: Layout
    spool: Spool

    def patient_count(self) -> int:
        return len(self.spool.first_position_by_patient())

    def resources_after(self, time: int) -> Sequence[Resource]:
        return self.spool.resources_after(time)

    def in_care_at(self, time: int) -> set[str]:
        """Return the patients who had an open episode (a period at risk), going by what was known at `time`."""
        patients = set()
        for patient, facts in self.spool.facts_by_patient(self.layout.spec):
            known_facts = facts_to_array(self.layout, (fact for fact in facts if fact.known <= time))
            if any(episode.end == NEVER for episode in find_episodes(self.layout, known_facts, time)):
                patients.add(patient)
        return patients
