"""Findings and labels worked out the slow and plain way, from `docs/reference/model-file.md` alone."""

from collections import defaultdict
from itertools import pairwise
from math import ceil, inf
from statistics import mean, median
from typing import NamedTuple


class Value(NamedTuple):
    variable: str
    value: float
    effective: float  # all times are hours
    known: float


class Case(NamedTuple):
    who: str
    start: float
    end: float | None
    onset: float | None
    recorded: float | None
    values: list[Value]


def hours(length):
    return length / 3_600_000


def slice_value(variable, in_slice, seen):
    latest, value = max((v.effective, v.value) for v in in_slice)
    if variable.per_slice == "last":
        return value
    recent = [v for v in seen if 0 <= round((latest - v.effective) * 3600) <= 300]
    if len({v.effective for v in recent}) < 3:
        recent = [v for v in recent if v.effective == latest]
    return median(v.value for v in recent)


def node_value(spec, node, case, number, step):
    def history(variable):
        bins = defaultdict(list)
        for v in case.values:
            in_reach = v.effective >= case.start - hours(spec.episode.lookback)
            if v.variable == variable and in_reach and v.known <= case.start + number * step:
                bins[number - ceil((v.effective - case.start) / step)].append(v)
        seen = [v for own in bins.values() for v in own]
        return [(age, slice_value(spec.variables[variable], own, seen)) for age, own in sorted(bins.items())]

    if node.elapsed:
        return number
    if node.age:
        return 70.1
    if node.last == "sex":
        return 0
    if node.hours_before or not (past := history(node.variables[0])):
        return 0 if node.count else None
    window = [value for age, value in past if age * step < hours(node.over or 0)]
    match node.kind:
        case "last":
            return past[0][1]
        case "since":
            return past[0][0]
        case "count":
            return len(window)
        case "change":
            return past[0][1] - past[1][1] if len(past) > 1 else None
        case "ratio":
            return past[0][1] / below[0][1] if (below := history(node.variables[1])) else None
        case "new":
            seen = [v for v in case.values if v.variable == node.new]
            places = [
                [max(ceil((t - case.start) / step), low) for t, low in ((v.effective, -inf), (v.known, 0))]
                for v in seen
                if v.effective >= case.start - hours(spec.episode.lookback)
            ]
            return past[0][1] if [number - past[0][0], number] in places else None
        case "trend":
            return past[0][1] - mean(window) if window else None
    return {"mean": mean, "max": max, "min": min}[node.kind](window) if window else None


def findings(model, case, number, step):
    states = []
    for name, node in model.spec.nodes.items():
        value, names = node_value(model.spec, node, case, number, step), model.discretiser.states[name]
        if value is None:
            states.append(names.index("missing") if "missing" in names else 255)
        else:
            states.append(sum(round(value, 8) > cut for cut in model.discretiser.cuts[name]))
    return bytes(states)


def expected(model, case, now):
    """Return {time: findings} and {(time, interval): (label, weight)} as they should stand at `now`."""
    spec, step = model.spec, hours(model.layout.step)
    end, censored = (inf if case.end is None else case.end), spec.episode.end == "censors"
    teaches = True
    if not spec.step and end > case.start + step:
        end, censored = case.start + step, True
    if spec.episode.silence:
        signs = [*(v.known for v in case.values), *([] if case.onset is None else [case.recorded])]
        signs += [end] if spec.episode.ends else []  # a last contact is an Observation, unlike a discharge
        times = [case.start, *sorted(time for time in signs if case.start < time <= min(end, now)), min(end, now)]
        for i, (heard, following) in enumerate(pairwise(times)):
            if following - heard > hours(spec.episode.silence):
                if i or len(times) == 2:
                    end, censored = heard, True
                    break
                teaches = False
    if (first := spec.episode.first_data) and not any(0 <= v.known - case.start <= hours(first) for v in case.values):
        teaches = teaches and min(end, now) <= case.start + hours(first)
    onset = case.onset if case.onset is not None and case.onset <= end else inf
    slices, labels, number = {}, {}, 0
    while (time := case.start + number * step) < min(end, onset, now):
        slices[time] = findings(model, case, number, step)
        for i, interval in enumerate(model.intervals):
            after, until = time + hours(interval.after), time + hours(interval.until)
            released = until + hours(interval.outcome_spec.label_lag) < now
            if teaches and released and number >= spec.learning.from_slice and onset > after:
                share = 1 if onset <= until or not censored else min(1, (end - after) / (until - after))
                if share > 0:
                    labels[time, i] = (int(onset <= until), share)
        number += 1
    return slices, labels
