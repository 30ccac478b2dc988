"""Hugin's NET language, for discrete chance nodes with tables."""

import re

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.formats.declarations import (
    build_structure,
    format_numbers,
    parse_row_major_tables,
    with_identifiers,
)
from wardcast.errors import WardcastError

_TOKEN = re.compile(r'%[^\n]*|("(?:[^"\\\n]|\\.)*"|[{};=]|[^\s{}();=|"%,]+)')


def _unquoted(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word[1:-1]) if word.startswith('"') else word


def read(text: str) -> tuple[Structure, dict[str, Floats]]:
    states, parents, data = [], [], {}
    heading, words, attributes = None, list[str](), dict[str, list[str]]()
    for word in filter(None, _TOKEN.findall(text)):
        if word not in "{;}":
            words.append(word)
            continue
        if word == "{":
            if heading is not None:
                raise WardcastError("it holds a class or an instance. Save it from Hugin as a plain network.")
            heading, attributes = [own for own in words if own != "discrete"], {}
        elif words[1:2] == ["="]:
            attributes[words[0]] = words[2:]
        words = []
        if word == "}":
            match heading:
                case ["node", name]:
                    states.append((name, [_unquoted(state) for state in attributes.get("states", [])]))
                case ["potential", name, *given]:
                    parents.append((name, given))
                    data[name] = attributes.get("data", [])
                case ["net", *_]:
                    pass
                case _:
                    raise WardcastError(f'"{" ".join(heading or ())[:60]}" is not a discrete chance node.')
            heading = None
    if heading is not None or words:
        raise WardcastError("it is cut off.")
    return (structure := build_structure(states, parents)), parse_row_major_tables(structure, data)


def _nested(table: Floats, depth: int = 0) -> str:
    if table.ndim == 1:
        return f"( {format_numbers(table)} )"
    return "(" + f"\n{' ' * (10 + depth)}".join(_nested(part, depth + 1) for part in table) + ")"


def write(structure: Structure, tables: Floats) -> str:
    structure, lines = with_identifiers(structure, states=False), ["net", "{", "}"]
    for node in structure.nodes:
        states = " ".join(
            '"' + re.sub(r'["\\]', r"\\\g<0>", " ".join(state.splitlines())) + '"' for state in node.states
        )
        lines += [f"node {node.name}", "{", f'  label = "{node.name}";', f"  states = ({states});", "}"]
    for node in structure.nodes:
        lines.append(f"potential ({node.name}{' | ' * bool(node.parents)}{' '.join(node.parents)})")
        lines += ["{", f"  data = {_nested(structure.table(tables, node.name))};", "}"]
    return "\n".join(lines) + "\n"
