"""Shows what a model would read in a sample of a feed, for `wardcast check`. Nothing is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wardcast.app.workflows.input_files import spool_files
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.checks.dry_run import build_check_report
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.summary import InputSummary, describe_skipped_files, summarise_input
from wardcast.ingest.mapping.site_file import read_site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.shipped import load_model_source
from wardcast.studies.episodes import ProgressCallback, ignore_progress


@dataclass(frozen=True)
class FeedCheckResult:
    """What was found in a sample, and what was not understood."""

    report: dict[str, Any]  # from `build_check_report`, and ready to be encoded as JSON
    input_summary: InputSummary
    unit_by_variable: dict[str, str | None]

    def describe_input(self) -> list[str]:
        """Return sentences on the files that were skipped, and on how many events were read, ignored and refused."""
        summary = self.input_summary
        return [*describe_skipped_files(summary.file_count, summary.skipped_files), summary.describe_events()]


def check_files(
    model: str,
    files: Sequence[Path],
    *,
    stub: Path | None = None,
    site_file: Path | None = None,
    encoding: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> FeedCheckResult:
    """Read files as the model would. To `stub`, write a site file that lists what is left to be mapped.

    A site file maps a hospital's local codes, units and locations to the model's. The stub is one for a person to fill
    in.
    """
    if stub and stub.exists():
        raise WardcastError(f"{stub} exists, and may have been filled in. Choose another name for the stub.")
    spec = load_model_source(model, with_parameters=False).spec
    reader = EventReader(Layout(spec), read_site(site_file, spec), MappingSurvey())
    with spool_files(reader, files, encoding, progress) as spool:
        report = build_check_report(reader, spool)
        input_summary = summarise_input(spool)
    if stub:
        stub.write_text(report["site_stub"], encoding="utf-8")
    return FeedCheckResult(report, input_summary, {name: variable.unit for name, variable in spec.variables.items()})
