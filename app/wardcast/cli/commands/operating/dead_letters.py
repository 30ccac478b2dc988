"""The `dead-letters` commands. A dead letter is an event that was refused, kept as it came with the reasons."""

import sys
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Argument, Option, Typer

from wardcast.cli import options
from wardcast.cli.output import print_json, print_result, print_table, sanitise_for_terminal
from wardcast.errors import WardcastError
from wardcast.records.times import format_instant

if TYPE_CHECKING:
    from wardcast.app.operations.dead_letters import LetterChoice
    from wardcast.store.feeds.dead_letters import StoredDeadLetter

app = Typer(help="List refused events by cause, and send them again after a fix.", no_args_is_help=True)

DeadLetterIds = Annotated[list[str] | None, Argument(metavar="[ID]...", help="As `list` gives them.")]
AllDeadLetters = Annotated[bool, Option("--all", help="Every dead letter.")]
Cause = Annotated[str | None, Option(metavar="ID", help="Those of one cause, as `causes` gives it.")]
ModelName = Annotated[str | None, Option("--model", help="Only this model's, and not every model's in the store.")]


@app.command()
def causes(
    store: options.StoreLocation,
    model: ModelName = None,
    limit: Annotated[int, Option(min=1, max=10**9, help="How many causes to list.")] = 20,
    as_json: options.Json = False,
) -> None:
    """Group the refused events by cause, the commonest first, each with an example and its cure."""
    from wardcast.app.operations.dead_letters import group_dead_letters

    grouped = group_dead_letters(store, model, limit)
    if as_json:
        print_json(msgspec.to_builtins(grouped))
        return
    print(f"Refused events: {grouped.total:,}. Causes: {grouped.cause_count:,}.")
    for group in grouped.causes:
        lines = [
            f"{group.count:,} x {group.fault}",
            f"  cure:     {group.cure}",
            f"  received: {group.first} to {group.last}",
            f"  example:  {group.example.reason} ({group.example.where}, id {group.example.id})",
            f"  choose:   --cause {group.id}",
        ]
        print("", *map(sanitise_for_terminal, lines), sep="\n")
    if unlisted := grouped.cause_count - len(grouped.causes):
        print(f"\nRarer causes: {unlisted:,}. Raise --limit to list them.")


@app.command("list")
def list_letters(
    store: options.StoreLocation,
    model: ModelName = None,
    limit: Annotated[int, Option(min=1, max=10**9, help="How many to list.")] = 20,
    cause: Cause = None,
    as_json: options.Json = False,
) -> None:
    """List the newest refused events, with where they came from and why. --json includes each event."""
    from wardcast.app.operations.dead_letters import list_dead_letters

    total, newest = list_dead_letters(store, model, limit, cause)
    if as_json:
        print_json({"total": total, "dead_letters": [_as_json(entry) for entry in newest]})
        return
    print(f"Refused events: {total:,}.")
    rows = []
    for entry in newest:
        first, *others = entry.letter.refusals
        reason = f"{first.reason} And {len(others):,} more." if others else first.reason
        rows.append([entry.id, format_instant(entry.received), first.where, reason])
    if rows:
        print_table(["id", "received", "where", "reason"], rows)
    if total > len(rows) and not cause:
        print("`wardcast dead-letters causes` groups them all by cause.")


@app.command()
def show(
    letter_id: Annotated[str, Argument(metavar="ID", help="As `list` gives it.")],
    store: options.StoreLocation,
    model: ModelName = None,
    as_json: options.Json = False,
) -> None:
    """Print an event's original bytes, to be mended and published."""
    from wardcast.app.operations.dead_letters import find_dead_letter

    entry = find_dead_letter(store, model, letter_id)
    body = entry.letter.event.body
    if as_json:
        print_json(_as_json(entry))
    elif sys.stdout.isatty():
        print(*map(sanitise_for_terminal, body.decode(errors="replace").splitlines()), sep="\n")
    else:
        sys.stdout.buffer.write(body)


@app.command()
def resend(
    store: options.StoreLocation,
    ids: DeadLetterIds = None,
    every: AllDeadLetters = False,
    cause: Cause = None,
    model: ModelName = None,
    as_json: options.Json = False,
) -> None:
    """Have the running `serve` or `run ingest` read events again. Those it can now read leave the list."""
    from wardcast.app.operations.dead_letters import resend_dead_letters

    counts = resend_dead_letters(store, model, _choose_letters(ids, cause, every))
    if as_json:
        print_json(counts._asdict())
        return
    print(f"Read: {counts.read:,}. Refused again: {counts.refused:,}.")
    if waiting := counts.waiting:
        print(f"{waiting:,} wait for `wardcast serve` or `wardcast run ingest`, which will take them when it runs.")


@app.command()
def discard(
    store: options.StoreLocation,
    ids: DeadLetterIds = None,
    every: AllDeadLetters = False,
    cause: Cause = None,
    model: ModelName = None,
    as_json: options.Json = False,
) -> None:
    """Delete dead letters for good."""
    from wardcast.app.operations.dead_letters import discard_dead_letters

    count = discard_dead_letters(store, model, _choose_letters(ids, cause, every))
    print_result(as_json, {"discarded": count}, f"Discarded: {count:,}.")


def _choose_letters(ids: list[str] | None, cause: str | None, every: bool) -> "LetterChoice":
    """Return the letters that are meant. Exactly one of the three must be given."""
    from wardcast.app.operations.dead_letters import LetterChoice

    if [bool(ids), cause is not None, every].count(True) != 1:
        raise WardcastError("Give either the ids of some dead letters, or --cause, or --all.")
    return LetterChoice(ids or (), cause)


def _as_json(entry: "StoredDeadLetter") -> dict[str, object]:
    event = entry.letter.event
    return {
        "id": entry.id,
        "received": format_instant(entry.received),
        "source": event.where,
        "refused": [{"where": refusal.where, "reason": refusal.reason} for refusal in entry.letter.refusals],
        "event": event.body.decode(errors="replace"),
    }
