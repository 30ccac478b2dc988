"""Converts networks to and from pgmpy, which is slow to import and so is imported only when needed."""

from typing import Any

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Node, Structure
from wardcast.errors import WardcastError


def from_pgmpy(model: Any) -> tuple[Structure, dict[str, Floats]]:
    """Return the structure and each node's table from a `DiscreteBayesianNetwork`. Names and states become strings."""
    cpds = {cpd.variable: cpd for cpd in model.get_cpds()}
    nodes = []
    tables = {}
    for variable in model.nodes:
        if variable not in cpds:
            raise WardcastError(f"{variable} has no table. Give every node one.")
        cpd = cpds[variable]
        table = np.asarray(cpd.values, np.float64)
        for axis, parent in enumerate(cpd.variables[1:], start=1):
            # A child's table may list a parent's states in another order than the parent does.
            parent_states = cpds[parent].state_names[parent] if parent in cpds else []
            listed_states = cpd.state_names[parent]
            if set(parent_states) != set(listed_states):
                raise WardcastError(f"{variable}'s table and {parent}'s disagree on {parent}'s states.")
            table = table.take([listed_states.index(state) for state in parent_states], axis)
        states = cpd.state_names[variable]
        parents = cpd.variables[1:]
        nodes.append(Node(str(variable), tuple(map(str, states)), tuple(map(str, parents))))
        tables[str(variable)] = np.moveaxis(table, 0, -1)  # pgmpy has the node's own axis first
    return Structure(nodes), tables


def to_pgmpy(structure: Structure, tables: Floats) -> Any:
    """Return a `DiscreteBayesianNetwork` with this structure and these flat tables."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    model = DiscreteBayesianNetwork()
    model.add_nodes_from(structure.names)
    model.add_edges_from([(parent, node.name) for node in structure.nodes for parent in node.parents])
    for node, family, shape in zip(structure.nodes, structure.families, structure.shapes, strict=True):
        model.add_cpds(
            TabularCPD(
                node.name,
                shape[-1],
                structure.table(tables, node.name).reshape(-1, shape[-1]).T.copy(),
                evidence=list(node.parents) or None,
                evidence_card=list(shape[:-1]) or None,
                state_names={structure.names[i]: list(structure.nodes[i].states) for i in family},
            )
        )
    return model
