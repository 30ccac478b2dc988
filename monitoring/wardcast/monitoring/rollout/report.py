"""Builds the report on a rollout: episodes, alerts, answers and outcomes by unit and period, and the alerts' effect.

A *period* runs from one step of the schedule to the next. Episodes count under the unit and period in which they
entered, and as the schedule says, even where a person overrode it: that is *intention to treat*. The fields of these
classes are the keys of the report's JSON, and its times are in ISO 8601.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from sqlalchemy import Connection

from wardcast.errors import WardcastError, suggest_choice
from wardcast.evaluation.stepped_wedge import (
    CONFIDENCE_LEVEL,
    EntryPhase,
    SteppedWedge,
    SteppedWedgeEffect,
    estimate_effect,
)
from wardcast.monitoring.rollout.cohort import PARTLY_DELETED, FollowedEpisode, RolloutCohort, load_cohort
from wardcast.records.times import DAY, MINUTE, NEVER, format_duration, format_instant
from wardcast.spec.display import name_outcome
from wardcast.store.alerting.rollouts import Rollout
from wardcast.store.learning import holds
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel

SHORTEST_DEFAULT_FOLLOW_UP = 7 * DAY
_REASON_BY_PHASE = {
    EntryPhase.SPANS_START: "have a follow-up that runs past their unit's start",
    EntryPhase.TRANSITION: "entered during their unit's transition",
}


@dataclass(frozen=True)
class RolloutCounts:
    """What happened within the follow-up of some episodes: those of one unit and period, or a total."""

    unit: str | None  # None for all units
    period: int | None  # from 1; None for all periods
    alerts_on: bool  # by the schedule
    episodes: int
    episodes_alerted: int  # with an alert of either kind
    alerts: int
    silent_alerts: int
    answered: int  # alerts, which the next three divide by their first answer
    acknowledged: int
    snoozed: int
    dismissed: int
    median_minutes_to_answer: float | None
    outcomes: int
    deaths: int | None  # None if the model reads no deaths, or they are its outcome


@dataclass(frozen=True)
class RolloutEffect:
    """The risk of one outcome with alerts over that without."""

    outcome: str
    risk_ratio: float | None  # allowing for unit and calendar time; None if there is a `refusal`
    interval: tuple[float, float] | None
    refusal: str | None
    confounded_crude_ratio: float | None  # simply after over before
    text: str


@dataclass(frozen=True)
class RolloutReport:
    """All that the report says."""

    model: str
    rollout: int
    outcome: str  # as a clinician says it
    as_of: str  # the model's clock
    follow_up: str
    transition: str | None
    randomised: bool
    design: str  # a sentence on how the order came about
    starts: dict[str, str]
    periods: list[str]  # when each began
    confidence_level: float
    effects: list[RolloutEffect]
    totals: list[RolloutCounts]  # before, and after
    by_unit: list[RolloutCounts]  # each unit before, and after
    by_unit_and_period: list[RolloutCounts]
    left_out: dict[str, int]  # episodes, by reason
    warnings: list[str]


def describe_order(rollout: Rollout) -> str:
    """Return a sentence or two on whether a rollout's order was randomised."""
    if not rollout.is_randomised:
        return (
            "The order was not randomised. If it follows how the units were faring, that may pass for an effect of "
            "alerts."
        )
    origin = "as the operator declared" if rollout.seed is None else f"with the seed {rollout.seed}"
    changes = f", but was then changed by hand for {', '.join(rollout.changed_units)}" if rollout.changed_units else ""
    return f"The order was randomised, {origin}{changes}."


def build_report(
    connection: Connection,
    stored: StoredModel,
    rollout: Rollout,
    *,
    outcome: str | None = None,
    follow_up: int | None = None,
    transition: int = 0,
) -> RolloutReport:
    """Return the report for one outcome, by default the first that has an alert. Durations are in ms.

    The default `follow_up` is a week, or the alert's horizon if that is longer.
    """
    spec = stored.model.spec
    choices = [name for name, outcome_spec in spec.outcomes.items() if outcome_spec.alert] or list(spec.outcomes)
    outcome = outcome or choices[0]
    if outcome not in choices:
        raise WardcastError(f'No outcome "{outcome[:100]}" has an alert. {suggest_choice(outcome, choices)}')
    if follow_up is None:
        _, horizon = stored.model.horizons[stored.model.alert_column(outcome)]
        follow_up = max(SHORTEST_DEFAULT_FOLLOW_UP, 0 if spec.outcomes[outcome].discharge else horizon)
    if follow_up <= 0:
        raise WardcastError("The follow-up must be longer than nothing. Give one such as 7d.")

    cohort = load_cohort(connection, stored, rollout, outcome, follow_up)
    units = sorted(rollout.starts, key=lambda unit: (rollout.starts[unit], unit))
    design = SteppedWedge(np.array([rollout.starts[unit] for unit in units], np.int64), follow_up, transition)
    unit_numbers = np.array([units.index(episode.unit) for episode in cohort.episodes], np.int64)
    entered = np.array([episode.entered for episode in cohort.episodes], np.int64)
    phases = list(map(EntryPhase, design.find_phases(unit_numbers, entered).tolist()))
    left_out = cohort.left_out + Counter(_REASON_BY_PHASE[phase] for phase in phases if phase in _REASON_BY_PHASE)
    counted = [episode for episode, phase in zip(cohort.episodes, phases, strict=True) if phase not in _REASON_BY_PHASE]

    clock = models.load_progress(connection, stored.id).clock
    period_starts = sorted(
        {rollout.began, *(start for start in rollout.starts.values() if start <= min(clock, rollout.ended))}
    )
    totals, by_unit, by_unit_and_period = _tabulate(rollout, units, period_starts, counted, cohort)

    outcome_name = name_outcome(spec, outcome)
    before, after = totals
    measures = [(outcome_name, [episode.has_outcome for episode in cohort.episodes], before.outcomes, after.outcomes)]
    if before.deaths is not None and after.deaths is not None:
        measures.append(("death", [episode.has_died for episode in cohort.episodes], before.deaths, after.deaths))
    effects = []
    for name, labels, count_before, count_after in measures:
        effect = estimate_effect(design, unit_numbers, entered, np.array(labels, np.bool_))
        has_crude_ratio = count_before and after.episodes
        crude_ratio = count_after / after.episodes / (count_before / before.episodes) if has_crude_ratio else None
        text = _describe_effect(name, format_duration(follow_up), effect)
        effects.append(RolloutEffect(name, effect.risk_ratio, effect.interval, effect.refusal, crude_ratio, text))

    warnings = _list_warnings(rollout, counted, left_out)
    if any(hold.outcome == outcome for hold in holds.list_active(connection, stored.id)):
        warnings.append(f"Learning of {outcome_name} is on hold, so its labels may be wrong. See `wardcast lessons`.")
    return RolloutReport(
        model=stored.model.name,
        rollout=rollout.number,
        outcome=outcome_name,
        as_of=format_instant(clock),
        follow_up=format_duration(follow_up),
        transition=format_duration(transition) if transition else None,
        randomised=rollout.is_randomised and not rollout.changed_units,
        design=describe_order(rollout),
        starts={unit: format_instant(rollout.starts[unit]) for unit in units},
        periods=list(map(format_instant, period_starts)),
        confidence_level=CONFIDENCE_LEVEL,
        effects=effects,
        totals=totals,
        by_unit=by_unit,
        by_unit_and_period=by_unit_and_period,
        left_out=dict(left_out),
        warnings=warnings,
    )


def _tabulate(
    rollout: Rollout,
    units: Sequence[str],
    period_starts: Sequence[int],
    episodes: Sequence[FollowedEpisode],
    cohort: RolloutCohort,
) -> tuple[list[RolloutCounts], list[RolloutCounts], list[RolloutCounts]]:
    """Return the counts before and after: in all, for each unit, and for each unit and period."""
    groups = defaultdict[tuple[str | None, int | None, bool], list[FollowedEpisode]](list)
    for episode in episodes:
        is_on = episode.entered >= rollout.starts[episode.unit]
        period = bisect_right(period_starts, episode.entered)
        for key in ((None, None, is_on), (episode.unit, None, is_on), (episode.unit, period, is_on)):
            groups[key].append(episode)

    def count(unit: str | None, period: int | None, is_on: bool) -> RolloutCounts:
        group = groups[unit, period, is_on]
        answers = [answer for episode in group for answer in episode.answers]
        kinds = Counter(answer.kind for answer in answers)
        return RolloutCounts(
            unit=unit,
            period=period,
            alerts_on=is_on,
            episodes=len(group),
            episodes_alerted=sum(bool(episode.alert_count or episode.silent_count) for episode in group),
            alerts=sum(episode.alert_count for episode in group),
            silent_alerts=sum(episode.silent_count for episode in group),
            answered=len(answers),
            acknowledged=kinds["acknowledged"],
            snoozed=kinds["snoozed"],
            dismissed=kinds["dismissed"],
            median_minutes_to_answer=round(median(answer.delay for answer in answers) / MINUTE, 1) if answers else None,
            outcomes=sum(episode.has_outcome for episode in group),
            deaths=sum(episode.has_died for episode in group) if cohort.has_deaths else None,
        )

    return (
        [count(None, None, is_on) for is_on in (False, True)],
        [count(unit, None, is_on) for unit in units for is_on in (False, True)],
        [
            count(unit, period, since >= rollout.starts[unit])
            for unit in units
            for period, since in enumerate(period_starts, start=1)
        ],
    )


def _describe_effect(outcome: str, follow_up: str, effect: SteppedWedgeEffect) -> str:
    if effect.interval is None:
        return f"No effect on {outcome} can be given. {effect.refusal}"
    low, high = effect.interval
    if high < 1:
        verdict = "That is lower, by more than chance explains."
    elif low > 1:
        verdict = "That is higher, by more than chance explains."
    else:
        verdict = "The data fits a lower risk, a higher one, or no change."
    return (
        f"With alerts, the risk of {outcome} within {follow_up} was {effect.risk_ratio:.2f} times that without "
        f"({CONFIDENCE_LEVEL:.0%} interval {low:.2f} to {high:.2f}), allowing for unit and calendar time. {verdict}"
    )


def _list_warnings(rollout: Rollout, episodes: Sequence[FollowedEpisode], left_out: Counter[str]) -> list[str]:
    """Return a sentence for each thing that a reader must know before trusting the figures."""
    warnings = []
    if rollout.ended == NEVER:
        warnings.append(
            "The rollout is still running. The interval holds for one look, at a time chosen beforehand, and not for "
            "stopping once it looks good."
        )
    for switch in rollout.manual_switches:
        warnings.append(
            f"Alerts were turned {'on' if switch.is_on else 'off'} by hand{f' in {switch.unit}' if switch.unit else ''}"
            f" at {format_instant(switch.time)}. Episodes still count as the schedule says, which can dilute an effect."
        )
    before = [episode for episode in episodes if episode.entered < rollout.starts[episode.unit]]
    if crossed_count := sum(bool(episode.alert_count) for episode in before):
        warnings.append(
            f"{crossed_count:,} of the {len(before):,} episodes that count as without alerts got one, as after a "
            "transfer. That can dilute an effect."
        )
    if undated_count := sum(episode.is_undated for episode in episodes):
        warnings.append(f"Outcomes that have no time of onset, and count as within the follow-up: {undated_count:,}.")
    if lost_count := sum(episode.is_lost for episode in episodes):
        warnings.append(f"Episodes whose data stopped with no discharge, and count as no outcome: {lost_count:,}.")
    if left_out[PARTLY_DELETED]:
        warnings.append("Retention has deleted the rollout's earliest episodes. Lengthen it, to keep the rest.")
    empty_units = sorted(rollout.starts.keys() - {episode.unit for episode in episodes})
    if episodes and empty_units:
        warnings.append(f"No episode counts in {', '.join(empty_units)}. Check that the feed spells each name so.")
    return warnings
