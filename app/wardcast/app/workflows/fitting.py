"""Fits a model on files of events or a cohort's table, for `wardcast fit`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from wardcast.app.notes import notify
from wardcast.app.workflows.study_data import open_study_data
from wardcast.errors import WardcastError
from wardcast.ingest.files.sources import DataSource
from wardcast.ingest.files.summary import InputSummary, summarise_input
from wardcast.learning.label_sources import report_choices
from wardcast.records.facts import FactTable, list_fact_names
from wardcast.records.times import NEVER
from wardcast.shipped import ModelSource, load_model_source
from wardcast.studies.cohort import find_unrecorded_variables
from wardcast.studies.fitting.template import join_templates
from wardcast.studies.sites.ledger import name_source
from wardcast.versions.fitted_folder import FittedModel, check_destination, write_folder
from wardcast.versions.version import ModelVersion


@dataclass(frozen=True)
class FitResult:
    """A fitted model, and an account of its input. `fitted.origin` counts the episodes used and left out."""

    fitted: FittedModel
    input_summary: InputSummary
    unrecorded_variables: list[str]  # those of which no patient has any record


def fit_files(
    model: str | ModelSource,
    files: Sequence[DataSource],
    output: Path | None,
    *,
    first: int = NEVER,
    like: str | ModelSource | Sequence[str | ModelSource] | None = None,
    labels: str | None = None,
    site_file: Path | None = None,
    encoding: str | None = None,
) -> FitResult:
    """Fit a model from its priors up, on the `first` ms of each episode, and write it to any folder `output`.

    Any parameters that `model` already has are ignored. An episode is one period in which a patient is at risk, and by
    default (`NEVER`, plus infinity) all of it is used. `like` names earlier fits whose cuts and interaction tables
    are kept, and `labels` a source of labels to use whatever the files hold. The fit is cross-validated, and a note is
    sent of any fault that this shows.
    """
    source = load_model_source(model, with_parameters=False)
    if output:
        check_destination(output)  # before the work, which can take minutes
    template = _load_template([like] if isinstance(like, str | ModelSource) else like, source) if like else None
    recorded_variables = set[str]()
    with open_study_data(source, files, site_file, encoding, labels) as study:

        def iter_patients_noting_variables() -> Iterator[tuple[str, FactTable]]:
            for patient_id, facts in study.iter_patients():
                recorded_variables.update(list_fact_names(facts))
                yield patient_id, facts

        fitted = study.fit(iter_patients_noting_variables(), first, like=template, cross_validate=True)
    unrecorded = find_unrecorded_variables(study.source.spec, recorded_variables)
    if unrecorded:
        notify(f"No patient has any record of: {', '.join(unrecorded)}. The fit has learned nothing about them.")
    fitted.origin["id"] = name_source(fitted.training_set_filter)  # the same for any fit of these patients
    fitted.origin["left_out"] |= study.count_unread()
    if label_reports := report_choices(study.source.spec):
        fitted.origin["labels"] = list(map(asdict, label_reports))
    if template:
        fitted.origin["like"] = {"model": template.model.name, "fingerprint": template.model.fingerprint}
    if output:
        write_folder(fitted, output)
    notify(*(f"Warning: {warning}" for warning in fitted.origin["warnings"]))
    return FitResult(fitted, summarise_input(study.spool), unrecorded)


def _load_template(like: Sequence[str | ModelSource], source: ModelSource) -> ModelVersion:
    """Return the template of the fits that `like` names. If one does not suit, raise before minutes of reading."""
    versions = []
    for model in like:
        fitted = load_model_source(model).fitted
        if fitted is None:
            name = model if isinstance(model, str) else model.name
            raise WardcastError(
                f"{name} is not fitted. Give --like a folder written by fit, or a shipped model's name."
            )
        versions.append(fitted.version)
    return join_templates(source.text, source.name, source.spec, versions)
