"""The `alerts` commands."""

from typing import Annotated

from typer import Option, Typer

from wardcast.app.stores import get_user_name, open_stored_model
from wardcast.cli import options
from wardcast.cli.output import print_json, print_note, print_table
from wardcast.errors import WardcastError

app = Typer(help="Turn bedside alerts on and off. They are off until you do.", no_args_is_help=True)


@app.command()
def on(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Start raising alerts. Everyone who is above the threshold now gets one."""
    _switch(store, model, by, on=True)
    status(store, model, as_json)


@app.command()
def off(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Stop raising alerts, and clear those that stand."""
    _switch(store, model, by, on=False)
    status(store, model, as_json)


@app.command()
def status(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Show whether alerts are on, the thresholds in force, and how many alerts stand."""
    from wardcast.store.alerting import alerts, budgets, deliveries
    from wardcast.store.registry import models

    with open_stored_model(store, model) as (opened, stored), opened.read() as connection:
        name, is_on = stored.model.name, models.load_progress(connection, stored.id).alerting
        thresholds, standing = (
            budgets.load_effective_thresholds(connection, stored),
            len(alerts.list_active(connection, name)),
        )
        failing = len(deliveries.list_failed(connection))
    if as_json:
        return print_json(
            {"model": name, "on": is_on, "thresholds": thresholds, "standing": standing, "undelivered": failing}
        )
    if failing:
        print_note(f"Changes that have not been delivered: {failing:,}. See `wardcast alerts undelivered`.")
    for outcome, threshold in thresholds.items():
        told = (
            f"is {threshold:.2%}"
            if threshold
            else "waits for enough risks to meet its budget, so it raises no alert yet"
        )
        print(f"The threshold for {outcome} {told}.")
    return print(f"The alerts of {name} are {'on' if is_on else 'off'}. Standing: {standing:,}.")


@app.command()
def undelivered(
    store: options.StoreLocation,
    discard: Annotated[
        list[int] | None, Option(metavar="NUMBER", help="Stop sending this change again. Repeatable.")
    ] = None,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """List the changes to alerts that a webhook or Kafka has not taken, and that are being sent again."""
    from wardcast.store.alerting import deliveries
    from wardcast.store.database import open_store
    from wardcast.store.privacy import audit

    with open_store(store) as opened:
        if discard:
            with opened.write() as connection:
                if unknown := set(discard) - {delivery.number for delivery in deliveries.list_failed(connection)}:
                    raise WardcastError(f"Change {min(unknown)} is not listed by `wardcast alerts undelivered`.")
                deliveries.discard(connection, discard)
                for number in discard:
                    audit.add(
                        connection,
                        by or get_user_name(),
                        audit.AuditAction.CHANGE,
                        f"gave up delivering change {number}",
                    )
        with opened.read() as connection:
            failing = deliveries.list_failed(connection)
    if as_json:
        print_json([delivery._asdict() for delivery in failing])
    elif failing:
        rows = ([row.destination, str(row.number), row.alert, row.attempts, row.problem] for row in failing)
        print_table(deliveries.FailedDelivery._fields, rows)
    else:
        print("No delivery is failing.")


def _switch(store: str, model: str | None, by: str | None, *, on: bool) -> None:
    from wardcast.updater.engine.alerting import set_alerting

    with open_stored_model(store, model) as (opened, stored), opened.write() as connection:
        set_alerting(connection, stored, by or get_user_name(), enabled=on)
