"""Two-slice dynamic Bayesian networks: filter, smoother and forecast.

A slice is one time step. Cases have the shape (slices, nodes), and marginals the shape (slices, state_count).
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States
from wardcast.bayes.core.network import Network, Posteriors
from wardcast.bayes.core.structure import Node, Structure
from wardcast.bayes.inference.circuit import Circuit, FactorScope, compile_circuit
from wardcast.bayes.inference.propagation import propagate, propagate_chain, propagate_chains
from wardcast.errors import WardcastError


class DynamicNetwork:
    """A network repeated over slices, run by the interface algorithm (Murphy 2002).

    `previous` maps each node that represents the previous slice to the node that it repeats. The
    tables of those nodes give the state one step before the first slice.

    A *belief* is the joint distribution of the repeated nodes, as one flat array. Parts of the
    network that share no arc keep separate blocks in it, so independent chains stay cheap. The repeated
    nodes that are `joined` share one block whatever their arcs, so that `condition` can tie them.

    >>> states = ("dry", "wet")
    >>> structure = Structure(
    ...     [Node("was", states), Node("sky", states, ("was",)), Node("umbrella", ("no", "yes"), ("sky",))]
    ... )
    >>> tables = {"was": [1, 1], "sky": [[7, 3], [3, 7]], "umbrella": [[8, 2], [1, 9]]}
    >>> weather = DynamicNetwork(Network.from_tables(structure, tables), {"was": "sky"})
    >>> beliefs, marginals = weather.filter(structure.encode([{"umbrella": "yes"}] * 2))
    >>> round(weather.posteriors(marginals[-1])["sky"]["wet"], 3)
    0.883
    """

    def __init__(self, network: Network, previous: Mapping[str, str], joined: Collection[str] = ()) -> None:
        self.network = network
        self._joined = joined
        self.previous = dict(previous)
        self.structure = structure = network.structure
        current_of = {structure.index(earlier): structure.index(current) for earlier, current in previous.items()}
        _validate_previous_slice(structure, current_of)
        # The nodes in each block of a belief, as the previous slice and as the current one numbers them.
        self._previous_blocks = _find_belief_blocks(structure, current_of, set(map(structure.index, joined)))
        self._current_blocks = tuple(tuple(current_of[node] for node in block) for block in self._previous_blocks)
        # How many states a case may give each node: none, for a node of the previous slice.
        self._observable_sizes = np.array(
            [0 if node in current_of else size for node, size in enumerate(structure.sizes)], np.int64
        )
        self._circuit = _compile_slice(structure, self._previous_blocks, self._current_blocks)

    @cached_property
    def initial(self) -> Floats:
        """The belief before the first slice."""
        [no_evidence] = self._unobserved_cases(1)
        blocks = [np.empty(0)]
        for block in self._previous_blocks:
            names = [self.structure.names[node] for node in block]
            blocks.append(self.network.joint(names, no_evidence).ravel())
        return np.concatenate(blocks)

    def filter(self, cases: ArrayLike, belief: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the belief and the marginals after each slice, given the slices so far.

        To resume an earlier run, pass its last `belief`.
        """
        before = self.initial if belief is None else belief
        result = propagate(self._circuit, self.network.tables, self._validate_cases(cases), before, chained=True)
        return result.forward, result.marginals

    def beliefs(self, cases: ArrayLike, belief: Floats | None = None) -> Floats:
        """Filter, and return only the belief after each slice, which takes less time."""
        before = self.initial if belief is None else belief
        return propagate_chain(self._circuit, self.network.tables, self._validate_cases(cases), before)

    def filter_sequences(self, cases: ArrayLike, is_start: Mask, before: Floats) -> Floats:
        """Return `beliefs` of many sequences end to end. One begins at each `is_start`, from that row of `before`."""
        rows = self._validate_cases(cases)
        if not len(rows) == len(is_start) == len(before):
            raise WardcastError("Give one entry of `is_start`, and one row of `before`, for each case.")
        return propagate_chains(self._circuit, self.network.tables, rows, is_start, before)

    def smooth(self, cases: ArrayLike) -> Floats:
        """Return each slice's marginals, given all the slices."""
        rows = self._validate_cases(cases)
        beliefs, marginals = self.filter(rows)
        from_later_slices = None
        for step in reversed(range(len(rows))):
            before = beliefs[step - 1] if step else self.initial
            result = propagate(self._circuit, self.network.tables, rows[step : step + 1], before, from_later_slices)
            marginals[step] = result.marginals[0]
            from_later_slices = result.backward
        return marginals

    def forecast(self, belief: Floats, steps: int) -> Floats:
        """Return the marginals of each of the next `steps` slices, with nothing observed in them."""
        _, marginals = self.filter(self._unobserved_cases(steps), belief)
        return marginals

    def advance(self, beliefs: Floats) -> tuple[Floats, Floats]:
        """Return the belief and the marginals one slice after each row of `beliefs`, with nothing observed in it."""
        result = propagate(self._circuit, self.network.tables, self._unobserved_cases(len(beliefs)), beliefs)
        return result.forward, result.marginals

    def step(self, cases: ArrayLike, beliefs: Floats) -> tuple[Floats, Floats]:
        """Filter one slice for each row of `beliefs`. Return the beliefs after, and each case's log probability."""
        result = propagate(self._circuit, self.network.tables, self._validate_cases(cases), beliefs)
        return result.forward, result.log_evidence

    def joint_probabilities(self, beliefs: Floats, nodes: Sequence[str]) -> Floats:
        """Return the joint distribution of some repeated nodes of one block, as a flat row for each belief."""
        cells, joint_states = self._locate(nodes)
        by_state = beliefs[:, cells].take(np.argsort(joint_states, kind="stable"), axis=1)
        state_count = int(joint_states.max()) + 1
        probabilities: Floats = by_state.reshape(len(beliefs), state_count, len(joint_states) // state_count).sum(2)
        return probabilities

    def condition(self, beliefs: Floats, nodes: Sequence[str], likelihoods: Floats) -> Floats:
        """Return the beliefs given more evidence, whose `likelihoods` are laid out as `joint_probabilities` are."""
        cells, joint_states = self._locate(nodes)
        block = beliefs[:, cells] * likelihoods.take(joint_states, axis=-1)
        conditioned = beliefs.copy()
        conditioned[:, cells] = block / block.sum(axis=1, keepdims=True)
        return conditioned

    def hold_states(self) -> "DynamicNetwork":
        """Return the network in which each repeated node keeps its state for ever."""
        structure = self.structure
        tables = self.network.tables.copy()
        for earlier, name in self.previous.items():
            own_axis = structure.nodes[structure.index(name)].parents.index(earlier)
            table = np.moveaxis(structure.table(tables, name), own_axis, -2)
            table[:] = np.eye(table.shape[-1])
        return DynamicNetwork(Network(structure, tables), self.previous, self._joined)

    def expected_counts(self, cases: ArrayLike, before: Floats, weights: ArrayLike = 1.0) -> Floats:
        """Return the flat two-slice expected counts of cases, each given the belief that came `before` it."""
        rows = self._validate_cases(cases)
        case_weights = np.full(len(rows), weights, np.float64)
        result = propagate(self._circuit, self.network.tables, rows, before, weights=case_weights)
        return self.network.tables * result.gradient

    def count_sequences(self, cases: ArrayLike, is_start: Mask, weights: Floats) -> Floats:
        """Return the `expected_counts` of whole sequences, end to end, in the same pass that filters them."""
        rows = self._validate_cases(cases)
        if not len(rows) == len(is_start) == len(weights):
            raise WardcastError("Give one entry of `is_start`, and one weight, for each case.")
        tables = self.network.tables
        result = propagate(self._circuit, tables, rows, self.initial, chained=True, is_start=is_start, weights=weights)
        return tables * result.gradient

    def posteriors(self, marginals: Floats) -> Posteriors:
        """Turn one slice's marginals into `{node: {state: probability}}`, for the current slice's nodes."""
        return self.structure.name_state_values(marginals, self._observable_sizes.nonzero()[0].tolist())

    def belief_marginals(self, belief: Floats) -> Posteriors:
        """Turn a belief into `{node: {state: probability}}`, for the repeated nodes."""
        posteriors = {}
        edges = self._circuit.blocks
        for block, start, end in zip(self._current_blocks, edges, edges[1:], strict=False):
            joint = belief[start:end].reshape([self.structure.sizes[index] for index in block])
            for axis, index in enumerate(block):
                node = self.structure.nodes[index]
                other_axes = tuple(other for other in range(len(block)) if other != axis)
                posteriors[node.name] = dict(zip(node.states, joint.sum(other_axes).tolist(), strict=True))
        return posteriors

    def unroll(self, slices: int) -> Network:
        """Return the static network over `slices` slices. Node `x` of slice 2 is `x@2`."""
        nodes = []
        tables = {}
        for step in range(slices):
            new_names = {name: f"{name}@{step}" for name in self.structure.names}
            new_names |= {earlier: f"{current}@{step - 1}" for earlier, current in self.previous.items()}
            for node in self.structure.nodes:
                if step == 0 or node.name not in self.previous:
                    parents = tuple(new_names[parent] for parent in node.parents)
                    nodes.append(Node(new_names[node.name], node.states, parents))
                    tables[new_names[node.name]] = self.network.table(node.name)
        return Network.from_tables(Structure(nodes), tables)

    def _locate(self, nodes: Sequence[str]) -> tuple[slice, Ints]:
        """Return the cells of the block that holds some nodes, and for each cell the number of their joint state."""
        numbers = [self.structure.index(name) for name in nodes]
        edges = self._circuit.blocks
        for block, start, end in zip(self._current_blocks, edges, edges[1:], strict=False):
            if set(numbers) <= set(block):
                sizes = tuple(int(self.structure.sizes[node]) for node in block)
                return slice(start, end), _number_joint_states(sizes, tuple(map(block.index, numbers)))
        raise WardcastError(f"{', '.join(nodes)} are not all in one block of a belief. Pass them as `joined`.")

    def _unobserved_cases(self, slices: int) -> States:
        return np.full((slices, len(self.structure.nodes)), UNOBSERVED, np.int8)

    def _validate_cases(self, cases: ArrayLike) -> States:
        try:
            return self.structure.validate_cases(cases, self._observable_sizes)
        except WardcastError:
            self.structure.validate_cases(cases)  # any other fault has its own message
            raise WardcastError("Give evidence on a node in its own slice, not on the previous slice's copy.") from None


def _validate_previous_slice(structure: Structure, current_of: Mapping[int, int]) -> None:
    for earlier, current in current_of.items():
        if structure.nodes[earlier].states != structure.nodes[current].states or current in current_of:
            raise WardcastError(f"{structure.names[earlier]} must repeat a current node with its states.")
        if not set(structure.families[earlier]) <= current_of.keys():
            raise WardcastError(f"{structure.names[earlier]} may have parents only in the previous slice.")


@lru_cache(maxsize=64)
def _number_joint_states(sizes: tuple[int, ...], axes: tuple[int, ...]) -> Ints:
    """Return, for each cell of a flattened array, the number of its combination of indices along some axes."""
    indices = np.indices(sizes).reshape(len(sizes), -1)
    return np.asarray(np.ravel_multi_index(tuple(indices[list(axes)]), [sizes[axis] for axis in axes]))


def _find_belief_blocks(
    structure: Structure, current_of: Mapping[int, int], joined: set[int]
) -> tuple[FactorScope, ...]:
    """Group the previous slice's nodes by connected component. Arcs connect nodes, and so does repeating one."""
    components: list[set[int]] = []
    for linked in map(set, (*structure.families, *current_of.items(), joined)):
        touching = [component for component in components if component & linked]
        components = [component for component in components if not component & linked]
        components.append(linked.union(*touching))
    blocks = [tuple(sorted(component & current_of.keys())) for component in components]
    return tuple(sorted(block for block in blocks if block))


@lru_cache(maxsize=64)
def _compile_slice(structure: Structure, before: tuple[FactorScope, ...], after: tuple[FactorScope, ...]) -> Circuit:
    """Compile one step of the filter. It depends on the structure alone, so networks with other tables share it."""
    current_nodes = sorted(set(range(len(structure.nodes))).difference(*before))
    return compile_circuit(structure, tables=current_nodes, asked=current_nodes, before=before, after=after)
