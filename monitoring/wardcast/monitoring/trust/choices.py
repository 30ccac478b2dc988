"""Describes the relearning job in hand, and exactly what approving, rejecting or rolling back would do.

Each choice carries the request that makes it. That names the state which was described, so the server refuses it if
someone else has acted first. A *challenger* is a refitted version, on trial against the one in service.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from wardcast.bayes.explanation import format_percent
from wardcast.evaluation.gate import AlertComparison
from wardcast.learning.challengers import NEW_ARCS, NEW_TABLES, REFIT
from wardcast.monitoring.drift import DriftReport
from wardcast.phrases import phrase_count
from wardcast.reasoning.learned_effects import describe_structure_changes
from wardcast.spec.display import name_outcome
from wardcast.store.learning.jobs import RelearningStage
from wardcast.store.registry import rollbacks
from wardcast.store.registry.models import StoredModel
from wardcast.versions.model import Model

_TITLES = {REFIT: "Refitted", NEW_ARCS: "Refitted with new links", NEW_TABLES: "With new interactions"}


class ChallengerBenefit(Struct):
    """What a challenger would have meant for one outcome's cases and alerts."""

    outcome: str
    counts: AlertComparison
    text: str


class ChallengerSummary(Struct):
    """One challenger, in words."""

    name: str
    title: str
    has_passed: bool
    changes: str
    benefits: list[ChallengerBenefit]  # none before the first comparison
    z: float | None


class RelearningSummary(Struct):
    """The job in hand."""

    text: str
    challengers: list[ChallengerSummary]  # any that has passed comes first


class ModelChoice(Struct):
    """Something that an administrator may do, by posting `body` to `path`."""

    label: str
    question: str
    consequences: list[str]
    path: str
    body: dict[str, Any]


def summarise_relearning(model: Model, drift: DriftReport) -> RelearningSummary | None:
    """Return how far the job has come, and what each challenger would have meant for cases and alerts."""
    job = drift.job
    if not job:
        return None
    later_stays = phrase_count(job["episodes"], "later stay")
    if job["winner"]:
        text = f"A challenger has proved better on {later_stays}, and waits for approval."
    elif drift.paused or drift.holds or any(not outage["until"] for outage in drift.outages):
        text = "Relearning waits while learning is paused or held, or a feed is broken."
    elif job["stage"] == RelearningStage.FITTING:
        text = "Challengers are being fitted on recent patients."
    else:
        text = f"Challengers are on trial, with {later_stays} so far. None has proved better yet."
    challengers = [
        ChallengerSummary(
            name=name,
            title=_TITLES.get(name, name),
            has_passed=name == job["winner"],
            changes=describe_structure_changes(model, challenger),
            benefits=_list_benefits(model, challenger),
            z=challenger["score"] and challenger["score"]["z"],
        )
        for name, challenger in job["challengers"].items()
    ]
    return RelearningSummary(text, sorted(challengers, key=lambda challenger: not challenger.has_passed))


def _list_benefits(model: Model, challenger: Mapping[str, Any]) -> list[ChallengerBenefit]:
    benefits = []
    for outcome, fields in challenger["benefits"].items():
        counts = AlertComparison(**fields)
        threshold = format_percent(counts.threshold)
        level = f"the alert threshold of {threshold}" if counts.is_alert_threshold else f"a risk of {threshold}"
        text = (
            f"At {level}, it would have caught {counts.challenger_caught:,} of {phrase_count(counts.cases, 'case')} of "
            f"{name_outcome(model.spec, outcome)}, against {counts.champion_caught:,} now, and alerted on "
            f"{counts.challenger_alerted:,} of {phrase_count(counts.episodes, 'stay')}, "
            f"against {counts.champion_alerted:,} now."
        )
        benefits.append(ChallengerBenefit(outcome, counts, text))
    return benefits


def list_choices(
    connection: Connection, stored: StoredModel, drift: DriftReport, line: int, *, is_candidate: bool
) -> list[ModelChoice]:
    """Return what can be done now. `line` is the version that began the present line of revisions."""
    risks = "the candidate's risks" if is_candidate else "every risk at the bedside"
    choices = []
    if drift.job and drift.job["winner"]:
        choices.append(_describe_approval(stored.model, drift.job, risks))
    if drift.job:
        consequences = ["The model stays as it is.", _describe_discarded(drift.job), *_describe_closed_alarms(drift)]
        choices.append(
            ModelChoice("Reject", "End this relearning?", consequences, "/model/reject", {"job": drift.job["id"]})
        )
    target = rollbacks.find_default_target(connection, stored.id)
    if target is not None and not rollbacks.find_obstacle(connection, stored.id, target):
        consequences = [
            f"This undoes the promotion that made version {target + 1}.",
            f"Version {target} first learns the routine updates made since, and then gives {risks}, as a new version.",
            *([_describe_discarded(drift.job)] if drift.job else []),
            *_describe_closed_alarms(drift),
            "Calibration is measured afresh.",
        ]
        body = {"version": target, "line": line, "job": drift.job["id"] if drift.job else None}
        choices.append(ModelChoice("Roll back", f"Go back to version {target}?", consequences, "/model/rollback", body))
    return choices


def _describe_approval(model: Model, job: Mapping[str, Any], risks: str) -> ModelChoice:
    winner = job["winner"]
    challenger = job["challengers"][winner]
    consequences = [
        f"It first learns the routine updates made since its fit, and then gives {risks}, as a new version.",
        describe_structure_changes(model, challenger),
        *(benefit.text for benefit in _list_benefits(model, challenger)),
        *(["The other challengers are discarded."] if len(job["challengers"]) > 1 else []),
        "Calibration is measured afresh. You can roll back.",
    ]
    question = f"Switch to the challenger “{_TITLES.get(winner, winner)}”?"
    return ModelChoice("Approve", question, consequences, "/model/promote", {"job": job["id"], "challenger": winner})


def _describe_discarded(job: Mapping[str, Any]) -> str:
    if winner := job["winner"]:
        return f"The challenger “{_TITLES.get(winner, winner)}”, which waits for approval, is discarded for good."
    return "The relearning in hand ends, and its challengers are discarded for good."


def _describe_closed_alarms(drift: DriftReport) -> list[str]:
    return ["The open drift alarms are closed. They come back if the drift goes on."] if drift.open_alarms else []
