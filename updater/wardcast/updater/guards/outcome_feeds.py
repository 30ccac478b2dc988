"""Keeps a broken outcome feed from teaching the model that nobody falls ill.

A *lesson* (a training example) is labelled negative when no onset is recorded for it, so diagnoses that are missing,
late or undated look like good news. Each *revision* (incremental update) asks here first. Each outcome's
pending lessons are either

- *trusted*, and learned now;
- left to *wait* for the next revision, because too few onsets may be only chance; or
- *held* until a person releases or discards them with `wardcast lessons`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.learning.undated_diagnoses import DiagnosisCounts
from wardcast.phrases import phrase_count
from wardcast.records.times import ALWAYS, format_duration
from wardcast.spec.schema import ModelSpec
from wardcast.store.learning import holds, lessons
from wardcast.store.learning.lessons import PendingLessonTotals
from wardcast.store.registry.models import StoredModel

_RECENT_ONSETS = 20
"""Whether a feed is late is judged on this many onsets."""
_MIN_LATE_ONSETS = 3
_ROUNDING_TOLERANCE = 1e-9


class OutcomeFeedEvidence(NamedTuple):
    """What the store shows of one outcome's feed."""

    observed_onsets: float  # in the pending lessons, scaled up for diagnoses that came undated
    expected_onsets: float  # by the model, in the same lessons
    has_any_onset: bool  # in any lesson so far
    late_flags: Sequence[bool]  # for each recent onset, whether it came after a lesson had labelled it a negative
    diagnoses: DiagnosisCounts  # how many of the recent ones had a time


class OutcomeFeedVerdict(NamedTuple):
    """What to do with an outcome's pending lessons. If they are neither trusted nor held, they wait."""

    is_trusted: bool = False
    hold_reason: str | None = None


def check_outcome_feeds(
    connection: Connection,
    stored: StoredModel,
    now: int,
    outage_spans: lessons.TimeSpans,
    diagnoses: Sequence[DiagnosisCounts],
) -> tuple[list[int], list[holds.LessonHold]]:
    """Return the numbers of the intervals whose pending lessons may be learned, and the holds that are to begin.

    An *interval* is the stretch between two horizons of one outcome. Lessons within the `outage_spans` of the input
    feeds are not counted. `diagnoses` has an entry for each outcome.
    """
    model = stored.model
    held_outcomes = {hold.outcome for hold in holds.list_active(connection, stored.id)}
    if held_outcomes >= model.spec.outcomes.keys():
        return [], []
    pending = lessons.sum_pending(connection, stored.id, list_uncounted_spans(stored, outage_spans))
    trusted_intervals = []
    new_holds = []
    for outcome_number, name in enumerate(model.spec.outcomes):
        if name in held_outcomes:
            continue
        intervals = [number for number, interval in enumerate(model.intervals) if interval.outcome == outcome_number]
        evidence = _gather_evidence(connection, stored, name, intervals, pending, diagnoses[outcome_number])
        verdict = judge_outcome_feed(model.spec, name, evidence)
        if verdict.hold_reason:
            new_holds.append(holds.LessonHold(name, verdict.hold_reason, now))
        elif verdict.is_trusted:
            trusted_intervals += intervals
    return trusted_intervals, new_holds


def list_uncounted_spans(stored: StoredModel, outage_spans: lessons.TimeSpans) -> lessons.TimeSpans:
    """Return the stretches whose pending lessons are no evidence about an outcome's feed.

    Corrections of what an earlier source of labels taught say nothing of how many onsets are arriving.
    """
    return [*outage_spans, (ALWAYS, stored.labels.learned_until)]


def judge_outcome_feed(spec: ModelSpec, name: str, evidence: OutcomeFeedEvidence) -> OutcomeFeedVerdict:
    """Decide whether the pending lessons of the outcome `name` are trusted, wait or are held."""
    limits = spec.learning.hold
    outcome = spec.outcomes[name]
    observed = evidence.observed_onsets
    expected = evidence.expected_onsets
    has_too_few = max(observed, 0.0) < limits.observed_share * expected - _ROUNDING_TOLERANCE
    is_quiet = has_too_few or not evidence.has_any_onset
    is_silent = is_quiet and expected >= limits.expected_onsets  # too quiet for chance

    if not evidence.diagnoses.can_teach(spec):  # too few of the diagnoses have a time
        if evidence.diagnoses.is_clearly_short(spec) or is_silent:
            return OutcomeFeedVerdict(hold_reason=evidence.diagnoses.advice(spec))
        return OutcomeFeedVerdict()

    late_count = sum(evidence.late_flags)
    recent_count = len(evidence.late_flags)
    if late_count >= max(_MIN_LATE_ONSETS, limits.late_share * recent_count):
        reason = (
            f"The outcome feed is late: {late_count} of the last {recent_count} onsets of {name} came after "
            f"the label lag of {format_duration(outcome.label_lag)}. Raise label_lag, or speed up the feed."
        )
        return OutcomeFeedVerdict(hold_reason=reason)
    if is_silent:
        preferred = outcome.preferred_labels.get(outcome.source_name)
        *others, last = preferred.needs if preferred else outcome.names
        what_to_send = f"{', '.join(others)} and {last} are being sent, with their times"
        if not others:
            what_to_send = f"{last} is being sent, with its time"
        onsets = phrase_count(round(observed), f"onset of {name} is", f"onsets of {name} are")
        reason = (
            f"The outcome feed is silent: {onsets} recorded where {expected:.0f} "
            f"were expected. Check that {what_to_send}."
        )
        return OutcomeFeedVerdict(hold_reason=reason)
    return OutcomeFeedVerdict(is_trusted=not is_quiet)


def _gather_evidence(
    connection: Connection,
    stored: StoredModel,
    name: str,
    intervals: Sequence[int],
    pending: Mapping[int, PendingLessonTotals],
    diagnoses: DiagnosisCounts,
) -> OutcomeFeedEvidence:
    """Count one outcome's onsets, given the numbers of its `intervals` and the `pending` totals of each."""
    model = stored.model
    first_interval = intervals[0]
    totals = pending.get(first_interval, PendingLessonTotals(0, 0.0, 0.0))
    # One onset is a positive in every slice (time step) whose first interval covers it.
    lessons_per_onset = model.intervals[first_interval].slices_per_onset
    # Late onsets from before a person last released or discarded lessons have been dealt with. Those that a
    # change of source found in earlier slices were not late.
    decided_id = holds.last_decided_lesson_id(connection, stored.id, name)
    late_flags = lessons.load_late_onset_flags(
        connection, stored.id, first_interval, decided_id, _RECENT_ONSETS, since=stored.labels.changed_at
    )
    # This asks each interval for one onset of any age. The list is empty if there is none.
    has_any_onset = any(lessons.load_late_onset_flags(connection, stored.id, number, 0, 1) for number in intervals)
    return OutcomeFeedEvidence(
        observed_onsets=diagnoses.onset_weight * totals.positives / lessons_per_onset,
        expected_onsets=totals.expected / lessons_per_onset,
        has_any_onset=has_any_onset,
        late_flags=late_flags,
        diagnoses=diagnoses,
    )
