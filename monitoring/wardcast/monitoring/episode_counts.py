"""Accounts for every episode in a store: it gives lessons, or there is a reason why it does not.

An *episode* is the stretch in which a patient is at risk, a *slice* is one time step of it, and a *lesson* is a
labelled slice that the model learns from. `wardcast replay` and `wardcast lessons status` print these counts.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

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

_EPISODES_PER_QUERY = 2000
_REASON_BY_ELIGIBILITY = {
    ELIGIBLE: "gives lessons",
    UNDECIDED: "its eligibility or a required input is unknown",
    INELIGIBLE: "the patient is not eligible",
}


def count_episodes(connection: Connection, stored: StoredModel) -> dict[str, dict[str, int]]:
    """Return, for each outcome, how many episodes give lessons and how many do not for each reason, largest first."""
    now = models.load_progress(connection, stored.id).clock
    patient_episodes = [
        (patient_id, episode)
        for patient_id, risk in patients.stream_risks(connection, stored.id)
        for episode in risk.episodes
    ]
    counts_by_outcome = {outcome: Counter[str]() for outcome in stored.model.spec.outcomes}
    for batch in batched(patient_episodes, _EPISODES_PER_QUERY):
        for episode, reason in _judge_by_slices(connection, stored, batch, now):
            for outcome_number, counts in enumerate(counts_by_outcome.values()):
                counts[explain_missing_label(episode, outcome_number) or reason] += 1
    return {outcome: dict(counts.most_common()) for outcome, counts in counts_by_outcome.items()}


def _judge_by_slices(
    connection: Connection, stored: StoredModel, patient_episodes: Sequence[tuple[str, Episode]], now: int
) -> Iterator[tuple[Episode, str]]:
    """Yield each episode with whether it gives lessons or why not, leaving its labels aside.

    Only its first and last slices that could be lessons are read, and the more eligible of the two decides.
    """
    sampled = [
        (patient_id, episode, _first_and_last_slice_times(stored.model, episode, now))
        for patient_id, episode in patient_episodes
    ]
    spans = {(patient_id, time, time) for patient_id, _, times in sampled for time in times}
    batch = slices.load_batch(connection, stored, list({patient_id for patient_id, _ in patient_episodes}), spans)
    patient_ids = [batch.patient_ids[patient] for patient in batch.patients.tolist()]
    slice_keys = zip(patient_ids, batch["time"].tolist(), strict=True)
    eligibility_by_key = dict(zip(slice_keys, batch["eligibility"].tolist(), strict=True))
    for patient_id, episode, times in sampled:
        keys = [(patient_id, time) for time in times]
        eligibilities = [eligibility_by_key[key] for key in keys if key in eligibility_by_key]
        if eligibilities:
            yield episode, _REASON_BY_ELIGIBILITY[max(eligibilities)]
        elif episode.at_risk_until == NEVER:  # it has not ended
            yield episode, "it has only just begun"
        else:
            yield episode, "it was too short"


def _first_and_last_slice_times(model: Model, episode: Episode, now: int) -> set[int]:
    """Return the ends of an episode's first and last past slices that could be lessons. There may be one, or none."""
    numbers = closed_slice_numbers(model.layout, episode, ALWAYS, now)[model.spec.learning.from_slice :]
    return {episode.start + number * model.layout.step for number in (*numbers[:1], *numbers[-1:])}
