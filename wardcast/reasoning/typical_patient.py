"""A patient with normal values and usual care, in whom a few nodes are varied to see what a model has learned.

A *node* is one feature, its *cuts* are its bin edges, and its *states* are the bins. Only predictions are asked for, so
this works for every read-out (method of prediction). The differences compare patients, and are not causes.
"""

from collections.abc import Mapping, Sequence
from math import inf, nan

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.features.batches import FeatureBatch
from wardcast.log_odds import logit
from wardcast.model.ordering import order_node
from wardcast.predictors.base import Predictor
from wardcast.predictors.forecast import IntervalForecast
from wardcast.reasoning.node_roles import NodeReading, NodeRole, find_node_roles
from wardcast.reasoning.references import find_typical_states
from wardcast.reasoning.wording import find_wordings
from wardcast.versions.model import Model


class TypicalPatient:
    """The typical patient of one interval's forecast, such as that of sepsis in the next 6 hours.

    Attributes:
        predictor: The forecast's predictor.
        roles: The role of each node that the forecast reads, by name.
        wordings: The wording of each of the model's nodes.
        states: The states that stand for a typical patient.

    """

    def __init__(self, model: Model, forecast: IntervalForecast) -> None:
        self._forecast = forecast
        self.predictor = forecast.predictor
        self.states = find_typical_states(model, forecast.predictor)
        self.roles = {name: role for name, role in find_node_roles(model).items() if name in self.states.usual}
        self.wordings = find_wordings(model)
        self._findings = np.full(len(model.spec.nodes), UNOBSERVED, np.int8)
        self._values = np.full(len(model.spec.nodes), nan)
        for name, role in self.roles.items():
            starts_at_zero = role.kind == "elapsed" and forecast.predictor.traits.repeats_one_step
            reading = read_value(role, 0) if starts_at_zero else self._read_typical(name, self.states.usual)
            self._findings[role.column] = reading.state
            self._values[role.column] = reading.value

    def read_state(self, node: str, state: int) -> NodeReading:
        """Return the reading of a node that is in a state, with a round value that stands for the state."""
        role = self.roles[node]
        if state == role.missing_state:
            return role.read_state(state)
        if not self.wordings[node].is_number:
            return role.read_state(state, state)
        return role.read_state(state, _choose_round_value(role, state))

    def read_as_measured(self, nodes: Sequence[str]) -> dict[str, NodeReading]:
        """Return typical readings for all that reads the same variables as some nodes, given that they are measured."""
        variables = {variable for node in nodes for variable in self.roles[node].variables}
        return {
            name: self._read_typical(name, self.states.measured)
            for name, role in self.roles.items()
            if role.variables and variables.issuperset(role.variables) and role.kind != "change"
        }

    def _read_typical(self, node: str, states: Mapping[str, int]) -> NodeReading:
        if node in self.states.values:
            return read_value(self.roles[node], self.states.values[node])
        return self.read_state(node, states[node])

    def sum_stated_effects(self, readings: Mapping[str, NodeReading]) -> float:
        """Return the log odds that the model file's stated effects give some values, against the best ones."""
        total = 0.0
        for node, reading in readings.items():
            if order := order_node(self._forecast.interval, node, self.states.measured[node]):
                share = self._forecast.predictor.starting_shares.get(node, 0.0)
                total += float((order.least_curve + share * order.starting_curve)[reading.state])
        return total

    def predict_log_odds(self, variants: Sequence[Mapping[str, NodeReading]]) -> Floats:
        """Return the log odds at the forecast's first horizon, with each set of readings in place of the typical."""
        findings = np.tile(self._findings, (len(variants), 1))
        values = np.tile(self._values, (len(variants), 1))
        for row, readings in enumerate(variants):
            for node, reading in readings.items():
                findings[row, self.roles[node].column] = reading.state
                values[row, self.roles[node].column] = reading.value
        features = FeatureBatch(findings, values, np.zeros(len(variants)), [{}] * len(variants))
        return logit(self._forecast.predict(features)[:, self._forecast.reported_steps[0]])


def read_value(role: NodeRole, value: float) -> NodeReading:
    """Return the reading of a node that has a value. A category's value is its number."""
    return role.read_state(int(np.searchsorted(role.cuts, value)), value)


def list_usual_values(predictor: Predictor, role: NodeRole, probabilities: Sequence[float]) -> list[float]:
    """Return some quantiles of a continuous node among the patients, as round and plausible values."""
    marginal = predictor.input_marginals[role.name]
    margin = (marginal.quantile(0.75) - marginal.quantile(0.25)) / 10
    values = []
    for probability in probabilities:
        value = marginal.quantile(probability)
        reach = value / 5 if marginal.scale.is_log else margin
        values.append(float(np.clip(round_within(value, value - reach, value + reach), *role.plausible)))
    return values


def round_within(target: float, above: float, at_most: float) -> float:
    """Return `target` with as few digits as keep it near where it is, above one bound and at most another.

    >>> round_within(36.75, 36.6, 36.9), round_within(83.0, 60, 106)
    (36.8, 80.0)
    """
    rounded = (round(target, decimals) for decimals in range(-2, 9))
    near = (value for value in rounded if abs(value - target) <= (at_most - above) / 4)
    return next((value for value in near if above < value <= at_most), at_most)


def _choose_round_value(role: NodeRole, state: int) -> float:
    """Return a round value near the middle of a state. One at either end is taken to be twice as wide as the mean."""
    if not role.cuts:
        return nan
    spread = role.cuts[-1] - role.cuts[0]
    tail_width = 2 * spread / (len(role.cuts) - 1) if spread else abs(role.cuts[0]) or 1
    above, at_most = role.find_bounds(state)
    above = max(at_most - tail_width if above == -inf else above, min(role.plausible[0], at_most))
    at_most = above + tail_width if at_most == inf else at_most
    if above < role.plausible[1] < at_most:
        at_most = role.plausible[1]
    return round_within((above + at_most) / 2, above, at_most)
