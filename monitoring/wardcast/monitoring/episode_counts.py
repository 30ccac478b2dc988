"""Accounts for every episode in a store: it gives lessons, or there is a reason why it does not."""

from collections import Counter

from sqlalchemy import Connection

from wardcast.features.discretisation import ELIGIBLE, INELIGIBLE, UNDECIDED
from wardcast.features.episodes import Episode
from wardcast.features.slice_runs import closed_slice_numbers
from wardcast.learning.undated_diagnoses import explain_missing_label
from wardcast.records.times import ALWAYS, NEVER
from wardcast.store.records import patients, slices
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import batched
from wardcast.versions.model import Model

_BY_ELIGIBILITY = {
    ELIGIBLE: "gives lessons",
    UNDECIDED: "its eligibility or a required input is unknown",
    INELIGIBLE: "the patient is not eligible",
}


def count_episodes(connection: Connection, stored: StoredModel) -> dict[str, dict[str, int]]:
    """Count each outcome's episodes by what they teach, largest count first.

    Eligibility is judged by an episode's first and last slices that could teach.
    """
    model, now = stored.model, models.load_progress(connection, stored.id).clock
    counts = {name: Counter[str]() for name in model.spec.outcomes}
    for some in batched(_episodes(connection, stored), 2000):
        times = [_first_and_last_slice(model, episode, now) for _, episode in some]
        spans = {(patient, time, time + 1) for (patient, _), ends in zip(some, times, strict=True) for time in ends}
        stored_slices = slices.load_in_spans(connection, stored.id, spans)
        for (patient, episode), ends in zip(some, times, strict=True):
            verdicts = [stored_slices[patient][time].eligible for time in ends if time in stored_slices[patient]]
            if verdicts:
                use = _BY_ELIGIBILITY[max(verdicts)]
            else:
                use = "it has only just begun" if episode.at_risk_until == NEVER else "it was too short"
            for outcome, counter in enumerate(counts.values()):
                counter[explain_missing_label(episode, outcome) or use] += 1
    return {name: dict(counter.most_common()) for name, counter in counts.items()}


def _episodes(connection: Connection, stored: StoredModel) -> list[tuple[str, Episode]]:
    return [
        (patient, episode)
        for patient, risk in patients.stream_risks(connection, stored.id)
        for episode in risk.episodes
    ]


def _first_and_last_slice(model: Model, episode: Episode, now: int) -> set[int]:
    """Return the ends of an episode's first and last closed slices that could teach."""
    numbers = closed_slice_numbers(model.layout, episode, ALWAYS, now)[model.spec.learning.from_slice :]
    return {episode.start + number * model.layout.step for number in (*numbers[:1], *numbers[-1:])}
