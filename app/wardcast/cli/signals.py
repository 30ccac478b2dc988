"""Lets a long-running command stop cleanly."""

import signal
import sys


def exit_on_signals() -> None:
    """Make SIGTERM and Ctrl-C unwind the stack, so that the work in hand finishes and the store closes."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
