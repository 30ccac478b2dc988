"""Finds a variable whose feed has gone silent or shifted across the ward. It needs no outcomes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np

from wardcast.arrays import MAX_STATES, Floats, Ints, Mask
from wardcast.features.outages import Outage, OutageKind
from wardcast.records.times import HOUR
from wardcast.scoring.slices import Slice
from wardcast.versions.model import Model

MAX_SILENCE_HOURS = 48
"""Hours over which the values that were expected and never came are added up."""
_DAYS = 7
HOURS_KEPT = MAX_SILENCE_HOURS + 24 * _DAYS
_FEWEST_DAYS = 3
_LEEWAY = 2
"""Hours by which a daily round may move, as it does at a change of the clocks."""
_WINDOWS = (3, 6, 12, 24)
_SPANS = np.array([np.arange(HOURS_KEPT, 0, -1) > 24, *(np.arange(HOURS_KEPT, 0, -1) <= n for n in _WINDOWS)], float)
"""The hours before the last day, which say what is usual, and those of each window."""
_SILENT_SHARE, _BACK_SHARE, _FEWEST_BACK = 0.1, 0.5, 5
_SHIFTED, _UNSHIFTED = 0.6, 0.3
"""Total variation distances from the usual spread of states."""
_BUCKETS, _FEWEST_PATIENTS, _FEWEST_MISSED = 63, 20, 8


class HourlyFeedCounts(NamedTuple):
    """The slices that ended in one hour."""

    slices: int
    states: Ints  # variable x state: in how many it was measured, by its node's finding
    patients: Ints  # for each variable, a bit for each of some buckets that its patients fall in
    missed: int = 0  # slices that closed while Wardcast was not running, and for which nothing has come since


def count_hourly_measurements(model: Model, slices: Sequence[tuple[str, Slice]]) -> HourlyFeedCounts:
    """Count what was measured in one hour's slices, each of which comes with its patient."""
    count, columns = len(model.layout.watched_variables), model.layout.watched_nodes
    bits = np.frombuffer(b"".join(one.measured for _, one in slices), np.uint8).reshape(len(slices), -1)
    rows, variables = np.nonzero(np.unpackbits(bits, axis=1, count=count))
    findings = np.frombuffer(
        b"".join(one.unmasked_findings or one.findings or b"" for _, one in slices), np.int8
    ).reshape(len(slices), -1)
    states = np.where(columns[variables] < 0, 0, findings[rows, columns[variables]]).clip(0, MAX_STATES)
    missed = sum(not (one.prediction_log or any(one.measured)) for _, one in slices)
    result = HourlyFeedCounts(
        len(slices), np.zeros((count, max_state_count(model)), np.int64), np.zeros(count, np.int64), missed
    )
    np.add.at(result.states, (variables, states), 1)
    buckets = np.array([1 << crc32(patient.encode()) % _BUCKETS for patient, _ in slices])
    np.bitwise_or.at(result.patients, variables, buckets[rows])
    return result


def max_state_count(model: Model) -> int:
    return max(map(len, model.discretiser.states.values()))


def detect_outages(
    model: Model,
    tallies: Mapping[int, HourlyFeedCounts],
    hours: range,
    outages: Sequence[Outage],
    *,
    is_ward_empty: bool,
) -> list[Outage]:
    """Return the `outages` as they stand after some `hours`, in the same order, and then those that began in them.

    `tallies` are by the hour's number since 1970, and reach back before `hours`. An hour with no patient has none.
    """
    watch = OutageDetector(
        model, tallies, max((hour for hour in tallies if hour < hours.start), default=hours.start - 1)
    )
    judged = list(outages)

    def apply(changes: Iterator[Outage]) -> None:
        for change in list(changes):
            open_places = [i for i, known in enumerate(judged) if known.variable == change.variable and known.is_open]
            if open_places:
                judged[open_places[0]] = change
            else:
                judged.append(change)

    for hour in sorted(hour for hour in tallies if hour in hours):
        if hour - 1 not in tallies:
            apply(watch.close_outages_on_empty_ward(judged))
        apply(watch.add_hour(hour, tallies[hour], judged))
    if is_ward_empty or hours.stop - 1 not in tallies:
        apply(watch.close_outages_on_empty_ward(judged))
    return judged


class OutageDetector:
    """Holds the last days' tallies, oldest first."""

    def __init__(self, model: Model, tallies: Mapping[int, HourlyFeedCounts], hour: int) -> None:
        """`tallies` are by the hour's number since 1970, and `hour` is the last that has been seen."""
        self._names, self._limits, self._hour = model.layout.watched_variables, model.spec.monitoring.feeds, hour
        self._slices = np.zeros(HOURS_KEPT)
        self._missed = np.zeros(HOURS_KEPT)
        self._states = np.zeros((HOURS_KEPT, len(self._names), max_state_count(model)))
        self._patients = np.zeros((HOURS_KEPT, len(self._names)), np.int64)
        self._watched = np.array([name not in self._limits.ignore for name in self._names])
        self._last_measured_hour = max(
            (number for number, counted in tallies.items() if number <= hour and counted.states.any()), default=-1
        )
        for number, counted in tallies.items():
            if -HOURS_KEPT <= (row := number - hour - 1) < 0:
                self._slices[row], self._states[row], self._patients[row], self._missed[row] = counted
        self._measured = self._states.sum(axis=2)

    def add_hour(self, hour: int, latest: HourlyFeedCounts, outages: Sequence[Outage]) -> Iterator[Outage]:
        """Add a later hour. Yield the outages that it ends, and those that it begins."""
        self._append(hour, latest)
        now = (hour + 1) * HOUR
        is_downtime = 2 * latest.missed > latest.slices
        outages = [outage for outage in outages if outage.variable in self._names and outage.kind != "late"]
        for outage in outages:
            if outage.is_open and (self._is_over(outage) if outage.is_fault else not is_downtime):
                yield outage._replace(until=now if outage.is_fault else now - HOUR)

        sound = self._sound_hours(outages)
        slices, sums = self._slices[:, None] * sound, np.tensordot(_SPANS, self._states, 1).swapaxes(0, 1)
        for v in np.flatnonzero(~sound.all(axis=0)).tolist():
            sums[v] = (_SPANS * sound[:, v]) @ self._states[:, v]
        usual = sums[:, 0] / np.maximum(slices[:-24].sum(axis=0), 1)[:, None]
        silent = silent_while_running = self._silent(self._measured * sound, slices)
        if silent.any() and self._missed.any():
            silent_while_running = self._silent_while_running(sound)
        shifted = self._shifted(sums[:, 1:], sound, usual)
        shifted *= np.count_nonzero(slices[:-24], axis=0) >= 24 * (_FEWEST_DAYS - 1)
        for v in np.flatnonzero(silent | shifted).tolist():
            kind: OutageKind = "shifted" if not silent[v] else "silent" if silent_while_running[v] else "unsent"
            outage = Outage(self._names[v], kind, now - int(silent[v] or shifted[v]) * HOUR, now, usual[v].tolist())
            yield outage._replace(until=now) if kind == "unsent" and not is_downtime else outage

    def close_outages_on_empty_ward(self, outages: Sequence[Outage]) -> Iterator[Outage]:
        """Once the ward is empty, yield as ended the silences that began when all measurements stopped.

        That is how a history ends when its last events are discharges. It says nothing of the feeds that follow it.
        """
        measured_until = (self._last_measured_hour + 1) * HOUR
        for outage in outages:
            stopped_with_all = outage.kind == "silent" and outage.raised > measured_until
            if outage.is_open and (outage.kind == "unsent" or stopped_with_all):
                yield outage._replace(kind="unsent", until=max(outage.raised, (self._hour + 1) * HOUR))

    def _append(self, hour: int, latest: HourlyFeedCounts) -> None:
        passed = min(hour - self._hour, HOURS_KEPT)
        for array in (self._slices, self._missed, self._states, self._patients, self._measured):
            array[: HOURS_KEPT - passed] = array[passed:]
            array[-passed:] = 0
        self._slices[-1], self._states[-1], self._patients[-1], self._missed[-1] = latest
        self._measured[-1] = latest.states.sum(axis=1)
        self._hour = hour
        if latest.states.any():
            self._last_measured_hour = hour

    def _sound_hours(self, outages: Sequence[Outage]) -> Mask:
        """Return hour x variable: whether it is a guide to what is usual.

        An outage's hours are none, unless a person has said that they are the only guide. A variable whose outage
        is open has no sound hour, so that it is not found twice.
        """
        starts = np.arange(self._hour + 1 - HOURS_KEPT, self._hour + 1) * HOUR
        sound: Mask = np.tile(self._watched, (HOURS_KEPT, 1))
        for outage in outages:
            unsound = starts < outage.since if outage.accepted else (starts >= outage.since) & (starts < outage.until)
            sound[unsound | outage.is_open, self._names.index(outage.variable)] = False
        return sound

    def _silent_while_running(self, sound: Mask) -> Ints:
        """Return `_silent` without the hours of downtime, nor the same hours of earlier days.

        A daily round that fell in the downtime is then not expected of the hours around it.
        """
        running = 1 - self._missed / np.maximum(self._slices, 1)
        comparable = np.ones(HOURS_KEPT)
        for hour in range(HOURS_KEPT - MAX_SILENCE_HOURS, HOURS_KEPT):
            comparable[hour % 24 : hour : 24] *= running[hour]
        weights = comparable[:, None] * sound
        return self._silent(self._measured * weights, (self._slices * running)[:, None] * weights)

    def _silent(self, measured: Floats, slices: Floats) -> Ints:
        """Return each variable's longest silence up to now, in hours.

        It is judged against the quietest of the same hours on earlier days, so a weekend is no silence.
        """
        lengths = np.arange(2 * _LEEWAY + 1, MAX_SILENCE_HOURS + 1)
        seen, exposed = np.zeros((2, HOURS_KEPT + 1, len(self._names)))
        measured[::-1].cumsum(axis=0, out=seen[1:])
        slices[::-1].cumsum(axis=0, out=exposed[1:])
        now = exposed[lengths - _LEEWAY] - exposed[_LEEWAY]
        # No more is expected than one a slice, nor than twice all that was seen before the last day.
        most = np.minimum(now, 2 * (seen[-1] - seen[24]))
        quiet = np.flatnonzero(((most >= self._limits.expected) & (seen[lengths] <= _SILENT_SHARE * most)).any(axis=0))
        seen, exposed, now = seen[:, quiet], exposed[:, quiet], now[:, quiet]
        near = 24 * np.arange(1, _DAYS + 1)[:, None] + _LEEWAY
        far = near + lengths - 2 * _LEEWAY
        earlier = exposed[far] - exposed[near]
        # A day counts if it lies before the silence, and the ward was at least half as full.
        counts = (earlier > 0) & (2 * earlier >= now) & (near - _LEEWAY >= lengths)[:, :, None]
        rates = np.where(counts, (seen[far] - seen[near]) / np.maximum(earlier, 1), 1.0).min(axis=0)
        expected = rates * now * (counts.sum(axis=0) >= _FEWEST_DAYS)
        is_silent = (expected >= self._limits.expected) & (seen[lengths] <= _SILENT_SHARE * expected)
        longest = np.zeros(len(self._names), np.int64)
        if is_silent.any():
            # A few patients who are measured hourly give many values, and it is no outage when they leave.
            hours = self._patients[::-1, quiet][near + np.arange(far.max() - near.max())]
            patients = np.where(counts, np.bitwise_count(np.bitwise_or.accumulate(hours, axis=1)), _BUCKETS).min(axis=0)
            longest[quiet] = (is_silent * (patients >= _FEWEST_MISSED) * lengths[:, None]).max(axis=0)
        return longest

    def _shifted(self, windows: Floats, sound: Mask, usual: Floats) -> Ints:
        """Return, for each variable that has shifted, a number of hours within which the shift began."""
        lengths = np.array(_WINDOWS)
        patients = np.bitwise_count(np.bitwise_or.accumulate((self._patients[-24:] * sound[-24:])[::-1])[lengths - 1])
        far = (_distance(windows, usual[:, None]) >= _SHIFTED) & (patients.T >= _FEWEST_PATIENTS)
        hours: Ints = (far * (lengths + _LEEWAY)).max(axis=1) * usual.any(axis=1)
        return hours

    def _is_over(self, outage: Outage) -> bool:
        v = self._names.index(outage.variable)
        usual = np.array(outage.usual)
        for length in (n for n in _WINDOWS if (self._hour + 1 - n) * HOUR >= outage.since):
            states, expected = self._states[-length:, v].sum(axis=0), usual.sum() * self._slices[-length:].sum()
            if outage.kind == "silent" and states.sum() >= max(_FEWEST_BACK, _BACK_SHARE * expected):
                return True
            if outage.kind == "shifted" and states.sum() >= _FEWEST_PATIENTS and _distance(states, usual) < _UNSHIFTED:
                return True
        return False


def _distance(one: Floats, other: Floats) -> Floats:
    a, b = (x / np.maximum(x.sum(axis=-1, keepdims=True), 1e-12) for x in (one, other))
    distance: Floats = np.abs(a - b).sum(axis=-1) / 2
    return distance
