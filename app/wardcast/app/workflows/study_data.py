"""Reads the files that a model is fitted or validated on, and counts what in them is not used.

The files may be events or a cohort's tables. Either way, a study gets each patient's facts. A *fact* is one value, with
when it applied and when it became known, and an *episode* is one period in which a patient is at risk.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from wardcast.app.workflows.input_files import warn_of_refusals
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.audit.reading import AuditReading
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.history import spool_histories
from wardcast.ingest.files.input_files import are_all_tables, find_files
from wardcast.ingest.files.listing import ListedFile
from wardcast.ingest.files.sources import DataSource, InputFile
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import group_skipped_by_reason
from wardcast.ingest.mapping.site_file import read_site, validate_text_encoding
from wardcast.ingest.tables.cohorts.study_table import StudyTable
from wardcast.ingest.tables.cohorts.undated_rows import UndatedRowSurvey, survey_undated_rows
from wardcast.ingest.tables.cohorts.wide_table import WideTable
from wardcast.learning.label_sources import check_requested_source, pick_sources, survey_feed
from wardcast.progress import report_progress
from wardcast.records.events import Refusal
from wardcast.records.facts import Fact, FactTable
from wardcast.records.times import NEVER
from wardcast.shipped import ModelSource
from wardcast.spec.schema import ModelSpec
from wardcast.studies import exclusions
from wardcast.studies.audit.inputs import ScoreRequest
from wardcast.studies.episodes import PatientHistories
from wardcast.studies.fit import compile_before_fitting, fit
from wardcast.versions.fitted_folder import FittedModel
from wardcast.versions.version import ModelVersion


class AuditData(NamedTuple):
    """What was read for a validation's audit alone."""

    reading: AuditReading
    spool: Spool
    refusals: list[Refusal]  # those that the model's own reading does not share


@dataclass(frozen=True)
class StudyData:
    """The patients in a set of files, as one model reads them."""

    source: ModelSource
    spool: Spool  # a temporary copy of what was read, which can be read back by patient
    is_closed_cohort: bool  # whether the files are all tables, so that no more of any patient's story is to come
    undated_rows: UndatedRowSurvey  # what is unclear in the tables' rows that have no date
    audit: AuditData | None = None

    @property
    def now(self) -> int:
        """The first instant at which every fact is known, in ms since the epoch."""
        return self.spool.last_known + 1

    def iter_patients(self) -> Iterator[tuple[str, FactTable]]:
        """Yield each patient's id and facts, holding only one patient in memory.

        A patient with two table rows that start together and differ is left out.
        """
        for patient_id, facts in self.spool.facts_by_patient(self.source.spec):
            if patient_id not in self.undated_rows.ambiguous_patients:
                yield patient_id, facts

    def load_patients(self) -> PatientHistories:
        """Return each patient's id and facts, in the order of the files."""
        positions = self.spool.first_position_by_patient()
        return sorted(self.iter_patients(), key=lambda id_and_facts: positions.get(id_and_facts[0], 0))

    def count_unread(self) -> dict[str, int]:
        """Count, by reason, what the files hold and the patients' facts do not."""
        counts = {f"passed over as {reason}": count for reason, count in self.spool.ignored_by_reason.items()}
        for reason, paths in group_skipped_by_reason(self.spool.skipped_files).items():
            counts[f"files skipped as {reason}"] = len(paths)
        counts[exclusions.REFUSED] = self.spool.refused_count
        counts[exclusions.SEVERAL_ROWS] = len(self.undated_rows.ambiguous_patients)
        return {reason: count for reason, count in counts.items() if count}

    def fit(
        self,
        patients: Iterable[tuple[str, Sequence[Fact]]],
        first: int = NEVER,
        *,
        like: ModelVersion | None = None,
        cross_validate: bool = False,
        with_filter: bool = True,
    ) -> FittedModel:
        """Fit the model on some or all of the patients, using only the `first` ms of each episode.

        `wardcast.studies.fit.fit` explains the other options.
        """
        return fit(
            self.source.text,
            self.source.name,
            self.source.spec,
            patients,
            self.now,
            first,
            is_follow_up_complete=self.is_closed_cohort,
            unanswered=self.undated_rows.unanswered_by_patient,
            like=like,
            cross_validate=cross_validate,
            with_filter=with_filter,
        )


@contextmanager
def open_study_data(
    source: ModelSource,
    paths: Sequence[DataSource],
    site_file: Path | None,
    encoding: str | None,
    labels: str | None = None,
    *,
    audit_scores: Sequence[ScoreRequest] | None = None,
) -> Iterator[StudyData]:
    """Read files for a model. If the block raises a WardcastError, what was not read is added to its message.

    The study's `source` is labelled by the source that `labels` names, or else by the best that the files allow.
    With `audit_scores`, even if it is empty, the same pass reads those scores and the patients' groups.
    """
    check_requested_source([source.spec], labels)
    compile_before_fitting(source.text, source.name, source.spec)
    reader = EventReader(Layout(source.spec), read_site(site_file, source.spec))
    reading = None if audit_scores is None else AuditReading(reader, audit_scores)
    readers = [reader, reading.reader] if reading else [reader]
    files = find_files(paths)
    encoding = encoding and validate_text_encoding(encoding)
    report_progress("Reading events", 0, 1)
    # With scores to compare, the readers must take each row together, to count those that neither has a use for.
    study_tables = [] if audit_scores else _read_by_column(readers, files, encoding)
    chunks = zip(*(table.iter_chunks() for table in study_tables), strict=True) if study_tables else None
    with spool_histories(readers, files, partial(report_progress, "Reading events"), encoding, chunks) as spools:
        spool = spools[0]
        audit = AuditData(reading, spools[1], reading.reconcile(*spools)) if reading else None
        warn_of_refusals(spool)
        tables = [file for file in files if isinstance(file, InputFile) and are_all_tables([file])]
        is_closed_cohort = are_all_tables(files)
        if is_closed_cohort and not _may_have_unclear_rows(source.spec, spool):
            undated_rows = UndatedRowSurvey()  # which saves reading every cell a second time
        elif study_tables:
            undated_rows = study_tables[0].survey_undated_rows()
        else:
            undated_rows = survey_undated_rows(reader, tables, encoding)
        del study_tables, chunks  # frees their memory for the study
        survey = survey_feed(source.spec, (facts for _, facts in spool.facts_by_patient(source.spec)))
        spec = source.spec.with_labels(pick_sources(source.spec, survey, labels))
        study = StudyData(_relabel(source, spec), spool, is_closed_cohort, undated_rows, audit)
        try:
            yield study
        except WardcastError as error:
            if unread := study.count_unread():
                raise WardcastError(f"{error} Not read: {exclusions.describe_exclusions(unread)}.") from None
            raise


def _read_by_column(
    readers: Sequence[EventReader], files: Sequence[ListedFile], encoding: str | None
) -> list[StudyTable]:
    """Return the files as each reader takes them, if they are just one wide table with some rows, or else nothing."""
    if len(files) != 1 or not isinstance(files[0], InputFile):
        return []
    table = WideTable.read(files[0], encoding, readers[0].site)
    return [StudyTable(reader, table) for reader in readers] if table else []


def _relabel(source: ModelSource, spec: ModelSpec) -> ModelSource:
    """Return a model, and any fit of it, under the sources of labels that `spec` uses."""
    fitted = source.fitted
    if fitted and spec is not source.spec:
        model = fitted.version.model.with_labels(spec.preferred_sources)
        fitted = replace(fitted, version=fitted.version.with_model(model))
    return replace(source, spec=spec, fitted=fitted)


def _may_have_unclear_rows(spec: ModelSpec, spool: Spool) -> bool:
    """Return whether tables could hold two rows for a patient, or an empty yes-or-no cell that a node would read."""
    reads_occurrence = any(
        spec.variables[name].is_occurrence for node in spec.nodes.values() for name in node.variables
    )
    return reads_occurrence or spool.event_count != sum(map(bool, spool.first_position_by_patient()))
