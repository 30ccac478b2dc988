"""A discrete Bayesian network and its exact queries."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States, kernel
from wardcast.bayes import formats
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.evidence import Evidence, encode_evidence, soft_nodes
from wardcast.bayes.formats import pgmpy_conversion
from wardcast.bayes.inference.circuit import Circuit, FactorScope, compile_circuit
from wardcast.bayes.inference.propagation import PropagationResult, propagate, propagate_marginals
from wardcast.errors import WardcastError

NodeNames = tuple[str, ...]
Posteriors = dict[str, dict[str, float]]
_UNFIT = -2


class Network:
    """A structure with a probability table for each node (Pearl 1988). Each row is normalised.

    >>> from wardcast.bayes import Node
    >>> structure = Structure([Node("ill", ("no", "yes")), Node("test", ("neg", "pos"), ("ill",))])
    >>> network = Network.from_tables(structure, {"ill": [0.9, 0.1], "test": [[0.8, 0.2], [0.1, 0.9]]})
    >>> round(network.query(["ill"], {"test": "pos"})["ill"]["yes"], 4)
    0.3333
    """

    def __init__(self, structure: Structure, weights: ArrayLike) -> None:
        """Take all tables as one flat array, in any positive scale for each row."""
        flat = np.array(weights, np.float64)
        fault = _normalise(flat, structure.offsets, structure.lengths) if flat.shape == (structure.size,) else _UNFIT
        if fault == _UNFIT:
            raise WardcastError(f"The tables need {structure.size} finite numbers, none negative.")
        if fault >= 0:
            raise WardcastError(f"A row of {structure.names[fault]}'s table is all zeros. Give it a prior.")
        self.structure = structure
        self.tables: Floats = flat

    @classmethod
    def from_tables(cls, structure: Structure, tables: Mapping[str, ArrayLike]) -> Self:
        for name, shape in zip(structure.names, structure.shapes, strict=True):
            if name not in tables or np.shape(tables[name]) != shape:
                raise WardcastError(f"{name} needs a table of shape {shape}: its parents, then itself.")
        return cls(structure, np.concatenate([np.ravel(tables[name]) for name in structure.names]))

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read BIF, XMLBIF, Hugin NET or GeNIe XDSL, which may be gzipped (`.gz`)."""
        return cls.from_tables(*formats.read(Path(path)))

    def write(self, path: str | PathLike[str]) -> None:
        """Write the format that the suffix names: `.bif`, `.xmlbif`, `.net` or `.xdsl`."""
        Path(path).write_text(formats.serialise_network(Path(path), self.structure, self.tables), encoding="utf-8")

    @classmethod
    def from_pgmpy(cls, model: Any) -> Self:
        """Convert a pgmpy `DiscreteBayesianNetwork`. Names and states become strings."""
        return cls.from_tables(*pgmpy_conversion.from_pgmpy(model))

    def to_pgmpy(self) -> Any:
        return pgmpy_conversion.to_pgmpy(self.structure, self.tables)

    def table(self, name: str) -> Floats:
        return self.structure.table(self.tables, name)

    def query(self, targets: str | Sequence[str], evidence: Evidence | None = None) -> Posteriors:
        """Return `{target: {state: probability}}` given the evidence: a node's state, or a likelihood for each."""
        structure, evidence = self.structure, evidence or {}
        names, soft = (targets,) if isinstance(targets, str) else tuple(targets), soft_nodes(evidence)
        circuit, nodes = _query(structure, names, tuple(evidence), soft)
        cases, likelihoods = encode_evidence(structure, [evidence]) if soft else (structure.encode([evidence]), None)  # type: ignore[list-item]
        return structure.name_state_values(propagate_marginals(circuit, self.tables, cases, likelihoods), nodes)

    def working_cells(self, targets: Sequence[str], evidence: Evidence) -> int:
        """Return how many cells `query` would hold at once, without running it."""
        return _query(self.structure, tuple(targets), tuple(evidence), soft_nodes(evidence))[0].cells

    def run(
        self,
        nodes: Sequence[int],
        cases: States,
        likelihoods: Floats | None = None,
        *,
        joint: bool = False,
        **more: Any,
    ) -> PropagationResult:
        """Propagate cases that may each observe other nodes, through only the tables that `nodes` need."""
        cases = self.structure.validate_cases(cases)
        seen, soft = cases != UNOBSERVED, set[int]()
        if likelihoods is not None:
            if likelihoods.shape != (shape := (len(cases), self.structure.state_count)):
                raise WardcastError(f"Likelihoods need the shape {shape}: a row for each case, with every state.")
            starts = self.structure.state_offsets[:-1]
            soft = set(np.flatnonzero(np.add.reduceat((likelihoods != 1).any(axis=0), starts)).tolist())
        always, ever = _nodes(seen.all(axis=0)), _nodes(seen.any(axis=0))
        circuit = _pruned(self.structure, (ever - always).union(nodes, soft), always, (tuple(nodes),) * joint)
        return propagate(circuit, self.tables, cases, likelihoods=likelihoods, **more)

    def joint(self, targets: Sequence[str], case: States, likelihoods: Floats | None = None) -> Floats:
        """Return the targets' joint posterior, one axis for each, given one row of state numbers."""
        structure = self.structure
        nodes = tuple(map(structure.index, targets))
        if likelihoods is None:
            cases = structure.validate_cases(case[None])
            circuit = _pruned(structure, frozenset(nodes), _nodes(case != UNOBSERVED), (nodes,))
            result = propagate(circuit, self.tables, cases)
        else:
            result = self.run(nodes, case[None], likelihoods.reshape(1, -1), joint=True)
        return result.forward.reshape([structure.sizes[i] for i in nodes])

    def expected_counts(self, cases: ArrayLike, weights: ArrayLike = 1.0) -> Floats:
        """Return flat counts in which each case is shared out over its unobserved states (the E step)."""
        rows = self.structure.validate_cases(cases)
        everything = frozenset(range(rows.shape[1]))
        circuit = _pruned(self.structure, everything - (always := _nodes((rows != UNOBSERVED).all(axis=0))), always)
        slopes = propagate(circuit, self.tables, rows, weights=np.full(len(rows), weights, np.float64)).gradient
        return self.tables * slopes


@kernel
def _normalise(flat: Floats, offsets: Ints, sizes: Ints) -> int:
    """Make each row add up to 1. Return `_UNFIT` for a bad number, the node if a row is all zeros, or else -1."""
    for node in range(len(sizes)):
        start, size, end = offsets[node], sizes[node], offsets[node + 1]
        while start < end:
            total, is_fit, cell = 0.0, True, start
            while cell < start + size:
                total += flat[np.uintp(cell)]
                is_fit &= flat[np.uintp(cell)] >= 0
                cell += 1
            if not (is_fit and 0 < total < np.inf):
                return node if is_fit and not total else _UNFIT
            while start < cell:
                flat[np.uintp(start)] /= total
                start += 1
    return -1


def _nodes(chosen: Mask) -> frozenset[int]:
    return frozenset(chosen.nonzero()[0].tolist())


# Only barren nodes go from a circuit. Evidence that cannot move the targets stays, because it may be impossible.
@lru_cache(maxsize=1024)
def _query(structure: Structure, targets: NodeNames, seen: NodeNames, soft: NodeNames) -> tuple[Circuit, list[int]]:
    nodes, observed = [*map(structure.index, targets)], [*map(structure.index, seen)]
    asked = [*nodes, *map(structure.index, soft)] if soft else nodes
    return compile_circuit(structure, observed, observed, asked, ancestors=True, jit=True), nodes


@lru_cache(maxsize=1024)
def _pruned(
    structure: Structure, asked: frozenset[int], seen: frozenset[int], ports: tuple[FactorScope, ...] = ()
) -> Circuit:
    return compile_circuit(structure, seen, seen, asked, ports, ports, ancestors=True)
