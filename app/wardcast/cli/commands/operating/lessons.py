"""The `lessons` commands, by which a person ends a hold, pauses learning or chooses the source of labels.

A lesson is a labelled training example, and a hold keeps back lessons whose labels look wrong. A *revision* is the
scheduled update that learns the waiting lessons, and an *episode* is one period in which a patient is at risk.
"""

from collections.abc import Mapping
from typing import Annotated

from msgspec import structs
from typer import Argument, Option, Typer

from wardcast.cli import options
from wardcast.cli.output import print_json, print_result, print_table
from wardcast.phrases import phrase_count

app = Typer(
    help="See whether lessons are held, release or discard them, choose their labels, or pause learning.",
    no_args_is_help=True,
)

OutcomeName = Annotated[str | None, Option(help="Only this outcome's hold.")]
_WHAT_A_CHANGE_DOES = (
    "Running services take it up at once, and stopped ones as they start. Every stored patient is labelled again, and "
    "learning waits for that. Counts are corrected, while weights keep what they have learned and adapt from then on. "
    "The outcome's holds, open drift alarms and any relearning job end, and calibration is measured afresh. Recorded "
    "risks stay as they are."
)


@app.command()
def status(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Count the lessons in each state and the episodes that teach none, and give the reason for any hold."""
    from wardcast.app.operations.lessons import read_learning_status

    report, episodes = read_learning_status(store, model)
    if as_json:
        print_json({**structs.asdict(report), "episodes": episodes})
        return
    print(f"{report.model} is at version {report.model_version}. Its clock reads {report.clock or 'nothing yet'}.")
    for label_report in report.labels:
        print(label_report.text)
    print_table(["lessons", "count"], list(report.lessons.items()))
    print_learning_summary(episodes, report.undated, report.holds)
    for outage in report.outages:
        end = f" to {outage['until']}" if outage["until"] else " on"
        print(
            f"\nLessons are held from {outage['since']}{end}, with {outage['variable']} {outage['kind']} (outage "
            f"{outage['id']}). Send the missing events, or see `wardcast feeds --help`."
        )
    if not (report.holds or report.undated or report.outages):
        print("\nNo lessons are held.")


def print_learning_summary(
    episodes: Mapping[str, Mapping[str, int]], undated: list[str], holds: list[dict[str, str]]
) -> None:
    """Print what became of each outcome's episodes, and all that keeps the feed from teaching."""
    for outcome, counts in episodes.items():
        if counts:
            print()
            print_table([f"episodes, for {outcome}", "count"], list(counts.items()))
    for hold in holds:
        print(f"\nLessons are held since {hold['since']}. {hold['reason']} See `wardcast lessons --help`.")
    for sentence in undated:  # each is about outcomes that came with no time, and is left out if a hold said the same
        opening = sentence.partition(":")[0]
        if not any(hold["reason"].startswith(opening) for hold in holds):
            print(f"\n{sentence}")


@app.command()
def labels(
    store: options.StoreLocation,
    source: Annotated[str | None, Argument(help="The source to change to. Without it, nothing changes.")] = None,
    model: options.StoredModelName = None,
    force: Annotated[bool, Option("--force", help="Change even if the feed lacks what the source needs.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the sources of labels and what a change would do or, given a SOURCE, change to it."""
    from wardcast.app.operations.labels import show_or_change_labels

    status = show_or_change_labels(store, model, source, force=force)
    if as_json:
        print_json(status)
        return
    for label_report in status.labels:
        print(label_report.text)
    if status.changed:
        print(f"That is a change. {_WHAT_A_CHANGE_DOES}")
    elif source:
        print("That is as it was, and only a person can now change it.")
    else:
        rows = [
            (entry.outcome, entry.source, entry.label_lag, "yes" if entry.in_use else "", ", ".join(entry.unmet_needs))
            for entry in status.sources
        ]
        print()
        print_table(["outcome", "source", "lag", "in use", "the feed lacks"], rows)
        if len(status.sources) > len(status.labels):
            print(f"\nTo change, give a source after `labels`. {_WHAT_A_CHANGE_DOES}")
    if status.patients_to_relabel:
        print(f"Patients who have yet to be labelled again: {status.patients_to_relabel:,}.")


@app.command()
def release(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    outcome: OutcomeName = None,
    as_json: options.Json = False,
) -> None:
    """Learn the held lessons at the next revision. Do this if their labels are now right."""
    from wardcast.app.operations.lessons import end_holds

    count = end_holds(store, model, "release", outcome)
    print_result(as_json, {"lessons": count}, f"Released {phrase_count(count, 'lesson')} to the next revision.")


@app.command()
def discard(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    outcome: OutcomeName = None,
    as_json: options.Json = False,
) -> None:
    """Never learn the held lessons or, during a pause, any that wait. Do this if they are wrong."""
    from wardcast.app.operations.lessons import end_holds

    count = end_holds(store, model, "discard", outcome)
    print_result(as_json, {"lessons": count}, f"Discarded {phrase_count(count, 'lesson')}.")


@app.command()
def pause(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Stop revisions and relearning. Risks are still served, and lessons wait."""
    from wardcast.app.operations.lessons import set_learning_paused

    set_learning_paused(store, model, paused=True)
    print_result(as_json, {"paused": True}, "Learning is paused until `wardcast lessons resume`.")


@app.command()
def resume(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Go on learning after a pause, from the lessons that waited."""
    from wardcast.app.operations.lessons import set_learning_paused

    set_learning_paused(store, model, paused=False)
    print_result(as_json, {"paused": False}, "Learning goes on at the next revision.")
