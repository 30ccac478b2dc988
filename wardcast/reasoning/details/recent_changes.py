"""Says what has moved a patient's risk since an earlier time step, in parts that add up.

A *node* is one feature, and a *finding* is its state. As in an explanation, the patient's own state is kept apart from
their *pattern of care*: a first lactate of 8 is two changes, that it was measured and that it is not normal. A node is
*ordered* if the model file says which way it is `worse`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isnan
from typing import Literal

import numpy as np

from wardcast.bayes.explanation import FindingChange
from wardcast.log_odds import logit
from wardcast.reasoning.attribution import attribute_difference, predict_mixed_risks
from wardcast.reasoning.details.hidden_states import list_carried_nodes, phrase_hidden_change
from wardcast.reasoning.node_roles import ContributionKind, NodeReading, NodeRole, find_node_roles, read_nodes
from wardcast.reasoning.references import find_typical_states
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.wording import NOT_AN_EFFECT, find_wordings
from wardcast.spec.clinical import DIFFERENCE_KINDS
from wardcast.versions.model import Model

_Readings = Mapping[str, NodeReading]
_SMALLEST_REMAINDER = 1e-9


@dataclass(frozen=True)
class RiskChange(FindingChange):
    """What the change in one variable's values, or in its part in the pattern of care, adds to the log odds."""

    kind: ContributionKind | Literal["other"]
    text: str


def changes(subject: Subject, earlier: Subject) -> list[RiskChange]:
    """Return the parts of the move in log odds from an earlier time step's risk to this one's.

    The patient's own state comes first, then their care, each the largest first. An abnormal ordered value is said to
    lower the risk only if it has moved towards normal. Any other such fall, as when a mean catches up with a pulse that
    stays high, goes to a last part of the kind "other". So does the passing of time, in a forecast that counts it.
    """
    subject, hidden_changes = _take_back_hidden_states(subject, earlier)
    before = read_nodes(earlier)
    after = read_nodes(subject)
    shares = _share_out(subject, earlier, before, after)
    roles = find_node_roles(subject.model)
    not_improving = _list_abnormal_and_not_improving(roles, before, after)

    shares_by_group = defaultdict[tuple[str, ContributionKind], dict[str, float]](dict)
    for (node, kind), share in shares.items():
        is_uncredited = kind == "patient" and node in not_improving and share < 0
        shares_by_group[roles[node].group(kind), kind][node] = 0.0 if is_uncredited else share
    risk_changes = [
        RiskChange(
            name=name,
            before=_label_states(before, list(node_shares)),
            after=_label_states(after, list(node_shares)),
            log_odds=sum(node_shares.values()),
            kind=kind,
            text=_phrase_change(subject.model, _choose_lead(roles, node_shares), kind, before, after),
        )
        for (name, kind), node_shares in shares_by_group.items()
    ]
    explained = sum(change.log_odds for change in risk_changes)
    risk_changes += hidden_changes
    risk_changes.sort(key=lambda change: (change.kind == "care", -abs(change.log_odds)))

    now, then = logit(np.concatenate([predict_mixed_risks(end, end, [[]]) for end in (subject, earlier)])).tolist()
    remainder = now - then - explained
    if abs(remainder) >= _SMALLEST_REMAINDER:
        risk_changes.append(RiskChange("other changes", {}, {}, remainder, "other", "Other changes"))
    return risk_changes


def _take_back_hidden_states(subject: Subject, earlier: Subject) -> tuple[Subject, list[RiskChange]]:
    """Return the subject with a trajectory's evidence as it was earlier, and the change that this accounts for.

    A finding that has passed into the history has not gone away, so the two are told as one change of the state.
    """
    carried_nodes = list_carried_nodes(subject)
    if not carried_nodes:
        return subject, []
    as_before = replace(subject.with_findings_of(earlier, carried_nodes), history=earlier.history)
    now, then = logit(np.concatenate([predict_mixed_risks(end, end, [[]]) for end in (subject, as_before)])).tolist()
    text = phrase_hidden_change(subject, earlier)
    return as_before, [RiskChange("hidden states", {}, {}, now - then, "patient", text)]


def _share_out(
    subject: Subject, earlier: Subject, before: _Readings, after: _Readings
) -> dict[tuple[str, ContributionKind], float]:
    """Return each changed node's share of each kind, by going back in three steps from now to then.

    The values go back, or to normal if they are new. Then the care goes back. Last come the values that were lost.
    """
    roles = find_node_roles(subject.model)
    typical = find_typical_states(subject.model, subject.predictor)
    changed = subject.list_differing_nodes(earlier)
    own_nodes = [node for node in changed if not roles[node].is_care]
    moved = [node for node in own_nodes if before[node].has_value and after[node].has_value]
    gained = [node for node in own_nodes if after[node].has_value and node not in moved]
    lost = [node for node in own_nodes if before[node].has_value and node not in moved]

    with_old_values = typical.make_neutral(subject.with_findings_of(earlier, moved), gained)
    as_before = subject.with_findings_of(earlier, changed)
    with_old_care = typical.make_neutral(as_before, lost)
    steps: list[tuple[ContributionKind, list[str], Subject, Subject]] = [
        ("patient", moved + gained, subject, with_old_values),
        ("care", with_old_values.list_differing_nodes(with_old_care), with_old_values, with_old_care),
        ("patient", lost, with_old_care, as_before),
    ]
    shares = {}
    for kind, nodes, start, end in steps:
        if nodes:
            node_shares = attribute_difference(start, end).at_horizon
            shares.update({(node, kind): float(node_shares[roles[node].column]) for node in nodes})
    return shares


def _list_abnormal_and_not_improving(roles: Mapping[str, NodeRole], before: _Readings, after: _Readings) -> set[str]:
    """Return the ordered nodes whose own value, or variable's latest, is abnormal and has not moved towards normal."""
    stuck_nodes = {
        name
        for name, reading in after.items()
        if roles[name].may_be_abnormal(reading) and not _has_improved(roles[name], before[name], reading)
    }
    stuck_variables = {roles[name].variables[0] for name in stuck_nodes if roles[name].kind in ("last", "new")}
    return {
        name
        for name in after
        if roles[name].worse and (name in stuck_nodes or not stuck_variables.isdisjoint(roles[name].variables))
    }


def _has_improved(role: NodeRole, before: NodeReading, after: NodeReading) -> bool:
    """Return whether a node with a normal range has moved to a state nearer the middle of it, without crossing it."""
    if not (role.normal and before.has_value and before.state >= 0):
        return False
    if role.is_continuous and not isnan(before.value + after.value):
        middle = sum(role.normal) / 2
        return middle <= after.value < before.value or before.value < after.value <= middle
    normal_state = int(np.searchsorted(role.cuts, sum(role.normal) / 2))
    return normal_state <= after.state < before.state or before.state < after.state <= normal_state


def _choose_lead(roles: Mapping[str, NodeRole], node_shares: Mapping[str, float]) -> str:
    """Return the node that speaks for a change: the latest value if it pulls the same way, and else the strongest."""
    total = sum(node_shares.values())

    def rank(node: str) -> tuple[bool, bool, float]:
        return node_shares[node] * total > 0, roles[node].is_latest, abs(node_shares[node])

    return max(node_shares, key=rank)


def _phrase_change(model: Model, node: str, kind: ContributionKind, before: _Readings, after: _Readings) -> str:
    wording = find_wordings(model)[node]
    if kind == "patient" and wording.role.kind in DIFFERENCE_KINDS and not before[node].has_value:
        # Alone, "Urea 28 mg/dL below the value before" would be read as a urea of 28.
        return wording.phrase(after[node], opening=_phrase_latest_value(model, wording.role, after))
    if kind == "patient":
        return wording.phrase_change(before[node], after[node])
    if not wording.role.is_care:
        return wording.phrase_presence(after[node])
    return wording.phrase(after[node]) + (NOT_AN_EFFECT if wording.role.is_treatment and not model.spec.causal else "")


def _phrase_latest_value(model: Model, role: NodeRole, readings: _Readings) -> str | None:
    """Return the latest value of a node's variable, as in "Urea 14 mg/dL,", if the model has a node for that."""
    for name, wording in find_wordings(model).items():
        if wording.role.kind == "last" and wording.role.variables == role.variables and readings[name].has_value:
            return f"{wording.phrase(readings[name])},"
    return None


def _label_states(readings: _Readings, nodes: Sequence[str]) -> dict[str, str]:
    return {node: label for node in nodes if (label := readings[node].label)}
