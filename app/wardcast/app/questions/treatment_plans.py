"""Compares plans of treatment over time, for `wardcast plans`: in a cohort, for one of its patients, or for findings.

A *plan* is text such as "drug=A for 2 steps, then drug=B". The *natural course* is care as it was in the data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wardcast.app.workflows.study_data import StudyData, open_study_data
from wardcast.bayes.sequences.plans import NATURAL
from wardcast.errors import WardcastError
from wardcast.ingest.files.sources import DataSource
from wardcast.reasoning.plans.question import PlanQuestion, pose_plan_question
from wardcast.reasoning.plans.results import PlanComparison
from wardcast.reasoning.subject import Subject
from wardcast.records.times import format_instant
from wardcast.shipped import ModelSource, load_model_source
from wardcast.studies.cohort import LandmarkCohort
from wardcast.studies.exclusions import describe_exclusions
from wardcast.studies.plans.checks import (
    NaturalCourseCheck,
    check_still_nodes,
    compare_with_observed,
    describe_disagreements,
)
from wardcast.studies.plans.starting_points import find_first_findings, find_latest_findings
from wardcast.versions.version import ModelVersion


@dataclass(frozen=True)
class PlanReport:
    """The risks under some plans, whom they are for, and how far the model bears checking."""

    comparison: PlanComparison
    episodes: int = 1  # how many the risks are the mean of
    as_of: str | None = None  # for one patient of the files, the time from which the plans start
    checks: list[NaturalCourseCheck] = field(default_factory=list)  # only a cohort has them
    warnings: list[str] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)  # of the files, by reason

    def list_doubts(self) -> list[str]:
        """Return a sentence for each plan that lacks support, each check that failed, and anything left out."""
        gaps = [f'"{curve.plan}": {curve.unsupported}' for curve in self.comparison.curves if curve.unsupported]
        left_out = [f"Left out: {describe_exclusions(self.left_out)}."] if self.left_out else []
        return [*(f"The data cannot support {gap}" for gap in dict.fromkeys(gaps)), *self.warnings, *left_out]

    def list_assumptions(self) -> list[str]:
        """Return the sentences that say how to read the risks."""
        held_still = self.comparison.held_still
        return [
            self.comparison.assumption,
            *([f"Taken never to change: {', '.join(held_still)}."] if held_still else []),
        ]


def compare_plans(
    model: str | ModelSource,
    plans: Sequence[str],
    files: Sequence[DataSource] = (),
    *,
    versus: str = NATURAL,
    patient: str | None = None,
    evidence: Mapping[str, str] | None = None,
    outcome: str | None = None,
    horizon: str | None = None,
    site_file: Path | None = None,
    encoding: str | None = None,
) -> PlanReport:
    """Return the risks under each plan and under the natural course, with their differences from `versus`.

    They are the mean over the episodes in `files`, from each one's start. Or they are for the `patient` in those with
    that id, from their latest findings. Or, with no files, they are for someone with the findings in `evidence`.
    """
    if bool(files) == bool(evidence) or (patient is not None and not files):
        raise WardcastError(
            "Give either patients' records, of which you may pick one patient, or findings as evidence."
        )
    source = load_model_source(model)
    version = source.first_version()
    question = pose_plan_question(version, plans, versus, outcome, horizon)
    if evidence:
        return PlanReport(question.answer(Subject.of(version, evidence).build_feature_batch()))
    with open_study_data(source, files, site_file, encoding) as study:
        version = study.source.first_version()  # under the source of labels that the files allow
        if patient is None:
            return _answer_for_cohort(question, version, study)
        return _answer_for_patient(question, version, study, patient)


def _answer_for_cohort(question: PlanQuestion, version: ModelVersion, study: StudyData) -> PlanReport:
    model = version.model
    cohort = LandmarkCohort.at_slice(model, study.load_patients(), study.now, 0, needs_inputs=True)
    check_still_nodes(model, cohort.members, study.now)
    comparison = question.answer(find_first_findings(model, cohort, study.undated_rows.unanswered_by_patient))
    natural_curves = [curve for curve in comparison.curves if curve.plan == NATURAL]
    checks = [check for curve in natural_curves for check in compare_with_observed(model, cohort, curve)]
    return PlanReport(
        comparison,
        episodes=len(cohort.members),
        checks=checks,
        warnings=describe_disagreements(checks),
        left_out=dict(cohort.left_out) | study.count_unread(),
    )


def _answer_for_patient(question: PlanQuestion, version: ModelVersion, study: StudyData, patient: str) -> PlanReport:
    facts = next((facts for patient_id, facts in study.iter_patients() if patient_id == patient), None)
    if facts is None:
        raise WardcastError("The records hold no patient with that id.")
    features, time = find_latest_findings(version, patient, facts, study.now, study.undated_rows.unanswered_by_patient)
    return PlanReport(question.answer(features), as_of=format_instant(time), left_out=study.count_unread())
