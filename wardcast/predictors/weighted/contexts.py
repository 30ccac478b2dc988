"""Contexts: yes/no tests, such as being on oxygen, which change what every other finding means.

A *case* is one patient at one time step, a *finding* is one node's state in it, and its *class* is its label: no onset
or onset. The outcome is node 0, so a case's first column is its class.

Each node has one more table for each context, whose parents are the outcome and whether the context holds. As in
averaged one-dependence estimators (Webb, Boughton and Wang 2005), no table has two contexts, so none runs short of
cases. A context has two *sides*, inside and outside. They are numbered: every inside, then every outside.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wardcast.arrays import MAX_STATES, UNOBSERVED, Floats, Ints, Mask, States, kernel
from wardcast.bayes import Counts, Structure
from wardcast.errors import suggest_choice
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.weighted.pooled_priors import pool_rows, state_likelihood_ratios, sum_by_group
from wardcast.spec.schema import ContextSpec
from wardcast.spec.validation import KeyPath, SpecError

_CORRELATED_TABLES = 8
"""How many of a context's tables err together, since they count the same patients. It makes credible intervals as
wide as a bootstrap's at one hospital."""


@dataclass(frozen=True, eq=False)
class Contexts:
    """An outcome's contexts.

    Attributes:
        names: Their names in the model file.
        nodes: The node that each one tests, by its number in the outcome's network.
        members: Context x state of its node: whether the state is inside. The last column is for `UNOBSERVED`.

    """

    names: tuple[str, ...]
    nodes: Ints
    members: Mask

    def __len__(self) -> int:
        return len(self.names)

    def is_inside(self, cases: States) -> Mask:
        """Return case x context: whether the case is inside. One whose node is unobserved is outside."""
        is_inside: Mask = self.members[np.arange(len(self)), cases.take(self.nodes, axis=1)]
        return is_inside

    def number_sides(self, is_inside: Mask) -> Ints:
        """Return the number of the side of each context that each case is on."""
        sides: Ints = np.arange(len(self)) + len(self) * ~is_inside
        return sides

    def meanings(self, interval: OutcomeInterval) -> dict[str, object]:
        """Return what each context's counts mean. They carry over to an edited model only where this is the same."""
        node_names = interval.structure.names
        return {
            name: [interval.case_meaning, interval.node_meaning(node_names[node]), np.flatnonzero(members).tolist()]
            for name, node, members in zip(self.names, self.nodes, self.members, strict=True)
        }


def compile_contexts(interval: OutcomeInterval) -> Contexts:
    """Return the contexts that the model file gives an interval's outcome, or raise a `SpecError`."""
    context_specs = interval.outcome_spec.weights.contexts
    members = np.zeros((len(context_specs), MAX_STATES + 1), np.bool_)
    for row, (name, context) in enumerate(context_specs.items()):
        key_path = ("outcomes", interval.outcome_name, "weights", "contexts", name)
        members[row, _find_member_states(interval, context, key_path)] = True
    nodes = np.array([interval.structure.index(context.node) for context in context_specs.values()], np.int64)
    return Contexts(tuple(context_specs), nodes, members)


def _find_member_states(interval: OutcomeInterval, context: ContextSpec, key_path: KeyPath) -> list[int]:
    """Return the numbers of the states that are inside a context: those it lists, or those beyond its bound."""
    node = context.node
    observed_nodes = interval.structure.names[1:]
    if node not in observed_nodes:
        message = f'The network of {interval.outcome_name} has no node "{node}". {suggest_choice(node, observed_nodes)}'
        raise SpecError((*key_path, "node"), message)
    states = interval.discretiser.states[node]
    if context.states:
        if unknown_states := set(context.states) - set(states):
            state = min(unknown_states)
            raise SpecError((*key_path, "states"), f'{node} has no state "{state}". {suggest_choice(state, states)}')
        return [states.index(state) for state in context.states]
    cuts = interval.spec.nodes[node].cuts
    if not isinstance(cuts, list) or context.bound not in cuts:
        raise SpecError(key_path, f"A context sees only states, so list {context.bound:g} among {node}'s cuts.")
    first_above = cuts.index(context.bound) + 1
    return list(range(first_above) if context.above is None else range(first_above, len(cuts) + 1))


class ContextShifts(NamedTuple):
    """How far being on each side of a context moves each state's log likelihood ratio."""

    means: Floats  # side x all nodes' states, then a column of zeros for an unobserved node
    variances: Floats  # for each side, of a typical case's sum over its findings
    inside_shares: Floats  # for each context, the share of the cases that are inside it

    def sum_over_findings(self, structure: Structure, cases: States, sides: Ints) -> Floats:
        """Return case x context: the sum of the shifts of the case's findings, on its side of that context."""
        sums = np.empty(sides.shape)
        padded_node_count = -(-cases.shape[1] // 4) * 4  # the kernel adds four at a time
        scratch = np.full(padded_node_count, self.means.shape[1] - 1, np.uint64)
        _sum_shifts(cases, structure.state_offsets, sides, self.means, scratch, sums)
        return sums


@dataclass(frozen=True, eq=False)
class ContextCounts(Counts):
    """A network's counts, together with those of its contexts' tables.

    Attributes:
        contexts: The contexts that are counted.
        within: Class x all nodes' states x column. Each context has a column for the cases inside it, and a last
            column counts every case.

    """

    contexts: Contexts = field(kw_only=True)
    within: Floats = field(kw_only=True)

    @classmethod
    def empty(cls, structure: Structure, contexts: Contexts) -> Self:
        """Return counts of no cases."""
        within = np.zeros((2, structure.state_count, len(contexts) + 1))
        return cls(structure, np.zeros(structure.size), contexts=contexts, within=within)

    def add(self, cases: ArrayLike, weights: ArrayLike = 1.0) -> Self:
        """Count each case in the network's tables and in the contexts'. A negative weight takes it back."""
        rows = self.structure.validate_cases(cases)
        row_weights = np.full(len(rows), weights, np.float64)
        column_weights = np.column_stack([self.contexts.is_inside(rows) * row_weights[:, None], row_weights])
        within = self.within.copy()
        _count_within(rows, self.structure.state_offsets, np.ascontiguousarray(column_weights), within)
        return replace(self, values=super().add(rows, row_weights).values, within=np.maximum(within, 0.0))

    def plus(self, other: Counts) -> Self:
        """Return the sum of two sets of counts with the same contexts."""
        assert isinstance(other, ContextCounts)
        return replace(self, values=self.values + other.values, within=self.within + other.within)

    def fade(self, factor: float) -> Self:
        """Keep `factor` of every count."""
        return replace(self, values=super().fade(factor).values, within=self.within * factor)

    def describe_contexts(self) -> dict[str, dict[str, list[list[float]]]]:
        """Return, for each context and node, the cases inside the context as class x state."""
        structure = self.structure
        return {
            context: {
                structure.names[node]: self.within[:, structure.state_slice(node), column].tolist()
                for node in range(1, len(structure.nodes))
            }
            for column, context in enumerate(self.contexts.names)
        }

    def estimate_shifts(self, pooling: float, slices_per_onset: int) -> ContextShifts:
        """Return how each side's likelihood ratios differ from those of all cases, shrunk by `pooling` onsets.

        One onset is the label of `slices_per_onset` cases, so the data's share of each variance counts that often.
        """
        structure = self.structure
        side_count = 2 * len(self.contexts)
        inside = self.within[..., :-1]
        everywhere = self.within[..., -1:]
        outside = np.maximum(everywhere - inside, 0)
        counts = np.concatenate([inside, outside], axis=2).reshape(2, -1)  # class x (state, side)

        # Each node has a row on each side. Its prior is the likelihood ratios over all cases.
        node_of_state = np.repeat(np.arange(len(structure.nodes)), structure.sizes)
        rows = (node_of_state[:, None] * side_count + np.arange(side_count)).ravel()
        overall_ratios = np.repeat(state_likelihood_ratios(structure, everywhere[..., 0]), side_count)
        posterior_counts = counts + pool_rows(counts, rows, overall_ratios, pooling)
        row_sizes = sum_by_group(posterior_counts, rows)
        probabilities = posterior_counts / row_sizes.take(rows, axis=1)
        shifts = np.log(probabilities[1] / probabilities[0] / overall_ratios)

        variance_factors = (1 + (slices_per_onset - 1) * sum_by_group(counts, rows) / row_sizes) / (row_sizes + 1)
        shift_variances = ((1 / probabilities - 1) * variance_factors.take(rows, axis=1)).sum(axis=0)
        is_child_state = np.isin(node_of_state, structure.children[0])
        typical_variances = ((probabilities[0] * shift_variances).reshape(-1, side_count).T * is_child_state).sum(
            axis=1
        )
        typical_variances *= min(_CORRELATED_TABLES, len(structure.children[0]))

        means = np.zeros((side_count, len(node_of_state) + 1))
        means[:, :-1] = shifts.reshape(-1, side_count).T * is_child_state
        # The first two states are the outcome's, so between them they count every case once.
        inside_shares = inside[:, :2].sum(axis=(0, 1)) / max(everywhere[:, :2].sum(), 1e-300)
        return ContextShifts(means, typical_variances, inside_shares)


@kernel
def _count_within(cases: States, state_offsets: Ints, column_weights: Floats, within: Floats) -> None:
    """Add each case's weight for each column to the cell of its label and each of its observed states."""
    for row in range(len(cases)):
        label = cases[row, 0]
        for node in range(cases.shape[1]):
            if cases[row, node] != UNOBSERVED:
                state = state_offsets[node] + cases[row, node]
                for column in range(column_weights.shape[1]):
                    within[label, state, column] += column_weights[row, column]


@kernel
def _sum_shifts(
    cases: States, state_offsets: Ints, sides: Ints, shifts: Floats, states: NDArray[np.uint64], sums: Floats
) -> None:
    """Fill `sums`. `states` is scratch space, padded to a multiple of 4 with the column of zeros."""
    for row in range(len(cases)):
        for node in range(cases.shape[1]):
            is_observed = cases[row, node] != UNOBSERVED
            states[node] = state_offsets[node] + cases[row, node] if is_observed else state_offsets[-1]
        for context in range(sides.shape[1]):
            side = np.uint64(sides[row, context])
            # Two running sums, so that an addition need not wait for the one before.
            first_sum = 0.0
            second_sum = 0.0
            for block in range(len(states) // 4):
                first_sum += shifts[side, states[4 * block]] + shifts[side, states[4 * block + 1]]
                second_sum += shifts[side, states[4 * block + 2]] + shifts[side, states[4 * block + 3]]
            sums[row, context] = first_sum + second_sum
