"""A model file, checked and compiled. It holds nothing learned except its cuts."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States
from wardcast.bayes import Counts, Node, Structure
from wardcast.bayes.learning.arcs import list_arcs
from wardcast.bayes.learning.reshaping import reshape_means
from wardcast.features.discretisation import Cuts, Discretiser
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator
from wardcast.method_names import MAX_NODES_FOR_EXACT_SEARCH
from wardcast.model.constraints import expanded
from wardcast.model.networks import (
    find_parents,
    outcome_structure,
    previous_slice_name,
    trajectory_structure,
    wide_parents,
)
from wardcast.model.priors import stated_means
from wardcast.predictors.weighted.contexts import ContextCounts, Contexts, compile_contexts, context_terms
from wardcast.records.times import format_duration
from wardcast.spec.loading import error_with_line_numbers, parse_spec
from wardcast.spec.schema import ModelSpec, OutcomeSpec
from wardcast.spec.validation import SpecError

TRAJECTORY = "trajectory"


@dataclass(frozen=True, eq=False)
class NetworkDefinition:
    """One of a model's networks, with its own counts."""

    name: str
    structure: Structure
    prior_means: Floats
    finding_columns: Ints  # for each node, its column in the findings, or -1 if it is not an observed node
    sparse_parents: tuple[int, ...]  # the parents of node 0, if its table is kept sparse

    def zeros(self) -> Counts:
        return Counts.zeros(self.structure, (*self.sparse_parents, 0) if self.sparse_parents else ())

    @cached_property
    def graph(self) -> Structure:
        """Every arc, the sparse table's too. Its nodes have one state each."""
        parents = (
            {self.structure.names[0]: tuple(self.structure.names[node] for node in self.sparse_parents)}
            if self.sparse_parents
            else {}
        )
        return Structure(
            Node(node.name, ("any",), parents.get(node.name, node.parents)) for node in self.structure.nodes
        )

    @cached_property
    def unobserved(self) -> Ints:
        return np.flatnonzero(self.finding_columns < 0)

    def to_cases(self, findings: States, labels: ArrayLike | None = None) -> States:
        """Rearrange findings for this network. `labels` go to node 0, an interval's outcome."""
        cases = findings.take(self.finding_columns, axis=1)
        cases[:, self.unobserved] = UNOBSERVED
        if labels is not None:
            cases[:, 0] = labels
        return cases


@dataclass(frozen=True, eq=False)
class OutcomeInterval(NetworkDefinition):
    """The network for an onset in (after, until] from a slice's end, given none before."""

    outcome: int
    outcome_spec: OutcomeSpec
    after: int
    until: int
    contexts: Contexts

    def zeros(self) -> Counts:
        return ContextCounts.of(self.structure, self.contexts) if self.contexts else super().zeros()

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """What a weighted read-out has weights for. The outcome stands for the intercept."""
        contexts = (context_terms(name)[kind] for kind in range(2) for name in self.contexts.names)
        return *self.structure.names, *contexts

    @property
    def release_delay(self) -> int:
        """How long after a slice's end its lesson is released."""
        return self.until + self.outcome_spec.label_lag


class Model:
    def __init__(self, text: str, source: str, cuts: Cuts | None = None, spec: ModelSpec | None = None) -> None:
        """Compile a model file's `text`. `spec` saves parsing it again."""
        self.text, self.source = text, source
        self.spec = spec = spec or parse_spec(text, source)
        self.name = spec.name
        self.cuts = {name: list(values) for name, values in (cuts or {}).items()}
        self.layout = Layout(spec)
        self.node_values = NodeValueCalculator(self.layout)
        self.horizons = tuple((name, horizon) for name, o in spec.outcomes.items() for horizon in o.horizons)
        try:
            self.discretiser = Discretiser(spec, self.cuts)
            self._build_parts()
            self._check_relearning()
            self._check_readouts()
        except SpecError as mistake:
            raise error_with_line_numbers(text, source, [mistake]) from None

    def _build_parts(self) -> None:
        spec, states, parents = self.spec, self.discretiser.states, find_parents(self.spec)
        column = {name: i for i, name in enumerate(spec.nodes)}

        def arrays(structure: Structure, wide: tuple[str, ...] = ()) -> tuple[Structure, Floats, Ints, tuple[int, ...]]:
            return (
                structure,
                stated_means(spec, structure, parents),
                np.array([column.get(n, -1) for n in structure.names]),
                tuple(map(structure.index, wide)),
            )

        intervals = []
        for i, (name, outcome) in enumerate(spec.outcomes.items()):
            shared = arrays(outcome_structure(spec, name, parents, states), wide_parents(spec, name, parents))
            # An exact dynamic model learns the hazard of one step, and forecasts by repeating it.
            edges = [spec.step] if spec.step and outcome.readout == "exact" else outcome.horizons
            contexts = compile_contexts(spec, name, shared[0], self.discretiser)
            for after, until in pairwise([0, *edges]):
                named = f"{name}:{format_duration(until)}"
                intervals.append(OutcomeInterval(named, *shared, i, outcome, after, until, contexts))
        self.intervals = self._stated = tuple(intervals)
        self.previous_slice_nodes = {previous_slice_name(name): name for name in spec.hidden}
        self.trajectory = (
            NetworkDefinition(TRAJECTORY, *arrays(trajectory_structure(spec, parents, states))) if spec.hidden else None
        )

    def _check_relearning(self) -> None:
        rules = self.spec.relearning
        for interval in self.intervals:
            structure, arcs = interval.structure, list_arcs(interval.graph)
            if rules.method == "exact" and len(structure.nodes) > MAX_NODES_FOR_EXACT_SEARCH:
                raise SpecError(
                    ("relearning", "method"), f"Exact search takes up to {MAX_NODES_FOR_EXACT_SEARCH} nodes."
                )
            for parent, child in sorted(expanded(rules.required, structure.names) - arcs):
                raise SpecError(("relearning", "required"), f"Put {parent} -> {child} under arcs too.")
            for parent, child in sorted(expanded(rules.forbidden, structure.names) & arcs):
                raise SpecError(("relearning", "forbidden"), f"{parent} -> {child} is under arcs. Remove one.")

    def _check_readouts(self) -> None:
        for part in self.networks:
            weighted = isinstance(part, OutcomeInterval) and part.outcome_spec.readout == "weighted"
            for name, node in ((n, self.spec.nodes[n]) for n in part.structure.names if n in self.spec.nodes):
                variables = [self.spec.variables[own] for own in node.variables]
                if node.last and variables[0].prevalence and (weighted or part is self.trajectory):
                    raise SpecError(("nodes", name), "Soft evidence counts only towards an exact outcome.")
                if weighted and any(variable.treatment for variable in variables):
                    message = "A weighted read-out is not causal. Remove treatment from its variable, or use exact."
                    raise SpecError(("nodes", name), message)

    @property
    def networks(self) -> tuple[NetworkDefinition, ...]:
        return (*self.intervals, *([self.trajectory] if self.trajectory else []))

    def with_structures(self, structures: Mapping[int, Structure]) -> "Model":
        """Return this model with other arcs in some outcomes' networks. Its findings and fingerprint stay the same."""
        if all(structures.get(own.outcome, own.structure) == own.structure for own in self.intervals):
            return self
        sibling, intervals = copy(self), []
        sibling.fingerprint = self.fingerprint
        for own, stated in zip(self.intervals, self._stated, strict=True):
            new = structures.get(own.outcome, own.structure)
            intervals.append(
                replace(stated, structure=new, prior_means=reshape_means(stated.prior_means, stated.structure, new))
            )
        sibling.intervals = tuple(intervals)
        return sibling

    def alert_column(self, name: str) -> int:
        """Return which of the horizons an outcome's alert watches."""
        outcome = self.spec.outcomes[name]
        return self.horizons.index((name, (outcome.alert and outcome.alert.horizon) or outcome.horizons[0]))

    def select_non_overlapping(self, interval: OutcomeInterval, numbers: Ints) -> Mask:
        """Pick slices whose windows do not overlap. Overlapping ones would count one onset as several surprises."""
        apart: Mask = (numbers - self.spec.learning.from_slice) % max(1, interval.until // self.layout.step) == 0
        return apart

    def variable_meaning(self, name: str) -> object:
        """What a stored fact of this variable means. Codes, ranges and other units may change freely."""
        variable = self.spec.variables[name]
        return [
            name,
            variable.resource,
            variable.element == "birthDate",
            variable.unit,
            list(variable.categories),
            *([variable.prevalence] if variable.prevalence else []),
            *(["occurrence"] if variable.occurrence else []),
        ]

    def node_meaning(self, name: str) -> object:
        """What a node's states mean. Counts carry over between models only where this is the same."""
        spec, name = self.spec, self.previous_slice_nodes.get(name, name)
        if name in spec.hidden:
            return [name, spec.hidden[name].states]
        if outcome := spec.outcomes.get(name):
            test = outcome.rule.model_dump(exclude_defaults=True) if outcome.rule else outcome.state
            return [name, *map(self.variable_meaning, outcome.variables), test]
        node = spec.nodes[name]
        variables = [[self.variable_meaning(v), spec.variables[v].per_slice] for v in node.variables]
        return [name, node.kind, node.over, variables, self.discretiser.cuts[name], self.discretiser.states[name]]

    def context_meanings(self, interval: OutcomeInterval) -> dict[str, object]:
        contexts, names = interval.contexts, interval.structure.names
        return {
            name: [self.frame(interval), self.node_meaning(names[node]), np.flatnonzero(members).tolist()]
            for name, node, members in zip(contexts.names, contexts.nodes, contexts.members, strict=True)
        }

    def frame(self, part: NetworkDefinition) -> object:
        """What a network's cases are."""
        spec, episode = self.spec, self.spec.episode
        return [spec.step, episode.starts, episode.lookback, part.after if isinstance(part, OutcomeInterval) else 0]

    def table_meanings(self, part: NetworkDefinition) -> dict[str, object]:
        frame = self.frame(part)
        nodes = part.structure.nodes
        return {node.name: [frame, *map(self.node_meaning, (*node.parents, node.name))] for node in nodes}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that stored findings and versions depend on. Other settings apply on restart."""
        spec = self.spec
        meaning = [
            [self.variable_meaning(name) for name in sorted(spec.variables)],
            [self.node_meaning(name) for name in spec.nodes],
            [[part.name, self.table_meanings(part)] for part in self.networks],
            [[o.horizons, o.readout, o.weights.pooling] for o in spec.outcomes.values()],
            {
                name: [prior.rows, prior.strength or prior.equivalent_sample_size, prior.anchor]
                for name, prior in spec.priors.items()
            },
            {name: hidden.start for name, hidden in spec.hidden.items()},
            *([name, prior.noisy.model_dump()] for name, prior in spec.priors.items() if prior.noisy),
            *([name, prior.regression.model_dump()] for name, prior in spec.priors.items() if prior.regression),
            *([part.name, part.sparse_parents] for part in self.networks if part.sparse_parents),
            *([own.terms, self.context_meanings(own)] for own in self.intervals if own.terms != own.structure.names),
            *["competing"] * spec.episode.competing,
        ]
        return sha256(msgspec.json.encode(meaning, order="sorted")).hexdigest()
