"""Cuts each node's value into a state, and judges from the states who is eligible and who is in each subgroup.

A *node* is one feature of the model, a *cut* is a bin edge, and a *state* is a bin or a category. A *finding* is a
node's state in one *slice*, which is a time step of a patient's episode. Only eligible slices get a risk.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States, kernel
from wardcast.errors import suggest_choice
from wardcast.spec.checks import KeyPath, SpecError
from wardcast.spec.schema import START_STATE, EligibilitySpec, ModelSpec, NodeSpec, Percentiles

Cuts = Mapping[str, Sequence[float]]
"""The bin edges that `fit` found for each node whose file gives percentiles."""

MISSING = "missing"
"""The state of a node that has no value, where that is evidence in itself: a test that nobody ordered."""

_KINDS_NEVER_MISSING = ("elapsed", "count", "has")

INELIGIBLE, UNDECIDED, ELIGIBLE = range(3)
"""A slice's eligibility, from worst to best. It is undecided where a rule's node has no value."""


class FailedRule(NamedTuple):
    """An eligibility rule that a slice does not pass."""

    verdict: int  # INELIGIBLE or UNDECIDED
    rule: EligibilitySpec


class Discretiser:
    """Every observed node's cuts and states. A value that equals a cut falls in the lower state.

    Attributes:
        cuts: Each node's bin edges. A category's value is its index, so theirs are 0.5, 1.5 and so on.
        states: Each node's state names, with `MISSING` last if it has that state.

    """

    def __init__(self, spec: ModelSpec, fitted_cuts: Cuts) -> None:
        self.cuts: dict[str, list[float]] = {}
        self.states: dict[str, tuple[str, ...]] = {}
        self._always_known = set()
        for name in spec.nodes:
            origin, _ = spec.trace_previous(name)
            self.cuts[name], states = _find_cuts_and_states(spec, name, fitted_cuts)
            gains_missing_state = _absence_is_evidence(spec, origin) and MISSING not in states
            self.states[name] = (*states, MISSING) if gains_missing_state else states
            if gains_missing_state or _is_never_missing(spec, spec.nodes[origin]):
                self._always_known.add(name)

        self._states_for_no_value = np.array(
            [states.index(MISSING) if MISSING in states else UNOBSERVED for states in self.states.values()], np.int8
        )
        self._all_cuts = np.array([cut for cuts in self.cuts.values() for cut in cuts], np.float64)
        self._cut_offsets = np.cumsum([0, *map(len, self.cuts.values())])

        self._columns = {name: column for column, name in enumerate(spec.nodes)}
        self._rules = spec.episode.eligible
        for position, rule in enumerate(self._rules):
            self._check_states(rule.node, rule.states or (), ("episode", "eligible", position, "states"))
        self._subgroups = list(spec.monitoring.subgroups.values())
        for name, subgroup in spec.monitoring.subgroups.items():
            self._check_states(subgroup.node, subgroup.states, ("monitoring", "subgroups", name, "states"))

    def is_always_known(self, node: str) -> bool:
        """Return whether a node has a state in every slice, unless a broken feed leaves it unknown."""
        return node in self._always_known

    def discretise(self, values: Floats) -> States:
        """Return the state number of each value in an array that is slice x node."""
        assert values.shape[1] == len(self.cuts)  # the kernel checks no bounds
        states = np.empty(values.shape, np.int8)
        values = np.ascontiguousarray(values, np.float64)
        _find_states(values, self._all_cuts, self._cut_offsets, self._states_for_no_value, states)
        return states

    def subgroup_membership(self, findings: States) -> Mask:
        """Return slice x subgroup: whether the slice is in each of the subgroups that the model file monitors."""
        is_member = np.empty((len(findings), len(self._subgroups)), np.bool_)
        for column, subgroup in enumerate(self._subgroups):
            is_member[:, column] = self._has_any_state(findings, subgroup.node, subgroup.states)
        return is_member

    def judge_eligibility(self, values: Floats, findings: States) -> Ints:
        """Return each slice's worst verdict over all the eligibility rules."""
        verdicts = np.full(len(values), ELIGIBLE, np.int64)
        for rule in self._rules:
            verdicts = np.minimum(verdicts, self._judge_rule(rule, values, findings))
        return verdicts

    def find_failed_rule(self, values: Floats, findings: States) -> FailedRule | None:
        """Return the rule with the worst verdict on the first slice, or None if that slice passes them all."""
        judged = [FailedRule(int(self._judge_rule(rule, values, findings)[0]), rule) for rule in self._rules]
        failed = [judgement for judgement in judged if judgement.verdict != ELIGIBLE]
        return min(failed, key=lambda judgement: judgement.verdict, default=None)

    def _judge_rule(self, rule: EligibilitySpec, values: Floats, findings: States) -> Ints:
        node_values = values[:, self._columns[rule.node]]
        if rule.states is not None:
            passes = self._has_any_state(findings, rule.node, rule.states)
        else:
            passes = node_values >= (-np.inf if rule.at_least is None else rule.at_least)
            passes &= node_values <= (np.inf if rule.at_most is None else rule.at_most)
        return np.where(passes, ELIGIBLE, np.where(np.isnan(node_values), UNDECIDED, INELIGIBLE))

    def _has_any_state(self, findings: States, node: str, states: Iterable[str]) -> Mask:
        is_wanted = np.zeros(len(self.states[node]) + 1, np.bool_)  # the last entry is that of `UNOBSERVED`
        is_wanted[[self.states[node].index(state) for state in states]] = True
        return is_wanted[findings[:, self._columns[node]]]

    def _check_states(self, node: str, states: Iterable[str], key_path: KeyPath) -> None:
        for state in states:
            if state not in self.states[node]:
                raise SpecError(key_path, f'{node} has no state "{state}". {suggest_choice(state, self.states[node])}')


@kernel
def _find_states(values: Floats, cuts: Floats, cut_offsets: Ints, states_for_no_value: States, states: States) -> None:
    """Fill `states` (slice x node). Node n has the `cuts` from `cut_offsets[n]` to `cut_offsets[n + 1]`."""
    for row in range(len(values)):
        for node in range(len(states_for_no_value)):
            value = values[row, node]
            if np.isnan(value):
                states[row, node] = states_for_no_value[node]
                continue
            node_cuts = cuts[cut_offsets[node] : cut_offsets[node + 1]]
            state = 0
            for cut in range(len(node_cuts)):
                state += value > node_cuts[cut]
            states[row, node] = state


def name_states(cuts: Sequence[float]) -> tuple[str, ...]:
    """Return the default names of the states that one or more cuts make.

    >>> name_states([2, 4])
    ('<=2', '2..4', '>4')
    """
    between = (f"{low:.12g}..{high:.12g}" for low, high in pairwise(cuts))
    return f"<={cuts[0]:.12g}", *between, f">{cuts[-1]:.12g}"


def _is_never_missing(spec: ModelSpec, node: NodeSpec) -> bool:
    """Return whether a node has a value even with no facts, as a count has, or a score whose points start at 0."""
    score = spec.scores.get(node.score or "")
    return node.kind in _KINDS_NEVER_MISSING or bool(score and score.points and not score.at)


def _absence_is_evidence(spec: ModelSpec, name: str) -> bool:
    """Return whether a node with no value is `MISSING`, and not merely unobserved.

    By default it is, since a test that was not ordered says something. That there is no new value in this very slice
    does not, so a `new` node is an exception. A continuous node is the other: it has only values.
    """
    node = spec.nodes[name]
    if _is_never_missing(spec, node) or spec.has_soft_evidence(name) or node.continuous:
        return False
    return node.missing == "state" or (node.missing is None and node.kind != "new")


def _find_cuts_and_states(spec: ModelSpec, name: str, fitted_cuts: Cuts) -> tuple[list[float], tuple[str, ...]]:
    node = spec.nodes[name]
    if node.cuts is None:
        if node.previous:
            _, origin_states = _find_cuts_and_states(spec, spec.trace_previous(name)[0], fitted_cuts)
            categories = (START_STATE, *origin_states)
        else:
            categories = ("no", "yes") if node.has else tuple(spec.variables[node.variables[0]].categories)
        return [number + 0.5 for number in range(len(categories) - 1)], categories
    if isinstance(node.cuts, Percentiles) and name not in fitted_cuts:
        message = "Percentile cuts come from data. Run `wardcast fit` and use the folder it writes, or list the cuts."
        raise SpecError(("nodes", name, "cuts"), message)
    cuts = list(fitted_cuts[name] if isinstance(node.cuts, Percentiles) else node.cuts)
    if node.states or not cuts:
        return cuts, tuple(node.states or ["any"])
    return cuts, name_states(cuts)
