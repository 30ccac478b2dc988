"""The `feeds` commands, by which a person answers an outage."""

from typing import Annotated

from typer import Argument, Typer

from wardcast.app.stores import get_user_name, open_stored_model
from wardcast.cli import options
from wardcast.cli.output import print_json, print_result, print_table
from wardcast.errors import WardcastError
from wardcast.records.times import NEVER, format_instant

app = Typer(help="See which variables have gone silent or shifted, and answer for it.", no_args_is_help=True)

OutageIds = Annotated[list[int], Argument(metavar="ID...", help="As `list` gives them.")]


@app.command("list")
def list_outages(
    store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False
) -> None:
    """List the outages, past and present."""
    from wardcast.store.feeds import outages

    with open_stored_model(store, model) as (opened, stored), opened.read() as connection:
        rows = outages.describe_faults(connection, stored)
        unsent = [
            (entry.outage.since, entry.outage.until)
            for entry in outages.list_all(connection, stored.id)
            if entry.outage.kind == "unsent" and not entry.released
        ]
    if as_json:
        print_json(rows)
        return
    if rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
    else:
        print("No feed has been broken.")
    _print_gaps(unsent)


def _print_gaps(unsent: list[tuple[int, int]]) -> None:
    from wardcast.features.outages import merge_spans

    for since, until in merge_spans(unsent):
        stretch = f"from {format_instant(since)}" + ("" if until == NEVER else f" to {format_instant(until)}")
        print(
            f"Measurements are missing {stretch}, when Wardcast was not running or a history had ended. "
            "Send them, and those hours will be learned from."
        )


@app.command()
def accept(
    ids: OutageIds, store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False
) -> None:
    """End outages because practice has really changed. The variables count again, and the model learns the new way."""
    _answer(store, model, ids, accepting=True)
    print_result(as_json, {"accepted": ids}, "Accepted. What comes from now on is taken as usual.")


@app.command()
def release(
    ids: OutageIds, store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False
) -> None:
    """Learn from outages that have ended as if nothing were missing. Sending the missing events does this by itself."""
    _answer(store, model, ids, accepting=False)
    print_result(as_json, {"released": ids}, "Released. Their lessons teach counts at the next revision.")


def _answer(store: str, model: str | None, ids: list[int], *, accepting: bool) -> None:
    from wardcast.store.feeds import outages
    from wardcast.store.registry import decisions, models
    from wardcast.store.sql import locks

    with open_stored_model(store, model) as (opened, stored), opened.write() as connection:
        locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, stored.id)
        known = {entry.id: entry for entry in outages.list_all(connection, stored.id)}
        for outage_id in dict.fromkeys(ids):
            if not (entry := known.get(outage_id)):
                raise WardcastError(f"There is no outage {outage_id}. `wardcast feeds list` gives their ids.")
            if entry.is_open != accepting:
                raise WardcastError(f"Outage {outage_id} {'has already ended' if accepting else 'has not ended yet'}.")
            if accepting:
                accepted = entry.outage._replace(until=models.load_progress(connection, stored.id).clock, accepted=True)
                outages.save(connection, stored.id, entry._replace(outage=accepted))
            else:
                outages.release(connection, stored, entry)
            kind = decisions.DecisionKind.FEED_ACCEPTED if accepting else decisions.DecisionKind.FEED_RELEASED
            decisions.add(
                connection, stored.id, kind, get_user_name(), outage=outage_id, variable=entry.outage.variable
            )
