"""Loopy belief propagation (Murphy, Weiss and Jordan 1999), which is exact where there are no loops.

An *edge* joins a table to a member of its family, and carries the table's message to that node. A *sweep* renews every
message, and takes time in proportion to the tables. A network with more loops needs more sweeps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, inlined, kernel
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.inference.propagation import ImpossibleEvidenceError
from wardcast.errors import WardcastError

_MAX_SWEEPS = 500
_UNDAMPED_SWEEPS = 20
"""Later sweeps are damped, to calm messages that oscillate."""
_CONVERGED_CHANGE = 1e-9
_NO_EDGE = -1
_IMPOSSIBLE = np.inf


class _FactorGraph(NamedTuple):
    """Some of a network's tables, with their edges. Each table's edges are consecutive, in the order of its axes."""

    tables: Floats  # all of the network's, flat
    first_cells: Ints  # of each table that is used
    first_edges: Ints  # of each of those, and then the number of edges
    edge_nodes: Ints
    edges_by_node: Ints  # node n has those from `node_starts[n]` to `node_starts[n + 1]`
    node_starts: Ints
    sizes: Ints  # each node's number of states
    state_offsets: Ints
    evidence: Floats  # the likelihood of each state
    messages: Floats  # edge x state


def propagate_loopy_beliefs(structure: Structure, tables: Floats, nodes: Sequence[int], evidence: Floats) -> Floats:
    """Return flat marginals, given the tables of `nodes`, which include their parents, and each state's likelihood."""
    families = [structure.families[node] for node in nodes]
    edge_nodes = np.array([member for family in families for member in family], np.int64)
    edges_by_node = np.argsort(edge_nodes, kind="stable")
    most_states = max(structure.sizes)
    graph = _FactorGraph(
        tables=tables,
        first_cells=structure.offsets[list(nodes)],
        first_edges=np.cumsum([0, *map(len, families)], dtype=np.int64),
        edge_nodes=edge_nodes,
        edges_by_node=edges_by_node,
        node_starts=edge_nodes[edges_by_node].searchsorted(np.arange(len(structure.nodes) + 1)),
        sizes=structure.lengths,
        state_offsets=structure.state_offsets,
        evidence=evidence,
        messages=np.ones((len(edge_nodes), most_states)),
    )
    incoming, outgoing = np.empty((2, max(map(len, families), default=0), most_states))
    states = np.empty(len(incoming), np.int64)
    for sweep in range(_MAX_SWEEPS):
        change = _run_sweep(graph, sweep, incoming, outgoing, states)
        if change < _CONVERGED_CHANGE:
            marginals = evidence.copy()
            if all(_compute_belief(graph, node, _NO_EDGE, marginals[structure.state_slice(node)]) for node in nodes):
                return marginals
        if change < _CONVERGED_CHANGE or change == _IMPOSSIBLE:
            raise ImpossibleEvidenceError("The evidence is impossible: the network gives it probability 0.")
    raise WardcastError(f"Loopy belief propagation did not settle in {_MAX_SWEEPS} sweeps. Use likelihood weighting.")


@inlined
def _normalise(values: Floats, size: int) -> bool:
    """Scale the first `size` values to add up to 1, or return False if they are all 0."""
    total = 0.0
    for state in range(size):
        total += values[state]
    if total == 0:
        return False
    for state in range(size):
        values[state] /= total
    return True


@inlined
def _compute_belief(graph: _FactorGraph, node: int, without_edge: int, belief: Floats) -> bool:
    """Write into `belief` a node's evidence times its messages, but for one edge's. Return False if that is all 0."""
    size = graph.sizes[node]
    for state in range(size):
        belief[state] = graph.evidence[graph.state_offsets[node] + state]
    for place in range(graph.node_starts[node], graph.node_starts[node + 1]):
        edge = graph.edges_by_node[place]
        if edge != without_edge:
            for state in range(size):
                belief[state] *= graph.messages[edge, state]
            _normalise(belief, size)
    return _normalise(belief, size)


@inlined
def _sum_table(graph: _FactorGraph, table: int, incoming: Floats, outgoing: Floats, states: Ints) -> None:
    """Write into `outgoing`, for each axis, a table's sum over the other axes, weighted by their `incoming` beliefs."""
    first_edge = graph.first_edges[table]
    axis_count = graph.first_edges[table + 1] - first_edge
    cell_count = 1
    for axis in range(axis_count):
        size = graph.sizes[graph.edge_nodes[first_edge + axis]]
        cell_count *= size
        states[axis] = 0
        for state in range(size):
            outgoing[axis, state] = 0.0
    for cell in range(graph.first_cells[table], graph.first_cells[table] + cell_count):
        for axis in range(axis_count):
            product = graph.tables[cell]
            for other_axis in range(axis_count):
                if other_axis != axis:
                    product *= incoming[other_axis, states[other_axis]]
            outgoing[axis, states[axis]] += product
        for axis in range(axis_count - 1, -1, -1):  # count on to the next cell's states
            states[axis] += 1
            if states[axis] < graph.sizes[graph.edge_nodes[first_edge + axis]]:
                break
            states[axis] = 0


@kernel
def _run_sweep(graph: _FactorGraph, sweep: int, incoming: Floats, outgoing: Floats, states: Ints) -> float:
    """Renew each table's messages, backwards in every other sweep, and return the largest change or `_IMPOSSIBLE`.

    `incoming` and `outgoing`, both axis x state, and `states` are scratch space.
    """
    largest_change = 0.0
    table_count = len(graph.first_cells)
    for turn in range(table_count):
        table = table_count - 1 - turn if sweep % 2 else turn
        first_edge = graph.first_edges[table]
        for edge in range(first_edge, graph.first_edges[table + 1]):
            if not _compute_belief(graph, graph.edge_nodes[edge], edge, incoming[edge - first_edge]):
                return _IMPOSSIBLE
        _sum_table(graph, table, incoming, outgoing, states)
        for edge in range(first_edge, graph.first_edges[table + 1]):
            size = graph.sizes[graph.edge_nodes[edge]]
            if not _normalise(outgoing[edge - first_edge], size):
                return _IMPOSSIBLE
            for state in range(size):
                old = graph.messages[edge, state]
                new = outgoing[edge - first_edge, state]
                largest_change = max(largest_change, abs(new - old))
                graph.messages[edge, state] = new if sweep < _UNDAMPED_SWEEPS else (new + old) / 2
    return largest_change
