"""A subject whose treatments are set, and not merely seen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from wardcast.arrays import UNOBSERVED
from wardcast.bayes import Network
from wardcast.bayes.causal import CAUSAL_CAVEAT, apply_intervention, find_positivity_violations
from wardcast.bayes.counterfactuals import Counterfactual, counterfactual
from wardcast.bayes.evidence import Evidence, drop_evidence
from wardcast.bayes.graphs.algorithms import back_door_set, descendants
from wardcast.bayes.learning.reshaping import with_parents
from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.slice_runs import SliceRun
from wardcast.predictors.forecast import Readout, Stepwise
from wardcast.predictors.logistic_hazard.predictor import LogisticHazard
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.suppositions import SupposedValues, apply_supposed_values
from wardcast.versions.model import Model

_MOST_ROWS = 5000
NOT_CAUSAL_CAVEAT = (
    "This compares similar patients who did and did not have the treatment. It is not the treatment's effect: "
    "those who were treated may have been sicker, or fitter, in ways that the model does not see. "
    "Do not choose a treatment by it."
)


def treatment_assumption(model: Model) -> str:
    """Return the sentence that says how to read a risk for which a treatment was set."""
    return CAUSAL_CAVEAT if model.spec.causal else NOT_CAUSAL_CAVEAT


def check_treatments(model: Model, names: Iterable[str]) -> None:
    treatments = [name for name, variable in model.spec.variables.items() if variable.treatment]
    nodes = [name for name, node in model.spec.nodes.items() if node.variables in [(own,) for own in treatments]]
    for name in (name for name in names if name not in (*treatments, *nodes)):
        if not treatments:
            raise WardcastError(
                f"{model.name} is not causal: it declares no treatment, so it cannot say what one would do."
            )
        raise WardcastError(f'"{name[:100]}" is not declared as a treatment. {suggest_choice(name, treatments)}')


def treatment_nodes(subject: Subject) -> list[str]:
    spec = subject.model.spec
    named = ((name, spec.nodes[name]) for name in subject.finding_nodes)
    return [name for name, node in named if (bound := node.has or node.last) and spec.variables[bound].treatment]


@dataclass(frozen=True)
class TreatedSubject:
    factual_subject: Subject
    subject: Subject  # without the findings that the treatments affect, which were seen under the real ones
    treatment_states: dict[str, str]
    affected_nodes: list[str]

    @classmethod
    def from_treatments(cls, real: Subject, do: SupposedValues, run: SliceRun | None = None) -> "TreatedSubject":
        check_treatments(real.model, do)
        (changed, nodes), graph = apply_supposed_values(real, do, run), real.readouts[0].interval.graph
        states = {node: changed.evidence.get(node) for node in nodes if node in graph.names}
        settings = {node: state for node, state in states.items() if isinstance(state, str)}
        effects = descendants(graph, map(graph.index, settings))
        if len(settings) < len(states) or 0 not in effects:
            raise WardcastError(
                f"Give each treatment one state. The model needs an arc that leads from it to {real.outcome}."
            )
        affected = [name for i, name in enumerate(graph.names) if i and i in effects and name not in settings]
        return cls(real, changed.without_findings(affected), settings, affected)

    def _set(self, readout: Readout) -> Readout:
        names = readout.interval.structure.names
        network = apply_intervention(
            readout.network, {name: state for name, state in self.treatment_states.items() if name in names}
        )
        if isinstance(readout, Stepwise) and readout.rivals:
            return replace(readout, network=network, rivals=tuple(map(self._set, readout.rivals)))  # type: ignore[arg-type]
        return replace(readout, network=network)

    @property
    def readouts(self) -> list[Readout]:
        return list(map(self._set, self.subject.readouts))

    def predict_comparator_risk(self) -> float:
        """Return the risk from the same findings, with the treatments set as they really are, where that is known."""
        real = {
            name: state
            for name in self.treatment_states
            if isinstance(state := self.factual_subject.evidence.get(name), str)
        }
        same = TreatedSubject(
            self.factual_subject, self.factual_subject.without_findings(self.affected_nodes), real, self.affected_nodes
        )
        return same.subject.predict_with_interval(same.readouts)[0]

    def _evidence(self, subject: Subject) -> Evidence:
        names = subject.readouts[0].interval.structure.names
        return {name: own for name, own in subject.evidence.items() if name in names}

    def find_adjustment_sets(self) -> dict[str, list[str] | None]:
        graph = self.subject.readouts[0].interval.graph
        given = set(map(graph.index, drop_evidence(self._evidence(self.subject), *self.treatment_states)))
        sets = {name: back_door_set(graph, graph.index(name), 0, given) for name in self.treatment_states}
        return {name: None if own is None else [graph.names[node] for node in own] for name, own in sets.items()}

    def find_unsupported_reasons(self) -> list[str]:
        evidence, reasons = drop_evidence(self._evidence(self.subject), *self.treatment_states), []
        for one in self.subject.readouts:
            reasons += find_positivity_violations(
                one.network, self.subject.outcome, self.treatment_states, evidence, one.seen
            )
            if isinstance(one, LogisticHazard):
                [case] = one.interval.to_cases(self.subject.findings[None])
                reasons += one.unsupported(case, list(map(one.interval.structure.index, self.treatment_states)))
        return list(dict.fromkeys(reasons))

    def counterfactuals(self) -> list[Counterfactual]:
        """One for each interval up to the horizon."""
        target, evidence = f"{self.factual_subject.outcome}=yes", self._evidence(self.factual_subject)
        return [
            counterfactual(self._to_horizon(one), target, self.treatment_states, evidence)
            for one in self.factual_subject.readouts
        ]

    def _to_horizon(self, readout: Readout) -> Network:
        """Return a network whose outcome is an onset by the horizon. Its parents are those that may differ."""
        subject, interval, structure = self.factual_subject, readout.interval, readout.interval.structure
        step = readout.reached[min(subject.horizon_index, len(readout.reached) - 1)]
        if not (step or interval.sparse_parents):
            return readout.network
        parents = interval.graph.nodes[0].parents
        free = tuple(
            n
            for n in parents
            if n in (*self.treatment_states, *self.affected_nodes)
            or subject.findings[subject.node_columns[n]] == UNOBSERVED
        )
        if prod(sizes := [structure.sizes[structure.index(name)] for name in free]) > _MOST_ROWS:
            raise WardcastError("Too many findings are unknown for a counterfactual. Ask for an intervention.")
        edits: Sequence[dict[str, int]] = [dict(zip(free, own, strict=True)) for own in product(*map(range, sizes))]
        risks = readout.risks(subject.build_feature_batch(edits))[:, step].reshape(sizes)
        tables = {name: readout.network.table(name) for name in structure.names}
        return Network.from_tables(
            with_parents(structure, {subject.outcome: free}),
            tables | {subject.outcome: np.stack([1 - risks, risks], axis=-1)},
        )
