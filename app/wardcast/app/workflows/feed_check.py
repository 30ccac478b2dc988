"""Shows what some models would read in a sample of a feed, and judges it for each, for `wardcast check`.

Nothing is stored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wardcast.app.model_sources import ACUTE_CARE, list_model_names
from wardcast.app.workflows.input_files import spool_files_for_models
from wardcast.errors import WardcastError
from wardcast.ingest.checks.combined_report import build_combined_report
from wardcast.ingest.checks.coverage import measure_coverage
from wardcast.ingest.checks.verdicts import ModelVerdict, build_verdict
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import InputSummary, describe_skipped_files
from wardcast.ingest.mapping.site_file import read_site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.learning.label_sources import check_requested_source, pick_sources, survey_feed
from wardcast.progress import report_progress
from wardcast.records.facts import FactTable
from wardcast.shipped import load_model_source
from wardcast.studies.fit import compile_before_fitting
from wardcast.versions.model import Model


@dataclass(frozen=True)
class FeedCheckResult:
    """What was found in a sample, what was not understood, and what each model could do with it."""

    report: dict[str, Any]  # from `build_combined_report`, and ready to be encoded as JSON
    input_summary: InputSummary
    unit_by_variable: dict[str, str | None]
    verdicts: list[ModelVerdict]

    def describe_input(self) -> list[str]:
        """Return sentences on the files that were skipped, and on how many events were read, ignored and refused."""
        summary = self.input_summary
        return [*describe_skipped_files(summary.file_count, summary.skipped_files), summary.describe_events()]


def check_files(
    models: Sequence[str] | None,
    files: Sequence[Path],
    *,
    labels: str | None = None,
    stub: Path | None = None,
    site_file: Path | None = None,
    encoding: str | None = None,
) -> FeedCheckResult:
    """Read files as the models would, by default the shipped ones for hospitals, and give a verdict for each.

    `labels` names a source of labels to judge by, whatever the files hold. To `stub`, write a site file for a person to
    fill in. A site file maps a hospital's local codes, units and locations to the models'.
    """
    if stub and stub.exists():
        raise WardcastError(f"{stub} exists, and may have been filled in. Choose another name for the stub.")
    sources = [load_model_source(name, with_parameters=False) for name in list_model_names(models, default=ACUTE_CARE)]
    specs = [source.spec for source in sources]
    check_requested_source(specs, labels)
    compiled = [compile_before_fitting(source.text, source.name, source.spec) for source in sources]
    site = read_site(site_file, *specs)
    mapping_surveys = [MappingSurvey() for _ in compiled]
    readers = [
        EventReader(model.layout, site, unmapped) for model, unmapped in zip(compiled, mapping_surveys, strict=True)
    ]
    with spool_files_for_models(readers, files, encoding) as spools:
        report_progress("Judging the feed")
        report, input_summary = build_combined_report(readers, spools)
        verdicts = [
            _judge_feed(model, spool, unmapped, labels)
            for model, spool, unmapped in zip(compiled, spools, mapping_surveys, strict=True)
        ]
    if stub:
        stub.write_text(report["site_stub"], encoding="utf-8")
    units = {name: variable.unit for spec in reversed(specs) for name, variable in spec.variables.items()}
    return FeedCheckResult(report, input_summary, units, verdicts)


def _judge_feed(model: Model, spool: Spool, unmapped: MappingSurvey, requested_source: str | None) -> ModelVerdict:
    """Choose a model's sources of labels as a replay would, and judge the feed under them."""

    def stream_facts() -> Iterator[FactTable]:
        return (facts for _, facts in spool.facts_by_patient(model.spec))

    survey = survey_feed(model.spec, stream_facts())
    labelled = model.with_labels(pick_sources(model.spec, survey, requested_source))
    coverage = measure_coverage(labelled, stream_facts(), spool.last_known + 1)
    return build_verdict(labelled.spec, survey, coverage, spool, unmapped)
