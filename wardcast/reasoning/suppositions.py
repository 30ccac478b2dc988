"""A subject with other values of its variables, or other states of its nodes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from wardcast.arrays import Floats
from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.slice_runs import SliceRun
from wardcast.reasoning.subject import Subject
from wardcast.records.facts import DATED, EFFECTIVE, VARIABLE
from wardcast.versions.model import Model

SupposedValues = Mapping[str, float | str | Mapping[str, float]]
"""A variable's value, or a node's state or likelihoods."""


def apply_supposed_values(
    subject: Subject, values: SupposedValues, run: SliceRun | None = None
) -> tuple[Subject, list[str]]:
    """Also return the nodes that the values bear on.

    `run` is the current slice with its facts. With it, a variable's new value moves all the nodes that read it.
    """
    model = subject.model
    numbers = {name: number for name, value in values.items() if (number := _value(model, name, value)) is not None}
    states = {n: v if isinstance(v, str | Mapping) else f"{v:g}" for n, v in values.items() if n not in numbers}
    nodes = [name for name, node in model.spec.nodes.items() if numbers.keys() & set(node.variables)]
    # One more value does not say how many an outage has lost.
    nodes = [name for name in nodes if model.spec.nodes[name].count not in subject.withheld_variables]
    if numbers:
        run = run or SliceRun(np.empty((0, 4)), 0, range(0), 0)
        facts, opening = run.facts, run.start + (run.closed.stop - 1) * model.layout.step
        time = max(run.as_of or 0, opening + 1)
        for name, value in numbers.items():
            facts = _with_value(model, facts, name, value, opening, time)
        found = model.discretiser.discretise(model.node_values.compute([run._replace(facts=facts, as_of=time)]).nodes)[
            -1
        ]
        moments = subject.build_feature_batch([{node: found[subject.node_columns[node]] for node in nodes}])
        subject = replace(subject, findings=moments.findings[0], soft_evidence=moments.soft_evidence[0])
    return subject.with_evidence(states), [*nodes, *states]


def _with_value(model: Model, facts: Floats, name: str, value: float, opening: int, time: int) -> Floats:
    """A measurement replaces those of the current slice. An occurrence is added or taken out altogether.

    The measurement is put at the slice's end, where it is not smoothed with a monitor's readings in the slice before.
    """
    number = model.layout.variable_numbers[name]
    own, new = facts[:, VARIABLE] == number, [number, value, time, time]
    if not model.spec.variables[name].is_occurrence:
        earlier = facts[~(own & (facts[:, EFFECTIVE] > opening))]
        return np.vstack([earlier, [number, value, opening + model.layout.step, time]])
    return facts[~own] if not value else facts if own.any() else np.vstack([facts, new])


def _value(model: Model, name: str, value: object) -> float | None:
    """Return a variable's value as a fact holds it, or None if it can only be a node's state."""
    variable, states = model.spec.variables.get(name), model.discretiser.states.get(name)
    if name in model.spec.outcomes or (variable and not any(name in n.variables for n in model.spec.nodes.values())):
        raise WardcastError(f"{name} is not a finding. A model is asked only about a patient who is still at risk.")
    if variable is None or isinstance(value, Mapping):
        return None
    if variable.is_number and variable.range and value not in (states or ()):
        try:
            if variable.range[0] <= (number := float(str(value))) <= variable.range[1]:
                return number
        except ValueError:
            if states:
                return None
        low, high = variable.range
        raise WardcastError(f'Give {name} as a number from {low:g} to {high:g}, in "{variable.unit}".')
    choices = ["no", "yes"] if variable.is_occurrence else list(variable.categories)
    if (text := f"{value:g}" if isinstance(value, float) else str(value)) in choices:
        return DATED * (text == "yes") if variable.is_occurrence else float(choices.index(text))
    if not states:
        raise WardcastError(f"{name} cannot be given that value. {suggest_choice(text, choices)}")
    return None
