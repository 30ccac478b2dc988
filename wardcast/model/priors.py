"""Pseudo-counts for each table: stated in the model file, or pooled from the data."""

from itertools import product

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes import Counts, Structure
from wardcast.bayes.noisy import noisy_max
from wardcast.errors import suggest_choice
from wardcast.model.networks import Parents, previous_slice_name
from wardcast.predictors.weighted.pooled_priors import halves, pooled_tables
from wardcast.spec.schema import ModelSpec, NoisyPriorSpec, PriorSpec
from wardcast.spec.validation import SpecError

_FLAT = PriorSpec()


def stated_means(spec: ModelSpec, structure: Structure, parents: Parents) -> Floats:
    """Return every table's prior mean, as one flat array. A table with no stated rows is uniform."""
    means = np.ones(structure.size)
    starts = {previous_slice_name(name): hidden.start for name, hidden in spec.hidden.items()}
    for node, family in zip(structure.nodes, structure.families, strict=True):
        table = structure.table(means, node.name).reshape(-1, len(node.states))
        rows, place = (
            starts.get(node.name) or spec.priors.get(node.name, _FLAT).rows,
            ("priors", node.name, "rows"),
        )
        noisy = spec.priors.get(node.name, _FLAT).noisy
        if spec.outcomes.keys() & parents.get(node.name, ()) and not spec.outcomes.keys() & node.parents:
            rows = noisy = None  # they are for the network of the outcome that is its parent
        if noisy:
            table[:] = _noisy(noisy, structure, family).reshape(table.shape)
        elif isinstance(rows, dict):
            if not node.parents:
                raise SpecError(place, f"{node.name} has no parents, so give it one list of numbers.")
            keys, given = row_keys(structure, family), {_spaced(key): key for key in rows}
            if isinstance(sizes := spec.priors[node.name].strength, dict) and set(map(_spaced, sizes)) != given.keys():
                raise SpecError(("priors", node.name, "strength"), "Give one number, or one for each of the rows.")
            for key in sorted(given.keys() - set(keys)):
                raise SpecError(
                    (*place, given[key]), f"Name a state of {', '.join(node.parents)}. {suggest_choice(key, keys)}"
                )
            for i, key in enumerate(keys):
                if key not in given:
                    raise SpecError(place, f'Add a row for "{key}".')
                table[i] = _checked((*place, given[key]), rows[given[key]], node.states)
        elif rows is not None:
            table[:] = rows if node.name in starts else _checked(place, rows, node.states)
        elif node.name in spec.hidden or set(node.parents) & set(spec.hidden):
            message = f"Only priors give hidden states their meaning. Add rows for {node.name} under priors."
            raise SpecError(("priors", node.name), message)
        table /= table.sum(axis=1, keepdims=True)
    return means


def _noisy(noisy: NoisyPriorSpec, structure: Structure, family: tuple[int, ...]) -> Floats:
    *parents, node = (structure.nodes[i] for i in family)
    place, size = ("priors", node.name, "noisy"), len(node.states)
    causes = [np.tile(np.eye(size)[0], (len(parent.states), 1)) for parent in parents]
    rows = {
        f"{parent.name.removeprefix(previous_slice_name(''))}={state}": row
        for parent, cause in zip(parents, causes, strict=True)
        for state, row in zip(parent.states, cause, strict=True)
    }
    for key, given in noisy.causes.items():
        if (row := rows.get("=".join(part.strip() for part in key.split("=", 1)))) is None:
            raise SpecError((*place, "causes", key), f"Name a parent and its state. {suggest_choice(key, rows)}")
        if len(given) != size or not given[0]:
            message = f"Give a number for each of {', '.join(node.states)}, with the first above 0."
            raise SpecError((*place, "causes", key), message)
        row[:] = np.divide(given, sum(given))
    leak = _checked((*place, "leak"), noisy.leak, node.states)
    return noisy_max(causes, np.divide(leak, sum(leak)))


def _checked(place: tuple[str, ...], row: list[float], states: tuple[str, ...]) -> list[float]:
    if len(row) != len(states):
        raise SpecError(place, f"Give {len(states)} numbers, one for each of: {', '.join(states)}.")
    if not all(row):
        raise SpecError(place, "A zero would make some patients impossible. Use a small number instead.")
    return row


def pseudo_counts(spec: ModelSpec, means: Floats, counts: Counts, pooling: float | None = None) -> Floats:
    """Return the prior for `counts`. With `pooling`, the children of node 0 that state none get a pooled one."""
    structure, prior = counts.structure, means.copy()
    if pooling:
        prior[halves(structure).cells] = pooled_tables(structure, counts.values, pooling)
    for node, family in zip(structure.nodes, structure.families, strict=True):
        if not pooling or len(family) == 1 or family[0] != 0 or node.name in spec.priors:
            stated, cases = spec.priors.get(node.name, _FLAT), counts.table(node.name).sum(-1, keepdims=True)
            # An anchored prior grows with the data, so that it never falls below its share of the row.
            sizes = np.maximum(_strengths(stated, structure, family), cases * stated.anchor / (1 - stated.anchor))
            structure.table(prior, node.name)[:] = structure.table(means, node.name) * sizes
    return prior


def _strengths(prior: PriorSpec, structure: Structure, family: tuple[int, ...]) -> Floats | float:
    """A row that relearning has made takes the average."""
    if not isinstance(prior.strength, dict):
        return prior.equivalent_sample_size
    given = {_spaced(key): size for key, size in prior.strength.items()}
    return np.reshape(
        [given.get(key, prior.equivalent_sample_size) for key in row_keys(structure, family)],
        (*structure.shapes[family[-1]][:-1], 1),
    )


def row_keys(structure: Structure, family: tuple[int, ...]) -> list[str]:
    return [", ".join(states) for states in product(*(structure.nodes[i].states for i in family[:-1]))]


def _spaced(key: str) -> str:
    return ", ".join(part.strip() for part in key.split(","))
