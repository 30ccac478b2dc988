"""The `model` commands by which a person follows drift and relearning, and promotes, rejects or rolls back.

Relearning fits *challengers*, and one passes the *gate* if it beats the model in service on later patients. A
*candidate* is an edited model file that runs beside the model. A *revision* is one of the model's routine, incremental
updates. The *frozen copy* is an earlier version, kept unchanged to compare with the one that learns.
"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from wardcast.cli import options
from wardcast.cli.output import print_json, print_result, print_table, sanitise_for_terminal
from wardcast.monitoring.decision_text import describe_changes, describe_decision
from wardcast.phrases import phrase_count
from wardcast.records.times import parse_time_range

if TYPE_CHECKING:
    from wardcast.monitoring.drift import DriftReport

app = Typer()

CandidateFlag = Annotated[bool, Option("--candidate", help="Act on the changed model that runs beside this one.")]


@app.command()
def status(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Show calibration, open alarms, any stopped revision, and the challengers in hand."""
    from wardcast.app.operations.model_lifecycle import read_drift_status

    drift = read_drift_status(store, model)
    if as_json:
        print_json(drift)
        return
    paused = " Learning is paused." if drift.paused else ""
    print(f"{drift.model} is at version {drift.model_version}, and the frozen copy is {drift.frozen_version}.{paused}")
    _print_calibration(drift)
    print(f"\nOpen drift alarms: {drift.open_alarms}.")
    for outage in drift.outages:
        if not outage["until"]:
            print("Relearning waits: {variable} is {kind} since {since}. See `wardcast feeds --help`.".format(**outage))
    for hold in drift.holds:
        print(f"Relearning waits: {hold['reason']} See `wardcast lessons --help`.")
    if drift.job:
        _print_job(drift.job)
    else:
        print("No relearning is in hand.")


def _print_calibration(drift: "DriftReport") -> None:
    """Print a row for each outcome, copy of the model and subgroup that has recent predictions."""
    headings = ["outcome", "copy", "subgroup", "predictions", "onsets", "observed/expected", "slope", "AUROC", "Brier"]
    rows = [
        [
            f"{metrics.outcome} {metrics.horizon}",
            metrics.copy,
            metrics.subgroup,
            metrics.slices,
            metrics.positives,
            metrics.observed_expected,
            metrics.slope,
            metrics.auroc,
            metrics.brier,
        ]
        for metrics in drift.calibration
        if metrics.slices
    ]
    if rows:
        print_table(headings, rows)


def _print_job(job: dict[str, Any]) -> None:
    """Print a relearning job's stage, and how each of its challengers differs and scores."""
    print(f"Relearning job {job['id']}: {job['stage']}, with {phrase_count(job['episodes'], 'later episode')} so far.")
    for name, challenger in job["challengers"].items():
        line = f"  {name}: {describe_changes(challenger)}."
        if score := challenger["score"]:
            episodes = phrase_count(score["episodes"], "episode")
            line += f" z = {score['z']:.1f} over {episodes} with {phrase_count(score['outcomes'], 'outcome')}."
        print(line)
    if job["winner"]:
        print(f'"{job["winner"]}" has passed the gate. Run `wardcast model promote`, or `wardcast model reject`.')


@app.command()
def history(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Show the record: each alarm, data window, score and decision."""
    from wardcast.app.operations.model_lifecycle import list_decisions

    decisions = list_decisions(store, model)
    lines = [sanitise_for_terminal(f"{decision['time']}  {describe_decision(decision)}") for decision in decisions]
    print_result(as_json, decisions, "\n".join(lines) or "Nothing has been decided yet.")


@app.command()
def relearn(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Queue relearning without waiting for an alarm. Its challengers must still pass the gate."""
    from wardcast.app.operations.model_lifecycle import queue_relearning

    job_id = queue_relearning(store, model, by)
    print_result(as_json, {"job": job_id}, f"Queued job {job_id}. A running updater that is not frozen takes it.")


@app.command()
def promote(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    candidate: CandidateFlag = False,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Put the challenger that passed the gate into service. With --candidate, put the candidate there instead."""
    from wardcast.app.operations.model_lifecycle import promote_candidate, promote_challenger

    version = promote_candidate(store, model, by) if candidate else promote_challenger(store, model, by)
    promoted = "candidate" if candidate else "challenger"
    print_result(as_json, {"version": version}, f"The {promoted} is in service, as version {version}.")


@app.command()
def reject(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    candidate: CandidateFlag = False,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """End the relearning job in hand, and keep the model as it is. With --candidate, drop the candidate instead."""
    from wardcast.app.operations.model_lifecycle import reject_candidate, reject_job

    if candidate:
        name = reject_candidate(store, model, by)
        print_result(as_json, {"model": name}, "The candidate is dropped. Stop running it.")
    else:
        job_id = reject_job(store, model, by)
        print_result(as_json, {"job": job_id}, f"Job {job_id} is rejected.")


@app.command()
def rollback(
    store: options.StoreLocation,
    version: Annotated[
        int | None, Argument(help="By default, the last before the latest promotion that still stands.")
    ] = None,
    model: options.StoredModelName = None,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Go back to an earlier version, and teach it the revisions since. Any relearning job is discarded."""
    from wardcast.app.operations.model_lifecycle import roll_back

    base, new = roll_back(store, model, version, by)
    print_result(as_json, {"to": base, "version": new}, f"Version {base} has caught up, as version {new}.")


@app.command()
def exclude(
    store: options.StoreLocation,
    since: Annotated[str, Option("--from", help="An ISO 8601 time, in UTC unless it says otherwise.")],
    until: Annotated[str, Option(help="Included, as --from is.")],
    lose_arcs: Annotated[bool, Option("--lose-arcs", help="Go on even if that loses promoted arcs or tables.")] = False,
    model: options.StoredModelName = None,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Unlearn the revisions made in a range of time, as `model list` dates them."""
    from wardcast.app.operations.model_lifecycle import exclude_revisions

    start, _ = parse_time_range(since)
    _, end = parse_time_range(until)
    revisions, base, new = exclude_revisions(store, model, start, end, allow_losing_arcs=lose_arcs, by=by)
    print_result(
        as_json,
        {"revisions": revisions, "to": base, "version": new},
        f"Version {new} is version {base}, caught up on all but the revisions {revisions[0]} to {revisions[-1]}.",
    )
