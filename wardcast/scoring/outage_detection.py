"""Detects a variable whose feed has gone silent or shifted across the ward. It needs no outcome labels.

The updater counts what was measured in each hour's slices, and passes the counts to `detect_outages`. Each variable
is compared with its own last week:

- It is *silent* if a tenth or less of the expected values have come, for five hours or more.
- It is *shifted* if its recent states are far from their usual distribution, as after a change of unit.

Both tests need many patients to be affected, so that a few unusual ones raise no alarm. An hour is named by its number
since 1970. `wardcast.features.outages` defines the result, and `docs/operating/drift.md` says what operators see.

A *slice* is one time step of one patient, and a *state* is the bin that a value falls in. The *baseline* is the kept
hours without the last day.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple
from zlib import crc32

import numpy as np

from wardcast.arrays import MAX_STATES, Floats, Ints, Mask
from wardcast.features.outages import Outage, OutageKind
from wardcast.records.times import HOUR
from wardcast.scoring.slice_batch import SliceBatch
from wardcast.versions.model import Model

MAX_SILENCE_HOURS = 48
"""Hours over which the values that were expected and never came are added up."""
_BASELINE_DAYS = 7
HOURS_KEPT = MAX_SILENCE_HOURS + 24 * _BASELINE_DAYS
_MIN_BASELINE_DAYS = 3
_LEEWAY_HOURS = 2
"""Hours by which a daily round may move, as it does at a change of the clocks."""

_SILENT_SHARE = 0.1
"""A feed is silent when no more than this share of the expected values comes."""
_MIN_SILENT_PATIENTS = 8
"""How many patients must normally be measured in the hours of a silence."""
_RECOVERED_SHARE = 0.5
_MIN_RECOVERED_VALUES = 5
"""A silence is over when this many values have come, and `_RECOVERED_SHARE` of the usual number."""

_SHIFTED_DISTANCE = 0.6
_RECOVERED_DISTANCE = 0.3
"""The total variation distances from the usual distribution of states at which a shift begins, and is over."""
_MIN_SHIFT_SAMPLE = 20
"""How many patients it takes to show a shift, and how many values to show that it is over."""
_WINDOW_HOURS = (3, 6, 12, 24)
"""The lengths of the recent windows in which a shift, or the end of an outage, is looked for."""

_HOURS_AGO = np.arange(HOURS_KEPT, 0, -1)
_PERIOD_WEIGHTS = np.array([_HOURS_AGO > 24, *(length >= _HOURS_AGO for length in _WINDOW_HOURS)], float)
"""Period x hour: 1 where a period holds an hour. The baseline, all but the last day, is first; then each window."""
_PERIOD_STARTS = _PERIOD_WEIGHTS.argmax(axis=1)

_PATIENT_BUCKETS = 63
"""Patients are hashed to the bits of an int64. The bits that are set give a floor on how many patients there were."""


class HourlyFeedCounts(NamedTuple):
    """What was measured in the slices that ended in one hour. The variables are the layout's `watched_variables`."""

    slices: int
    states: Ints  # variable x state: how many slices had a new value, by the state that it gave the variable's node
    patients: Ints  # for each variable, a bit set of the patients who were measured
    missed: int = 0  # slices that closed while Wardcast was not running, and for which nothing has come since

    def add(self, other: "HourlyFeedCounts") -> "HourlyFeedCounts":
        """Return the counts of these slices and of some others of the same hour."""
        return HourlyFeedCounts(
            self.slices + other.slices,
            self.states + other.states,
            self.patients | other.patients,
            self.missed + other.missed,
        )


def count_hourly_measurements(model: Model, slices: SliceBatch) -> dict[int, HourlyFeedCounts]:
    """Count what was measured in some slices, by the hour in which they end."""
    hours, slice_hours = np.unique(slices["time"] // HOUR, return_inverse=True)
    variable_count = len(model.layout.watched_variables)
    # These two, and the arrays that follow from them, have an entry for each measurement.
    slice_rows, variables = np.nonzero(np.unpackbits(slices["measured"], axis=1, count=variable_count))

    findings = slices["findings"].copy()
    for row, extras in slices.list_extras():
        if extras.unmasked_findings:
            findings[row] = np.frombuffer(extras.unmasked_findings, np.int8)
    nodes = model.layout.watched_nodes[variables]
    states = np.where(nodes < 0, 0, findings[slice_rows, nodes]).clip(0, MAX_STATES)
    shape = (len(hours), variable_count, max_state_count(model))
    cells = np.ravel_multi_index((slice_hours[slice_rows], variables, states), shape)
    state_counts = np.bincount(cells, minlength=prod(shape)).reshape(shape)

    id_bits = [1 << (crc32(patient_id.encode()) % _PATIENT_BUCKETS) for patient_id in slices.patient_ids]
    patients = np.zeros(len(hours) * variable_count, np.int64)
    np.bitwise_or.at(patients, cells // shape[2], np.array(id_bits, np.int64)[slices.patients[slice_rows]])

    was_missed = ~(slices["is_served"] | slices["measured"].any(axis=1))
    counts = map(
        HourlyFeedCounts,
        np.bincount(slice_hours).tolist(),
        state_counts,
        patients.reshape(shape[:2]),
        np.bincount(slice_hours[was_missed], minlength=len(hours)).tolist(),
    )
    return dict(zip(hours.tolist(), counts, strict=True))


def max_state_count(model: Model) -> int:
    """Return the most states that any observed node has, which is the width of `HourlyFeedCounts.states`."""
    return max(map(len, model.discretiser.states.values()))


def detect_outages(
    model: Model,
    counts_by_hour: Mapping[int, HourlyFeedCounts],
    hours: range,
    outages: Sequence[Outage],
    *,
    is_ward_empty: bool,
) -> list[Outage]:
    """Return the known `outages` as they are after some new `hours`, in the same order, and then any new ones.

    `counts_by_hour` also holds the week before `hours`. An hour with no patient has no entry.
    """
    last_seen_hour = max((hour for hour in counts_by_hour if hour < hours.start), default=hours.start - 1)
    detector = OutageDetector(model, counts_by_hour, last_seen_hour)
    updated = list(outages)
    for hour in sorted(hour for hour in counts_by_hour if hour in hours):
        if hour - 1 not in counts_by_hour:
            _apply_changes(updated, detector.close_outages_on_empty_ward(updated))
        _apply_changes(updated, detector.add_hour(hour, counts_by_hour[hour], updated))
    if is_ward_empty or hours.stop - 1 not in counts_by_hour:
        _apply_changes(updated, detector.close_outages_on_empty_ward(updated))
    return updated


def _apply_changes(outages: list[Outage], changes: Iterable[Outage]) -> None:
    """Put each change in the place of its variable's open outage or, if it has none, at the end of the list."""
    for change in list(changes):  # taken first, since `changes` may still be reading `outages`
        for index, outage in enumerate(outages):
            if outage.variable == change.variable and outage.is_open:
                outages[index] = change
                break
        else:
            outages.append(change)


class OutageDetector:
    """Holds the counts of the last `HOURS_KEPT` hours, and judges each new hour against them.

    Its arrays have a row for each hour, oldest first. An hour is *usable* for a variable if it shows what is normal.
    """

    def __init__(self, model: Model, counts_by_hour: Mapping[int, HourlyFeedCounts], last_hour: int) -> None:
        """Start from the counts up to and including `last_hour`. Later ones are passed over."""
        self._variables = model.layout.watched_variables
        self._settings = model.spec.monitoring.feeds
        self._is_judged = np.array([name not in self._settings.ignore for name in self._variables])
        self._last_hour = last_hour
        self._last_measured_hour = max(
            (hour for hour, counts in counts_by_hour.items() if hour <= last_hour and counts.states.any()), default=-1
        )

        self._slices = np.zeros(HOURS_KEPT)
        self._missed = np.zeros(HOURS_KEPT)
        # The states are too many to shift each hour, so `_states` is a window that slides along this.
        self._state_buffer = np.zeros((2 * HOURS_KEPT, len(self._variables), max_state_count(model)))
        self._window_start = 0
        self._states = self._state_buffer[:HOURS_KEPT]
        self._patients = np.zeros((HOURS_KEPT, len(self._variables)), np.int64)
        for hour, counts in counts_by_hour.items():
            row = hour - last_hour - 1
            if -HOURS_KEPT <= row < 0:
                self._set_row(row, counts)
        self._measured = self._states.sum(axis=2)  # hour x variable: how many values came
        self._period_states = np.tensordot(_PERIOD_WEIGHTS, self._states, 1)  # period x variable x state

    def add_hour(self, hour: int, counts: HourlyFeedCounts, outages: Sequence[Outage]) -> Iterator[Outage]:
        """Add a later hour's counts. Yield those of the known `outages` that it ends, and then any that it reveals."""
        self._append(hour, counts)
        now = (hour + 1) * HOUR
        is_downtime = 2 * counts.missed > counts.slices  # Wardcast was not running for most of the hour
        outages = [outage for outage in outages if outage.variable in self._variables and outage.kind != "late"]
        for outage in outages:
            if outage.is_open and outage.is_fault and self._has_recovered(outage):
                yield outage._replace(until=now)
            elif outage.is_open and not outage.is_fault and not is_downtime:
                yield outage._replace(until=now - HOUR)

        is_usable = self._find_usable_hours(outages)
        usable_slices = self._slices[:, None] * is_usable
        baseline_slices = usable_slices[:-24]
        state_counts = self._sum_states_by_period(is_usable)
        usual_shares = state_counts[:, 0] / np.maximum(baseline_slices.sum(axis=0), 1)[:, None]

        silent_hours = self._measure_silences(self._measured * is_usable, usable_slices)
        silent_hours_while_running = silent_hours
        if silent_hours.any() and self._missed.any():
            silent_hours_while_running = self._measure_silences_while_running(is_usable)
        has_baseline = np.count_nonzero(baseline_slices, axis=0) >= 24 * (_MIN_BASELINE_DAYS - 1)
        shifted_hours = self._measure_shifts(state_counts[:, 1:], is_usable, usual_shares) * has_baseline

        for variable in np.flatnonzero(silent_hours | shifted_hours).tolist():
            kind: OutageKind = "shifted"
            if silent_hours[variable]:
                # A silence that Wardcast's own downtime explains is no fault of the feed.
                kind = "silent" if silent_hours_while_running[variable] else "unsent"
            since = now - int(silent_hours[variable] or shifted_hours[variable]) * HOUR
            outage = Outage(self._variables[variable], kind, since, raised=now, usual=usual_shares[variable].tolist())
            yield outage._replace(until=now) if kind == "unsent" and not is_downtime else outage

    def close_outages_on_empty_ward(self, outages: Sequence[Outage]) -> Iterator[Outage]:
        """Once the ward is empty, yield as ended the silences that began when all measurements stopped.

        That is how a history ends when its last events are discharges. It says nothing of the feeds that follow it.
        """
        measured_until = (self._last_measured_hour + 1) * HOUR
        for outage in outages:
            stopped_with_all = outage.kind == "silent" and outage.raised > measured_until
            if outage.is_open and (outage.kind == "unsent" or stopped_with_all):
                yield outage._replace(kind="unsent", until=max(outage.raised, (self._last_hour + 1) * HOUR))

    def _set_row(self, row: int, counts: HourlyFeedCounts) -> None:
        self._slices[row] = counts.slices
        self._states[row] = counts.states
        self._patients[row] = counts.patients
        self._missed[row] = counts.missed

    def _append(self, hour: int, counts: HourlyFeedCounts) -> None:
        """Shift the arrays so that `hour` is their last row. Any hours that were skipped are zeros."""
        hours_passed = min(hour - self._last_hour, HOURS_KEPT)
        for array in (self._slices, self._missed, self._patients, self._measured):
            array[: HOURS_KEPT - hours_passed] = array[hours_passed:]
            array[-hours_passed:] = 0
        for _ in range(hours_passed):
            self._slide_states()
        self._period_states[1:] += counts.states
        self._set_row(-1, counts)
        self._measured[-1] = counts.states.sum(axis=1)
        self._last_hour = hour
        if counts.states.any():
            self._last_measured_hour = hour

    def _slide_states(self) -> None:
        """Move `_states` on by an empty hour, and each period's sum with it."""
        self._period_states -= self._states[_PERIOD_STARTS]
        self._period_states[0] += self._states[-24]
        if self._window_start == HOURS_KEPT:
            self._state_buffer[:HOURS_KEPT] = self._states
            self._window_start = 0
        self._window_start += 1
        self._states = self._state_buffer[self._window_start :][:HOURS_KEPT]
        self._states[-1] = 0

    def _find_usable_hours(self, outages: Sequence[Outage]) -> Mask:
        """Return hour x variable: whether the hour shows what is normal for the variable.

        An outage's hours do not. But once a person accepts it as the new normal, it is the hours before it that do
        not. A variable whose outage is open has no usable hour, so that it is not found twice.
        """
        hour_starts = np.arange(self._last_hour + 1 - HOURS_KEPT, self._last_hour + 1) * HOUR
        is_usable: Mask = np.tile(self._is_judged, (HOURS_KEPT, 1))
        for outage in outages:
            if outage.accepted:
                is_abnormal = hour_starts < outage.since
            else:
                is_abnormal = (hour_starts >= outage.since) & (hour_starts < outage.until)
            is_usable[is_abnormal | outage.is_open, self._variables.index(outage.variable)] = False
        return is_usable

    def _sum_states_by_period(self, is_usable: Mask) -> Floats:
        """Return variable x period x state: the counts in the usable hours of each period of `_PERIOD_WEIGHTS`."""
        sums = self._period_states.swapaxes(0, 1).copy()
        for variable in np.flatnonzero(~is_usable.all(axis=0)).tolist():
            sums[variable] = (_PERIOD_WEIGHTS * is_usable[:, variable]) @ self._states[:, variable]
        return sums

    def _measure_silences_while_running(self, is_usable: Mask) -> Ints:
        """Return `_measure_silences` without the hours of downtime, nor the same hours of earlier days.

        A daily round that fell in the downtime is then not expected of the hours around it.
        """
        running_share = 1 - self._missed / np.maximum(self._slices, 1)
        comparable_share = np.ones(HOURS_KEPT)
        for row in range(HOURS_KEPT - MAX_SILENCE_HOURS, HOURS_KEPT):
            comparable_share[row % 24 : row : 24] *= running_share[row]
        weights = comparable_share[:, None] * is_usable
        return self._measure_silences(self._measured * weights, (self._slices * running_share)[:, None] * weights)

    def _measure_silences(self, measured: Floats, slices: Floats) -> Ints:
        """Return each variable's longest silence up to now in hours, or 0. Both arguments are hour x variable.

        Every length of silence is tried at once. The values that came in those last hours are compared with the
        number expected at the rate of the same hours on the quietest earlier day, so a weekend is no silence. Nothing
        is expected of the `_LEEWAY_HOURS` at either end.
        """
        lengths = np.arange(2 * _LEEWAY_HOURS + 1, MAX_SILENCE_HOURS + 1)
        min_expected = self._settings.expected
        # Row n of each is the total over the last n hours.
        values_in_last, slices_in_last = np.zeros((2, HOURS_KEPT + 1, len(self._variables)))
        measured[::-1].cumsum(axis=0, out=values_in_last[1:])
        slices[::-1].cumsum(axis=0, out=slices_in_last[1:])
        recent_slices = slices_in_last[lengths - _LEEWAY_HOURS] - slices_in_last[_LEEWAY_HOURS]  # length x variable

        # 1. Rule out most variables cheaply. No more is expected than one a slice, nor than twice the whole baseline.
        most_expected = np.minimum(recent_slices, 2 * (values_in_last[-1] - values_in_last[24]))
        may_be_silent = (most_expected >= min_expected) & (values_in_last[lengths] <= _SILENT_SHARE * most_expected)
        suspects = np.flatnonzero(may_be_silent.any(axis=0))
        longest = np.zeros(len(self._variables), np.int64)
        if not len(suspects):
            return longest
        values_in_last = values_in_last[:, suspects]
        slices_in_last = slices_in_last[:, suspects]
        recent_slices = recent_slices[:, suspects]

        # 2. Find the rate in the same hours of each earlier day, which lie from `far` to `near` hours ago.
        near = 24 * np.arange(1, _BASELINE_DAYS + 1)[:, None] + _LEEWAY_HOURS  # day x 1
        far = near + lengths - 2 * _LEEWAY_HOURS  # day x length
        earlier_slices = slices_in_last[far] - slices_in_last[near]  # day x length x suspect
        earlier_rates = (values_in_last[far] - values_in_last[near]) / np.maximum(earlier_slices, 1)
        # A day is comparable if it lies before the silence, and the ward was at least half as full.
        is_before_silence = (near - _LEEWAY_HOURS >= lengths)[:, :, None]
        is_comparable = (earlier_slices > 0) & (2 * earlier_slices >= recent_slices) & is_before_silence

        # 3. Compare what came with what the quietest of those days leads one to expect.
        lowest_rates = np.where(is_comparable, earlier_rates, 1.0).min(axis=0)
        expected = lowest_rates * recent_slices * (is_comparable.sum(axis=0) >= _MIN_BASELINE_DAYS)
        is_silent = (expected >= min_expected) & (values_in_last[lengths] <= _SILENT_SHARE * expected)

        # 4. Count patients. A few who are measured hourly give many values, and it is no outage when they leave.
        if is_silent.any():
            patient_bits = self._patients[::-1, suspects][near + np.arange(far.max() - near.max())]
            patient_counts = np.bitwise_count(np.bitwise_or.accumulate(patient_bits, axis=1))
            fewest_patients = np.where(is_comparable, patient_counts, _PATIENT_BUCKETS).min(axis=0)
            longest[suspects] = (is_silent * (fewest_patients >= _MIN_SILENT_PATIENTS) * lengths[:, None]).max(axis=0)
        return longest

    def _measure_shifts(self, window_counts: Floats, is_usable: Mask, usual_shares: Floats) -> Ints:
        """Return, for each variable, a number of hours within which its shift began, or 0 if it has not shifted.

        `window_counts` is variable x window x state, and `usual_shares` is variable x state.
        """
        lengths = np.array(_WINDOW_HOURS)
        patient_bits = (self._patients[-24:] * is_usable[-24:])[::-1]
        patient_counts = np.bitwise_count(np.bitwise_or.accumulate(patient_bits)[lengths - 1])  # window x variable
        distances = _total_variation_distance(window_counts, usual_shares[:, None])
        is_shifted = (distances >= _SHIFTED_DISTANCE) & (patient_counts.T >= _MIN_SHIFT_SAMPLE)
        hours: Ints = (is_shifted * (lengths + _LEEWAY_HOURS)).max(axis=1) * usual_shares.any(axis=1)
        return hours

    def _has_recovered(self, outage: Outage) -> bool:
        """Return whether any recent window, of those that lie wholly within an outage, looks normal again."""
        variable = self._variables.index(outage.variable)
        usual_shares = np.array(outage.usual)
        for length in _WINDOW_HOURS:
            if (self._last_hour + 1 - length) * HOUR < outage.since:
                continue
            state_counts = self._states[-length:, variable].sum(axis=0)
            if outage.kind == "silent":
                expected = usual_shares.sum() * self._slices[-length:].sum()
                if state_counts.sum() >= max(_MIN_RECOVERED_VALUES, _RECOVERED_SHARE * expected):
                    return True
            elif (
                state_counts.sum() >= _MIN_SHIFT_SAMPLE
                and _total_variation_distance(state_counts, usual_shares) < _RECOVERED_DISTANCE
            ):
                return True
        return False


def _total_variation_distance(first: Floats, second: Floats) -> Floats:
    """Return how far apart two sets of counts are as distributions over their last axis, from 0 to 1."""
    first = first / np.maximum(first.sum(axis=-1, keepdims=True), 1e-12)
    second = second / np.maximum(second.sum(axis=-1, keepdims=True), 1e-12)
    distance: Floats = np.abs(first - second).sum(axis=-1) / 2
    return distance
