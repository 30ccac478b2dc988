"""Reads the files that a model is fitted or judged on, and accounts for what in them is not used."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wardcast.app.workflows.input_files import spool_files, warn_of_refusals
from wardcast.cli.progress import ProgressCallback
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.input_files import are_all_tables, find_files
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import group_skipped_by_reason
from wardcast.ingest.mapping.site_file import read_site, validate_text_encoding
from wardcast.ingest.tables.cohorts.undated_rows import UndatedRowSurvey, survey_undated_rows
from wardcast.records.facts import Fact
from wardcast.records.times import NEVER
from wardcast.shipped import ModelSource
from wardcast.studies import exclusions
from wardcast.studies.episodes import PatientHistories
from wardcast.studies.fit import check_before_fitting, fit
from wardcast.versions.fitted_folder import FittedModel


@dataclass(frozen=True)
class StudyData:
    """Files that are read to be fitted on."""

    source: ModelSource
    spool: Spool
    is_closed_cohort: bool  # whether they are all tables
    undated_rows: UndatedRowSurvey

    @property
    def now(self) -> int:
        return self.spool.last_known + 1

    def iter_patients(self) -> Iterator[tuple[str, list[Fact]]]:
        """Yield each patient's id and facts, holding only one patient in memory."""
        for patient, facts in self.spool.facts_by_patient(self.source.spec):
            if patient not in self.undated_rows.ambiguous_patients:
                yield patient, facts

    def load_patients(self) -> PatientHistories:
        """Return each patient's id and facts, in the order of the files."""
        ranks = self.spool.first_position_by_patient()
        return sorted(self.iter_patients(), key=lambda patient: ranks.get(patient[0], 0))

    def count_unread(self) -> dict[str, int]:
        """Count, by reason, what the files hold and the patients' facts do not."""
        counts = {f"passed over as {reason}": count for reason, count in self.spool.ignored_by_reason.items()}
        counts |= {
            f"files skipped as {reason}": len(paths)
            for reason, paths in group_skipped_by_reason(self.spool.skipped_files).items()
        }
        counts[exclusions.REFUSED] = self.spool.refused_count
        counts[exclusions.SEVERAL_ROWS] = len(self.undated_rows.ambiguous_patients)
        return {reason: count for reason, count in counts.items() if count}

    def fit(
        self,
        patients: Iterable[tuple[str, Sequence[Fact]]],
        first: int = NEVER,
        report: ProgressCallback = lambda *_: None,
    ) -> FittedModel:
        source = self.source
        return fit(
            source.text,
            source.name,
            source.spec,
            patients,
            self.now,
            first,
            report,
            closed=self.is_closed_cohort,
            unanswered=self.undated_rows.unanswered_by_patient,
        )


@contextmanager
def open_study_data(
    source: ModelSource, paths: Sequence[Path], site: Path | None, encoding: str | None, report: ProgressCallback
) -> Iterator[StudyData]:
    """Read files for a model. If the work on them fails, its error also says what was not read."""
    check_before_fitting(source.text, source.name, source.spec)
    reader = EventReader(Layout(source.spec), read_site(site, source.spec))
    with spool_files(reader, paths, encoding, report) as spool:
        warn_of_refusals(spool)
        files = find_files(paths)
        tables = [file for file in files if isinstance(file, Path) and are_all_tables([file])]
        rows = survey_undated_rows(reader, tables, encoding and validate_text_encoding(encoding))
        read = StudyData(source, spool, are_all_tables(files), rows)
        try:
            yield read
        except WardcastError as error:
            if unread := read.count_unread():
                raise WardcastError(f"{error} Not read: {exclusions.describe_exclusions(unread)}.") from None
            raise
