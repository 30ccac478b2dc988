"""The `averaged` read-out: the risk is averaged over the graphs that the model file's `relearning` section allows.

It counts every set of nodes that could be a *family* (a node with its parents). Those counts add and subtract exactly,
and give any graph's score and tables. So a *revision* (an incremental update) weighs the sampled graphs again, and
draws new ones when that is no longer enough. A *lesson* is a labelled *slice*, which is one time step of a patient.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Structure
from wardcast.bayes.core.averaged import AveragedNetwork
from wardcast.bayes.evidence import encode_evidence
from wardcast.bayes.graphs.influence_paths import InfluencePath, InfluencePathFinder
from wardcast.bayes.learning.arcs import list_arcs
from wardcast.bayes.learning.mcmc.families import list_parent_choices
from wardcast.bayes.learning.mcmc.sample import StructureSample
from wardcast.bayes.learning.subset_counts import SubsetCounts, count_subset_cells
from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.model.constraints import find_search_limits
from wardcast.model.count_inheritance import find_shared_parents
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import LearnedNetwork, NamedArrays
from wardcast.model.pooling import DisclosureLimit, SiteContribution, subtract_counts
from wardcast.model.traits import ReadoutTraits
from wardcast.predictors.abilities import AveragedDistribution, QuestionSubject
from wardcast.predictors.averaged.graph_posterior import GraphPosterior
from wardcast.predictors.averaged.mixture import RiskMixture, states_prior_rows
from wardcast.predictors.base import WARM_START_SHARE, Predictor
from wardcast.predictors.completions import complete_case, variance_between
from wardcast.predictors.network_questions import NetworkExplainable
from wardcast.spec.checks import SpecError

MAX_COUNTED_CELLS = 2_000_000

_LEAST_EFFECTIVE_SHARE = 0.5
"""Graphs are drawn again once their new weights leave the sample worth less than this share of its draws."""
_MOST_NEW_SHARE = 0.2
"""They are also drawn again once this share of the lessons is new: no weight shows a graph that the sample lacks."""
_COMPLETIONS = 100
_PATHS_SHOWN = 3


@dataclass(frozen=True, eq=False)
class AveragedPosterior(Predictor, NetworkExplainable, AveragedDistribution):
    """Predicts by Bayesian model averaging over graphs.

    The model file's own arcs only choose the nodes. The base class counts that graph too, which the risks do not use.

    Attributes:
        subset_counts: The counts of every possible family, inherited and local together.
        graphs: The sampled graphs.

    """

    readout = "averaged"
    traits = ReadoutTraits(infers_unknown_inputs=True, may_relearn_outcome_arcs=True, chooses_own_arcs=True)

    subset_counts: SubsetCounts
    graphs: GraphPosterior

    # Reading a model file

    @classmethod
    def describe_method(cls) -> str:
        """Return the method's name, as a phrase for a report."""
        return "an average over network structures"

    @classmethod
    def check_interval(cls, interval: OutcomeInterval) -> None:
        """Refuse a network that is too large to count every family of, and priors for arcs that a graph may lack."""
        super().check_interval(interval)
        limits = find_search_limits(interval)
        try:
            cell_count = count_subset_cells(interval.structure, _find_family_size(interval))
        except WardcastError as error:
            raise SpecError(("outcomes", interval.outcome_name, "readout"), str(error)) from None
        if cell_count > MAX_COUNTED_CELLS:
            message = (
                f"Averaging would have to count {cell_count:,} cells, and the limit is {MAX_COUNTED_CELLS:,}. "
                "Lower relearning.most_parents, or use fewer nodes or cuts."
            )
            raise SpecError(("outcomes", interval.outcome_name, "readout"), message)
        for parent, child in sorted(list_arcs(interval.structure).difference(limits.required)):
            if states_prior_rows(interval, child):
                message = f"A sampled graph may lack {parent} -> {child}. Put that arc under relearning.required."
                raise SpecError(("priors", child), message)

    @classmethod
    def parameter_meanings(cls, interval: OutcomeInterval) -> list[object]:
        """Return the limits on the graphs, since a sample holds only for those that it was drawn within."""
        limits = find_search_limits(interval)
        return [sorted(limits.allowed), sorted(limits.required), limits.most_parents]

    # Learning

    @classmethod
    def from_priors(cls, definition: OutcomeInterval) -> Self:
        """Return a predictor with no counts, whose one graph has only the required arcs."""
        nodes = definition.structure
        subset_counts = SubsetCounts.zeros(nodes, _find_family_size(definition))
        graphs = GraphPosterior.from_limits(nodes, find_search_limits(definition))
        return cls(definition, cls.no_counts(definition), cls.no_counts(definition), subset_counts, graphs)

    @classmethod
    def fit(cls, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        """Count the lessons, and sample graphs from those counts."""
        return super().fit(interval, lessons)._with_new_graphs()

    def count(self, lessons: LessonBatch) -> Self:
        """Add lessons to the counts, which also changes the graphs' weights."""
        cases = self.interval.to_cases(lessons.findings, lessons.labels)
        return replace(super().count(lessons), subset_counts=self.subset_counts.add(cases, lessons.weights))

    def update(self, lessons: LessonBatch, served: LessonBatch, served_by: Callable[[int], Self]) -> Self:
        """Count the lessons, and sample again if the old graphs can no longer stand for the posterior."""
        graphs = self.graphs.after_learning(float(np.abs(lessons.weights).sum()))
        updated = replace(self.count(lessons), graphs=graphs)
        has_learned_much = graphs.weight_since > _MOST_NEW_SHARE * updated.subset_counts.total
        if has_learned_much or graphs.find_effective_share(updated.sample) < _LEAST_EFFECTIVE_SHARE:
            return updated._with_new_graphs()
        return updated

    def refit(self, interval: OutcomeInterval, lessons: LessonBatch, served: LessonBatch) -> Self:
        """Return a challenger with graphs of its own, from recent lessons and a small share of these counts."""
        challenger = super().refit(interval, lessons, served)
        return challenger._with_counts(challenger.subset_counts.values + WARM_START_SHARE * self.subset_counts.values)

    def age(self, *, inherited_share: float, recent_share: float, elapsed: int) -> Self:
        """Discount every count. `inherited_share` applies only at the first revision, when all are inherited."""
        aged = super().age(inherited_share=inherited_share, recent_share=recent_share, elapsed=elapsed)
        return replace(aged, subset_counts=self.subset_counts.fade(inherited_share * recent_share))

    @classmethod
    def inherit(cls, definition: OutcomeInterval, old: LearnedNetwork[Any]) -> Self:
        """Return an edited model's predictor, whose old lessons count as not having observed any node that changed.

        It starts from its priors if the outcome has changed, or if it may have larger families than were counted.
        """
        blank = cls.from_priors(definition)
        unchanged = list(find_shared_parents(definition, old.definition))
        if not isinstance(old, cls) or definition.outcome_name not in unchanged:
            return blank
        if min(blank.subset_counts.size, len(unchanged)) > old.subset_counts.size:
            return blank
        carried = blank.subset_counts.carry_over(old.subset_counts, unchanged)
        return super().inherit(definition, old)._with_counts(carried.values)

    @classmethod
    def pool(cls, definition: OutcomeInterval, contributions: Sequence[SiteContribution[Self]]) -> Self:
        """Add up the sites' counts, and sample graphs from the sum."""
        pooled = super().pool(definition, contributions)
        values = pooled.subset_counts.values.copy()
        for site in contributions:
            values += site.share * subtract_counts(site.network.subset_counts.values, site.start.subset_counts.values)
        return pooled._with_counts(values)

    def withhold(self, start: Self, limit: DisclosureLimit) -> Self:
        """Refuse to hide small cells: the tables overlap so much that the others would give a hidden one away."""
        withheld = super().withhold(start, limit)
        if limit.min_patients > 1:
            raise WardcastError(
                f"{self.interval.name} is averaged over structures, and the small cells of its many overlapping tables "
                "cannot be hidden. Share it whole with --min-cell 1, or give the outcome another read-out."
            )
        return withheld

    def _with_counts(self, values: Floats) -> Self:
        """Return the predictor with other subset counts, and graphs that are drawn from those."""
        return replace(self, subset_counts=replace(self.subset_counts, values=values))._with_new_graphs()

    def _with_new_graphs(self) -> Self:
        limits = find_search_limits(self.interval)
        if not self.subset_counts.values.any():
            return replace(self, graphs=GraphPosterior.from_limits(self.interval.structure, limits))
        return replace(
            self, graphs=GraphPosterior.draw(self.interval.structure, self._independent_counts.score, limits)
        )

    @cached_property
    def _independent_counts(self) -> SubsetCounts:
        """The counts that graphs are scored on, in which an onset counts once however many slices it labels."""
        return self.subset_counts.fade(1 / self.interval.slices_per_onset)

    @cached_property
    def sample(self) -> StructureSample:
        """The graphs, with their posterior probabilities given all that has been counted."""
        return self.graphs.reweigh(self._independent_counts.score)

    # Saving and describing

    def save(self) -> NamedArrays:
        """Return the counts and the graphs."""
        return {**super().save(), "subset_counts": self.subset_counts.values, **self.graphs.save()}

    @classmethod
    def load(cls, definition: OutcomeInterval, arrays: NamedArrays) -> Self:
        """Return the predictor whose `save` gave these arrays."""
        loaded = super().load(definition, arrays)
        subset_counts = replace(loaded.subset_counts, values=arrays["subset_counts"])
        return replace(loaded, subset_counts=subset_counts, graphs=GraphPosterior.load(definition.structure, arrays))

    @cached_property
    def shown_graph(self) -> Structure:
        """The links that are likelier than not, as far as one graph within the limits can hold them."""
        return find_search_limits(self.interval).admit(self.interval.structure, self.sample.list_likely_links())

    def describe(self) -> dict[str, Any]:
        """Add `structures`: each arc's probability, and a `note` that says why any are left out."""
        probabilities = self.sample.arc_probabilities()
        note = None
        if not self.subset_counts.values.any():
            probabilities = {}
            note = "No graphs have been sampled, since nothing has been learned."
        elif not self.graphs.chains_agree:
            probabilities = {}
            note = "The chains did not agree, so no arc has a probability. Narrow the choice under relearning."
        elif self.interval.spec.step:
            probabilities = {arc: value for arc, value in probabilities.items() if self.interval.outcome_name in arc}
            note = "Arcs between inputs are left out: a patient's slices repeat them, so they would look too sure."
        structures = {
            "graphs": len(self.sample.graphs),
            "chains_agree": self.graphs.chains_agree,
            "disagreement": self.graphs.disagreement,
            "note": note,
            "arcs": [
                {
                    "parent": parent,
                    "child": child,
                    "probability": value,
                    "reversed": probabilities.get((child, parent), 0.0),
                }
                for (parent, child), value in probabilities.items()
            ],
        }
        return {**super().describe(), "structures": structures}

    # Predicting

    @cached_property
    def _mixture(self) -> RiskMixture:
        return RiskMixture.build(self.interval, self.sample, self.subset_counts)

    @property
    def inference_network(self) -> AveragedNetwork:
        """The networks that the risks come from."""
        return self._mixture.averaged

    def predict(self, features: FeatureBatch, step_count: int = 1) -> Floats:
        """Return each slice's risk, as one column."""
        return self._mixture.predict(*self._encode(features))[:, None]

    def predict_with_variances(self, features: FeatureBatch, steps: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the risks, and their variances over both the graphs and the tables, each as one column."""
        cases, likelihoods = self._encode(features)
        risks = self._mixture.predict(cases, likelihoods)
        return risks[:, None], self._mixture.find_variances(cases, likelihoods, risks)[:, None]

    def input_variances(self, features: FeatureBatch, steps: Sequence[int]) -> Floats:
        """Return the variance of the risk over the ways in which the likeliest graph fills in unobserved findings."""
        cases, likelihoods = self._encode(features)
        likeliest = self.inference_network.networks[int(self.inference_network.weights.argmax())]
        inputs = range(1, cases.shape[1])
        variances = np.zeros((len(cases), 1))
        for row in np.flatnonzero((cases[:, 1:] == UNOBSERVED).any(axis=1)).tolist():
            row_likelihoods = None if likelihoods is None else likelihoods[[row]]
            completions, probabilities = complete_case(likeliest, cases[row], row_likelihoods, inputs, _COMPLETIONS)
            completions[:, 0] = UNOBSERVED  # a drawn completion has an outcome too
            variances[row] = variance_between(self._mixture.predict(completions)[:, None], probabilities)
        return variances

    def trace_paths(self, subject: QuestionSubject, nodes: Sequence[str]) -> Mapping[str, list[InfluencePath]]:
        """Return the paths that are strongest on average. In a graph that lacks a path, its strength counts as 0."""
        structure = self.interval.structure
        hard_nodes, soft_nodes = self._split_evidence_nodes(subject, nodes)
        weighted_paths = {node: defaultdict[tuple[str, ...], list[InfluencePath]](list) for node in nodes}
        for network, weight in zip(self.inference_network.networks, self.inference_network.weights, strict=True):
            finder = InfluencePathFinder(network, 0, hard_nodes, soft_nodes)
            for node in nodes:
                for path in finder.strongest(structure.index(node)):
                    weighted_paths[node][tuple(path.nodes)].append(replace(path, strength=weight * path.strength))
        return {node: _add_up_paths(list(by_route.values())) for node, by_route in weighted_paths.items()}

    def _encode(self, features: FeatureBatch) -> tuple[States, Floats | None]:
        """Return the slices as cases, with the likelihoods of any soft evidence."""
        structure = self.interval.structure
        reports = [{node: row[node] for node in row if node in structure.names} for row in features.soft_evidence]
        return self.interval.to_cases(features.findings), encode_evidence(structure, reports)[1]


def _find_family_size(interval: OutcomeInterval) -> int:
    """Return how many nodes the largest family may have. Raise if there are too many families to sample from."""
    choices = list_parent_choices(interval.structure, find_search_limits(interval))
    return 1 + max(len(choice.required) + choice.room for choice in choices)


def _add_up_paths(paths_by_route: list[list[InfluencePath]]) -> list[InfluencePath]:
    """Return the few strongest routes, each as its strongest path with the sum of its paths' strengths."""
    totals = [
        replace(max(paths, key=lambda path: path.strength), strength=float(sum(path.strength for path in paths)))
        for paths in paths_by_route
    ]
    return sorted(totals, key=lambda path: -path.strength)[:_PATHS_SHOWN]
