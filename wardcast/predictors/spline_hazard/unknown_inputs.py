"""Fills in a slice's unknown covariates and group from the learned distribution of the inputs.

A *slice* is one time step of a patient, and a *covariate* is a parent of the hazard. A *completion* is one way to fill
in those that are unknown, and a *clue* is a known node that bears on how likely each is.

A node for which the model file says which way is worse is never a clue. At a given stage, a larger tumour suggests
fewer positive nodes, and could so lower the average risk. Without such clues a worse value meets the same completions,
and raises the risk in every one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask
from wardcast.bayes.continuous import ContinuousPosterior
from wardcast.bayes.continuous.uncertainty import find_roots
from wardcast.distinct_rows import find_distinct_rows
from wardcast.features.batches import FeatureBatch
from wardcast.model.continuous_priors import find_scale
from wardcast.model.ordering import list_ordered_nodes
from wardcast.predictors.completions import complete_case
from wardcast.predictors.continuous_predictor import ContinuousPredictor
from wardcast.predictors.regression.gaussian_weights import chunk_rows
from wardcast.predictors.spline_hazard.coding import SplineCoding

_MAX_DISCRETE_COMPLETIONS = 4096
"""If the unknown discrete nodes have more combinations of states, this many are drawn."""
_CONTINUOUS_DRAWS = 512
"""About so many values are drawn of the unknown continuous nodes, and at least two for each combination of states."""
_QUANTILES = 16
_NUMBERS_IN_A_BLOCK = 2**15


class Completions(NamedTuple):
    """The ways to fill in some slices that have the same unknowns and the same clues."""

    probabilities: Floats
    groups: Ints
    terms: Floats  # completion x term of an unknown covariate
    term_places: Ints  # of those, among all the terms


class EncodedSlices(NamedTuple):
    """A batch of slices in the regression's terms."""

    known_terms: Floats  # slice x term; 0 for a covariate that is unknown
    is_unknown: Mask  # slice x covariate
    groups: Ints  # `UNOBSERVED` where it is unknown
    clock_states: Ints
    situations: list[Ints]  # the numbers of each set of slices that have the same completions
    complete_slice: Callable[[int], Completions]  # a function, since all the slices' completions may not fit in memory

    def iterate_blocks(
        self, clock_keys: Floats | Ints, width: int, min_completions: int = 1
    ) -> Iterator[tuple[Ints, Completions]]:
        """Yield the numbers of some slices with the same completions and the same key, and those completions.

        A block is small enough for the processor's cache to hold `width` numbers for each slice and completion.
        """
        for rows in self.situations:
            completions = self.complete_slice(rows[0])
            if len(completions.groups) < min_completions:
                continue
            block_size = max(1, _NUMBERS_IN_A_BLOCK // (width * len(completions.groups)))
            for members in find_distinct_rows(len(rows), [clock_keys[rows]]).list_members():
                for block in chunk_rows(len(members), block_size):
                    yield rows[members[block]], completions

    def average(self, group_count: int) -> tuple[Floats, Floats]:
        """Return each slice's expected terms, and its probability of being in each group."""
        terms = self.known_terms.copy()
        group_shares = np.empty((len(terms), group_count))
        for rows in self.situations:
            completions = self.complete_slice(rows[0])
            terms[rows[:, None], completions.term_places] += completions.probabilities @ completions.terms
            group_shares[rows] = np.bincount(completions.groups, completions.probabilities, group_count)
        return terms, group_shares


def encode_slices(predictor: ContinuousPredictor, coding: SplineCoding, features: FeatureBatch) -> EncodedSlices:
    """Return the slices' terms and completions. Slices that would get the same completions share them."""
    cases = predictor.interval.to_cases(features.findings)
    scaled_values = predictor.scaled_values(features)
    is_unknown = coding.find_unknown(cases, scaled_values)
    known_terms = np.where(is_unknown[:, coding.term_owners], 0.0, coding.encode_values(cases, scaled_values))
    groups = coding.read_groups(cases)

    is_complete = ~is_unknown.any(axis=1) & (groups != UNOBSERVED)
    clues = features if is_complete.all() else _keep_only_clues(predictor, features)
    situations = find_distinct_rows(len(cases), _list_situation_columns(groups, is_unknown, is_complete, clues))

    def complete_slice(row: int) -> Completions:
        if is_complete[row]:
            return Completions(np.ones(1), groups[[row]], np.empty((1, 0)), np.empty(0, np.int64))
        return _complete(predictor, coding, clues.select(np.array([row])), is_unknown[row], groups[row])

    clock_states = coding.read_clock(cases)
    return EncodedSlices(known_terms, is_unknown, groups, clock_states, situations.list_members(), complete_slice)


@lru_cache(maxsize=32)
def draw_standard_normals(pair_count: int, dimension: int) -> Floats:
    """Return a fixed sample, in pairs of opposite rows, with a mean of exactly 0 and a variance of exactly 1."""
    draws = np.random.default_rng(0).standard_normal((pair_count, dimension))
    if pair_count > dimension:
        draws = np.linalg.qr(draws).Q * np.sqrt(pair_count)  # which also leaves the columns uncorrelated
    return np.stack([draws, -draws], axis=1).reshape(2 * pair_count, dimension)


def _list_situation_columns(
    groups: Ints, is_unknown: Mask, is_complete: Mask, clues: FeatureBatch
) -> Iterator[NDArray[Any]]:
    """Yield columns, such that slices which are equal in all of them have the same completions."""
    yield groups.astype(np.int8)
    if is_complete.all():
        return
    yield from is_unknown.T
    for findings, values in zip(clues.findings.T, clues.values.T, strict=True):
        yield np.where(is_complete, np.int8(UNOBSERVED), findings)
        if not np.isnan(values).all():
            yield np.where(is_complete, np.nan, values)
    if any(clues.soft_evidence):
        yield np.where(is_complete, -1, np.unique(list(map(repr, clues.soft_evidence)), return_inverse=True)[1])


def _keep_only_clues(predictor: ContinuousPredictor, features: FeatureBatch) -> FeatureBatch:
    """Return the slices with every node unknown that has an order, or has no arc to another input."""
    interval = predictor.interval
    joined_nodes = {name for node in interval.structure.nodes if node.parents for name in (node.name, *node.parents)}
    clue_nodes = joined_nodes - set(list_ordered_nodes(interval))
    is_clue = np.array([name in clue_nodes for name in interval.spec.nodes])
    findings = np.where(is_clue, features.findings, np.int8(UNOBSERVED))
    is_continuous = np.array([interval.spec.is_continuous(name) for name in interval.spec.nodes])
    return replace(features, findings=findings, values=np.where(is_clue & is_continuous, features.values, np.nan))


def _complete(
    predictor: ContinuousPredictor, coding: SplineCoding, clues: FeatureBatch, is_unknown: Mask, group: int
) -> Completions:
    """Return one slice's completions, given its clues, which of its covariates are unknown, and its group."""
    unknown_nodes = [node for node, is_lacking in zip(coding.covariates, is_unknown, strict=True) if is_lacking]
    discrete_nodes = [node for node in unknown_nodes if node not in coding.splines]
    has_unknown_values = len(discrete_nodes) < len(unknown_nodes)
    if coding.group is not None and group == UNOBSERVED:
        discrete_nodes.append(coding.group)

    discrete_names = predictor.input_network.structure.discrete.names
    mixture = predictor.infer_inputs(clues, also=[name for name in clues.soft_evidence[0] if name in discrete_names])
    limit = max(1, _MAX_DISCRETE_COMPLETIONS // len(mixture.probabilities))
    possible = np.flatnonzero(mixture.probabilities)
    by_component = [
        complete_case(predictor.network, case, None, discrete_nodes, limit)
        for case in predictor.to_interval_cases(mixture)[possible]
    ]
    components = np.repeat(possible, [len(cases) for cases, _ in by_component])
    cases = np.concatenate([cases for cases, _ in by_component])
    probabilities = np.concatenate([shares for _, shares in by_component]) * mixture.probabilities[components]

    values = mixture.means[components]
    if has_unknown_values:
        pair_count = max(1, _CONTINUOUS_DRAWS // (2 * len(cases)))
        draws = draw_standard_normals(len(cases) * pair_count, values.shape[1]).reshape(len(cases), 2 * pair_count, -1)
        roots = find_roots(mixture.covariances)
        values = np.concatenate(values[:, None, :] + np.einsum("cij,cdj->cdi", roots[components], draws))
        cases = np.repeat(cases, 2 * pair_count, axis=0)
        probabilities = np.repeat(probabilities, 2 * pair_count) / (2 * pair_count)

    terms = coding.encode_values(cases, values, is_unknown)
    groups = coding.read_groups(cases) if group == UNOBSERVED else np.full(len(cases), group)
    return Completions(probabilities, groups, terms, np.flatnonzero(is_unknown[coding.term_owners]))


def vary_node(predictor: ContinuousPredictor, features: FeatureBatch, name: str) -> tuple[FeatureBatch, Floats]:
    """Return a copy of one slice for each result that measuring an unknown node may give, and how likely each is.

    A continuous node's results are evenly spaced quantiles.
    """
    interval = predictor.interval
    cuts = interval.discretiser.cuts[name]
    if name in predictor.inputs.names:
        mixture = predictor.infer_inputs(features)
        axis = predictor.inputs.names.index(name)
        moments = mixture.means[:, axis], mixture.covariances[:, axis, axis]
        posterior = ContinuousPosterior(find_scale(interval.spec, name), mixture.probabilities, *moments)
        results = np.array([posterior.quantile((rank + 0.5) / _QUANTILES) for rank in range(_QUANTILES)])
        states = np.searchsorted(cuts, results)
        probabilities = np.ones(_QUANTILES)
    else:
        mixture = predictor.infer_inputs(features, also=[name])
        node = predictor.input_network.structure.discrete.index(name)
        states = np.arange(len(cuts) + 1)  # without `missing`, which no measurement gives
        results = np.full(len(states), np.nan)
        probabilities = np.array([mixture.probabilities[mixture.cases[:, node] == state].sum() for state in states])

    variants = features.select(np.zeros(len(states), np.int64))
    column = list(interval.spec.nodes).index(name)
    variants.findings[:, column] = states
    variants.values[:, column] = results
    other_reports = {node: report for node, report in features.soft_evidence[0].items() if node != name}
    return replace(variants, soft_evidence=[other_reports] * len(states)), probabilities / probabilities.sum()
