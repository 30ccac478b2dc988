"""Lets a long-running command stop cleanly."""

import signal
import sys


def exit_on_signals() -> None:
    """Make SIGTERM and Ctrl-C raise `SystemExit` in the main thread, so that `with` blocks clean up."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
