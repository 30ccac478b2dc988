"""Two-slice dynamic networks: filter, smoother and forecast."""

from collections.abc import Mapping
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.core.network import Network, Posteriors
from wardcast.bayes.core.structure import Node, Structure
from wardcast.bayes.inference.circuit import Circuit, FactorScope, compile_circuit
from wardcast.bayes.inference.propagation import propagate, propagate_chain
from wardcast.errors import WardcastError


class DynamicNetwork:
    """A network repeated over slices, run by the interface algorithm (Murphy 2002).

    `previous` maps each node that stands for the previous slice to the node that it repeats. The
    tables of those nodes give the state one step before the first slice.

    A *belief* is the joint distribution of the repeated nodes, as one flat array. Parts of the
    network that share no arc keep separate blocks in it, so independent chains stay cheap.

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

    def __init__(self, network: Network, previous: Mapping[str, str]) -> None:
        self.network, self.previous = network, dict(previous)
        self.structure = structure = network.structure
        repeats = {structure.index(was): structure.index(now) for was, now in previous.items()}
        for was, now in repeats.items():
            if structure.nodes[was].states != structure.nodes[now].states or now in repeats:
                raise WardcastError(f"{structure.names[was]} must repeat a current node with its states.")
            if not set(structure.families[was]) <= repeats.keys():
                raise WardcastError(f"{structure.names[was]} may have parents only in the previous slice.")
        parts: list[set[int]] = []
        for linked in map(set, (*structure.families, *repeats.items())):
            parts = [*(p for p in parts if not p & linked), linked.union(*(p for p in parts if p & linked))]
        self._before = tuple(sorted(tuple(sorted(p & repeats.keys())) for p in parts if p & repeats.keys()))
        self._after = tuple(tuple(repeats[was] for was in block) for block in self._before)
        self._observable = np.array([0 if i in repeats else size for i, size in enumerate(structure.sizes)], np.int64)
        self._circuit = _slice_circuit(structure, self._before, self._after)

    @cached_property
    def initial(self) -> Floats:
        """The belief before the first slice."""
        nothing, names = self._unobserved(1)[0], self.structure.names
        blocks = [self.network.joint([names[i] for i in block], nothing).ravel() for block in self._before]
        return np.concatenate([np.empty(0), *blocks])

    def filter(self, cases: ArrayLike, belief: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the belief and the marginals after each slice, given the slices so far."""
        before = self.initial if belief is None else belief
        result = propagate(self._circuit, self.network.tables, self._checked(cases), before, chained=True)
        return result.forward, result.marginals

    def beliefs(self, cases: ArrayLike, belief: Floats | None = None) -> Floats:
        """Filter, and return only the belief after each slice, which takes less time."""
        before = self.initial if belief is None else belief
        return propagate_chain(self._circuit, self.network.tables, self._checked(cases), before)

    def smooth(self, cases: ArrayLike) -> Floats:
        """Return each slice's marginals, given all the slices."""
        rows = self._checked(cases)
        beliefs, marginals = self.filter(rows)
        later = None
        for t in reversed(range(len(rows))):
            before = beliefs[t - 1] if t else self.initial
            result = propagate(self._circuit, self.network.tables, rows[t : t + 1], before, later)
            marginals[t], later = result.marginals[0], result.backward
        return marginals

    def forecast(self, belief: Floats, steps: int) -> Floats:
        """Return the marginals of each of the next `steps` slices."""
        return self.filter(self._unobserved(steps), belief)[1]

    def expected_counts(self, cases: ArrayLike, before: Floats, weights: ArrayLike = 1.0) -> Floats:
        """Return the two-slice expected counts of cases, each given the belief that came `before` it."""
        rows = self._checked(cases)
        each = np.full(len(rows), weights, np.float64)
        return self.network.tables * propagate(self._circuit, self.network.tables, rows, before, weights=each).gradient

    def posteriors(self, marginals: Floats) -> Posteriors:
        """Name one slice's marginals: `{node: {state: probability}}`."""
        return self.structure.name_state_values(marginals, self._observable.nonzero()[0].tolist())

    def belief_marginals(self, belief: Floats) -> Posteriors:
        """Name the marginals of the repeated nodes in a belief."""
        answer = {}
        for block, start, end in zip(self._after, self._circuit.blocks, self._circuit.blocks[1:], strict=False):
            joint = belief[start:end].reshape([self.structure.sizes[i] for i in block])
            for axis, i in enumerate(block):
                node, others = self.structure.nodes[i], tuple(a for a in range(len(block)) if a != axis)
                answer[node.name] = dict(zip(node.states, joint.sum(others).tolist(), strict=True))
        return answer

    def unroll(self, slices: int) -> Network:
        """Return the static network over `slices` slices. Node `x` of slice 2 is `x@2`."""
        nodes, tables = [], {}
        for t in range(slices):
            rename = {name: f"{name}@{t}" for name in self.structure.names}
            rename |= {was: f"{now}@{t - 1}" for was, now in self.previous.items()}
            for node in self.structure.nodes:
                if t == 0 or node.name not in self.previous:
                    nodes.append(Node(rename[node.name], node.states, tuple(rename[p] for p in node.parents)))
                    tables[rename[node.name]] = self.network.table(node.name)
        return Network.from_tables(Structure(nodes), tables)

    def _unobserved(self, slices: int) -> States:
        return np.full((slices, len(self.structure.nodes)), UNOBSERVED, np.int8)

    def _checked(self, cases: ArrayLike) -> States:
        try:
            return self.structure.validate_cases(cases, self._observable)
        except WardcastError:
            self.structure.validate_cases(cases)
            raise WardcastError("Give evidence on a node in its own slice, not on the previous slice's copy.") from None


@lru_cache(maxsize=64)
def _slice_circuit(structure: Structure, before: tuple[FactorScope, ...], after: tuple[FactorScope, ...]) -> Circuit:
    """Every version of a model shares it."""
    current = sorted(set(range(len(structure.nodes))).difference(*before))
    return compile_circuit(structure, current, (), current, before, after)
