"""Summarises a dense series whose readings come one to an event, such as a heart rate every second.

In each period, usually a minute, a variable's first three readings stay as they are. So charting by hand is untouched,
and a monitor's new value counts at once. The *surplus* after those becomes one summary, which is known only at the
period's end. Nothing that a time step has seen can thus change afterwards, and the result depends on the set of
readings alone.

`facts` has a row for each of a patient's values: its variable, the value, when it was true (*effective*) and when it
became *known*. Readings that became known in different periods, as in a late upload, are summarised apart.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, compiled
from wardcast.features.readings import group_by_variable
from wardcast.features.series.summaries import SeriesRule, find_run_starts, summarise_runs
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.records.times import ALWAYS

_KEPT_MOMENTS = 3
"""At how many different moments of a period the readings stay as they are."""
_OPEN_PERIODS = 5
"""How many periods out of order a reading may come, and still join a summary without the store being read."""


class ReadingSummariser:
    """Summarises the facts of one model. `fact_names` is in the order of the variables' numbers."""

    def __init__(self, fact_names: Sequence[str], rules: Mapping[str, SeriesRule]) -> None:
        self._rules = {number: rules[name] for number, name in enumerate(fact_names) if name in rules}
        self._periods = np.array([rules[name].period if name in rules else np.nan for name in fact_names], float)
        self._longest_period = max((rule.period for rule in rules.values()), default=0)

    def summarise(self, facts: Floats) -> Floats:
        """Return the facts, with one summary in place of each period's surplus."""
        if not _has_crowded_period(facts, self._periods, float(ALWAYS)):
            return facts
        surplus_rows = self._find_surplus(facts)
        surplus = facts[surplus_rows]
        summaries = [
            _summarise_surplus(surplus[surplus[:, VARIABLE] == number], self._rules[int(number)])
            for number in np.unique(surplus[:, VARIABLE])
        ]
        return np.concatenate([np.delete(facts, surplus_rows, axis=0), *summaries])

    def summarise_patients(self, facts: Floats, offsets: Ints) -> tuple[Floats, Ints]:
        """Summarise each patient's facts, which are the rows between two `offsets`. Return new facts and offsets."""
        facts = np.ascontiguousarray(facts, np.float64)
        is_crowded = np.empty(len(offsets) - 1, np.bool_)
        _find_crowded_patients(facts, offsets, self._periods, is_crowded)
        if not is_crowded.any():
            return facts, offsets
        counts = np.diff(offsets)
        parts = []
        copied_until = offsets[0]
        for patient in np.flatnonzero(is_crowded).tolist():
            summarised = self.summarise(facts[offsets[patient] : offsets[patient + 1]])
            parts += [facts[copied_until : offsets[patient]], summarised]
            counts[patient] = len(summarised)
            copied_until = offsets[patient + 1]
        return np.concatenate([*parts, facts[copied_until : offsets[-1]]]), np.append(0, counts.cumsum())

    def append_if_sparse(self, facts: Floats, added: Floats, changed_from: float) -> Floats | None:
        """Return the facts with some added, or None if a period from the time `changed_from` on may have a surplus."""
        joined = np.concatenate((facts, added))
        return None if _has_crowded_period(joined, self._periods, changed_from) else joined

    def apply_changes(
        self, facts: Floats, open_readings: Floats, added: Floats, removed: Floats
    ) -> tuple[Floats, Floats] | None:
        """Return summarised facts after some readings are added and removed, and the new `open_readings`.

        `open_readings` are all the readings of the latest periods that have a summary, which is worked out again when
        one changes. The result is None if an older summary must change, since its readings are no longer at hand.
        """
        changed = np.concatenate([added, removed]) if len(removed) else added
        changed_from = changed[:, EFFECTIVE].min(initial=np.inf)
        joined = self.append_if_sparse(facts, added, changed_from)
        if joined is not None:
            return _remove_rows(joined, removed), open_readings

        near_rows = np.flatnonzero(facts[:, EFFECTIVE] >= changed_from - self._longest_period)
        changed_keys = self._find_period_keys(changed)
        open_keys = self._find_period_keys(open_readings)
        touched_rows = near_rows[np.isin(self._find_period_keys(facts[near_rows]), changed_keys)]
        touched = facts[touched_rows]
        touched_and_closed = touched[~np.isin(self._find_period_keys(touched), open_keys)]
        if len(self._find_surplus(touched_and_closed)):
            return None

        is_reopened = np.isin(open_keys, changed_keys)
        readings = np.concatenate([touched_and_closed, open_readings[is_reopened], added])
        others = np.delete(facts, touched_rows, axis=0)
        has_period = ~np.isnan(self._find_period_keys(removed))
        readings = _remove_rows(readings, removed[has_period])
        new_facts = _remove_rows(np.concatenate([others, self.summarise(readings)]), removed[~has_period])
        return new_facts, self._keep_open(np.concatenate([open_readings[~is_reopened], readings]), changed)

    def _find_periods(self, facts: Floats) -> Floats:
        """Return the length of each fact's period, or NaN if its variable is never summarised."""
        return self._periods.take(facts[:, VARIABLE].astype(np.intp))

    def _find_period_keys(self, facts: Floats) -> Floats:
        """Return a number that the facts of one variable in one period share, or NaN if it is never summarised."""
        keys: Floats = np.ceil(facts[:, EFFECTIVE] / self._find_periods(facts)) * len(self._periods)
        return keys + facts[:, VARIABLE]

    def _find_surplus(self, facts: Floats) -> Ints:
        """Return the rows that came after the first few of their period, with each period's together."""
        if not len(facts):
            return np.empty(0, np.int64)
        keys = self._find_period_keys(facts)
        rows = np.lexsort((facts[:, EFFECTIVE], facts[:, KNOWN], keys))
        ordered = facts[rows]
        known_periods = np.ceil(ordered[:, KNOWN] / self._find_periods(ordered))
        group_starts = find_run_starts(keys[rows], known_periods)
        starts_moment = np.zeros(len(rows), np.int64)
        starts_moment[find_run_starts(keys[rows], ordered[:, KNOWN], ordered[:, EFFECTIVE])] = 1
        moment_numbers = starts_moment.cumsum()
        first_moments = np.repeat(moment_numbers[group_starts], np.diff(group_starts, append=len(rows)))
        return rows.compress(moment_numbers - first_moments >= _KEPT_MOMENTS)

    def _keep_open(self, readings: Floats, changed: Floats) -> Floats:
        """Return the readings of the periods with a summary that are near the newest, or near the latest change."""
        periods = self._find_periods(readings)
        period_numbers = np.ceil(readings[:, EFFECTIVE] / periods)

        def is_near(time: float) -> Mask:
            near: Mask = np.abs(period_numbers - np.ceil(time / periods)) <= _OPEN_PERIODS
            return near

        newest = readings[:, EFFECTIVE].max(initial=-np.inf)
        recent = readings[is_near(newest) | is_near(changed[:, EFFECTIVE].max())]
        keys = self._find_period_keys(recent)
        return recent[np.isin(keys, keys[self._find_surplus(recent)])]


@compiled
def _has_crowded_period(facts: Floats, periods: Floats, since: float) -> bool:
    """Return whether a period from the time `since` on has enough readings for a surplus.

    This is far quicker than finding the surplus. `periods` has each variable's length of period, or NaN.
    """
    readings = np.empty((len(facts), 4))
    offsets = np.empty(len(periods) + 2, np.int64)
    group_by_variable(facts, periods, since, readings, offsets)
    for last in range(_KEPT_MOMENTS, offsets[len(periods)]):
        first = last - _KEPT_MOMENTS
        if readings[first, VARIABLE] == readings[last, VARIABLE]:
            period = periods[int(readings[last, VARIABLE])]
            if np.ceil(readings[first, EFFECTIVE] / period) == np.ceil(readings[last, EFFECTIVE] / period):
                return True
    return False


@compiled
def _find_crowded_patients(facts: Floats, offsets: Ints, periods: Floats, is_crowded: Mask) -> None:
    for patient in range(len(is_crowded)):
        patient_facts = facts[offsets[patient] : offsets[patient + 1]]
        is_crowded[patient] = _has_crowded_period(patient_facts, periods, float(ALWAYS))


def _summarise_surplus(surplus: Floats, rule: SeriesRule) -> Floats:
    """Return a fact for each period of one variable's surplus, which is in the order of `_find_surplus`."""
    known_at = np.ceil(surplus[:, KNOWN] / rule.period) * rule.period
    starts = find_run_starts(np.ceil(surplus[:, EFFECTIVE] / rule.period), known_at)
    summaries = surplus[starts]
    summaries[:, VALUE] = summarise_runs(surplus[:, VALUE], starts, rule.summary)
    summaries[:, EFFECTIVE] = np.maximum.reduceat(surplus[:, EFFECTIVE], starts)
    summaries[:, KNOWN] = known_at[starts]
    return summaries


def _remove_rows(facts: Floats, removed: Floats) -> Floats:
    """Return the facts less one copy of each row in `removed`."""
    for removed_row in removed:
        first_match = np.flatnonzero((facts == removed_row).all(axis=1))[0]
        facts = np.delete(facts, first_match, axis=0)
    return facts
