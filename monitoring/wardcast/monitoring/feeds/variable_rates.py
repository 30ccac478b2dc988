"""Compares how often each variable's results have arrived in the last day with how often they usually do.

This is for people to read, and changes no risk. The updater's check for *outages*, which does, needs more evidence, and
what it finds comes first here. An hour is named by its number since 1970, on the model's clock.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from statistics import median

import numpy as np
from msgspec import Struct
from sqlalchemy import Connection

from wardcast.records.times import HOUR, format_instant
from wardcast.spec.display import name_variable
from wardcast.spec.schema import FeedMonitoringSpec
from wardcast.store.feeds import arrivals, outages
from wardcast.store.registry.models import StoredModel

_DAY_HOURS = 24
_MIN_USUAL_DAYS = 2
_MAX_USUAL_DAYS = 7
_LOW_SHARE = 0.5
_LEEWAY_HOURS = 2
"""By how much a daily round may come early."""

HourlyCounts = Mapping[int, int]


class FeedState(StrEnum):
    """How a variable's results are arriving, from the worst state to the least troubling."""

    SILENT = "silent"  # these two are outages
    SHIFTED = "shifted"
    REFUSED = "refused"  # it is sent, but none was taken in the last day
    MISSING = "missing"  # it has never come, and no risk is given without it
    OVERDUE = "overdue"  # none has come in hours that have had many on each earlier day
    LOW = "low"  # under half as many as in a usual day
    ARRIVING = "arriving"
    QUIET = "quiet"  # none in the last day, which is not known to be unusual
    NEVER = "never"

    @property
    def rank(self) -> int:
        """Its place, where the worst is 0."""
        return list(FeedState).index(self)


class VariableRate(Struct):
    """One variable's recent results, against its usual ones."""

    variable: str
    display: str
    state: FeedState
    since: str | None  # when an outage began
    latest: str | None  # the start of the last hour that had a result
    last_day: int
    usual_day: float | None  # the median of up to seven earlier days, once there are two
    hours: list[int]  # the last 24, oldest first. The last is not over


def measure_site_rates(
    connection: Connection, clocks: Sequence[tuple[StoredModel, int]], refused_variables: Collection[str]
) -> list[VariableRate]:
    """Return the rate of each Observation variable of some models, each given with its time. Troubled ones are first.

    A variable that several models read is given once: as the model that is worst off, or has counted most, sees it.
    """
    rates = [rate for stored, now in clocks for rate in _measure_rates(connection, stored, now, refused_variables)]
    rate_by_variable: dict[str, VariableRate] = {}
    for rate in sorted(rates, key=lambda rate: (rate.state.rank, -rate.last_day)):
        rate_by_variable.setdefault(rate.variable, rate)
    return sorted(rate_by_variable.values(), key=lambda rate: (rate.state.rank, -rate.last_day, rate.display))


def _measure_rates(
    connection: Connection, stored: StoredModel, now: int, refused_variables: Collection[str]
) -> list[VariableRate]:
    spec = stored.model.spec
    counts_by_variable = arrivals.load(connection, spec.name)
    latest_hours = _find_latest_measured_hours(connection, stored)
    latest_hours |= {variable: max(counts) for variable, counts in counts_by_variable.items()}
    this_hour = max([now // HOUR, *latest_hours.values()])  # the model's clock may trail what has arrived
    faults = [entry.outage for entry in outages.list_faults(connection, stored.id)]
    open_outages = {outage.variable: outage for outage in faults if outage.is_open}
    accepted_hours = {outage.variable: outage.raised // HOUR for outage in faults if outage.accepted}
    missing_variables = _find_missing_variables(stored, latest_hours.keys())

    rates = []
    for name, variable in spec.variables.items():
        if variable.resource != "Observation":
            continue
        counts = counts_by_variable.get(name, {})
        hours = [counts.get(hour, 0) for hour in range(this_hour - _DAY_HOURS + 1, this_hour + 1)]
        outage = open_outages.get(name)
        # Once a person has accepted an outage as the new normal, the days before it are no guide.
        accepted_hour = accepted_hours.get(name)
        baseline = {hour: count for hour, count in counts.items() if accepted_hour is None or hour > accepted_hour}
        if outage:
            state = FeedState(outage.kind)
        elif name in refused_variables and not any(hours):
            state = FeedState.REFUSED
        elif name in missing_variables:
            state = FeedState.MISSING
        elif name not in latest_hours:
            state = FeedState.NEVER
        else:
            shortfall = find_shortfall(baseline, this_hour, spec.monitoring.feeds)
            state = FeedState.ARRIVING if any(hours) else FeedState.QUIET
            if shortfall and name not in spec.monitoring.feeds.ignore:
                state = shortfall
        rate = VariableRate(
            variable=name,
            display=name_variable(spec, name),
            state=state,
            since=format_instant(outage.since) if outage else None,
            latest=format_instant(latest_hours[name] * HOUR) if name in latest_hours else None,
            last_day=sum(hours),
            usual_day=find_usual_day(baseline, this_hour),
            hours=hours,
        )
        rates.append(rate)
    return rates


def _find_latest_measured_hours(connection: Connection, stored: StoredModel) -> dict[str, int]:
    """Return each variable's last hour with a value in the slices, which also shows what a replay brought."""
    latest_hours = {}
    watched_variables = stored.model.layout.watched_variables
    for hour, counts in sorted(outages.load_hourly_counts(connection, stored.id).items()):
        for index in np.flatnonzero(counts.states.sum(axis=1)):
            latest_hours[watched_variables[index]] = hour
    return latest_hours


def _find_missing_variables(stored: StoredModel, seen_variables: Collection[str]) -> set[str]:
    """Return the alternatives of each requirement that none has ever met, once some other variable has come."""
    spec = stored.model.spec
    missing_variables: set[str] = set()
    for requirement in spec.requires if seen_variables else ():
        alternatives = [spec.variables.get(name) for name in requirement.any_of]
        are_all_counted = all(variable and variable.resource == "Observation" for variable in alternatives)
        if are_all_counted and set(requirement.any_of).isdisjoint(seen_variables):
            missing_variables.update(requirement.any_of)
    return missing_variables


def find_usual_day(counts: HourlyCounts, this_hour: int) -> float | None:
    """Return the median count of the whole days before the last one, or None if that is 0 or there are under two.

    For a variable that stopped before the last day, they are the days before it stopped.
    """
    if not counts:
        return None
    stop_hour = min(this_hour - _DAY_HOURS, max(counts)) + 1
    totals = _sum_on_earlier_days(counts, range(stop_hour, stop_hour + _DAY_HOURS))
    return (median(totals) or None) if totals else None


def find_shortfall(counts: HourlyCounts, this_hour: int, settings: FeedMonitoringSpec) -> FeedState | None:
    """Return `OVERDUE` or `LOW` if many fewer results have come than usual, and otherwise None."""
    if not counts:
        return None
    first_empty_hour = max(counts) + 1
    stop_hour = min(this_hour - settings.delay // HOUR, first_empty_hour + _DAY_HOURS)
    expected_in_gap = min(_sum_on_earlier_days(counts, range(first_empty_hour, stop_hour)), default=0)
    with_leeway = range(first_empty_hour - _LEEWAY_HOURS, stop_hour)
    lacking = min(_sum_on_earlier_days(counts, with_leeway), default=0) - _sum_over(counts, with_leeway)
    if min(expected_in_gap, lacking) >= settings.expected:
        return FeedState.OVERDUE

    usual_day = find_usual_day(counts, this_hour) or 0
    last_day = _sum_over(counts, range(this_hour - _DAY_HOURS + 1, this_hour + 1))
    is_low = last_day < _LOW_SHARE * usual_day and usual_day - last_day >= settings.expected
    return FeedState.LOW if is_low else None


def _sum_on_earlier_days(counts: HourlyCounts, hours: range) -> list[int]:
    """Return the total in the same hours of each earlier day that was counted, or nothing if there are too few."""
    day_count = min(_MAX_USUAL_DAYS, (hours.start - min(counts)) // _DAY_HOURS)
    if day_count < _MIN_USUAL_DAYS:
        return []
    shifts = range(_DAY_HOURS, _DAY_HOURS * day_count + 1, _DAY_HOURS)
    return [_sum_over(counts, range(hours.start - shift, hours.stop - shift)) for shift in shifts]


def _sum_over(counts: HourlyCounts, hours: range) -> int:
    return sum(counts.get(hour, 0) for hour in hours)
