"""Turns the `priors` section of a model file into Dirichlet pseudo-counts for each table.

A *table* is one node's conditional probability table. It has a *row* for each combination of its parents' states, and a
*cell* for each of its own states in each row. A *family* is the node's parents and then the node, by number.
"""

from itertools import product

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes import Counts, Node, Structure
from wardcast.bayes.noisy import noisy_max
from wardcast.errors import suggest_choice
from wardcast.model.networks import Parents, previous_slice_name
from wardcast.spec.checks import KeyPath, SpecError
from wardcast.spec.clinical import find_worse_direction
from wardcast.spec.schema import ModelSpec, NoisyPriorSpec, PriorSpec

_FLAT_PRIOR = PriorSpec()
_CLASS_LEAN = 0.5
"""In log odds: how far the first and last of a latent class's states lean towards opposite ends of a child's."""


def stated_means(spec: ModelSpec, structure: Structure, stated_parents: Parents) -> Floats:
    """Return every table's prior mean, as one flat array. A table for which the file states nothing is uniform."""
    means = np.ones(structure.size)
    start_rows = {previous_slice_name(name): hidden.start for name, hidden in spec.hidden.items()}
    for node, family in zip(structure.nodes, structure.families, strict=True):
        table = structure.table(means, node.name).reshape(-1, len(node.states))
        prior = spec.priors.get(node.name, _FLAT_PRIOR)
        if spec.outcomes.keys() & stated_parents.get(node.name, ()) and not spec.outcomes.keys() & node.parents:
            # Each outcome has its own network. The file makes this node a child of an outcome that is not in this one,
            # so its stated rows do not fit here.
            prior = _FLAT_PRIOR
        hidden_parents = spec.hidden.keys() & node.parents
        if start_row := start_rows.get(node.name):
            table[:] = start_row
        elif prior.noisy:
            table[:] = _build_noisy_max_table(prior.noisy, structure, family).reshape(table.shape)
        elif isinstance(prior.rows, dict):
            table[:] = _order_named_rows(node, prior, prior.rows, row_keys(structure, family))
        elif prior.rows is not None:
            table[:] = _check_row(("priors", node.name, "rows"), prior.rows, node.states)
        elif node.name in spec.latent_classes:
            table[:] = np.eye(len(node.states))
        elif node.name in spec.nodes and hidden_parents and hidden_parents <= spec.latent_classes:
            structure.table(means, node.name)[:] = _lean_by_class(spec, structure, node)
        elif node.name in spec.hidden or hidden_parents:
            message = f"Only priors give hidden states their meaning. Add rows for {node.name} under priors."
            raise SpecError(("priors", node.name), message)
        table /= table.sum(axis=1, keepdims=True)
    return means


def stated_pseudo_counts(spec: ModelSpec, means: Floats, counts: Counts) -> Floats:
    """Return each cell's pseudo-count, as one flat array: its prior mean times its row's prior strength.

    A prior with an `anchor` grows with the data's `counts`, so that it is never less than that share of a row's total.
    """
    structure = counts.structure
    pseudo_counts = means * _FLAT_PRIOR.equivalent_sample_size
    class_of_start = {previous_slice_name(name): name for name in spec.latent_classes}
    for node, family in zip(structure.nodes, structure.families, strict=True):
        prior = spec.priors.get(class_of_start.get(node.name, node.name))
        if prior is None:
            continue
        row_cases = counts.table(node.name).sum(-1, keepdims=True)
        anchored_strengths = row_cases * prior.anchor / (1 - prior.anchor)
        strengths = np.maximum(_row_strengths(prior, structure, family), anchored_strengths)
        structure.table(pseudo_counts, node.name)[:] = structure.table(means, node.name) * strengths
    return pseudo_counts


def row_keys(structure: Structure, family: tuple[int, ...]) -> list[str]:
    """Return the name of each row of a table, as a model file writes it: its parents' states, joined by commas."""
    parent_states = [structure.nodes[parent].states for parent in family[:-1]]
    return [", ".join(states) for states in product(*parent_states)]


def _lean_by_class(spec: ModelSpec, structure: Structure, node: Node) -> Floats:
    """Return the table of a latent class's child that states no rows, in which later classes lean to later states.

    Classes that started alike would learn alike for ever. Where the two are worse in opposite ways, so is the lean.
    """
    places = np.linspace(-1, 1, len(node.states)) * (-1 if find_worse_direction(spec, node.name) == "low" else 1)
    log_table = np.zeros(structure.shapes[structure.index(node.name)])
    for axis, parent in enumerate(node.parents):
        if parent in spec.hidden:
            leans = np.linspace(-1, 1, log_table.shape[axis]) * (-1 if spec.hidden[parent].worse == "low" else 1)
            np.moveaxis(log_table, axis, -2)[:] += _CLASS_LEAN * np.outer(leans, places)
    return np.exp(log_table)


def _order_named_rows(
    node: Node, prior: PriorSpec, rows: dict[str, list[float]], table_keys: list[str]
) -> list[list[float]]:
    """Return a prior's named rows in the table's order, or raise unless they name each row exactly."""
    key_path = ("priors", node.name, "rows")
    if not node.parents:
        raise SpecError(key_path, f"{node.name} has no parents, so give it one list of numbers.")
    written_keys = {normalise_row_key(key): key for key in rows}
    if isinstance(prior.strength, dict) and set(map(normalise_row_key, prior.strength)) != written_keys.keys():
        raise SpecError(("priors", node.name, "strength"), "Give one number, or one for each of the rows.")
    if unknown_keys := written_keys.keys() - set(table_keys):
        key = min(unknown_keys)
        message = f"Name a state of {', '.join(node.parents)}. {suggest_choice(key, table_keys)}"
        raise SpecError((*key_path, written_keys[key]), message)
    ordered_rows = []
    for key in table_keys:
        if key not in written_keys:
            raise SpecError(key_path, f'Add a row for "{key}".')
        written_key = written_keys[key]
        ordered_rows.append(_check_row((*key_path, written_key), rows[written_key], node.states))
    return ordered_rows


def _build_noisy_max_table(noisy: NoisyPriorSpec, structure: Structure, family: tuple[int, ...]) -> Floats:
    """Return the table that a `noisy` prior states. A parent's state that it does not name causes nothing."""
    *parents, node = (structure.nodes[member] for member in family)
    key_path = ("priors", node.name, "noisy")
    no_effect = np.eye(len(node.states))[0]
    effects_by_parent = [np.tile(no_effect, (len(parent.states), 1)) for parent in parents]
    effect_by_cause = {}  # views into `effects_by_parent`
    for parent, effects in zip(parents, effects_by_parent, strict=True):
        parent_name = parent.name.removeprefix(previous_slice_name(""))
        for state, effect in zip(parent.states, effects, strict=True):
            effect_by_cause[f"{parent_name}={state}"] = effect

    for written_cause, stated_effect in noisy.causes.items():
        cause = "=".join(part.strip() for part in written_cause.split("=", 1))
        if cause not in effect_by_cause:
            message = f"Name a parent and its state. {suggest_choice(written_cause, effect_by_cause)}"
            raise SpecError((*key_path, "causes", written_cause), message)
        if len(stated_effect) != len(node.states) or not stated_effect[0]:
            message = f"Give a number for each of {', '.join(node.states)}, with the first above 0."
            raise SpecError((*key_path, "causes", written_cause), message)
        effect_by_cause[cause][:] = np.divide(stated_effect, sum(stated_effect))
    leak = _check_row((*key_path, "leak"), noisy.leak, node.states)
    return noisy_max(effects_by_parent, np.divide(leak, sum(leak)))


def _check_row(key_path: KeyPath, row: list[float], states: tuple[str, ...]) -> list[float]:
    """Return a stated row, or raise unless it has a positive number for each state."""
    if len(row) != len(states):
        raise SpecError(key_path, f"Give {len(states)} numbers, one for each of: {', '.join(states)}.")
    if not all(row):
        raise SpecError(key_path, "A zero would make some patients impossible. Use a small number instead.")
    return row


def _row_strengths(prior: PriorSpec, structure: Structure, family: tuple[int, ...]) -> Floats | float:
    """Return how many cases the prior of each row is worth.

    A row with no stated strength, because relearning changed the node's parents, takes the mean of the stated ones.
    """
    if not isinstance(prior.strength, dict):
        return prior.equivalent_sample_size
    stated = {normalise_row_key(key): strength for key, strength in prior.strength.items()}
    strengths = [stated.get(key, prior.equivalent_sample_size) for key in row_keys(structure, family)]
    parent_sizes = structure.shapes[family[-1]][:-1]
    return np.reshape(strengths, (*parent_sizes, 1))


def normalise_row_key(key: str) -> str:
    """Return a row's name as `row_keys` writes it, however it was spaced."""
    return ", ".join(part.strip() for part in key.split(","))
