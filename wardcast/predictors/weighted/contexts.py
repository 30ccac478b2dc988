"""Contexts: the yes/no tests in a model file, such as being on oxygen, that change what other findings mean.

They are an author's hints, and become parents of interaction tables. `fit` begins one table with each. A model that is
served with no fit cannot search, so it starts with an empty table for each context and node, and learns those.

A *finding* is one node's state. A table's *parent* is a grouping of one node's states.
"""

import numpy as np

from wardcast.errors import suggest_choice
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.weighted.interactions.layout import Parent
from wardcast.predictors.weighted.interactions.tables import InteractionTable
from wardcast.spec.checks import KeyPath, SpecError
from wardcast.spec.outcome_schema import ContextSpec


def compile_contexts(interval: OutcomeInterval) -> dict[str, Parent]:
    """Return each context as a parent whose group 1 is inside it, or raise a `SpecError`.

    It has no shares, so its tables add nothing while its node is unobserved.
    """
    contexts = {}
    for name, context in interval.outcome_spec.weights.contexts.items():
        key_path = ("outcomes", interval.outcome_name, "weights", "contexts", name)
        member_states = _find_member_states(interval, context, key_path)
        node = interval.structure.index(context.node)
        groups = np.isin(np.arange(interval.structure.sizes[node]), member_states).astype(np.int8)
        contexts[name] = Parent(node, groups, np.zeros(groups.max() + 1))
    return contexts


def list_context_meanings(interval: OutcomeInterval) -> list[object]:
    """Return what the contexts add to the model's fingerprint. Stores and fitted folders depend on this very form."""
    contexts = compile_contexts(interval)
    if not contexts:
        return []
    names = interval.structure.names
    terms = (*names, *(f"{name} shift" for name in contexts), *(f"{name} offset" for name in contexts))
    meanings = {
        name: [interval.case_meaning, interval.node_meaning(names[test.node]), np.flatnonzero(test.groups).tolist()]
        for name, test in contexts.items()
    }
    return [terms, meanings]


def make_empty_tables(interval: OutcomeInterval, context: Parent) -> list[InteractionTable]:
    """Return a table of zeros for a context together with each child of the outcome, whose every state is a group."""
    tables = []
    for node in interval.structure.children[0]:
        size = interval.structure.sizes[node]
        cell_count = len(context.shares) * size
        parents = [context, Parent(node, np.arange(size), np.zeros(size))]
        tables.append(InteractionTable(parents, np.zeros(cell_count), np.zeros(cell_count)))
    return tables


def _find_member_states(interval: OutcomeInterval, context: ContextSpec, key_path: KeyPath) -> list[int]:
    """Return the numbers of the states that are inside a context: those it lists, or those beyond its bound."""
    node = context.node
    observed_nodes = interval.structure.names[1:]
    if node not in observed_nodes:
        message = f'The network of {interval.outcome_name} has no node "{node}". {suggest_choice(node, observed_nodes)}'
        raise SpecError((*key_path, "node"), message)
    states = interval.discretiser.states[node]
    if context.states:
        if unknown_states := set(context.states) - set(states):
            state = min(unknown_states)
            raise SpecError((*key_path, "states"), f'{node} has no state "{state}". {suggest_choice(state, states)}')
        return [states.index(state) for state in context.states]
    cuts = interval.spec.nodes[node].cuts
    if not isinstance(cuts, list) or context.bound not in cuts:
        raise SpecError(key_path, f"A context sees only states, so list {context.bound:g} among {node}'s cuts.")
    first_above = cuts.index(context.bound) + 1
    return list(range(first_above) if context.above is None else range(first_above, len(cuts) + 1))
