"""A network to the draft of a model file, so that it can be served and can learn."""

import re
from itertools import product
from typing import Any

import numpy as np

from wardcast.bayes import Network
from wardcast.bayes.evidence import resolve_target
from wardcast.errors import WardcastError
from wardcast.model.networks import OUTCOME_STATES
from wardcast.records.times import format_duration
from wardcast.spec.writing import dump_model_yaml, to_valid_name

_LEAST = 1e-6
_HEAD = """\
# Before you serve this, bind each variable's codes and categories to those that your feed sends.
# It learns from the findings known when an episode starts, so make that the moment of assessment.
"""


def draft_model(network: Network, name: str, outcome: str, horizon: int, sample_size: float) -> str:
    """Each row of the network's tables becomes a prior that is worth `sample_size` cases."""
    structure, (target, state) = network.structure, resolve_target(network.structure, outcome)
    if structure.sizes[target] != 2:
        raise WardcastError(f"An outcome has two states, and {structure.names[target]} has {structure.sizes[target]}.")
    if not 0 < sample_size < np.inf:
        raise WardcastError("A sample size is a number of cases above 0.")
    names = list(map(to_valid_name, structure.names))
    states = [[re.sub(r"\s*,\s*", " ", own).strip() for own in node.states] for node in structure.nodes]
    if len({*names, "encounter", "all"}) < len(names) + 2 or any(len(set(own)) < len(own) for own in states):
        raise WardcastError(
            'Rename nodes and states so that they differ by more than punctuation, and none is "encounter" or "all".'
        )
    states[target] = list(OUTCOME_STATES)
    variables: dict[str, Any] = {
        "encounter": {"resource": "Encounter", "element": "class", "codes": ["IMP", "EMER", "AMB"]}
    }
    priors = {}
    for i, node in enumerate(structure.nodes):
        categories = {own: [sent] for own, sent in zip(states[i], node.states, strict=True)}
        variables[names[i]] = {"codes": [node.name]} | (
            {"resource": "Condition"} if i == target else {"categories": categories}
        )
        # A model file lists the outcome first among parents, with "no" first among its states.
        family, table = list(structure.families[i]), network.table(node.name)
        if target in family and not state:
            table = np.flip(table, family.index(target))
        if target in family[:-1]:
            table = np.moveaxis(table, family.index(target), 0)
        keys = map(", ".join, product(*(states[p] for p in sorted(family[:-1], key=lambda parent: parent != target))))
        rows = [[float(f"{max(p, _LEAST):.10g}") for p in row] for row in table.reshape(-1, table.shape[-1]).tolist()]
        priors[names[i]] = {
            "strength": sample_size,
            "rows": dict(zip(keys, rows, strict=True)) if node.parents else rows[0],
        }
    length = format_duration(horizon)
    model = {
        "name": to_valid_name(name),
        "variables": variables,
        "episode": {"starts": "encounter", "end": "censors", "lookback": "1d"},
        "nodes": {own: {"last": own, "missing": "unknown"} for own in names if own != names[target]},
        "outcomes": {names[target]: {"variable": names[target], "horizons": [length], "label_lag": length}},
        "arcs": [
            {"from": names[parent], "to": names[node]} for *parents, node in structure.families for parent in parents
        ],
        "priors": priors,
    }
    return _HEAD + dump_model_yaml(model)
