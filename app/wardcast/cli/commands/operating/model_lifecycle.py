"""The `model` commands that concern the drift loop."""

from typing import Annotated

from typer import Argument, Option, Typer

from wardcast.app.stores import get_user_name, open_stored_model
from wardcast.cli import options
from wardcast.cli.output import print_json, print_result, print_table, sanitise_for_terminal
from wardcast.errors import WardcastError
from wardcast.monitoring.decision_text import describe_arc_changes, describe_decision
from wardcast.records.times import parse_time_range

app = Typer()

CandidateFlag = Annotated[bool, Option("--candidate", help="Act on the changed model that runs beside this one.")]


@app.command()
def status(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Show calibration, open alarms, and the challengers in hand."""
    from wardcast.monitoring.drift import build_drift_report
    from wardcast.store.learning import holds

    with open_stored_model(store, model) as (opened, stored), opened.read() as connection:
        drift, held = build_drift_report(connection, stored), holds.list_active(connection, stored.id)
    if as_json:
        print_json(drift)
        return
    paused = " Learning is paused." if drift.paused else ""
    print(f"{drift.model} is at version {drift.model_version}, and the frozen copy is {drift.frozen_version}.{paused}")
    headings = ["outcome", "copy", "subgroup", "predictions", "onsets", "observed/expected", "slope", "AUROC", "Brier"]
    if rows := [
        [
            f"{f.outcome} {f.horizon}",
            f.copy,
            f.subgroup,
            f.slices,
            f.positives,
            f.observed_expected,
            f.slope,
            f.auroc,
            f.brier,
        ]
        for f in drift.calibration
        if f.slices
    ]:
        print_table(headings, rows)
    print(f"\nOpen drift alarms: {drift.open_alarms}.")
    for outage in (one for one in drift.outages if not one["until"]):
        print("Relearning waits: {variable} is {kind} since {since}. See `wardcast feeds --help`.".format(**outage))
    for hold in held:
        print(f"Relearning waits: {hold.reason} See `wardcast lessons --help`.")
    if not (job := drift.job):
        print("No relearning is in hand.")
        return
    print(f"Relearning job {job['id']}: {job['stage']}, with {job['episodes']:,} later episodes so far.")
    for name, own in job["challengers"].items():
        score = own["score"] and " z = {z:.1f} over {episodes:,} episodes with {outcomes} outcomes.".format(
            **own["score"]
        )
        print(f"  {name}: {describe_arc_changes(own)}.{score or ''}")
    if job["winner"]:
        print(f'"{job["winner"]}" has passed the gate. Run `wardcast model promote`, or `wardcast model reject`.')


@app.command()
def history(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Show the record: each alarm, data window, score and decision."""
    from wardcast.store.registry import decisions, models

    with open_stored_model(store, model) as (opened, stored), opened.read() as connection:
        entries = decisions.list_for_models(connection, models.load_lineage(connection, stored.model.name))
    print_result(
        as_json,
        entries,
        "\n".join(sanitise_for_terminal(f"{e['time']}  {describe_decision(e)}") for e in entries)
        or "Nothing has been decided yet.",
    )


@app.command()
def relearn(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Queue relearning without waiting for an alarm. Its challengers must still pass the gate."""
    from wardcast.store.learning import jobs

    with open_stored_model(store, model) as (opened, stored), opened.write() as connection:
        if (job := jobs.enqueue(connection, stored.id, by or get_user_name(), forced=True)) is None:
            raise WardcastError("A relearning job is already in hand. See `wardcast model status`.")
    print_result(as_json, {"job": job}, f"Queued job {job}. A running updater that is not frozen takes it.")


@app.command()
def promote(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    candidate: CandidateFlag = False,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Put the challenger that passed the gate, or else the candidate, into service."""
    from wardcast.updater.lifecycle import candidates, promotion

    with open_stored_model(store, model) as (opened, stored):
        by, what = by or get_user_name(), "candidate" if candidate else "challenger"
        version = (
            candidates.promote_candidate(opened, stored.model.name, by)
            if candidate
            else promotion.promote_challenger(opened, stored, by)
        )
    print_result(as_json, {"version": version}, f"The {what} is in service, as version {version}.")


@app.command()
def reject(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    candidate: CandidateFlag = False,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """End the relearning job in hand, and keep the model as it is. Or else drop the candidate."""
    from wardcast.updater.lifecycle import candidates, promotion

    with open_stored_model(store, model) as (opened, stored):
        if candidate:
            candidates.reject_candidate(opened, stored.model.name, by or get_user_name())
            print_result(as_json, {"model": stored.model.name}, "The candidate is dropped. Stop running it.")
        else:
            job = promotion.reject_job(opened, stored, by or get_user_name())
            print_result(as_json, {"job": job}, f"Job {job} is rejected.")


@app.command()
def rollback(
    store: options.StoreLocation,
    version: Annotated[
        int | None, Argument(help="By default, the last before the latest promotion or rollback.")
    ] = None,
    model: options.StoredModelName = None,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Go back to an earlier version, and teach it the revisions since."""
    from wardcast.updater.lifecycle import promotion

    with open_stored_model(store, model) as (opened, stored):
        base, new = promotion.roll_back(opened, stored, by or get_user_name(), version)
    print_result(as_json, {"to": base, "version": new}, f"Version {base} has caught up, as version {new}.")


@app.command()
def exclude(
    store: options.StoreLocation,
    since: Annotated[str, Option("--from", help="An ISO 8601 time, in UTC unless it says otherwise.")],
    until: Annotated[str, Option(help="Included, as --from is.")],
    lose_arcs: Annotated[bool, Option("--lose-arcs", help="Go on even if that undoes a promotion's arcs.")] = False,
    model: options.StoredModelName = None,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Unlearn the revisions made in a range of time, as `model list` dates them."""
    from wardcast.updater.lifecycle import promotion

    with open_stored_model(store, model) as (opened, stored):
        numbers, base, new = promotion.exclude_revisions(
            opened,
            stored,
            by or get_user_name(),
            parse_time_range(since)[0],
            parse_time_range(until)[1],
            allow_losing_arcs=lose_arcs,
        )
    print_result(
        as_json,
        {"revisions": numbers, "to": base, "version": new},
        f"Version {new} is version {base}, caught up on all but the revisions {numbers[0]} to {numbers[-1]}.",
    )
