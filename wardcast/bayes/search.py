"""Structure search: pgmpy's hill climbing, on a BIC score that counts with numpy."""

from collections.abc import Collection
from math import inf, log, prod

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.bayes.reshaping import with_parents
from wardcast.bayes.structure import Structure

Arc = tuple[str, str]


def arcs_of(structure: Structure) -> set[Arc]:
    return {(parent, node.name) for node in structure.nodes for parent in node.parents}


def climb(
    start: Structure,
    cases: States,
    weights: Floats,
    *,
    allowed: Collection[Arc],
    required: Collection[Arc],
    most_parents: int,
    most_cells: int,
) -> Structure:
    """Return the structure at which no one change of an arc raises the BIC (Schwarz 1978).

    Only `allowed` arcs are added or kept. An unobserved node is scored as being in a state of its own.
    """
    import pandas as pd
    from pgmpy.base import DAG
    from pgmpy.causal_discovery import ExpertKnowledge, HillClimbSearch
    from pgmpy.structure_score import BaseStructureScore

    columns = {name: np.unique(cases[:, i], return_inverse=True)[1] for i, name in enumerate(start.names)}
    seen = {name: int(column.max()) + 1 for name, column in columns.items()}
    penalty = log(weights.sum()) / 2

    class Bic(BaseStructureScore):  # type: ignore[misc]
        def _local_score(self, variable: str, parents: tuple[str, ...]) -> float:
            family = (*parents, variable)
            if prod(start.sizes[start.index(name)] for name in family) > most_cells:
                return -inf
            shape = [seen[name] for name in family]
            cells = np.ravel_multi_index([columns[name] for name in family], shape)
            counts = np.bincount(cells, weights, prod(shape)).reshape(-1, shape[-1])
            shares = np.divide(counts, counts.sum(axis=1, keepdims=True), np.ones_like(counts), where=counts > 0)
            return float((counts * np.log(shares)).sum() - penalty * len(counts) * (shape[-1] - 1))

    names = pd.DataFrame(0, index=range(2), columns=list(start.names))  # pgmpy needs no more, as it does not count
    graph = DAG()
    graph.add_nodes_from(start.names)
    graph.add_edges_from(arcs_of(start))
    forbidden = {(a, b) for a in start.names for b in start.names} - {*allowed, *required}
    knowledge = ExpertKnowledge(forbidden_edges=forbidden, required_edges=set(required))
    search = HillClimbSearch(
        Bic(names), graph, max_indegree=most_parents, expert_knowledge=knowledge, return_type="dag", show_progress=False
    )
    found, parents = search.fit(names).causal_graph_, {}
    for node in start.nodes:
        own = set(found.predecessors(node.name))
        order = dict.fromkeys(
            [*start.names[:1], *node.parents, *start.names]
        )  # node 0 first, and the rest as they were
        parents[node.name] = tuple(name for name in order if name in own)
    return with_parents(start, parents)
