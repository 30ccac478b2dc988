"""Tells the person who started a workflow what they should know while it runs, such as which files were skipped.

A note can quote an input file, so it is kept out of the service log, which holds no patient data. Notes go to the
handlers of `note_logger` alone, or to standard error if it has none. The command line adds one.
"""

import logging

note_logger = logging.getLogger("wardcast.notes")
note_logger.setLevel(logging.WARNING)
note_logger.propagate = False


def notify(*sentences: str) -> None:
    """Send each sentence as a note of its own."""
    for sentence in sentences:
        note_logger.warning("%s", sentence)
