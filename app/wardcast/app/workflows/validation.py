"""Measures how well a model predicts the patients in some files, and writes the report, for `wardcast validate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from wardcast.app.notes import notify
from wardcast.app.sites.patient_sites import assign_sites
from wardcast.app.workflows.output_files import as_plain_json, write_text
from wardcast.app.workflows.study_data import open_study_data
from wardcast.authoring.elicitation.priors import remove_outcome_priors
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.sources import DataSource
from wardcast.ingest.files.summary import InputSummary, summarise_input
from wardcast.ingest.mapping.site_file import read_site
from wardcast.method_names import ClassifierName
from wardcast.phrases import phrase_count
from wardcast.records.times import NEVER, format_instant, wall_clock_time
from wardcast.reports import render_report
from wardcast.shipped import ModelSource, load_model_source
from wardcast.studies.audit.inputs import parse_score_request
from wardcast.studies.audit.summary import summarise_validation
from wardcast.studies.episodes import PatientHistories, StudyPatients
from wardcast.studies.exclusions import NO_SITE
from wardcast.studies.validate import ValidationPlan, validate
from wardcast.studies.validation.checklists import ChecklistItem, build_probast_checklist, build_tripod_checklist
from wardcast.studies.validation.results import MIN_GROUP_CASES, MIN_GROUP_PATIENTS, ValidationReport
from wardcast.versions.version import ModelVersion

_DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class ValidationResult:
    """A validation's figures, with the TRIPOD checklist of what to report and the PROBAST one of risks of bias."""

    report: ValidationReport
    tripod: list[ChecklistItem]
    probast: list[ChecklistItem]
    files: Sequence[DataSource]
    input_summary: InputSummary

    def as_json(self) -> dict[str, Any]:
        """Return all of it as one object that can be encoded as JSON."""
        checklists = {"tripod": self.tripod, "probast": self.probast}
        return {**as_plain_json(self.report), **as_plain_json(checklists), **self.input_summary.as_json()}

    def write(self, output: Path) -> None:
        """Write the report: as JSON if the name ends in .json, and otherwise as HTML."""
        if output.suffix.lower() == ".json":
            text = f"{msgspec.json.encode(self.as_json()).decode()}\n"
        else:
            today = format_instant(wall_clock_time()).partition("T")[0]
            text = render_report(
                "validation.html",
                found=self.report,
                cohort=", ".join(file.name for file in self.files),
                written=today,
                min_group_cases=MIN_GROUP_CASES,
                min_group_patients=MIN_GROUP_PATIENTS,
                tripod=self.tripod,
                probast=self.probast,
            )
        write_text(output, text, protected_paths=self.files)


def check_report_name(output: Path) -> None:
    """Refuse a name that promises a format other than HTML or JSON. Call it first, since validating takes minutes."""
    if output.suffix.lower() not in ("", ".html", ".htm", ".json"):
        raise WardcastError(f"A report is HTML or JSON, so end {output.name} with .html or .json.")


def validate_files(
    model: str | ModelSource,
    files: Sequence[DataSource],
    *,
    folds: int | None = None,
    leave_out_site: str | None = None,
    leave_out_input: bool = False,
    landmark: int | None = None,
    first: int = NEVER,
    resamples: int = 200,
    flat_priors: bool = False,
    two_level: ClassifierName | None = None,
    oversample: bool = False,
    labels: str | None = None,
    compare: Sequence[str] = (),
    threshold: float | None = None,
    site_file: Path | None = None,
    encoding: str | None = None,
) -> ValidationResult:
    """Validate a fitted model as it is, or cross-validate by patient.

    It cross-validates if the model is not fitted, if `folds` is given, or if `flat_priors` drops the stated priors.
    `leave_out_site` names a column, and makes each site in it a fold. With `leave_out_input`, each input is a site.
    `landmark` is how many ms into an episode (a patient's period at risk) the judged risks are given. Fitting and the
    figures on alerts use only the `first` ms of each episode. `labels` names a source of labels to use whatever the
    files hold. `compare` names scores in use, to judge beside the model. `threshold` is the risk at which the
    comparisons and the fairness table take the model to alert. `ValidationPlan` explains the other options.
    """
    if threshold is not None and not 0 < threshold < 1:
        raise WardcastError(f"A threshold is a risk between 0 and 1, such as 0.05, and not {threshold:g}.")
    is_by_site = bool(leave_out_site or leave_out_input)
    if sum(map(bool, (folds, leave_out_site, leave_out_input))) > 1:
        raise WardcastError("Give only one of --folds, --leave-out-site and --leave-out-input.")
    requests = [parse_score_request(text) for text in dict.fromkeys([compare] if isinstance(compare, str) else compare)]
    source = load_model_source(model)
    if flat_priors:
        source = replace(source, spec=remove_outcome_priors(source.spec))
    with open_study_data(source, files, site_file, encoding, labels, audit_scores=requests) as study:
        already_fitted = None if folds or flat_priors or is_by_site else study.source.fitted
        patients = study.load_patients()
        read_count = len(patients)
        patient_sites: list[str] = []
        if is_by_site:
            reader = EventReader(Layout(source.spec), read_site(site_file, source.spec))
            patients, patient_sites = assign_sites(reader, files, leave_out_site, encoding, patients)
        plan = ValidationPlan(
            folds=len(set(patient_sites)) or folds or _DEFAULT_FOLDS,
            patient_sites=patient_sites,
            landmark=landmark,
            resamples=resamples,
            two_level=two_level,
            oversample=oversample,
            max_elapsed=first,
            threshold=threshold,
            is_follow_up_complete=study.is_closed_cohort,
            unanswered=study.undated_rows.unanswered_by_patient,
        )

        def fit_fold(training_patients: PatientHistories) -> ModelVersion:
            return study.fit(training_patients, first, with_filter=False).version

        assert study.audit
        if refusals := study.audit.refusals:
            refused_scores = phrase_count(len(refusals), "score or group", "scores or groups")
            notify(f"Refused {refused_scores}, such as {refusals[0].where}: {refusals[0].reason}")
        audit_inputs = study.audit.reading.collect(study.audit.spool, patients)
        patients = StudyPatients(patients)
        fitted = already_fitted or study.fit(patients, first, with_filter=False)
        refit = None if already_fitted else fit_fold
        report = validate(fitted, patients, study.now, plan, refit, audit_inputs=audit_inputs)
    report.left_out_reasons.update(study.count_unread())
    if len(patients) < read_count:
        report.left_out_reasons[NO_SITE] = read_count - len(patients)
    if refused_count := study.spool.refused_count:
        refused_events = phrase_count(refused_count, "event or row was", "events or rows were")
        report.warnings.append(f"{refused_events} refused, in whole or in part. `wardcast check` lists them.")
    if refusals:
        unread_events = phrase_count(len(refusals), "event or row", "events or rows")
        report.warnings.append(f"In {unread_events}, a score to compare or a group could not be read.")
    report.summary.extend(summarise_validation(report, study.source.spec, [file.name for file in files]))
    return ValidationResult(
        report=report,
        tripod=build_tripod_checklist(fitted.version.model, report),
        probast=build_probast_checklist(fitted.version.model, report),
        files=files,
        input_summary=summarise_input(study.spool),
    )
