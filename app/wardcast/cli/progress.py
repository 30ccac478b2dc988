"""Shows on standard error how far a long command has come."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from wardcast.studies.episodes import ProgressCallback

_SECONDS_BETWEEN_LINES = 10.0


@contextmanager
def show_progress() -> Iterator["ProgressCallback"]:
    """Yield a callback that draws bars on a terminal. Elsewhere, it prints a line each stage and every ten seconds."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[amount]}"),
        TimeElapsedColumn(),
    )
    bar_by_stage: dict[str, TaskID] = {}
    last_line_time = 0.0
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as bars:

        def report(stage: str, done: int, total: int) -> None:
            nonlocal last_line_time
            amount = _describe_amount(done, total)
            is_new_stage = stage not in bar_by_stage
            if not console.is_terminal and (is_new_stage or time.monotonic() - last_line_time > _SECONDS_BETWEEN_LINES):
                last_line_time = time.monotonic()
                print(f"{stage} {amount}", file=sys.stderr, flush=True)
            if is_new_stage:
                for earlier_bar in bar_by_stage.values():
                    bars.update(earlier_bar, completed=1, total=1, amount="100%")
                bar_by_stage[stage] = bars.add_task(stage, total=None, amount=amount)
            bars.update(bar_by_stage[stage], completed=done, total=total or None, amount=amount)

        yield report


def _describe_amount(done: int, total: int) -> str:
    """Return a percentage or, if the total is not known, a count."""
    if total:
        return f"{done / total:.0%}"
    return f"{done:,}" if done else ""
