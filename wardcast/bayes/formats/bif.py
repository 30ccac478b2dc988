"""The Bayesian Interchange Format."""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.formats.declarations import build_structure, format_numbers, parse_table, with_identifiers
from wardcast.errors import WardcastError

_TOKEN = re.compile(r'(//[^\n]*|/\*.*?(?:\*/|\Z))|("[^"\n]*"|[{};]|[^{};"/]+|.)', re.DOTALL)
_HEADING = re.compile(r"(network|variable|probability)(?![^\s(\"])\s*(.*)", re.DOTALL)
_STATES = re.compile(r"type\s+discrete\s*\[\s*(\d+)\s*\]\s*\{(.*)\}", re.DOTALL)
_SPLITTERS = (
    re.compile(r'\s*("[^"]*"\s*(?=,|$)|[^,]+)'),  # not raised, very high
    re.compile(r"\s*((?:[(\[][^()\[\]]*[)\]]|[^,])+)"),  # [0,2], (2,4]
    re.compile(r'("[^"]*"|[^\s,|"]+)'),  # "not raised" high
)


def _blocks(text: str) -> list[tuple[str, list[str]]]:
    """Return each block's heading and statements, as text without comments."""
    blocks: list[tuple[str, list[str]]] = []
    pieces: list[str] = []
    depth = 0
    for comment, piece in _TOKEN.findall(text):
        depth += (piece == "{") - (piece == "}")
        if depth < 0:
            break
        if piece == "{" and depth == 1:
            blocks.append(("".join(pieces).strip(" \t\r\n;"), []))
            pieces = []
        elif (piece, depth) in (("}", 0), (";", 1)):
            if statement := "".join(pieces).strip():
                blocks[-1][1].append(statement)
            pieces = []
        else:
            pieces.append(" " if comment else piece)
    if depth or "".join(pieces).strip(" \t\r\n;"):
        raise WardcastError("it is cut off, or is not BIF, XMLBIF, NET or XDSL.")
    return blocks


def _unquoted(name: str) -> str:
    name = name.strip()
    return name[1:-1] if name.count('"') == 2 and name[0] == name[-1] == '"' else " ".join(name.split())


def _readings(text: str) -> Iterator[list[str]]:
    """Yield the ways to split a list of names. Programs write spaces, brackets and commas in names without quotes."""
    for splitter in _SPLITTERS:
        yield [_unquoted(name) for name in splitter.findall(text) if name.strip()]


def read(text: str) -> tuple[Structure, dict[str, Floats]]:
    states, tables = [], []
    for heading, statements in _blocks(text):
        if not (match := _HEADING.fullmatch(heading)) or not (match[2] or match[1] == "network"):
            raise WardcastError(f'"{" ".join(heading.split())[:60]}" is not a network, variable or probability block.')
        if match[1] == "variable":
            name = _unquoted(match[2])
            states.append((name, _states(name, statements)))
        elif match[1] == "probability":
            tables.append((match[2], statements))
    variables = {name for name, _ in states}
    parents, bodies = [], {}
    for heading, statements in tables:
        name, *given = _family(heading, variables)
        parents.append((name, given))
        bodies[name] = statements
    structure = build_structure(states, parents)
    return structure, {name: _table(structure, node, bodies[name]) for node, name in enumerate(structure.names)}


def _states(variable: str, statements: list[str]) -> list[str]:
    for declaration in filter(None, map(_STATES.match, statements)):
        for states in _readings(declaration[2]):
            if str(len(states)) == declaration[1]:
                return states
    raise WardcastError(f"{variable[:100]} needs type discrete, with its number of states and their names.")


def _family(heading: str, variables: set[str]) -> list[str]:
    """Return the node that a heading such as `( shock | lactate, heart rate )` names, and then its parents."""
    readings = [names for names in _readings(heading.removeprefix("(").removesuffix(")").replace("|", ",")) if names]
    if not readings:
        raise WardcastError("a probability block names no variable.")
    return min(readings, key=lambda names: sum(name not in variables for name in names))


def _table(structure: Structure, node: int, statements: list[str]) -> Floats:
    name, shape = structure.names[node], structure.shapes[node]
    table = np.zeros(shape)
    for statement in sorted(statements, key=lambda statement: not statement.startswith("default")):
        if statement.startswith("("):
            given, _, row = statement[1:].rpartition(")")
            table[_row_index(structure, node, given)] = parse_table(name, _words(row), shape[-1:])
        elif statement.startswith("default"):
            table[:] = parse_table(name, _words(statement)[1:], shape[-1:])
        elif statement.startswith("table"):  # here the node's own state changes slowest
            table[:] = np.moveaxis(parse_table(name, _words(statement)[1:], (shape[-1], *shape[:-1])), 0, -1)
        elif not statement.startswith("property"):
            raise WardcastError(f"a row of {name}'s table does not name one state for each parent.")
    return table


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _row_index(structure: Structure, node: int, given: str) -> tuple[int, ...]:
    """Return the numbers of the parents' states that a row's brackets hold."""
    parents = structure.families[node][:-1]
    for states in _readings(given):
        if len(states) == len(parents):
            return tuple(map(structure.state, parents, states))
    raise WardcastError(f"a row of {structure.names[node]}'s table does not name one state for each parent.")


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
            lines.append(
                f"  ({', '.join(given)}) {format_numbers(row, ', ')};"
                if given
                else f"  table {format_numbers(row, ', ')};"
            )
        lines.append("}")
    return "\n".join(lines) + "\n"
