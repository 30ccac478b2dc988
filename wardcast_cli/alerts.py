"""The `alerts` commands."""

from typer import Typer

from wardcast_cli import options
from wardcast_cli.output import print_json
from wardcast_cli.stores import stored_model, user

app = Typer(help="Turn bedside alerts on and off. They are off until you do.", no_args_is_help=True)


@app.command()
def on(
    store: options.Store, model: options.StoredName = None, by: options.By = None, as_json: options.Json = False
) -> None:
    """Start raising alerts. Everyone who is above the threshold now gets one."""
    _switch(store, model, by, on=True)
    status(store, model, as_json)


@app.command()
def off(
    store: options.Store, model: options.StoredName = None, by: options.By = None, as_json: options.Json = False
) -> None:
    """Stop raising alerts, and clear those that stand."""
    _switch(store, model, by, on=False)
    status(store, model, as_json)


@app.command()
def status(store: options.Store, model: options.StoredName = None, as_json: options.Json = False) -> None:
    """Show whether alerts are on, the thresholds in force, and how many alerts stand."""
    from wardcast.store import alerts, budgets, models

    with stored_model(store, model) as (opened, stored), opened.read() as connection:
        name, is_on = stored.model.name, models.reached(connection, stored.id).alerting
        thresholds, standing = budgets.thresholds(connection, stored), len(alerts.standing(connection, name))
    if as_json:
        return print_json({"model": name, "on": is_on, "thresholds": thresholds, "standing": standing})
    for outcome, threshold in thresholds.items():
        told = (
            f"is {threshold:.2%}"
            if threshold
            else "waits for enough risks to meet its budget, so it raises no alert yet"
        )
        print(f"The threshold for {outcome} {told}.")
    return print(f"The alerts of {name} are {'on' if is_on else 'off'}. Standing: {standing:,}.")


def _switch(store: str, model: str | None, by: str | None, *, on: bool) -> None:
    from updater.alerting import switch

    with stored_model(store, model) as (opened, stored), opened.write() as connection:
        switch(connection, stored, by or user(), on=on)
