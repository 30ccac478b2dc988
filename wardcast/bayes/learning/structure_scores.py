"""The scores and independence test that a structure search asks for, from weighted cases. pgmpy's take no weights."""

from collections.abc import Sequence
from functools import cached_property
from math import comb, e, inf, lgamma, log, pi, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import UNOBSERVED, Floats, Ints, States, inlined, kernel
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.sparse_counts import merge_duplicate_cases
from wardcast.method_names import StructureScoreName

BDEU_EQUIVALENT_SAMPLE_SIZE = 10.0
AVERAGING_SAMPLE_SIZE = 3.0
"""BDeu's equivalent sample size when arcs get probabilities. With 10, it is sure of false arcs at rare states."""

_BIC, _BDEU, _K2, _MML = range(4)
_KIND_NUMBERS = {"bic": _BIC, "bdeu": _BDEU, "k2": _K2, "mml": _MML}


class _ScoreSettings(NamedTuple):
    """What a family's score depends on, beside its table."""

    kind: int  # one of `_KIND_NUMBERS`
    total_weight: float
    sample_size: float
    parent_set_cost: float  # in nats, of naming the parents


class _FamilyTable(NamedTuple):
    """A family's contingency table, with a row for each combination of the parents' states, or each that occurs."""

    counts: Floats  # flat, with the node's states varying fastest
    cells: NDArray[np.uint32]  # each different case's place in `counts`
    size: int  # the node's number of states
    full_row_count: int  # with the empty rows


class _UncommonCases(NamedTuple):
    """For each node, the cases that are not in its commonest state. The counts of the rest follow by subtraction."""

    columns: NDArray[np.uint8]  # node x case: the state
    weights: Floats  # for each case
    sizes: Ints  # for each node, its number of states
    commonest_states: Ints
    starts: Ints  # where each node's `rows` begin, and then their number
    rows: NDArray[np.uint32]


class FamilyScorer:
    """Scores a family, which is a node with a candidate set of parents, on one data set.

    Only the states that occur in the cases are counted, and being unobserved is a state of its own. `sample_size` is
    BDeu's equivalent sample size.
    """

    def __init__(
        self,
        structure: Structure,
        cases: States,
        weights: Floats,
        most_cells: int,
        sample_size: float = BDEU_EQUIVALENT_SAMPLE_SIZE,
    ) -> None:
        self._sample_size = sample_size
        rows, row_weights = merge_duplicate_cases(structure.validate_cases(cases), weights)
        # Sorted cases share their cells, so each addition to a count would have to wait for the one before.
        shuffled = np.random.default_rng(0).permutation(len(rows))
        rows = rows[shuffled]
        self._weights = row_weights[shuffled]
        self._max_cells = most_cells
        self._total_weight = float(weights.sum())
        self._structure = structure
        self._column_matrix = np.array([_renumber_states(column) for column in rows.T])
        self.columns = dict(zip(structure.names, self._column_matrix, strict=True))
        self._sizes = {name: int(column.max()) + 1 for name, column in self.columns.items()}
        self._declared_sizes = dict(zip(structure.names, structure.sizes, strict=True))
        self._bdeu_terms: dict[tuple[str, ...], float] = {}

    def is_within_cell_limit(self, family: Sequence[str]) -> bool:
        """Say whether a table over these nodes, with all their declared states, is small enough."""
        return prod(map(self._declared_sizes.__getitem__, family)) <= self._max_cells

    def counts(self, family: Sequence[str]) -> Floats:
        """Return the weighted contingency table of some nodes, with an axis for each."""
        shape = [self._sizes[name] for name in family]
        return self._count_cells(self._find_cells(family), prod(shape)).reshape(shape)

    def _find_cells(self, family: Sequence[str]) -> NDArray[np.uint32]:
        """Return each different case's place in the flat contingency table of some nodes."""
        cells: NDArray[np.uint32] = self.columns[family[0]].astype(np.uint32)
        for name in family[1:]:
            cells *= self._sizes[name]
            cells += self.columns[name]
        return cells

    def _count_cells(self, cells: NDArray[np.uint32], cell_count: int) -> Floats:
        counts = np.zeros(cell_count)
        _add_weights(cells, self._weights, counts)
        return counts

    def score(self, kind: StructureScoreName, node: str, parents: Sequence[str]) -> float:
        """Return how well the parents explain the node, in nats. Higher is better; too large a table scores -inf.

        The kinds are BIC (Schwarz 1978), BDeu (Heckerman 1995), K2 (Cooper and Herskovits 1992), and MML. That is
        minus the length of a message that names the parents, states each row to its useful precision, and then
        gives the data (Wallace and Korb 1999).
        """
        if not self.is_within_cell_limit((*parents, node)):
            return -inf
        if kind == "bdeu":
            return self._find_bdeu_term((*parents, node)) - self._find_bdeu_term(parents)
        table = self._count_family(node, parents)
        totals = np.empty(len(table.counts) // table.size)
        return _score_table(table.counts, totals, table.full_row_count, self._find_settings(kind, len(parents)))

    def score_additions(self, kind: StructureScoreName, node: str, parents: Sequence[str], candidates: Ints) -> Floats:
        """Return, for every node, the `score` with it as one more parent, or -inf unless it is among the `candidates`.

        Those are the numbers of nodes outside the family. They share the work of counting the family itself.
        """
        declared_cells = prod(map(self._declared_sizes.__getitem__, (*parents, node)))
        candidates = candidates[self._structure.lengths[candidates] <= self._max_cells // declared_cells]
        scores = np.full(len(self.columns), -inf)
        if len(candidates):
            cases = self._uncommon_cases
            table = self._count_family(node, parents)
            room = np.empty(2 * len(table.counts) * cases.sizes[candidates].max())
            _score_additions(cases, candidates, table, self._find_settings(kind, len(parents) + 1), room, scores)
        return scores

    def _count_family(self, node: str, parents: Sequence[str]) -> _FamilyTable:
        """Return a family's table. If it would have more cells than there are cases, its empty rows are left out."""
        size = self._sizes[node]
        full_row_count = row_count = prod(map(self._sizes.__getitem__, parents))
        cells = self._find_cells((*parents, node))
        if full_row_count * size > len(cells):
            row_count = _drop_empty_rows(cells, size, np.zeros(full_row_count, np.uint32))
        return _FamilyTable(self._count_cells(cells, row_count * size), cells, size, full_row_count)

    def _find_settings(self, kind: StructureScoreName, parent_count: int) -> _ScoreSettings:
        parent_set_cost = log(comb(len(self._sizes) - 1, parent_count))
        return _ScoreSettings(_KIND_NUMBERS[kind], self._total_weight, float(self._sample_size), parent_set_cost)

    @cached_property
    def _uncommon_cases(self) -> _UncommonCases:
        commonest_states = np.array([np.bincount(column).argmax() for column in self._column_matrix])
        rows = [
            np.flatnonzero(column != state).astype(np.uint32)
            for column, state in zip(self._column_matrix, commonest_states.tolist(), strict=True)
        ]
        return _UncommonCases(
            columns=self._column_matrix,
            weights=self._weights,
            sizes=np.array(list(self._sizes.values())),
            commonest_states=commonest_states,
            starts=np.cumsum([0, *map(len, rows)]),
            rows=np.concatenate(rows),
        )

    def _find_bdeu_term(self, names: Sequence[str]) -> float:
        """Return `compute_bdeu_term` for some nodes. It is kept, since every family of those nodes needs it."""
        key = tuple(sorted(names))
        if key not in self._bdeu_terms:
            counts = self.counts(key) if key else np.array([self._total_weight])
            self._bdeu_terms[key] = compute_bdeu_term(counts, self._sample_size / counts.size)
        return self._bdeu_terms[key]

    def independence_log_p_value(self, first: str, second: str, given: Sequence[str]) -> float:
        """Return the log p-value of a G-test that two nodes are independent given others, or 0 if too large to test.

        The degrees of freedom come from the states seen in each stratum.
        """
        from scipy.special import chdtrc, xlogy  # SciPy is slow to import

        if not self.is_within_cell_limit((*given, first, second)):
            return 0.0
        counts = self.counts((*given, first, second)).reshape(-1, self._sizes[first], self._sizes[second])
        rows = counts.sum(axis=2)
        columns = counts.sum(axis=1)
        totals = counts.sum(axis=(1, 2))
        statistic = 2 * (
            xlogy(counts, counts).sum()
            - xlogy(rows, rows).sum()
            - xlogy(columns, columns).sum()
            + xlogy(totals, totals).sum()
        )
        free_rows = ((rows > 0).sum(axis=1) - 1).clip(0)
        free_columns = ((columns > 0).sum(axis=1) - 1).clip(0)
        degrees_of_freedom = (free_rows * free_columns).sum()
        p_value = chdtrc(degrees_of_freedom, max(statistic, 0)) if degrees_of_freedom else 1.0
        # Where the p-value underflows, the leading term of its log still ranks the strongest associations.
        return log(p_value) if p_value > 0 else float(-statistic / 2)


def compute_bdeu_term(counts: Floats, prior: float) -> float:
    """Return one contingency table's part in BDeu. A family's score is its own table's, less its parents' table's.

    `prior` is the equivalent sample size, shared among the cells for the states that occur.
    """
    return _sum_log_rising_factorials(counts.flatten(), prior)


@kernel
def _sum_log_rising_factorials(counts: Floats, prior: float) -> float:
    """Return the sum of `lgamma(count + prior) - lgamma(prior)`, of which a Dirichlet marginal likelihood is made."""
    total = 0.0
    empty_term = lgamma(prior)
    for count in counts:
        if count > 0:
            total += lgamma(count + prior) - empty_term
    return total


@inlined
def _sum_entropy_terms(counts: Floats) -> float:
    total = 0.0
    for count in counts:
        if count > 0:
            total += count * log(count)
    return total


@kernel
def _score_table(counts: Floats, totals: Floats, full_row_count: int, settings: _ScoreSettings) -> float:
    """Return a family's score, given its table as in `_FamilyTable`. `totals` is filled with each row's sum."""
    size = len(counts) // len(totals)
    for row in range(len(totals)):
        totals[row] = 0.0
        for state in range(size):
            totals[row] += counts[row * size + state]
    parameter_count = full_row_count * (size - 1)
    if settings.kind == _BIC:
        log_likelihood = _sum_entropy_terms(counts) - _sum_entropy_terms(totals)
        return log_likelihood - log(settings.total_weight) / 2 * parameter_count
    # The others start from the log marginal likelihood, under a Dirichlet prior.
    cell_prior = settings.sample_size / (full_row_count * size) if settings.kind == _BDEU else 1.0
    score = _sum_log_rising_factorials(counts, cell_prior) - _sum_log_rising_factorials(totals, cell_prior * size)
    if settings.kind == _MML:
        score -= parameter_count * log(pi * e / 6) / 2 + settings.parent_set_cost
    return score


@kernel
def _drop_empty_rows(cells: NDArray[np.uint32], size: int, row_numbers: NDArray[np.uint32]) -> int:
    """Renumber cells in place, with only the rows that occur, and return how many do. `row_numbers` are all 0."""
    row_count = 0
    for case in range(len(cells)):
        row, state = divmod(np.int64(cells[case]), size)
        if not row_numbers[row]:
            row_count += 1
            row_numbers[row] = row_count
        cells[case] = (np.int64(row_numbers[row]) - 1) * size + state
    return row_count


@kernel
def _add_weights(cells: NDArray[np.uint32], weights: Floats, counts: Floats) -> None:
    for row in range(len(cells)):
        counts[cells[row]] += weights[row]


@kernel
def _count_with_node(cases: _UncommonCases, node: int, table: _FamilyTable, counts: Floats) -> None:
    """Fill in `counts` with a family's table for each state of one more node."""
    cell_count = len(table.counts)
    states = cases.columns[node]
    counts[:] = 0.0
    for row in cases.rows[cases.starts[node] : cases.starts[node + 1]]:
        counts[np.uint64(states[row] * cell_count + table.cells[row])] += cases.weights[row]
    for cell in range(cell_count):
        remainder = table.counts[cell]
        for state in range(cases.sizes[node]):
            remainder -= counts[state * cell_count + cell]
        counts[cases.commonest_states[node] * cell_count + cell] = remainder


@kernel
def _score_additions(
    cases: _UncommonCases, candidates: Ints, table: _FamilyTable, settings: _ScoreSettings, room: Floats, scores: Floats
) -> None:
    """Fill in the score of a family with each candidate as one more parent. `room` holds two of the largest table."""
    for candidate in candidates:
        state_count = cases.sizes[candidate]
        counts = room[: state_count * len(table.counts)]
        totals = room[len(counts) : len(counts) + len(counts) // table.size]
        _count_with_node(cases, candidate, table, counts)
        scores[candidate] = _score_table(counts, totals, state_count * table.full_row_count, settings)


def _renumber_states(states: States) -> NDArray[np.uint8]:
    """Renumber a column from 0, using only the states that occur in it."""
    shifted = states.astype(np.int64) - UNOBSERVED
    new_numbers = (np.bincount(shifted) > 0).cumsum() - 1
    return np.asarray(new_numbers, np.uint8)[shifted]
