"""Cuts values into findings, and decides who is eligible."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States
from wardcast.errors import suggest_choice
from wardcast.spec.schema import EligibilitySpec, ModelSpec, NodeSpec, Percentiles
from wardcast.spec.validation import SpecError

Cuts = Mapping[str, Sequence[float]]
"""The cuts that `fit` found for each node whose file gives percentiles."""

MISSING = "missing"
_NEVER_MISSING = ("elapsed", "count", "has")


INELIGIBLE, UNDECIDED, ELIGIBLE = range(3)


class Discretiser:
    """Every observed node's states. A value equal to a cut falls in the lower state."""

    def __init__(self, spec: ModelSpec, fitted: Cuts) -> None:
        self._rules = [(list(spec.nodes).index(rule.node), rule) for rule in spec.episode.eligible]
        self.states: dict[str, tuple[str, ...]] = {}
        self.cuts: dict[str, list[float]] = {}
        missing, self._always_known = [], set()
        for name, node in spec.nodes.items():
            self.cuts[name], states = _cuts_and_states(spec, name, node, fitted)
            # This slice's measurement says nothing by its absence; for the rest, "not ordered" is evidence.
            as_state = node.missing == "state" or (node.missing is None and node.kind != "new")
            as_state = as_state and node.kind not in _NEVER_MISSING and MISSING not in states
            as_state = as_state and not (node.last and spec.variables[node.last].prevalence)
            self.states[name] = (*states, MISSING) if as_state else states
            self._always_known |= {name} if as_state or node.kind in _NEVER_MISSING else set()
            missing.append(self.states[name].index(MISSING) if MISSING in self.states[name] else UNOBSERVED)
        self._missing = np.array(missing, np.int8)
        self._cuts = np.full((max(map(len, self.cuts.values())), len(missing)), np.inf)
        for i, cuts in enumerate(self.cuts.values()):
            self._cuts[: len(cuts), i] = cuts
        for i, rule in enumerate(spec.episode.eligible):
            for state in set(rule.states or ()) - set(choices := self.states[rule.node]):
                message = f'{rule.node} has no state "{state}". {suggest_choice(state, choices)}'
                raise SpecError(("episode", "eligible", i, "states"), message)
        self._subgroups = []
        for name, group in spec.monitoring.subgroups.items():
            for state in set(group.states) - set(choices := self.states[group.node]):
                message = f'{group.node} has no state "{state}". {suggest_choice(state, choices)}'
                raise SpecError(("monitoring", "subgroups", name, "states"), message)
            self._subgroups.append((list(spec.nodes).index(group.node), list(map(choices.index, group.states))))

    def is_always_known(self, node: str) -> bool:
        return node in self._always_known

    def subgroup_membership(self, findings: States) -> Mask:
        """Return a row for each slice, and a column for each subgroup."""
        members = np.empty((len(findings), len(self._subgroups)), np.bool_)
        for i, (column, states) in enumerate(self._subgroups):
            members[:, i] = np.isin(findings[:, column], states)
        return members

    def discretise(self, values: Floats) -> States:
        states = (values[:, None, :] > self._cuts).sum(axis=1, dtype=np.int8)
        return np.ascontiguousarray(np.where(np.isnan(values), self._missing, states))

    def judge_eligibility(self, values: Floats, findings: States) -> Ints:
        """Return each slice's worst verdict over all the rules."""
        verdicts = np.full(len(values), ELIGIBLE, np.int64)
        for column, rule in self._rules:
            verdicts = np.minimum(verdicts, self._verdicts(rule, values[:, column], findings[:, column]))
        return verdicts

    def find_failed_rule(self, values: Floats, findings: States) -> tuple[int, EligibilitySpec] | None:
        """Return the rule that stands most in the way of one slice, if any does."""
        judged = [(int(self._verdicts(r, values[:, c], findings[:, c])[0]), r) for c, r in self._rules]
        return min((pair for pair in judged if pair[0] != ELIGIBLE), key=lambda pair: pair[0], default=None)

    def _verdicts(self, rule: EligibilitySpec, values: Floats, findings: States) -> Ints:
        if rule.states is not None:
            passes = np.isin(findings, [self.states[rule.node].index(state) for state in rule.states])
        else:
            passes = values >= (-np.inf if rule.at_least is None else rule.at_least)
            passes &= values <= (np.inf if rule.at_most is None else rule.at_most)
        return np.where(passes, ELIGIBLE, np.where(np.isnan(values), UNDECIDED, INELIGIBLE))


def _cuts_and_states(spec: ModelSpec, name: str, node: NodeSpec, fitted: Cuts) -> tuple[list[float], tuple[str, ...]]:
    if node.cuts is None:
        states = ("no", "yes") if node.has else tuple(spec.variables[node.variables[0]].categories)
        return [i + 0.5 for i in range(len(states) - 1)], states
    if isinstance(node.cuts, Percentiles) and name not in fitted:
        message = "Percentile cuts come from data. Run `wardcast fit` and use the folder it writes, or list the cuts."
        raise SpecError(("nodes", name, "cuts"), message)
    cuts = list(fitted[name] if isinstance(node.cuts, Percentiles) else node.cuts)
    if node.states or not cuts:
        return cuts, tuple(node.states or ["any"])
    return cuts, name_states(cuts)


def name_states(cuts: Sequence[float]) -> tuple[str, ...]:
    between = (f"{low:.12g}..{high:.12g}" for low, high in pairwise(cuts))
    return f"<={cuts[0]:.12g}", *between, f">{cuts[-1]:.12g}"
