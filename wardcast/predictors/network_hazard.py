"""What the two forms of the `exact` read-out share: a hazard of one step, with unknown inputs inferred by the network.

A forecast repeats that step. Findings hold still while `elapsed` nodes advance. A parent that is unobserved has one
state for the whole forecast, so survival is averaged over its states.

A *read-out* is a method of prediction. A *slice* is one time step of a patient, its *findings* are the nodes' states,
and the *hazard* is the probability of an onset in one step, given none before. `elapsed` nodes count the time since the
episode began.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Network
from wardcast.bayes.causal import Actions, apply_intervention, find_positivity_violations
from wardcast.bayes.evidence import Evidence, encode_evidence
from wardcast.bayes.uncertainty import row_sizes
from wardcast.features.batches import FeatureBatch
from wardcast.model.networks import list_stated_arcs
from wardcast.predictors.abilities import Intervenable, SensitivityAnalysable
from wardcast.predictors.base import Predictor
from wardcast.predictors.network_questions import NetworkExplainable
from wardcast.spec.checks import SpecError
from wardcast.spec.schema import ModelSpec

_MAX_TREATED_PREDICTORS = 16


class SliceEvidence(NamedTuple):
    """One slice's features, in the form that a network takes."""

    case: States  # a state for each of the network's nodes
    elapsed: float  # steps since the episode began
    likelihoods: Floats | None  # any soft evidence


@dataclass(frozen=True, eq=False)
class NetworkHazard(Predictor, NetworkExplainable, Intervenable, SensitivityAnalysable):
    """The base of `ExactPosterior` and `LogisticHazard`."""

    readout = "exact"

    @classmethod
    def check_outcome(cls, spec: ModelSpec, outcome: str) -> None:
        """Refuse children of an outcome that is forecast over several steps: they would count again in each step."""
        super().check_outcome(spec, outcome)
        if not spec.step or spec.outcomes[outcome].horizons[-1] <= spec.step:
            return
        for arc in list_stated_arcs(spec):
            if arc.parent == outcome and arc.child not in spec.outcomes and arc.child not in spec.tracked_nodes:
                raise SpecError(
                    arc.key_path,
                    f"An exact forecast needs {outcome} to have parents only. "
                    "Reverse the arc, or use readout: weighted.",
                )

    @abstractmethod
    def _predict_hazard(self, case: States) -> float:
        """Return one case's hazard, taking the time in the episode from the states of its `elapsed` nodes."""

    @abstractmethod
    def _input_variance(self, evidence: SliceEvidence, steps: Sequence[int]) -> Floats:
        """Return one slice's row of `input_variances`."""

    @cached_property
    def _effective_row_sizes(self) -> Floats:
        """How many cases each row of the network's tables is worth.

        Each slice is a new trial of the hazard. For the other tables it only repeats its patient's states, so their
        counts are divided by the steps in a forecast.
        """
        structure = self.interval.structure
        counts = self.total_counts.values.copy()
        counts[structure.offsets[1] :] /= self.interval.horizon_steps[-1] + 1
        return row_sizes(structure, counts + self.pseudo_counts)

    def _iterate_slices(self, features: FeatureBatch) -> Iterator[SliceEvidence]:
        structure = self.interval.structure
        cases = self.interval.to_cases(features.findings)
        for case, elapsed, reports in zip(cases, features.elapsed.tolist(), features.soft_evidence, strict=True):
            relevant = {node: likelihoods for node, likelihoods in reports.items() if node in structure.names}
            likelihoods = encode_evidence(structure, [relevant])[1] if relevant else None
            yield SliceEvidence(case, elapsed, likelihoods)

    def predict_hazards(self, features: FeatureBatch) -> Floats:
        """Return each slice's hazard from its findings alone. Slices with the same findings are worked out once."""
        cases = self.interval.to_cases(features.findings)
        distinct_cases, case_of_slice = np.unique(cases, axis=0, return_inverse=True)
        return np.array([self._predict_hazard(case) for case in distinct_cases])[case_of_slice.ravel()]

    def input_variances(self, features: FeatureBatch, steps: Sequence[int]) -> Floats:
        """Return the variance of the risk over the ways to fill in each slice's unobserved findings."""
        variances = np.zeros((len(features), len(steps)))
        has_gaps = (self.interval.to_cases(features.findings)[:, 1:] == UNOBSERVED).any(axis=1)
        if has_gaps.any():
            for row, evidence in compress(enumerate(self._iterate_slices(features)), has_gaps):
                variances[row] = self._input_variance(evidence, steps)
        return variances

    @property
    def inference_network(self) -> Network:
        """The network that explanations are worked out in."""
        return self.network

    def intervene(self, actions: Actions) -> Self:
        """Cut the arcs into those of the treatments that are in this network, and fix their states."""
        names = self.interval.structure.names
        relevant = {node: state for node, state in actions.items() if node in names}
        key = tuple(relevant.items())
        treated = self._treated_predictors.get(key)
        if treated is None:
            treated = self.with_network(apply_intervention(self.network, relevant))
            if len(self._treated_predictors) < _MAX_TREATED_PREDICTORS:
                self._treated_predictors[key] = treated
        return treated

    @cached_property
    def _treated_predictors(self) -> dict[tuple[tuple[str, str], ...], Self]:
        """What `intervene` has returned, by its actions. Every row of a table asks for the same few."""
        return {}

    def find_unsupported(self, actions: Actions, evidence: Evidence, findings: States) -> list[str]:
        """Name the rows of the tables that the treated risk needs, and that hardly any case has shown."""
        outcome = self.interval.outcome_name
        return find_positivity_violations(self.network, outcome, actions, evidence, self.total_counts.values)
