"""Spools a recorded history, less the events that are dated far ahead of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.ingest.checks.date_outliers import find_outlier_cutoff
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.chunks import read_files
from wardcast.ingest.files.skipped import SkippedFile
from wardcast.ingest.files.spool import Spool, open_spool
from wardcast.records.resources import Resource
from wardcast.records.times import NEVER, wall_clock_time


@contextmanager
def spool_history(
    reader: EventReader,
    files: Sequence[Path | SkippedFile],
    progress: Callable[[int, int], None],
    encoding: str | None = None,
) -> Iterator[Spool]:
    """Yield the files' resources in a spool.

    A stray shows only once all has been read. The files are then read again, so that it is refused as any event is:
    with its place and its bytes, and without displacing an earlier version of itself.
    """
    with open_spool(read_files(reader, files, progress, encoding)) as spool:
        cutoff = find_outlier_cutoff(
            reader.layout, spool.event_hours, _SpooledHistory(reader.layout, spool), wall_clock_time()
        )
        if spool.latest_time <= cutoff:
            yield spool
            return
    unsurveyed = EventReader(reader.layout, reader.site)  # the first reading has counted every code
    with open_spool(read_files(unsurveyed, files, progress, encoding, cutoff)) as spool:
        yield spool


@dataclass(frozen=True)
class _SpooledHistory:
    layout: Layout
    spool: Spool

    def patient_count(self) -> int:
        return len(self.spool.first_position_by_patient().keys() - {None})

    def resources_after(self, time: int) -> Sequence[Resource]:
        return self.spool.resources_after(time)

    def in_care_at(self, time: int) -> set[str]:
        in_care = set()
        for patient, facts in self.spool.facts_by_patient(self.layout.spec):
            known = facts_to_array(self.layout, (fact for fact in facts if fact.known <= time))
            if any(episode.end == NEVER for episode in find_episodes(self.layout, known, time)):
                in_care.add(patient)
        return in_care
