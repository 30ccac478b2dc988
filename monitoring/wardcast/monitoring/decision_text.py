"""The record of decisions, in sentences."""

from collections.abc import Mapping
from typing import Any

_SENTENCES = {
    "alarm": "Drift alarm: the {copy} model's risks of {outcome} are {risks} (subgroup: {subgroup}).",
    "queued": "Job {job} was queued by {by}.",
    "passed": 'Job {job}: "{challenger}" passed the gate.',
    "refused": "Job {job} ended. {reason}",
    "abandoned": "Job {job} was abandoned. {reason}",
    "promoted": 'Job {job}: "{challenger}" was promoted as version {version}, by {by}.',
    "rejected": "Job {job} was rejected by {by}.",
    "rolled back": "Rolled back to version {to}, as version {version}, by {by}.",
    "candidate promoted": "The candidate took over from version {replaces}, at version {version}, by {by}.",
    "candidate dropped": "The candidate was dropped by {by}. {reason}",
    "alerts on": "Alerts were turned on by {by}.",
    "alerts off": "Alerts were turned off by {by}.",
    "erased": "A patient was erased by {by}, and {lessons:,} lessons were taken back.",
    "paused": "Learning was paused by {by}.",
    "resumed": "Learning was resumed by {by}.",
    "feed accepted": "The change in {variable} was accepted by {by}.",
    "feed released": "The lessons from the outage of {variable} were released by {by}.",
}


def describe_arc_changes(changes: Mapping[str, Any]) -> str:
    told = [f"{verb} {a} -> {b}" for verb, key in (("adds", "added"), ("drops", "removed")) for a, b in changes[key]]
    return ", ".join(told[:6]) + (f", and {len(told) - 6} more" if len(told) > 6 else "") or "the same arcs"


def describe_decision(entry: Mapping[str, Any]) -> str:
    details = entry["details"]
    if entry["kind"] == "fitted":
        data = "{episodes:,} episodes from {from} to {until}".format(**details["window"])
        fielded = "; ".join(f'"{name}": {describe_arc_changes(own)}' for name, own in details["challengers"].items())
        return f"Job {details['job']}: fitted on {data}. {fielded}."
    if entry["kind"] == "scored":
        scores = ", ".join(f'"{name}" has z = {own["z"]:.1f}' for name, own in details["scores"].items())
        episodes = next(iter(details["scores"].values()))["episodes"]
        return f"Job {details['job']}: on {episodes:,} later episodes, {scores}."
    if entry["kind"] == "excluded":
        runs = ", ".join(f"{first} to {last}" for first, last in details["revisions"])
        return f"The revisions {runs} were excluded by {entry['by']}."
    return _SENTENCES[entry["kind"]].format(**details, by=entry["by"])
