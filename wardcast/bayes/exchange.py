"""Conversion to and from pgmpy, which also parses network files. It is slow to import, so that waits."""

import gzip
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.structure import Node, Structure
from wardcast.errors import WardcastError

MAX_FILE_CHARACTERS = 64 * 2**20
ROW_TOLERANCE = 0.02
"""How far a row of a file may sum from 1 through rounding. Further off, it is a typing mistake."""


def read_bif(path: Path) -> tuple[Structure, dict[str, Floats]]:
    if not path.is_file():
        raise WardcastError(f"There is no file {path}. Give a network in BIF format.")
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise WardcastError(f"Cannot read {path} as UTF-8 text: {error}") from None
    if len(text) > MAX_FILE_CHARACTERS:
        raise WardcastError(f"{path} is over the limit of {MAX_FILE_CHARACTERS:,} characters.")

    from pgmpy.readwrite import BIFReader

    # pgmpy silently drops a block unless a newline comes straight after its closing brace.
    text = "".join(line.rstrip() + "\n" for line in text.splitlines())
    try:
        model = BIFReader(string=text).get_model()
    except Exception as error:  # pgmpy raises whatever its parser trips over
        raise WardcastError(f"{path} is not a valid BIF file: {type(error).__name__}: {error}") from None
    if not model.nodes:
        raise WardcastError(f"{path} declares no variables. Give a network in BIF format.")
    structure, tables = from_pgmpy(model)
    for name, table in tables.items():
        if not (np.abs(table.sum(-1) - 1) <= ROW_TOLERANCE).all():
            raise WardcastError(f"{path}: a row of {name}'s table is absent or does not sum to 1.")
    return structure, tables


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
