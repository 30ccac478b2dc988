"""The `dead-letters` commands."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from wardcast.app.stores import open_stored_model
from wardcast.cli import options
from wardcast.cli.output import print_json, print_result, print_table, sanitise_for_terminal
from wardcast.errors import WardcastError
from wardcast.records.times import format_instant

if TYPE_CHECKING:
    from wardcast.store.database import Store
    from wardcast.store.feeds.dead_letters import StoredDeadLetter

app = Typer(help="List refused events, and send them again after a fix.", no_args_is_help=True)

DeadLetterIds = Annotated[list[str] | None, Argument(metavar="[ID]...", help="As `list` gives them.")]
AllDeadLetters = Annotated[bool, Option("--all", help="Every dead letter of the model.")]
_WAIT = 10.0
"""Seconds with no progress after which `resend` stops waiting for a service."""


@app.command("list")
def list_letters(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    limit: Annotated[int, Option(min=1, max=10**9, help="How many to list.")] = 20,
    as_json: options.Json = False,
) -> None:
    """List the newest refused events, with where they came from and why. --json includes each event."""
    from wardcast.store.feeds import dead_letters

    with open_stored_model(store, model) as (opened, stored), opened.read() as connection:
        total, newest = (
            dead_letters.count(connection, stored.id),
            dead_letters.list_newest(connection, stored.id, limit),
        )
    if as_json:
        print_json({"total": total, "dead_letters": list(map(_described, newest))})
        return
    print(f"Refused events: {total:,}.")
    rows = []
    for entry in newest:
        first, *more = entry.letter.refusals
        reason = first.reason + (f" And {len(more):,} more." if more else "")
        rows.append([entry.id, format_instant(entry.received), first.where, reason])
    if rows:
        print_table(["id", "received", "where", "reason"], rows)


@app.command()
def show(
    own_id: Annotated[str, Argument(metavar="ID")],
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    as_json: options.Json = False,
) -> None:
    """Print an event's original bytes, to be mended and published."""
    from wardcast.store.feeds import dead_letters

    with open_stored_model(store, model) as (opened, stored), opened.read() as connection:
        entry = dead_letters.find(connection, stored.id, own_id)
    if as_json:
        print_json(_described(entry))
    elif sys.stdout.isatty():
        print(*map(sanitise_for_terminal, entry.letter.event.body.decode(errors="replace").splitlines()), sep="\n")
    else:
        sys.stdout.buffer.write(entry.letter.event.body)


@app.command()
def resend(
    store: options.StoreLocation,
    ids: DeadLetterIds = None,
    every: AllDeadLetters = False,
    model: options.StoredModelName = None,
    as_json: options.Json = False,
) -> None:
    """Have the running `serve` or `run ingest` read events again. Those it can now read leave the list."""
    from wardcast.store.feeds import dead_letters

    with open_stored_model(store, model) as (opened, stored):
        chosen = _chosen(opened, stored.id, ids, every)
        with opened.write() as connection:
            dead_letters.request_resend(connection, stored.id, chosen)
        waiting, refused, deadline = len(chosen), 0, time.monotonic() + _WAIT
        while waiting and time.monotonic() < deadline:
            time.sleep(0.25)
            with opened.read() as connection:
                marks = dead_letters.load_resend_flags(connection, stored.id)
            left = [marks[one] for one in chosen if one in marks]
            deadline = time.monotonic() + _WAIT if sum(left) < waiting else deadline
            waiting, refused = sum(left), len(left) - sum(left)
    counts = {"read": len(chosen) - waiting - refused, "refused": refused, "waiting": waiting}
    if as_json:
        print_json(counts)
        return
    print("Read: {read:,}. Refused again: {refused:,}.".format(**counts))
    if waiting:
        print(f"{waiting:,} wait for `wardcast serve` or `wardcast run ingest`, which will take them when it runs.")


@app.command()
def discard(
    store: options.StoreLocation,
    ids: DeadLetterIds = None,
    every: AllDeadLetters = False,
    model: options.StoredModelName = None,
    as_json: options.Json = False,
) -> None:
    """Delete dead letters for good."""
    from wardcast.store.feeds import dead_letters

    with open_stored_model(store, model) as (opened, stored):
        chosen = _chosen(opened, stored.id, ids, every)
        with opened.write() as connection:
            dead_letters.discard(connection, stored.id, chosen)
    print_result(as_json, {"discarded": len(chosen)}, f"Discarded: {len(chosen):,}.")


def _chosen(store: "Store", model: int, ids: list[str] | None, every: bool) -> set[str]:
    from wardcast.store.feeds import dead_letters

    if bool(ids) == every:
        raise WardcastError("Give either the ids of some dead letters, or --all.")
    with store.read() as connection:
        if ids:
            return {dead_letters.find(connection, model, one).id for one in ids}
        return set(dead_letters.load_resend_flags(connection, model))


def _described(entry: "StoredDeadLetter") -> dict[str, object]:
    event = entry.letter.event
    return {
        "id": entry.id,
        "received": format_instant(entry.received),
        "source": event.where,
        "refused": [{"where": refusal.where, "reason": refusal.reason} for refusal in entry.letter.refusals],
        "event": event.body.decode(errors="replace"),
    }
