"""Shows how far a long piece of work has come, on standard error.

Every command, and every function of `wardcast.api` that reads data, runs inside `show_progress`. Work that ends soon
shows nothing. Longer work shows how long it has run, and whatever stage and amount it gives to `report_progress`.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import Event, Lock, Thread
from typing import NamedTuple, TextIO

progress_logger = logging.getLogger("wardcast.progress")
"""Takes the lines, at the level INFO, where there is no terminal. Set its `disabled` to show nothing anywhere."""

QUIET_SECONDS = 1.5
"""How long work runs before anything is shown. With Python's own start, that is under two seconds."""
_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_DRAWINGS = 0.2
_BAR_WIDTH = 20


class _Position(NamedTuple):
    """A stage of the work, how much of it is done, and its total, which is 0 if that is not known."""

    stage: str
    done: int = 0
    total: int = 0

    def describe(self, seconds: float, *, with_bar: bool) -> str:
        """Return a line such as "Scoring 40% (1:05)". With no total, it has a count in place of the percentage."""
        parts = [self.stage]
        if self.total and with_bar:
            parts.append(f"[{'#' * (_BAR_WIDTH * min(self.done, self.total) // self.total):{_BAR_WIDTH}}]")
        if self.total:
            parts.append(f"{self.done / self.total:.0%}")
        elif self.done:
            parts.append(f"{self.done:,}")
        return " ".join([*parts, "({}:{:02})".format(*divmod(round(seconds), 60))])


class ProgressDisplay:
    """Redraws one line on a terminal or in a notebook. Elsewhere it writes a line each stage, and every five seconds.

    A thread of its own does the writing, so it goes on while the work reports nothing, and a report costs little.
    """

    def __init__(self, stage: str, write_line: Callable[[str], None], quiet_seconds: float) -> None:
        self.position = _Position(stage)
        self._write_line = write_line
        self._stream = sys.stderr
        self._began = time.monotonic()
        self._drawn_width = 0
        self._drawing_lock = Lock()
        self._ended = Event()
        self._thread = Thread(target=self._show_until_ended, args=(quiet_seconds,), name="progress", daemon=True)
        self._thread.start()

    def end(self) -> None:
        """Erase the line, and show nothing more. Calling it twice is harmless."""
        self._ended.set()
        self._thread.join()
        self.erase()

    def erase(self) -> None:
        """Erase the line until it is next drawn, so that other text can take its place."""
        with self._drawing_lock:
            if self._drawn_width:
                self._draw("")

    def _show_until_ended(self, quiet_seconds: float) -> None:
        if self._ended.wait(quiet_seconds) or progress_logger.disabled:
            return
        with suppress(OSError, ValueError):  # a closed stream is no reason to stop the work
            if _is_watched(self._stream):
                self._redraw_until_ended()
            else:
                self._write_lines_until_ended()

    def _redraw_until_ended(self) -> None:
        while not self._ended.is_set():
            with self._drawing_lock:
                self._draw(self.position.describe(time.monotonic() - self._began, with_bar=True))
            self._ended.wait(_SECONDS_BETWEEN_DRAWINGS)

    def _draw(self, line: str) -> None:
        self._stream.write(f"\r{line:{self._drawn_width}}\r")  # the spaces cover what is left of the last line
        self._stream.flush()
        self._drawn_width = len(line)

    def _write_lines_until_ended(self) -> None:
        written_stage = None
        written_at = 0.0
        while not self._ended.is_set():
            position = self.position
            now = time.monotonic()
            if position.stage != written_stage or now - written_at >= _SECONDS_BETWEEN_LINES:
                self._write_line(position.describe(now - self._began, with_bar=False))
                written_stage = position.stage
                written_at = now
            self._ended.wait(_SECONDS_BETWEEN_DRAWINGS)


def _is_watched(stream: TextIO | None) -> bool:
    """Return whether a stream leads to a terminal or a notebook, where a line can be drawn over."""
    return stream is not None and (stream.isatty() or type(stream).__module__.startswith("ipykernel."))


_current_display: ContextVar[ProgressDisplay | None] = ContextVar("progress_display", default=None)


def _log_line(line: str) -> None:
    progress_logger.info("%s", line)


@contextmanager
def show_progress(
    stage: str = "Working", write_line: Callable[[str], None] = _log_line, quiet_seconds: float = QUIET_SECONDS
) -> Iterator[ProgressDisplay]:
    """Show the progress of the block, unless an outer one already does. Off a terminal, `write_line` gets the lines."""
    if outer_display := _current_display.get():
        yield outer_display
        return
    display = ProgressDisplay(stage, write_line, quiet_seconds)
    token = _current_display.set(display)
    try:
        yield display
    finally:
        _current_display.reset(token)
        display.end()


def report_progress(stage: str, done: int = 0, total: int = 0) -> None:
    """Say how much of a stage is done, out of a total that is 0 if not known. Outside `show_progress` it is ignored."""
    if display := _current_display.get():
        display.position = _Position(stage, done, total)


@contextmanager
def report_stage(stage: str) -> Iterator[None]:
    """Show a stage for the length of the block, and then the one that it interrupted."""
    display = _current_display.get()
    interrupted = display.position if display else None
    report_progress(stage)
    try:
        yield
    finally:
        if interrupted:
            report_progress(*interrupted)


def end_progress() -> None:
    """Show no more progress. It is for work that goes on until it is stopped, once that has started."""
    if display := _current_display.get():
        display.end()
