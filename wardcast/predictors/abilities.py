"""What a predictor may be able to do beside predicting. It states an ability by also inheriting its class.

`wardcast.reasoning` asks for an ability with `isinstance`. Where a predictor lacks one, that part of the answer is
left out or the question is refused.

A *finding* is the state of one node (a model feature) in a *slice*, which is one time step of a patient.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.bayes.causal import Actions
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.graphs.influence_paths import InfluencePath
from wardcast.features.batches import FeatureBatch, SoftFindings

StateOverrides = Mapping[str, int]
"""New state numbers for some nodes, by name."""

_Predictor = TypeVar("_Predictor")


class QuestionSubject(Protocol):
    """The patient, outcome and horizon that a question is about. `wardcast.reasoning.subject.Subject` is one."""

    @property
    def findings(self) -> States:
        """The patient's state number for each of the model's nodes."""

    @property
    def soft_evidence(self) -> SoftFindings:
        """What classifiers say of the nodes that are unobserved."""

    @property
    def evidence(self) -> Evidence:
        """The findings and soft evidence, by name."""

    @property
    def finding_nodes(self) -> list[str]:
        """The nodes of the outcome's network that count as findings."""

    def build_feature_batch(self, variants: Sequence[StateOverrides] = ...) -> FeatureBatch:
        """Return a row for each variant of the patient."""

    def predict_risks(self, features: FeatureBatch) -> Floats:
        """Return each row's risk at the horizon."""


class Explainable(ABC):
    """Can say by which arcs a finding bears on the risk, and what a test that is yet to be done might show."""

    @abstractmethod
    def trace_paths(self, subject: QuestionSubject, nodes: Sequence[str]) -> Mapping[str, list[InfluencePath]]:
        """Return the strongest paths from each of some observed nodes to the outcome."""

    @abstractmethod
    def measure_conflict(self, evidence: Evidence) -> float:
        """Return the log of how much less likely the findings are together than apart, or 0 if that is not known."""

    @abstractmethod
    def joint_with_result(self, subject: QuestionSubject, node: str, results: list[int], risk: float) -> Floats:
        """Return the joint distribution of the outcome and an unmeasured node, with shape (2, results).

        Row 0 is for no onset, and row 1 for an onset. `results` are the states that a measurement may give, and `risk`
        is the subject's risk as it stands.
        """


class LogOddsTerms(NamedTuple):
    """What one slice's log odds are the sum of.

    Attributes:
        main_effects: What each node adds by itself. Node 0, the outcome, stands for the intercept.
        interactions: Interaction x node: what each interaction adds through each node.
        interaction_nodes: For each interaction, the other node that it needs.

    """

    main_effects: Floats
    interactions: Floats
    interaction_nodes: Ints

    def shapley_values(self) -> Floats:
        """Split the log odds into the intercept and a part for each node. An interaction's two nodes get half each."""
        parts: Floats = self.main_effects + self.interactions.sum(axis=0) / 2
        np.add.at(parts, self.interaction_nodes, self.interactions.sum(axis=1) / 2)
        return parts

    def log_odds_with(self, is_included: Floats) -> Floats:
        """Return the log odds for each row of `is_included`, which has 1 for a node that counts and 0 for the rest."""
        interactions = is_included @ self.interactions.T * is_included[:, self.interaction_nodes]
        log_odds: Floats = is_included @ self.main_effects + interactions.sum(axis=1)
        return log_odds


class AdditiveLogOdds(ABC):
    """Has log odds that are a sum of terms, so that its explanations add up exactly."""

    @abstractmethod
    def split_log_odds(self, findings: States) -> LogOddsTerms:
        """Return the terms of one slice's log odds, given its state for each of the model's nodes."""


class Intervenable(ABC):
    """Can give the risk when a treatment is set, and not merely seen. Only these may read a `treatment` variable."""

    @abstractmethod
    def intervene(self, actions: Actions) -> Self:
        """Return a predictor in which some nodes are set to given states, whatever their causes."""

    @abstractmethod
    def find_unsupported(self, actions: Actions, evidence: Evidence, findings: States) -> list[str]:
        """Return a sentence for each way in which the data holds too few such treated patients to go on.

        `evidence` names the patient's other findings, and `findings` holds all their states, the treatments' too.
        """


class JointDistribution:
    """Marks a predictor whose risk for one step is its network's own posterior, so that any query of it is sound."""


class TunableParameter(NamedTuple, Generic[_Predictor]):
    """A parameter that a sensitivity analysis can move.

    Attributes:
        name: What to call it in the tornado plot.
        value: Its value now.
        scale: The unit of a move: a spread of 0.1 moves the value by a tenth of this.
        set_to: Returns the predictor in which it has another value.

    """

    name: str
    value: float
    scale: float
    set_to: Callable[[float], _Predictor]


class SensitivityAnalysable(ABC):
    """Can name the parameters that a risk depends on most, and be rebuilt with each of them moved."""

    @abstractmethod
    def list_influential_parameters(
        self, features: FeatureBatch, step: int, limit: int
    ) -> Iterator[TunableParameter[Self]]:
        """Yield the parameters that bear most on the first row's risk by the end of `step`.

        It may yield more than `limit`. The caller ranks them, and shows at most that many.
        """
