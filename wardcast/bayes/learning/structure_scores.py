"""How well a set of parents explains a node, from weighted cases. pgmpy's own scores take no weights."""

from collections.abc import Sequence
from math import comb, e, inf, log, pi, prod

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, gammaln, xlogy

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.sparse_counts import merge_duplicate_cases
from wardcast.method_names import StructureScoreName

BDEU_EQUIVALENT_SAMPLE_SIZE = 10.0


class FamilyScorer:
    """An unobserved node counts as being in a state of its own."""

    def __init__(self, structure: Structure, cases: States, weights: Floats, most_cells: int) -> None:
        rows, self._weights = merge_duplicate_cases(structure.validate_cases(cases), weights)
        self._structure, self._most_cells, self._total = structure, most_cells, float(weights.sum())
        self.columns = {name: _renumbered(own) for name, own in zip(structure.names, rows.T, strict=True)}
        self._seen = {name: int(column.max()) + 1 for name, column in self.columns.items()}

    def is_within_cell_limit(self, family: Sequence[str]) -> bool:
        return prod(self._structure.sizes[self._structure.index(name)] for name in family) <= self._most_cells

    def counts(self, family: Sequence[str]) -> Floats:
        shape = [self._seen[name] for name in family]
        narrow = np.min_scalar_type(prod(shape))  # the fewer bytes, the sooner the sums are done
        cells = self.columns[family[0]].astype(narrow)
        for name in family[1:]:
            cells *= self._seen[name]
            cells += self.columns[name]
        return np.asarray(np.bincount(cells, self._weights, prod(shape)), np.float64).reshape(shape)

    def score(self, kind: StructureScoreName, node: str, parents: Sequence[str]) -> float:
        """BIC (Schwarz 1978), BDeu (Heckerman 1995), K2 (Cooper and Herskovits 1992), or minus a message's length.

        That message (Wallace and Korb 1999) names the parents, states each row to its useful precision, then the data.
        """
        if not self.is_within_cell_limit((*parents, node)):
            return -inf
        counts = self.counts((*parents, node)).reshape(-1, size := self._seen[node])
        totals = counts.sum(axis=1)
        if kind == "bic":
            fit = xlogy(counts, counts).sum() - xlogy(totals, totals).sum()
            return float(fit - log(self._total) / 2 * len(counts) * (size - 1))
        prior = BDEU_EQUIVALENT_SAMPLE_SIZE / counts.size if kind == "bdeu" else 1.0
        evidence = (gammaln(counts + prior) - gammaln(prior)).sum() - (
            gammaln(totals + size * prior) - gammaln(size * prior)
        ).sum()
        if kind == "mml":
            evidence -= len(counts) * (size - 1) * log(pi * e / 6) / 2 + log(comb(len(self._seen) - 1, len(parents)))
        return float(evidence)

    def independence_log_p_value(self, one: str, other: str, given: Sequence[str]) -> float:
        """Return the log of a G-test's p-value, with degrees of freedom from the states seen in each stratum."""
        if not self.is_within_cell_limit((*given, one, other)):
            return 0.0
        counts = self.counts((*given, one, other)).reshape(-1, self._seen[one], self._seen[other])
        rows, columns, totals = counts.sum(axis=2), counts.sum(axis=1), counts.sum(axis=(1, 2))
        g = 2 * sum(sign * xlogy(own, own).sum() for sign, own in ((1, counts), (-1, rows), (-1, columns), (1, totals)))
        freedom = (((rows > 0).sum(axis=1) - 1).clip(0) * ((columns > 0).sum(axis=1) - 1).clip(0)).sum()
        p = chdtrc(freedom, max(g, 0)) if freedom else 1.0
        return log(p) if p > 0 else float(-g / 2)


def _renumbered(states: States) -> NDArray[np.uint8]:
    """Number only the states that occur, from 0."""
    shifted = states.astype(np.int64) - UNOBSERVED
    return np.asarray((np.bincount(shifted) > 0).cumsum() - 1, np.uint8)[shifted]
