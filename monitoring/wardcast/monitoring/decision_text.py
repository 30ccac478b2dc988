"""Words the record of decisions as sentences, for `wardcast model history`, `GET /decisions` and the drift demo.

The record says why a model changed. After a drift alarm, a relearning *job* fits new models, called *challengers*. One
that beats the model in service on later patients has passed the *gate*, and may be promoted in its place. A *candidate*
is an edited model file that runs beside the model, a *revision* is a routine, incremental update, and a *lesson* is a
labelled training example.
"""

from collections.abc import Mapping
from typing import Any

from wardcast.phrases import phrase_count

_MAX_LISTED_ARCS = 6
# By the entry's kind. The fields come from its details. The other kinds are worded in `describe_decision`.
_SENTENCES = {
    # `copy` is "served" (still learning) or "frozen", and `risks` says how they were wrong, such as "too high".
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
    "labels changed": "The labels of {outcome} were changed to {source}, by {by}.",
    "alerts on": "Alerts were turned on by {by}.",
    "alerts off": "Alerts were turned off by {by}.",
    "unit alerts on": 'Alerts were turned on in "{unit}" by {by}.',
    "unit alerts off": 'Alerts were turned off in "{unit}" by {by}.',
    "rollout changed": 'Rollout {rollout} of alerts was changed by {by}: "{unit}" {change}.',
    "rollout ended": "Rollout {rollout} of alerts was ended by {by}.",
    "revision stopped": "{reason}",
    "revision released": "The stopped revision's lessons of {outcome} were released by {by}.",
    "revision discarded": "The stopped revision's lessons of {outcome} were discarded by {by}.",
    "paused": "Learning was paused by {by}.",
    "resumed": "Learning was resumed by {by}.",
    # The change is an outage that a person took as the new normal.
    "feed accepted": "The change in {variable} was accepted by {by}.",
    "feed released": "The lessons from the outage of {variable} were released by {by}.",
}


def describe_changes(changes: Mapping[str, Any]) -> str:
    """Return a phrase for how a challenger's arcs and interaction tables differ from those in service.

    >>> describe_changes({"added": [("drug", "pulse")], "removed": [("sex", "pulse")]})
    'adds drug -> pulse, drops sex -> pulse'
    >>> describe_changes({"added": [], "removed": [], "tables_added": 40})
    'adds 40 interaction tables'
    """
    phrases = [f"adds {parent} -> {child}" for parent, child in changes["added"]]
    phrases += [f"drops {parent} -> {child}" for parent, child in changes["removed"]]
    if len(phrases) > _MAX_LISTED_ARCS:
        phrases = [*phrases[:_MAX_LISTED_ARCS], f"and {len(phrases) - _MAX_LISTED_ARCS} more"]
    if table_count := changes.get("tables_added"):  # the first release recorded only arcs
        phrases.append(f"adds {phrase_count(table_count, 'interaction table')}")
    return ", ".join(phrases) or "the same arcs"


def describe_decision(entry: Mapping[str, Any]) -> str:
    """Return the sentence for one entry of the record, which has a `kind`, a `by` and `details`."""
    details = entry["details"]
    if entry["kind"] == "fitted":
        window = "{episodes:,} episodes from {from} to {until}".format(**details["window"])
        challengers = [f'"{name}": {describe_changes(changes)}' for name, changes in details["challengers"].items()]
        return f"Job {details['job']}: fitted on {window}. {'; '.join(challengers)}."
    if entry["kind"] == "scored":
        scores = ", ".join(f'"{name}" has z = {score["z"]:.1f}' for name, score in details["scores"].items())
        episode_count = next(iter(details["scores"].values()))["episodes"]  # all were scored on the same episodes
        return f"Job {details['job']}: on {phrase_count(episode_count, 'later episode')}, {scores}."
    if entry["kind"] == "excluded":
        ranges = ", ".join(f"{first} to {last}" for first, last in details["revisions"])
        return f"The revisions {ranges} were excluded by {entry['by']}."
    if entry["kind"] == "rollout planned":
        units = phrase_count(details["unit_count"], "unit")
        return (
            f"Rollout {details['rollout']} of alerts was planned by {entry['by']}, for {units} in {details['order']}."
        )
    if entry["kind"] == "erased":
        lessons = phrase_count(details["lessons"], "lesson was", "lessons were")
        return f"A patient was erased by {entry['by']}, and {lessons} taken back."
    return _SENTENCES[entry["kind"]].format(**details, by=entry["by"])
