"""A model version: all that a model had learned at one moment. It never changes, and every answer cites one.

An *interval* is a stretch ahead for which one network predicts one outcome, such as sepsis in 6 to 12 hours. A *slice*
is one patient at one time step.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from wardcast.arrays import Floats
from wardcast.bayes import DynamicNetwork
from wardcast.features.batches import FeatureBatch
from wardcast.model.definitions import TRAJECTORY
from wardcast.model.learned_network import LearnedNetwork
from wardcast.model.trajectory import LearnedTrajectory
from wardcast.predictors.base import Predictor
from wardcast.predictors.forecast import IntervalForecast, build_forecasts, predict_horizons
from wardcast.predictors.hidden_mixture import HiddenStateMixture
from wardcast.predictors.moving_forecast import let_findings_move
from wardcast.versions.model import Model


@dataclass(frozen=True, eq=False)
class ModelVersion:
    """A model with its learned parameters.

    Attributes:
        model: The compiled model file, with this version's arcs.
        learned: Each of the model's networks with its parameters, by name and in the order of `Model.networks`.
        number: Its number among the model's versions in a database.
        time: When the incremental update that made it was due, or None if it has had none in this database.

    """

    model: Model
    learned: Mapping[str, LearnedNetwork[Any]]
    number: int = 1
    time: int | None = None

    def __post_init__(self) -> None:
        """Have each predictor with hidden parents take its beliefs from this version's trajectory."""
        trajectory = self.learned.get(TRAJECTORY)
        if isinstance(trajectory, LearnedTrajectory):
            learned = {
                name: network.beside(trajectory) if isinstance(network, HiddenStateMixture) else network
                for name, network in self.learned.items()
            }
            object.__setattr__(self, "learned", learned)

    @classmethod
    def from_networks(
        cls, model: Model, networks: Iterable[LearnedNetwork[Any]], number: int = 1, time: int | None = None
    ) -> Self:
        """Return the version that is made of one learned network for each of the model's."""
        return cls(model, {network.definition.name: network for network in networks}, number, time)

    @classmethod
    def from_priors(cls, model: Model) -> Self:
        """Return a first version, which has learned nothing and answers from the model file's priors."""
        networks = [model.learner_type(definition).from_priors(definition) for definition in model.networks]
        return cls.from_networks(model, networks)

    def with_networks(self, networks: Iterable[LearnedNetwork[Any]]) -> Self:
        """Return the version with some of its networks replaced by those of the same name."""
        replacements = {network.definition.name: network for network in networks}
        return replace(self, learned={**self.learned, **replacements})

    def with_model(self, model: Model) -> Self:
        """Return the same parameters under a model that has the same fingerprint and arcs, and other settings."""
        networks = [self.learned[definition.name].with_definition(definition) for definition in model.networks]
        return self.from_networks(model, networks, self.number, self.time)

    @cached_property
    def predictors(self) -> tuple[Predictor, ...]:
        """The predictor of each of the model's intervals."""
        return tuple(network for network in self.learned.values() if isinstance(network, Predictor))

    @cached_property
    def mixtures(self) -> dict[int, HiddenStateMixture]:
        """The predictors of the outcomes that have hidden parents, by the number of their interval."""
        predictors = enumerate(self.predictors)
        return {number: predictor for number, predictor in predictors if isinstance(predictor, HiddenStateMixture)}

    @cached_property
    def forecasts(self) -> tuple[IntervalForecast, ...]:
        """Each interval's predictor, together with any events that compete with it."""
        return let_findings_move(build_forecasts(self.predictors))

    @cached_property
    def trajectory(self) -> DynamicNetwork | None:
        """The network that tracks the hidden nodes through an episode, or None if there are none."""
        network = self.learned.get(TRAJECTORY)
        return network.dynamic_network if isinstance(network, LearnedTrajectory) else None

    @cached_property
    def unestimated_outcomes(self) -> list[str]:
        """The outcomes that have neither a stated prior nor a counted onset, so that no risk can be given."""
        unestimated = set()
        for predictor in self.predictors:
            outcome = predictor.interval.outcome_name
            prior = self.model.spec.priors.get(outcome)
            has_stated_prior = prior is not None and bool(prior.rows or prior.noisy)
            if not has_stated_prior and not predictor.total_counts.table(outcome)[..., 1].any():
                unestimated.add(outcome)
        return sorted(unestimated)

    def predict_risks(self, features: FeatureBatch) -> Floats:
        """Return each slice's risk at each of the model's horizons, as slice x horizon."""
        return predict_horizons(self.forecasts, features)

    def list_cautions(self, features: FeatureBatch, outcome: str | None = None) -> list[str]:
        """Return, for each slice, any sentences that must be shown with its risks of one outcome, or of all."""
        predictors = (predictor for predictor in self.predictors if outcome in (None, predictor.interval.outcome_name))
        all_cautions = (predictor.list_cautions(features) for predictor in predictors)
        by_predictor = [cautions for cautions in all_cautions if any(cautions)]
        if not by_predictor:
            return [""] * len(features)
        return [" ".join(dict.fromkeys(filter(None, cautions))) for cautions in zip(*by_predictor, strict=True)]
