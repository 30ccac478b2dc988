"""The `lessons` commands, by which a person ends a hold."""

import getpass
from typing import Annotated, Literal

from typer import Option, Typer

from wardcast_cli import options
from wardcast_cli.output import print_json, print_table

app = Typer(help="See whether lessons are held, and release or discard them.", no_args_is_help=True)

Outcome = Annotated[str | None, Option(help="Only this outcome's hold.")]


@app.command()
def status(store: options.Store, model: options.StoredName = None, as_json: options.Json = False) -> None:
    """Count the lessons in each state, and give the reason for any hold."""
    from monitoring.learning import report
    from wardcast.store import models
    from wardcast.store.database import open_store

    with open_store(store) as opened, opened.read() as connection:
        state = report(connection, models.choose(connection, model))
    if as_json:
        print_json(state)
        return
    print(f"{state.model} is at version {state.model_version}. Its clock reads {state.clock or 'nothing yet'}.")
    print_table(["lessons", "count"], list(state.lessons.items()))
    print("\n".join(f"Held since {hold['since']}: {hold['reason']}" for hold in state.holds) or "No lessons are held.")


@app.command()
def release(
    store: options.Store,
    model: options.StoredName = None,
    outcome: Outcome = None,
    as_json: options.Json = False,
) -> None:
    """Learn the held lessons at the next revision. Do this if their labels are now right."""
    count = _decide(store, model, "release", outcome)
    print_json({"lessons": count}) if as_json else print(f"Released {count:,} lessons to the next revision.")


@app.command()
def discard(
    store: options.Store,
    model: options.StoredName = None,
    outcome: Outcome = None,
    as_json: options.Json = False,
) -> None:
    """Never learn the held lessons. Do this if their outcomes are lost."""
    count = _decide(store, model, "discard", outcome)
    print_json({"lessons": count}) if as_json else print(f"Discarded {count:,} lessons.")


def _decide(store: str, model: str | None, decision: Literal["release", "discard"], outcome: str | None) -> int:
    from wardcast.store import holds, models
    from wardcast.store.database import open_store

    with open_store(store) as opened, opened.write() as connection:
        return holds.decide(connection, models.choose(connection, model), decision, getpass.getuser(), outcome)
