"""Reports on a model's learning, and on anything that holds it up.

A *lesson* is a labelled training example, and a *revision* is the scheduled update that learns those that wait. When an
outcome's feed looks wrong, the updater puts its lessons on *hold*, so that they are not learned. A person can then
release them, or discard them.
"""

from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from wardcast.learning.label_sources import LabelReport
from wardcast.records.times import ALWAYS, format_instant
from wardcast.store.feeds import dead_letters, outages
from wardcast.store.learning import diagnosis_counts, holds, labels, lessons
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel


class LearningReport(Struct):
    """The answer of `GET /lessons` and `wardcast lessons status`."""

    model: str
    model_version: int
    clock: str | None  # the model's time; None before its first event
    lessons: dict[str, int]  # how many are in each state, such as pending, learned or discarded
    holds: list[dict[str, str]]
    dead_letters: int  # refused events that are kept
    undated: list[str]  # for each outcome that lately came with no time of onset, what that means for learning
    labels: list[LabelReport]  # where each outcome's labels come from
    outages: list[dict[str, Any]]  # those whose lessons are `held`, as `wardcast feeds list` gives them


def build_learning_report(connection: Connection, stored: StoredModel) -> LearningReport:
    """Return how far a model has learned, and anything that keeps it from learning."""
    progress = models.load_progress(connection, stored.id)
    recent_diagnoses = diagnosis_counts.count_recent(connection, stored, progress.clock)
    undated_advice = [counts.advice(stored.model.spec) for counts in recent_diagnoses]
    return LearningReport(
        model=stored.model.name,
        model_version=progress.version,
        clock=None if progress.clock == ALWAYS else format_instant(progress.clock),
        lessons=lessons.count_by_state(connection, stored.id),
        holds=[hold.to_dict() for hold in holds.list_active(connection, stored.id)],
        dead_letters=dead_letters.count(connection, stored.id),
        undated=[sentence for sentence in undated_advice if sentence],
        labels=labels.report(connection, stored),
        outages=[fault for fault in outages.describe_faults(connection, stored) if fault["lessons"] == "held"],
    )
