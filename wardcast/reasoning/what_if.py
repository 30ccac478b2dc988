"""A patient's risk with other findings, or under another treatment."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from wardcast.arrays import UNOBSERVED
from wardcast.bayes import Network
from wardcast.bayes.causal import ASSOCIATION, CAUSAL, counterfactual, intervened, intervention
from wardcast.bayes.evidence import Evidence, without
from wardcast.bayes.graph import descendants
from wardcast.errors import WardcastError, suggest
from wardcast.model.facts import DATED, EFFECTIVE, VARIABLE
from wardcast.model.model import Model
from wardcast.model.readouts import Exact
from wardcast.model.runs import Run
from wardcast.reasoning.subject import Subject

Values = Mapping[str, float | str | Mapping[str, float]]
"""A variable's value, or a node's state or likelihoods."""


@dataclass(frozen=True)
class WhatIf:
    outcome: str
    horizon: str
    before: float
    probability: float
    interval: tuple[float, float] | None  # 90% credible; None for a counterfactual
    changed: dict[str, str | None]  # the nodes that differ; None for one that is now unknown
    assumption: str
    adjusted_for: dict[str, list[str] | None] | None = None  # a back-door set for each treatment
    unsupported: list[str] | None = None  # why no data stands behind a treatment's effect, if so
    bounds: tuple[float, float] | None = None  # of a counterfactual, under any mechanisms


def check_treatments(model: Model, names: Mapping[str, object]) -> None:
    spec = model.spec
    treatments = [name for name, variable in spec.variables.items() if variable.treatment]
    treatments += [
        name for name, node in spec.nodes.items() if len(node.variables) == 1 and node.variables[0] in treatments
    ]
    for name in (name for name in names if name not in treatments):
        if not treatments:
            raise WardcastError(
                f"{model.name} is not causal: it declares no treatment, so it cannot say what one would do."
            )
        raise WardcastError(f'"{name[:100]}" is not declared as a treatment. {suggest(name, treatments)}')


def what_if(
    subject: Subject,
    findings: Values | None = None,
    do: Values | None = None,
    *,
    looking_back: bool = False,
    run: Run | None = None,
) -> WhatIf:
    """Change `findings`, then set the treatments in `do`. If `looking_back`, ask what would have been.

    `run` is the current slice with its facts. With it, a variable's new value moves all the nodes that read it.
    """
    check_treatments(subject.model, do := do or {})
    if looking_back and not do:
        raise WardcastError("A counterfactual needs a treatment to set.")
    other = _changed(subject, findings or {}, run)[0]
    start = subject.outcome, subject.horizon, subject.assessed()[0]
    if not do:
        return WhatIf(*start, *other.assessed(), _differences(subject, other), ASSOCIATION)

    treated, nodes = _changed(other, do, run)
    structure, readouts = (
        subject.readouts[0].interval.structure,
        [one for one in subject.readouts if isinstance(one, Exact)],
    )
    actions = {node: treated.evidence.get(node) for node in nodes if node in structure.names}
    settings = {node: state for node, state in actions.items() if isinstance(state, str)}
    effects = descendants(structure, map(structure.index, settings))
    if len(settings) < len(actions) or 0 not in effects:
        raise WardcastError(
            f"Give each treatment one state. The model needs an arc that leads from it to {subject.outcome}."
        )
    evidence = {name: own for name, own in other.evidence.items() if name in structure.names}
    # What was seen downstream was seen under the treatment that was really given.
    later = [structure.names[node] for node in sorted(effects - {0})]
    targets = [(one, _to_horizon(other, one)) for one in readouts]
    found = [
        intervention(network, f"{subject.outcome}=yes", settings, without(evidence, *later), one.seen)
        for one, network in targets
    ]
    gaps = list(dict.fromkeys(reason for one in found for reason in one.unsupported))
    if looking_back:
        twins = [counterfactual(network, f"{subject.outcome}=yes", settings, evidence) for _, network in targets]
        risk, low, high = (
            1 - np.prod([[1 - one.probability, *(1 - end for end in one.bounds)] for one in twins], axis=0)
        ).tolist()
        assumption = max((one.assumption for one in twins), key=len)
        return WhatIf(
            *start, risk, None, _differences(subject, treated), assumption, found[0].adjusted_for, gaps, (low, high)
        )
    moments = treated.moments([{name: UNOBSERVED for name in later if name not in settings}])
    treated = replace(treated, findings=moments.findings[0], soft=moments.soft[0])
    risk, interval = treated.assessed([replace(one, network=intervened(one.network, settings)) for one in readouts])
    return WhatIf(*start, risk, interval, _differences(subject, treated), CAUSAL, found[0].adjusted_for, gaps)


def _to_horizon(subject: Subject, readout: Exact) -> Network:
    """Return the network whose outcome is an onset by the horizon, and not in one step."""
    structure, tables = readout.interval.structure, readout.network.tables.copy()
    steps = readout.reached[min(subject.place, len(readout.reached) - 1)] + 1
    case = np.full(len(structure.nodes), UNOBSERVED, np.int8)
    clocks = [i for i, name in enumerate(structure.names) if i and subject.model.spec.nodes[name].elapsed]
    case[clocks] = 0
    stays = readout.network.table(subject.outcome)[..., 0]
    survival = np.prod([stays[place] for place in readout.places(case, subject.elapsed, steps)[1]], axis=0)
    axes = [axis for axis, parent in enumerate(structure.families[0][:-1]) if parent in clocks]
    structure.table(tables, subject.outcome)[:] = np.expand_dims(np.stack([survival, 1 - survival], axis=-1), axes)
    return Network(structure, tables)


def _differences(subject: Subject, other: Subject) -> dict[str, str | None]:
    return {
        node: other.state(node)
        for node in subject.model.spec.nodes
        if other.evidence.get(node) != subject.evidence.get(node)
    }


def _changed(subject: Subject, values: Values, run: Run | None) -> tuple[Subject, list[str]]:
    """Also return the nodes that the values bear on."""
    model, spec = subject.model, subject.model.spec
    numbers = {name: number for name, value in values.items() if (number := _value(model, name, value)) is not None}
    states: Evidence = {
        name: value if isinstance(value, str | Mapping) else f"{value:g}"
        for name, value in values.items()
        if name not in numbers
    }
    nodes = [name for name, node in spec.nodes.items() if numbers.keys() & set(node.variables)]
    if numbers:
        run = run or Run(np.empty((0, 4)), 0, range(0), 0)
        facts, step, number = run.facts, model.layout.step, run.closed.stop
        opening = run.start + (number - 1) * step
        time = max(run.as_of or 0, opening + 1)
        for name, value in numbers.items():
            own, happens = facts[:, VARIABLE] == model.layout.numbers[name], spec.variables[name].is_occurrence
            if not (happens and value and own.any()):
                kept = facts[~(own & (happens | (facts[:, EFFECTIVE] > opening)))]
                facts = (
                    kept
                    if happens and not value
                    else np.vstack([kept, [model.layout.numbers[name], value, time, time]])
                )
        found = model.state_map.findings(model.features.values([run._replace(facts=facts, as_of=time)]).nodes)[-1]
        moments = subject.moments([{node: found[subject.columns[node]] for node in nodes}])
        subject = replace(subject, findings=moments.findings[0], soft=moments.soft[0])
    return subject.given(states), [*nodes, *states]


def _value(model: Model, name: str, value: object) -> float | None:
    """Return a variable's value as a fact holds it, or None if it can only be a node's state."""
    variable, is_node = model.spec.variables.get(name), name in model.spec.nodes
    if variable is None or isinstance(value, Mapping):
        return None
    if variable.is_number and variable.range:
        if isinstance(value, float | int) and variable.range[0] <= value <= variable.range[1]:
            return float(value)
        if not (is_node and isinstance(value, str)):
            raise WardcastError(
                f'Give {name} as a number from {variable.range[0]:g} to {variable.range[1]:g}, in "{variable.unit}".'
            )
    choices = ["no", "yes"] if variable.is_occurrence else list(variable.categories)
    if value in choices:
        return DATED * (value == "yes") if variable.is_occurrence else float(choices.index(str(value)))
    if not is_node:
        raise WardcastError(f"{name} cannot be given that value. {suggest(str(value), choices)}")
    return None
