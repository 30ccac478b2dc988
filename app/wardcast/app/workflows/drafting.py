"""Drafts a model file from a cohort's table, for `wardcast model init`."""

from pathlib import Path
from typing import NamedTuple

from wardcast.app.workflows.input_files import read_sheet
from wardcast.app.workflows.output_files import write_text
from wardcast.errors import WardcastError
from wardcast.ingest.tables.sheets.model_draft import DraftOptions, ModelDraft
from wardcast.versions.model import Model


class DraftedModelFile(NamedTuple):
    """A model file's YAML text, and sentences on the guesses in it that its author should check."""

    text: str
    notes: list[str]


def draft_model_file(
    table: Path, options: DraftOptions, output: Path | None = None, encoding: str | None = None
) -> DraftedModelFile:
    """Draft a model that is named after `output`, or else after the table. Write it if there is an `output`."""
    if output and output.exists():
        raise WardcastError(f"{output} exists, and may hold your edits. Choose another name.")
    draft = ModelDraft(read_sheet(table, encoding), options)
    model_name = (output or table).name.partition(".")[0]
    text = draft.render(model_name)
    Model(text, "the draft")  # raises if the draft is not a valid model
    if output:
        write_text(output, text)
    return DraftedModelFile(text, draft.notes)
