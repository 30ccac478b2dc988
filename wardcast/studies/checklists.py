"""What a validation can say by itself under TRIPOD+AI and PROBAST. The rest is for the study's authors."""

from typing import NamedTuple

from wardcast.records.times import format_duration
from wardcast.studies.exclusions import describe_exclusions
from wardcast.studies.results import MIN_EVENTS, ValidationReport
from wardcast.versions.model import Model


class ChecklistItem(NamedTuple):
    topic: str
    answer: str | None  # None if only the authors can give it


def build_tripod_checklist(model: Model, found: ValidationReport) -> list[ChecklistItem]:
    spec, episode = model.spec, model.spec.episode
    outcomes = (
        f"{name}, from {' or '.join(own.variables)}, within {' and '.join(map(format_duration, own.horizons))}"
        for name, own in spec.outcomes.items()
    )
    kinds = {model.predictor_type(interval).describe_method() for interval in model.intervals}
    gaps = [f"{name} {share:.0%}" for name, share in found.missing.items() if share >= 0.005]
    design = (
        f"{found.folds}-fold cross-validation by patient"
        if found.design != "external"
        else "The model as given, with no refitting"
    )
    return [
        ChecklistItem("Source of data, setting and dates", None),
        ChecklistItem(
            "Eligibility",
            f"An episode that begins with the variable {episode.starts}, and is at risk "
            + ("at its start. " if found.landmark == "0s" else f"{found.landmark} into it. ")
            + " ".join(f"Left out if: {r.reason}" for r in episode.eligible),
        ),
        ChecklistItem("Outcome and horizon", f"{'; '.join(outcomes)}."),
        ChecklistItem("Blinding of outcome and predictors", None),
        ChecklistItem("Predictors", f"{', '.join(spec.nodes)}, as known at the moment of prediction."),
        ChecklistItem("Handling of predictors", "Numbers are cut into states at the model file's cuts."),
        ChecklistItem(
            "Treatments",
            ", ".join(name for name, own in spec.variables.items() if own.treatment) or "None is declared.",
        ),
        ChecklistItem(
            "Missing data",
            f"Summed out, or a state of its own where the model file says so. Missing: {', '.join(gaps) or 'none'}.",
        ),
        ChecklistItem("Type of model", f"A Bayesian network of Dirichlet counts, with {' and '.join(sorted(kinds))}."),
        ChecklistItem("Validation", f"{design}. Intervals are from {found.resamples} resamples of patients."),
        ChecklistItem("Class imbalance", "The model uses no resampling or reweighting of classes."),
        ChecklistItem(
            "Fairness", f"Subgroups: {', '.join(spec.monitoring.subgroups)}." if spec.monitoring.subgroups else None
        ),
        ChecklistItem("Model output", "A probability for each horizon, with a 90% credible interval."),
        ChecklistItem(
            "Participants",
            f"Patients: {found.patients:,}. Episodes: {found.episodes:,}. "
            f"Left out: {describe_exclusions(found.left_out_reasons) or 'none'}.",
        ),
        ChecklistItem(
            "Number of events",
            "; ".join(f"{one.outcome} by {one.horizon}: {one.model.events:,}" for one in found.results) + ".",
        ),
        ChecklistItem(
            "Model specification",
            f"`wardcast model show --json` gives every parameter. Fingerprint {model.fingerprint[:16]}.",
        ),
        ChecklistItem("Sample size rationale, ethics, funding, protocol and patient involvement", None),
    ]


def build_probast_checklist(model: Model, found: ValidationReport) -> list[ChecklistItem]:
    fewest, cut = min(one.model.events for one in found.results), any(node.cuts for node in model.spec.nodes.values())
    unseen = "Yes: each fold is scored by a fit without it. Choices made in the model file are not covered."
    if found.design == "external":
        unseen = {
            0: "Probably: no record matches the training data. One with both a new id and other columns would not.",
            None: "Unclear.",
        }.get(found.overlap, "No: some patients were in the training data.")
    return [
        ChecklistItem("Were the data source and exclusions appropriate?", None),
        ChecklistItem("Were predictors and outcome defined alike for all, and assessed blind?", None),
        ChecklistItem(
            "Are all predictors available when the model is used?",
            "Yes, as far as the data's times show. A table's undated columns are taken as known at the start.",
        ),
        ChecklistItem(
            "Were there enough participants with the outcome?",
            f"{'Yes' if fewest >= MIN_EVENTS else 'No'}: {fewest:,} at the horizon with fewest.",
        ),
        ChecklistItem(
            "Were continuous predictors handled appropriately?",
            "They are cut into states. The baseline shows them uncut." if cut else "There are none.",
        ),
        ChecklistItem(
            "Were all participants included?",
            f"No. Left out: {describe_exclusions(found.left_out_reasons)}." if found.left_out_reasons else "Yes.",
        ),
        ChecklistItem("Were missing data handled appropriately?", "Nobody is dropped for a missing predictor."),
        ChecklistItem("Was selection by univariable analysis avoided?", None),
        ChecklistItem(
            "Were censoring and competing risks accounted for?",
            "Censoring is, by inverse weighting, which takes it to be unrelated to risk."
            + " So are competing events." * model.spec.episode.competing,
        ),
        ChecklistItem("Were discrimination and calibration both evaluated?", "Yes."),
        ChecklistItem("Were overfitting and optimism accounted for?", unseen),
    ]
