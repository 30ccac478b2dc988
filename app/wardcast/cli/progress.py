"""Gives every command a display of its progress, which makes way for whatever the command prints."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from wardcast.progress import progress_logger, show_progress
from wardcast.service.logs import is_logging_json


@contextmanager
def show_command_progress() -> Iterator[None]:
    """Show progress until the block ends or writes to standard output, as a result, a prompt or a ready server does."""
    with (
        show_progress(write_line=_write_line) as display,
        redirect_stdout(cast(TextIO, _WatchedStream(sys.stdout, display.end))),
        redirect_stderr(cast(TextIO, _WatchedStream(sys.stderr, display.erase))),
    ):
        yield


def _write_line(line: str) -> None:
    """Write a bare line on standard error or, in a service, an entry in its log, whose lines must all be JSON."""
    if is_logging_json():
        progress_logger.info("%s", line)
    else:
        sys.stderr.write(f"{line}\n")


class _WatchedStream:
    """A text stream that calls a function before anything is written to it."""

    def __init__(self, stream: TextIO, before_writing: Callable[[], None]) -> None:
        self._stream = stream
        self._before_writing = before_writing

    def write(self, text: str) -> int:
        if text:
            self._before_writing()
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        if name == "buffer" and self._stream.isatty():  # bytes are about to share the terminal
            self._before_writing()
        return getattr(self._stream, name)
