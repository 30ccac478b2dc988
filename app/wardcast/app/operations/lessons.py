"""Reports on a model's lessons, ends holds on them, and pauses learning.

A lesson is a labelled training example. Wardcast puts a hold on lessons whose labels look wrong, such as when outcomes
stop arriving, and learns none of them until a person releases or discards them.
"""

from typing import Literal

from wardcast.app.stores import get_user_name, open_stored_model
from wardcast.monitoring.episode_counts import count_episodes
from wardcast.monitoring.learning import LearningReport, build_learning_report
from wardcast.store.learning import holds
from wardcast.store.registry import decisions, models
from wardcast.store.registry.decisions import DecisionKind


def read_learning_status(location: str, model_name: str | None) -> tuple[LearningReport, dict[str, dict[str, int]]]:
    """Return the counts of lessons and any holds, and for each outcome a count of episodes by what became of them.

    An episode is one period in which a patient is at risk. Either it gives lessons, or it is counted under why not.
    """
    with open_stored_model(location, model_name) as (store, stored), store.read() as connection:
        return build_learning_report(connection, stored), count_episodes(connection, stored)


def end_holds(
    location: str, model_name: str | None, decision: Literal["release", "discard"], outcome: str | None = None
) -> int:
    """Release or discard the held lessons, of one outcome or of all, and return how many there were."""
    with open_stored_model(location, model_name) as (store, stored), store.write() as connection:
        return holds.release_or_discard(connection, stored, decision, get_user_name(), outcome)


def set_learning_paused(location: str, model_name: str | None, *, paused: bool) -> None:
    """Pause or resume both the scheduled updates and relearning after drift. Record the decision if it is a change."""
    with open_stored_model(location, model_name) as (store, stored), store.write() as connection:
        models.lock_clock(connection, stored.id)
        if models.load_progress(connection, stored.id).paused != paused:
            models.set_paused(connection, stored.id, paused=paused)
            kind = DecisionKind.PAUSED if paused else DecisionKind.RESUMED
            decisions.add(connection, stored.id, kind, get_user_name())
