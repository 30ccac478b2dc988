"""Keeps a broken outcome feed from teaching the model that nobody falls ill."""

import logging
from collections.abc import Sequence

from sqlalchemy import Connection

from wardcast.learning.undated_diagnoses import DiagnosisCounts
from wardcast.records.times import format_duration
from wardcast.store.learning import holds, lessons
from wardcast.store.registry.models import StoredModel

_RECENT_ONSETS = 20
_FEWEST_LATE = 3

log = logging.getLogger("wardcast")


def check_outcome_feeds(
    connection: Connection,
    stored: StoredModel,
    now: int,
    broken: lessons.TimeSpans,
    diagnosed: Sequence[DiagnosisCounts],
) -> list[int]:
    """Return the intervals whose pending lessons may be learned now, and hold those that need a person."""
    model, limits = stored.model, stored.model.spec.learning.hold
    held = {hold.outcome for hold in holds.list_active(connection, stored.id)}
    if held >= model.spec.outcomes.keys():
        return []
    pending, trusted = lessons.sum_pending(connection, stored.id, broken), []
    for number, (name, outcome) in enumerate(model.spec.outcomes.items()):
        if name in held:
            continue
        own = [i for i, interval in enumerate(model.intervals) if interval.outcome == number]
        sums = pending.get(own[0], lessons.PendingLessonTotals(0, 0.0, 0.0))
        # One onset is a positive in every slice whose first interval covers it.
        repeats = max(1.0, model.intervals[own[0]].until / model.layout.step)
        diagnoses = diagnosed[number]
        observed, expected = diagnoses.onset_weight * sums.positives / repeats, sums.expected / repeats
        judged = holds.last_decided_lesson_id(connection, stored.id, name)
        recent = lessons.load_late_onset_flags(connection, stored.id, own[0], judged, _RECENT_ONSETS)
        heard = any(lessons.load_late_onset_flags(connection, stored.id, i, 0, 1) for i in own)
        quiet = not heard or max(observed, 0.0) < limits.observed_share * expected - 1e-9

        reason = None
        if not diagnoses.can_teach(model.spec):
            if not (diagnoses.is_clearly_short(model.spec) or (quiet and expected >= limits.expected_onsets)):
                continue  # it may be chance, so the lessons only wait
            reason = diagnoses.advice(model.spec)
        elif sum(recent) >= max(_FEWEST_LATE, limits.late_share * len(recent)):
            reason = (
                f"The outcome feed is late: {sum(recent)} of the last {len(recent)} onsets of {name} came after "
                f"the label lag of {format_duration(outcome.label_lag)}. Raise label_lag, or speed up the feed."
            )
        elif quiet and expected >= limits.expected_onsets:
            reason = (
                f"The outcome feed is silent: {observed:.0f} onsets of {name} are recorded where {expected:.0f} "
                f"were expected. Check that {' and '.join(outcome.variables)} is being sent, with its time."
            )
        if reason:
            holds.add(connection, stored.id, holds.LessonHold(name, reason, now))
            log.warning("%s Its lessons are held: see `wardcast lessons --help`.", reason)
        elif not quiet:
            trusted += own
    return trusted
