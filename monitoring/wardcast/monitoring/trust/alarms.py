"""Sums up drift alarms, which repeat for as long as drift lasts: by group while they are open, and in the record."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from msgspec import Struct

from wardcast.monitoring.decision_text import describe_decision
from wardcast.monitoring.drift_monitor import WHOLE_POPULATION
from wardcast.phrases import phrase_count
from wardcast.spec.display import name_outcome
from wardcast.spec.schema import ModelSpec
from wardcast.store.registry.decisions import DecisionKind

_SLOPE_FAULTS = {"too extreme": "too far apart", "not extreme enough": "too close together"}


class GroupAlarm(Struct):
    """The open alarms about one group's risks of one outcome."""

    outcome: str
    subgroup: str
    copy: str  # "served", or "frozen" if only the version that is kept unchanged has raised any
    since: str  # the time of the first alarm
    latest: str
    count: int
    text: str  # which way the risks were wrong at the latest alarm, and by how much


class RecordEntry(Struct):
    """One decision, or a run of alarms with no decision between them."""

    id: int  # of the first entry that it covers
    time: str  # real time, of the last
    kind: str
    text: str


def name_group(subgroup: str) -> str:
    """Return the words for a monitored group that follow a statement about its risks."""
    return "across all patients" if subgroup == WHOLE_POPULATION else f"in the group “{subgroup.replace('_', ' ')}”"


def summarise_open_alarms(entries: Sequence[Mapping[str, Any]]) -> list[GroupAlarm]:
    """Return an alarm for each group that these entries name. The served copy's come first, the most repeated first."""
    details_by_group = defaultdict(list)
    for entry in entries:
        details_by_group[entry["details"]["outcome"], entry["details"]["subgroup"]].append(entry["details"])
    alarms = []
    for (outcome, subgroup), all_details in details_by_group.items():
        served = [details for details in all_details if details["copy"] == "served"]
        in_order = sorted(served or all_details, key=lambda details: datetime.fromisoformat(details["at"]))
        latest = in_order[-1]
        alarms.append(
            GroupAlarm(
                outcome=outcome,
                subgroup=subgroup,
                copy=latest["copy"],
                since=in_order[0]["at"],
                latest=latest["at"],
                count=len(in_order),
                text=_describe_fault(latest),
            )
        )
    return sorted(alarms, key=lambda alarm: (alarm.copy != "served", -alarm.count))


def _describe_fault(details: Mapping[str, Any]) -> str:
    """Return how the risks were wrong. An alarm of the first release did not record by how much."""
    if fault := _SLOPE_FAULTS.get(details["risks"]):
        slope = details.get("slope")
        return fault if slope is None else f"{fault}, with a calibration slope of {slope:.2f} where 1 is right"
    if "observed" not in details:
        return str(details["risks"])
    cases = phrase_count(round(details["observed"]), "case")
    return f"{details['risks']}, with {cases} where {phrase_count(round(details['expected']), 'was', 'were')} expected"


def fold_record(spec: ModelSpec, entries: Sequence[Mapping[str, Any]]) -> list[RecordEntry]:
    """Return the record of decisions, newest first, with each run of alarms as one entry."""
    record = []
    for is_alarm, run in groupby(entries, lambda entry: entry["kind"] == DecisionKind.ALARM):
        if is_alarm:
            alarms = list(run)
            record.append(RecordEntry(alarms[0]["id"], alarms[-1]["time"], "alarm", _describe_run(spec, alarms)))
        else:
            record += [
                RecordEntry(entry["id"], entry["time"], entry["kind"], describe_decision(entry)) for entry in run
            ]
    return record[::-1]


def _describe_run(spec: ModelSpec, alarms: Sequence[Mapping[str, Any]]) -> str:
    counts = Counter((alarm["details"]["outcome"], alarm["details"]["subgroup"]) for alarm in alarms)
    phrases = []
    for (outcome, subgroup), count in counts.most_common():
        name = name_outcome(spec, outcome) if outcome in spec.outcomes else outcome  # else an earlier model's
        phrases.append(f"{name} {name_group(subgroup)}" + (f" ({count})" if len(counts) > 1 else ""))
    opening = "A drift alarm" if len(alarms) == 1 else f"{len(alarms):,} drift alarms"
    return f"{opening}: {'; '.join(phrases)}."
