"""Groups the nodes' shares in a risk by clinical variable, and chooses the finding that speaks for each group.

A *share* is one node's part in the difference of log odds between a patient and their reference.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from math import log

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes.explanation import NOTABLE_LOG_ODDS
from wardcast.reasoning.attribution import attribute_difference
from wardcast.reasoning.node_roles import ContributionKind, NodeReading, find_node_roles, read_nodes
from wardcast.reasoning.references import ReferenceStep, list_reference_steps
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.wording import NodeWording, find_wordings
from wardcast.spec.clinical import DIFFERENCE_KINDS, LEVEL_KINDS

_LEAST_NORMAL_REASON = log(1.25)
_LEAST_FIXED_TRAIT_REASON = log(1.5)


@dataclass(frozen=True, eq=False)
class NodeShare:
    """One node's part in one step from the patient to their reference."""

    wording: NodeWording
    reading: NodeReading
    kind: ContributionKind
    log_odds: float
    interval_log_odds: Floats
    step: ReferenceStep

    @property
    def name(self) -> str:
        """The node's name."""
        return self.wording.role.name

    @property
    def is_as_reference(self) -> bool:
        """Whether the step leaves the node as the patient has it."""
        state = self.reading.state
        reference = self.step.reference
        if self.name in reference.continuous_values:
            return self.reading.value == reference.continuous_values[self.name]
        return state != UNOBSERVED and state == reference.findings[self.wording.role.column]

    @property
    def is_uncredited(self) -> bool:
        """Whether the reference keeps its state, so that it is not credited with lowering the risk."""
        return self.name in self.step.uncredited

    @cached_property
    def abnormality(self) -> float | None:
        """How far the patient's own value is outside its normal range, or None if it is not known to be."""
        return self.wording.role.measure_abnormality(self.reading) if self.kind == "patient" else None

    @cached_property
    def text(self) -> str:
        """The finding in words. Of a measured value, the pattern of care knows only that there is one."""
        if self.kind == "care" and not self.wording.role.is_care:
            return self.wording.phrase_presence(self.reading)
        return self.wording.phrase(self.reading)


@dataclass(frozen=True, eq=False)
class ShareGroup:
    """The shares that make one contribution."""

    name: str
    kind: ContributionKind
    log_odds: float
    shares: list[NodeShare]  # those that pull hardest in the group's own direction first

    @cached_property
    def lead(self) -> NodeShare:
        """The finding that speaks for the group. An abnormal value comes first, above all the latest one."""

        def rank(share: NodeShare) -> tuple[bool, bool, bool]:
            role = share.wording.role
            agrees = share.log_odds * self.log_odds >= 0 and not share.is_as_reference
            is_abnormal = self.kind == "patient" and role.may_be_abnormal(share.reading)
            return agrees, is_abnormal, role.is_latest and (is_abnormal or not self.log_odds)

        lead = max(self.shares, key=rank)
        if self.latest and lead.wording.role.kind in LEVEL_KINDS and lead.reading.value == self.latest.reading.value:
            return self.latest  # the highest value in 12 hours, say, is the present one
        return lead

    @cached_property
    def latest(self) -> NodeShare | None:
        """The share of the variable's latest value, if the group is of the patient's own state and has one."""
        latest_shares = (share for share in self.shares if share.wording.role.kind == "last")
        return next(latest_shares, None) if self.kind == "patient" else None

    @property
    def is_treatment(self) -> bool:
        """Whether it is of a `treatment`."""
        return self.shares[0].wording.role.is_treatment

    @cached_property
    def abnormal(self) -> NodeShare | None:
        """The share of the latest value if that is abnormal, or else of the most abnormal, if there is any."""
        abnormal_shares = (share for share in self.shares if share.abnormality is not None)
        return max(abnormal_shares, key=lambda share: (share.wording.role.is_latest, share.abnormality), default=None)

    @property
    def lowers_though_abnormal(self) -> bool:
        """Whether it has an abnormal value and lowers the risk, as only a variable with no `worse` direction can."""
        return self.abnormal is not None and self.log_odds <= -NOTABLE_LOG_ODDS

    @property
    def is_abnormal_but_uncounted(self) -> bool:
        """Whether it has an abnormal value that hardly moves the risk. An earlier one that has passed is left out."""
        if self.abnormal is None or self.lowers_though_abnormal:
            return False
        if self.latest and not self.abnormal.wording.role.is_latest:
            return False
        return self.abnormal.is_uncredited or self.log_odds < NOTABLE_LOG_ODDS

    @property
    def is_worth_naming(self) -> bool:
        """Whether it may be given as a reason. An age or a sex, or values that are all normal, must count clearly."""
        if self.lowers_though_abnormal:
            return False
        if self.shares[0].wording.role.is_fixed_trait:
            return abs(self.log_odds) >= _LEAST_FIXED_TRAIT_REASON
        ranged = [share for share in self.shares if share.wording.role.normal]
        is_normal = bool(ranged) and not any(share.wording.role.may_be_abnormal(share.reading) for share in ranged)
        return not (is_normal and 0 < self.log_odds < _LEAST_NORMAL_REASON)

    @cached_property
    def text(self) -> str:
        """The leading finding in words. A trend or a change follows the latest value."""
        lead = self.lead
        if self.latest and lead.wording.role.kind in DIFFERENCE_KINDS:
            return lead.wording.phrase(lead.reading, opening=f"{self.latest.text},")
        return lead.text


def group_shares(subject: Subject) -> tuple[list[ShareGroup], list[ReferenceStep]]:
    """Return the contributions' shares in the order in which they are shown, and the steps to the reference."""
    subject.check_predictable()
    roles = find_node_roles(subject.model)
    wordings = find_wordings(subject.model)
    readings = read_nodes(subject)
    steps = list_reference_steps(subject, readings)

    shares_by_group = defaultdict[tuple[str, ContributionKind], list[NodeShare]](list)
    start = subject
    for step in steps:
        attribution = attribute_difference(start, step.reference)
        for node in step.nodes:
            column = roles[node].column
            node_log_odds = float(attribution.at_horizon[column])
            shares_by_group[roles[node].group(step.kind), step.kind].append(
                NodeShare(
                    wordings[node], readings[node], step.kind, node_log_odds, attribution.by_interval[:, column], step
                )
            )
        start = step.reference

    groups = []
    for (name, kind), shares in shares_by_group.items():
        total = sum(share.log_odds for share in shares)
        shares.sort(key=lambda share: share.log_odds, reverse=total >= 0)
        groups.append(ShareGroup(name, kind, total, shares))
    return sorted(groups, key=lambda group: (group.kind == "care", -abs(group.log_odds))), steps
