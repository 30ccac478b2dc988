"""Shows on standard error how far a long command has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

ProgressCallback = Callable[[str, int, int], None]
"""Takes a stage's name, how much of it is done, and its total or 0."""

_LOG_EVERY = 10.0


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Show bars on a terminal. Elsewhere, print a line for each stage and every ten seconds."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[amount]}"),
        TimeElapsedColumn(),
    )
    tasks: dict[str, TaskID] = {}
    printed = 0.0
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as bars:

        def report(stage: str, done: int, total: int) -> None:
            nonlocal printed
            amount = f"{done / total:.0%}" if total else f"{done:,}" if done else ""
            if not console.is_terminal and (stage not in tasks or time.monotonic() - printed > _LOG_EVERY):
                printed = time.monotonic()
                print(f"{stage} {amount}", file=sys.stderr, flush=True)
            if stage not in tasks:
                for earlier in tasks.values():
                    bars.update(earlier, completed=1, total=1, amount="100%")
                tasks[stage] = bars.add_task(stage, total=None, amount=amount)
            bars.update(tasks[stage], completed=done, total=total or None, amount=amount)

        yield report
