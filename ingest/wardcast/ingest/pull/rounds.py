"""Runs a pull's rounds: fetch into the spool, deliver it, and only then move the checkpoints.

A server gives its resources type by type. Passed on in that order, a stay would be scored without its laboratory
results and labelled without its diagnoses, and the late diagnoses would then stop the model from learning. So nothing
is delivered until the round is fetched, and then each patient's chart goes whole. The most recent patients go first,
which gives those in beds their risks soonest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from wardcast.ingest.pull.destinations import PullDestination, SpooledChart
from wardcast.ingest.pull.fetching import Fetcher
from wardcast.ingest.pull.source import PullSource
from wardcast.ingest.pull.state import PullState, SpooledChange
from wardcast.progress import end_progress
from wardcast.records.times import SECOND, format_instant
from wardcast.service.ehr.errors import EhrUnavailableError
from wardcast.service.logs import log

_MAX_CHART_BYTES = 24 * 2**20
"""A longer chart is sent in parts. This leaves room under the limit on one event."""
_MAX_CHART_CHANGES = 50_000
_BATCH_BYTES = 4 * 2**20
"""After about this much has been delivered, it is taken out of the spool."""


@dataclass
class PullSummary:
    """What one run has delivered. The fields are the keys of `wardcast pull --json`."""

    types: list[str]
    resources: int = 0
    deletions: int = 0
    refused: int = 0  # of the resources, by a running Wardcast, which keeps them as dead letters
    unread_patients: int = 0  # those of the group whose charts the server withheld in the last round
    gaps: dict[str, int] = field(default_factory=dict)  # how often each was passed over, under --allow-gaps
    checkpoint: str | None = None  # the server's time up to which all has been delivered


class Puller:
    """One run of a pull. `report_delivered` is called with how many of a round's changes are done, and their number."""

    def __init__(
        self,
        source: PullSource,
        destination: PullDestination,
        report_delivered: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self._source = source
        self._state = source.state
        self._destination = destination
        self._report_delivered = report_delivered
        self._fetcher = Fetcher(source)
        self.summary = PullSummary(self._fetcher.resource_types)

    def catch_up(self) -> None:
        """Deliver all that the server has now. A back-fill or a resumed round may be old, so another follows it."""
        while True:
            is_behind = self._state.is_round_started or len(self._list_checkpoints()) < len(self.summary.types)
            self._run_round()
            if not is_behind:
                return

    def follow(self, every: int) -> None:
        """Catch up, and do so again `every` ms later, for ever. Outages at either end are waited out."""
        while True:
            seconds = every / SECOND
            try:
                self.catch_up()
            except EhrUnavailableError as error:
                seconds = max(seconds, error.retry_after)
                log.warning("%s The pull will go on from where it stopped in %.0f s.", error, seconds)
            end_progress()  # from here on, the log has a line for each round that delivers anything
            self._source.sleep(seconds)

    def _run_round(self) -> None:
        summary = self.summary
        if not self._state.is_round_fetched:
            summary.unread_patients = self._fetcher.fetch_round()
        total = self._state.count_spooled()
        done = 0
        refused_before = summary.refused
        for charts in _list_batches(self._state):
            summary.refused += self._destination.deliver(charts)
            changes = [change for chart in charts for change in chart]
            self._state.mark_delivered(changes)
            deletion_count = sum(change.is_deletion for change in changes)
            summary.deletions += deletion_count
            summary.resources += len(changes) - deletion_count
            done += len(changes)
            self._report_delivered(done, total)
        self._state.finish_round()
        checkpoints = self._list_checkpoints()
        summary.checkpoint = format_instant(min(checkpoints)) if checkpoints else None
        summary.gaps = dict(self._source.gaps)
        if total:
            log.info("Delivered %d changes, up to %s by the server's clock.", total, summary.checkpoint)
        if summary.refused > refused_before:
            log.warning("%d were refused: see `wardcast dead-letters list`.", summary.refused - refused_before)

    def _list_checkpoints(self) -> list[int]:
        checkpoints = self._state.load_checkpoints()
        names = map(self._source.plan.checkpoint_name, self.summary.types)
        return [checkpoints[name] for name in names if name in checkpoints]


def _list_batches(state: PullState) -> Iterator[list[SpooledChart]]:
    """Yield the spool in batches that must be delivered in order. The charts within one may go in any order."""
    batch: list[SpooledChart] = []
    batch_bytes = 0
    for patient in state.list_spooled_patients():
        chart: list[SpooledChange] = []
        chart_bytes = 0
        for change in state.stream_chart(patient):
            if chart and (chart_bytes + len(change.body) > _MAX_CHART_BYTES or len(chart) == _MAX_CHART_CHANGES):
                yield [*batch, chart]
                batch, batch_bytes = [], 0
                chart, chart_bytes = [], 0
            chart.append(change)
            chart_bytes += len(change.body)
        batch.append(chart)
        batch_bytes += chart_bytes
        if batch_bytes >= _BATCH_BYTES or not patient:  # deletions and definitions go before any chart
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch
