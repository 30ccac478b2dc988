"""Fills in two checklists for a validation's report, as far as the model and the results can answer them.

TRIPOD+AI lists what a study of a prediction model should report, and PROBAST asks about its risk of bias. The items
that only the study's authors can answer are left open.
"""

from typing import NamedTuple

from wardcast.records.horizons import describe_horizon, format_horizon
from wardcast.spec.schema import ModelSpec
from wardcast.studies.exclusions import describe_exclusions
from wardcast.studies.validation.results import ALL_PATIENTS, LEAVE_ONE_SITE_OUT, MIN_EVENTS, ValidationReport
from wardcast.versions.model import Model

_MIN_MISSING_SHARE = 0.005
"""Less than this would be shown as 0%."""


class ChecklistItem(NamedTuple):
    """One topic or question of a checklist."""

    topic: str
    answer: str | None  # None if only the authors can give it


def build_tripod_checklist(model: Model, report: ValidationReport) -> list[ChecklistItem]:
    """Return the items of TRIPOD+AI, in order."""
    spec = model.spec
    treatments = ", ".join(name for name, variable in spec.variables.items() if variable.treatment)
    missing = ", ".join(f"{name} {share:.0%}" for name, share in report.missing.items() if share >= _MIN_MISSING_SHARE)
    methods = sorted({model.predictor_type(interval).describe_method() for interval in model.intervals})
    design = f"{report.folds}-fold cross-validation by patient"
    if report.design == "external":
        design = "The model as given, with no refitting"
    elif report.design == LEAVE_ONE_SITE_OUT:
        design = f"Each of {report.folds} sites judged by a fit of the others"
    attributes = dict.fromkeys(row.attribute for row in report.fairness if row.attribute != ALL_PATIENTS)
    groupings = [*attributes, *spec.monitoring.subgroups]
    left_out = describe_exclusions(report.left_out_reasons) or "none"
    events = "; ".join(f"{result.outcome} by {result.horizon}: {result.model.events:,}" for result in report.results)
    has_uncut = any(node.continuous for node in spec.nodes.values())
    answers = {
        "Source of data, setting and dates": None,
        "Eligibility": _describe_eligibility(spec, report.landmark),
        "Outcome and horizon": _describe_outcomes(spec),
        "Blinding of outcome and predictors": None,
        "Predictors": f"{', '.join(spec.nodes)}, as known at the moment of prediction.",
        "Handling of predictors": f"Numbers: {_describe_numbers(model)}"
        if has_uncut
        else "Numbers are cut into states at the model file's cuts.",
        "Treatments": treatments or "None is declared.",
        "Missing data": (
            f"Summed out, or a state of its own where the model file says so. Missing: {missing or 'none'}."
        ),
        "Type of model": f"A Bayesian network of Dirichlet counts, with {' and '.join(methods)}.",
        "Validation": f"{design}. Intervals are from {report.resamples} resamples of patients.",
        "Class imbalance": "The model uses no resampling or reweighting of classes.",
        "Fairness": f"Figures are given by: {', '.join(groupings)}." if groupings else None,
        "Model output": "A probability for each horizon, with a 90% credible interval.",
        "Participants": f"Patients: {report.patients:,}. Episodes: {report.episodes:,}. Left out: {left_out}.",
        "Number of events": f"{events}.",
        "Model specification": (
            f"`wardcast model show --json` gives every parameter. Fingerprint {model.fingerprint[:16]}."
        ),
        "Sample size rationale, ethics, funding, protocol and patient involvement": None,
    }
    return [ChecklistItem(topic, answer) for topic, answer in answers.items()]


def build_probast_checklist(model: Model, report: ValidationReport) -> list[ChecklistItem]:
    """Return the questions of PROBAST, in order."""
    fewest_events = min(result.model.events for result in report.results)
    censoring = "Censoring is, by inverse weighting, which takes it to be unrelated to risk."
    if model.spec.episode.competing:
        censoring += " So are competing events."
    answers = {
        "Were the data source and exclusions appropriate?": None,
        "Were predictors and outcome defined alike for all, and assessed blind?": None,
        "Are all predictors available when the model is used?": (
            "Yes, as far as the data's times show. A table's undated columns are taken as known at the start."
        ),
        "Were there enough participants with the outcome?": (
            f"{'Yes' if fewest_events >= MIN_EVENTS else 'No'}: {fewest_events:,} at the horizon with fewest."
        ),
        "Were continuous predictors handled appropriately?": _describe_numbers(model),
        "Were all participants included?": (
            f"No. Left out: {describe_exclusions(report.left_out_reasons)}." if report.left_out_reasons else "Yes."
        ),
        "Were missing data handled appropriately?": "Nobody is dropped for a missing predictor.",
        "Was selection by univariable analysis avoided?": None,
        "Were censoring and competing risks accounted for?": censoring,
        "Were discrimination and calibration both evaluated?": "Yes.",
        "Were overfitting and optimism accounted for?": _describe_optimism(report),
    }
    return [ChecklistItem(question, answer) for question, answer in answers.items()]


def _describe_eligibility(spec: ModelSpec, landmark: str) -> str:
    moment = "at its start" if landmark == "0s" else f"{landmark} into it"
    rules = " ".join(f"Left out if: {rule.reason}" for rule in spec.episode.eligible)
    return f"An episode that begins with the variable {spec.episode.starts}, and is at risk {moment}. {rules}"


def _describe_outcomes(spec: ModelSpec) -> str:
    clauses = []
    for name, outcome in spec.outcomes.items():
        horizons = describe_horizon(" and ".join(map(format_horizon, outcome.horizons)))
        clauses.append(f"{name}, from {' or '.join(outcome.names)}, {horizons}")
    return f"{'; '.join(clauses)}."


def _describe_numbers(model: Model) -> str:
    """Return how the model reads its numeric nodes."""
    nodes = model.spec.nodes
    uncut = [name for name, node in nodes.items() if node.continuous]
    has_cut = any(node.cuts and not (node.continuous or (uncut and node.elapsed)) for node in nodes.values())
    if not uncut:
        return "They are cut into states. The baseline shows them uncut." if has_cut else "There are none."
    return f"These are uncut: {', '.join(uncut)}. The others are cut into states." if has_cut else "None is cut."


def _describe_optimism(report: ValidationReport) -> str:
    """Say whether the model was judged only on patients that it had not learned from."""
    if report.design != "external":
        return "Yes: each fold is scored by a fit without it. Choices made in the model file are not covered."
    if report.overlap is None:
        return "Unclear."
    if report.overlap == 0:
        return "Probably: no record matches the training data. One with both a new id and other columns would not."
    return "No: some patients were in the training data."
