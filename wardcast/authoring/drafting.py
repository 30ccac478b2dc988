"""Drafts a model file from a bare Bayesian network, such as a BIF file, so that it can run on a hospital's feed.

One node becomes the outcome, recorded as a Condition. Each other node becomes a categorical Observation, and the
network's tables become the priors.
"""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from wardcast.bayes import Network
from wardcast.bayes.evidence import resolve_target
from wardcast.errors import WardcastError
from wardcast.model.networks import OUTCOME_STATES
from wardcast.records.times import format_duration
from wardcast.spec.writing import dump_model_yaml, to_valid_name

_MIN_PROBABILITY = 1e-6
"""A model file's prior may have no zeros."""
_RESERVED_NAMES = ("encounter", "all")
_HEADER = """\
# Before you serve this, bind each variable's codes and categories to those that your feed sends.
# It learns from the findings known when an episode starts, so make that the moment of assessment.
"""


def draft_model(network: Network, name: str, outcome: str, horizon: int, sample_size: float) -> str:
    """Return the text of a static model (one with no time steps) that forecasts `outcome` within `horizon` ms.

    `outcome` names a node of two states, and may say which is the event, as `node=state`. Each row of the network's
    tables becomes a prior that is worth `sample_size` cases.
    """
    structure = network.structure
    target, event_state = resolve_target(structure, outcome)
    if structure.sizes[target] != 2:
        raise WardcastError(f"An outcome has two states, and {structure.names[target]} has {structure.sizes[target]}.")
    if not 0 < sample_size < np.inf:
        raise WardcastError("A sample size is a number of cases above 0.")

    names = list(map(to_valid_name, structure.names))
    # Commas separate the states in the key of a prior's row, so a state may have none.
    states = [[re.sub(r"\s*,\s*", " ", state).strip() for state in node.states] for node in structure.nodes]
    if _has_duplicates([*names, *_RESERVED_NAMES]) or any(map(_has_duplicates, states)):
        raise WardcastError(
            'Rename nodes and states so that they differ by more than punctuation, and none is "encounter" or "all".'
        )
    states[target] = list(OUTCOME_STATES)

    variables: dict[str, Any] = {
        "encounter": {"resource": "Encounter", "element": "class", "codes": ["IMP", "EMER", "AMB"]}
    }
    priors = {}
    for index, node in enumerate(structure.nodes):
        if index == target:
            variables[names[index]] = {"codes": [node.name], "resource": "Condition"}
        else:
            categories = {state: [sent_as] for state, sent_as in zip(states[index], node.states, strict=True)}
            variables[names[index]] = {"codes": [node.name], "categories": categories}
        rows = _convert_table(network, index, target, event_state, states)
        priors[names[index]] = {"strength": sample_size, "rows": rows if node.parents else rows[""]}

    outcome_name = names[target]
    horizon_text = format_duration(horizon)
    model = {
        "name": to_valid_name(name),
        "variables": variables,
        "episode": {"starts": "encounter", "end": "censors", "lookback": "1d"},
        "nodes": {node: {"last": node, "missing": "unknown"} for node in names if node != outcome_name},
        "outcomes": {outcome_name: {"variable": outcome_name, "horizons": [horizon_text], "label_lag": horizon_text}},
        "arcs": [
            {"from": names[parent], "to": names[child]} for *parents, child in structure.families for parent in parents
        ],
        "priors": priors,
    }
    return _HEADER + dump_model_yaml(model)


def _has_duplicates(names: Sequence[str]) -> bool:
    return len(set(names)) < len(names)


def _convert_table(
    network: Network, node: int, target: int, event_state: int, states: list[list[str]]
) -> dict[str, list[float]]:
    """Return a node's table as a model file's rows, each under its parents' states. With no parents, the key is "".

    A model file lists the outcome, the node `target`, first among parents, and has its event as its second state.
    """
    family = list(network.structure.families[node])  # the table's axes: the parents, then the node
    parents = family[:-1]
    table = network.table(network.structure.names[node])
    if target in family and event_state == 0:
        table = np.flip(table, family.index(target))
    if target in parents:
        table = np.moveaxis(table, parents.index(target), 0)
        parents = [target, *(parent for parent in parents if parent != target)]
    keys = map(", ".join, product(*(states[parent] for parent in parents)))
    rows = table.reshape(-1, table.shape[-1]).tolist()
    return {
        key: [float(f"{max(probability, _MIN_PROBABILITY):.10g}") for probability in row]
        for key, row in zip(keys, rows, strict=True)
    }
