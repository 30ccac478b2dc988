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

from wardcast.arrays import Floats, Ints, Mask, compiled, kernel
from wardcast.features.readings import group_by_variable
from wardcast.features.series.summaries import SeriesRule, summarise_runs
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE, join_facts
from wardcast.records.times import ALWAYS

_KEPT_MOMENTS = 3
"""At how many different moments of a period the readings stay as they are."""
_OPEN_PERIODS = 5
"""How many periods out of order a reading may come, and still join a summary without the store being read."""


class ReadingSummariser:
    """Summarises the facts of one model. `fact_names` is in the order of the variables' numbers."""

    def __init__(self, fact_names: Sequence[str], rules: Mapping[str, SeriesRule]) -> None:
        self._periods = np.array([rules[name].period if name in rules else np.nan for name in fact_names], float)
        self._variables_by_summary = {
            summary: np.array([name in rules and rules[name].summary == summary for name in fact_names])
            for summary in {rule.summary for rule in rules.values()}
        }

    def summarise(self, facts: Floats) -> Floats:
        """Return the facts, with one summary in place of each period's surplus."""
        if not _has_crowded_period(facts, self._periods, float(ALWAYS)):
            return facts
        return self._summarise_crowded(facts, self._find_period_keys(facts))[0]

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

    def may_displace_readings(self, facts: Floats, known_from: int) -> bool:
        """Return whether readings known from some time on could push one of the facts' own into a surplus."""
        return _has_later_reading(facts, self._periods, known_from)

    def apply_changes(
        self, facts: Floats, open_readings: Floats, added: Floats, removed: Floats
    ) -> tuple[Floats, Floats] | None:
        """Return summarised facts after some readings are added and removed, and the new `open_readings`.

        `open_readings` are all the readings of the latest periods that have a summary, which is worked out again when
        one changes. The result is None if an older summary must change, since its readings are no longer at hand.
        """
        changed = join_facts(added, removed)
        changed_keys = np.sort(self._find_period_keys(changed))
        open_keys = self._find_period_keys(open_readings)
        fact_keys = self._find_period_keys(facts)
        is_touched = _is_among(fact_keys, changed_keys)
        touched_and_closed = facts.compress(is_touched & ~_is_among(fact_keys, np.sort(open_keys)), axis=0)
        if len(touched_and_closed) > _KEPT_MOMENTS:
            surplus_rows, _ = self._find_surplus(touched_and_closed, self._find_period_keys(touched_and_closed))
            if len(surplus_rows):
                return None

        is_reopened = _is_among(open_keys, changed_keys)
        readings = np.concatenate([touched_and_closed, open_readings.compress(is_reopened, axis=0), added])
        others = facts.compress(~is_touched, axis=0)
        if len(removed):
            has_period = ~np.isnan(self._find_period_keys(removed))
            readings = _remove_rows(readings, removed[has_period])
            removed = removed[~has_period]
        keys = self._find_period_keys(readings)
        summarised, surplus_keys = self._summarise_crowded(readings, keys)
        new_facts = _remove_rows(np.concatenate([others, summarised]), removed)

        candidates = np.concatenate([open_readings, readings])
        has_summary = np.concatenate([~is_reopened, _is_among(keys, surplus_keys)])
        _keep_recent(candidates, self._periods, changed, has_summary)
        return new_facts, candidates.compress(has_summary, axis=0)

    def _find_period_keys(self, facts: Floats) -> Floats:
        """Return a number that the facts of one variable in one period share, or NaN if it is never summarised."""
        keys = np.empty(len(facts))
        _fill_period_keys(facts, self._periods, keys)
        return keys

    def _find_surplus(self, facts: Floats, keys: Floats) -> tuple[Ints, Ints]:
        """Return the rows that came after the first few of their period, and where among them each summary starts."""
        order = np.lexsort((facts[:, EFFECTIVE], facts[:, KNOWN], keys))
        rows = np.empty(len(facts), np.int64)
        starts = np.empty(len(facts), np.int64)
        row_count, summary_count = _fill_surplus(facts, keys, self._periods, order, rows, starts)
        return rows[:row_count], starts[:summary_count]

    def _summarise_crowded(self, facts: Floats, keys: Floats) -> tuple[Floats, Floats]:
        """Return what `summarise` does, and in order the keys of the periods that have a summary."""
        surplus_rows, starts = self._find_surplus(facts, keys)
        if not len(surplus_rows):
            return facts, keys[:0]
        surplus = facts.take(surplus_rows, axis=0)
        summaries = surplus.take(starts, axis=0)
        variables = summaries[:, VARIABLE].astype(np.intp)
        for summary, is_summarised_so in self._variables_by_summary.items():
            is_wanted = is_summarised_so.take(variables)
            if is_wanted.any():
                np.copyto(summaries[:, VALUE], summarise_runs(surplus[:, VALUE], starts, summary), where=is_wanted)
        periods = self._periods.take(variables)
        summaries[:, EFFECTIVE] = np.maximum.reduceat(surplus[:, EFFECTIVE], starts)
        summaries[:, KNOWN] = np.ceil(summaries[:, KNOWN] / periods) * periods
        is_kept = np.ones(len(facts), np.bool_)
        is_kept[surplus_rows] = False
        return np.concatenate([facts.compress(is_kept, axis=0), summaries]), keys.take(surplus_rows.take(starts))


@kernel
def _fill_period_keys(facts: Floats, periods: Floats, keys: Floats) -> None:
    for row in range(len(facts)):
        variable = facts[row, VARIABLE]
        keys[row] = np.ceil(facts[row, EFFECTIVE] / periods[int(variable)]) * len(periods) + variable


@kernel
def _fill_surplus(
    facts: Floats, keys: Floats, periods: Floats, order: Ints, rows: Ints, starts: Ints
) -> tuple[int, int]:
    """Fill the two arrays that `_find_surplus` returns, and return their lengths.

    `order` sorts the facts by key, then by known time, and then by effective time.
    """
    row_count = summary_count = moment_count = 0
    previous = -1
    for row in order:
        period = periods[int(facts[row, VARIABLE])]
        known = facts[row, KNOWN]
        is_same_period = previous >= 0 and keys[row] == keys[previous]
        if not is_same_period or np.ceil(known / period) != np.ceil(facts[previous, KNOWN] / period):
            moment_count = 1
        elif known != facts[previous, KNOWN] or facts[row, EFFECTIVE] != facts[previous, EFFECTIVE]:
            moment_count += 1
            if moment_count == _KEPT_MOMENTS + 1:
                starts[summary_count] = row_count
                summary_count += 1
        if moment_count > _KEPT_MOMENTS:
            rows[row_count] = row
            row_count += 1
        previous = row
    return row_count, summary_count


@kernel
def _keep_recent(readings: Floats, periods: Floats, changed: Floats, is_kept: Mask) -> None:
    """Clear `is_kept` for the readings whose period is near neither the newest reading nor the latest change."""
    newest = latest_change = -np.inf
    for row in range(len(readings)):
        newest = max(newest, readings[row, EFFECTIVE])
    for row in range(len(changed)):
        latest_change = max(latest_change, changed[row, EFFECTIVE])
    for row in range(len(readings)):
        period = periods[int(readings[row, VARIABLE])]
        period_number = np.ceil(readings[row, EFFECTIVE] / period)
        is_near_newest = abs(period_number - np.ceil(newest / period)) <= _OPEN_PERIODS
        is_near_change = abs(period_number - np.ceil(latest_change / period)) <= _OPEN_PERIODS
        is_kept[row] &= is_near_newest or is_near_change


@kernel
def _has_later_reading(facts: Floats, periods: Floats, time: int) -> bool:
    """Return whether a reading became known after a time, and not at its period's end as a summary does."""
    for row in range(len(facts)):
        if facts[row, KNOWN] > time and facts[row, KNOWN] % periods[int(facts[row, VARIABLE])] > 0:
            return True
    return False


def _is_among(keys: Floats, sorted_keys: Floats) -> Mask:
    """Return whether each key is among some others. NaN never is."""
    if not len(sorted_keys):
        return np.zeros(len(keys), np.bool_)
    is_among: Mask = sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") == keys
    return is_among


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


def _remove_rows(facts: Floats, removed: Floats) -> Floats:
    """Return the facts less one copy of each row in `removed`."""
    for removed_row in removed:
        first_match = np.flatnonzero((facts == removed_row).all(axis=1))[0]
        facts = np.delete(facts, first_match, axis=0)
    return facts
