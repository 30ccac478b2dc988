"""Shortens an explanation to the rows that the patient page shows, and ties each to the measurements behind it."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from wardcast.reasoning.details.contributions import VariableContribution
from wardcast.reasoning.node_roles import find_node_roles
from wardcast.reasoning.subject import Subject
from wardcast.serving.risks.live_explanation import compare_with_earlier_slice, explain_with_quotes
from wardcast.serving.risks.live_patient import LivePatient
from wardcast.spec.display import capitalise

_MAX_OWN_REASONS = 6
_MAX_CARE_REASONS = 4
_MAX_CHANGES = 3
_LEAST_LOG_ODDS = 0.05


class Reason(Struct):
    """One thing that moves the risk: upwards, if its `log_odds` are positive."""

    text: str
    log_odds: float
    variables: list[str] = []  # those behind it that have a lane in the timeline
    quote: str | None = None  # the sentence of a report that it was read from


class Reasons(Struct):
    """Why a risk is what it is. `patient` and `care` together lead from the `baseline` risk to the patient's."""

    summary: str
    baseline: float
    patient: list[Reason]  # their own state, the largest first
    care: list[Reason]  # their treatments, and which tests were done
    hidden_states: list[str]  # a sentence on each hidden parent of the outcome
    since: str | None  # the time with which `changes` compare the present
    changes: list[Reason]


def build_reasons(live: LivePatient, subject: Subject, lane_variables: Collection[str]) -> Reasons:
    """Return the main reasons for a patient's risk, and the main changes in their own state lately."""
    explanation = explain_with_quotes(live, subject)
    roles = find_node_roles(subject.model)

    def find_variables(nodes: Collection[str]) -> list[str]:
        variables = dict.fromkeys(variable for node in nodes for variable in roles[node].variables)
        return [variable for variable in variables if variable in lane_variables]

    def to_reason(part: VariableContribution) -> Reason:
        variables = find_variables([finding.node for finding in part.findings])
        return Reason(capitalise(part.text), part.log_odds, variables, part.quote)

    own = [to_reason(part) for part in explanation.contributions if part.kind == "patient"]
    care = [to_reason(part) for part in explanation.contributions if part.kind == "care"]
    comparison = compare_with_earlier_slice(live, subject, None)
    changes = [
        Reason(capitalise(change.text), change.log_odds, find_variables(change.after))
        for change in (comparison.changes if comparison else ())
        if change.kind == "patient" and abs(change.log_odds) >= _LEAST_LOG_ODDS
    ]
    return Reasons(
        summary=explanation.summary,
        baseline=explanation.baseline,
        patient=_keep_largest(own, _MAX_OWN_REASONS),
        care=_keep_largest(care, _MAX_CARE_REASONS),
        hidden_states=[effect.text for effect in explanation.hidden_states],
        since=comparison.time if comparison else None,
        changes=changes[:_MAX_CHANGES],
    )


def _keep_largest(reasons: Sequence[Reason], limit: int) -> list[Reason]:
    """Return the first few reasons that matter, any with a quote, and one for the rest, so that they still add up."""
    kept = []
    rest = 0.0
    for rank, reason in enumerate(reasons):
        if reason.quote or (rank < limit and abs(reason.log_odds) >= _LEAST_LOG_ODDS):
            kept.append(reason)
        else:
            rest += reason.log_odds
    if abs(rest) >= _LEAST_LOG_ODDS:
        kept.append(Reason("All the rest together" if kept else "Small things together", rest))
    return kept
