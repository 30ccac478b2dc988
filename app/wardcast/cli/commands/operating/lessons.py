"""The `lessons` commands, by which a person ends a hold or pauses learning."""

from collections.abc import Mapping
from typing import Annotated, Literal

from typer import Option, Typer

from wardcast.app.stores import get_user_name, open_stored_model
from wardcast.cli import options
from wardcast.cli.output import print_json, print_result, print_table

app = Typer(help="See whether lessons are held, release or discard them, or pause learning.", no_args_is_help=True)

OutcomeName = Annotated[str | None, Option(help="Only this outcome's hold.")]


@app.command()
def status(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Count the lessons in each state and the episodes that teach none, and give the reason for any hold."""
    from msgspec import structs

    from wardcast.monitoring.episode_counts import count_episodes
    from wardcast.monitoring.learning import build_learning_report

    with open_stored_model(store, model) as (opened, stored), opened.read() as connection:
        state = build_learning_report(connection, stored)
        episodes = count_episodes(connection, stored)
    if as_json:
        print_json({**structs.asdict(state), "episodes": episodes})
        return
    print(f"{state.model} is at version {state.model_version}. Its clock reads {state.clock or 'nothing yet'}.")
    print_table(["lessons", "count"], list(state.lessons.items()))
    print_learning_summary(episodes, state.undated, state.holds)
    if not (state.holds or state.undated):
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
    for sentence in undated:
        verdict = sentence.partition(":")[0]
        if not any(hold["reason"].startswith(verdict) for hold in holds):
            print(f"\n{sentence}")


@app.command()
def release(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    outcome: OutcomeName = None,
    as_json: options.Json = False,
) -> None:
    """Learn the held lessons at the next revision. Do this if their labels are now right."""
    count = _decide(store, model, "release", outcome)
    print_result(as_json, {"lessons": count}, f"Released {count:,} lessons to the next revision.")


@app.command()
def discard(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    outcome: OutcomeName = None,
    as_json: options.Json = False,
) -> None:
    """Never learn the held lessons or, during a pause, any that wait. Do this if they are wrong."""
    count = _decide(store, model, "discard", outcome)
    print_result(as_json, {"lessons": count}, f"Discarded {count:,} lessons.")


@app.command()
def pause(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Stop revisions and relearning. Risks are still served, and lessons wait."""
    _set_paused(store, model, True)
    print_result(as_json, {"paused": True}, "Learning is paused until `wardcast lessons resume`.")


@app.command()
def resume(store: options.StoreLocation, model: options.StoredModelName = None, as_json: options.Json = False) -> None:
    """Go on learning after a pause, from the lessons that waited."""
    _set_paused(store, model, False)
    print_result(as_json, {"paused": False}, "Learning goes on at the next revision.")


def _set_paused(store: str, model: str | None, paused: bool) -> None:
    from wardcast.store.registry import decisions, models

    with open_stored_model(store, model) as (opened, stored), opened.write() as connection:
        models.lock_clock(connection, stored.id)
        if models.load_progress(connection, stored.id).paused != paused:
            models.set_paused(connection, stored.id, paused=paused)
            decisions.add(
                connection,
                stored.id,
                decisions.DecisionKind.PAUSED if paused else decisions.DecisionKind.RESUMED,
                get_user_name(),
            )


def _decide(store: str, model: str | None, decision: Literal["release", "discard"], outcome: str | None) -> int:
    from wardcast.store.learning import holds

    with open_stored_model(store, model) as (opened, stored), opened.write() as connection:
        return holds.release_or_discard(connection, stored, decision, get_user_name(), outcome)
