"""A discrete Bayesian network and its exact queries."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import exchange, formats
from wardcast.bayes.circuit import Circuit, compile_circuit
from wardcast.bayes.evidence import Evidence, observe
from wardcast.bayes.propagation import Propagated, propagate
from wardcast.bayes.structure import Structure
from wardcast.errors import WardcastError

Posteriors = dict[str, dict[str, float]]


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
        if flat.shape != (structure.size,) or not np.isfinite(flat).all() or (flat < 0).any():
            raise WardcastError(f"The tables need {structure.size} finite numbers, none negative.")
        for name in structure.names:
            table = structure.table(flat, name)
            totals = table.sum(-1, keepdims=True)
            if not totals.all():
                raise WardcastError(f"A row of {name}'s table is all zeros. Give it a prior.")
            table /= totals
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
        Path(path).write_text(formats.text_for(Path(path), self.structure, self.tables), encoding="utf-8")

    @classmethod
    def from_pgmpy(cls, model: Any) -> Self:
        """Convert a pgmpy `DiscreteBayesianNetwork`. Names and states become strings."""
        return cls.from_tables(*exchange.from_pgmpy(model))

    def to_pgmpy(self) -> Any:
        return exchange.to_pgmpy(self.structure, self.tables)

    def table(self, name: str) -> Floats:
        return self.structure.table(self.tables, name)

    def query(self, targets: str | Sequence[str], evidence: Evidence | None = None) -> Posteriors:
        """Return `{target: {state: probability}}` given the evidence: a node's state, or a likelihood for each."""
        structure = self.structure
        nodes = tuple(map(structure.index, [targets] if isinstance(targets, str) else targets))
        cases, likelihoods = observe(structure, [evidence or {}])
        if likelihoods is None:
            circuit = _pruned(structure, nodes, frozenset(map(structure.index, evidence or ())), False)
            marginals = propagate(circuit, self.tables, cases).marginals[0]
        else:
            marginals = self.run(nodes, cases, likelihoods).marginals[0]
        answer = {}
        for i in nodes:
            row = marginals[structure.state_offsets[i] : structure.state_offsets[i + 1]]
            answer[structure.names[i]] = dict(zip(structure.nodes[i].states, (row / row.sum()).tolist(), strict=True))
        return answer

    def run(
        self,
        nodes: Sequence[int],
        cases: States,
        likelihoods: Floats | None = None,
        *,
        joint: bool = False,
        **more: Any,
    ) -> Propagated:
        """Propagate cases that may each observe other nodes, through only the tables that `nodes` need."""
        seen, soft = cases != UNOBSERVED, set[int]()
        if likelihoods is not None:
            starts = self.structure.state_offsets[:-1]
            soft = set(np.flatnonzero(np.add.reduceat((likelihoods != 1).any(axis=0), starts)).tolist())
        tables = self.structure.ancestry([*nodes, *soft, *np.flatnonzero(seen.any(axis=0)).tolist()])
        fixed, ports = frozenset(np.flatnonzero(seen.all(axis=0)).tolist()) - {*nodes, *soft}, (tuple(nodes),) * joint
        circuit = compile_circuit(self.structure, tuple(sorted(tables)), fixed, ports, ports)
        return propagate(circuit, self.tables, cases, likelihoods=likelihoods, **more)

    def joint(self, targets: Sequence[str], case: States, likelihoods: Floats | None = None) -> Floats:
        """Return the targets' joint posterior, one axis for each, given one row of state numbers."""
        structure = self.structure
        nodes = tuple(map(structure.index, targets))
        cases = structure.checked(case[None])
        if likelihoods is None:
            circuit = _pruned(structure, nodes, frozenset(np.flatnonzero(case != UNOBSERVED).tolist()), True)
            result = propagate(circuit, self.tables, cases)
        else:
            result = self.run(nodes, cases, likelihoods.reshape(1, -1), joint=True)
        return result.forward.reshape([structure.sizes[i] for i in nodes])

    def expected_counts(self, cases: ArrayLike, weights: ArrayLike = 1.0) -> Floats:
        """Return flat counts in which each case is shared out over its unobserved states (the E step)."""
        rows = self.structure.checked(cases)
        always = frozenset(np.flatnonzero((rows != UNOBSERVED).all(axis=0)).tolist())
        circuit = compile_circuit(self.structure, tuple(range(rows.shape[1])), always)
        return propagate(circuit, self.tables, rows, weights=np.full(len(rows), weights, np.float64)).counts


@lru_cache(maxsize=1024)
def _pruned(structure: Structure, targets: tuple[int, ...], seen: frozenset[int], joint: bool) -> Circuit:
    # Only barren nodes go. Evidence that cannot move the targets stays, because it may be impossible.
    tables = tuple(sorted(structure.ancestry([*targets, *seen])))
    ports = (targets,) if joint else ()
    return compile_circuit(structure, tables, seen - set(targets), ports, ports)
