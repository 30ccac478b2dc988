"""Simulated patients drawn from a model: what is known as an episode starts, and onsets at the model's own risks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED
from wardcast.bayes.sampling import weighted_sample
from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch
from wardcast.features.discretisation import INELIGIBLE, MISSING
from wardcast.features.fact_window import facts_to_array
from wardcast.features.slice_runs import SliceRun
from wardcast.reasoning.subject import check_outcomes_estimable
from wardcast.records.facts import DATED, Fact
from wardcast.records.times import DAY, HOUR, MINUTE, YEAR
from wardcast.simulation.ward import SIMULATED_ID_PREFIX, SIMULATION_START
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_AT_ONCE = 1000
_AGES = (0.0, 100.0)


class SimulatedPatient(NamedTuple):
    patient_id: str
    start: int
    end: int  # of follow-up
    values: dict[str, float]  # as facts hold them
    onsets: dict[str, int]  # by outcome


def draw_patients(version: ModelVersion, count: int, seed: int = 0) -> Iterator[SimulatedPatient]:
    """Yield eligible patients, who start an hour apart and are followed to the last horizon."""
    model, random, made = version.model, np.random.default_rng(seed), 0
    check_outcomes_estimable(version, *model.spec.outcomes)
    while made < count:
        drawn = _values(version, random)
        runs = [SliceRun(facts_to_array(model.layout, _facts(model, values)), 0, range(1)) for values in drawn]
        slices = model.extractor.extract(runs)
        eligible = np.flatnonzero(slices.eligibility != INELIGIBLE)[: count - made].tolist()
        if not eligible:
            raise WardcastError("The model's tables give hardly any patient who is eligible.")
        onsets = _onsets(version, slices.features.select(np.array(eligible)), random)
        for row, own in zip(eligible, onsets, strict=True):
            start, made = SIMULATION_START + made * HOUR, made + 1
            values = {n: v + start * (model.spec.variables[n].element == "birthDate") for n, v in drawn[row].items()}
            end = start + max(horizon for _, horizon in model.horizons)
            yield SimulatedPatient(
                f"{SIMULATED_ID_PREFIX}{seed}-{made}",
                start,
                end,
                values,
                {name: start + time for name, time in own.items()},
            )


def _facts(model: Model, values: dict[str, float]) -> list[Fact]:
    return [Fact(name, value, 0, 0) for name, value in (values | {model.spec.episode.starts: DATED}).items()]


def _values(version: ModelVersion, random: np.random.Generator) -> list[dict[str, float]]:
    """Draw the nodes that give a variable's value. The others follow from those."""
    model, spec = version.model, version.model.spec
    drawn: list[dict[str, float]] = [{} for _ in range(_AT_ONCE)]
    done = {spec.episode.starts, spec.episode.ends, *(outcome.variable for outcome in spec.outcomes.values())}
    for part in model.networks:
        nodes = {i: spec.nodes[name] for i, name in enumerate(part.structure.names) if name in spec.nodes}
        case = np.full(len(part.finding_columns), UNOBSERVED, np.int8)
        for i in (i for i, node in nodes.items() if node.elapsed):
            case[i] = np.searchsorted(model.discretiser.cuts[part.structure.names[i]], 0)
        cases = weighted_sample(version.learned[part.name].posterior, _AT_ONCE, random, case)[0]
        for i, node in nodes.items():
            if node.kind in ("last", "new", "has", "age") and (bound := node.variables[0]) not in done:
                done.add(bound)
                for values, state in zip(drawn, cases[:, i].tolist(), strict=True):
                    if (value := _value(model, part.structure.names[i], state, random)) is not None:
                        values[bound] = value
    return drawn


def _value(model: Model, name: str, state: int, random: np.random.Generator) -> float | None:
    node, cuts = model.spec.nodes[name], model.discretiser.cuts[name]
    variable = model.spec.variables[node.variables[0]]
    if model.discretiser.states[name][state] == MISSING or (node.has and not state):
        return None
    if node.has:
        return sum(variable.range) / 2 if variable.range else 0.0 if variable.categories else DATED
    if variable.categories:
        return float(state)
    # The end states stay near the cuts, since a plausible range is far wider than the usual one.
    lowest, highest = variable.range or _AGES
    reach = (cuts[-1] - cuts[0]) / 2 or abs(cuts[0]) / 2 or 1.0 if cuts else 0.0
    edges = [max(lowest, cuts[0] - reach), *cuts, min(highest, cuts[-1] + reach)] if cuts else [lowest, highest]
    low, high = np.clip(edges[state : state + 2], lowest, highest).tolist()
    value = low + (high - low) * random.uniform(0.02, 0.98)
    if node.age:
        return float(-round(value * YEAR / DAY) * DAY)
    return next((own for digits in range(3, 13) if low < (own := float(f"{value:.{digits}g}")) <= high), high)


def _onsets(version: ModelVersion, moments: FeatureBatch, random: np.random.Generator) -> list[dict[str, int]]:
    names, found = list(version.model.spec.outcomes), [dict[str, int]() for _ in moments.findings]
    for forecast in version.forecasts:
        interval, risks = forecast.interval, forecast.predict(moments)
        length = interval.until - interval.after
        steps = (risks <= random.random((len(risks), 1))).sum(axis=1)
        times = (
            interval.after + (steps + 1) * length - random.integers(0, max(1, length // MINUTE), len(risks)) * MINUTE
        )
        for row in np.flatnonzero(steps < risks.shape[1]).tolist():
            found[row].setdefault(names[interval.outcome], int(times[row]))
    return found
