"""GeNIe's XDSL, for chance, deterministic and noisy-MAX nodes."""

from math import prod
from typing import Any

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.formats.declarations import build_structure, format_numbers, parse_table, with_identifiers
from wardcast.bayes.formats.xml_parsing import child_words
from wardcast.bayes.graphs.algorithms import assign_layers
from wardcast.bayes.noisy import noisy_max
from wardcast.errors import WardcastError


def read(root: Any) -> tuple[Structure, dict[str, Floats]]:
    elements = root.findall("nodes/*")
    for element in elements:
        if element.tag not in ("cpt", "deterministic", "noisymax") or root.find("dynamic") is not None:
            kind = "part of a dynamic network" if element.tag == "cpt" else f"a {element.tag} node"
            raise WardcastError(f"{element.get('id')} is {kind}. In GeNIe, unroll it or make it a general chance node.")
    states = [(one.get("id", ""), [state.get("id", "") for state in one.findall("state")]) for one in elements]
    # In GeNIe's tables the last parent changes fastest. In pyAgrum's, the first does.
    order = -1 if any(one.get("app", "").startswith("aGrUM") for one in root.findall("extensions/genie")) else 1
    structure = build_structure(states, [(one.get("id", ""), child_words(one, "parents")[::order]) for one in elements])
    return structure, {structure.names[node]: _table(structure, node, one) for node, one in enumerate(elements)}


def _table(structure: Structure, node: int, element: Any) -> Floats:
    name, shape = structure.names[node], structure.shapes[node]
    if element.tag == "cpt":
        return parse_table(name, child_words(element, "probabilities"), shape)
    if element.tag == "deterministic":
        results = [structure.state(node, state) for state in child_words(element, "resultingstates")]
        if len(results) != prod(shape[:-1]):
            raise WardcastError(f"{name} needs a resulting state for each combination of its parents' states.")
        return np.eye(shape[-1])[results].reshape(shape)
    # GeNIe lists the node's states from worst to absent, and each parent's in the order of its strengths.
    *rows, leak = parse_table(name, child_words(element, "parameters"), (sum(shape[:-1]) + 1, shape[-1]))[:, ::-1]
    strengths, causes = parse_table(name, child_words(element, "strengths"), (len(rows),)), []
    for size in shape[:-1]:
        if sorted(strengths[:size]) != list(range(size)):
            raise WardcastError(f"{name}'s strengths do not list each state of each parent once.")
        causes.append(np.array(rows[:size])[strengths[:size].argsort()])
        rows, strengths = rows[size:], strengths[size:]
    return noisy_max(causes, leak)[..., ::-1]


def write(structure: Structure, tables: Floats) -> str:
    structure = with_identifiers(structure)
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        '<smile version="1.0" id="unnamed" numsamples="10000">',
        "<nodes>",
    ]
    # GeNIe needs each node after its parents.
    for node in (structure.nodes[i] for i in structure.order):
        lines += [f'  <cpt id="{node.name}">', *(f'    <state id="{state}"/>' for state in node.states)]
        lines += [f"    <parents>{' '.join(node.parents)}</parents>"] if node.parents else []
        lines += [
            f"    <probabilities>{format_numbers(structure.table(tables, node.name))}</probabilities>",
            "  </cpt>",
        ]
    lines += ["</nodes>", "<extensions>", '  <genie version="1.0" app="Wardcast" name="unnamed">']
    for y, row in enumerate(assign_layers(structure)):
        for x, name in enumerate(structure.names[i] for i in row):
            looks = '<interior color="e5f6f7"/><outline color="000080"/><font color="000000" name="Arial" size="8"/>'
            place = f"{20 + 140 * x} {20 + 100 * y} {140 + 140 * x} {70 + 100 * y}"
            lines.append(f'    <node id="{name}"><name>{name}</name>{looks}<position>{place}</position></node>')
    return "\n".join([*lines, "  </genie>", "</extensions>", "</smile>\n"])
