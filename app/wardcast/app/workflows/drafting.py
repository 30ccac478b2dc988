"""Drafts a model file from a cohort's table, for `wardcast model init`.

A *read-out* is a method of prediction. The draft gets the one that does best on the table's held-out patients.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from wardcast.app.workflows.input_files import read_sheet
from wardcast.app.workflows.output_files import write_text
from wardcast.errors import WardcastError
from wardcast.ingest.tables.sheets.draft_readouts import DraftReadout
from wardcast.ingest.tables.sheets.model_draft import DraftOptions, ModelDraft
from wardcast.predictors.held_out import VALIDATION_FOLDS
from wardcast.studies.episodes import ProgressCallback, ignore_progress
from wardcast.studies.fit_report import describe_fault
from wardcast.studies.readout_choice import TrialResult, try_model
from wardcast.versions.model import Model


class DraftedModelFile(NamedTuple):
    """A model file's YAML text, and sentences on the guesses in it that its author should check."""

    text: str
    notes: list[str]


def draft_model_file(
    table: Path,
    options: DraftOptions,
    output: Path | None = None,
    encoding: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> DraftedModelFile:
    """Draft a model that is named after `output`, or else after the table. Write it if there is an `output`."""
    if output and output.exists():
        raise WardcastError(f"{output} exists, and may hold your edits. Choose another name.")
    draft = ModelDraft(read_sheet(table, encoding), options)
    model_name = (output or table).name.partition(".")[0]
    readout = draft.readouts[0]
    if len(draft.readouts) > 1:
        results = _try_readouts(draft, model_name, progress)
        readout = min(results, key=lambda tried: results[tried].log_loss, default=readout)
        draft.notes += _describe_choice(readout, results)
    text = draft.render(model_name, readout)
    Model(text, "the draft")  # raises if the draft is not a valid model
    if output:
        write_text(output, text)
    return DraftedModelFile(text, draft.notes)


def _try_readouts(draft: ModelDraft, model_name: str, progress: ProgressCallback) -> dict[DraftReadout, TrialResult]:
    """Cross-validate the draft with each read-out in turn. With too few patients, there are no results."""
    results: dict[DraftReadout, TrialResult] = {}
    for position, readout in enumerate(draft.readouts):
        progress("Comparing read-outs", position, len(draft.readouts))
        if readout.is_regression and _has_passed_best_prior(results):
            continue
        model = Model(draft.render(model_name, readout), "the draft")
        result = try_model(model, draft.build_lessons(model))
        if result is None:
            break
        results[readout] = result
    return results


def _has_passed_best_prior(results: Mapping[DraftReadout, TrialResult]) -> bool:
    """Return whether the last regression did worse than the one before, so that a yet narrower prior would too."""
    losses = [result.log_loss for readout, result in results.items() if readout.is_regression]
    return len(losses) > 1 and losses[-1] > losses[-2]


def _describe_choice(chosen: DraftReadout, results: Mapping[DraftReadout, TrialResult]) -> list[str]:
    """Return notes on what was compared, the best first, and on any fault that even the best has."""
    if not results:
        return [f"Chose {chosen.description} untried: there are too few patients to compare read-outs."]
    notes = [f"Chose {chosen.description}, by {VALIDATION_FOLDS}-fold cross-validation by patient. Compared:"]
    for readout, result in sorted(results.items(), key=lambda entry: entry[1].log_loss):
        estimates = {"AUROC": result.check.auroc, "slope": result.check.slope}
        figures = "".join(f", {name} {estimate.value:.2f}" for name, estimate in estimates.items() if estimate)
        notes.append(f"- {readout.description}: log loss {result.log_loss:.4f}{figures}.")
    if fault := describe_fault("this draft", results[chosen].check):
        notes.append(f"Warning: {fault}")
    return notes
