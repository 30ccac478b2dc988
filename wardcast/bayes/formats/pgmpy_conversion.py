"""Conversion to and from pgmpy. It is slow to import, so that waits."""

from typing import Any

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Node, Structure
from wardcast.errors import WardcastError


def from_pgmpy(model: Any) -> tuple[Structure, dict[str, Floats]]:
    cpds = {cpd.variable: cpd for cpd in model.get_cpds()}
    nodes, tables = [], {}
    for variable in model.nodes:
        if variable not in cpds:
            raise WardcastError(f"{variable} has no table. Give every node one.")
        cpd = cpds[variable]
        table = np.asarray(cpd.values, np.float64)
        for axis, parent in enumerate(cpd.variables[1:], start=1):
            # A child's table may list a parent's states in another order than the parent does.
            own, listed = cpds[parent].state_names[parent] if parent in cpds else [], cpd.state_names[parent]
            if set(own) != set(listed):
                raise WardcastError(f"{variable}'s table and {parent}'s disagree on {parent}'s states.")
            table = table.take([listed.index(state) for state in own], axis)
        states, parents = cpd.state_names[variable], cpd.variables[1:]
        nodes.append(Node(str(variable), tuple(map(str, states)), tuple(map(str, parents))))
        tables[str(variable)] = np.moveaxis(table, 0, -1)
    return Structure(nodes), tables


def to_pgmpy(structure: Structure, tables: Floats) -> Any:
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
