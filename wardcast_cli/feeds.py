"""The `feeds` commands, by which a person answers an outage."""

from typing import Annotated

from typer import Argument, Typer

from wardcast.errors import WardcastError
from wardcast_cli import options
from wardcast_cli.output import print_json, print_result, print_table
from wardcast_cli.stores import stored_model, user

app = Typer(help="See which variables have gone silent or shifted, and answer for it.", no_args_is_help=True)

Ids = Annotated[list[int], Argument(metavar="ID...", help="As `list` gives them.")]


@app.command("list")
def list_outages(store: options.Store, model: options.StoredName = None, as_json: options.Json = False) -> None:
    """List the outages, past and present."""
    from wardcast.store import outages

    with stored_model(store, model) as (opened, stored), opened.read() as connection:
        rows = [entry.described() for entry in outages.every(connection, stored.id)]
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), [list(row.values()) for row in rows]) if rows else print("No feed has been broken.")


@app.command()
def accept(ids: Ids, store: options.Store, model: options.StoredName = None, as_json: options.Json = False) -> None:
    """End outages because practice has really changed. Risks are served again, and the model learns the new way."""
    _answer(store, model, ids, accepting=True)
    print_result(as_json, {"accepted": ids}, "Accepted. What comes from now on is taken as usual.")


@app.command()
def release(ids: Ids, store: options.Store, model: options.StoredName = None, as_json: options.Json = False) -> None:
    """Learn the lessons from outages that have ended. Do this only once their missing events have been sent."""
    _answer(store, model, ids, accepting=False)
    print_result(as_json, {"released": ids}, "Released. Their lessons teach counts at the next revision.")


def _answer(store: str, model: str | None, ids: list[int], *, accepting: bool) -> None:
    from wardcast.store import decisions, locks, models, outages

    with stored_model(store, model) as (opened, stored), opened.write() as connection:
        locks.take(connection, locks.Lock.BATCHES, stored.id)
        known = {entry.id: entry for entry in outages.every(connection, stored.id)}
        for own in dict.fromkeys(ids):
            if not (entry := known.get(own)):
                raise WardcastError(f"There is no outage {own}. `wardcast feeds list` gives their ids.")
            if entry.is_open != accepting:
                raise WardcastError(f"Outage {own} {'has already ended' if accepting else 'has not ended yet'}.")
            if accepting:
                now = models.reached(connection, stored.id).clock
                outages.save(connection, stored.id, entry.outage._replace(until=now, accepted=True))
            else:
                outages.release(connection, own)
            kind = decisions.Kind.FEED_ACCEPTED if accepting else decisions.Kind.FEED_RELEASED
            decisions.add(connection, stored.id, kind, user(), outage=own, variable=entry.outage.variable)
