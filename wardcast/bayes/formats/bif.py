"""The Bayesian Interchange Format."""

import re
from itertools import product

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.formats.parts import declared, numbers, with_identifiers, written
from wardcast.bayes.structure import Structure
from wardcast.errors import WardcastError

_TOKEN = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"([^"\n]*)"|([{}();]|(?:[^\s{}()\[\];,|"/]|/(?![/*]))+)', re.DOTALL)

Statement = list[str]


def _blocks(text: str) -> list[tuple[Statement, list[Statement]]]:
    """Return each block's heading and statements, as words."""
    blocks, statements, words, depth = list[tuple[Statement, list[Statement]]](), list[Statement](), list[str](), 0
    for quoted, word in _TOKEN.findall(text):
        if word == "{" and (depth := depth + 1) == 1:
            blocks.append((words, statements := []))
            words = []
        elif (word == "}" and (depth := depth - 1) == 0) or (word == ";" and depth == 1):
            statements += [words] if words else []
            words = []
        elif quoted or word not in ("", "{", "}"):
            words.append(quoted or word)
    if depth or words:
        raise WardcastError("it is cut off, or is not BIF, XMLBIF, NET or XDSL.")
    return blocks


def read(text: str) -> tuple[Structure, dict[str, Floats]]:
    states, parents, bodies = [], [], {}
    for heading, statements in _blocks(text):
        kind, *names = [word for word in heading if word not in ("(", ")")] or [""]
        if kind == "variable" and len(names) == 1:
            own = next((one for one in statements if one[:2] == ["type", "discrete"]), [])
            if own[2:3] != [str(len(own) - 3)]:
                raise WardcastError(f"{names[0]} needs type discrete, with its number of states and their names.")
            states.append((names[0], own[3:]))
        elif kind == "probability" and names:
            parents.append((names[0], names[1:]))
            bodies[names[0]] = statements
        elif kind != "network":
            raise WardcastError(f'"{" ".join(heading)[:60]}" is not a network, variable or probability block.')
    structure = declared(states, parents)
    return structure, {name: _table(structure, node, bodies[name]) for node, name in enumerate(structure.names)}


def _table(structure: Structure, node: int, statements: list[Statement]) -> Floats:
    name, shape, parents = structure.names[node], structure.shapes[node], structure.families[node][:-1]
    table = np.zeros(shape)
    for first, *rest in sorted(statements, key=lambda one: one[0] != "default"):
        if first == "default":
            table[:] = numbers(name, rest, shape[-1:])
        elif first == "table":  # here the node's own state changes slowest
            table[:] = np.moveaxis(numbers(name, rest, (shape[-1], *shape[:-1])), 0, -1)
        elif first == "(" and rest[len(parents) : len(parents) + 1] == [")"]:
            table[tuple(map(structure.state, parents, rest))] = numbers(name, rest[len(parents) + 1 :], shape[-1:])
        elif first != "property":
            raise WardcastError(f"a row of {name}'s table does not name one state for each parent.")
    return table


def write(structure: Structure, tables: Floats) -> str:
    structure, lines = with_identifiers(structure), ["network unnamed {", "}"]
    for node in structure.nodes:
        lines += [
            f"variable {node.name} {{",
            f"  type discrete [ {len(node.states)} ] {{ {', '.join(node.states)} }};",
            "}",
        ]
    for node, family in zip(structure.nodes, structure.families, strict=True):
        lines.append(f"probability ( {node.name}{' | ' * bool(node.parents)}{', '.join(node.parents)} ) {{")
        rows = structure.table(tables, node.name).reshape(-1, len(node.states))
        for given, row in zip(product(*(structure.nodes[i].states for i in family[:-1])), rows, strict=True):
            lines.append(f"  ({', '.join(given)}) {written(row, ', ')};" if given else f"  table {written(row, ', ')};")
        lines.append("}")
    return "\n".join(lines) + "\n"
