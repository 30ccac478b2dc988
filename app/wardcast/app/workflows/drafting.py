"""Drafts a model file for `wardcast model init`: here from a cohort's table, and by `event_drafting` from events.

A *read-out* is a method of prediction. A table's draft gets the one that does best on its held-out patients.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wardcast.app.workflows.event_drafting import EventDraftOptions, draft_from_events
from wardcast.app.workflows.input_files import read_sheet
from wardcast.app.workflows.output_files import write_text
from wardcast.errors import WardcastError
from wardcast.ingest.files.input_files import are_all_tables, find_files
from wardcast.ingest.files.sources import DataSource, InputFile, path_of
from wardcast.ingest.mapping.site_file import read_site, validate_text_encoding
from wardcast.ingest.tables.row_events import is_table_of_events
from wardcast.ingest.tables.sheets.draft_readouts import DraftReadout
from wardcast.ingest.tables.sheets.model_draft import DraftOptions, ModelDraft
from wardcast.predictors.held_out import VALIDATION_FOLDS
from wardcast.progress import report_progress
from wardcast.records.times import HOUR
from wardcast.studies.fitting.fit_report import describe_fault
from wardcast.studies.fitting.readout_choice import TrialResult, try_model
from wardcast.versions.model import Model


class DraftedModelFile(NamedTuple):
    """A model file's YAML text, and sentences on the guesses in it that its author should check."""

    text: str
    notes: list[str]
    comparison: Sequence[str] = ()  # those of the notes that only report which read-outs were compared


def draft_model_file(
    paths: Sequence[DataSource],
    options: DraftOptions,
    output: Path | None = None,
    encoding: str | None = None,
    *,
    episode: str | None = None,
    site_file: Path | None = None,
    name: str | None = None,
) -> DraftedModelFile:
    """Draft a model, and write it if there is an `output`.

    With no `name`, it is named after `output`, or else after the first file. `episode` and `site_file` are for events.
    """
    if output and output.exists():
        raise WardcastError(f"{output} exists, and may hold your edits. Choose another name.")
    model_name = name or (output or path_of(paths[0]).absolute()).name.partition(".")[0]
    if _hold_events(paths, options, encoding, site_file):
        event_options = EventDraftOptions(
            options.outcomes, options.horizons, options.step or HOUR, episode, options.ignored_columns, site_file
        )
        drafted = DraftedModelFile(*draft_from_events(paths, event_options, model_name, encoding))
    elif len(paths) > 1 or episode:
        raise WardcastError("These are not events. For a cohort, give one table and no --episode.")
    else:
        drafted = _draft_from_table(ModelDraft(read_sheet(paths[0], encoding), options), model_name)
    if output:
        write_text(output, drafted.text)
    return drafted


def _hold_events(
    paths: Sequence[DataSource], options: DraftOptions, encoding: str | None, site_file: Path | None
) -> bool:
    """Return whether the files hold events. An option that names a cohort's columns makes any table a cohort's."""
    files = [file for file in find_files(paths) if isinstance(file, InputFile)]
    table_options = {
        "--follow-up": options.follow_up,
        "--patient": options.patient,
        "--visit": options.visit,
        "--only": options.only,
        "--treatment": options.treatments,
        "--causal": options.causal,
        "--structure": options.structure,
        "--bins": options.bins,
    }
    given = [name for name, value in table_options.items() if value]
    has_only_tables = are_all_tables(files)
    if given and has_only_tables and len(files) == 1:
        return False
    site = read_site(site_file)
    encoding = encoding and validate_text_encoding(encoding)
    hold_events = not has_only_tables or any(is_table_of_events(file, encoding, site) for file in files)
    if hold_events and given:
        raise WardcastError(f"These are events, and {given[0]} is only for a cohort's table. Leave it out.")
    return hold_events


def _draft_from_table(draft: ModelDraft, model_name: str) -> DraftedModelFile:
    readout = draft.readouts[0]
    comparison = []
    if len(draft.readouts) > 1:

        def try_readout(tried: DraftReadout) -> TrialResult | None:
            report_progress("Comparing read-outs", draft.readouts.index(tried), len(draft.readouts))
            model = Model(draft.render(model_name, tried), "the draft")
            return try_model(model, draft.build_lessons(model))

        readout, results = choose_readout(draft.readouts, try_readout)
        comparison = _describe_choice(readout, results)
        draft.notes += comparison
        if results and (fault := describe_fault("this draft", results[readout].check)):
            draft.notes.append(f"Warning: {fault}")
    text = draft.render(model_name, readout)
    Model(text, "the draft")  # raises if the draft is not a valid model
    return DraftedModelFile(text, draft.notes, comparison)


def choose_readout(
    readouts: Sequence[DraftReadout], try_readout: Callable[[DraftReadout], TrialResult | None]
) -> tuple[DraftReadout, dict[DraftReadout, TrialResult]]:
    """Return the read-out with the least held-out log loss, and the result of each that was tried.

    With too few patients there are no results, and the first is chosen.
    """
    results: dict[DraftReadout, TrialResult] = {}
    for readout in readouts:
        if readout.is_regression and _has_passed_best_prior(results):
            continue
        result = try_readout(readout)
        if result is None:
            break
        results[readout] = result
    return min(results, key=lambda tried: results[tried].log_loss, default=readouts[0]), results


def _has_passed_best_prior(results: Mapping[DraftReadout, TrialResult]) -> bool:
    """Return whether the last regression did worse than the one before, so that a yet narrower prior would too."""
    losses = [result.log_loss for readout, result in results.items() if readout.is_regression]
    return len(losses) > 1 and losses[-1] > losses[-2]


def _describe_choice(chosen: DraftReadout, results: Mapping[DraftReadout, TrialResult]) -> list[str]:
    """Return notes on what was compared, the best first."""
    if not results:
        return [f"Chose {chosen.description} untried: there are too few patients to compare read-outs."]
    notes = [f"Chose {chosen.description}, by {VALIDATION_FOLDS}-fold cross-validation by patient. Compared:"]
    for readout, result in sorted(results.items(), key=lambda entry: entry[1].log_loss):
        estimates = {"AUROC": result.check.auroc, "slope": result.check.slope}
        figures = "".join(f", {name} {estimate.value:.2f}" for name, estimate in estimates.items() if estimate)
        notes.append(f"- {readout.description}: log loss {result.log_loss:.4f}{figures}.")
    return notes
