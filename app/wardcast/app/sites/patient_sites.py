"""Works out which site each patient of a study belongs to, so that `wardcast validate` can leave one site out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from wardcast.app.workflows.input_files import spool_files
from wardcast.errors import WardcastError
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.sources import DataSource, path_of
from wardcast.ingest.mapping.site_file import validate_text_encoding
from wardcast.ingest.tables.cohorts.site_column import read_site_column
from wardcast.studies.episodes import PatientHistories

MAX_SITES = 100


def assign_sites(
    reader: EventReader,
    files: Sequence[DataSource],
    column: str | None,
    encoding: str | None,
    patients: PatientHistories,
) -> tuple[PatientHistories, list[str]]:
    """Return those `patients` who have a site, and the site of each: what a `column` names, or else their input."""
    if column:
        site_by_patient = _index_sites(
            read_site_column(reader, files, column, encoding and validate_text_encoding(encoding))
        )
    else:
        site_by_patient = _find_sites_by_input(reader, files, encoding, patients)
    placed_patients = [(patient_id, facts) for patient_id, facts in patients if patient_id in site_by_patient]
    sites = [site_by_patient[patient_id] for patient_id, _ in placed_patients]
    if len(set(sites)) < 2:
        cure = f'Check the column "{column}".' if column else "Give a file or a folder for each site."
        raise WardcastError(f"Leaving one site out takes patients from two sites or more. {cure}")
    return placed_patients, sites


def _find_sites_by_input(
    reader: EventReader, files: Sequence[DataSource], encoding: str | None, patients: PatientHistories
) -> dict[str, str]:
    """Return, by patient, the name of the file or folder that they came in. `patients` were read from all together."""
    names = [path_of(file).name for file in files]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, start=1)]
    fact_counts = Counter[str]()

    def read_each_input() -> Iterator[tuple[str, str]]:
        for name, file in zip(names, files, strict=True):
            with spool_files(reader, [file], encoding) as spool:
                for patient_id, facts in spool.facts_by_patient(reader.layout.spec):
                    fact_counts[patient_id] = len(facts)
                    yield patient_id, name

    site_by_patient = _index_sites(read_each_input())
    lacks_facts = any(len(facts) < fact_counts[patient_id] for patient_id, facts in patients)
    if lacks_facts:
        raise WardcastError(
            "Two inputs use the same ids for different records, so one site's would replace another's. "
            "Give each site's ids a prefix of its own."
        )
    return site_by_patient


def _index_sites(patient_sites: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return each patient's one site, or raise if a patient has two, or there are too many sites."""
    site_by_patient: dict[str, str] = {}
    sites = set()
    for patient_id, site in patient_sites:
        if site_by_patient.setdefault(patient_id, site) != site:
            raise WardcastError(
                f'The sites "{site_by_patient[patient_id]}" and "{site}" have a patient\'s id in common. If they are '
                "two people, give each site's ids a prefix of its own. If one, keep them at only one site."
            )
        sites.add(site)
        if len(sites) > MAX_SITES:
            raise WardcastError(f"There are over {MAX_SITES} sites, and each takes a fit. Group them, as by region.")
    return site_by_patient
