"""The risk that a question is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.evidence import Evidence, describe_finding
from wardcast.errors import WardcastError, suggest_choice
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.predictors.forecast import FeatureBatch, Readout, SoftFindings, WeightedNaiveBayes, predict_horizons
from wardcast.records.times import format_duration, parse_duration
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

StateOverrides = Mapping[str, int]
"""New state numbers for some nodes."""


def find_horizon_column(model: Model, outcome: str | None = None, horizon: str | None = None) -> int:
    """Return the place of the first risk that matches."""
    length = None if horizon is None else parse_duration(horizon)
    for i, own in enumerate(model.horizons):
        if outcome in (None, own[0]) and length in (None, own[1]):
            return i
    raise WardcastError(f"Choose one of: {', '.join(f'{name} {format_duration(h)}' for name, h in model.horizons)}.")


def check_outcomes_estimable(version: ModelVersion, *outcomes: str) -> None:
    for outcome in outcomes:
        if outcome in version.unestimated_outcomes:
            raise WardcastError(f"The model has no stated prior for {outcome} and has seen no onset yet.")


@dataclass(frozen=True, eq=False)
class Subject:
    version: ModelVersion
    horizon_column: int  # in the model's horizons
    findings: States  # one for each of the model's nodes
    elapsed: float
    soft_evidence: SoftFindings
    withheld_variables: tuple[str, ...] = ()  # the variables of which an outage withholds some findings

    @classmethod
    def from_evidence(
        cls, version: ModelVersion, evidence: Evidence, outcome: str | None = None, horizon: str | None = None
    ) -> Self:
        """Describe a patient at the start of an episode by some nodes' states. The rest are unknown."""
        model = version.model
        starts = [
            np.searchsorted(model.discretiser.cuts[n], 0) if own.elapsed else UNOBSERVED
            for n, own in model.spec.nodes.items()
        ]
        return cls(
            version, find_horizon_column(model, outcome, horizon), np.array(starts, np.int8), 0.0, {}
        ).with_evidence(evidence)

    @property
    def model(self) -> Model:
        return self.version.model

    @property
    def outcome(self) -> str:
        return self.model.horizons[self.horizon_column][0]

    @property
    def horizon(self) -> str:
        return format_duration(self.model.horizons[self.horizon_column][1])

    @cached_property
    def readouts(self) -> list[Readout]:
        """Those of the intervals up to the horizon."""
        name, length = self.model.horizons[self.horizon_column]
        own = list(self.model.spec.outcomes).index(name)
        return [one for one in self.version.readouts if one.interval.outcome == own and one.interval.after < length]

    @property
    def horizon_index(self) -> int:
        """The horizon's place among its outcome's."""
        return self.horizon_column - [name for name, _ in self.model.horizons].index(self.outcome)

    @property
    def is_weighted(self) -> bool:
        return isinstance(self.readouts[0], WeightedNaiveBayes)

    @cached_property
    def node_columns(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.model.spec.nodes)}

    @cached_property
    def finding_nodes(self) -> list[str]:
        """Those in the outcome's network. An exact forecast moves its own clocks, so they are not findings."""
        names = self.readouts[0].interval.structure.names[1:]
        return [name for name in names if self.is_weighted or not self.model.spec.nodes[name].elapsed]

    @cached_property
    def evidence(self) -> Evidence:
        pairs = zip(self.model.discretiser.states.items(), self.findings.tolist(), strict=True)
        return {**{name: states[state] for (name, states), state in pairs if state != UNOBSERVED}, **self.soft_evidence}

    def describe_state(self, node: str) -> str | None:
        return describe_finding(self.evidence[node]) if node in self.evidence else None

    def variable_of(self, node: str) -> str:
        """Name the clinical variable that a node belongs to."""
        if (own := self.model.spec.nodes[node]).elapsed:
            return "time in care"
        return node if own.kind in ("age", "hours_before", "ratio") else own.variables[0]

    def with_evidence(self, evidence: Evidence) -> Self:
        """Return the subject with other findings."""
        findings, soft, elapsed = self.findings.copy(), dict(self.soft_evidence), self.elapsed
        states, nodes = self.model.discretiser.states, self.model.spec.nodes
        for name, state in evidence.items():
            if name not in states:
                raise WardcastError(f'The model has no observed node "{name[:100]}". {suggest_choice(name, states)}')
            soft.pop(name, None)
            if not isinstance(state, str):
                if self.is_weighted:
                    raise WardcastError("Soft evidence counts only towards an exact outcome.")
                findings[self.node_columns[name]], soft[name] = UNOBSERVED, state
                continue
            if state not in states[name]:
                raise WardcastError(f'{name} has no state "{state[:100]}". {suggest_choice(state, states[name])}')
            if (number := states[name].index(state)) != findings[self.node_columns[name]] and nodes[name].elapsed:
                elapsed = float(self.model.discretiser.cuts[name][number - 1] // 1 + 1) if number else 0.0
            findings[self.node_columns[name]] = number
        return replace(self, findings=findings, soft_evidence=soft, elapsed=elapsed)

    def without_findings(self, nodes: Sequence[str]) -> Self:
        moments = self.build_feature_batch([dict.fromkeys(nodes, UNOBSERVED)])
        return replace(self, findings=moments.findings[0], soft_evidence=moments.soft_evidence[0])

    def build_feature_batch(self, edits: Sequence[StateOverrides] = ({},)) -> FeatureBatch:
        rows = np.tile(self.findings, (len(edits), 1))
        for row, edit in zip(rows, edits, strict=True):
            for name, state in edit.items():
                row[self.node_columns[name]] = state
        soft = [{name: own for name, own in self.soft_evidence.items() if name not in edit} for edit in edits]
        return FeatureBatch(rows, np.full(len(edits), self.elapsed), soft)

    def predict_risks(self, moments: FeatureBatch, readouts: Sequence[Readout] | None = None) -> Floats:
        self.check_predictable()
        return predict_horizons(readouts or self.readouts, moments)[1][:, self.horizon_index]

    def predict_with_interval(self, readouts: Sequence[Readout] | None = None) -> tuple[float, tuple[float, float]]:
        """Return the risk and its credible interval."""
        self.check_predictable()
        _, risks, intervals = predict_with_intervals(readouts or self.readouts, self.build_feature_batch())
        low, high = intervals[0, self.horizon_index].tolist()
        return float(risks[0, self.horizon_index]), (low, high)

    def check_predictable(self) -> None:
        check_outcomes_estimable(self.version, self.outcome)
        nodes = self.model.spec.nodes
        unstated = (
            name
            for name in self.finding_nodes
            if name not in self.evidence and set(self.withheld_variables).isdisjoint(nodes[name].variables)
        )
        if self.is_weighted and (absent := [name for name in unstated if self.model.discretiser.is_always_known(name)]):
            raise WardcastError(
                f"{self.outcome} has a weighted read-out, which needs a state for every node. "
                f"{len(absent)} of {len(nodes)} have none, such as {', '.join(absent[:3])}. Ask about a live patient."
            )
