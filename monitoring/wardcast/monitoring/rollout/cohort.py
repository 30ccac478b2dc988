"""Reads a rollout's episodes from the store, each with its alerts, their answers and its outcomes.

An episode *enters* when it is first seen at risk in one of the rollout's units, and is followed for a fixed time from
then, wherever the patient goes. Whether it counts depends on when and where it entered, and never on what came after:
an early onset waits as long as no onset does. Times are ms since the epoch on the model's clock, and `ALWAYS` and
`NEVER` are minus and plus infinity.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection

from wardcast.features.departures.deaths import find_death_in_stay
from wardcast.features.episodes import Episode
from wardcast.features.stays import StayEnding, find_marker_facts
from wardcast.records.facts import UNDATED
from wardcast.records.times import ALWAYS, MAX_ZONE_OFFSET, NEVER, parse_instant
from wardcast.store.alerting import alerts, rollouts, silent_alerts
from wardcast.store.alerting.alerts import Alert, AlertChangeKind
from wardcast.store.alerting.rollouts import Enrolment, Rollout
from wardcast.store.records import aliases, patient_records, patients
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel

ALREADY_UNDER_WAY = "began before the rollout was planned"
NEVER_ENTERED = "were never seen at risk in one of its units"
PARTLY_DELETED = "are from a time that retention has partly deleted"
NOT_MATURE = "have yet to complete their follow-up and label lag"
PAST_THE_END = "have a follow-up that runs past the rollout's end"
PRIOR_OUTCOME = "had the outcome already when they entered"

_ANSWERS: tuple[AlertChangeKind, ...] = ("acknowledged", "snoozed", "dismissed")
_Item = TypeVar("_Item", Alert, Enrolment)


class AlertAnswer(NamedTuple):
    """The first thing that a person did about an alert, and how long after it was raised, in ms of real time."""

    kind: AlertChangeKind
    delay: int


class FollowedEpisode(NamedTuple):
    """One episode, and what happened within its follow-up."""

    unit: str
    entered: int
    alert_count: int  # real ones
    silent_count: int
    answers: list[AlertAnswer]
    has_outcome: bool
    has_died: bool
    is_undated: bool  # its outcome is recorded with no time, and is taken to be within the follow-up
    is_lost: bool  # its data stopped during the follow-up, with no discharge and no outcome


@dataclass(frozen=True)
class RolloutCohort:
    """The episodes that can be counted, and how many cannot, by a reason that follows the word "episodes"."""

    episodes: list[FollowedEpisode]
    left_out: Counter[str]
    has_deaths: bool  # whether the model reads deaths, as something other than this outcome


def load_cohort(
    connection: Connection, stored: StoredModel, rollout: Rollout, outcome: str, follow_up: int
) -> RolloutCohort:
    """Return the episodes of a rollout whose label for an outcome, `follow_up` ms after entry, has matured."""
    model = stored.model
    outcome_spec = model.spec.outcomes[outcome]
    outcome_number = list(model.spec.outcomes).index(outcome)
    progress = models.load_progress(connection, stored.id)
    death_variables = model.layout.death_variables
    is_death = model.layout.variable_numbers.get(outcome_spec.variable or "") in death_variables
    has_deaths = bool(death_variables) and not is_death

    enrolments = _group_by_patient(connection, stored, rollouts.list_enrolments(connection, model.name, rollout.number))
    real = _group_by_patient(connection, stored, alerts.list_raised_since(connection, model.name, rollout.began))
    silent = _group_by_patient(
        connection, stored, silent_alerts.list_raised_since(connection, model.name, rollout.began)
    )
    episodes_by_patient = [
        (patient_id, risk.episodes)
        for patient_id, risk in patients.stream_risks(connection, stored.id)
        if risk.episodes and risk.episodes[-1].end >= rollout.began
    ]

    followed = []
    left_out: Counter[str] = Counter()
    for patient_id, episodes in episodes_by_patient:
        next_starts = [*(episode.start for episode in episodes[1:]), NEVER]
        for episode, next_start in zip(episodes, next_starts, strict=True):
            if episode.end < rollout.began or episode.start >= rollout.ended:
                continue
            entry = _find_entry(rollout, episode, next_start, enrolments[patient_id])
            if episode.start < rollout.began:  # long stays would be overrepresented, and only before the starts
                left_out[ALREADY_UNDER_WAY] += 1
            elif episode.start < progress.kept_from:  # likewise: the short stays have gone
                left_out[PARTLY_DELETED] += 1
            elif entry is None:
                left_out[NEVER_ENTERED] += 1
            elif entry.entered + follow_up > rollout.ended:
                left_out[PAST_THE_END] += 1
            elif entry.entered + follow_up + outcome_spec.label_lag > progress.clock:
                left_out[NOT_MATURE] += 1
            elif episode.labelled[outcome_number] and episode.onsets[outcome_number] <= entry.entered:
                left_out[PRIOR_OUTCOME] += 1
            else:
                until = entry.entered + follow_up
                span = range(entry.entered, min(until + 1, next_start))
                real_alerts = _select_alerts(real[patient_id], outcome, span)
                is_undated = not episode.labelled[outcome_number]
                has_outcome = is_undated or episode.onsets[outcome_number] <= until
                death = _find_death(connection, stored, patient_id, episode, next_start) if has_deaths else NEVER
                followed_episode = FollowedEpisode(
                    unit=entry.unit,
                    entered=entry.entered,
                    alert_count=len(real_alerts),
                    silent_count=len(_select_alerts(silent[patient_id], outcome, span)),
                    answers=[answer for alert in real_alerts if (answer := _find_answer(connection, alert))],
                    has_outcome=has_outcome,
                    has_died=death <= until,
                    is_undated=is_undated,
                    is_lost=episode.ending == StayEnding.SILENT and episode.end < until and not has_outcome,
                )
                followed.append(followed_episode)
    return RolloutCohort(followed, left_out, has_deaths)


def _group_by_patient(
    connection: Connection, stored: StoredModel, items: Sequence[_Item]
) -> defaultdict[str, list[_Item]]:
    """Group alerts or enrolments, in their order, under the id that each patient has after any merges."""
    merged_into = aliases.find(connection, stored.id, {item.patient for item in items if item.patient})
    grouped = defaultdict(list)
    for item in items:
        if item.patient:
            alias = merged_into.get(item.patient)
            grouped[alias.patient if alias else item.patient].append(item)
    return grouped


def _find_entry(rollout: Rollout, episode: Episode, next_start: int, entries: Iterable[Enrolment]) -> Enrolment | None:
    """Return an episode's first enrolment. It goes by the time of entry, since a start may have been corrected."""
    for entry in entries:
        if entry.unit in rollout.starts and episode.start <= entry.entered < min(episode.end + 1, next_start):
            return entry
    return None


def _select_alerts(patient_alerts: Iterable[Alert], outcome: str, span: range) -> list[Alert]:
    return [alert for alert in patient_alerts if alert.outcome == outcome and parse_instant(alert.raised) in span]


def _find_answer(connection: Connection, alert: Alert) -> AlertAnswer | None:
    history = alerts.load_history(connection, alert.id)
    for change in history:
        if change.change in _ANSWERS:
            return AlertAnswer(change.change, parse_instant(change.time) - parse_instant(history[0].time))
    return None


def _find_death(connection: Connection, stored: StoredModel, patient_id: str, episode: Episode, next_start: int) -> int:
    """Return when a patient died, in an episode or after it, or NEVER.

    A death with no date at all is put at the end of their last episode.
    """
    layout = stored.model.layout
    facts = patient_records.load_fact_array(connection, stored.id, layout, patient_id)
    markers = find_marker_facts(layout, facts, NEVER)
    records = [record for variable in layout.death_variables for record in markers.get(variable, ())]
    is_last = next_start == NEVER
    in_episode = find_death_in_stay(records, episode.start, episode.end, is_last_stay=is_last)
    if in_episode.time != NEVER or not records:
        return in_episode.time
    exact_times = [time for value, time in records if value != UNDATED]
    days = [time + MAX_ZONE_OFFSET for value, time in records if value == UNDATED and time != ALWAYS]
    if exact_times or days:
        return min((time for time in exact_times or days if time + MAX_ZONE_OFFSET >= episode.start), default=NEVER)
    return episode.end if is_last else NEVER
