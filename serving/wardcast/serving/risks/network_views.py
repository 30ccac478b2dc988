"""Describes a version's networks for `GET /model/networks`, which the explorer page draws.

A *node* is one feature, outcome or hidden state, and a *finding* is the state that an observed node is in.
"""

from typing import Any

import numpy as np

from wardcast.bayes.graphs.algorithms import assign_layers
from wardcast.model.definitions import NetworkDefinition, OutcomeInterval
from wardcast.model.networks import previous_slice_name
from wardcast.predictors.forecast import IntervalForecast
from wardcast.reasoning.typical_patient import TypicalPatient, list_usual_values, read_value
from wardcast.reasoning.wording import find_wordings, phrase_duration
from wardcast.records.horizons import format_horizon
from wardcast.records.times import format_duration
from wardcast.spec.display import capitalise, name_hidden_node, name_outcome
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_LOW_AND_HIGH = (0.05, 0.95)
"""The quantiles between which a continuous node is moved."""


def describe_networks(version: ModelVersion) -> list[dict[str, Any]]:
    """Return each network's nodes in a clinician's words, their arcs, and the evidence to start from."""
    forecasts = {forecast.interval.name: forecast for forecast in version.forecasts}
    return [_describe_network(version, network, forecasts.get(network.name)) for network in version.model.networks]


def _describe_network(
    version: ModelVersion, network: NetworkDefinition, forecast: IntervalForecast | None
) -> dict[str, Any]:
    """Describe one network. That of the hidden states has no `forecast`."""
    model = version.model
    node_names = network.structure.names
    graph = version.learned[network.name].shown_graph
    interval = network if isinstance(network, OutcomeInterval) else None
    needs_every_finding = interval is not None and not interval.traits.infers_unknown_inputs
    patient = TypicalPatient(model, forecast) if forecast else None
    influences = _measure_influences(patient) if patient else {}
    return {
        "name": network.name,
        "version": version.number,
        "title": _name_interval(interval) if interval else "Hidden states",
        "outcome": interval and interval.outcome_name,
        "outcome_label": interval and name_outcome(model.spec, interval.outcome_name),
        # How far ahead it predicts the outcome: from, and until.
        "between": interval and [format_duration(interval.after), format_horizon(interval.until)],
        "weighted": needs_every_finding,  # as for weighted naive Bayes, every input must be given a state
        "start": _find_usual_states(patient) if patient and needs_every_finding else {},
        "layers": [[node_names[node] for node in layer] for layer in assign_layers(graph)],
        "nodes": {
            node.name: {
                "title": capitalise(_name_node(model, node.name)),
                "states": node.states,
                "state_labels": _name_states(model, node.name, node.states),
                "parents": graph.nodes[index].parents,
                "influence": influences.get(node.name),
            }
            | _describe_continuous_node(model, node.name)
            for index, node in enumerate(network.structure.nodes)
        },
    }


def _name_interval(interval: OutcomeInterval) -> str:
    """Return what a network predicts, such as "Sepsis within 6 h"."""
    outcome = capitalise(name_outcome(interval.spec, interval.outcome_name))
    if interval.outcome_spec.discharge:
        return f"{outcome} before leaving hospital"
    if not interval.after:
        return f"{outcome} within {phrase_duration(interval.until)}"
    return f"{outcome} from {phrase_duration(interval.after)} to {phrase_duration(interval.until)}, if none came before"


def _name_node(model: Model, name: str) -> str:
    spec = model.spec
    if name in spec.nodes:
        return find_wordings(model)[name].title
    if name in spec.outcomes:
        return name_outcome(spec, name)
    if name in spec.hidden:
        return name_hidden_node(spec, name)
    present_name = name.removeprefix(previous_slice_name(""))
    if present_name != name:
        return f"{_name_node(model, present_name)}, {phrase_duration(model.layout.step)} before"
    return name.replace("_", " ")


def _name_states(model: Model, name: str, states: tuple[str, ...]) -> list[str]:
    """Return each state in words, such as "above 4 mmol/L" for the bin ">4"."""
    wording = find_wordings(model).get(name)
    if not wording:
        return [state.replace("_", " ") for state in states]
    readings = map(wording.role.read_state, range(len(states)))
    return [wording.phrase_amount(reading) if reading.has_value else "not recorded" for reading in readings]


def _describe_continuous_node(model: Model, name: str) -> dict[str, Any]:
    """Return the scale and unit of a node that takes a value in place of a state, and nothing for any other."""
    if not model.spec.is_continuous(name):
        return {}
    return {"continuous": model.spec.nodes[name].continuous, "unit": find_wordings(model)[name].unit}


def _measure_influences(patient: TypicalPatient) -> dict[str, float]:
    """Return, for each node, how far it alone can move a typical patient's log odds."""
    readings_by_node = {}
    for name, role in patient.roles.items():
        if role.is_continuous:
            values = list_usual_values(patient.predictor, role, _LOW_AND_HIGH)
            readings_by_node[name] = [read_value(role, value) for value in values]
        else:
            possible_states = filter(role.is_possible, range(len(role.states)))
            readings_by_node[name] = [patient.read_state(name, state) for state in possible_states]
    variants = [{name: reading} for name, readings in readings_by_node.items() for reading in readings]
    ends = np.cumsum([len(readings) for readings in readings_by_node.values()])
    log_odds_by_node = np.split(patient.predict_log_odds(variants), ends[:-1])
    return {
        name: round(float(np.ptp(log_odds)), 3)
        for name, log_odds in zip(readings_by_node, log_odds_by_node, strict=False)
        if len(log_odds)
    }


def _find_usual_states(patient: TypicalPatient) -> dict[str, str]:
    """Return the name of each node's state in a typical patient."""
    return {name: role.states[patient.states.usual[name]] for name, role in patient.roles.items()}
