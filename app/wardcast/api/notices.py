"""Turns the notes that a command would print into Python warnings, which point at the user's own line."""

import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from wardcast.app.notes import collect_notes, notify
from wardcast.ingest.files.summary import InputSummary
from wardcast.progress import show_progress
from wardcast.studies.exclusions import REFUSED, describe_exclusions

_PASSED_OVER_MODULES = ("wardcast.", "contextlib")


class WardcastWarning(UserWarning):
    """Some of the data was not used, or a result should be doubted."""


@contextmanager
def warn_of_notes() -> Iterator[list[str]]:
    """Yield a list that gathers the workflows' notes, and raise them as one warning when the block ends.

    If the block fails, they are added to its error instead, since they often explain it. A long block shows its
    progress.
    """
    with collect_notes() as notes, show_progress():
        try:
            yield notes
        except Exception as error:
            for note in notes:
                error.add_note(note)
            raise
    warn(notes)


def note_left_out(count_by_reason: Mapping[str, int], input_summary: InputSummary) -> None:
    """Send a note of the patients that a study left out. The reading has already noted what it refused or ignored."""
    noted = (REFUSED, *input_summary.ignored_by_reason, *(file.reason for file in input_summary.skipped_files))
    if others := {reason: count for reason, count in count_by_reason.items() if count and not reason.endswith(noted)}:
        notify(f"Left out: {describe_exclusions(others)}.")


def warn(notes: Sequence[str]) -> None:
    """Raise one `WardcastWarning` with a line for each note, if there are any."""
    if not notes:
        return
    frame = inspect.currentframe()
    stack_level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(_PASSED_OVER_MODULES):
        frame = frame.f_back
        stack_level += 1
    warnings.warn("\n".join(notes), WardcastWarning, stacklevel=stack_level)
